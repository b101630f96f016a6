"""`pack` and `unpack`, which cut a tensor into tiles and join them again. They were ops of `tensor` until 2025."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel


class _Tiling:
    """`split` is the padded shape with each tiled axis in two, and `order` takes that to the packed tensor's axes."""

    def __init__(self, packed: Sequence[int], axes: Sequence[int], tiles: Sequence[Any], outer: Sequence[int]) -> None:
        rank = len(packed) - len(axes)
        if list(packed[rank:]) != list(map(int, tiles)):
            raise IrrunError(f"Its tiles are {list(map(int, tiles))}, and the packed shape is {list(packed)}.")
        outer = list(outer) or list(range(rank))
        places = [*((axis, 0) for axis in outer), *((axis, 1) for axis in axes)]
        sizes = dict(zip(places, packed, strict=True))
        self.split = [sizes[each] for each in sorted(places)]
        self.order = [sorted(places).index(each) for each in places]
        self.padded = [sizes[axis, 0] * sizes.get((axis, 1), 1) for axis in range(rank)]

    def region(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """Where a tensor of that shape lies in the padded one."""
        if len(shape) != len(self.padded) or any(size > most for size, most in zip(shape, self.padded, strict=True)):
            raise IrrunError(f"Its tiles cover {self.padded}, which does not hold the shape {list(shape)}.")
        return tuple(map(slice, shape))


@kernel("linalg.pack", "tensor.pack", widen=False)
def pack(
    xp: Namespace,
    source: Array,
    dest: Array,
    *,
    inner_dims_pos: Sequence[int],
    inner_tiles: Sequence[Any],
    outer_dims_perm: Sequence[int] = (),
    padding_value: Sequence[Array] = (),
) -> Array:
    tiling = _Tiling(dest.shape, inner_dims_pos, inner_tiles, outer_dims_perm)
    if list(source.shape) != tiling.padded:
        if not padding_value:
            raise IrrunError(f"The shape {list(source.shape)} does not fill its tiles, and it has no padding value.")
        padded = np.full(tiling.padded, padding_value[0], source.dtype)
        padded[tiling.region(source.shape)] = source
        source = padded
    return source.reshape(tiling.split).transpose(tiling.order)


@kernel("linalg.unpack", "tensor.unpack", widen=False)
def unpack(
    xp: Namespace,
    source: Array,
    dest: Array,
    *,
    inner_dims_pos: Sequence[int],
    inner_tiles: Sequence[Any],
    outer_dims_perm: Sequence[int] = (),
) -> Array:
    tiling = _Tiling(source.shape, inner_dims_pos, inner_tiles, outer_dims_perm)
    return source.transpose(np.argsort(tiling.order)).reshape(tiling.padded)[tiling.region(dest.shape)]
