"""Dropout. When it is off, torch returns the operand itself, so a later write to either reaches both."""

from __future__ import annotations

from typing import Any

from ...registry import Array, Namespace, kernel
from ...results import widen

_SELU_FLOOR = -1.7580993408473766  # What SELU tends to at minus infinity, and what alpha dropout drops to.


def drop(
    xp: Namespace, operand: Array, p: float, rng: Any, shape: tuple[int, ...] | None = None
) -> tuple[Array, Array]:
    """`operand` with entries zeroed and the rest scaled up, and the mask of those kept, which has `shape`."""
    kept = xp.asarray(rng.random(operand.shape if shape is None else shape) >= p)
    return operand * kept * (1 / (1 - p) if p < 1 else 0), kept


def _register(name: str, by_feature: bool, alpha: bool) -> None:
    @kernel(f"aten.{name}.default", widen=False, random=True)
    def dropout(xp: Namespace, input: Array, p: float, train: bool, *, rng: Any) -> Array:
        if not train or p == 0 or not input.size:
            return input
        shape = (*input.shape[:2], *(1,) * (input.ndim - 2)) if by_feature else input.shape
        result, kept = drop(xp, widen(input), p, rng, shape)
        if not alpha or p == 1:
            return result
        scale = ((1 + _SELU_FLOOR**2 * p) * (1 - p)) ** -0.5
        return (xp.where(kept, widen(input), _SELU_FLOOR) - _SELU_FLOOR * p) * scale


_register("dropout", by_feature=False, alpha=False)
_register("feature_dropout", by_feature=True, alpha=False)
_register("alpha_dropout", by_feature=False, alpha=True)
_register("feature_alpha_dropout", by_feature=True, alpha=True)


@kernel("aten.native_dropout.default", random=True)
def native_dropout(xp: Namespace, input: Array, p: float, train: bool | None, *, rng: Any) -> tuple[Array, Array]:
    return (input, xp.ones(input.shape, bool)) if train is False else drop(xp, input, p, rng)


@kernel("aten.native_dropout_backward.default")
def native_dropout_backward(xp: Namespace, grad: Array, mask: Array, scale: float) -> Array:
    return grad * mask * scale
