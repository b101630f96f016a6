"""The ops of `affine` that compute indices. Inside a body, their operands are whole arrays."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...._formats.mlir.affine import affine_map
from ...._graph.types import Type
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel


def _of_map(combine: Any, xp: Namespace, *operands: Array, map: str = "", value: str = "") -> Array:
    read = affine_map(map or value)
    if read.count != len(operands):
        raise IrrunError(f"Its map takes {read.count} operand(s), and it has {len(operands)}.")
    result = np.asarray(reduce(combine, (each.at(operands) for each in read.results)), np.int64)
    return np.broadcast_to(result, operands[0].shape) if operands else result


kernel("affine.apply", "affine.max", widen=False)(partial(_of_map, np.maximum))
kernel("affine.min", widen=False)(partial(_of_map, np.minimum))


@kernel("affine.linearize_index", widen=False)
def linearize_index(xp: Namespace, first: Array, *others: Array, basis: Sequence[Any]) -> Array:
    """The basis may begin with a bound for the first index, which changes nothing."""
    for index, size in zip(others, basis[len(basis) - len(others) :], strict=True):
        first = first * size + index
    return np.asarray(first)


@kernel("affine.delinearize_index", widen=False)
def delinearize_index(
    xp: Namespace, index: Array, *, basis: Sequence[Any], result_types: Sequence[Type]
) -> list[Array]:
    found = []
    for size in basis[::-1][: len(result_types) - 1]:
        index, rest = np.divmod(index, size)
        found.append(np.asarray(rest))
    return [np.asarray(index), *found[::-1]]
