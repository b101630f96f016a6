"""Activation functions."""

from __future__ import annotations

from typing import Any

from ...maths import arithmetic, special
from ...registry import Array, Namespace, Updated, kernel
from .elementwise import elementwise, overloads, widened
from .promotion import cast

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

elementwise(*overloads("sigmoid special_expit"), to_float=True)(arithmetic.sigmoid)


@kernel("aten.relu.default")
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@kernel("aten.hardtanh.default")
def hardtanh(xp: Namespace, x: Array, min_val: Any, max_val: Any) -> Array:
    """Unlike `clamp`, it keeps integers integers."""
    if x.dtype.kind == "u":
        min_val = max(min_val, 0)  # Torch 2.13 refuses a negative bound here; 2.16 takes it as zero.
    return xp.minimum(xp.maximum(x, cast(xp, min_val, x.dtype)), cast(xp, max_val, x.dtype))


@kernel("aten.relu6.default")
def relu6(xp: Namespace, x: Array) -> Array:
    return hardtanh(xp, x, 0, 6)


@kernel("aten.leaky_relu.default")
def leaky_relu(xp: Namespace, x: Array, negative_slope: Any) -> Array:
    return xp.where(x > 0, x, x * negative_slope)


@kernel("aten.prelu.default")
def prelu(xp: Namespace, x: Array, weight: Array) -> Array:
    return leaky_relu(xp, x, weight.reshape([-1 if axis == 1 else 1 for axis in range(x.ndim)]))


kernel("aten._prelu_kernel.default")(leaky_relu)


@kernel("aten.elu.default")
def elu(xp: Namespace, x: Array, alpha: float, scale: float, input_scale: float) -> Array:
    return xp.where(x > 0, x * scale, xp.expm1(x * input_scale) * (alpha * scale))


@kernel("aten.selu.default")
def selu(xp: Namespace, x: Array) -> Array:
    return elu(xp, x, _SELU_ALPHA, _SELU_SCALE, 1)


@kernel("aten.celu.default")
def celu(xp: Namespace, x: Array, alpha: float) -> Array:
    return elu(xp, x, alpha, 1, 1 / alpha)


@kernel("aten.gelu.default")
def gelu(xp: Namespace, x: Array, *, approximate: str) -> Array:
    return special.gelu(xp, x, tanh=approximate == "tanh")


@kernel("aten.silu.default")
def silu(xp: Namespace, x: Array) -> Array:
    return x / (1 + xp.exp(-x))


@kernel("aten.mish.default")
def mish(xp: Namespace, x: Array) -> Array:
    return x * xp.tanh(arithmetic.softplus(xp, x))


@kernel("aten.softplus.default")
def softplus(xp: Namespace, x: Array, beta: float, threshold: float) -> Array:
    return xp.where(x * beta > threshold, x, arithmetic.softplus(xp, x * beta) / beta)


@kernel("aten.log_sigmoid.default")
def log_sigmoid(xp: Namespace, x: Array) -> Array:
    return -arithmetic.softplus(xp, -x)


@kernel("aten.hardsigmoid.default")
def hardsigmoid(xp: Namespace, x: Array) -> Array:
    return relu6(xp, x + 3) / 6


@kernel("aten.hardswish.default")
def hardswish(xp: Namespace, x: Array) -> Array:
    return x * relu6(xp, x + 3) / 6


@kernel("aten.hardshrink.default", widen=False)
def hardshrink(xp: Namespace, x: Array, lambd: float) -> Array:
    return xp.where(xp.abs(widened(x)) <= widened(cast(xp, lambd, x.dtype)), xp.zeros_like(x), x)


@kernel("aten.softshrink.default")
def softshrink(xp: Namespace, x: Array, lambd: float) -> Array:
    return xp.where(x > lambd, x - lambd, xp.where(x < -lambd, x + lambd, x * 0))


@kernel("aten.threshold.default")
def threshold(xp: Namespace, x: Array, threshold: Any, value: Any) -> Array:
    return xp.where(x <= cast(xp, threshold, x.dtype), cast(xp, value, x.dtype), x)


@kernel("aten.glu.default")
def glu(xp: Namespace, x: Array, dim: int) -> Array:
    value, gate = xp.split(x, 2, dim)
    return value * arithmetic.sigmoid(xp, gate)


@kernel("aten.log_sigmoid_forward.default")
def log_sigmoid_forward(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """The second result is what torch's CPU kernel keeps for the gradient."""
    return log_sigmoid(xp, x), xp.exp(-abs(x))


@kernel("aten.rrelu_with_noise.default", random=True)
def rrelu_with_noise(
    xp: Namespace, x: Array, noise: Array, lower: float, upper: float, training: bool, generator: None, *, rng: Any
) -> Array | Updated:
    if not training:
        return leaky_relu(xp, x, (lower + upper) / 2)
    slopes = xp.where(x <= 0, xp.asarray(rng.uniform(lower, upper, x.shape)).astype(x.dtype), 1)
    return Updated(x * slopes, {"noise": slopes})
