"""Reading and writing at indices, for every dialect."""

from __future__ import annotations

from collections.abc import Sequence

from ..registry import Array, Namespace, OutOfBounds


def check_range(index: Array, size: int, axis: int, *, from_end: bool = False) -> None:
    """NumPy always counts negative indices from the end and CuPy wraps every index, so neither can be left to check."""
    if index.size:
        for extreme in (int(index.min()), int(index.max())):
            if not (-size if from_end else 0) <= extreme < size:
                raise OutOfBounds(f"Index {extreme} is out of bounds for dimension {axis} with size {size}.")


def along(axis: int, key: slice | Array) -> tuple[slice | Array, ...]:
    """The subscript that applies `key` to one axis. The ellipsis keeps a result of rank 0 an array, and so a view."""
    return (*[slice(None)] * axis, key, ...)


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """The subscript of the block of `shape` that starts at the origin."""
    return tuple(slice(size) for size in shape)


def coordinates(xp: Namespace, index: Array, axis: int) -> tuple[Array, ...]:
    """The subscript that sends each element of `index` to its own position, but to its value along `axis`."""
    grid = list(xp.indices(index.shape, sparse=True))
    grid[axis] = index
    return tuple(grid)
