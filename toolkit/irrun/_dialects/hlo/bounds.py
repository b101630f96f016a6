"""Bounded dimensions. XLA keeps a tensor at its bound with the size beside it; here it just has its size.

So where XLA lets a full-sized tensor meet a shorter one, or names a bound in an attribute, sizes are brought together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph.model import Node, Value
from ..._graph.types import Dim, TensorType, Type
from ..maths.indices import along

_NO_SHARED_AXES = (
    *("convolution", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "select_and_scatter"),
    *("triangular_solve", "ragged_dot", "custom_call", "while", "scan", "dynamic_reshape"),
)


def is_bounded(type: Type) -> bool:
    for size in type.shape if isinstance(type, TensorType) else ():
        if isinstance(size, Dim) and size.upper is not None:
            return True
    return False


def at_bounds(type: Any, keep: Sequence[int] = ()) -> Any:
    """With each bounded dimension fixed at its bound, but for those in `keep`."""
    if not is_bounded(type):
        return type
    sizes = (n if axis in keep or _bound(n) is None else _bound(n) for axis, n in enumerate(type.shape))
    return replace(type, shape=tuple(sizes))


def _bound(size: int | Dim) -> int | None:
    return size.upper if isinstance(size, Dim) else size


def adjusted(node: Node, operands: Sequence[Any]) -> tuple[Node, Sequence[Any]]:
    """A StableHLO node and its operands, made to mean what the HLO means."""
    if not any(is_bounded(value.type) for value in node.inputs + node.outputs):
        return node, operands
    op, attrs, result = node.op.removeprefix("stablehlo."), dict(node.attrs), node.outputs[0]
    if op in ("iota", "rng_bit_generator"):
        return replace(node, outputs=tuple(Value(each.name, at_bounds(each.type)) for each in node.outputs)), operands
    if op == "broadcast_in_dim":
        type = at_bounds(result.type, attrs.get("broadcast_dimensions", ()))
        return replace(node, outputs=(Value(result.name, type),)), operands
    if op == "reshape":
        return replace(node, outputs=(Value(result.name, _reshaped(node, operands[0])),)), operands
    if op in ("slice", "dynamic_slice", "gather") and is_bounded(result.type):
        key = "limit_indices" if op == "slice" else "slice_sizes"
        attrs[key] = tuple(map(min, attrs.get(key, ()), operands[0].shape))
        return replace(node, attrs=attrs), operands
    if op == "dot_general":
        kinds = ("batching", "contracting")
        sides = [[n for kind in kinds for n in attrs.get(f"{side}_{kind}_dimensions", ())] for side in ("lhs", "rhs")]
        return node, _cropped(node, operands, [list(enumerate(axes)) for axes in zip(*sides, strict=False)])
    if op in _NO_SHARED_AXES:
        return node, operands
    rank = max(map(np.ndim, operands), default=0)
    alike = [position for position, operand in enumerate(operands) if np.ndim(operand) == rank]
    axes = [axis for axis in range(rank) if op != "concatenate" or axis != attrs["dimension"]]
    return node, _cropped(node, operands, [[(position, axis) for position in alike] for axis in axes])


def _reshaped(node: Node, operand: np.ndarray) -> Type:
    """One run-time size that is split over several bounded dimensions goes to the `inferred_dimension`."""
    source, result = node.inputs[0].type, node.outputs[0].type
    if not isinstance(source, TensorType) or not isinstance(result, TensorType):
        return result
    if "inferred_dimension" in node.attrs and sum(isinstance(size, Dim) for size in source.shape) == 1:
        return at_bounds(result, [node.attrs["inferred_dimension"]])
    is_full = operand.size == math.prod(_bound(size) or 0 for size in result.shape) != 0
    return at_bounds(result) if is_full else result


def _cropped(node: Node, operands: Sequence[Any], groups: Sequence[Sequence[tuple[int, int]]]) -> list[Any]:
    """Each group lists (operand, axis) pairs of one size. Only an axis that is at that size's bound is cut."""
    cropped = list(operands)
    for group in groups:
        size, position, axis = min((operands[position].shape[axis], position, axis) for position, axis in group)
        type = node.inputs[position].type
        if isinstance(type, TensorType) and isinstance(dim := type.shape[axis], Dim):
            for position, axis in group:
                if operands[position].shape[axis] == dim.upper:
                    cropped[position] = cropped[position][along(axis, slice(size))]
    return cropped
