"""CHLO's constants, and its ops that broadcast their operands."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...._graph.memory import allocatable
from ...._graph.types import type_of
from ...._support.errors import IrrunError
from ...registry import KERNELS, Array, Namespace, kernel
from . import comparison
from .elements import convert

_BROADCASTING = (
    *(f"stablehlo.{name}" for name in ("add", "subtract", "multiply", "divide", "remainder", "power", "atan2")),
    *(f"stablehlo.{name}" for name in ("maximum", "minimum", "complex", "and", "or", "xor")),
    *(f"stablehlo.shift_{name}" for name in ("left", "right_arithmetic", "right_logical")),
    *(f"chlo.{name}" for name in ("next_after", "polygamma", "zeta")),
)


def _broadcast(xp: Namespace, lhs: Array, rhs: Array, dimensions: Sequence[int] | None) -> Sequence[Array]:
    """`dimensions` places the axes of the operand of lower rank. Without it they come last, as in NumPy."""
    rank = max(lhs.ndim, rhs.ndim)

    def placed(x: Array) -> Array:
        if not dimensions or x.ndim == 0 or (x.ndim == rank and lhs.ndim != rhs.ndim):
            return x
        axes = list(dimensions)
        if len(axes) != x.ndim or axes != sorted(set(axes)) or axes[0] < 0 or axes[-1] >= rank:
            raise IrrunError(f"broadcast_dimensions {axes} does not place a {type_of(x)} in {rank} dimensions.")
        return xp.expand_dims(x, tuple(axis for axis in range(rank) if axis not in axes))

    return _together(xp, placed(lhs), placed(rhs))


def _together(xp: Namespace, *operands: Array) -> Sequence[Array]:
    try:
        spread = xp.broadcast_arrays(*operands)
    except ValueError:
        raise IrrunError(f"{' and '.join(str(type_of(x)) for x in operands)} do not broadcast.") from None
    allocatable(spread[-1].shape, spread[-1].dtype)
    return spread


def _broadcasting(
    op: str, xp: Namespace, lhs: Array, rhs: Array, *, broadcast_dimensions: Sequence[int] | None = None
) -> Array:
    return KERNELS[op].function(xp, *_broadcast(xp, lhs, rhs, broadcast_dimensions))


for _op in _BROADCASTING:
    kernel(f"chlo.broadcast_{_op.partition('.')[2]}", widen=False)(partial(_broadcasting, _op))


@kernel("chlo.broadcast_compare", widen=False)
def broadcast_compare(
    xp: Namespace,
    lhs: Array,
    rhs: Array,
    *,
    comparison_direction: str,
    compare_type: str = "",
    broadcast_dimensions: Sequence[int] | None = None,
) -> Array:
    operands = _broadcast(xp, lhs, rhs, broadcast_dimensions)
    return comparison.compare(xp, *operands, comparison_direction=comparison_direction, compare_type=compare_type)


@kernel("chlo.broadcast_select", widen=False)
def broadcast_select(xp: Namespace, pred: Array, on_true: Array, on_false: Array) -> Array:
    return comparison.select(xp, *_together(xp, pred, on_true, on_false))


@kernel("chlo.constant", "arith.constant", "util.unfoldable_constant", widen=False)
def constant(xp: Namespace, *, value: Array) -> Array:
    return value


@kernel("chlo.constant_like", widen=False)
def constant_like(xp: Namespace, operand: Array, *, value: Any) -> Array:
    return xp.broadcast_to(convert(xp, xp.asarray(value), operand.dtype), operand.shape)
