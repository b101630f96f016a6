"""Ops that join and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .conversion import convert
from .memory import axis_of
from .promotion import promote_types


def _unify(xp: Namespace, tensors: Sequence[Array]) -> list[Array]:
    """Unlike in arithmetic, a tensor of rank 0 has as much say in the dtype as any other."""
    dtype = reduce(promote_types, (x.dtype for x in tensors))
    return [convert(xp, x, dtype) for x in tensors]


@kernel("aten.cat.default", "aten.concat.default", "aten.concatenate.default", widen=False)
def cat(xp: Namespace, tensors: Sequence[Array], dim: int) -> Array:
    tensors = _unify(xp, tensors)
    parts = [x for x in tensors if x.shape != (0,)]  # `torch.tensor([])` joins anything: key-value caches start so.
    return xp.concatenate(parts, dim) if parts else tensors[0]


@kernel("aten.stack.default", widen=False)
def stack(xp: Namespace, tensors: Sequence[Array], dim: int) -> Array:
    return xp.stack(_unify(xp, tensors), dim)


@kernel("aten.hstack.default", widen=False)
def hstack(xp: Namespace, tensors: Sequence[Array]) -> Array:
    return cat(xp, [xp.atleast_1d(x) for x in tensors], int(tensors[0].ndim > 1))


@kernel("aten.vstack.default", "aten.row_stack.default", widen=False)
def vstack(xp: Namespace, tensors: Sequence[Array]) -> Array:
    return xp.vstack(_unify(xp, tensors))


@kernel("aten.dstack.default", widen=False)
def dstack(xp: Namespace, tensors: Sequence[Array]) -> Array:
    return xp.dstack(_unify(xp, tensors))


@kernel("aten.column_stack.default", widen=False)
def column_stack(xp: Namespace, tensors: Sequence[Array]) -> Array:
    return xp.column_stack(_unify(xp, tensors))


@kernel("aten.block_diag.default", widen=False)
def block_diag(xp: Namespace, tensors: Sequence[Array]) -> Array:
    blocks = [xp.atleast_2d(x) for x in _unify(xp, tensors)]
    result = xp.zeros([sum(block.shape[axis] for block in blocks) for axis in (0, 1)], blocks[0].dtype)
    rest = result
    for block in blocks:
        rows, columns = block.shape
        rest[:rows, :columns] = block
        rest = rest[rows:, columns:]
    return result


@kernel("aten.cartesian_prod.default", widen=False)
def cartesian_prod(xp: Namespace, tensors: Sequence[Array]) -> Array:
    if len(tensors) == 1:
        return tensors[0]
    return xp.stack([grid.reshape(-1) for grid in xp.meshgrid(*tensors, indexing="ij")], 1)


@kernel("aten.repeat.default", "aten.tile.default", widen=False)
def repeat(xp: Namespace, x: Array, repeats: Sequence[int]) -> Array:
    return xp.tile(x, repeats)


@kernel("aten.repeat_interleave.self_Tensor", "aten.repeat_interleave.self_int", widen=False)
def repeat_interleave(
    xp: Namespace, x: Array, repeats: Array | int, dim: int | None, *, output_size: int | None
) -> Array:
    axis = 0 if dim is None else axis_of(dim, x.ndim)
    result = xp.repeat(x.reshape(-1) if dim is None else x, repeats, axis)
    if output_size not in (None, result.shape[axis]):
        raise IrrunError(f"The repeats add up to {result.shape[axis]}, but output_size is {output_size}.")
    return result


@kernel("aten.repeat_interleave.Tensor")
def repeat_positions(xp: Namespace, repeats: Array, *, output_size: int | None) -> Array:
    return repeat_interleave(xp, xp.arange(repeats.size, dtype=repeats.dtype), repeats, 0, output_size=output_size)
