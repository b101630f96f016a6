"""Convolution of [batch, channels, *spatial] arrays as matrix products, in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..registry import Array, Namespace
from .contraction import matmul
from .windows import Window, overlap_add, patches

# Laying windows out as columns multiplies the input's size by the kernel's, so it is done this many elements at a time.
COLUMN_BUDGET = 1 << 22


def _budget(xp: Namespace) -> int:
    """A GPU has no cache to stay in, and each piece costs it several launches."""
    return COLUMN_BUDGET if xp is np else COLUMN_BUDGET << 6


def convolve(xp: Namespace, operand: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    """Cross-correlate with a `weight` of [out channels, in channels / groups, *window.size]."""
    batch, counts, depth = len(operand), window.counts(operand.shape), math.prod(weight.shape[1:])
    result = xp.empty((batch, len(weight), *counts), xp.result_type(operand.dtype, weight.dtype))
    if not result.size:
        return result
    matrices = weight.reshape(groups, len(weight) // groups, depth)
    windows = patches(xp, operand, window)
    rows = max(_budget(xp) // max(groups * depth * math.prod(counts[1:]), 1), 1)
    samples = max(rows // counts[0], 1)
    for sample in range(0, batch, samples):
        for row in range(0, counts[0], rows):
            part = (slice(sample, sample + samples), ..., slice(row, row + rows), *(slice(None),) * (window.rank - 1))
            target = result[part]
            columns = windows[part].reshape(len(target), groups, depth, math.prod(target.shape[2:]))
            product = matmul(xp, matrices, xp.ascontiguousarray(columns)).reshape(target.shape)
            if product.shape == result.shape:
                return product
            target[...] = product
    return result


def convolve_transposed(
    xp: Namespace, operand: Array, weight: Array, window: Window, groups: int, extents: Sequence[int]
) -> Array:
    """The adjoint of `convolve` with the same `weight`, onto spatial `extents`."""
    batch, channels, *counts = operand.shape
    out_channels, depth = groups * weight.shape[1], math.prod(weight.shape[1:])
    matrices = weight.reshape(groups, channels // groups, depth).swapaxes(1, 2)
    columns = operand.reshape(batch, groups, channels // groups, math.prod(counts))
    result = xp.empty((batch, out_channels, *extents), xp.result_type(operand.dtype, weight.dtype))
    samples = max(_budget(xp) // max(groups * depth * math.prod(counts), 1), 1)
    for sample in range(0, batch, samples):
        pieces = matmul(xp, matrices, columns[sample : sample + samples])
        pieces = pieces.reshape(len(pieces), out_channels, *window.size, *counts)
        result[sample : sample + samples] = overlap_add(xp, pieces, window, extents)
    return result


def weight_gradient(xp: Namespace, operand: Array, gradient: Array, window: Window, groups: int) -> Array:
    """The gradient of `convolve` with respect to its weight, given that of its result."""
    batch, out_channels, *counts = gradient.shape
    per_group, places = operand.shape[1] // groups, math.prod(counts)
    windows = patches(xp, operand, window)[..., *map(slice, counts)]
    columns = windows.reshape(batch, groups, per_group * math.prod(window.size), places)
    rows = gradient.reshape(batch, groups, out_channels // groups, places)
    total = matmul(xp, rows, xp.ascontiguousarray(columns).swapaxes(2, 3)).sum(0, dtype=rows.dtype)
    return total.reshape(out_channels, per_group, *window.size)
