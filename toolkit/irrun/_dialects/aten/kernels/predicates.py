"""Comparisons, logic, bit operations and selection."""

from __future__ import annotations

import math
from typing import Any

from ...maths import arithmetic
from ...registry import Array, Namespace, kernel
from .elementwise import elementwise, overloads, same_as
from .promotion import BOOL, cast, promote

for _names, _function in {
    "eq": "equal",
    "ne not_equal": "not_equal",
    "lt less": "less",
    "le less_equal": "less_equal",
    "gt greater": "greater",
    "ge greater_equal": "greater_equal",
}.items():
    elementwise(*overloads(_names, "Tensor Scalar"))(same_as(_function))

for _name in ("and", "or", "xor"):
    elementwise(*overloads(f"logical_{_name}"))(same_as(f"logical_{_name}"))
    elementwise(
        *overloads(f"bitwise_{_name}", "Tensor Scalar Scalar_Tensor"), *overloads(f"__{_name}__", "Tensor Scalar")
    )(same_as(f"bitwise_{_name}"))

for _name in ("logical_not", "isnan", "isinf", "isfinite", "signbit"):
    elementwise(*overloads(_name))(same_as(_name))

for _name, _shift in {"left": arithmetic.shift_left, "right": arithmetic.shift_right}.items():
    elementwise(
        *overloads(f"bitwise_{_name}_shift", "Tensor Tensor_Scalar Scalar_Tensor"),
        *overloads(f"__{_name[0]}shift__", "Tensor Scalar"),
    )(_shift)

elementwise("aten.bitwise_not.default")(same_as("invert"))
elementwise("aten.isposinf.default")(lambda xp, x: x == math.inf)
elementwise("aten.isneginf.default")(lambda xp, x: x == -math.inf)
elementwise("aten.isreal.default")(lambda xp, x: x.imag == 0)


@kernel(*overloads("where", "self ScalarSelf ScalarOther Scalar"), widen=False)
def where(xp: Namespace, condition: Array, x: Any, other: Any) -> Array:
    return xp.where(cast(xp, condition, BOOL), *promote(xp, x, other))
