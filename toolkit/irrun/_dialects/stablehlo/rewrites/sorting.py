"""Rewrites of sort and top-k. Every sort here is stable, which the specification always allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ...._graph.types import TensorType
from .basic import at, concatenate, iota, limits, loop, moved, picked, reduced, take, total, total_order, widened
from .equivalence import equivalence
from .original import Original
from .tensor import MOST_ELEMENTS, Body, Op, Tensor, broadcast_to, constant, only_if, where

Less = Callable[..., Sequence[Tensor]]  # As a comparator: it takes the left and the right element of each input.
Sort = Callable[[Less, Sequence[Tensor]], list[Tensor]]  # Along the last axis.

_TOP_K = ("top_k", "topk", "custom_call.mhlo.topk", "custom_call.TopK")


def _precedes(less: Less, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
    """The last of each side is its position at the start, which settles a tie."""
    (forwards,) = less(*(side for pair in zip(ours[:-1], theirs[:-1], strict=True) for side in pair))
    (backwards,) = less(*(side for pair in zip(theirs[:-1], ours[:-1], strict=True) for side in pair))
    return where(forwards.ne(backwards), forwards, ours[-1] < theirs[-1])


def _by_counting(less: Less, inputs: Sequence[Tensor]) -> list[Tensor]:
    """An element's place is the number of those that precede it."""
    length = inputs[0].shape[-1]
    only_if(inputs[0].size * length <= MOST_ELEMENTS // 16)
    keys = [*inputs, iota([length], 0)]
    precedes = _precedes(less, [each[..., :, None] for each in keys], [each[..., None, :] for each in keys])
    places = total(precedes.astype("int32"), -2)
    is_there = places[..., None, :].eq(iota([length, 1], 0))
    return [picked(each[..., None, :], is_there, -1) for each in inputs]


def _by_a_network(less: Less, inputs: Sequence[Tensor]) -> list[Tensor]:
    """A bitonic network whose comparators all point one way, so that those past the end can be left out.

    In each stage an element meets the one whose position differs in the bits of a mask.
    """
    shape, length = inputs[0].shape, inputs[0].shape[-1]
    merges = range((length - 1).bit_length())
    masks = [mask for top in merges for mask in ((2 << top) - 1, *(1 << bit for bit in reversed(range(top))))]

    def stage(turn: Tensor, *ours: Tensor) -> list[Tensor]:
        here = iota([length], 0)
        there = here ^ at(constant(masks, "int32"), 0, turn)
        there = where(there < length, there, here)
        theirs = [take(each, there, -1) for each in ours]
        stays = _precedes(less, ours, theirs).eq(here < there)
        return [where(stays, own, other) for own, other in zip(ours, theirs, strict=True)]

    return loop(len(masks), stage, [*inputs, broadcast_to(iota([length], 0), shape)])[:-1]


def _by_the_op(less: Less, inputs: Sequence[Tensor]) -> list[Tensor]:
    body = Body.of(less, [TensorType(each.dtype, ()) for each in inputs for _ in range(2)])
    attrs = {"dimension": inputs[0].ndim - 1}
    return Op("sort", tuple(inputs), tuple(each.type for each in inputs), attrs, (body,)).results


def _sorted(sort: Sort, *inputs: Tensor, dimension: int = -1, op: Original) -> list[Tensor]:
    only_if(inputs[0].size)
    return [moved(each, -1, dimension) for each in sort(op.regions[0], [moved(x, dimension, -1) for x in inputs])]


def _keys(x: Tensor, largest: bool) -> Tensor:
    """Signed integers that are lowest for the elements that are wanted."""
    only_if(x.size and x.kind != "c")
    x = widened(x)
    keys = x.view(f"int{x.bits}") ^ -(1 << (x.bits - 1)) if x.kind == "u" else total_order(x) if x.kind == "f" else x
    return ~keys if largest else keys


def _top(sort: Sort, x: Tensor, *, largest: bool = True, op: Original) -> list[Tensor]:
    inputs = [_keys(x, largest), x, broadcast_to(iota(x.shape, -1), x.shape)]
    ordered = sort(lambda left, right, *_: [left < right], inputs)
    return [each[..., : op.result.shape[-1]] for each in ordered[1:]]


for _title, _sort in (("written as counting", _by_counting), ("written as a sorting network", _by_a_network)):
    equivalence(_title, "sort")(partial(_sorted, _sort))
for _title, _sort in (("written as a sort", _by_the_op), ("written as a sorting network", _by_a_network)):
    equivalence(_title, *_TOP_K)(partial(_top, _sort))


@equivalence("written as one search for each result", *_TOP_K)
def top_by_searching(x: Tensor, *, largest: bool = True, op: Original) -> list[Tensor]:
    keys, length, count = _keys(x, largest), x.shape[-1], op.result.shape[-1]
    only_if(0 < count <= 64)
    positions, highest = iota(x.shape, -1), int(limits(keys).max)
    is_left, values, indices = constant(True, "bool"), [], []
    for _ in range(count):
        best = reduced("minimum", where(is_left, keys, highest), [-1], highest)[..., None]
        index = reduced("minimum", where(is_left & keys.eq(best), positions, length), [-1], length)[..., None]
        is_left = is_left & positions.ne(index)
        values.append(picked(x, positions.eq(index), -1)[..., None])
        indices.append(index)
    return [concatenate(values, -1), concatenate(indices, -1)]
