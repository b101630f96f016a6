"""Loss functions."""

from __future__ import annotations

import math
from typing import Any

from ...maths.indices import check_range
from ...maths.normalization import log_softmax
from ...maths.windows import along
from ...registry import Array, Namespace, kernel
from .promotion import promote

_NONE, _MEAN, _SUM = range(3)


def _reduce(losses: Array, reduction: int, count: Any = None) -> Array:
    if reduction == _NONE:
        return losses
    return losses.sum() if reduction == _SUM else losses.sum() / (losses.size if count is None else count)


def _softplus(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))


@kernel("aten.mse_loss.default")
def mse_loss(xp: Namespace, self: Array, target: Array, reduction: int) -> Array:
    return _reduce(xp.square(xp.subtract(*promote(xp, self, target))), reduction)


@kernel("aten.l1_loss.default")
def l1_loss(xp: Namespace, self: Array, target: Array, reduction: int) -> Array:
    return _reduce(abs(xp.subtract(*promote(xp, self, target))), reduction)


@kernel("aten.smooth_l1_loss.default")
def smooth_l1_loss(xp: Namespace, self: Array, target: Array, reduction: int, beta: float) -> Array:
    error = l1_loss(xp, self, target, _NONE)
    return _reduce(xp.where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta), reduction)


@kernel("aten.huber_loss.default")
def huber_loss(xp: Namespace, self: Array, target: Array, reduction: int, delta: float) -> Array:
    error = l1_loss(xp, self, target, _NONE)
    return _reduce(xp.where(error < delta, 0.5 * error * error, delta * (error - 0.5 * delta)), reduction)


@kernel("aten.binary_cross_entropy.default")
def binary_cross_entropy(xp: Namespace, self: Array, target: Array, weight: Array | None, reduction: int) -> Array:
    if not all(((each >= 0) & (each <= 1)).all() for each in (self, target)):
        raise ValueError("the input and the target must lie between 0 and 1")
    target = target.reshape(self.shape)
    losses = (target - 1) * xp.maximum(xp.log1p(-self), -100) - target * xp.maximum(xp.log(self), -100)
    return _reduce(losses if weight is None else (losses * weight).astype(losses.dtype), reduction)


@kernel("aten.binary_cross_entropy_with_logits.default")
def binary_cross_entropy_with_logits(
    xp: Namespace, self: Array, target: Array, weight: Array | None, pos_weight: Array | None, reduction: int
) -> Array:
    surprise = _softplus(xp, -self)
    losses = (1 - target) * self + (surprise if pos_weight is None else surprise * (1 + (pos_weight - 1) * target))
    return _reduce((losses if weight is None else losses * weight).astype(target.dtype), reduction)


@kernel("aten.kl_div.default")
def kl_div(xp: Namespace, self: Array, target: Array, reduction: int, *, log_target: bool) -> Array:
    self, target = promote(xp, self, target)
    if log_target:
        return _reduce(xp.exp(target) * (target - self), reduction)
    return _reduce(xp.where(target == 0, 0, target * xp.log(target)) - target * self, reduction)


def _class_axis(scores: Array) -> int:
    """Negative, as `along` wants it. The classes follow the batch, if there is one."""
    return min(1 - scores.ndim, -1)


@kernel("aten.nll_loss_forward.default", "aten.nll_loss2d_forward.default")
def nll_loss_forward(
    xp: Namespace, self: Array, target: Array, weight: Array | None, reduction: int, ignore_index: int
) -> tuple[Array, Array]:
    axis = _class_axis(self)
    target = target.astype(xp.int64).reshape(() if self.ndim == 1 else target.shape)
    counted = target != ignore_index
    classes = xp.where(counted, target, 0)
    invalid = (classes < 0) | (classes >= self.shape[axis])
    if invalid.any():
        raise IndexError(f"target {int(classes[invalid][0])} is out of bounds for {self.shape[axis]} classes")
    weights = counted.astype(self.dtype) if weight is None else xp.where(counted, weight[classes], 0)
    picked = xp.take_along_axis(self, xp.expand_dims(classes, axis), axis).squeeze(axis)
    total = weights.sum() if reduction != _NONE or self.ndim == 1 else xp.zeros((), self.dtype)
    return _reduce(xp.where(counted, -picked * weights, 0), reduction, total), total


