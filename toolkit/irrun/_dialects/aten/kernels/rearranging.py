"""Ops that copy elements to other places: flips, rolls, triangles, diagonals and shuffles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...registry import Array, Namespace, kernel


@kernel("aten.flip.default", widen=False)
def flip(xp: Namespace, x: Array, dims: Sequence[int]) -> Array:
    return xp.flip(x, dims) if x.ndim else x


@kernel("aten.fliplr.default", widen=False)
def fliplr(xp: Namespace, x: Array) -> Array:
    return xp.flip(x, 1)


@kernel("aten.flipud.default", widen=False)
def flipud(xp: Namespace, x: Array) -> Array:
    return xp.flip(x, 0)


@kernel("aten.rot90.default", widen=False)
def rot90(xp: Namespace, x: Array, k: int, dims: Sequence[int]) -> Array:
    return xp.rot90(x, k, dims)


@kernel("aten.roll.default", widen=False)
def roll(xp: Namespace, x: Array, shifts: int | Sequence[int], dims: int | Sequence[int]) -> Array:
    return xp.roll(x, shifts, None if dims == () else dims) if x.size > 1 else x


@kernel("aten.tril.default", widen=False)
def tril(xp: Namespace, x: Array, diagonal: int) -> Array:
    return xp.tril(x, _within(x, diagonal))


@kernel("aten.triu.default", widen=False)
def triu(xp: Namespace, x: Array, diagonal: int) -> Array:
    return xp.triu(x, _within(x, diagonal))


def _within(x: Array, diagonal: int) -> int:
    """NumPy's arithmetic on a far-off diagonal overflows."""
    return max(-x.shape[-2], min(diagonal, x.shape[-1]))


@kernel("aten.diag_embed.default", widen=False)
def diag_embed(xp: Namespace, x: Array, offset: int, dim1: int, dim2: int) -> Array:
    x = xp.atleast_1d(x)
    side, steps = x.shape[-1] + abs(offset), xp.arange(x.shape[-1])
    result = xp.zeros((*x.shape[:-1], side, side), x.dtype)
    result[..., steps + max(-offset, 0), steps + max(offset, 0)] = x
    return xp.moveaxis(result, (-2, -1), (dim1, dim2))


@kernel("aten.diag.default", widen=False)
def diag(xp: Namespace, x: Array, diagonal: int) -> Array:
    return xp.diag(x, diagonal)


@kernel("aten.diagflat.default", widen=False)
def diagflat(xp: Namespace, x: Array, offset: int) -> Array:
    return xp.diag(x.reshape(-1), offset)


@kernel("aten.combinations.default", widen=False)
def combinations(xp: Namespace, x: Array, r: int, with_replacement: bool) -> Array:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    picks = xp.asarray(list(choose(range(len(x)), r)), xp.int64)
    return x.take(picks.reshape(-1, r) if r else picks.reshape(0), 0)


@kernel("aten.pixel_shuffle.default", widen=False)
def pixel_shuffle(xp: Namespace, x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    channels //= factor**2
    blocks = x.reshape(*batch, channels, factor, factor, height, width)
    return xp.moveaxis(blocks, (-4, -3), (-3, -1)).reshape(*batch, channels, height * factor, width * factor)


@kernel("aten.pixel_unshuffle.default", widen=False)
def pixel_unshuffle(xp: Namespace, x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    height, width = height // factor, width // factor
    blocks = x.reshape(*batch, channels, height, factor, width, factor)
    return xp.moveaxis(blocks, (-3, -1), (-4, -3)).reshape(*batch, channels * factor**2, height, width)


@kernel("aten.channel_shuffle.default", "aten.native_channel_shuffle.default", widen=False)
def channel_shuffle(xp: Namespace, x: Array, groups: int) -> Array:
    batch, channels, *space = x.shape
    return x.reshape(batch, groups, channels // groups, *space).swapaxes(1, 2).reshape(x.shape)
