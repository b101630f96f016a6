"""NumPy's and SciPy's ufuncs on a GPU. NumPy picks the dtypes: CuPy 13 would promote by the value of a scalar."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.storage import DeviceTensor, NeedsHost
from . import indexing, single
from .casts import FLOAT32, FLOAT64, computed_as

_WEAK = (int, float, complex)
_IN_PLACE = (np.add, np.subtract, np.multiply, np.divide)
_NEVER_WIDENED = ("matmul", "nextafter", "isnan", "isinf", "isfinite", "signbit", "copysign")
_REDUCTIONS: dict[str, Callable[..., Any]] = {"add": np.sum, "multiply": np.prod, "maximum": np.max, "minimum": np.min}
_ON_BOOLEANS = {"logical_and": "minimum", "bitwise_and": "minimum", "logical_or": "maximum", "bitwise_or": "maximum"}
_ASSOCIATIVE = (*_REDUCTIONS, *_ON_BOOLEANS, "logical_xor", "bitwise_xor", "fmax", "fmin", "logaddexp")


def apply(device: Any, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    is_usual = method == "__call__" and not options
    if is_usual and ufunc.__name__ in single.FORMULAS and (operands := single.operands_of(inputs)):
        if not out:
            return single.apply(device, ufunc.__name__, *operands)
        if ufunc in _IN_PLACE and out[0] is operands[0] and not _shares(operands[1], out[0]):
            single.apply(device, ufunc.__name__, *operands, out[0])
            return out[0]
    if (
        is_usual
        and not out
        and ufunc is np.matmul
        and all(isinstance(x, DeviceTensor) and x.dtype == FLOAT32 for x in inputs)
    ):
        return device.matmul(*inputs)
    if method not in _METHODS or "where" in options or (out and not isinstance(out[0], DeviceTensor)):
        raise NeedsHost(f"CuPy has no such form of {ufunc.__name__}.")
    if out and method == "__call__":
        return _call(device, ufunc, *inputs, out=out[0], **options)
    result = _METHODS[method](device, ufunc, *inputs, **options)
    if out:
        out[0][...] = result
    return out[0] if out else result


def _call(device: Any, ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None) -> Any:
    given: list[Any] = [x if type(x) in _WEAK or hasattr(x, "dtype") else np.asarray(x) for x in inputs]
    kinds: list[Any] = [type(x) if type(x) in _WEAK else x.dtype for x in given]
    dtypes = _resolved(ufunc, dtype, *kinds)
    operands = [_operand(device, x, each) for x, each in zip(given, dtypes, strict=False)]
    name, kind = ufunc.__name__, operands[0].dtype.kind
    if len({x.dtype for x in operands}) > 1 and name != "ldexp":
        raise NeedsHost(f"CuPy's {name} would bring {dtypes[0]} and {dtypes[1]} to one dtype.")
    if name == "nextafter" and operands[0].dtype != dtypes[0]:
        raise NeedsHost(f"A step of {dtypes[0]} cannot be taken in float32.")
    if not any(isinstance(x, DeviceTensor) for x in operands):
        operands[0] = device.tensor(operands[0])
    is_single = operands[0].dtype == FLOAT32 and name not in _NEVER_WIDENED
    fits = out is not None and name != "matmul" and out.dtype == dtypes[-1] == computed_as(out.dtype)
    if name == "power" and kind == "f" and not isinstance(operands[1], DeviceTensor) and operands[1] in _POWERS:
        result = _POWERS[operands[1]](operands[0])
    elif is_single and name in single.FORMULAS:
        if fits and not any(x is not out and _shares(x, out) for x in operands):
            single.apply(device, name, *operands, out)
            return out
        result = single.apply(device, name, *operands)
    elif is_single and name != "floor_divide":  # Whose quotient NumPy rounds in float32.
        result = ufunc(*(x.astype(FLOAT64) if x.dtype == FLOAT32 else x for x in operands))
    elif kind in _REPLACED.get(name, ("",))[0]:
        result = _REPLACED[name][1](*map(device.tensor, operands))
    elif fits:
        device.call(_counterpart(device, ufunc), *operands, out=out)
        return out
    else:
        result = device.call(_counterpart(device, ufunc), *operands)
    if ufunc.nout > 1:
        return tuple(x.astype(each, copy=False) for x, each in zip(result, dtypes[ufunc.nin :], strict=True))
    result = result.astype(dtypes[-1], copy=False)
    if out is not None:
        out[...] = result
    return result if out is None else out


def _shares(x: Any, out: Any) -> bool:
    return isinstance(x, storage.Tensor) and storage.root(x) is storage.root(out)


@cache
def _resolved(ufunc: np.ufunc, dtype: Any, *dtypes: Any) -> tuple[np.dtype, ...]:
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    return ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout), signature=signature)


def _operand(device: Any, x: Any, dtype: np.dtype) -> Any:
    if isinstance(x, DeviceTensor) or np.ndim(x):
        return device.tensor(x, dtype).astype(computed_as(dtype), copy=False)
    return np.asarray(x, dtype).astype(computed_as(dtype))[()]


@cache
def _counterpart(device: Any, ufunc: np.ufunc) -> Any:
    name = ufunc.__name__
    return name if getattr(np, name, None) is ufunc else _special(device, name)


def _special(device: Any, name: str) -> Any:
    special = importlib.import_module(f"{device.cupyx.__name__}.scipy.special")
    if not hasattr(special, name := name.removeprefix("_")):
        raise NeedsHost(f"CuPy lacks the special function {name}.")
    return getattr(special, name)


def _integer_fmod(x: Any, y: Any) -> Any:
    rest = np.remainder(x, y)
    return np.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _remainder(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    return np.where(rest == 0, np.copysign(rest, y), np.where((rest < 0) != (y < 0), rest + y, rest))


def _floor_divide(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    quotient = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0)))
    whole = np.floor(quotient)
    whole = np.where(quotient == 0, np.copysign(quotient, x / y), whole + (quotient - whole > 0.5))
    return np.where(y == 0, x / y, whole)


def _sign(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise NeedsHost("CuPy's releases disagree on the sign of a complex number.")
    return np.where(np.isnan(x), x, (x > 0).astype(x.dtype) - (x < 0))


def _bitwise_count(x: Any) -> Any:
    bits = abs(x).view(f"u{x.itemsize}")
    return sum(((bits >> place) & 1).astype(np.uint8) for place in range(8 * x.itemsize))


def _power(x: Any, y: Any) -> Any:
    result = x.device.call("power", x, y)
    return np.where((x == np.rint(x)) & (y == np.rint(y)) & (y >= 0), np.rint(result), result)


def _next_after(x: Any, y: Any) -> Any:
    bits = x.view(f"i{x.itemsize}")
    moved = np.where((x < y) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    moved = np.where(x == 0, np.copysign(np.finfo(x.dtype).smallest_subnormal, y), moved)
    return np.where(np.isnan(x) | np.isnan(y), x + y, np.where(x == y, y, moved))


def _scaled_bessel(name: str, x: Any) -> Any:
    """Far out, Hankel's expansion."""
    size, series, order, is_first_kind = abs(x), 1.0, int(name[1]), name[0] == "i"
    for k in range(6, 0, -1):
        term = (4 * order**2 - (2 * k - 1) ** 2) / (8 * k)
        series = 1 + (-term if is_first_kind else term) / size * series
    far = series * math.sqrt(0.5 / math.pi if is_first_kind else math.pi / 2) / np.sqrt(size)
    near = x.device.call(_special(x.device, name), x)
    return np.where((size if is_first_kind else x) < 500, near, np.copysign(far, x) if name == "i1e" else far)


