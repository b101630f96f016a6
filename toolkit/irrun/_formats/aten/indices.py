"""Which values an integer input may hold, judging by the ops that use it."""

from __future__ import annotations

from collections.abc import Iterator

from ..._graph.model import Function, Node, Operand
from ..._graph.types import Dim, TensorType

# The op, its argument of indices, the argument that they index, and the axis or the argument that names it.
_INDEXED: dict[str, tuple[str, str, int | str]] = {
    **dict.fromkeys(("embedding", "embedding_bag", "_embedding_bag"), ("indices", "weight", 0)),
    **dict.fromkeys(("gather", "index_select", "index_add", "index_copy", "index_fill"), ("index", "self", "dim")),
    **dict.fromkeys(("scatter", "scatter_add", "scatter_reduce", "index_reduce"), ("index", "self", "dim")),
    **dict.fromkeys(("nll_loss", "nll_loss_nd", "nll_loss_forward", "cross_entropy_loss"), ("target", "self", 1)),
    "take_along_dim": ("indices", "self", "dim"),
}
_DIVISIONS = ("div", "floor_divide", "remainder", "fmod")
_SAME_VALUES = ("clone", "_to_copy", "to", "repeat")  # Besides views.


def integer_ranges(function: Function) -> dict[str, range]:
    """For each input that is used as an index or a divisor, values that suit every such use."""
    sources = {value.name: value.name for value in function.inputs}
    ranges: dict[str, range] = {}
    for node in function.walk():
        name = node.op.split(".")[1].removesuffix("_")
        for operand, allowed in _uses(node, name):
            if (source := sources.get(node.inputs[operand].name)) is not None:
                known = ranges.get(source, allowed)
                ranges[source] = range(max(known.start, allowed.start), min(known.stop, allowed.stop)) or known
        copies = [(node.outputs[result], node.inputs[operand]) for result, operand in node.aliases if not node.writes]
        if name in _SAME_VALUES:
            copies.append((node.outputs[0], node.inputs[0]))
        for region in node.regions:  # A region takes the op's last operands.
            copies += zip(reversed(region.inputs), reversed(node.inputs), strict=False)
        sources.update({copy.name: sources[original.name] for copy, original in copies if original.name in sources})
    return ranges


def _uses(node: Node, name: str) -> Iterator[tuple[int, range]]:
    def along(argument: str, axis: int) -> range:
        indexed = node.inputs[node.attrs[argument].index].type
        shape = indexed.shape if isinstance(indexed, TensorType) and indexed.shape else (1,)
        size = shape[min(axis, len(shape) - 1)]
        return range((size.hint or 1) if isinstance(size, Dim) else size)

    if not node.op.startswith("aten."):
        return
    uses = [(node.attrs.get("offsets"), range(1))]
    if name in _INDEXED:
        indices, indexed, axis = _INDEXED[name]
        uses.append((node.attrs[indices], along(indexed, axis if isinstance(axis, int) else node.attrs.get(axis) or 0)))
    elif name in ("index", "index_put"):
        uses += [(index, along("self", axis)) for axis, index in enumerate(node.attrs["indices"])]
    elif name == "one_hot" and isinstance(classes := node.attrs.get("num_classes"), int):
        uses.append((node.attrs["self"], range(classes)))
    elif name in _DIVISIONS:
        uses.append((node.attrs.get("other"), range(1, 4)))
    yield from ((operand.index, allowed) for operand, allowed in uses if isinstance(operand, Operand) and allowed)
