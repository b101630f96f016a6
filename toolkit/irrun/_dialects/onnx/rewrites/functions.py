"""Transcendental functions and activations, from Exp, Log, Sqrt and arithmetic, to the precision of their dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .builder import Tensor, apply, require, where
from .formulas import Op, formula


def exp(x: Tensor) -> Tensor:
    return apply("Exp", x)


def log(x: Tensor) -> Tensor:
    return apply("Log", x)


def sqrt(x: Tensor) -> Tensor:
    return apply("Sqrt", x)


def bounded(x: Tensor, low: float | Tensor, high: float | Tensor) -> Tensor:
    """A clamp that keeps NaN. Where the bounds cross, the upper one wins."""
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


def expm1(x: Tensor) -> Tensor:
    series = [1 / math.factorial(power + 1) for power in range(_terms(x, 8, 15))]
    return where(abs(x) < 0.5, x * _polynomial(x, series), exp(x) - 1)


def log1p(x: Tensor) -> Tensor:
    ratio = x / (2 + x)
    series = [2 / (2 * power + 1) for power in range(_terms(x, 7, 16))]
    return where(abs(x) < 0.5, ratio * _polynomial(ratio * ratio, series), log(1 + x))


def sigmoid(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x < 0, small, 1) / (1 + small)


def softplus(x: Tensor) -> Tensor:
    return where(x > 0, x, 0) + log1p(exp(-abs(x)))


def tanh(x: Tensor) -> Tensor:
    shrunk = expm1(-2 * abs(x))
    return _odd(x, -shrunk / (2 + shrunk))


def sinh(x: Tensor) -> Tensor:
    grown, root = expm1(abs(x)), exp(abs(x) / 2)
    return _odd(x, where(abs(x) < 20, (grown + grown / (grown + 1)) / 2, root / 2 * root))


def cosh(x: Tensor) -> Tensor:
    root = exp(abs(x) / 2)  # The exponential itself would overflow before the result does.
    return root / 2 * root + 0.5 / root / root


def asinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return _odd(x, where(size > 1e8, log(size) + math.log(2), near))


def acosh(x: Tensor) -> Tensor:
    return where(x > 1e8, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def atanh(x: Tensor) -> Tensor:
    return (log1p(x) - log1p(-x)) / 2


def atan(x: Tensor) -> Tensor:
    is_steep = abs(x) > 1
    slope = where(is_steep, 1 / abs(x), abs(x))
    for _ in range(2):  # Each halves the angle.
        slope = slope / (1 + sqrt(1 + slope * slope))
    series = [4 * (-1) ** power / (2 * power + 1) for power in range(_terms(x, 5, 11))]
    angle = slope * _polynomial(slope * slope, series)
    return _odd(x, where(is_steep, math.pi / 2 - angle, angle))


def erf(x: Tensor) -> Tensor:
    factor = 2 / math.sqrt(math.pi)
    series = [factor * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(_terms(x, 11, 19))]
    size = bounded(abs(x), 1, 6)  # Past 6 it is 1, even in float64.
    tail = exp(-size * size) * _polynomial(2.4 / size - 1.4, _erfc_series(_terms(x, 10, 25)))
    return where(abs(x) < 1, x * _polynomial(x * x, series), _odd(x, 1 - tail))


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x / 2 * (1 + erf(x * math.sqrt(0.5)))


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * expm1(x), x)


def selu(x: Tensor, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha)


def hard_sigmoid(x: Tensor, alpha: float, beta: float = 0.5) -> Tensor:
    return bounded(alpha * x + beta, 0, 1)


# Each takes the op's operands, and its attributes by keyword.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Expm1": expm1,
    "Log1p": log1p,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Tanh": tanh,
    "Sinh": sinh,
    "Cosh": cosh,
    "Asinh": asinh,
    "Acosh": acosh,
    "Atanh": atanh,
    "Atan": atan,
    "Asin": lambda x: 2 * atan(x / (1 + sqrt((1 - x) * (1 + x)))),
    "Acos": lambda x: 2 * atan(sqrt((1 - x) / (1 + x))),
    "Tan": lambda x: apply("Sin", x) / apply("Cos", x),
    "Erf": erf,
    "Gelu": gelu,
    "Elu": elu,
    "Selu": selu,
    "Celu": lambda x, alpha=1.0: where(x < 0, alpha * expm1(x / alpha), x),
    "Mish": lambda x: x * tanh(softplus(x)),
    "Swish": lambda x, alpha=1.0: x * sigmoid(alpha * x),
    "Softsign": lambda x: x / (1 + abs(x)),
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda x: x * hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha: where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda x, alpha=1.0: where(x > alpha, x, 0),
    "Shrink": lambda x, bias=0.0, lambd=0.5: where(x < -lambd, x + bias, where(x > lambd, x - bias, 0)),
    "com.microsoft.Gelu": gelu,
    "com.microsoft.BiasGelu": lambda x, bias: gelu(x + bias),
    "com.microsoft.FastGelu": lambda x, bias=0: gelu(x + bias, "tanh"),
    "com.microsoft.QuickGelu": lambda x, alpha=1.702: x * sigmoid(alpha * x),
}


@formula("written as a formula in more basic functions", *FUNCTIONS)
def elementary(op: Op, *operands: Tensor, **attrs: float) -> Tensor:
    require(operands[0].is_float and "consumed_inputs" not in attrs)
    return FUNCTIONS[op.node.op.removeprefix("onnx.")](*operands, **attrs)


def _odd(x: Tensor, of_size: Tensor) -> Tensor:
    """An odd function of `x`, from its value at `abs(x)`."""
    return where(x < 0, -of_size, of_size)


def _terms(x: Tensor, single: int, double: int) -> int:
    return double if x.dtype == "float64" else single


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@cache
def _erfc_series(terms: int) -> list[float]:
    """Of `erfc(x) * exp(x * x)` for `x` from 1 to 6, in powers of `2.4 / x - 1.4`, which runs from 1 to -1."""

    def scaled(places: Any) -> Any:
        return np.array([math.erfc(x) * math.exp(x * x) for x in 2.4 / (places + 1.4)])

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, terms - 1)).tolist()
