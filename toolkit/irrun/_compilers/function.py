"""A function of the user's as a backend, in the `torch.compile` convention."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._graph.program import Program
from .._runner.payload import written
from .compiler import Recipe, Steps


def steps(program: Program, /, **options: Any) -> Steps:
    if not written(program, (*program.entry.inputs, *program.entry.captures)):
        compile_ = f"compiled = backend(model, list(inputs){_keywords(options)})"
    else:  # A backend may try the program out while it compiles, and that must not count as a run.
        compile_ = (
            "state = copy.deepcopy(model.state_dict())\n"
            f"compiled = backend(model, list(copy.deepcopy(inputs)){_keywords(options)})\n"
            "for name, tensor in model.state_dict().items():\n"
            "    if name in state and not torch.equal(tensor, state[name]):\n"
            "        tensor.copy_(state[name])"
        )
    return [
        ("compile", compile_),
        _IS_CALLABLE,
        ("run", "outputs = compiled(*inputs)"),
    ]


def ir_steps(program: Program, /, **options: Any) -> Steps:
    return [
        ("prepare", "program = onnx.load_from_string(model)" if program.format == "onnx" else "program = model"),
        ("compile", f"compiled = backend(program, [numpy.copy(x) for x in inputs]{_keywords(options)})"),
        _IS_CALLABLE,
        ("run", "outputs = compiled(*inputs)"),
    ]


def _keywords(options: Mapping[str, Any]) -> str:
    """None too, as the function's default may be something else."""
    return "".join(f", {name}={value!r}" for name, value in options.items())


_IS_CALLABLE = (
    "prepare",
    'assert callable(compiled), f"the backend must return a function, not {type(compiled).__name__}"',
)
_TEXT = ("stablehlo", "hlo", "torch-mlir", "mlir")
RECIPES = (
    Recipe("function", steps, probe="import copy", sees_inputs=True, numbers="all"),
    Recipe("function", ir_steps, _TEXT, "import numpy", packages=("numpy",), install="pip install numpy"),
    Recipe(
        "function", ir_steps, ("onnx",), "import numpy\nimport onnx", packages=("onnx",), install="pip install onnx"
    ),
)