@kernel("aten.nll_loss.default", "aten.nll_loss2d.default", "aten.nll_loss_nd.default")
def nll_loss(xp: Namespace, *arguments: Any) -> Array:
    return nll_loss_forward(xp, *arguments)[0]


@kernel("aten.cross_entropy_loss.default")
def cross_entropy_loss(
    xp: Namespace,
    self: Array,
    target: Array,
    weight: Array | None,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Array:
    axis = _class_axis(self)
    classes, logs = self.shape[axis], log_softmax(xp, self, axis)
    weighted = logs if weight is None else logs * along(weight, axis)
    if target.shape == self.shape and target.dtype.kind == "f":  # Probabilities, whose mean ignores the weights.
        smoothed = target * (1 - label_smoothing) + label_smoothing / max(classes, 1)
        return _reduce(-(weighted * smoothed).sum(axis), reduction, None if classes else math.nan)
    loss, total = nll_loss_forward(xp, logs, target, weight, reduction, ignore_index)
    if not label_smoothing:
        return loss
    uniform = _reduce(xp.where(target == ignore_index, 0, -weighted.sum(axis)), reduction, total)
    return (1 - label_smoothing) * loss + label_smoothing / classes * uniform


@kernel("aten.soft_margin_loss.default")
def soft_margin_loss(xp: Namespace, self: Array, target: Array, reduction: int) -> Array:
    return _reduce(xp.log1p(xp.exp(-self * target)).astype(self.dtype), reduction)


def _shared(grad: Array, slope: Array, reduction: int) -> Array:
    """The gradient of the scores, where each one's own loss has this slope."""
    return grad * slope / slope.size if reduction == _MEAN else grad * slope


@kernel("aten.mse_loss_backward.default")
def mse_loss_backward(xp: Namespace, grad: Array, self: Array, target: Array, reduction: int) -> Array:
    return _shared(grad, 2 * (self - target), reduction)


@kernel("aten.smooth_l1_loss_backward.default")
def smooth_l1_loss_backward(
    xp: Namespace, grad: Array, self: Array, target: Array, reduction: int, beta: float
) -> Array:
    return _shared(grad, xp.clip((self - target) / beta, -1, 1), reduction)


@kernel("aten.huber_loss_backward.default")
def huber_loss_backward(xp: Namespace, grad: Array, self: Array, target: Array, reduction: int, delta: float) -> Array:
    return _shared(grad, xp.clip(self - target, -delta, delta), reduction)


@kernel("aten.soft_margin_loss_backward.default")
def soft_margin_loss_backward(xp: Namespace, grad: Array, self: Array, target: Array, reduction: int) -> Array:
    odds = xp.exp(-self * target)
    return _shared(grad, -target * odds / (1 + odds), reduction)


@kernel("aten.binary_cross_entropy_backward.default")
def binary_cross_entropy_backward(
    xp: Namespace, grad: Array, self: Array, target: Array, weight: Array | None, reduction: int
) -> Array:
    slope = (self - target.reshape(self.shape)) / xp.maximum((1 - self) * self, 1e-12)
    return _shared(grad, slope if weight is None else (slope * weight).astype(slope.dtype), reduction)


@kernel("aten.nll_loss_backward.default", "aten.nll_loss2d_backward.default")
def nll_loss_backward(
    xp: Namespace,
    grad: Array,
    self: Array,
    target: Array,
    weight: Array | None,
    reduction: int,
    ignore_index: int,
    total_weight: Array,
) -> Array:
    axis = _class_axis(self)
    target = target.astype(xp.int64).reshape(() if self.ndim == 1 else target.shape)
    counted = target != ignore_index
    classes = xp.where(counted, target, 0)
    check_range(classes, self.shape[axis], 0)
    share = -grad / total_weight if reduction == _MEAN else -grad
    shares = xp.where(counted, share if weight is None else share * weight[classes], 0)
    result = xp.zeros(self.shape, self.dtype)
    xp.put_along_axis(result, xp.expand_dims(classes, axis), xp.expand_dims(shares, axis), axis)
    return result
