"""Refuse tensors that would have the system kill the process, and with it the notebook."""

from __future__ import annotations

import math
import os
from functools import cache
from typing import Any

from .._errors import IrrunError
from .types import TensorType, dtype_named


def require_room(*declared: Any) -> None:
    """That tensors of these types fit in memory together."""
    size = sum(_bytes(each) for each in declared if isinstance(each, TensorType))
    if size > _memory() // 2:
        what = f"A {declared[0]} takes" if len(declared) == 1 else f"These {len(declared)} tensors take"
        raise IrrunError(f"{what} {size >> 30:,} GiB, over half of this machine's memory.")


def _bytes(declared: TensorType) -> int:
    return math.prod(n for n in declared.shape if isinstance(n, int)) * dtype_named(declared.dtype).itemsize


@cache
def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 40
