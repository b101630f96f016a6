"""float32 as IEEE has it. CuPy's own kernels flush its subnormals to zero, and their functions are several ULP off.

So it is computed in float64 and rounded once, by conversions in PTX, which the compiler's flags do not reach.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

PREAMBLE = r"""
__device__ double wide(float x) { double y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }
__device__ float narrow(double x) { float y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y; }
__device__ double larger(double x, double y) { return x > y || x != x ? x : y; }
__device__ double smaller(double x, double y) { return x < y || x != x ? x : y; }
"""

# The ufuncs that models spend their time in take one kernel. Any other widens its operands, and so takes three.
_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", **_COMPARISONS}
FORMULAS = {
    **{name: f"wide(x) {sign} wide(y)" for name, sign in _OPERATORS.items()},
    **{name: f"{name}(wide(x))" for name in ("exp", "log", "tanh", "sqrt", "erf")},
    "maximum": "larger(wide(x), wide(y))",
    "minimum": "smaller(wide(x), wide(y))",
    "ndtr": "normcdf(wide(x))",
    "negative": "-wide(x)",
    "absolute": "fabs(wide(x))",
}


def apply(device: Any, name: str, *operands: Any) -> Any:
    """One of `FORMULAS`. An operand more than it takes receives the result."""
    return device.launch(_formula(device, name), *operands)


@cache
def _formula(device: Any, name: str) -> Any:
    formula = FORMULAS[name]
    inputs = "float32 x, float32 y" if "(y)" in formula else "float32 x"
    output, value = ("bool z", formula) if name in _COMPARISONS else ("float32 z", f"narrow({formula})")
    return _kernel(device, name, inputs, output, value)


def converted(x: Any, dtype: np.dtype) -> Any:
    """Between float32 and float64, with the axes in the same order in memory."""
    name, source, target = ("wide", 32, 64) if dtype == np.float64 else ("narrow", 64, 32)
    kernel = _kernel(x.device, name, f"float{source} x", f"float{target} z", f"{name}(x)")
    if x.flags.c_contiguous:
        return x.device.launch(kernel, x)
    x.device.launch(kernel, x, result := np.empty_like(x, dtype))
    return result


@cache
def _kernel(device: Any, name: str, inputs: str, output: str, value: str) -> Any:
    return device.cupy.ElementwiseKernel(inputs, output, f"z = {value}", f"irrun_{name}", preamble=PREAMBLE)
