"""Views. Each result shares its operand's storage exactly when torch's does, so that writes reach the same elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._graph import storage
from ...._support.errors import IrrunError
from ...maths.indices import along
from ...registry import Array, Namespace, Unsupported, kernel
from .memory import axis_of, strided


def view_kernel(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A `_copy` op can share the kernel of its view: the engine copies each result that is not declared a view."""
    return kernel(*(f"aten.{name}" if "." in name else f"aten.{name}.default" for name in names), widen=False)


@view_kernel("alias", "alias_copy", "detach", "detach_copy", "lift", "lift_fresh", "lift_fresh_copy")
def alias(xp: Namespace, x: Array) -> Array:
    return x


@view_kernel("reshape", "view_copy")
def reshape(xp: Namespace, x: Array, shape: Sequence[int]) -> Array:
    return x.reshape(shape)


@view_kernel("view", "_unsafe_view")
def view(xp: Namespace, x: Array, size: Sequence[int]) -> Array:
    result = x.reshape(size)
    if x.size and storage.root(result) is not storage.root(x):
        raise IrrunError(
            f"A tensor of shape {x.shape} and strides {storage.strides(x)} has no view of shape {result.shape}. "
            "Use reshape, or give the inputs the strides that they had at export."
        )
    return result


@view_kernel("view_as")
def view_as(xp: Namespace, x: Array, other: Array) -> Array:
    return view(xp, x, other.shape)


@view_kernel("reshape_as")
def reshape_as(xp: Namespace, x: Array, other: Array) -> Array:
    return x.reshape(other.shape)


@view_kernel("flatten.using_ints")
def flatten(xp: Namespace, x: Array, start_dim: int, end_dim: int) -> Array:
    start, end = axis_of(start_dim, x.ndim), axis_of(end_dim, x.ndim) + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


@view_kernel("ravel")
def ravel(xp: Namespace, x: Array) -> Array:
    return xp.ascontiguousarray(x).reshape(-1)  # Unlike `flatten`, it copies a tensor that has gaps.


@view_kernel("unflatten.int")
def unflatten(xp: Namespace, x: Array, dim: int, sizes: Sequence[int]) -> Array:
    axis = axis_of(dim, x.ndim)
    # NumPy infers a -1 from the whole array, which it cannot do if another dimension is empty.
    sizes = [x.shape[axis] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


@view_kernel(*(f"{name}.{overload}" for name in ("squeeze", "squeeze_copy") for overload in ("default", "dim", "dims")))
def squeeze(xp: Namespace, x: Array, dim: int | Sequence[int] | None = None) -> Array:
    dims = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis_of(each, x.ndim) for each in dims]
    return x.squeeze(tuple(axis for axis in axes if x.ndim and x.shape[axis] == 1))


@view_kernel("unsqueeze", "unsqueeze_copy")
def unsqueeze(xp: Namespace, x: Array, dim: int) -> Array:
    return xp.expand_dims(x, axis_of(dim, x.ndim + 1))


@view_kernel("permute", "permute_copy")
def permute(xp: Namespace, x: Array, dims: Sequence[int]) -> Array:
    return x.transpose(dims)


@view_kernel("transpose.int", "transpose_copy.int", "swapaxes", "swapdims")
def transpose(xp: Namespace, x: Array, dim0: int, dim1: int) -> Array:
    return x.swapaxes(dim0, dim1) if x.ndim else x


@view_kernel("t", "t_copy", "numpy_T")
def reverse_dimensions(xp: Namespace, x: Array) -> Array:
    return x.T


@view_kernel("mT")
def matrix_transpose(xp: Namespace, x: Array) -> Array:
    return transpose(xp, x, -2, -1)


@view_kernel("mH", "adjoint", "matrix_H")
def adjoint(xp: Namespace, x: Array) -> Array:
    """Of complex numbers it is a copy, because an array cannot be marked as conjugated the way a tensor can."""
    return transpose(xp, x.conj() if x.dtype.kind == "c" else x, -2, -1)


