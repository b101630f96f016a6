"""How near to a tie a backend's integer kernel may round the other way."""

from __future__ import annotations

import numpy as np

from ..._dialects.quantization import form_of, quantization_of
from ..._graph.model import Function, Node
from ..._graph.ops import info
from ..budgets import family_of

SLACK = 1 / 16  # Of a step.
_TABLE_SLACK = 1.5
SCALE_SLACK = 2.0**-11  # Relative. It comes to `SLACK` in the middle of a range of eight bits.


def computes_on_grid(node: Node) -> bool:
    """Whether an op on quantized types rounds: it computes, or it changes the scale."""
    scales = set(filter(None, map(quantization_of, (*node.inputs, *node.outputs))))
    return len(node.outputs) == 1 and (family_of(node) != "exact" or len(scales) > 1)


def typed_slack(node: Node) -> float:
    """How far such an op's real result may be off before it is rounded.

    Sums of products are exact but for their fixed-point scale. Other ops go through tables, or round more than once.
    """
    how = quantization_of(node.outputs[0])
    is_plain = family_of(node) == "product" or info(node).name in ("add", "sub", "mul", "quantize")
    return (SLACK if is_plain else _TABLE_SLACK) * min(how.scales) if how else 0.0


def half_step(node: Node, operand: np.ndarray) -> np.ndarray:
    """Of the coarsest grid that a runtime may put a product's floats on: a symmetric one for each row, or image."""
    axes = tuple(range(1, operand.ndim)) if "conv" in info(node).name else -1
    return np.asarray(np.abs(operand).max(axes, keepdims=True) / 254)


def fusible(function: Function) -> dict[Node, bool]:
    """The ops that quantize what was computed from dequantized values, each with whether that is a softmax.

    A backend may run such a group as one kernel on integers. Mere conversions in a row compute nothing, and are exact.
    """
    on_grid: set[str] = set()
    computed: dict[str, bool] = {}
    found = {}
    for node in function.walk():
        form, read = form_of(node), [value.name for value in node.inputs]
        made = [value.name for value in node.outputs]
        if form and form.name == "dequantize":
            on_grid.update(made)
        elif form and form.name == "quantize":
            if read[0] in computed and form.result and form.result.scale is not None:
                found[node] = computed[read[0]]
        elif not any(name in on_grid or name in computed for name in read):
            continue
        elif family_of(node) not in ("exact", "casts"):
            computed.update(dict.fromkeys(made, info(node).name == "softmax"))
        elif earlier := [computed[name] for name in read if name in computed]:
            computed.update(dict.fromkeys(made, any(earlier)))
        else:
            on_grid.update(made)
    return found
