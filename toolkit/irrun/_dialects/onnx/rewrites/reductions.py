"""Reductions, scans and searches, as plainer reductions or as elementwise ops on slices."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .builder import MAX_ELEMENTS, Declined, Tensor, concat, integer, integers, product, require, where
from .elementwise import is_nan, larger, smaller
from .formulas import Op, formula, limits, widened
from .functions import exp, log, log1p, sqrt
from .indexing import along_axis

Combine = Callable[[Tensor, Tensor], Tensor]
# Reduces by "Sum", "Prod", "Max" or "Min", and keeps the axes.
Reducer = Callable[[Tensor, str], Tensor]

COMBINERS: dict[str, Combine] = {"Sum": operator.add, "Prod": operator.mul, "Max": larger, "Min": smaller}

_COMPOSED = "ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
_GLOBAL = {"GlobalAveragePool": "Mean", "GlobalMaxPool": "Max"}
_REDUCTIONS = f"ReduceSum ReduceProd ReduceMax ReduceMin {_COMPOSED}"


def halved(x: Tensor, axis: int, combine: Combine) -> Tensor:
    """The axis reduced to one element, by combining its halves again and again."""
    while (count := x.extent(axis)) > 1:
        half = count // 2
        pairs = combine(x.slice(axis, 0, half), x.slice(axis, half, 2 * half))
        x = concat([pairs, x.slice(axis, count - 1, count)], axis) if count % 2 else pairs
    return x


def softmax(x: Tensor, axis: int) -> Tensor:
    grown = exp(x - x.reduce("Max", axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def _reduced(op: Op, x: Tensor, axes: Sequence[int], reducer: Reducer) -> Tensor:
    """The op's reduction in terms of the four plain ones. It keeps the axes."""
    kind = _GLOBAL.get(op.name, op.name.removeprefix("Reduce"))
    x = x.to("int32") if x.dtype == "bool" else x
    if kind in COMBINERS:
        return reducer(x, kind)
    if kind == "Mean":
        total = reducer(x if x.is_float or x.dtype == "uint64" else x.to("int64"), "Sum")
        return total / product(x.size(axis) for axis in axes)
    if kind in ("L1", "SumSquare"):
        return reducer(abs(x) if kind == "L1" else x * x, "Sum")
    x = x if x.is_float else x.to("float64")
    if kind == "LogSum":
        return log(reducer(x, "Sum"))
    if kind == "L2":
        return sqrt(reducer(x * x, "Sum"))
    top = reducer(x, "Max")
    top = where(abs(top) < np.inf, top, 0)
    return log(reducer(exp(x - top), "Sum")) + top