@view_kernel("movedim.int", "movedim.intlist", "moveaxis.int", "moveaxis.intlist")
def movedim(xp: Namespace, x: Array, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    return xp.moveaxis(x, source, destination) if x.ndim else x


@view_kernel("expand", "expand_copy", "broadcast_to")
def expand(xp: Namespace, x: Array, size: Sequence[int], implicit: bool = False) -> Array:
    return xp.broadcast_to(x, [x.shape[axis] if n == -1 else n for axis, n in enumerate(size, -len(size))])


@view_kernel("expand_as")
def expand_as(xp: Namespace, x: Array, other: Array) -> Array:
    return xp.broadcast_to(x, other.shape)


@view_kernel("broadcast_tensors")
def broadcast_tensors(xp: Namespace, tensors: Sequence[Array]) -> list[Array]:
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return [xp.broadcast_to(x, shape) for x in tensors]


@view_kernel("meshgrid", "meshgrid.indexing")
def meshgrid(xp: Namespace, tensors: Sequence[Array], indexing: str = "ij") -> list[Array]:
    return broadcast_tensors(xp, xp.meshgrid(*tensors, indexing=indexing, sparse=True, copy=False))


@view_kernel("atleast_1d")
def atleast_1d(xp: Namespace, x: Array) -> Array:
    return xp.atleast_1d(x)


@view_kernel("atleast_2d")
def atleast_2d(xp: Namespace, x: Array) -> Array:
    return xp.atleast_2d(x)


@view_kernel("atleast_3d")
def atleast_3d(xp: Namespace, x: Array) -> Array:
    return xp.atleast_3d(x)


@view_kernel("slice.Tensor", "slice_copy.Tensor")
def slice_(xp: Namespace, x: Array, dim: int, start: int | None, end: int | None, step: int = 1) -> Array:
    if step <= 0:
        raise IrrunError(f"The step of a slice must be positive, not {step}.")
    return x[along(axis_of(dim, x.ndim), slice(start, end, step))]


@view_kernel("select.int", "select_copy.int")
def select(xp: Namespace, x: Array, dim: int, index: int) -> Array:
    axis = axis_of(dim, x.ndim)
    if not -x.shape[axis] <= index < x.shape[axis]:
        raise IrrunError(f"Index {index} is out of bounds for dimension {axis} with size {x.shape[axis]}.")
    return x[along(axis, index)]


@view_kernel("narrow", "narrow.Tensor", "narrow_copy")
def narrow(xp: Namespace, x: Array, dim: int, start: int | Array, length: int) -> Array:
    size = x.shape[dim]
    first = int(start) + (size if start < 0 else 0)
    if not 0 <= first <= first + length <= size:
        raise IrrunError(f"Start {start} and length {length} are out of bounds for dimension {dim} with size {size}.")
    return slice_(xp, x, dim, first, first + length)


@view_kernel("diagonal", "diagonal_copy", "linalg_diagonal")
def diagonal(xp: Namespace, x: Array, offset: int, dim1: int, dim2: int) -> Array:
    return x.diagonal(offset, dim1, dim2)


@view_kernel("unfold", "unfold_copy")
def unfold(xp: Namespace, x: Array, dimension: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x.reshape(1)[:size]
    axis = axis_of(dimension, x.ndim)
    shape, strides = [*x.shape, size], [*storage.strides(x), storage.strides(x)[axis]]
    if size > shape[axis]:
        raise IrrunError(f"A window of {size} does not fit in dimension {axis} with size {shape[axis]}.")
    shape[axis] = (shape[axis] - size) // step + 1
    strides[axis] *= step
    return strided(x, shape, strides)


@view_kernel("as_strided", "as_strided_copy", "_reshape_alias", "_reshape_alias_copy")
def as_strided(
    xp: Namespace, x: Array, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Array:
    return strided(x, size, stride, storage_offset)


@view_kernel("view.dtype", "view_copy.dtype")
def view_dtype(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    return x.view(dtype)


@view_kernel("view_as_real", "view_as_real_copy")
def view_as_real(xp: Namespace, x: Array) -> Array:
    return x[..., None].view(x.real.dtype)


@view_kernel("view_as_complex", "view_as_complex_copy")
def view_as_complex(xp: Namespace, x: Array) -> Array:
    if x.itemsize < 4:
        raise Unsupported("complex numbers of half precision")
    return x.view(f"complex{16 * x.itemsize}")[..., 0]
