"""Rearranging the pixels of images."""

from __future__ import annotations

import math

from ...maths.windows import Sizes, overlap_add, pad
from ...registry import Array, Namespace, kernel
from .geometry import explicit_window, require_fit


@kernel("onnx.DepthToSpace", widen=False)
def depth_to_space(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if {"DCR": True, "CRD": False}[mode]:
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@kernel("onnx.SpaceToDepth", widen=False)
def space_to_depth(xp: Namespace, x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, rows, columns)


@kernel("onnx.Col2Im")
def col2im(
    xp: Namespace,
    x: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    extents, window = image_shape.tolist(), explicit_window(block_shape.tolist(), strides, dilations, pads)
    pieces = x.reshape(len(x), x.shape[1] // math.prod(window.size), *window.size, *window.counts(extents))
    require_fit((*pieces.shape[:2], *extents))
    return overlap_add(xp, pieces, window, extents)


@kernel("onnx.CenterCropPad", widen=False)
def center_crop_pad(xp: Namespace, x: Array, shape: Array, *, axes: Sizes = ()) -> Array:
    low, high = [0] * x.ndim, [0] * x.ndim
    for axis, size in zip(axes or range(x.ndim), shape.tolist(), strict=True):
        growth = size - x.shape[axis]
        low[axis] = math.trunc(growth / 2)
        high[axis] = growth - low[axis]
    require_fit([sum(parts) for parts in zip(low, x.shape, high, strict=True)])
    return pad(xp, x, low, high, "" if x.dtype == object else 0)
