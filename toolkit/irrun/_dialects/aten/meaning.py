"""How PyTorch's ops are compared."""

from typing import Any

from ..._graph.dataflow import Op
from ..._graph.model import Operand, map_attribute
from ..meaning import Meaning, count_from_front, plain

_OVERWRITES: dict[str, Any] = {
    "index_put{}.default": "by_axis",
    "index_copy{}.default": "slices",
    "scatter{}.src": "elements",
}


def schema_of(op: str) -> Any:
    """None for an op that is not ATen's, and where PyTorch is not installed."""
    if not op.startswith("aten."):
        return None
    try:
        from ..._formats.aten import schema
    except ImportError:
        return None
    return schema.schema_of(op)


def restate(op: Op, translate: bool) -> None:
    if schema_of(op.kind) is None:
        return
    from ..._formats.aten import schema

    defaults = {each.name: map_attribute(each.default, plain) for each in schema.parameters(op.kind)}
    op.attrs = {
        name: value
        for name, given in op.attrs.items()
        if (value := map_attribute(given, lambda each: ... if isinstance(each, Operand) else each)) is not ...
        and value != defaults.get(name)
        and not (isinstance(value, tuple) and set(value) == {...})
        and name not in ("device", "pin_memory", "layout")
    }
    if "unsqueeze" not in op.kind and "stack" not in op.kind:  # These count the result's axes.
        count_from_front(op, "dim")


MEANING = Meaning(
    "aten",
    ("aten", "prims", "higher_order"),
    restate,
    picks="any",
    overwrites={f"aten.{op.format(suffix)}": indices for op, indices in _OVERWRITES.items() for suffix in ("", "_")},
)