def _reduction(by: Callable[[Tensor, str, Sequence[int]], Tensor]) -> Callable[..., Tensor]:
    def reduce(op: Op, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        every = range(2 if op.name in _GLOBAL else 0, x.rank)
        chosen = [x.axis(axis) for axis in integers(axes)] or ([] if noop_with_empty_axes else list(every))
        result = _reduced(op, x, chosen, lambda each, kind: by(each, kind, chosen))
        return result if keepdims else _without(result, chosen)

    return reduce


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reshape([size for axis, size in enumerate(x.sizes) if axis not in axes])


@formula("written as plain sums and maxima", _COMPOSED, *_GLOBAL)
@_reduction
def by_plain_reductions(x: Tensor, kind: str, axes: Sequence[int]) -> Tensor:
    return x.reduce(kind, axes, keepdims=True)


@formula("written as elementwise ops on halves", _REDUCTIONS, *_GLOBAL)
@_reduction
def by_halves(x: Tensor, kind: str, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = halved(x, axis, COMBINERS[kind])
    return x


@formula("written as a product with ones", "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare GlobalAveragePool")
@_reduction
def by_product(x: Tensor, kind: str, axes: Sequence[int]) -> Tensor:
    others = [axis for axis in range(x.rank) if axis not in axes]
    rows = x.transpose([*others, *axes]).flatten(len(others)).flatten(0, len(others))
    totals = rows @ x.builder.full([rows.size(1), 1], 1, x.dtype)
    return totals.reshape([1 if axis in axes else size for axis, size in enumerate(x.sizes)])


@formula("written for each choice of axes that its result's shape allows", _REDUCTIONS)
def for_each_choice(op: Op, x: Tensor, axes: Tensor, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    """For axes that come at run time. Where several choices fit, those axes select among the results."""
    require(isinstance(axes, Tensor) and axes.value is None and x.rank <= 8)
    shape, sizes = op.declared_shape(), [x.extent(axis) for axis in range(x.rank)]
    named = (2 ** np.arange(x.rank) * _named_axes(op, axes, x.rank).to("int64")).sum(0)
    results: dict[tuple[int, ...], Tensor] = {}
    result = None
    for choice in itertools.combinations(range(x.rank), axes.extent(0)):
        kept = [1 if axis in choice else size for axis, size in enumerate(sizes) if keepdims or axis not in choice]
        if kept != shape:
            continue
        long = tuple(axis for axis in choice if sizes[axis] > 1)
        if long not in results:
            results[long] = _reduced(op, x, long, _along(long)).reshape(shape)
        is_only = result is None or len(results) == 1
        result = results[long] if is_only else where(named.eq(sum(2**axis for axis in choice)), results[long], result)
    if result is None:
        raise Declined
    return result


def _along(axes: Sequence[int]) -> Reducer:
    return lambda x, kind: x.reduce(kind, axes, keepdims=True)


@formula("written as a reduction of each axis, kept if its axes name it", "ReduceSum ReduceProd ReduceMax ReduceMin")
def for_each_axis(op: Op, x: Tensor, axes: Tensor, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
    require(isinstance(axes, Tensor) and axes.value is None and keepdims and axes.extent(0))
    named = _named_axes(op, axes, x.rank)
    for axis in range(x.rank):
        is_named = named.take(axis)
        either = where(is_named, _reduced(op, x, [axis], _along([axis])), x.to("int32") if x.dtype == "bool" else x)
        x = either.slice(axis, 0, where(is_named, 1, x.size(axis)))
    return x


def _named_axes(op: Op, axes: Tensor, rank: int) -> Tensor:
    return where(axes < 0, axes + rank, axes).unsqueeze(1).eq(op.arange(rank)).sum(0) > 0


def _log_add(x: Tensor, y: Tensor) -> Tensor:
    gap = where(x.eq(y), 0, abs(x - y))  # Two equal infinities have no difference.
    return larger(x, y) + log1p(exp(-gap))


_SCANS: dict[str, tuple[Combine, float]] = {
    "CumSum": (operator.add, 0),
    "CumProd": (operator.mul, 1),
    "LogCumSumExp": (_log_add, -np.inf),
}


@formula("written as shifts that double in length", *_SCANS)
def scan_by_shifts(op: Op, x: Tensor, axis: Any = 0, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    combine, identity = _SCANS[op.name]

    def scanned(axis: int) -> Tensor:
        places, count = op.arange(x.size(axis)), x.shape[axis]

        def shifted(values: Tensor, distance: int) -> Tensor:
            sources = places + distance if reverse else places - distance
            is_inside = (sources > -1) & (sources < x.size(axis))
            return where(is_inside.along(axis, x.rank), values.take(where(is_inside, sources, 0), axis), identity)

        totals = shifted(x, 1) if exclusive else x
        for step in range(31 if count is None else (count - 1).bit_length()):
            totals = combine(totals, shifted(totals, 2**step))
        return totals

    return _on_axis(x, axis, scanned)


@formula("written as a product with a triangle of ones", "CumSum", caveat="spreads infinities and NaN along its axis")
def scan_by_product(op: Op, x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    def scanned(axis: int) -> Tensor:
        places = op.arange(x.size(axis))
        lead = places.unsqueeze(1) - places if reverse else places - places.unsqueeze(1)
        totals = x.move(axis, -1).unsqueeze(0) @ (lead > (0 if exclusive else -1))
        return totals.take(0).move(-1, axis)

    return _on_axis(x, axis, scanned)


def _on_axis(x: Tensor, axis: Any, compute: Callable[[int], Tensor]) -> Tensor:
    """An axis that comes at run time selects among the results for each."""
    if not isinstance(axis, Tensor) or axis.value is not None:
        return compute(x.axis(integer(axis)))
    result, given = compute(0), axis.reshape([])
    for each in range(1, x.rank):
        result = where(given.eq(each) | given.eq(each - x.rank), compute(each), result)
    return result


@formula("written as Exp and sums", "Softmax LogSoftmax Hardmax")
def softmaxes(op: Op, x: Tensor, *, axis: int | None = None) -> Tensor:
    is_old = op.opset < 13  # It then took all the axes from `axis` on as one.
    axis = x.axis((1 if is_old else -1) if axis is None else axis)
    rows = x.flatten(axis) if is_old else x
    if op.name == "Hardmax":
        places = op.arange(rows.size(axis)).along(axis, rows.rank)
        return places.eq(place_of_extreme(rows, axis, "Max")).to(x.dtype).reshape(x.sizes)
    if op.name == "Softmax":
        return softmax(rows, axis).reshape(x.sizes)
    shifted = rows - rows.reduce("Max", axis, keepdims=True)
    is_top = shifted.eq(0)  # The ones are counted apart, or the sum would round what little the others add.
    others = where(is_top, 0, exp(shifted)).sum(axis, keepdims=True) + (is_top.sum(axis, True) - 1).to(x.dtype)
    return (shifted - log1p(others)).reshape(x.sizes)


def place_of_extreme(x: Tensor, axis: int, kind: str, *, last: bool = False, among: Tensor | None = None) -> Tensor:
    """Where along the axis the first largest or smallest element is, or else the first NaN. It keeps the axis."""
    worst = (-np.inf, np.inf) if x.is_float else limits(x.dtype)
    values = x if among is None else where(among, x, worst[kind == "Min"])
    is_best = values.eq(values.reduce(kind, axis, keepdims=True))
    if x.is_float:
        is_best = where(is_nan(values).sum(axis, keepdims=True) > 0, is_nan(values), is_best)
    is_best = is_best if among is None else is_best & among
    places = x.builder.arange(x.size(axis)).to("int32").along(axis, x.rank)
    if last:
        return where(is_best, places, 0).reduce("Max", axis, keepdims=True).to("int64")
    return where(is_best, places, limits("int32")[1]).reduce("Min", axis, keepdims=True).to("int64")


@formula("written as a comparison with the extreme", "ArgMax ArgMin")
def arg_extreme(op: Op, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    places = place_of_extreme(x, x.axis(axis), op.name.removeprefix("Arg"), last=bool(select_last_index))
    return places if keepdims else _without(places, [x.axis(axis)])


def _count_of(op: Op, k: Any, axis: int) -> int:
    return op.declared(axis) if isinstance(k, Tensor) and k.value is None else integer(k)


@formula("written as one search for each result", "TopK", caveat="puts NaN first, also among the smallest")
def top_by_searches(op: Op, x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    axis = x.axis(axis)
    places, left, found = op.arange(x.size(axis)).along(axis, x.rank), None, []
    for _ in range(_count_of(op, k, axis)):
        found.append(place_of_extreme(x, axis, "Max" if largest else "Min", among=left))
        left = ~places.eq(found[-1]) if left is None else left & ~places.eq(found[-1])
    return [along_axis(x, indices := concat(found, axis), axis), indices]


@formula("written as a comparison of all pairs", "TopK")
def top_by_ranks(op: Op, x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    rows = x.move(axis, -1)
    _require_room_for_pairs(rows, rows.shape[-1])
    places, own, other = op.arange(rows.size(-1)), rows.unsqueeze(-1), rows.unsqueeze(-2)
    above, below = _exceeds(other, own), _exceeds(own, other)
    is_earlier = places < places.unsqueeze(1)
    ranks = ((above if largest else below) | (~above & ~below & is_earlier)).sum(-1)
    try:
        count = _count_of(op, k, axis)
    except Declined:
        count = k.reshape([])
    indices = _inverse(ranks, op.arange(count)).move(-1, axis)
    return [along_axis(x, indices, x.axis(axis)), indices]


def _exceeds(x: Tensor, y: Tensor) -> Tensor:
    """In the order of a sort, where NaN comes last."""
    return (x > y) | (is_nan(x) & ~is_nan(y)) if x.is_float else x > y


def _inverse(ranks: Tensor, wanted: Tensor) -> Tensor:
    """For each that is wanted, where along the last axis that rank is."""
    places = ranks.builder.arange(ranks.size(-1)).to("int32")
    return where(ranks.unsqueeze(-2).eq(wanted.unsqueeze(1)), places, 0).sum(-1).to("int64")


def _require_room_for_pairs(x: Tensor, count: int | None) -> None:
    require(count is not None and math.prod(size or 1 for size in x.shape) * count <= MAX_ELEMENTS)


@formula("written as a comparison of all pairs", "Unique")
def unique(op: Op, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    _require_room_for_pairs(x, x.shape[axis])
    rows = (x.to("int32") if x.dtype == "bool" else x).move(axis, 0).flatten(1)
    places, own, other = op.arange(rows.size(0)), rows.unsqueeze(1), rows.unsqueeze(0)
    # Of each pair of rows, the first column in which the other is the less, and the first in which it is the greater.
    columns, width = op.arange(rows.size(1)).to("int32"), rows.size(1)
    less, greater = (where(_exceeds(*pair), columns, width).reduce("Min", 2) for pair in ((own, other), (other, own)))
    is_same = less.eq(greater)
    first = where(is_same, places.to("int32"), rows.size(0)).reduce("Min", 1)
    is_first = first.eq(places)
    ranks = ((less < greater if sorted else places < first.unsqueeze(1)) & is_first).sum(1)
    count = op.declared(axis, is_first.sum(0).to("int64"))
    indices = _inverse(where(is_first, ranks, -1), places).slice(0, 0, count)
    return [x.take(indices, axis), indices, ranks, is_same.sum(1).take(indices)]


@formula("written as a search of running counts", "NonZero Compress", widen=False)
def kept_elements(op: Op, x: Tensor, condition: Tensor | None = None, *, axis: int | None = None) -> Tensor:
    if condition:
        return (x.flatten() if axis is None else x).take(_places_of_true(op, condition, axis or 0), axis or 0)
    require(x.rank)
    flat = _places_of_true(op, (x if x.dtype == "bool" else ~widened(x).eq(0)).flatten(), 1)
    strides = op.vector([product(x.sizes[axis + 1 :]) for axis in range(x.rank)])
    return flat // strides.unsqueeze(1) % op.vector(x.sizes).unsqueeze(1)


def _places_of_true(op: Op, mask: Tensor, result_axis: int) -> Tensor:
    """Each is found by bisection, as the number of places at which fewer have been seen."""
    count = mask.extent(0)
    places, seen = op.arange(count), mask.to("int64")
    distances = [2**step for step in range(count.bit_length())]
    for distance in distances:
        seen = seen + where(places < distance, 0, seen.take(np.maximum(np.arange(count) - distance, 0)))
    found = places * 0
    for distance in reversed(distances):
        further = found + distance
        is_within = further < count
        found = where(is_within & (seen.take(where(is_within, further - 1, 0)) <= places), further, found)
    return found.slice(0, 0, op.declared(result_axis, seen.take(count - 1)))
