"""`torch.export` and its decompositions, with which every converter of PyTorch models begins."""

from __future__ import annotations

from .._graph.program import Program
from .compiler import Compiler, Step
from .devices import check_device
from .steps import EXPORT_IMPORTS, dynamic_shapes, keywords, with_grad


def steps(program: Program, *, strict: bool | None = None, device: str | None = None, grad: bool = False) -> list[Step]:
    check_device(device)
    return [*with_grad(program, grad), *_exporting(f"inputs{dynamic_shapes(program)}", "*inputs", strict)]


def own_steps(
    program: Program, *, strict: bool | None = None, device: str | None = None, grad: bool = False
) -> list[Step]:
    check_device(device)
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
    follows_device=True,
    self_contained=True,
    reruns=True,
    sees_inputs=True,
    numbers="all",
)
