"""Rewrites of elementwise ops whose results are exact: choosing, rounding, dividing and converting."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from ..kernels.constraints import Ints
from .basic import copysign, floor, is_inf, is_nan, limits, loop, maximum, minimum, sign_bit, total_order, widened
from .equivalence import equivalence
from .original import Original, names
from .tensor import Tensor, broadcast, broadcast_in_dim, elementwise, full_like, only_if, where


@equivalence("written as a logical op", "add", "maximum", "multiply", "minimum", kinds="b")
def logical(a: Tensor, b: Tensor, *, op: Original) -> Tensor:
    return a | b if op.name in ("add", "maximum") else a & b


@equivalence("written as a select", "and", "or", "xor", "not", kinds="b")
def logical_by_select(a: Tensor, *others: Tensor, op: Original) -> Tensor:
    if op.name == "not":
        return where(a, False, True, "bool")
    (b,) = others
    if op.name == "xor":
        return where(a, where(b, False, True, "bool"), b)
    return where(a, b, False) if op.name == "and" else where(a, True, b)


@equivalence("written as a comparison and a select", "maximum", "minimum", kinds="iuf")
def extreme(a: Tensor, b: Tensor, *, op: Original) -> Tensor:
    is_maximum = op.name == "maximum"
    if a.kind != "f":
        return where(a > b if is_maximum else a < b, a, b)
    a, b = widened(a), widened(b)
    high, low = map(total_order, (a, b) if is_maximum else (b, a))  # That tells the two zeros apart.
    return where(is_nan(a) | (~is_nan(b) & (high > low)), a, b)


@equivalence("written as a maximum and a minimum", "clamp", kinds="iuf")
def clamp(low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return minimum(maximum(x, low), high)


@equivalence("given a predicate for each element", "select")
def select_broadcast(predicate: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    only_if(predicate.ndim < chosen.ndim)
    return where(predicate, chosen, other)


@equivalence("written as bit masks", "select")
def select_by_masks(predicate: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    if chosen.kind == "b":
        return (predicate & chosen) | (~predicate & other)
    only_if(chosen.kind != "c" and chosen.bits >= 8)
    dtype = f"int{chosen.bits}"
    mask = -predicate.astype(dtype)
    return ((chosen.view(dtype) & mask) | (other.view(dtype) & ~mask)).view(chosen.dtype)


@equivalence("applied to signed integers of the same order", "compare", kinds="buf")
def compare_as_signed(a: Tensor, b: Tensor, *, comparison_direction: str, compare_type: str = "") -> Tensor:
    compare = partial(elementwise, "compare", dtype="bool", comparison_direction=comparison_direction)
    a, b = widened(a), widened(b)
    if a.kind == "u":
        a, b = (each.view(f"int{a.bits}") ^ -(1 << (a.bits - 1)) for each in (a, b))
    if a.kind == "i":
        return compare(a, b)
    if compare_type == "TOTALORDER":
        return compare(total_order(a), total_order(b))
    holds = compare(*(where(each.eq(0), 0, total_order(each)) for each in (a, b)))
    infinity = total_order(full_like(a, np.inf))
    unordered = (total_order(abs(a)) > infinity) | (total_order(abs(b)) > infinity)
    return holds | unordered if comparison_direction == "NE" else holds & ~unordered


@equivalence("written as comparisons and selects", "abs", "sign", kinds="if")
def by_sign(x: Tensor, *, op: Original) -> Tensor:
    x = widened(x)
    if op.name == "abs":
        return where(sign_bit(x), -x, x)
    return where(x > 0, 1, where(x < 0, -1, x))


@equivalence("written as a multiplication", "negate", "square", kinds="iuf")
def by_multiplying(x: Tensor, *, op: Original) -> Tensor:
    return x * (x if op.name == "square" else -1)


@equivalence("written as a comparison", "is_finite", "is_inf", "is_pos_inf", "is_neg_inf", kinds="f")
def classified(x: Tensor, *, op: Original) -> Tensor:
    x = widened(x)
    tests = {"is_finite": abs(x) < np.inf, "is_inf": is_inf(x), "is_pos_inf": x.eq(np.inf), "is_neg_inf": x.eq(-np.inf)}
    return tests[op.name]


@equivalence("written with floor", "round_nearest_afz", "round_nearest_even", kinds="f")
def rounded(x: Tensor, *, op: Original) -> Tensor:
    """Adding a half first would round up the float just below it."""
    x = widened(x)
    whole = floor(abs(x))
    rest = abs(x) - whole
    is_up = rest >= 0.5
    if op.name == "round_nearest_even":
        is_up = (rest > 0.5) | (is_up & whole.ne(2 * floor(whole * 0.5)))
    return copysign(where(is_up, whole + 1, whole), x)


@equivalence("written as a conversion to integers and back", "floor", "ceil", kinds="f")
def whole_number(x: Tensor, *, op: Original) -> Tensor:
    x = widened(x)
    has_fraction = abs(x) < 1 / float(limits(x).eps)
    cut = where(has_fraction, x, 0).astype(f"int{x.bits}").astype(x.dtype)
    whole = where(cut > x, cut - 1, cut) if op.name == "floor" else where(cut < x, cut + 1, cut)
    return where(has_fraction, copysign(abs(whole), x), x)


@equivalence("guarded against zero and overflow", "divide", "remainder", kinds="iu")
def guarded_division(a: Tensor, b: Tensor, *, op: Original) -> Tensor:
    """With XLA's answers: `a / 0` has every bit set, `a % 0` is `a`, and the lowest number / -1 wraps."""
    overflows = a.eq(int(limits(a).min)) & b.eq(-1) if a.kind == "i" else b.eq(0)
    safe = where(b.eq(0) | overflows, 1, b)
    if op.name == "divide":
        return where(b.eq(0), ~full_like(a, 0), a / safe)
    return where(b.eq(0), a, a - a / safe * safe)


