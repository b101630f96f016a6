"""A function of the user's as a backend, in the `torch.compile` convention."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._graph.program import Program, format_of
from .._runner.payload import written
from .compiler import Compiler, Step
from .steps import EXPORT_IMPORTS


def steps(program: Program, /, **options: Any) -> list[Step]:
    if not written(program, (*program.entry.inputs, *program.entry.captures)):
        compile_ = f"compiled = backend(model, list(inputs){_keywords(options)})"
    else:  # A backend may try the program out while it compiles, and that must not count as a run.
        constants = format_of(program).describe(program)["constants"]
        plain = "".join(f", {each['attribute']}=model.{each['attribute']}" for each in constants if each.get("plain"))
        tensors = f"dict(model.state_dict(){plain})" if plain else "model.state_dict()"
        compile_ = (
            f"state = copy.deepcopy({tensors})\n"
            f"compiled = backend(model, list(copy.deepcopy(inputs)){_keywords(options)})\n"
            f"for name, tensor in {tensors}.items():\n"
            "    if name in state and not torch.equal(tensor, state[name]):\n"
            "        tensor.copy_(state[name])"
        )
    return [
        Step("compile", compile_),
        _IS_CALLABLE,
        Step("run", "outputs = compiled(*inputs)"),
    ]


def ir_steps(program: Program, /, **options: Any) -> list[Step]:
    return [
        Step("prepare", "program = onnx.load_from_string(model)" if program.format == "onnx" else "program = model"),
        Step("compile", f"compiled = backend(program, [numpy.copy(x) for x in inputs]{_keywords(options)})"),
        _IS_CALLABLE,
        Step("run", "outputs = compiled(*inputs)"),
    ]


def _keywords(options: Mapping[str, Any]) -> str:
    """None too, as the function's default may be something else."""
    return "".join(f", {name}={value!r}" for name, value in options.items())


_IS_CALLABLE = Step(
    "prepare",
    'assert callable(compiled), f"the backend must return a function, not {type(compiled).__name__}"',
)
_TEXT = ("stablehlo", "hlo", "torch-mlir", "mlir")
FUNCTION = Compiler(
    "function",
    ir_steps,
    formats=("aten", *_TEXT, "onnx"),
    imports="import numpy",
    exclusive=True,
    reruns=True,
    by_format={
        "aten": {
            "steps": steps,
            "imports": "",
            "probe": "import copy",
            "warm_up": f"import {', '.join(EXPORT_IMPORTS)}",  # A reproducer exports its model, to have a graph.
            "follows_device": True,
            "sees_inputs": True,
            "numbers": "all",
        },
        "onnx": {"packages": ("onnx",), "imports": "import numpy\nimport onnx"},
    },
)
