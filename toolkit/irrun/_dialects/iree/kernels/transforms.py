"""The stages of an FFT, and Winograd's transforms for a window of 3 and tiles of 6."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...registry import Array, Namespace, NotCovered, kernel
from ...stablehlo.kernels.elements import native

Tensors = Sequence[Array]

_POINTS = (
    0,
    1,
    -1,
    2,
    -2,
    0.5,
    -0.5,
)  # And infinity. Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
_TILE, _WINDOW = 6, 3


@kernel("iree_linalg_ext.fft", widen=False)
def fft(xp: Namespace, *, ins: Tensors, outs: Tensors) -> list[Array]:
    """One stage of butterflies along the last axis, whose elements are in bit-reversed order before the first."""
    stage, *given = ins
    half, (real, imag) = 1 << (int(stage) - 1), map(native, outs)
    twiddles = given[0] + 1j * given[1] if given else np.exp(-1j * np.pi * np.arange(half) / half)
    pairs = (real + 1j * imag).reshape(*real.shape[:-1], -1, 2, half)
    first, second = pairs[..., 0, :], pairs[..., 1, :] * twiddles.astype(pairs.dtype)
    result = np.stack([first + second, first - second], -2).reshape(real.shape)
    return [result.real, result.imag]


@cache
def _matrices() -> dict[str, np.ndarray]:
    """Those of the Toom-Cook algorithm at the points, with each row of the input's scaled as is usual."""
    points = np.array(_POINTS)

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    rests = [np.delete(points, at) for at in range(len(points))]
    signs = np.array([-1, *[1] * len(points)])[:, None]
    of_input = np.array([*(np.append(np.poly(rest)[::-1], 0) for rest in rests), np.poly(points)[::-1]]) * signs
    scales = np.array([*(np.prod(point - rest) for point, rest in zip(points, rests, strict=True)), 1])[:, None] * signs
    return {"input": of_input, "filter": powers(_WINDOW) / scales, "output": powers(_TILE).T}


def _transformed(name: str, tiles: Array, tile: int, window: int) -> Array:
    """Along the first two axes."""
    if (tile, window) != (_TILE, _WINDOW):
        raise NotCovered(f"irrun has Winograd's transforms only for tiles of {_TILE} and a window of {_WINDOW}.")
    matrix = _matrices()[name]
    return np.einsum("ai,bj,ij...->ab...", matrix, matrix, tiles, optimize=True).astype(native(tiles).dtype)


@kernel("iree_linalg_ext.winograd.input_transform", widen=False)
def input_transform(
    xp: Namespace,
    *,
    ins: Tensors,
    outs: Tensors,
    output_tile_size: int,
    kernel_size: int,
    image_dimensions: Sequence[int],
) -> Array:
    """It gives [row, column, batch, tiles down, tiles across, channel]. Tiles past the image's end have zeros there."""
    image, size = np.moveaxis(native(ins[0]), image_dimensions, (1, 2)), output_tile_size + kernel_size - 1
    extents = [(count - 1) * output_tile_size + size for count in outs[0].shape[3:5]]
    padded = np.pad(image, [(0, 0), *((0, max(x - image.shape[1 + at], 0)) for at, x in enumerate(extents)), (0, 0)])
    windows = sliding_window_view(padded[:, : extents[0], : extents[1]], (size, size), (1, 2))
    tiles = np.moveaxis(windows[:, ::output_tile_size, ::output_tile_size], (-2, -1), (0, 1))
    return _transformed("input", tiles, output_tile_size, kernel_size)


@kernel("iree_linalg_ext.winograd.filter_transform", widen=False)
def filter_transform(
    xp: Namespace, *, ins: Tensors, output_tile_size: int, kernel_size: int, kernel_dimensions: Sequence[int]
) -> Array:
    """It gives [row, column, input channel, output channel]."""
    weights = native(ins[0]) if kernel_dimensions[0] == 0 else native(ins[0]).transpose(2, 3, 1, 0)
    return _transformed("filter", weights, output_tile_size, kernel_size)


@kernel("iree_linalg_ext.winograd.output_transform", widen=False)
def output_transform(
    xp: Namespace, *, ins: Tensors, output_tile_size: int, kernel_size: int, image_dimensions: Sequence[int]
) -> Array:
    tiles = _transformed("output", native(ins[0]), output_tile_size, kernel_size).transpose(2, 3, 0, 4, 1, 5)
    batch, down, rows, across, columns, channels = tiles.shape
    return np.moveaxis(tiles.reshape(batch, down * rows, across * columns, channels), (1, 2), image_dimensions)
