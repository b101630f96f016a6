"""The `check` dialect, with the tolerances of StableHLO's interpreter. A failed check does not stop the run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import is_inexact, type_of
from ...._support.errors import IrrunError
from ...executor import Check
from ...registry import Array, Namespace, kernel
from .elements import convert, double, native, to_bits

_UNRELATED = np.uint64(2**64 - 1)  # The distance in ULP from an infinity or NaN to anything else.


@dataclass(frozen=True)
class _Criterion:
    """`distance` maps two arrays of real floats to how far apart each pair is."""

    distance: Callable[[Array, Array], Array]
    highest: float = 0
    lowest: float = 0
    unit: str = ""


def _difference(actual: Array, expected: Array) -> Array:
    """NaN where either is: `expect_eq` holds no NaN equal to another."""
    return np.where(native(actual) == native(expected), 0, np.abs(double(actual) - double(expected)))


def _difference_of_numbers(actual: Array, expected: Array) -> Array:
    return np.where(np.isnan(actual) & np.isnan(expected), 0, _difference(actual, expected))


def _integer_difference(actual: Array, expected: Array) -> Array:
    x, y = native(actual), native(expected)
    return np.maximum(x, y).astype("uint64") - np.minimum(x, y).astype("uint64")


def ulps(actual: Array, expected: Array) -> Array:
    """How many steps from one float to the next lie between them. The two zeros count as one, and so do all NaNs."""
    x, y = native(actual), native(expected)
    a, b = (to_bits(convert(np, np.abs(each), actual.dtype)).astype("uint64") for each in (x, y))
    steps = np.where(np.signbit(x) == np.signbit(y), np.maximum(a, b) - np.minimum(a, b), a + b)
    same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(same, 0, np.where(np.isfinite(x) & np.isfinite(y), steps, _UNRELATED))


def _mismatch(actual: Array, expected: Array, criterion: _Criterion) -> str:
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return f"it is a {type_of(actual)}, where a {type_of(expected)} is expected"
    if not is_inexact(actual.dtype):
        criterion = _Criterion(_integer_difference)
    distance = criterion.distance(actual.real, expected.real)
    if actual.dtype.kind == "c":
        distance = np.maximum(distance, criterion.distance(actual.imag, expected.imag))
    too_far, too_near = ~(distance <= criterion.highest), distance < criterion.lowest
    if not (count := np.count_nonzero(too_far | too_near)):
        return ""
    index = np.unravel_index(np.argmax(distance) if too_far.any() else np.argmin(distance), actual.shape)
    worst = distance[index]
    measured = f"{worst:.3g}" if distance.dtype.kind == "f" else str(worst)
    allowed = f"{criterion.lowest} to " * bool(criterion.lowest) + str(criterion.highest)
    apart = f"{measured}{criterion.unit} apart ({allowed} allowed)"
    if np.isnan(worst) or (criterion.unit and worst == _UNRELATED):
        both = np.isnan(actual[index]) and np.isnan(expected[index])
        apart = "but NaN equals nothing in this check" if both and not criterion.unit else "at no finite distance"
    place = f"the worst, at {list(map(int, index))}," if index else "it"
    return (
        f"{count} of {actual.size} element(s) fail: {place} is {actual[index]!s} where {expected[index]!s} "
        f"is expected, {apart}"
    )


def _judge(actual: Array, expected: Array, criterion: _Criterion, node: Node, checks: list[Check]) -> bool:
    message = _mismatch(actual, expected, criterion)
    checks.append(Check(node, not message, message, actual, expected))
    return not message


@kernel("check.expect_eq", "custom_call.check.expect_eq", widen=False)
def expect_eq(xp: Namespace, lhs: Array, rhs: Array, *, node: Node, checks: list[Check]) -> None:
    _judge(lhs, rhs, _Criterion(_difference), node, checks)


@kernel("check.expect_eq_const", widen=False)
def expect_eq_const(xp: Namespace, lhs: Array, *, value: Array, node: Node, checks: list[Check]) -> None:
    expect_eq(xp, lhs, value, node=node, checks=checks)


@kernel("check.expect_almost_eq", widen=False)
def expect_almost_eq(
    xp: Namespace, lhs: Array, rhs: Array, *, tolerance: float = 1e-4, node: Node, checks: list[Check]
) -> None:
    """IREE's op of the same name has `atol` and `rtol` in place of `tolerance`."""
    rtol = node.attrs.get("rtol", 0)

    def distance(actual: Array, expected: Array) -> Array:
        allowance = rtol * np.nan_to_num(np.abs(double(expected)), posinf=0)
        return np.maximum(_difference_of_numbers(actual, expected) - allowance, 0)

    _judge(lhs, rhs, _Criterion(distance, node.attrs.get("atol", tolerance)), node, checks)


@kernel("check.expect_almost_eq_const", widen=False)
def expect_almost_eq_const(
    xp: Namespace, lhs: Array, *, value: Array, tolerance: float = 1e-4, node: Node, checks: list[Check]
) -> None:
    expect_almost_eq(xp, lhs, value, tolerance=tolerance, node=node, checks=checks)


@kernel("check.expect_close", widen=False)
def expect_close(
    xp: Namespace,
    actual: Array,
    expected: Array,
    *,
    max_ulp_difference: int = 1,
    min_ulp_difference: int = 0,
    node: Node,
    checks: list[Check],
) -> None:
    _judge(actual, expected, _Criterion(ulps, max_ulp_difference, min_ulp_difference, " ULP"), node, checks)


kernel("custom_call.check.expect_almost_eq", widen=False)(partial(expect_almost_eq, tolerance=1e-3))
kernel("custom_call.check.expect_close", widen=False)(partial(expect_close, max_ulp_difference=3))


@kernel("custom_call.check.eq", widen=False)
def check_eq(xp: Namespace, lhs: Array, rhs: Array, *, node: Node, checks: list[Check]) -> Array:
    return xp.asarray(_judge(lhs, rhs, _Criterion(_difference_of_numbers, 1e-4), node, checks))


@kernel("interpreter.probe", widen=False)
def probe(xp: Namespace, operand: Array, *, probe_id: str, probes: dict[str, list[Any]]) -> Array:
    """StableHLO's interpreter writes the value to a file. Here it is kept for the length of the run."""
    probes.setdefault(probe_id, []).append(operand)
    return operand


@kernel("check.expect_serialized_eq", widen=False)
def expect_serialized_eq(
    xp: Namespace,
    expected: Array,
    *,
    probe_id: str,
    iteration: int = 0,
    probes: dict[str, list[Any]],
    node: Node,
    checks: list[Check],
) -> None:
    seen = probes.get(probe_id, [])
    if not 0 <= iteration < len(seen):
        raise IrrunError(f"The probe {probe_id!r} has run {len(seen)} time(s), so it has no iteration {iteration}.")
    expect_eq(xp, seen[iteration], expected, node=node, checks=checks)


@kernel("interpreter.print", widen=False)
def print_value(xp: Namespace, operand: Any) -> None:
    """The trace holds the value, so nothing is printed."""


@kernel("check.expect_true", "check.expect_false", "check.expect_all_true", widen=False)
def expect_true(xp: Namespace, operand: Array, *, node: Node, checks: list[Check]) -> None:
    """IREE's, of an integer or a tensor of them."""
    truth = np.asarray(operand != 0)
    expect_eq(xp, truth, np.full(truth.shape, node.op != "check.expect_false"), node=node, checks=checks)