def _bessel(name: str, x: Any) -> Any:
    return np.where(np.isinf(x), np.nan, x.device.call(_special(x.device, name), x))


def _logaddexp2(x: Any, y: Any) -> Any:
    return np.where(x == y, x + 1, np.maximum(x, y) + np.log1p(np.exp2(-abs(x - y))) / math.log(2))


def _lcm(x: Any, y: Any) -> Any:
    a, b = (abs(each).view(f"u{each.itemsize}") for each in (x, y))
    return (a // np.maximum(np.gcd(a, b), 1) * b).view(x.dtype)


def _shift(name: str, x: Any, count: Any) -> Any:
    limited = count if count.itemsize < 8 else np.minimum(count.view(np.uint64), 64).view(count.dtype)
    return x.device.call(name, x, limited)


def _ldexp(x: Any, exponent: Any) -> Any:
    return x.device.call("ldexp", x, np.clip(exponent, -(1 << 16), 1 << 16))


def _complex(real: Any, imag: Any, dtype: np.dtype) -> Any:
    result = np.empty_like(real, dtype)
    result.real, result.imag = real, imag
    return result


def _complex_divide(x: Any, y: Any) -> Any:
    return np.where(y == 0, _complex(x.real / 0.0, x.imag / 0.0, x.dtype), x.device.call("divide", x, y))


def _complex_expm1(x: Any) -> Any:
    real = np.expm1(x.real) * np.cos(x.imag) - 2 * np.sin(x.imag / 2) ** 2
    return _complex(real, np.exp(x.real) * np.sin(x.imag), x.dtype)


def _complex_log2(x: Any) -> Any:
    natural = np.log(x)
    return _complex(natural.real / math.log(2), natural.imag / math.log(2), x.dtype)


# As in NumPy, where the exponent is a number.
_POWERS: dict[float, Callable[[Any], Any]] = {-1: lambda x: 1 / x, 0.5: np.sqrt, 2: lambda x: x * x}

# By the kinds of dtype for which CuPy's own gives other answers than NumPy's, or is missing.
_REPLACED: dict[str, tuple[str, Callable[..., Any]]] = {
    "fmod": ("iu", _integer_fmod),  # It goes through float64.
    "remainder": ("f", _remainder),  # These two round the quotient first.
    "floor_divide": ("f", _floor_divide),
    "sign": ("fc", _sign),  # Zero for a NaN.
    "power": ("f", _power),  # Just short of a whole number, which a conversion then truncates.
    "nextafter": ("f", _next_after),  # It flushes subnormals.
    # These overflow before they scale.
    **{name: ("f", partial(_scaled_bessel, name)) for name in ("i0e", "i1e", "k0e", "k1e")},
    **{name: ("f", partial(_bessel, name)) for name in ("i0", "i1", "j0", "j1", "y0", "y1")},  # A limit at infinity.
    "logaddexp2": ("f", _logaddexp2),  # These two cancel.
    "expm1": ("c", _complex_expm1),
    "divide": ("c", _complex_divide),  # NaN at zero, in these two.
    "log2": ("c", _complex_log2),
    "lcm": ("i", _lcm),  # Another sign on overflow.
    "ldexp": ("f", _ldexp),  # These read only 32 bits of the count.
    **{name: ("iu", partial(_shift, name)) for name in ("left_shift", "right_shift")},
    "bitwise_count": ("iu", _bitwise_count),
    **dict.fromkeys(("floor", "ceil", "trunc"), ("biu", lambda x: x.copy())),  # These go through floats.
}


def _reduce(
    device: Any, ufunc: Any, x: Any, axis: Any = 0, dtype: Any = None, keepdims: bool = False, **initial: Any
) -> Any:
    name = ufunc.__name__
    if name in ("add", "multiply"):
        return _REDUCTIONS[name](x, axis, dtype, keepdims=keepdims, **initial)
    x = device.tensor(x, bool if name.startswith("logical") else dtype)
    if name in _ON_BOOLEANS and x.dtype == bool:
        name, initial = _ON_BOOLEANS[name], initial or {"initial": bool(ufunc.identity)}
    if name not in _REDUCTIONS:
        raise NeedsHost(f"CuPy cannot reduce with {name}.")
    return _REDUCTIONS[name](x, axis, keepdims=keepdims, **initial)


def _accumulate(device: Any, ufunc: np.ufunc, x: Any, axis: int = 0, dtype: Any = None) -> Any:
    """CuPy scans only sums and products. Each pass here doubles the length that an element covers."""
    if ufunc in (np.add, np.multiply):
        return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis, dtype)
    if ufunc.__name__ not in _ASSOCIATIVE:
        raise NeedsHost(f"CuPy cannot scan with {ufunc.__name__}.")
    result = device.tensor(x, dtype).copy()
    lines, reach = np.moveaxis(result, axis, 0), 1
    while reach < len(lines):
        lines[reach:] = ufunc(lines[:-reach], lines[reach:])
        reach *= 2
    return result


_METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "at": indexing.combine_at,
}
