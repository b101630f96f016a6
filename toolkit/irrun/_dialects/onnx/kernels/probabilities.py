"""Softmax, the losses built on it, and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...maths.normalization import softmax
from ...registry import Array, Namespace, Unsupported, kernel
from .arguments import axis_in


def log_softmax(xp: Namespace, x: Array, axis: int) -> Array:
    """The largest term is 1, and stays out of the sum: ONNX wants the digits of a probability that is nearly 1."""
    if not x.size:
        return x
    top = x.argmax(axis, keepdims=True)
    shifted = x - xp.take_along_axis(x, top, axis)
    terms = xp.exp(shifted)
    xp.put_along_axis(terms, top, xp.take_along_axis(terms, top, axis) - 1, axis)
    shifted -= xp.log1p(terms.sum(axis, dtype=xp.float64, keepdims=True)).astype(x.dtype)
    return shifted


def hardmax(xp: Namespace, x: Array, axis: int) -> Array:
    result = xp.zeros_like(x)
    if x.size:
        xp.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _register(op: str, function: Callable[[Namespace, Array, int], Array]) -> None:
    @kernel(op)
    def along_axis(xp: Namespace, x: Array, *, axis: int | None = None, opset: int) -> Array:
        if opset >= 13:
            return function(xp, x, -1 if axis is None else axis)
        axis = 1 if axis is None else axis  # It used to take in all the axes from that one on.
        axis = axis if axis == x.ndim else axis_in(x.ndim, axis)
        return function(xp, x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1).reshape(x.shape)


_register("onnx.Softmax", softmax)
_register("onnx.LogSoftmax", log_softmax)
_register("onnx.Hardmax", hardmax)


@kernel("onnx.NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    xp: Namespace,
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    counted = xp.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    classes = xp.where(counted, target, 0)
    weights = xp.where(counted, xp.ones((), x.dtype) if weight is None else weight[classes], 0)
    losses = xp.where(counted, -xp.take_along_axis(x, classes[:, None], 1)[:, 0] * weights, 0)
    match reduction:
        case "none":
            return losses
        case "sum":
            return losses.sum()
        case "mean":
            return losses.sum() / weights.sum()
    raise ValueError(f"unknown reduction {reduction!r}")


@kernel("onnx.SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    xp: Namespace,
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    log_prob = log_softmax(xp, scores, 1)
    loss = negative_log_likelihood_loss(xp, log_prob, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return loss, log_prob


@kernel("onnx.Dropout", random=True)
def dropout(
    xp: Namespace,
    data: Array,
    rate: Array | None = None,
    training_mode: Array | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
    opset: int,
    rng: Any,
) -> tuple[Array, Array]:
    if opset < 7:  # It trained unless told otherwise.
        raise Unsupported
    if training_mode is None or not training_mode.item():
        return data, xp.broadcast_to(xp.ones((), bool if opset >= 10 else data.dtype), data.shape)
    ratio = ratio if rate is None else rate.item()
    if not 0 <= ratio < 1:
        raise ValueError(f"the ratio is {ratio}, outside [0, 1)")
    generator = rng if seed is None else xp.random.RandomState(seed % 2**32)  # A seed draws what onnx.reference draws.
    mask = xp.asarray(generator.random(data.shape) >= ratio)
    return data * mask / (1 - ratio), mask