@equivalence("written as long division", "remainder", kinds="f")
def float_remainder(a: Tensor, b: Tensor) -> Tensor:
    """Each turn takes away the divisor times a power of two, which is exact. A quotient would have been rounded."""
    span = int(limits(a).maxexp - limits(a).minexp + limits(a).nmant)
    a, b = widened(a), widened(b)
    only_if(a.size)

    def doubled(turn: Tensor, part: Tensor, rest: Tensor) -> list[Tensor]:
        return [where(part + part <= rest, part + part, part), rest]

    def halved(turn: Tensor, part: Tensor, rest: Tensor, divisor: Tensor) -> list[Tensor]:
        return [where(part > divisor, part * 0.5, part), where(part <= rest, rest - part, rest), divisor]

    largest, _ = loop(span, doubled, [abs(b), abs(a)])
    _, rest, _ = loop(span + 1, halved, [largest, abs(a), abs(b)])
    return where(is_inf(a) | is_nan(b) | b.eq(0), np.nan, copysign(rest, a))


@equivalence("written as repeated squaring", "power", kinds="iu")
def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    result, square = full_like(base, 1), base
    for bit in range(base.bits - (base.kind == "i")):
        result = where((exponent & (1 << bit)).ne(0), result * square, result)
        square = square * square
    if base.kind == "u":
        return result
    return where((exponent < 0) & base.ne(1) & base.ne(-1), 0, result)


@equivalence("written as multiplications", "power")
def constant_power(base: Tensor, _: Tensor, *, op: Original) -> Tensor:
    """For one small whole exponent."""
    exponents = op.site.constants[1]
    only_if(base.kind in "iuf" and exponents is not None and exponents.size and (exponents == exponents.flat[0]).all())
    exponent = float(exponents.flat[0])
    only_if(exponent in range(9) or (exponent == -1 and base.kind == "f"))
    base = widened(base)
    if exponent <= 0:
        return 1 / base if exponent else full_like(base, 1)
    return reduce(Tensor.__mul__, [base] * int(exponent))


@equivalence("written as a comparison or a select", "convert")
def convert_booleans(x: Tensor, *, op: Original) -> Tensor:
    only_if((x.kind == "b") != (op.result.kind == "b") and "c" not in (x.kind, op.result.kind))
    return where(x, 1, 0, op.result.dtype) if x.kind == "b" else widened(x).ne(0)


@equivalence("made to saturate", "convert", kinds="f")
def saturating(x: Tensor, *, op: Original) -> Tensor:
    """As in XLA, where NaN becomes zero. A power of two is exact as a float, and the highest integer need not be."""
    only_if(op.result.kind in "iu")
    x, low, high = widened(x), int(limits(op.result).min), int(limits(op.result).max)
    is_above = x >= float(high + 1)
    inside = where(is_above | is_nan(x), 0, maximum(x, float(low)))
    return where(is_above, high, inside.astype(op.result.dtype))


_BROADCASTING = names(
    """add subtract multiply divide remainder power atan2 maximum minimum and or xor complex compare select shift_left
    shift_right_arithmetic shift_right_logical"""
)


@equivalence("given operands of one shape", *(f"broadcast_{name}" for name in sorted(_BROADCASTING)))
def broadcast_explicitly(*operands: Tensor, broadcast_dimensions: Ints = (), op: Original) -> Tensor:
    name, shape = op.name.removeprefix("broadcast_"), op.result.shape
    only_if(op.attrs.get("compare_type") != "TOTALORDER")
    if broadcast_dimensions:
        operands = tuple(
            broadcast_in_dim(each, shape, broadcast_dimensions) if 0 < each.ndim < len(shape) else each
            for each in operands
        )
    if name == "select":
        condition, chosen, other = broadcast(*operands)
        return where(condition, chosen, other)
    direction = {"comparison_direction": op.attrs["comparison_direction"]} if name == "compare" else {}
    return elementwise(name, *operands, dtype=op.result.dtype, **direction)
