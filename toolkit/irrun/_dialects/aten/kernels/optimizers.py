"""The steps of the optimizers that are made with `fused=True`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...registry import Array, Namespace, Updated, kernel

Arrays = Sequence[Array]


def _register(name: str, state: Sequence[str], step: Callable[..., Arrays]) -> None:
    """`step` takes one parameter, its gradient and its item of each other list. It gives that parameter and `state`."""

    @kernel(f"aten._fused_{name}_.default", f"aten._fused_{name}_.tensor_lr")
    def fused(
        xp: Namespace,
        parameters: Arrays,
        grads: Arrays,
        *lists: Arrays,
        lr: Any,
        maximize: bool,
        grad_scale: Array | None,
        found_inf: Array | None,
        **options: Any,
    ) -> Updated:
        if found_inf is not None and found_inf.item() == 1:
            return Updated((), {})
        updates: dict[str, list[Array]] = {key: [] for key in ("self", *state)}
        if grad_scale is not None:
            grads = updates["grads"] = [grad / grad_scale.item() for grad in grads]
        for index, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
            items = (each[index] if each else None for each in lists)
            results = step(xp, parameter, -grad if maximize else grad, *items, lr=float(lr), **options)
            for key, result in zip(("self", *state), results, strict=True):
                updates[key] += [] if result is None else [result]
        return Updated((), updates)


def _adam(
    xp: Namespace,
    parameter: Array,
    grad: Array,
    average: Array,
    square: Array,
    peak: Array | None,
    step: Array,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    decoupled: bool,
) -> Arrays:
    if decoupled:
        parameter = parameter * (1 - lr * weight_decay)
    elif weight_decay:
        grad = grad + weight_decay * parameter
    average, square = average + (1 - beta1) * (grad - average), beta2 * square + (1 - beta2) * grad * grad
    peak = xp.maximum(peak, square) if amsgrad else None
    deviation = xp.sqrt(square if peak is None else peak) / (1 - beta2 ** step.item()) ** 0.5 + eps
    return parameter - lr / (1 - beta1 ** step.item()) * average / deviation, average, square, peak


def _sgd(
    xp: Namespace,
    parameter: Array,
    grad: Array,
    velocity: Array | None,
    *,
    lr: float,
    weight_decay: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
) -> Arrays:
    grad = grad + weight_decay * parameter if weight_decay else grad
    if velocity is None or not momentum:
        return parameter - lr * grad, None
    velocity = grad if is_first_step else momentum * velocity + (1 - dampening) * grad
    return parameter - lr * (grad + momentum * velocity if nesterov else velocity), velocity


def _adagrad(
    xp: Namespace,
    parameter: Array,
    grad: Array,
    total: Array,
    step: Array,
    *,
    lr: float,
    lr_decay: float,
    weight_decay: float,
    eps: float,
) -> Arrays:
    grad = grad + weight_decay * parameter if weight_decay else grad
    total = total + grad * grad
    return parameter - lr / (1 + (step.item() - 1) * lr_decay) * grad / (xp.sqrt(total) + eps), total


_MOMENTS = ("exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs")
_register("adam", _MOMENTS, partial(_adam, decoupled=False))
_register("adamw", _MOMENTS, partial(_adam, decoupled=True))
_register("sgd", ("momentum_buffer_list",), _sgd)
_register("adagrad", ("state_sums",), _adagrad)
