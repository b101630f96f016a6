"""Whether two runs were given, or gave, the very same values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import storage


def are_same(one: Any, other: Any) -> bool:
    """Whether two values, or sequences of them, are equal to the bit and laid out alike."""
    if isinstance(one, tuple | list) and isinstance(other, tuple | list):
        return len(one) == len(other) and layout_of(one) == layout_of(other) and all(map(are_same, one, other))
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        is_alike = (one.dtype, one.shape) == (other.dtype, other.shape)
        return one is other or (is_alike and one.tobytes() == other.tobytes())
    return repr(one) == repr(other)


def layout_of(args: Sequence[Any]) -> list[Any]:
    """What a compiler may rely on beyond the sizes: strides that are not row-major, and shared storage."""
    arrays = [each for each in args if isinstance(each, np.ndarray)]
    roots = [id(storage.root(each)) for each in arrays]
    return [(each.flags.c_contiguous or each.strides, roots.index(id(storage.root(each)))) for each in arrays]
