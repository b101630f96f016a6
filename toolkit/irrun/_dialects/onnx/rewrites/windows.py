"""Pools, convolutions and Col2Im. Windows are taken along one axis at a time, so a k x k one costs 2k ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...maths.windows import Sizes, Window
from ..kernels.geometry import explicit_window, window_over, with_padding
from .builder import Size, Tensor, apply, entries, integers, product, require, stack, static, where
from .formulas import Op, formula, limits
from .functions import sqrt
from .indexing import along_axis
from .movement import padded
from .reductions import COMBINERS, place_of_extreme

_POOLS = "MaxPool AveragePool LpPool"


def _window(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sizes = (),
    dilations: Sizes = (),
    pads: Sizes = (),
    auto_pad: str = "NOTSET",
) -> Window:
    if auto_pad.startswith("SAME"):
        return window_over((1, 1, *map(static, x.shape[2:])), kernel_shape, strides, dilations, pads, auto_pad)
    return explicit_window(kernel_shape, strides, dilations, () if auto_pad == "VALID" else pads)


def _count(window: Window, axis: int, size: Size) -> Size:
    return (size + window.low[axis] + window.high[axis] - window.span[axis]) // window.stride[axis] + 1


def _places(x: Tensor, window: Window, axis: int) -> Tensor:
    """As [window, tap], the place along a spatial axis that each reads. Those outside it are padding."""
    starts = x.builder.arange(_count(window, axis, x.size(axis + 2))) * window.stride[axis] - window.low[axis]
    return starts.unsqueeze(1) + np.arange(window.size[axis]) * window.dilation[axis]


def _gathered(x: Tensor, axis: int, places: Tensor, fill: Any) -> Tensor:
    is_inside = (places > -1) & (places < x.size(axis))
    found = x.take(where(is_inside, places, 0), axis)
    return where(is_inside.along(axis, found.rank), found, fill)


def _taps(x: Tensor, window: Window, axis: int, fill: Any) -> list[Tensor]:
    """For each tap along a spatial axis, what it reads in every window."""
    reach = (_count(window, axis, x.size(axis + 2)) - 1) * window.stride[axis] + 1
    x = padded(x, axis + 2, window.low[axis], window.high[axis], fill)
    starts = range(0, window.span[axis], window.dilation[axis])
    return [x.slice(axis + 2, start, start + reach, window.stride[axis]) for start in starts]


def _pool(over: Any) -> Any:
    """A pool, from how it reduces windows by "Sum" or "Max"."""

    def pool(
        op: Op,
        x: Tensor,
        *,
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        p: float = 2,
        storage_order: int = 0,
        **attrs: Any,
    ) -> Tensor:
        declared = _window(x, **attrs)
        window = _rounded_up(x, declared) if ceil_mode else declared
        if op.name == "MaxPool":
            return over(x, window, "Max", _lowest(op, x))
        if op.name == "LpPool":
            return _root(over(_raised(x, p), window, "Sum", 0), p)
        counts: Any = 1
        for axis in range(window.rank):
            low, high = (declared.low[axis], declared.high[axis]) if count_include_pad else (0, 0)
            places = _places(x, window, axis)
            counts = counts * ((places >= -low) & (places < x.size(axis + 2) + high)).sum(1).along(axis, window.rank)
        return over(x, window, "Sum", 0) / counts

    return pool


def _rounded_up(x: Tensor, window: Window) -> Window:
    return window.rounded_up((1, 1, *map(static, x.shape[2:])))


def _lowest(op: Op, x: Tensor) -> Any:
    return -np.inf if x.is_float else limits(op.result_types[0][0])[0]


def _raised(x: Tensor, p: float) -> Tensor:
    return x * x if p == 2 else abs(x) if p == 1 else apply("Pow", abs(x), p)


def _root(x: Tensor, p: float) -> Tensor:
    return sqrt(x) if p == 2 else x if p == 1 else apply("Pow", x, 1 / p)


@formula("written as elementwise ops on slices", _POOLS)
@_pool
def pool_by_slices(x: Tensor, window: Window, kind: str, fill: Any) -> Tensor:
    for axis in range(window.rank):
        x = reduce(COMBINERS[kind], _taps(x, window, axis, fill))
    return x


@formula("written as gathers and reductions", _POOLS)
@_pool
def pool_by_gathers(x: Tensor, window: Window, kind: str, fill: Any) -> Tensor:
    for axis in range(window.rank):
        x = _gathered(x, axis + 2, _places(x, window, axis), fill).reduce(kind, axis + 3)
    return x


@formula("written as a convolution with ones", "AveragePool LpPool")
@_pool
def pool_by_convolution(x: Tensor, window: Window, kind: str, fill: Any) -> Tensor:
    planes = _convolved(x.flatten(0, 2).unsqueeze(1), x.like(np.ones((1, 1, *window.size))), window, 1)
    return planes.reshape([*x.sizes[:2], *planes.sizes[2:]])


@formula("written as gathers and searches", "MaxPool", caveat="may give another index where a window has several NaNs")
def max_pool_with_indices(
    op: Op, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **attrs: Any
) -> list[Tensor]:
    """The last axis goes first, so that of equal elements it finds the first in row-major order."""
    require(len(op.result_types) == 2)
    window, extents = _window(x, **attrs), x.sizes[2:]
    window = _rounded_up(x, window) if ceil_mode else window
    indices = op.arange(product(x.sizes[:2])).reshape(x.sizes[:2]).along(0, x.rank) * product(extents)
    for axis, extent in enumerate(extents):
        stride = product(extents[:axis] if storage_order else extents[axis + 1 :])
        indices = indices + (op.arange(extent) * stride).along(axis + 2, x.rank)
    for axis in reversed(range(window.rank)):
        places = _places(x, window, axis)
        values, sources = _gathered(x, axis + 2, places, 0), _gathered(indices, axis + 2, places, -1)
        best = place_of_extreme(values, axis + 3, "Max", among=sources > -1)
        x, indices = (along_axis(each, best, axis + 3).take(0, axis + 3) for each in (values, sources))
    return [x, indices]


@formula("written as powers and a sum", "GlobalLpPool")
def global_norm(op: Op, x: Tensor, *, p: float = 2) -> Tensor:
    return _root(_raised(x, p).sum(range(2, x.rank), keepdims=True), p)


@formula("written as powers and a sum", "LpNormalization")
def unit_norm(op: Op, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = _root(_raised(x, p).sum(axis, keepdims=True), p)
    return where(norm.eq(0), 0, x / norm)


@formula("written as sums of slices", "LRN")
def local_response(op: Op, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    squares = padded(x * x, 1, (size - 1) // 2, size // 2)
    total = reduce(COMBINERS["Sum"], (squares.slice(1, start, start + x.size(1)) for start in range(size)))
    return x / apply("Pow", bias + alpha / size * total, beta)


def _convolved(x: Tensor, weight: Tensor, window: Window, group: int) -> Tensor:
    counts = [None if size is None else _count(window, axis, size) for axis, size in enumerate(x.shape[2:])]
    geometry = {"strides": window.stride, "dilations": window.dilation, "pads": window.low + window.high}
    shape = (x.shape[0], weight.shape[0], *counts)
    return x.builder.op(
        "Conv", x, weight, dtype=x.dtype, shape=shape, kernel_shape=window.size, group=group, **geometry
    )


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y + bias.along(1, y.rank) if bias else y


def _kernel_of(weight: Tensor) -> Sizes:
    return tuple(map(static, weight.shape[2:]))


@formula("written as slices and a matrix product", "Conv")
def convolution(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = (),
    **attrs: Any,
) -> Tensor:
    window, patches = _window(x, _kernel_of(weight), **attrs), x
    for axis in range(window.rank):  # The taps join the channels, in the order that the weight has them in.
        patches = stack(_taps(patches, window, axis, 0), 2).flatten(1, 3)
    columns = patches.flatten(2).unflatten(1, [group, patches.size(1) // group])
    rows = weight.flatten(1).unflatten(0, [group, weight.size(0) // group])
    return _with_bias((rows @ columns).reshape([x.size(0), weight.size(0), *patches.sizes[2:]]), bias)


@formula("written as a convolution with no padding or bias of its own", "Conv")
def plain_convolution(
    op: Op,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = (),
    **attrs: Any,
) -> Tensor:
    window = _window(x, _kernel_of(weight), **attrs)
    require(bias or any(window.low + window.high) or attrs.get("auto_pad", "NOTSET") != "NOTSET")
    for axis in range(window.rank):
        x = padded(x, axis + 2, window.low[axis], window.high[axis])
    none = (0,) * window.rank
    return _with_bias(_convolved(x, weight, replace(window, low=none, high=none), group), bias)


def _overlapped(pieces: Tensor, window: Window, extents: Sequence[Size]) -> Tensor:
    """From [batch, channel, *taps, *windows], each place gathers and adds up what falls on it."""
    builder = pieces.builder
    for axis, extent in enumerate(extents):
        at = 2 + window.rank  # Those of the windows' axes that are done have taken the place of their taps.
        count, stride, taps = pieces.size(at), window.stride[axis], np.arange(window.size[axis])
        offsets = builder.arange(extent).unsqueeze(1) + (window.low[axis] - taps * window.dilation[axis])
        lands = (offsets > -1) & (offsets % stride).eq(0) & (offsets // stride < count)
        places = where(lands, builder.constant(taps) * count + offsets // stride, -1)
        joined = pieces.move(at, axis + 3).flatten(axis + 2, axis + 4)
        pieces = _gathered(joined, axis + 2, places, 0).sum(axis + 3)
    return pieces


def _spaced(x: Tensor, axis: int, stride: int) -> Tensor:
    """With `stride - 1` zeros after each element along the axis."""
    return padded(x.unsqueeze(axis + 1), axis + 1, 0, stride - 1).flatten(axis, axis + 2) if stride > 1 else x


def _columns(op: Op, x: Tensor, image: Tensor, block: Tensor, attrs: Any) -> tuple[Tensor, Window, list[Size]]:
    """The operand of a Col2Im as [batch, channel, *taps, *windows], its window, and the sizes of the image."""
    extents = [op.declared(axis, size) for axis, size in enumerate(entries(image), 2)]
    window = _window(x, integers(block), **attrs)
    counts = [_count(window, axis, extent) for axis, extent in enumerate(extents)]
    return x.reshape([x.size(0), x.size(1) // math.prod(window.size), *window.size, *counts]), window, extents


@formula("written as gathers and sums", "Col2Im")
def fold_by_gathers(op: Op, x: Tensor, image_shape: Tensor, block_shape: Tensor, **attrs: Any) -> Tensor:
    return _overlapped(*_columns(op, x, image_shape, block_shape, attrs))


@formula("written as pads and adds", "Col2Im")
def fold_by_pads(op: Op, x: Tensor, image_shape: Tensor, block_shape: Tensor, **attrs: Any) -> Tensor:
    pieces, window, extents = _columns(op, x, image_shape, block_shape, attrs)
    at = 1 + window.rank  # Of the windows' axis, once its taps' axis is gone.
    for axis, extent in enumerate(map(static, extents)):
        terms = []
        for tap in range(window.size[axis]):
            spaced = _spaced(pieces.take(tap, axis + 2), at, window.stride[axis])
            before = padded(spaced, at, tap * window.dilation[axis], 0)
            after = padded(before, at, 0, max(window.low[axis] + extent - before.extent(at), 0))
            terms.append(after.slice(at, window.low[axis], window.low[axis] + extent))
        pieces = reduce(COMBINERS["Sum"], terms).move(at, axis + 2)
    return pieces


def _transposed_window(
    x: Tensor,
    weight: Tensor,
    *,
    auto_pad: str = "NOTSET",
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    **attrs: Any,
) -> tuple[Window, list[Size]]:
    """The window of a ConvTranspose, and the sizes of its result."""
    window = _window(x, _kernel_of(weight), auto_pad="VALID" if auto_pad not in ("NOTSET", "") else "", **attrs)
    axes = zip(x.sizes[2:], window.stride, window.span, output_padding or (0,) * window.rank, strict=True)
    reach = [(count - 1) * stride + span + extra for count, stride, span, extra in axes]
    if not output_shape and not auto_pad.startswith("SAME"):
        return window, [full - low - high for full, low, high in zip(reach, window.low, window.high, strict=True)]
    extents = output_shape[-window.rank :] or map(product, zip(x.sizes[2:], window.stride, strict=True))
    sizes = list(map(static, extents))
    totals = [static(full) - size for full, size in zip(reach, sizes, strict=True)]
    return with_padding(window, totals, upper=auto_pad == "SAME_UPPER"), sizes


@formula("written as a matrix product, gathers and sums", "ConvTranspose")
def transposed_by_product(
    op: Op, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **attrs: Any
) -> Tensor:
    window, extents = _transposed_window(x, weight, **attrs)
    groups = [group, weight.size(0) // group]
    pieces = weight.flatten(1).unflatten(0, groups).move(1, 2) @ x.flatten(2).unflatten(1, groups)
    pieces = pieces.reshape([x.size(0), weight.size(1) * group, *window.size, *x.sizes[2:]])
    return _with_bias(_overlapped(pieces, window, extents), bias)


@formula("written as a convolution of its spaced input", "ConvTranspose", caveat="spreads infinite weights")
def transposed_by_convolution(
    op: Op, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **attrs: Any
) -> Tensor:
    window, extents = _transposed_window(x, weight, **attrs)
    weight = weight.unflatten(0, [group, weight.size(0) // group]).move(1, 2).flatten(0, 2)
    for axis, extent in enumerate(extents):
        places = op.arange(extent + window.span[axis] - 1) + (window.low[axis] - window.span[axis] + 1)
        stride = window.stride[axis]
        x = _gathered(x, axis + 2, where((places % stride).eq(0), places // stride, -1), 0)
        weight = weight.take(np.arange(window.size[axis])[::-1], axis + 2)
    return _with_bias(_convolved(x, weight, explicit_window(window.size, (), window.dilation, ()), group), bias)
