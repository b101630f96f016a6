"""The gradients of activation functions. Where one is flat it selects zero, and so drops a NaN as torch does."""

from __future__ import annotations

import math
from typing import Any

from ...maths import arithmetic, special
from ...registry import Array, Namespace, kernel
from .elementwise import operands


@kernel("aten.threshold_backward.default", widen=False)
def threshold_backward(xp: Namespace, grad: Array, x: Array, threshold: Any) -> Array:
    grad, x = operands(xp, grad, x)
    return xp.where(x <= threshold, xp.zeros((), grad.dtype), grad)


@kernel("aten.hardtanh_backward.default")
def hardtanh_backward(xp: Namespace, grad: Array, x: Array, min_val: float, max_val: float) -> Array:
    return xp.where((x <= min_val) | (x >= max_val), 0, grad)


@kernel("aten.hardshrink_backward.default", "aten.softshrink_backward.default")
def shrink_backward(xp: Namespace, grad: Array, x: Array, lambd: float) -> Array:
    return xp.where(abs(x) > lambd, grad, 0)


@kernel("aten.leaky_relu_backward.default")
def leaky_relu_backward(xp: Namespace, grad: Array, x: Array, negative_slope: Any, is_result: bool = False) -> Array:
    return xp.where(x > 0, grad, grad * negative_slope)


@kernel("aten._prelu_kernel_backward.default")
def prelu_backward(xp: Namespace, grad: Array, x: Array, weight: Array) -> tuple[Array, Array]:
    return leaky_relu_backward(xp, grad, x, weight), xp.where(x > 0, 0, x * grad)


@kernel("aten.rrelu_with_noise_backward.default")
def rrelu_backward(
    xp: Namespace, grad: Array, x: Array, noise: Array, lower: float, upper: float, training: bool, is_result: bool
) -> Array:
    return grad * noise if training else leaky_relu_backward(xp, grad, x, (lower + upper) / 2)


@kernel("aten.elu_backward.default")
def elu_backward(
    xp: Namespace, grad: Array, alpha: float, scale: float, input_scale: float, is_result: bool, x: Array
) -> Array:
    slope = x + alpha * scale if is_result else alpha * scale * xp.exp(x * input_scale)
    return xp.where(x <= 0, grad * input_scale * slope, grad * scale)


@kernel("aten.sigmoid_backward.default")
def sigmoid_backward(xp: Namespace, grad: Array, output: Array) -> Array:
    return grad * xp.conj((1 - output) * output)


@kernel("aten.tanh_backward.default")
def tanh_backward(xp: Namespace, grad: Array, output: Array) -> Array:
    return grad * xp.conj(1 - output * output)


@kernel("aten.logit_backward.default")
def logit_backward(xp: Namespace, grad: Array, x: Array, eps: float | None) -> Array:
    low, outside = (0, math.nan) if eps is None or eps < 0 else (eps, 0)
    return xp.where((x < low) | (x > 1 - low), outside, grad / (x * (1 - x)))


@kernel("aten.gelu_backward.default")
def gelu_backward(xp: Namespace, grad: Array, x: Array, *, approximate: str) -> Array:
    if approximate != "tanh":
        return grad * (special.normal_cdf(xp, x) + x * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))
    root = math.sqrt(2 / math.pi)
    tanh = xp.tanh(root * (x + 0.044715 * (x * x * x)))
    return grad * (0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * root * (1 + 3 * 0.044715 * (x * x)))


@kernel("aten.silu_backward.default")
def silu_backward(xp: Namespace, grad: Array, x: Array) -> Array:
    sigmoid = arithmetic.sigmoid(xp, x)
    return grad * sigmoid * (1 + x * (1 - sigmoid))


@kernel("aten.mish_backward.default")
def mish_backward(xp: Namespace, grad: Array, x: Array) -> Array:
    tanh = xp.tanh(arithmetic.softplus(xp, x))
    return grad * (tanh + x * arithmetic.sigmoid(xp, x) * (1 - tanh * tanh))


@kernel("aten.softplus_backward.default")
def softplus_backward(xp: Namespace, grad: Array, x: Array, beta: float, threshold: float) -> Array:
    return xp.where(x * beta > threshold, grad, grad * arithmetic.sigmoid(xp, x * beta))


@kernel("aten.log_sigmoid_backward.default")
def log_sigmoid_backward(xp: Namespace, grad: Array, x: Array, buffer: Array) -> Array:
    return grad * arithmetic.sigmoid(xp, -x)


@kernel("aten.hardsigmoid_backward.default")
def hardsigmoid_backward(xp: Namespace, grad: Array, x: Array) -> Array:
    return xp.where((x > -3) & (x < 3), grad / 6, 0)


@kernel("aten.hardswish_backward.default")
def hardswish_backward(xp: Namespace, grad: Array, x: Array) -> Array:
    return xp.where(x <= -3, 0, xp.where(x < 3, grad * (x / 3 + 0.5), grad))


@kernel("aten.glu_backward.default")
def glu_backward(xp: Namespace, grad: Array, x: Array, dim: int) -> Array:
    value, gate = xp.split(x, 2, dim)
    sigmoid = arithmetic.sigmoid(xp, gate)
    return xp.concatenate([sigmoid * grad, (1 - sigmoid) * sigmoid * value * grad], dim)
