"""`torch.export` and its decompositions, with which every converter of PyTorch models begins."""

from __future__ import annotations

from .._graph.program import Program
from .compiler import Compiler, Step
from .steps import EXPORT_IMPORTS, dynamic_shapes, keywords, with_grad


def steps(program: Program, *, strict: bool | None = None, grad: bool = False) -> list[Step]:
    return [*with_grad(program, grad), *_exporting(f"inputs{dynamic_shapes(program)}", "*inputs", strict)]


def own_steps(program: Program, *, strict: bool | None = None, grad: bool = False) -> list[Step]:
    return _exporting("inputs, kwargs, dynamic_shapes=dynamic_shapes", "*inputs, **kwargs", strict)


def _exporting(arguments: str, call: str, strict: bool | None) -> list[Step]:
    return [
        Step("convert", f"exported = torch.export.export(model, {arguments}{keywords({'strict': strict})})"),
        Step("convert", "decomposed = exported.run_decompositions()"),
        Step("load", "module = decomposed.module()"),
        Step("run", f"outputs = module({call})"),
    ]


EXPORT = Compiler(
    "export",
    steps,
    own_steps=own_steps,
    lazy_imports=EXPORT_IMPORTS,
    self_contained=True,
    reruns=True,
    sees_inputs=True,
    numbers="all",
)
