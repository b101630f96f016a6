"""Why an element is not finite, judged from the op and its operands there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph import roles
from ..._graph.model import Node, Operand
from ..._graph.ops import info
from ..._graph.types import iinfo, is_float, is_integer
from . import ops
from .events import Masking
from .lowering import largest

LEAST_MASK = 9e3  # The smallest mask in common use is -10000, and scores are added to it.
_NUMBER_OPERANDS = ("self", "other", "exponent", "value", "fill_value")
_DIVIDES = ("div", "floor_divide", "addcdiv")
_LOGS = ("log", "log2", "log10", "log1p", "xlogy")
_POLES = ("atanh", "logit", "lgamma", "digamma", "polygamma", "erfinv", "ndtri", "zeta", "logdet")
_SOFTMAX = ("softmax", "log_softmax", "attention", "logsumexp", "cross_entropy")
_SCALES = ("add", "sub", "mul", "div", "sum", "elementwise_sum", "addcmul", "linear", "baddbmm", "full", "full_like")
_NORMS = (
    "layer_norm",
    "rms_norm",
    "group_norm",
    "batch_norm",
    "batch_norm_training",
    "instance_norm",
    "norm",
    "normalize",
)
_SUMS = ("add", "sub", "sum", "elementwise_sum", "cumsum", "mean", "reduce", "reduce_window", "var")
_AVERAGES = ("mean", "nanmean", "var", "distance", "loss", "nll_loss", "cross_entropy")


def operands_at(node: Node, operands: Sequence[Any], shape: tuple[int, ...], index: tuple[int, ...]) -> tuple[Any, ...]:
    """Each operand's element at `index` of the result. Where it has no such element, its most extreme one."""
    if node.op.startswith("aten.") and not info(node).mixes:  # Its numbers are attributes.
        given = [each for name, each in node.attrs.items() if isinstance(each, Operand) or name in _NUMBER_OPERANDS]
        operands = [operands[each.index] if isinstance(each, Operand) else each for each in given] or operands
    values = []
    for operand in operands:
        if isinstance(operand, int | float):
            values.append(operand)
        elif isinstance(operand, np.ndarray) and operand.size and not operand.dtype.hasobject:
            if _lines_up(node, operand, shape):
                values.append(np.broadcast_to(operand, shape)[index].item())
            else:
                sizes = np.nan_to_num(np.abs(ops.numbers(operand).astype(np.float64)), nan=-1, posinf=np.inf)
                values.append(operand.flat[int(sizes.argmax())].item())
    return tuple(values)


def explain(node: Node, value: Any, operands: Sequence[Any], dtype: np.dtype) -> tuple[str, str]:
    """The kind of `value`, and its likely cause."""
    name = info(node).name
    given = [abs(each) if isinstance(each, complex) else each for each in operands]
    if ops.is_cast(node):
        return "overflow", f"a cast that overflows {dtype.name}"
    if value != value:
        infinite = [each for each in given if math.isinf(each)]
        return "nan", _of_infinities(node, infinite) if infinite else _undefined(node, given, dtype)
    if name in _LOGS:
        return "inf", "log of zero"
    if name in _POLES:
        return "inf", f"a pole of {_word(node)}"
    divides = name in (*_DIVIDES, "reciprocal", "rsqrt", "pow")
    if (divides and 0 in given) or (name in _NORMS and max(map(abs, given), default=0) < largest(dtype) ** 0.5):
        return "inf", "division by zero"
    return "overflow", f"overflow of {dtype.name}, whose largest number is {largest(dtype):.5g}"


def _of_infinities(node: Node, infinite: Sequence[float]) -> str:
    name = info(node).name
    if name in _SOFTMAX:
        return "inf - inf in a softmax" if max(infinite) > 0 else "softmax over a fully masked row"
    if name == "mul":
        return f"0 * {infinite[0]}"
    if name == "sub" and max(infinite) < 0:
        return "inf - inf, as in a softmax over a fully masked row"
    if name in _SUMS + _NORMS:
        return "inf - inf"
    if name in _DIVIDES:
        return "inf / inf"
    return "0 * inf or inf - inf" if info(node).mixes else f"{_word(node)} of {infinite[0]}"


def _undefined(node: Node, given: Sequence[float], dtype: np.dtype) -> str:
    name = info(node).name
    if name in _DIVIDES:
        return "0 / 0"
    if name == "remainder":
        return "remainder of a division by zero"
    if name in _LOGS or name in ("sqrt", "rsqrt"):
        return f"{'sqrt' if 'sqrt' in name else 'log'} of a negative number"
    if name == "pow":
        return "a negative number to a fractional power"
    if name == "cholesky":
        return "a matrix that is not positive definite"
    if max(map(abs, given), default=0) > largest(dtype) ** 0.5:
        return f"an overflow of {dtype.name} inside the op"
    if name in _NORMS + _AVERAGES:
        return "0 / 0 or the root of a negative number, inside the op"
    return f"an operand outside the domain of {_word(node)}"


def _word(node: Node) -> str:
    return roles.kind(node).strip("_").lower()


def masking(node: Node, operands: Sequence[Any], where: np.ndarray, kind: str) -> Masking:
    """How far the way in which the op made `-inf` at `where` looks like the making of a mask."""
    tensors = [ops.numbers(each) for each in ops.floats(operands)]
    if kind == "inf":
        is_binary = all(np.isin(each, (-1, 0, 1)).all() for each in tensors)
        return "if taken" if is_binary else "if unseen"
    if not (ops.is_cast(node) or ops.moves_data(node, operands) or info(node).name in _SCALES):
        return "never"
    there = [np.broadcast_to(each, where.shape)[where] for each in tensors if _broadcasts(each, where.shape)]
    if ops.is_cast(node) and any((each == -largest(each.dtype)).all() for each in there):
        return "always"
    sizes = [np.abs(each) for each in (*there, *map(np.asarray, ops.literals(node, operands)))]
    return "if taken" if any(map(is_one_huge_number, sizes)) else "never"


def is_one_huge_number(sizes: np.ndarray) -> bool:
    """But for the scores that were added to it, or the mask having been applied twice."""
    least = float(sizes.min())
    if not LEAST_MASK <= least < math.inf:
        return False
    times = sizes / least
    return bool((np.abs(times - np.round(times)) < 0.02).all() and times.max() < 3.5)


def beyond_integers(operand: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """The finite elements that a cast to `dtype` cannot hold, if it is from floats to integers."""
    if not is_float(operand.dtype) or not is_integer(dtype):
        return None
    limits, whole = iinfo(dtype), np.trunc(operand.astype(np.float64))
    return np.isfinite(whole) & ((whole < float(limits.min)) | (whole > float(limits.max)))


def _lines_up(node: Node, operand: np.ndarray, shape: tuple[int, ...]) -> bool:
    return not info(node).mixes and _broadcasts(operand, shape)


def _broadcasts(array: np.ndarray, shape: tuple[int, ...]) -> bool:
    return array.ndim <= len(shape) and all(n in (1, m) for n, m in zip(array.shape[::-1], shape[::-1], strict=False))
