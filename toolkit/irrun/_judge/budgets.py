"""How much an op may round. It goes by its family, whatever its dialect, and by the dtype of its result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph import roles
from .._graph.model import Node
from .._graph.ops import Family, info
from .._graph.storage import Tensor
from .._graph.types import is_inexact, is_narrow
from .metrics import largest_magnitude, limits
from .tolerance import Tolerance

# What `accuracy_level` lets MatMulNBits round its first operand to: float16, bfloat16, or int8 in blocks.
_ACCURACY_LEVELS = {2: 2.0**-10, 3: 2.0**-7, 4: 2.0**-6}

# In units of rounding, for float32 and wider, and for narrower floats, which are computed wide and rounded once.
_UNITS: dict[Family, tuple[float, float]] = {"function": (128, 4), "norm": (32, 4), "other": (400, 4)}
_PLAIN = (32, 2)
_FLOAT32 = 2.0**-24
_FLOAT64 = 1e-12  # Nothing wider can tell its true error. This is far above that, and far below float32's.
_ROUNDED_NUMBERS = 2000  # So many times float64's plain budget is one rounding to float32.
_MOST_SUMMED = 4000

NUMBERS = np.dtype("float32")  # The width of a plain number, which compilers may keep in a tensor of this dtype.
Maker = tuple[Node, Sequence[Any]]  # The node that gave a result, and its operands.


@dataclass(frozen=True)
class Budget:
    """Errors may average `relative` times the value's size, plus `floor`; a single one may be `peak` times that."""

    relative: float
    floor: float
    peak: float = 4.0


def family_of(node: Node) -> Family:
    """The family of its op, but for what its attributes and regions change."""
    if roles.is_plumbing(node) or roles.is_call(node):
        return "exact"  # The ops inside answer for themselves.
    family = info(node).family
    if family == "arithmetic" and node.attrs.get("rounding_mode"):
        return "divides"
    if family == "sum" and node.regions:  # A combiner that only picks, as for a maximum, rounds nothing.
        inner = {family_of(each) for region in node.regions for each in region.nodes if _gives_floats(each)}
        return "exact" if inner <= {"exact", "steps", "casts"} else family
    return "exact" if family == "other" and node.is_view else family


def unit(dtype: np.dtype) -> float:
    """The largest relative error of one rounding."""
    return max(float(limits(dtype).eps) / 2, _FLOAT64)


def budget_for(actual: Tensor, expected: Tensor, maker: Maker | None, width: np.dtype | None = None) -> Budget | None:
    """The budget for a pair of floats, at the narrowest of their dtypes and `width`. Other values have none."""
    if not (is_inexact(actual.dtype) and is_inexact(expected.dtype)):
        return None
    dtype = max(actual.dtype, expected.dtype, expected.dtype if width is None else width, key=unit)
    if maker is None:
        return Budget(_PLAIN[is_narrow(dtype)] * unit(dtype), underflow(dtype))
    return budget_of(*maker, expected, dtype)


def budget_of(node: Node, operands: Sequence[Any], result: np.ndarray, dtype: np.dtype) -> Budget:
    """The budget for one result of a node, which was computed in the floats of `dtype`."""
    family = family_of(node)
    arrays = [each for each in operands if isinstance(each, Tensor)]
    if family == "casts" and is_narrow(dtype):
        return Budget(1.02 * unit(dtype), underflow(dtype), peak=1)
    approximates = family in ("function", "other") or info(node).saturates or dtype.kind == "c"
    units = _UNITS.get("function" if approximates and family != "other" else family, _PLAIN)[is_narrow(dtype)]
    terms = _terms(node, family, arrays, result) if arrays and result.size else 0
    # Any order of summation is right, but the accumulator has at least 32 bits. Like terms round in one direction.
    summed = min(max(terms**0.5 / 2, terms / (4 if family == "sum" else 32)), _MOST_SUMMED)
    relative = units * unit(dtype) + summed * min(unit(dtype), _FLOAT32)
    if info(node).name == "matmul_nbits":
        relative += _ACCURACY_LEVELS.get(node.attrs.get("accuracy_level", 0), 0)
    if info(node).name == "bessel":  # PyTorch's are no better in float64.
        relative = max(relative, _PLAIN[0] * _FLOAT32)
    floor = floor_of(node, arrays, dtype) if family in ("function", "other") else 0
    return Budget(relative, max(floor, underflow(dtype)))


def coarseness(dtype: np.dtype, tolerance: Tolerance) -> float:
    """How many times its budget a result of that dtype may be off, on a route that rounds numbers to float32."""
    return _ROUNDED_NUMBERS if tolerance.rounds_numbers and unit(dtype) == _FLOAT64 else 1


def floor_of(node: Node, operands: Sequence[Any], dtype: np.dtype) -> float:
    """The absolute error that an op may make. Only one that saturates has any."""
    op = info(node)
    if not op.saturates:
        return 0.0
    if op.carries_gradient:
        return absolute_floor(dtype, largest_magnitude(operands[0]))
    if op.cancels and op.name not in ("gelu", "fused_gelu"):  # A GELU multiplies that error by its operand.
        return absolute_floor(dtype)
    return absolute_floor(dtype, Tolerance().given(operands).scale)


def absolute_floor(dtype: np.dtype, scale: float = 1.0) -> float:
    return scale * (unit(dtype) / 16 if is_narrow(dtype) else 2.5e-7 if unit(dtype) > _FLOAT64 else 2.5e-13)


def _gives_floats(node: Node) -> bool:
    return any(re.match("b?float|complex", getattr(value.type, "dtype", None) or "") for value in node.outputs)


def underflow(dtype: np.dtype) -> float:
    """The error of an underflow. Hardware may flush subnormal numbers, but not in types whose range is short."""
    smallest = float(limits(dtype).tiny)
    return smallest if smallest < 1e-30 else float(limits(dtype).smallest_subnormal)


def _terms(node: Node, family: Family, arrays: Sequence[np.ndarray], result: np.ndarray) -> float:
    """About how many numbers are added up for each element of the result."""
    first, name = arrays[0], info(node).name
    if name == "convolution_backward":  # A weight's gradient sums over the samples, and an element's over the weights.
        _, image, weight = arrays
        return (
            weight.size / image.shape[1] if result.shape == image.shape != weight.shape else first.size / first.shape[1]
        )
    if family == "product":
        sizes = sorted(array.size for array in arrays if is_inexact(array.dtype))[-2:]
        terms = (float(np.prod(sizes, dtype=np.float64)) / result.size) ** 0.5
        return 3 * terms if name in ("conv", "conv_transpose") else terms
    if family not in ("sum", "norm"):
        return 0
    largest = max(array.size for array in arrays)
    if largest >= 2 * result.size and name not in ("attention", "attention_backward"):
        return largest / result.size
    if name in ("batch_norm", "batch_norm_training"):
        is_training = node.attrs.get("training") or node.attrs.get("training_mode") or name == "batch_norm_training"
        return first.size / first.shape[1] if is_training and first.ndim > 1 else 0
    if name == "norm_backward":  # Over as many elements as share one statistic.
        return first.size / min(array.size for array in arrays if array.size)
    if name in ("group_norm", "instance_norm"):
        return first.size / first.shape[0] / int(node.attrs.get("num_groups") or first.shape[1])
    if name in ("layer_norm", "rms_norm"):
        return max(first.shape[-1], *(array.size for array in arrays[1:2]), 1)
    return max((size for array in arrays[:2] for size in array.shape), default=0)
