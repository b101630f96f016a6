"""Element types: their bits, conversion between them, and the frame that every elementwise kernel sits in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ...._graph.types import abbreviate, finfo, iinfo, is_float, is_integer, type_of
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel

_F = TypeVar("_F", bound=Callable[..., Any])


@cache
def kind_of(dtype: np.dtype) -> str:
    """NumPy's `b`, `i`, `u`, `f` or `c`, for the types of ml_dtypes too."""
    if is_integer(dtype):
        return "u" if dtype.name.startswith("u") else "i"
    return "f" if is_float(dtype) else dtype.kind


@cache
def width_of(dtype: np.dtype) -> int:
    """In bits. NumPy gives a whole byte to each narrower element."""
    if is_integer(dtype):
        return int(iinfo(dtype).bits)
    if is_float(dtype):
        return int(finfo(dtype).bits)
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def to_bits(x: Array) -> Array:
    """The bits of each real element, as an unsigned integer."""
    bits, width = x.view(f"u{x.dtype.itemsize}"), width_of(x.dtype)
    return bits & ((1 << width) - 1) if width < 8 else bits


def from_bits(xp: Namespace, bits: Array, dtype: np.dtype) -> Array:
    """The elements that have the low bits of these integers."""
    bits, width = bits.astype(f"u{dtype.itemsize}", copy=False), width_of(dtype)
    return xp.asarray(bits & ((1 << width) - 1) if width < 8 else bits).view(dtype)


def make_complex(xp: Namespace, real: Array, imag: Array) -> Array:
    """`real + 1j * imag` would turn an infinity into NaN, and lose the sign of a zero."""
    result = xp.empty(real.shape, xp.promote_types(real.dtype, "complex64"))
    result.real, result.imag = real, imag
    return result


def native(x: Array) -> Array:
    """The same values in a type that NumPy does arithmetic in."""
    return x.astype(_native_type(x.dtype), copy=False)


@cache
def _native_type(dtype: np.dtype) -> np.dtype:
    kind = kind_of(dtype)
    if kind == "f" and dtype.itemsize < 4:
        return np.dtype("float32")
    return np.dtype(f"{kind}{dtype.itemsize}") if kind in "iu" else dtype


def convert(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    """Floats round once, to nearest even. Integers wrap, but a float that is out of their range saturates."""
    if x.dtype == dtype:
        return x
    x, target = native(x), kind_of(dtype)
    if x.dtype.kind == "c" and target != "c":
        x = x.real
    if target in "iu":
        return from_bits(xp, _saturated(xp, x, dtype) if x.dtype.kind == "f" else x, dtype)
    if target == "f" and dtype.itemsize < 4:
        x = _float32_rounded_to_odd(xp, x)
    return x.astype(dtype)


def _saturated(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    """The specification leaves this open. As in XLA and the reference interpreter, NaN becomes zero."""
    limits, holder = iinfo(dtype), _native_type(dtype)
    low, high = int(limits.min), int(limits.max)
    above = x >= float(high + 1)  # A power of two is exact as a float; `high` need not be.
    inside = xp.where(above | xp.isnan(x), 0, xp.maximum(x, low)).astype(holder)
    return xp.where(above, holder.type(high), inside)


def _float32_rounded_to_odd(xp: Namespace, x: Array) -> Array:
    """ml_dtypes converts by way of float32. Setting the last bit where others were lost avoids false ties."""
    if x.dtype == "float32" or x.dtype.itemsize < 4:
        return x.astype("float32", copy=False)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        sticky = ((x >> 11) | ((x & 0x7FF) != 0)) << 11
        x = xp.where(xp.abs(x.astype("float64")) >= 2.0**53, sticky, x)
    x = x.astype("float64", copy=False)
    nearest = x.astype("float32")
    truncated = to_bits(nearest) - (xp.abs(nearest) > xp.abs(x))
    return from_bits(xp, truncated | ((nearest < x) | (nearest > x)), nearest.dtype)


def require_alike(*operands: Array, kinds: str = "biufc") -> None:
    """StableHLO neither broadcasts nor promotes. NumPy would do both, and so hide a broken program."""
    first = operands[0]
    for other in operands[1:]:
        if other.shape != first.shape or other.dtype != first.dtype:
            raise IrrunError(f"Its operands must be of one type, but are {type_of(first)} and {type_of(other)}.")
    if kind_of(first.dtype) not in kinds:
        raise IrrunError(f"It is not defined for elements of type {abbreviate(first.dtype.name)}.")


def elementwise(*ops: str, kinds: str, working: Callable[[Array], Array] | None = native) -> Callable[[_F], _F]:
    """Register a function of operands that are alike, and of one of `kinds`.

    It sees them as `working` makes them. A result of that type is converted back, and a real one of complex operands
    to the type of their parts.
    """

    def register(function: _F) -> _F:
        arity = function.__code__.co_argcount - 1

        @kernel(*ops, widen=False)
        def run(xp: Namespace, *operands: Array) -> Array:
            if len(operands) != arity:
                raise IrrunError(f"It takes {arity} operand(s), but has {len(operands)}.")
            require_alike(*operands, kinds=kinds)
            first = operands[0]
            result = xp.asarray(function(xp, *(map(working, operands) if working else operands)))
            if result.dtype == first.dtype or result.dtype.kind == "b":
                return result
            return convert(xp, result, first.dtype if result.dtype.kind == "c" else first.real.dtype)

        return function

    return register


def double(x: Array) -> Array:
    """NumPy's float32 functions are off by up to 4 ULP, by the processor. Its float64 ones round to the right value."""
    return x.astype("complex128" if x.dtype.kind == "c" else "float64", copy=False)


def unary(name: str, namespace: Callable[[Namespace], Any] = lambda xp: xp) -> Callable[[Namespace, Array], Array]:
    """The function that `xp`, or a library for it, has under this name."""
    return lambda xp, x: getattr(namespace(xp), name)(x)
