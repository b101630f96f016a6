"""Sizes and axes, which an op takes as an attribute in one opset and as an operand in the next."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._support.errors import IrrunError


def integers(given: Any) -> tuple[int, ...]:
    return tuple(map(int, given if isinstance(given, tuple | list) else np.ravel(given).tolist()))


def integer(given: Any) -> int:
    """Exporters write a scalar and a tensor of one element alike."""
    if len(values := integers(given)) != 1:
        raise IrrunError(f"An operand that must be one number has {len(values)}.")
    return values[0]


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise IrrunError(f"Axis {axis} is out of range for a tensor of rank {rank}.")
    return axis % rank


def axes_in(rank: int, given: Any) -> tuple[int, ...]:
    axes = tuple(axis_in(rank, axis) for axis in integers(given))
    if len(set(axes)) < len(axes):
        raise IrrunError(f"The axes {list(integers(given))} name a dimension twice.")
    return axes
