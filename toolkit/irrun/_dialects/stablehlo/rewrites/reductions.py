"""Rewrites of reductions, over axes and over windows, and of the other ops that apply a body to elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...._graph.types import TensorType
from ..kernels.constraints import other_axes
from ..kernels.sliding import Sliding
from .basic import along, concatenate, pad
from .equivalence import equivalence
from .original import Original, Region
from .tensor import MOST_OPS, Ints, Op, Tensor, broadcast_to, full, only_if, where

_MOST_TAPS = 32  # Of a window that is combined one element at a time, where there is a shorter way.


def folded(body: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Combine neighbours along the last axis until one element is left, which keeps their order."""
    while (length := inputs[0].shape[-1]) > 1:
        even = length - length % 2
        pairs = [each[..., :even].reshape(*each.shape[:-1], even // 2, 2) for each in inputs]
        halves = body(*(each[..., 0] for each in pairs), *(each[..., 1] for each in pairs))
        inputs = [concatenate([half, each[..., even:]], -1) for half, each in zip(halves, inputs, strict=True)]
    return [each[..., 0] for each in inputs]


def _inputs_and_inits(body: Region, operands: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    count = len(operands) // 2
    return body.promoted(operands[:count]), body.promoted(operands[count:])


def _as_rows(x: Tensor, axes: Ints) -> Tensor:
    """A matrix with a row for each result of a reduction."""
    kept = other_axes(x.ndim, axes)
    rows, length = (math.prod(x.shape[axis] for axis in group) for group in (kept, axes))
    return x.transpose(*kept, *sorted(axes)).reshape(rows, length)


@equivalence("written as slices that are combined in pairs", "reduce")
def reduce_in_pairs(*operands: Tensor, dimensions: Ints = (), op: Original) -> list[Tensor]:
    body = op.regions[0].accumulating
    inputs, inits = _inputs_and_inits(body, operands)
    if not inputs[0].size:
        return [broadcast_to(each, op.result.shape) for each in inits]
    results = body(*inits, *folded(body, [_as_rows(each, dimensions) for each in inputs]))
    return [each.reshape(*op.result.shape) for each in results]


@equivalence("applied to the rows of a matrix", "reduce")
def reduce_rows(*operands: Tensor, dimensions: Ints = (), op: Original) -> list[Tensor]:
    body = op.regions[0].accumulating
    only_if(operands[0].ndim != 2 or tuple(dimensions) != (1,) or operands[0].dtype != op.result.dtype)
    inputs, inits = _inputs_and_inits(body, operands)
    rows = [_as_rows(each, dimensions) for each in inputs]
    types = tuple(TensorType(each.dtype, each.shape[:1]) for each in rows)
    results = Op("reduce", (*rows, *inits), types, {"dimensions": [1]}, (body.body,)).results
    return [each.reshape(*op.result.shape) for each in results]


def _sliding(op: Original, rank: int) -> Sliding:
    size = op.attrs.get("window_dimensions") or (1,) * rank
    names = "window_strides", "padding", "base_dilations", "window_dilations"
    return Sliding.of(size, *(op.attrs.get(name, ()) for name in names))


def tap(x: Tensor, sliding: Sliding, offsets: Ints, counts: Ints) -> Tensor:
    """The element at `offsets` in each window over the leading axes of `x`, which is padded already."""
    axes = zip(offsets, sliding.window.dilation, sliding.window.stride, counts, strict=True)
    return x[*(slice(at * gap, at * gap + count * stride, stride) for at, gap, stride, count in axes)]


def _bases(op: Original, body: Region) -> tuple[Sliding, list[Tensor], list[Tensor]]:
    """The window, the inputs with their padding and dilation, and the initial values."""
    only_if(op.result.size)
    inputs, inits = _inputs_and_inits(body, op.operands)
    sliding = _sliding(op, inputs[0].ndim)
    pairs = zip(inputs, inits, strict=True)
    return sliding, [pad(each, init, sliding.padding, sliding.base_dilations) for each, init in pairs], inits


@equivalence("given an operand that is padded and dilated beforehand", "reduce_window")
def window_without_padding(*_: Tensor, op: Original) -> list[Tensor]:
    (body,) = op.regions
    sliding, bases, inits = _bases(op, body)
    window = sliding.window
    is_padded = any(map(any, sliding.padding)) or max(sliding.base_dilations, default=1) > 1
    only_if(is_padded and set(window.dilation) == {1})
    attrs = {"window_dimensions": window.size, "window_strides": window.stride}
    types = tuple(TensorType(each.dtype, op.result.shape) for each in bases)
    return Op("reduce_window", (*bases, *inits), types, attrs, (body.body,)).results


@equivalence("written as strided slices, which its body combines", "reduce_window")
def window_by_slicing(*_: Tensor, op: Original) -> list[Tensor]:
    body = op.regions[0].accumulating
    sliding, bases, results = _bases(op, body)
    window, counts = sliding.window, op.result.shape
    if body.combiner and math.prod(window.size) > _MOST_TAPS:
        (x,) = bases
        for axis, (size, gap, stride) in enumerate(zip(window.size, window.dilation, window.stride, strict=True)):
            x = along(_runs(body, x, axis, size, gap), axis, slice(0, counts[axis] * stride, stride))
        return body(*results, x)
    only_if(math.prod(window.size) <= MOST_OPS // 4)
    for offsets in np.ndindex(*window.size):
        results = body(*results, *(tap(each, sliding, offsets, counts) for each in bases))
    return results


def _runs(body: Region, x: Tensor, axis: int, size: int, gap: int) -> Tensor:
    """Combine each `size` elements that are `gap` apart. Two runs make one twice as long, so a scan takes few steps."""
    if size == 1:
        return x
    shorter, last = (_runs(body, x, axis, size - 1, gap), x) if size % 2 else [_runs(body, x, axis, size // 2, gap)] * 2
    shift = gap * (size - 1 if size % 2 else size // 2)
    last = along(last, axis, slice(shift, None))
    return body(along(shorter, axis, slice(last.shape[axis])), last)[0]


@equivalence("written as strided slices, selects and pads", "select_and_scatter")
def select_and_scatter(x: Tensor, source: Tensor, init: Tensor, *, op: Original) -> Tensor:
    """Each window finds which of its taps it selects. Each tap then spreads the sources that chose it."""
    select, scatter = op.regions[0], op.regions[1].accumulating
    sliding, counts = _sliding(op, x.ndim), source.shape
    only_if(x.size and source.size and math.prod(sliding.window.size) <= MOST_OPS // 32)
    taps = list(enumerate(np.ndindex(*sliding.window.size)))
    base, is_real = pad(x, 0, sliding.padding), pad(full(x.shape, 1, "int32"), 0, sliding.padding)
    best, chosen = full(counts, 0, x.dtype), full(counts, -1, "int32")
    for number, offsets in taps:
        candidate = tap(base, sliding, offsets, counts)
        keeps = tap(is_real, sliding, offsets, counts).eq(0) | ((chosen >= 0) & select(best, candidate)[0])
        best, chosen = where(keeps, best, candidate), where(keeps, chosen, number)
    source, init = scatter.promoted([source, init])
    result = broadcast_to(init, x.shape)
    for number, offsets in reversed(taps):  # An earlier window reaches an element by a later tap.
        axes = zip(offsets, sliding.padding, x.shape, counts, sliding.window.stride, strict=True)
        ends = [(at - low, extent - (at - low) - (count - 1) * step - 1) for at, (low, _), extent, count, step in axes]
        is_hit = pad(chosen, -1, ends, sliding.window.stride).eq(number)
        result = where(is_hit, scatter(result, pad(source, 0, ends, sliding.window.stride))[0], result)
    return result


@equivalence("replaced by its body, applied to whole tensors", "map")
def mapped(*operands: Tensor, op: Original) -> list[Tensor]:
    return op.regions[0](*operands)
