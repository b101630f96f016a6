"""PyTorch's own compiler, through `torch.compile`."""

from __future__ import annotations

from typing import Any

from .._graph.program import Program
from .compiler import Recipe, Steps, dynamic_axes, keywords
from .gradients import with_grad


def steps(
    program: Program,
    *,
    config: dict[str, Any] | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool | None = None,
    grad: bool = False,
) -> Steps:
    lines = [
        f"torch._dynamo.maybe_mark_dynamic(inputs[{index}], {axes})"
        for index, axes in enumerate(dynamic_axes(program))
        if axes
    ]
    options = keywords({"options": config or None, "mode": mode, "dynamic": dynamic, "fullgraph": fullgraph})
    # `torch.compile` only checks its options. The first call both compiles and runs; `stages` tells the two apart.
    return [
        *with_grad(program, grad),
        ("prepare", "\n".join([*lines, f"compiled = torch.compile(model{options})"])),
        ("run", "outputs = compiled(*inputs)"),
    ]


RECIPE = Recipe(
    "inductor",
    steps,
    sees_inputs=True,
    shares_inputs=True,
    keeps_strides=lambda config=None, **_: bool((config or {}).get("keep_output_stride", True)),
    numbers="all",
    stages={"TorchDynamoException": "compile"},
    not_bugs={
        r"InvalidCxxCompiler|Compiler: \S+ is not found": "Inductor needs a C++ compiler. Install g++, or set CXX.",
        r"Python\.h: No such file": "Inductor needs Python's C headers. Install python3-dev.",
    },
)
