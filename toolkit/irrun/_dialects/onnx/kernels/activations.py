"""Activation functions that work element by element."""

from __future__ import annotations

from ...maths import arithmetic, special
from ...registry import Array, Namespace, kernel

kernel("onnx.Sigmoid")(arithmetic.sigmoid)
kernel("onnx.Softplus")(arithmetic.softplus)


@kernel("onnx.Relu")
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@kernel("onnx.LeakyRelu")
def leaky_relu(xp: Namespace, x: Array, *, alpha: float = 0.01) -> Array:
    return xp.where(x < 0, alpha * x, x)


@kernel("onnx.PRelu")
def prelu(xp: Namespace, x: Array, slope: Array, *, opset: int) -> Array:
    if opset < 7 and slope.ndim == 1 and x.shape[1:2] == slope.shape:  # One slope a channel.
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return xp.where(x < 0, xp.broadcast_to(slope, x.shape) * x, x)


@kernel("onnx.ThresholdedRelu")
def thresholded_relu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0)


@kernel("onnx.Elu")
def elu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(x), x)


@kernel("onnx.Selu")
def selu(xp: Namespace, x: Array, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Array:
    return gamma * elu(xp, x, alpha=alpha)


@kernel("onnx.Celu")
def celu(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return xp.maximum(x, 0) + xp.minimum(alpha * xp.expm1(x / alpha), 0)


@kernel("onnx.Gelu")
def gelu(xp: Namespace, x: Array, *, approximate: str = "none") -> Array:
    return special.gelu(xp, x, tanh={"none": False, "tanh": True}[approximate])


@kernel("onnx.HardSigmoid")
def hard_sigmoid(xp: Namespace, x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.clip(alpha * x + beta, 0, 1)


@kernel("onnx.HardSwish")
def hard_swish(xp: Namespace, x: Array) -> Array:
    return x * hard_sigmoid(xp, x, alpha=1 / 6)


@kernel("onnx.Swish")
def swish(xp: Namespace, x: Array, *, alpha: float = 1.0) -> Array:
    return x * arithmetic.sigmoid(xp, alpha * x)


@kernel("onnx.Mish")
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(arithmetic.softplus(xp, x))


@kernel("onnx.Softsign")
def softsign(xp: Namespace, x: Array) -> Array:
    return x / (1 + xp.abs(x))


@kernel("onnx.Shrink")
def shrink(xp: Namespace, x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0))
