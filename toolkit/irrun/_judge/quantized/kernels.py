"""How near to a tie a backend's integer kernel may round the other way."""

from __future__ import annotations

from ..._dialects.quantization import form_of
from ..._graph.model import Function, Node
from ..._graph.ops import info
from ..budgets import family_of

SLACK = 1 / 16  # Of a step.
SCALE_SLACK = 2.0**-11  # Relative. It comes to `SLACK` in the middle of a range of eight bits.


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
