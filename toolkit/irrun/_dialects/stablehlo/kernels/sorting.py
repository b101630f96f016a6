"""Sorting by a comparator. Every sort is stable, which the spec allows whatever `is_stable` says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...maths.indices import along
from ...registry import Array, Namespace, kernel
from .comparison import total_order
from .constraints import as_ints, require, require_lengths, require_same
from .elements import native

if TYPE_CHECKING:
    from ..bodies import Body

Less = Callable[[Array, Array], Array]  # Compares the elements at two arrays of positions in each row.


@kernel("stablehlo.sort", widen=False)
def sort(xp: Namespace, *inputs: Array, dimension: int = -1, regions: Sequence[Body]) -> list[Array]:
    (comparator,) = regions
    require_lengths(len(comparator.function.inputs), **{"Twice the list of inputs": inputs * 2})
    require_same("The inputs' shapes", [each.shape for each in inputs])
    require(-inputs[0].ndim <= dimension < inputs[0].ndim, f"The inputs have no dimension {dimension}.")
    if not inputs[0].size:
        return list(inputs)
    moved = [xp.moveaxis(each, dimension, -1) for each in inputs]
    rows = [each.reshape(-1, each.shape[-1]) for each in moved]
    order = _order(xp, comparator, rows)
    return [xp.moveaxis(xp.take_along_axis(each, order, 1).reshape(moved[0].shape), -1, dimension) for each in rows]


def _order(xp: Namespace, comparator: Body, rows: Sequence[Array]) -> Array:
    def less(left: Array, right: Array) -> Array:
        (result,) = comparator.each(*(xp.take_along_axis(each, side, 1) for each in rows for side in (left, right)))
        require(result.dtype.kind == "b", "Its comparator must return an i1.")
        return result

    keys = [_key(xp, *key) for key in comparator.sort_keys(*rows) if key.values.dtype.kind != "c"]
    for guess in [keys, keys[::-1]][: len(keys)]:  # Comparators begin with either their last key or their first.
        order = xp.lexsort(tuple(guess), 1)
        left, right = order[:, :-1], order[:, 1:]
        if xp.where(left < right, ~less(right, left), less(left, right)).all():
            return order
    return merge_sort(xp, less, rows[0].shape)


def _key(xp: Namespace, values: Array, descending: bool, signed_zeros: bool) -> Array:
    """Integers that ascend in the wanted order."""
    values = native(values)
    if values.dtype.kind == "f":
        values = total_order(xp, values if signed_zeros else values + 0.0)
    return ~values if descending else values


def merge_sort(xp: Namespace, less: Less, shape: tuple[int, int]) -> Array:
    """Merges all pairs of runs at once: each element of a right run finds its place in the left one by bisection."""
    places = xp.arange(shape[1])
    order = xp.broadcast_to(places, shape)
    for level in range((shape[1] - 1).bit_length()):
        width = 1 << level
        is_right = places & width > 0
        right, middle = order[:, is_right], places[is_right] & -width
        low, high = xp.broadcast_to(middle - width, right.shape), xp.broadcast_to(middle, right.shape)
        for _ in range(level + 1):
            probe = xp.minimum((low + high) // 2, middle - 1)
            before = less(right, xp.take_along_axis(order, probe, 1))
            low, high = (
                xp.where(before, low, xp.minimum(probe + 1, high)),
                xp.where(before, xp.maximum(probe, low), high),
            )
        # The running maximum keeps the result a permutation even if the comparator is no ordering.
        targets = xp.maximum.accumulate(low, 1) + places[is_right] - middle
        taken, merged = xp.zeros(shape, bool), xp.empty(shape, order.dtype)
        xp.put_along_axis(taken, targets, True, 1)
        merged[taken], merged[~taken] = right.reshape(-1), order[:, ~is_right].reshape(-1)
        order = merged
    return order


@kernel("chlo.top_k", "stablehlo.topk", widen=False)
def top_k(xp: Namespace, operand: Array, *, k: int, largest: bool = True) -> list[Array]:
    require(operand.ndim and 0 <= k <= operand.shape[-1], f"The shape {list(operand.shape)} has no top {k}.")
    require(operand.dtype.kind != "c", "Complex numbers have no order.")
    order = xp.argsort(_key(xp, operand, largest, True), -1, kind="stable")[..., :k]
    return [xp.take_along_axis(operand, order, -1), order.astype("int32")]


@kernel("custom_call.mhlo.topk", widen=False)
def encoded_top_k(xp: Namespace, operand: Array, *, config: dict[str, Any]) -> list[Array]:
    return top_k(xp, operand, k=config["k"], largest=config.get("largest", True))


@kernel("custom_call.stablehlo.dynamic_top_k", widen=False)
def dynamic_top_k(xp: Namespace, operand: Array, k: Array) -> list[Array]:
    return top_k(xp, operand, k=as_ints(k, 0))


@kernel("custom_call.ApproxTopK", "custom_call.stablehlo.dynamic_approx_top_k", widen=False)
def approx_top_k(
    xp: Namespace, *operands: Array, config: dict[str, Any], regions: Sequence[Body], result_type: Any
) -> list[Array]:
    """Exact, as it is on XLA's CPU. The inputs are followed by their initial values, and by `k` if that is dynamic."""
    axis = config["reduction_dim"]
    k = as_ints(operands[-1], 0) if len(operands) % 2 else result_type.shape[axis]
    ordered = sort(xp, *operands[: len(operands) // 2], dimension=axis, regions=regions)
    return [each[along(axis, slice(k))] for each in ordered]
