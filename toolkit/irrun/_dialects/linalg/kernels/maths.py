"""The `math` and `complex` dialects. Most of their ops are StableHLO's or CHLO's under other names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.types import Type, finfo
from ...registry import KERNELS, Array, Namespace, kernel
from ...stablehlo import kernels as _registered  # noqa: F401
from ...stablehlo.kernels.constraints import element_type
from ...stablehlo.kernels.elements import convert, double, elementwise, from_bits, native, to_bits

_ALIKE = """
    exp=exponential expm1=exponential_minus_one log log1p=log_plus_one sqrt rsqrt sin=sine cos=cosine tan tanh atan2
"""
_MATH = """
    absf=abs absi=abs ceil floor round=round_nearest_afz roundeven=round_nearest_even cbrt powf=power ipowi=power
    sinh cosh asin acos atan asinh acosh atanh erf erfc ctpop=popcnt ctlz=count_leading_zeros isinf=is_inf
    isfinite=is_finite
"""
_COMPLEX = "create=complex re=real im=imag add sub=subtract mul=multiply div=divide neg=negate abs conj pow=power sign"


def same_as(prefix: str, table: str) -> None:
    """Give ops the kernels of StableHLO or CHLO. A word is `own=theirs`, or a name that both have."""
    for own, _, theirs in (word.partition("=") for word in table.split()):
        name = theirs or own
        KERNELS[f"{prefix}{own}"] = KERNELS.get(f"stablehlo.{name}") or KERNELS[f"chlo.{name}"]


same_as("math.", _ALIKE + _MATH)
same_as("complex.", _ALIKE + _COMPLEX)

for _name in ("exp2", "log2", "log10", "trunc", "isnan"):
    elementwise(f"math.{_name}", kinds="f", working=double)(lambda xp, x, *, name=_name: getattr(xp, name)(x))
elementwise("math.copysign", kinds="f")(lambda xp, x, sign: xp.copysign(x, sign))
elementwise("math.fma", kinds="f", working=double)(lambda xp, x, y, z: x * y + z)
elementwise("math.clampf", kinds="f")(lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high))
elementwise("complex.angle", kinds="c", working=double)(lambda xp, x: xp.angle(x))
elementwise("complex.eq", kinds="c")(lambda xp, x, y: x == y)
elementwise("complex.neq", kinds="c")(lambda xp, x, y: x != y)


@kernel("math.fpowi", widen=False)
def fpowi(xp: Namespace, base: Array, exponent: Array) -> Array:
    return convert(xp, xp.asarray(double(base) ** native(exponent)), base.dtype)


@kernel("math.isnormal", widen=False)
def isnormal(xp: Namespace, x: Array) -> Array:
    return xp.asarray(xp.isfinite(native(x)) & (xp.abs(native(x)) >= float(finfo(x.dtype).smallest_normal)))


@kernel("math.cttz", widen=False)
def cttz(xp: Namespace, x: Array) -> Array:
    bits = to_bits(x)
    return KERNELS["stablehlo.popcnt"].function(xp, from_bits(xp, xp.asarray(~bits & (bits - 1)), x.dtype))


@kernel("complex.constant", widen=False)
def constant(xp: Namespace, *, result_type: Type, list: Sequence[Any] = (), value: Sequence[Any] = ()) -> Array:
    return np.asarray(complex(*(list or value)), element_type(result_type))
