"""The lines that call `torch.compile`."""

from __future__ import annotations

from typing import Any

from ..._graph.program import Program
from ..compiler import Step
from ..steps import dynamic_axes, keywords, with_grad


def steps(
    program: Program,
    *,
    config: dict[str, Any] | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool | None = None,
    grad: bool = False,
) -> list[Step]:
    lines = [
        f"torch._dynamo.maybe_mark_dynamic(inputs[{index}], {axes})"
        for index, axes in enumerate(dynamic_axes(program))
        if axes
    ]
    options = keywords({"options": config or None, "mode": mode, "dynamic": dynamic, "fullgraph": fullgraph})
    # `torch.compile` only checks its options. The first call both compiles and runs; errors tell the two apart.
    return [
        *with_grad(program, grad),
        Step("prepare", "\n".join([*lines, f"compiled = torch.compile(model{options})"])),
        Step("run", "outputs = compiled(*inputs)"),
    ]
