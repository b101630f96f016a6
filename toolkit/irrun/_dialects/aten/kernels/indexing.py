"""Ops that read at indices or through masks. Some count negative indices from the end; for the rest they are errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._support.errors import IrrunError
from ...maths.indices import check_range, coordinates
from ...registry import Array, Namespace, Unsupported, kernel
from .conversion import element
from .memory import axis_of


def subscript(xp: Namespace, x: Array, indices: Sequence[Array | None]) -> tuple[Any, ...]:
    """Torch's list of indices as a checked NumPy subscript. The two agree on where the indexed dimensions go."""
    key: list[Any] = []
    for index in indices:
        if index is None:
            key.append(slice(None))
        elif index.dtype.name not in ("bool", "uint8"):
            key.append(index)
        elif not index.ndim:
            raise Unsupported("a mask of rank 0")
        elif index.shape != x.shape[len(key) : len(key) + index.ndim]:
            raise IrrunError(f"A mask of shape {index.shape} does not fit shape {x.shape} at dimension {len(key)}.")
        else:
            key.extend(xp.nonzero(index))
    arrays = {axis: index for axis, index in enumerate(key) if not isinstance(index, slice)}
    if all(index.size for index in arrays.values()):  # Else they broadcast to nothing, and none is ever used.
        for axis, index in arrays.items():
            check_range(index, x.shape[axis], axis, from_end=True)
    return tuple(key)


def check_extent(index: Array, x: Array, but_for: int | None = None) -> None:
    if index.ndim != x.ndim or any(index.shape[axis] > x.shape[axis] for axis in range(x.ndim) if axis != but_for):
        raise IrrunError(f"An index of shape {index.shape} does not fit in a tensor of shape {x.shape}.")


@kernel("aten.index.Tensor", "aten._unsafe_index.Tensor", widen=False)
def index(xp: Namespace, x: Array, indices: Sequence[Array | None]) -> Array:
    return x[subscript(xp, x, indices)]


@kernel("aten.index_select.default", widen=False)
def index_select(xp: Namespace, x: Array, dim: int, index: Array) -> Array:
    axis, source = axis_of(dim, x.ndim), xp.atleast_1d(x)
    check_range(index, source.shape[axis], axis)
    result = source.take(index.reshape(-1), axis)
    return result if x.ndim else result.reshape(())


@kernel("aten.gather.default", widen=False)
def gather(xp: Namespace, x: Array, dim: int, index: Array, *, sparse_grad: bool = False) -> Array:
    if not index.size:
        return xp.empty(index.shape, x.dtype)
    axis, source, positions = axis_of(dim, x.ndim), xp.atleast_1d(x), xp.atleast_1d(index)
    check_extent(positions, source, but_for=axis)
    check_range(positions, source.shape[axis], axis)
    return source[coordinates(xp, positions, axis)].reshape(index.shape)


@kernel("aten.take.default", widen=False)
def take(xp: Namespace, x: Array, index: Array) -> Array:
    check_range(index, x.size, 0, from_end=True)
    return x.reshape(-1)[index]


@kernel("aten.take_along_dim.default", widen=False)
def take_along_dim(xp: Namespace, x: Array, indices: Array, dim: int | None) -> Array:
    if dim is None:
        return gather(xp, x.reshape(-1), 0, indices.reshape(-1))
    axis = axis_of(dim, x.ndim)
    if ((indices < -x.shape[axis]) | (indices >= x.shape[axis])).any():
        raise Unsupported("an index out of range, which torch wraps around in this one op")
    return xp.take_along_axis(x, indices, axis)


@kernel("aten.masked_fill.Scalar", "aten.masked_fill.Tensor", widen=False)
def masked_fill(xp: Namespace, x: Array, mask: Array, value: Any) -> Array:
    return xp.where(mask, element(xp, value, x.dtype), x)


@kernel("aten.masked_select.default", widen=False)
def masked_select(xp: Namespace, x: Array, mask: Array) -> Array:
    x, mask = xp.broadcast_arrays(x, mask)
    return x[mask]


@kernel("aten.one_hot.default")
def one_hot(xp: Namespace, x: Array, num_classes: int) -> Array:
    classes = int(x.max()) + 1 if num_classes == -1 else num_classes
    check_range(x, classes, x.ndim)
    return (x[..., None] == xp.arange(classes)).astype(xp.int64)


@kernel("aten.nonzero.default", "aten.argwhere.default")
def nonzero(xp: Namespace, x: Array) -> Array:
    return xp.argwhere(x)


@kernel("aten.nonzero_numpy.default", "aten.where.default")
def nonzero_by_dimension(xp: Namespace, x: Array) -> Sequence[Array]:
    return xp.nonzero(xp.atleast_1d(x))


@kernel("aten.nonzero_static.default")
def nonzero_static(xp: Namespace, x: Array, *, size: int, fill_value: int) -> Array:
    found = xp.argwhere(x)[:size]
    return xp.concatenate([found, xp.full((size - len(found), x.ndim), fill_value, xp.int64)])
