"""The gradients of views and selections: each element goes back to the place that it was taken from."""

from __future__ import annotations

import math
from typing import Any

from ...maths.windows import Sizes, Window, overlap_add
from ...registry import Array, Namespace, kernel
from . import copies


@kernel("aten.slice_backward.default", widen=False)
def slice_backward(xp: Namespace, grad: Array, input_sizes: Sizes, *where: Any) -> Array:
    return copies.slice_scatter(xp, xp.zeros(input_sizes, grad.dtype), grad, *where)


@kernel("aten.select_backward.default", widen=False)
def select_backward(xp: Namespace, grad: Array, input_sizes: Sizes, dim: int, index: int) -> Array:
    return copies.select_scatter(xp, xp.zeros(input_sizes, grad.dtype), grad, dim, index)


@kernel("aten.diagonal_backward.default", widen=False)
def diagonal_backward(xp: Namespace, grad: Array, input_sizes: Sizes, offset: int, dim1: int, dim2: int) -> Array:
    return copies.diagonal_scatter(xp, xp.zeros(input_sizes, grad.dtype), grad, offset, dim1, dim2)


@kernel("aten.unfold_backward.default")
def unfold_backward(xp: Namespace, grad: Array, input_sizes: Sizes, dim: int, size: int, step: int) -> Array:
    if not input_sizes:
        return grad.sum()
    axis = dim % len(input_sizes)
    window = Window((size,), (step,), (1,), (0,), (0,))
    return xp.moveaxis(overlap_add(xp, xp.moveaxis(grad, axis, -1), window, [input_sizes[axis]]), -1, axis)


@kernel("aten.masked_scatter_backward.default", widen=False)
def masked_scatter_backward(xp: Namespace, grad: Array, mask: Array, sizes: Sizes) -> Array:
    taken = grad[xp.broadcast_to(mask, grad.shape)]
    result = xp.zeros(math.prod(sizes), grad.dtype)
    result[: taken.size] = taken
    return result.reshape(sizes)
