"""Torch's type promotion: tensors outrank zero-dimensional tensors, which outrank Python numbers, within a category."""

from __future__ import annotations

from functools import cache, reduce
from typing import Any

import numpy as np

from ...._graph.types import is_float
from ...registry import Array, Namespace

BOOL, INT64, FLOAT32, COMPLEX64 = map(np.dtype, ("bool", "int64", "float32", "complex64"))
_OF_NUMBERS = {bool: BOOL, int: INT64, float: FLOAT32, complex: COMPLEX64}


@cache
def category(dtype: np.dtype) -> int:
    """0 for bool, 1 for integers, 2 for floats, 3 for complex numbers."""
    return 3 if dtype.kind == "c" else 2 if is_float(dtype) else 0 if dtype.kind == "b" else 1


@cache
def promote_types(a: np.dtype, b: np.dtype) -> np.dtype:
    if a == b:
        return a
    low, high = sorted((a, b), key=category)
    if category(low) < 2 and category(low) != category(high):
        return high  # Unlike NumPy: int64 with float32 is float32.
    if category(low) == 1:
        return np.promote_types(a, b)
    return np.promote_types(*(FLOAT32 if dtype.itemsize < 4 else dtype for dtype in (a, b)))


def result_type(*operands: Any) -> np.dtype:
    """The dtype that torch computes an elementwise op of `operands` in. None is ignored."""
    tiers: list[list[np.dtype]] = [[], [], []]
    for operand in operands:
        if type(operand) in _OF_NUMBERS:
            tiers[2].append(_OF_NUMBERS[type(operand)])
        elif operand is not None:
            tiers[0 if operand.ndim else 1].append(operand.dtype)
    return reduce(lambda lower, higher: _outrank(higher, lower), [reduce(promote_types, t) for t in tiers[::-1] if t])


def _outrank(higher: np.dtype, lower: np.dtype) -> np.dtype:
    if category(lower) <= category(higher):
        return higher
    return promote_types(higher, COMPLEX64) if category(higher) == 2 else lower


def cast(xp: Namespace, operand: Any, dtype: np.dtype) -> Array:
    """A tensor or Python number in `dtype`, converted as C does: integers wrap, and the imaginary part is dropped."""
    array = xp.asarray(operand)
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    return array.astype(dtype, copy=False)


def _like_first(operands: tuple[Any, ...]) -> list[Array] | None:
    """`promote` for the usual cases, which are quick to tell: arrays of one dtype, and real numbers after floats."""
    promoted: list[Array] = []
    for operand in operands:
        if type(operand) is np.ndarray and operand.dtype == operands[0].dtype:
            promoted.append(operand)
        elif promoted and type(operand) in (int, float) and operands[0].dtype.kind == "f":
            promoted.append(np.asarray(operand).astype(operands[0].dtype, copy=False))
        else:
            return None
    return promoted


def promote(xp: Namespace, *operands: Any, to_float: bool = False) -> list[Array]:
    """`operands` as arrays of their common dtype. With `to_float`, integers and booleans become float32."""
    if xp is np and (promoted := _like_first(operands)) and not (to_float and category(operands[0].dtype) < 2):
        return promoted
    dtype = result_type(*operands)
    if to_float and category(dtype) < 2:
        dtype = FLOAT32
    return [None if operand is None else cast(xp, operand, dtype) for operand in operands]
