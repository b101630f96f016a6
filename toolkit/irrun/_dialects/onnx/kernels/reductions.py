"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...maths import accumulate, arithmetic
from ...maths.accumulate import Axes
from ...maths.indices import along
from ...registry import Array, Namespace, kernel
from .arguments import axes_in, axis_in, integer


def _extreme(dtype: np.dtype, *, largest: bool) -> float:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    return largest if dtype.kind == "b" else math.inf if largest else -math.inf


def _mean(xp: Namespace, x: Array, axes: Axes) -> Array:
    if x.dtype.kind not in "iu":
        return accumulate.mean(xp, x, axes, True)
    total = xp.sum(x, axes, keepdims=True)
    return arithmetic.truncating_divide(xp, total, xp.asarray(accumulate.count(x, axes), total.dtype))


def _real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype("float64")


# Each keeps the reduced dimensions.
_REDUCERS: dict[str, Callable[[Namespace, Array, Axes], Array]] = {
    "Sum": lambda xp, x, axes: accumulate.total(xp, x, axes, True),
    "Mean": _mean,
    "Prod": lambda xp, x, axes: xp.prod(x, axes, x.dtype, keepdims=True),
    "Max": lambda xp, x, axes: xp.max(x, axes, keepdims=True, initial=_extreme(x.dtype, largest=False)),
    "Min": lambda xp, x, axes: xp.min(x, axes, keepdims=True, initial=_extreme(x.dtype, largest=True)),
    "L1": lambda xp, x, axes: accumulate.total(xp, xp.abs(x), axes, True),
    "L2": lambda xp, x, axes: accumulate.vector_norm(xp, _real(x), 2, axes, True),
    "SumSquare": lambda xp, x, axes: accumulate.total(xp, x * x, axes, True),
    "LogSum": lambda xp, x, axes: xp.log(accumulate.total(xp, _real(x), axes, True)),
    "LogSumExp": lambda xp, x, axes: accumulate.log_sum_exp(xp, _real(x), axes, True),
}


def _reduction(reducer: Callable[[Namespace, Array, Axes], Array]) -> Callable[..., Array]:
    def reduce(xp: Namespace, x: Array, axes: Array = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        chosen = axes_in(x.ndim, axes) or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        result = reducer(xp, x, chosen)
        return result if keepdims else xp.squeeze(result, chosen)

    return reduce


def _position(name: str) -> Callable[..., Array]:
    def find(xp: Namespace, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        axis = axis_in(x.ndim, axis)
        found = getattr(xp, name)(xp.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return (x.shape[axis] - 1 - found if select_last_index else found).astype("int64")

    return find


def _running(name: str, identity: int) -> Callable[..., Array]:
    def run(xp: Namespace, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
        axis = axis_in(x.ndim, integer(axis))
        direction = along(axis, slice(None, None, -1 if reverse else 1))
        totals = getattr(xp, name)(x[direction], axis, accumulate.accumulator(x.dtype))
        if exclusive:
            totals = xp.roll(totals, 1, axis)
            totals[along(axis, slice(1))] = identity
        return totals[direction]

    return run


for _op, _reducer in _REDUCERS.items():
    kernel(f"onnx.Reduce{_op}")(_reduction(_reducer))
kernel("onnx.ArgMax")(_position("argmax"))
kernel("onnx.ArgMin")(_position("argmin"))
kernel("onnx.CumSum")(_running("cumsum", 0))
kernel("onnx.CumProd")(_running("cumprod", 1))


@kernel("onnx.LogCumSumExp")
def log_cum_sum_exp(xp: Namespace, x: Array, *, axis: int = 0) -> Array:
    return xp.logaddexp.accumulate(x.astype("float64"), axis_in(x.ndim, axis))
