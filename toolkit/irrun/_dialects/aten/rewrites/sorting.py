"""Sorting, selecting by rank, searching and counting, in terms of comparisons."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions
from ._numbers import (
    any_of,
    as_tensor,
    as_tensors,
    common_dtype,
    comparable,
    extreme,
    from_rows,
    is_empty,
    is_fixed,
    is_too_large,
    op_name,
    rows_of,
)
from .reductions import Dims, first_place

Order = Callable[[Tensor, bool], Any]

BY_COUNTING = "written by counting the elements that come before each"
BY_NETWORK = "written as a sorting network"
BY_PAIRS = "written as a comparison of all pairs"
TIES = "may pick another of several equal elements"
SORTS = ("aten.sort.default", "aten.sort.stable")
ARGSORTS = ("aten.argsort.default", "aten.argsort.stable")


def precedes(a: Tensor, b: Tensor, descending: bool = False) -> Tensor:
    """Whether a sort puts `a` strictly before `b`. NaN is the largest."""
    if descending:
        a, b = b, a
    return (a < b) | ((a == a) & (b != b)) if a.is_floating_point() else a < b


def stably_precedes(a: Tensor, a_place: Tensor, b: Tensor, b_place: Tensor, descending: bool) -> Tensor:
    return precedes(a, b, descending) | (~precedes(b, a, descending) & (a_place < b_place))


def order_by_counting(rows: Tensor, descending: bool) -> Any:
    """A stable argsort of the last axis. Time and memory are quadratic in its length, which may be dynamic."""
    if is_too_large(*rows.shape, rows.shape[-1]):
        return NotImplemented
    places = positions(rows.shape[-1], rows).int()
    column = places.unsqueeze(1)
    before = stably_precedes(rows.unsqueeze(-2), places, rows.unsqueeze(-1), column, descending)
    ranks = before.int().sum(-1, dtype=torch.int32)
    return ((ranks.unsqueeze(-2) == column).int() * places).sum(-1, dtype=torch.int32).long()


def order_by_network(rows: Tensor, descending: bool) -> Any:
    """A stable argsort of the last axis by a bitonic network, in which the smaller of each pair goes to the front."""
    length = rows.shape[-1]
    if not is_fixed(length) or not 1 < length <= 2**16:
        return NotImplemented
    own = positions(length, rows)
    places = own.int().expand(rows.shape)
    for merge in range((length - 1).bit_length()):
        for pattern in [2 ** (merge + 1) - 1, *[2**bit for bit in reversed(range(merge))]]:
            partners = [at ^ pattern if at ^ pattern < length else at for at in range(length)]
            partners = torch.tensor(partners, device=rows.device)
            others, other_places = rows.index_select(-1, partners), places.index_select(-1, partners)
            stays = stably_precedes(rows, places, others, other_places, descending) ^ (partners < own)
            rows, places = torch.where(stays, rows, others), torch.where(stays, places, other_places)
    return places.long()


def order_of(rows: Tensor, descending: bool) -> Any:
    """A stable argsort of the last axis: by counting where that fits in memory, or else by a network."""
    order = order_by_counting(rows, descending)
    return order_by_network(rows, descending) if order is NotImplemented else order


def sorted_by(order: Order, x: Tensor, dim: int, descending: bool, count: int | None = None) -> Any:
    """The first `count` values of the sorted axis, and their places."""
    rows = comparable(rows_of(x, dim))
    places = order(rows.detach(), descending)
    if places is NotImplemented or (x.ndim == 0 and count == 0):
        return NotImplemented
    if count is not None:
        places = places[..., :count]
    return cast(from_rows(rows.gather(-1, places), dim, x), x.dtype), from_rows(places, dim, x)


@rewrite(BY_COUNTING, *SORTS)
def sort_by_counting(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return sorted_by(order_by_counting, x, dim, descending)


@rewrite(BY_NETWORK, *SORTS)
def sort_by_network(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return sorted_by(order_by_network, x, dim, descending)


@rewrite(BY_COUNTING, *ARGSORTS)
def argsort_by_counting(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    places = order_by_counting(comparable(rows_of(x, dim)), descending)
    return places if places is NotImplemented else from_rows(places, dim, x)


@rewrite(BY_NETWORK, *ARGSORTS)
def argsort_by_network(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    places = order_by_network(comparable(rows_of(x, dim)), descending)
    return places if places is NotImplemented else from_rows(places, dim, x)


@rewrite(BY_PAIRS, "aten.msort.default")
def msort_by_comparing(x: Tensor) -> Any:
    result = sorted_by(order_of, x, 0, False)
    return result if result is NotImplemented else result[0]


@rewrite(BY_PAIRS, "aten.topk.default", caveat=TIES)
def topk_by_comparing(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return sorted_by(order_of, x, dim, largest, k)


def order_by_maxima(rows: Tensor, descending: bool, count: int) -> Tensor:
    """The places of the first `count` elements of a stable sort, found one after another."""
    places, is_nan = positions(rows.shape[-1], rows), rows != rows
    is_left, found = torch.ones_like(is_nan), []
    for _ in range(count):
        numbers = torch.where(is_left & ~is_nan, rows, extreme(rows.dtype, not descending))
        best = numbers.amax(-1, keepdim=True) if descending else numbers.amin(-1, keepdim=True)
        score = (rows == best).int() * 2 + is_nan.int() * (3 if descending else 1)
        score = score * is_left.int()
        found.append(first_place(score == score.amax(-1, keepdim=True)).unsqueeze(-1))
        is_left = is_left & (places != found[-1])
    return torch.cat(found, -1)


@rewrite("written as one maximum after another", "aten.topk.default", caveat=TIES)
def topk_by_maxima(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not is_fixed(k) or not 0 < k <= 100:
        return NotImplemented
    return sorted_by(lambda rows, descending: order_by_maxima(rows, descending, k), x, dim, largest)


@rewrite("written as a sort and a slice", "aten.topk.default", caveat=TIES)
def topk_by_sort(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return sorted_by(lambda rows, descending: rows.sort(-1, descending).indices, x, dim, largest, k)


def at_rank(rows: Tensor, rank: Any) -> Any:
    """The element of each row that has this place once it is sorted, and where it is."""
    values = comparable(rows)
    order = order_of(values.detach(), False)
    if order is NotImplemented or is_empty(rows):
        return NotImplemented
    place = order.gather(-1, torch.zeros_like(order[..., :1]) + rank)
    return cast(values.gather(-1, place).squeeze(-1), rows.dtype), place.squeeze(-1)


@rewrite(BY_PAIRS, "aten.kthvalue.default", caveat=TIES)
def kthvalue_by_comparing(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    return at_rank(rows_of(x, dim, keepdim), k - 1)


def numbers_in(rows: Tensor) -> Tensor:
    """How many of each row are not NaN."""
    return (rows == rows).long().sum(-1, keepdim=True)


@rewrite(BY_PAIRS, "aten.median.default", "aten.median.dim")
def median_by_comparing(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    rows = rows_of(x, dim, keepdim)
    numbers, length = numbers_in(comparable(rows)), rows.shape[-1]
    result = at_rank(rows, torch.where(numbers < length, numbers, (length - 1) // 2))
    return result[0] if dim is None and result is not NotImplemented else result


@rewrite(BY_PAIRS, "aten.nanmedian.default", "aten.nanmedian.dim", caveat="may pick another NaN of a row of NaN")
def nanmedian_by_comparing(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    rows = rows_of(x, dim, keepdim)
    result = at_rank(rows, (numbers_in(comparable(rows)) - 1).clamp(min=0) // 2)
    return result[0] if dim is None and result is not NotImplemented else result


@rewrite(BY_PAIRS, *[f"aten.{name}.{each}" for name in ("quantile", "nanquantile") for each in ("default", "scalar")])
def quantile_by_comparing(
    op: Any, x: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Any:
    rows, q = rows_of(x, dim, keepdim), as_tensor(q, x.dtype, x.device)
    order = order_of(rows.detach(), False)
    if order is NotImplemented:
        return NotImplemented
    numbers, last = numbers_in(rows), rows.shape[-1] - 1
    is_nan = numbers == 0 if "nan" in op_name(op) else numbers <= last
    rank = torch.where(is_nan, last, q.reshape(-1) * cast(numbers - 1, x.dtype))
    if interpolation in ("lower", "higher", "nearest"):
        rank = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}[interpolation](rank)
    result = rows.gather(-1, order.gather(-1, rank.long()))
    if interpolation in ("linear", "midpoint"):
        above = rows.gather(-1, order.gather(-1, rank.ceil().long()))
        share = rank - rank.floor() if interpolation == "linear" else torch.full_like(rank, 0.5)
        gap = above - result
        result = torch.where(share < 0.5, result + share * gap, above - (1 - share) * gap)
    return result.movedim(-1, 0).contiguous() if q.ndim else result.squeeze(-1)


@rewrite(BY_PAIRS, "aten.mode.default", caveat=TIES)
def mode_by_comparing(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    rows = comparable(rows_of(x, dim, keepdim))
    if is_too_large(*rows.shape, rows.shape[-1]):
        return NotImplemented
    counts = (rows.unsqueeze(-1) == rows.unsqueeze(-2)).int().sum(-1, dtype=torch.int32)
    commonest = torch.where(counts == counts.amax(-1, keepdim=True), rows, extreme(rows.dtype, True))
    is_mode = rows == commonest.amin(-1, keepdim=True)
    place = (is_mode.int() * positions(rows.shape[-1], rows).int()).amax(-1, keepdim=True).long()
    return cast(rows.gather(-1, place).squeeze(-1), x.dtype), place.squeeze(-1)


def goes_after(value: Tensor, boundary: Tensor, right: bool) -> Tensor:
    return ~(boundary > value) if right else ~(boundary >= value)


def place_by_counting(boundaries: Tensor, values: Tensor, right: bool) -> Any:
    if is_too_large(*values.shape, boundaries.shape[-1]):
        return NotImplemented
    return goes_after(values.unsqueeze(-1), boundaries.unsqueeze(-2), right).int().sum(-1, dtype=torch.int32)


def place_by_bisection(boundaries: Tensor, values: Tensor, right: bool) -> Any:
    length = boundaries.shape[-1]
    if not is_fixed(length):
        return NotImplemented
    place = torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range(length.bit_length())):
        further = (place + 2**bit).clamp(max=length)
        place = torch.where(goes_after(values, boundaries.gather(-1, further - 1), right), further, place)
    return place


def searched(find: Callable[..., Any], boundaries: Tensor, x: Any, out_int32: bool, right: bool) -> Any:
    boundaries, x = map(comparable, as_tensors(common_dtype(boundaries, x), boundaries, x))
    place = find(boundaries, x.reshape(-1) if boundaries.ndim == 1 else x, right)
    if place is NotImplemented:
        return NotImplemented
    return cast(place.reshape(x.shape), torch.int32 if out_int32 else torch.int64)


UNSORTED = "differs if the boundaries are not sorted, or hold NaN"
SEARCHES = ("aten.searchsorted.Tensor", "aten.searchsorted.Scalar")


@rewrite(BY_PAIRS, *SEARCHES, caveat=UNSORTED)
def searchsorted_by_counting(
    boundaries: Tensor, x: Any, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Any:
    return searched(place_by_counting, boundaries, x, out_int32, right or side == "right")


@rewrite("written as a binary search", *SEARCHES, caveat=UNSORTED)
def searchsorted_by_bisection(
    boundaries: Tensor, x: Any, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Any:
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    return searched(place_by_bisection, boundaries, x, out_int32, right or side == "right")


@rewrite(BY_PAIRS, "aten.bucketize.Tensor", "aten.bucketize.Scalar", caveat=UNSORTED)
def bucketize_by_counting(x: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Any:
    return searched(place_by_counting, boundaries, x, out_int32, right)


@rewrite(BY_PAIRS, "aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor")
def isin_by_comparing(elements: Any, tests: Any, *, assume_unique: bool = False, invert: bool = False) -> Any:
    elements, tests = map(comparable, as_tensors(common_dtype(elements, tests), elements, tests))
    if is_too_large(*elements.shape, *tests.shape):
        return NotImplemented
    found = any_of(elements.unsqueeze(-1) == tests.reshape(-1))
    return ~found if invert else found


@rewrite(BY_PAIRS, "aten.histc.default")
def histc_by_comparing(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if is_too_large(*x.shape, bins) or is_empty(x) or x.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    values = x.detach().reshape(-1)
    low, high = (values.amin(), values.amax()) if min == max else as_tensors(x.dtype, values, min, max)[1:]
    margin = cast(low == high, x.dtype)
    low, high = low - margin, high + margin
    slot = ((values - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    is_inside = (values >= low) & (values <= high)
    return cast(is_inside & (slot == cast(positions(bins, x), x.dtype).unsqueeze(1)), x.dtype).sum(-1)


@rewrite(BY_PAIRS, "aten.bincount.default")
def bincount_by_comparing(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if is_empty(x) or is_too_large(*x.shape, minlength):
        return NotImplemented
    length = (x.long().max() + 1).clamp(min=minlength).item()
    torch._check(length >= 1)
    hits = x.long() == positions(length, x).unsqueeze(1)
    if weights is None:
        return hits.long().sum(-1)
    return torch.where(hits, weights if weights.dtype == torch.float32 else weights.double(), 0).sum(-1)
