"""Arithmetic, activations, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ...._graph.types import Type, is_float
from ...._support.errors import IrrunError
from ...maths import arithmetic, special
from ...registry import Array, Namespace, kernel
from ...stablehlo.kernels.constraints import element_type


def _divisor(y: Array) -> Array:
    if not is_float(y.dtype) and not y.all():
        raise IrrunError("It divides an integer by zero.")
    return y


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind in "fc" else arithmetic.truncating_divide(np, x, _divisor(y))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _divide,
    "POW": np.power,
    "NEG": np.negative,
    "ABS": np.abs,
    "SIGN": np.sign,
    "SQUARE": np.square,
    "SQRT": np.sqrt,
    "EXP": np.exp,
    "LOG": np.log,
    "SIN": np.sin,
    "COS": np.cos,
    "TANH": np.tanh,
    "ATAN2": np.arctan2,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "SELECT_V2": np.where,
    "ZEROS_LIKE": np.zeros_like,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_NOT": np.logical_not,
    "BITWISE_XOR": np.bitwise_xor,
    "REAL": np.real,
    "IMAG": np.imag,
    "COMPLEX_ABS": np.abs,
    "STABLEHLO_ADD": np.add,
    "STABLEHLO_MULTIPLY": np.multiply,
    "STABLEHLO_AND": np.bitwise_and,
    "STABLEHLO_MAXIMUM": np.maximum,
    "STABLEHLO_MINIMUM": np.minimum,
    "RIGHT_SHIFT": partial(arithmetic.shift_right, np),
    "FLOOR_DIV": lambda x, y: np.floor(x / y) if is_float(x.dtype) else x // _divisor(y),
    "FLOOR_MOD": lambda x, y: arithmetic.flooring_remainder(np, x, _divisor(y)),
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SQUARED_DIFFERENCE": lambda x, y: np.square(x - y),
    "ADD_N": lambda *terms: reduce(np.add, terms),
    "SELECT": lambda chosen, x, y: np.where(chosen.reshape(*chosen.shape, *[1] * (x.ndim - chosen.ndim)), x, y),
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "PRELU": lambda x, slope: np.where(x >= 0, x, x * slope),
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOGISTIC": partial(arithmetic.sigmoid, np),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda x: x),  # The executor converts, by their types.
}


def _applied(function: Callable[..., Array], xp: Namespace, *operands: Array) -> Array:
    return np.asarray(function(*operands))


for _name, _function in _FUNCTIONS.items():
    kernel(f"tflite.{_name}")(partial(_applied, _function))


@kernel("tflite.LEAKY_RELU")
def leaky_relu(xp: Namespace, x: Array, *, alpha: float = 0.0) -> Array:
    return np.where(x > 0, x, x * alpha)


@kernel("tflite.GELU")
def gelu(xp: Namespace, x: Array, *, approximate: bool = False) -> Array:
    return special.gelu(xp, x, tanh=approximate)


@kernel("tflite.CAST")
def cast(xp: Namespace, x: Array, *, result_type: Type) -> Array:
    dtype = element_type(result_type)
    return (x if dtype.kind == "c" else x.real).astype(dtype)


@kernel("tflite.BITCAST", widen=False)
def bitcast(xp: Namespace, x: Array, *, result_type: Type) -> Array:
    dtype = element_type(result_type)
    if dtype.itemsize < x.itemsize:
        return x[..., None].copy().view(dtype)
    result = x.copy().view(dtype)
    return result[..., 0] if dtype.itemsize > x.itemsize else result
