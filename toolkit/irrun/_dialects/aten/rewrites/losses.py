"""Losses that pick classes or need care with logarithms, in terms of comparisons and sums."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions, widened
from ._numbers import constant, in_floats, is_empty, rows_of
from .activations import log_softmax_of
from .exponentials import log1p_of, softplus_of, times_log

BY_MASK = "written as a sum under a mask of the classes"
BY_LOG = "written with exp and log"


def reduced_loss(loss: Tensor, reduction: int, count: Any = None) -> Tensor:
    """0 leaves the losses apart, 1 takes their mean, and 2 their sum."""
    if reduction == 0:
        return loss
    return loss.sum() if reduction == 2 else loss.sum() / (loss.numel() if count is None else count)


def class_losses(rows: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The weighted loss of each sample, from its row of log-probabilities, and its weight."""
    target = target.long().reshape(rows.shape[:-1]).unsqueeze(-1)
    is_class = (target == positions(rows.shape[-1], rows)) & (target != ignore_index)
    weights = cast(is_class, rows.dtype) if weight is None else torch.where(is_class, widened(weight), 0)
    return -(torch.where(is_class, rows, 0) * weights).sum(-1), weights.sum(-1)


def class_rows(x: Tensor) -> Tensor:
    return widened(rows_of(x, min(x.ndim - 1, 1)))


@rewrite(BY_MASK, "aten.nll_loss_nd.default", "aten.nll_loss.default", "aten.nll_loss2d.default")
def nll_loss_by_mask(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1, ignore_index: int = -100
) -> Any:
    losses, weights = class_losses(class_rows(x), target, weight, ignore_index)
    return cast(reduced_loss(losses, reduction, weights.sum()), x.dtype)


@rewrite(BY_MASK, "aten.cross_entropy_loss.default")
def cross_entropy_by_mask(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Any:
    if is_empty(x):
        return NotImplemented
    rows = log_softmax_of(class_rows(x), -1)
    weighted = rows if weight is None else rows * widened(weight)
    kept, shared = constant(1 - label_smoothing, rows), constant(label_smoothing, rows)
    if target.is_floating_point():  # Probabilities of the classes.
        losses = -(weighted * (class_rows(target) * kept + shared / rows.shape[-1])).sum(-1)
        return cast(reduced_loss(losses, reduction), x.dtype)
    losses, weights = class_losses(rows, target, weight, ignore_index)
    if label_smoothing:
        uniform = torch.where(target.reshape(losses.shape) == ignore_index, 0, -weighted.sum(-1) / rows.shape[-1])
        losses = losses * kept + uniform * shared
    return cast(reduced_loss(losses, reduction, weights.sum()), x.dtype)


@rewrite("written with log", "aten.binary_cross_entropy.default")
def binary_cross_entropy_by_log(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1) -> Any:
    def formula(p: Tensor, t: Tensor) -> Tensor:
        losses = (t - 1) * log1p_of(-p).clamp(min=-100) - t * p.log().clamp(min=-100)
        return reduced_loss(losses if weight is None else losses * weight, reduction)

    return in_floats(formula, x, target)


@rewrite(BY_LOG, "aten.binary_cross_entropy_with_logits.default")
def binary_cross_entropy_with_logits_by_log(
    x: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = 1
) -> Any:
    def formula(x: Tensor, t: Tensor) -> Tensor:
        miss = softplus_of(-x) if pos_weight is None else softplus_of(-x) * ((pos_weight - 1) * t + 1)
        losses = (1 - t) * x + miss
        return reduced_loss(losses if weight is None else losses * weight, reduction)

    return in_floats(formula, x, target)


@rewrite(BY_LOG, "aten.kl_div.default")
def kl_div_by_log(x: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Any:
    def formula(x: Tensor, t: Tensor) -> Tensor:
        return reduced_loss(t.exp() * (t - x) if log_target else times_log(t, t, t.log()) - t * x, reduction)

    return in_floats(formula, x, target)


@rewrite(BY_LOG, "aten.soft_margin_loss.default")
def soft_margin_loss_by_log(x: Tensor, target: Tensor, reduction: int = 1) -> Any:
    return in_floats(lambda x, t: reduced_loss(softplus_of(-x * t), reduction), x, target)
