"""Arguments for a program that was given none: the types that tracing left, and the values that indices may take."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree

from ..._graph.model import Function, Node, Operand
from ..._graph.types import Dim, TensorType
from .reader import hint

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


def traced_arguments(module: torch.fx.GraphModule) -> tuple[tuple[Any, ...], dict[str, Any], Any] | None:
    """`args`, `kwargs` and `dynamic_shapes` for export, with zeros for values; None if the graph has no types."""
    placeholders = module.graph.find_nodes(op="placeholder")
    examples = []
    for node in placeholders:
        key = next((key for key in ("val", "example_value", "tensor_meta") if key in node.meta), None)
        # `ExportedProgram.module()` leaves no record on an argument that is None.
        if key is None and not hasattr(module, "_in_spec"):
            return None
        examples.append(node.meta.get(key))
    values, shapes = [_stand_in(example) for example in examples], [_dynamic(example) for example in examples]

    def nested(leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        structure = getattr(getattr(module.graph._codegen, "pytree_info", None), "in_spec", None)
        tree = tuple(leaves) if structure is None else _pytree.tree_unflatten(leaves, structure)
        has_keywords = structure is not None and [type(part) for part in tree] == [tuple, dict]
        return tree if has_keywords else (tuple(tree), {})

    args, kwargs = nested(values)
    if all(shape is None for shape in shapes):
        return args, kwargs, None
    positional, keywords = nested(shapes)
    return args, kwargs, dict(inspect.signature(module.forward).bind(*positional, **keywords).arguments)


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.SymInt):
        return hint(example) or 2
    if not hasattr(example, "shape"):
        return example
    sizes = [2 if hint(size) is None else hint(size) for size in example.shape]
    strides = [hint(stride) for stride in (example.stride() if callable(example.stride) else example.stride)]
    if None in strides:
        return torch.zeros(sizes, dtype=example.dtype)
    return torch.empty_strided(sizes, strides, dtype=example.dtype).zero_()


def _dynamic(example: Any) -> Any:
    def varies(size: Any) -> bool:
        return isinstance(size, torch.SymInt) and not size.node.expr.is_number

    auto = torch.export.Dim.AUTO
    if not hasattr(example, "shape"):
        return auto if varies(example) else None
    return {axis: auto for axis, size in enumerate(example.shape) if varies(size)} or None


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
