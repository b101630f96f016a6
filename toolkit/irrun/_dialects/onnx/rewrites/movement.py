"""Ops that move or make data, as reshapes, slices, concatenations and gathers."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .builder import (
    Declined,
    Size,
    Tensor,
    apply,
    clamp,
    concat,
    entries,
    integers,
    maximum,
    minimum,
    product,
    require,
    static,
    where,
)
from .formulas import Op, formula, widened


@formula("written as a reshape to its result's shape", "Reshape Flatten Squeeze Unsqueeze", widen=False)
def as_reshape(op: Op, x: Tensor, axes: Any = None, *, axis: int = 1, allowzero: int = 0) -> Tensor:
    """So that a shape or axes need not be read at run time."""
    try:
        return x.reshape(op.declared_shape())
    except Declined:
        require(op.name != "Reshape")
    if op.name == "Flatten":
        return x.reshape([product(x.sizes[:axis]), product(x.sizes[axis:])])
    if op.name == "Squeeze":
        gone = [x.axis(each) for each in integers(axes)] or [at for at in range(x.rank) if x.extent(at) == 1]
        return x.reshape([size for at, size in enumerate(x.sizes) if at not in gone])
    sizes, rank = iter(x.sizes), x.rank + len(integers(axes))
    new = [each % rank for each in integers(axes)]
    return x.reshape([1 if at in new else next(sizes) for at in range(rank)])


@formula("written as gathers", "Expand Tile", widen=False)
def repeated(op: Op, x: Tensor, counts: Tensor) -> Tensor:
    given = entries(counts)
    x = x.unsqueeze(*range(len(given) - x.rank))
    for axis, count in enumerate(given, x.rank - len(given)):
        size = x.size(axis)
        if op.name == "Tile":
            extent = op.declared(axis, size * count)
        else:
            extent = op.declared(axis, where(op.constant(size).eq(1), count, size))
        if not isinstance(extent, int) or extent != x.shape[axis]:
            x = x.take(op.arange(extent) % size, axis)
    return x


@formula("written as a broadcast", "Tile", widen=False)
def tile_by_broadcast(op: Op, x: Tensor, repeats: Tensor) -> Tensor:
    for axis, count in enumerate(integers(repeats)):
        if count != 1:
            sizes = x.sizes
            x = x.unsqueeze(axis).expand([*sizes[:axis], count, *sizes[axis:]]).flatten(axis, axis + 2)
    return x


@formula("written as gathers", "Slice", widen=False)
def slice_by_gathers(op: Op, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = entries(starts), entries(ends)
    given = list(zip(starts, ends, entries(steps) or [1] * len(starts), strict=True))
    for axis, (start, end, step) in _by_axis(op, x, axes, given, (0, 2**62, 1)).items():
        size, (start, end, step) = x.size(axis), map(op.constant, (start, end, step))
        backwards = (step < 0).to("int64")
        first = clamp(where(start < 0, start + size, start), 0, size - backwards)
        last = clamp(where(end < 0, end + size, end), 0 - backwards, size - backwards)
        distance = (last - first) * (1 - 2 * backwards)
        count = where(distance > 0, (distance - 1) // abs(step) + 1, 0)
        x = x.take(first + op.arange(op.declared(axis, count)) * step, axis)
    return x


def _by_axis(op: Op, x: Tensor, axes: Any, given: list[Any], neutral: tuple[int, ...]) -> dict[int, Any]:
    """The sizes that are given for each axis. Where the axes come at run time, each gets its own or else `neutral`."""
    if not isinstance(axes, Tensor) or axes.value is not None:
        return dict(zip(map(x.axis, integers(axes) or range(len(given))), given, strict=True))
    found: dict[int, tuple[Any, ...]] = dict.fromkeys(range(x.rank), neutral)
    for (named, sizes), axis in itertools.product(zip(entries(axes), given, strict=True), range(x.rank)):
        is_named = named.eq(axis) | named.eq(axis - x.rank)
        found[axis] = tuple(where(is_named, *pair) for pair in zip(sizes, found[axis], strict=True))
    return found


@formula("written as slices", "Split", widen=False)
def split(op: Op, x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    count, size = len(op.result_types), x.size(axis)
    chunk = (size + count - 1) // count
    lengths = entries(split) or [clamp(size - chunk * index, 0, chunk) for index in range(count)]
    stated = [op.declared(axis, length, index) for index, length in enumerate(lengths)]
    return [x.slice(axis, *ends) for ends in itertools.pairwise(itertools.accumulate(stated, initial=0))]


def _widths(op: Op, x: Tensor, pads: Any, axes: Any) -> dict[int, tuple[Size, Size]]:
    """Before and after each axis that changes."""
    pads = entries(pads)
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    return {axis: pair for axis, pair in _by_axis(op, x, axes, pairs, (0, 0)).items() if pair != (0, 0)}


def _filler(x: Tensor, value: Any) -> Tensor:
    if value is None or 0 in getattr(value, "shape", ()):
        value = "" if x.dtype == "object" else 0
    return x.like(value).reshape([])


def padded(x: Tensor, axis: int, low: int, high: int, value: Any = None) -> Tensor:
    """By concatenation. A negative width crops."""
    axis = x.axis(axis)
    if min(low, high) < 0:
        x = x.slice(axis, max(-low, 0), x.size(axis) - max(-high, 0))

    def block(width: int) -> list[Tensor]:
        return [_filler(x, value).expand([*x.sizes[:axis], width, *x.sizes[axis + 1 :]])] if width > 0 else []

    return concat([*block(low), x, *block(high)], axis)


@formula("written as gathers", "Pad", widen=False)
def pad_by_gathers(
    op: Op, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    for axis, (low, high) in _widths(op, x, pads, axes).items():
        size, cropped = x.size(axis), maximum(0 - low, 0)
        kept = size - cropped - maximum(0 - high, 0)
        places = op.arange(op.declared(axis, size + low + high)) - maximum(low, 0)
        if mode == "constant":
            is_inside = (places > -1) & (places < kept)
            x = padded(x, axis, 0, 1, value).take(where(is_inside, places + cropped, size), axis)
            continue
        if mode == "edge":
            sources = clamp(places, 0, kept - 1)
        elif mode == "wrap":
            sources = (places % kept + kept) % kept
        else:
            require(mode == "reflect")
            period = maximum(2 * (kept - 1), 1)
            sources = minimum(abs(places) % period, period - abs(places) % period)
        x = x.take(sources + cropped, axis)
    return x


@formula("written as concatenations", "Pad", widen=False)
def pad_by_joining(
    op: Op, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    require(mode == "constant")
    for axis, (low, high) in _widths(op, x, pads, axes).items():
        x = padded(x, axis, static(low), static(high), value)
    return x


@formula("written as slices and concatenations", "CenterCropPad", widen=False)
def center_crop_pad(op: Op, x: Tensor, shape: Tensor, *, axes: tuple[int, ...] = ()) -> Tensor:
    for axis, size in zip(axes or range(x.rank), entries(shape), strict=True):
        growth = static(op.declared(axis, size)) - x.extent(axis)
        x = padded(x, axis, low := int(growth / 2), growth - low)
    return x


@formula("written as reshapes and transposes", "DepthToSpace SpaceToDepth", widen=False)
def blocks(op: Op, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """The batch joins another axis, since some compilers stop at rank 5."""
    batch, channels, height, width = x.sizes
    area = blocksize * blocksize
    if op.name == "DepthToSpace":
        channels = channels // area
        if mode == "DCR":
            x = x.unflatten(1, [area, channels]).move(2, 1)
        split = x.reshape([batch * channels, blocksize, blocksize, height, width])
        return split.transpose([0, 3, 1, 4, 2]).reshape([batch, channels, height * blocksize, width * blocksize])
    height, width = height // blocksize, width // blocksize
    split = x.reshape([batch * channels, height, blocksize, width, blocksize]).transpose([0, 2, 4, 1, 3])
    grouped = split.reshape([batch, channels, area, height, width])
    return (grouped.move(2, 1) if mode == "DCR" else grouped).flatten(1, 3)


def _diagonals(op: Op, x: Tensor) -> Tensor:
    return op.arange(x.size(-1)) - op.arange(x.size(-2)).unsqueeze(1)


@formula("written as a selection by a mask", "Trilu")
def triangle(op: Op, x: Tensor, k: Any = 0, *, upper: int = 1) -> Tensor:
    return where(
        _diagonals(op, x) >= entries(k)[0] if upper else _diagonals(op, x) <= entries(k)[0], x, _filler(x, None)
    )


@formula("written as a comparison of ranges", "EyeLike", widen=False)
def eye(op: Op, x: Tensor, *, k: int = 0, dtype: int = 0) -> Tensor:
    return _diagonals(op, x).eq(k)


@formula("written as a broadcast of its value", "ConstantOfShape")
def filled(op: Op, shape: Tensor, *, value: Any = 0) -> Tensor:
    dtype = op.result_types[0][0]
    return widened(op.constant(np.reshape(value, ()), dtype)).expand(op.stated(entries(shape)))


@formula("written as a multiple of a plain range", "Range")
def steps(op: Op, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    start, limit, delta = (each.reshape([]) for each in (start, limit, delta))
    if start.is_float:
        count = apply("Ceil", (limit - start) / delta)
    else:
        count = (limit - start + delta - where(delta > 0, 1, -1).to(delta.dtype)) // delta
    return start + op.arange(op.declared(0, maximum(count.to("int64"), 0))).to(start.dtype) * delta
