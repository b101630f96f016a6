"""`bitcast`, the one op whose values depend on how tensors lie in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._graph.memory import require_room
from ..._graph.types import TensorType, Type, dtype_named, finfo, iinfo, is_inexact, type_of
from ..._support.errors import IrrunError


def bitcast(operand: np.ndarray, source: Mapping[str, Any], result: Type, target: Mapping[str, Any]) -> np.ndarray:
    """Lay the operand out as `source` says, and read the same bytes as `target` says."""
    if not isinstance(result, TensorType) or result.is_dynamic:
        raise IrrunError("A bitcast must declare a static shape.")
    shape: Any = result.shape
    dtype, order = dtype_named(result.dtype), _order(target, len(shape))
    widths = {_bits(operand.dtype), _bits(dtype)}
    if len(widths) > 1 and min(widths) < 8:
        raise IrrunError("A bitcast that packs or unpacks elements of under 8 bits is not covered.")
    memory = _in_memory(operand, source, 0).ravel()
    places = _in_memory(np.arange(math.prod(shape)).reshape(shape), target, -1) if target.get("tiles") else None
    if memory.nbytes != (math.prod(shape) if places is None else places.size) * dtype.itemsize:
        raise IrrunError(f"Its operand, {type_of(operand)}, and its result, {result}, differ in size.")
    memory = memory.view(dtype)
    if places is None:
        return memory.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).astype(int))
    return memory[np.argsort(places, None)[places.size - math.prod(shape) :]].reshape(shape)


def _bits(dtype: np.dtype) -> int:
    if dtype.kind in "bc":
        return 8 * dtype.itemsize
    return int((finfo if is_inexact(dtype) else iinfo)(dtype).bits)


def _order(layout: Mapping[str, Any], rank: int) -> Sequence[int]:
    return layout.get("minor_to_major", range(rank)[::-1])[::-1]


def _in_memory(array: np.ndarray, layout: Mapping[str, Any], filler: int) -> np.ndarray:
    """With its axes from major to minor. A tile splits the last axes in two, and moves their inner parts to the end."""
    array = array.transpose(_order(layout, array.ndim))
    for tile in layout.get("tiles", ()):
        if min(tile, default=0) < 1:
            raise IrrunError("Tiles that combine dimensions are not covered.")
        array = array.reshape((1,) * (len(tile) - array.ndim) + array.shape)
        lead = array.ndim - len(tile)
        pairs = [(-(-size // step), step) for size, step in zip(array.shape[lead:], tile, strict=True)]
        shape = (*array.shape[:lead], *(count * step for count, step in pairs))
        require_room(TensorType(array.dtype.name, shape))
        padded = np.full(shape, filler, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        split = padded.reshape(*array.shape[:lead], *(size for pair in pairs for size in pair))
        array = split.transpose(*range(lead), *range(lead, split.ndim, 2), *range(lead + 1, split.ndim, 2))
    return array
