"""What a table says of an op and its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.model import Node, location_and_code
from .._graph.storage import DeviceTensor, Tensor, as_tensor
from .._graph.types import leaves

_CHUNK = 1 << 20


def first_array(outputs: Sequence[Any]) -> np.ndarray | None:
    """The tensor or number that stands for an op's results in a table."""
    first = next((each for each in leaves(outputs) if each is not None), None)
    return as_tensor(first) if isinstance(first, Tensor | np.generic | bool | int | float) else None


def identify(node: Node, outputs: Sequence[Any]) -> dict[str, Any]:
    """The columns that every table of ops has."""
    first = first_array(outputs)
    return {
        "name": node.name,
        "op": node.op,
        "shape": None if first is None else first.shape,
        "dtype": "" if first is None else first.dtype.name,
        "module": node.origin.module,
        "source": location_and_code(node.origin),
    }


def statistics_of(array: np.ndarray | None) -> dict[str, float]:
    if array is None or array.dtype.kind in "OSU":
        return {}
    counts, parts = {"nans": 0, "infs": 0}, []
    flat, length = array.ravel("K"), _CHUNK * (32 if isinstance(array, DeviceTensor) else 1)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, length):  # In float64 at once, a tensor would take several times its size.
            chunk = flat[start : start + length]
            numbers = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64)
            if not (finite := np.isfinite(numbers)).all():
                counts["nans"] += int(np.isnan(numbers).sum())
                counts["infs"] += int(np.isinf(numbers).sum())
                numbers = numbers[finite]
            if numbers.size:
                parts.append((numbers.size, *map(float, (numbers.min(), numbers.max(), numbers.mean(), numbers.var()))))
        if not parts:
            return {**counts}
        sizes, lows, highs, means, variances = np.array(parts).T
        mean = sizes / sizes.sum() @ means
        variance = sizes / sizes.sum() @ (variances + (means - mean) ** 2)
        return {"min": lows.min(), "max": highs.max(), "mean": mean, "std": np.sqrt(variance), **counts}
