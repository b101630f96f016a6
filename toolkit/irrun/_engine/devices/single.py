"""float32 as IEEE has it. CuPy's own kernels flush its subnormals to zero, and their functions are several ULP off.

So its arithmetic is written in PTX, which the compiler's flags do not reach, and all else is computed in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._graph.storage import DeviceTensor

PREAMBLE = r"""
__device__ double wide(float x) { double z; asm("cvt.f64.f32 %0, %1;" : "=d"(z) : "f"(x)); return z; }
__device__ float narrow(double x) { float z; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(z) : "d"(x)); return z; }
__device__ double larger(double x, double y) { return x > y || x != x ? x : y; }
__device__ double smaller(double x, double y) { return x < y || x != x ? x : y; }
#define ROUNDED(op) __device__ float op##_rn(float x, float y) { \
    float z; asm(#op ".rn.f32 %0, %1, %2;" : "=f"(z) : "f"(x), "f"(y)); return z; }
ROUNDED(add) ROUNDED(sub) ROUNDED(mul) ROUNDED(div)
"""

# The ufuncs that models spend their time in take one kernel. Any other widens its operands, and so takes three.
_SIGNS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
FORMULAS = {
    **{name: f"{name[:3]}_rn({{}}, {{}})" for name in ("add", "subtract", "multiply", "divide")},
    **{name: f"wide({{}}) {sign} wide({{}})" for name, sign in _SIGNS.items()},
    **{name: f"narrow({name}(wide({{}})))" for name in ("exp", "log", "tanh", "sqrt", "erf")},
    "maximum": "narrow(larger(wide({}), wide({})))",
    "minimum": "narrow(smaller(wide({}), wide({})))",
    "ndtr": "narrow(normcdf(wide({})))",
    "negative": "narrow(-wide({}))",
    "absolute": "narrow(fabs(wide({})))",
}
_FLOAT32 = np.dtype(np.float32)


def operands_of(values: Sequence[Any]) -> list[Any] | None:
    """If each is a GPU's tensor of float32 or a number of Python's, as a kernel takes them."""
    operands = []
    for x in values:
        if type(x) is float or type(x) is int:
            x = np.float32(x)
        elif not isinstance(x, DeviceTensor) or x.dtype != _FLOAT32:
            return None
        operands.append(x)
    return operands


def apply(device: Any, name: str, *operands: Any) -> Any:
    """One of `FORMULAS`. An operand more than it takes receives the result."""
    return device.launch(_formula(device, name), *operands)


@cache
def _formula(device: Any, name: str) -> Any:
    inputs = "float32 x, float32 y" if FORMULAS[name].count("{}") == 2 else "float32 x"
    return _kernel(device, name, inputs, "bool z" if name in _SIGNS else "float32 z", FORMULAS[name].format("x", "y"))


class _Code(NDArrayOperatorsMixin):
    """Stands for an operand, and writes down what is done to it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None) -> _Code:
        texts = (x.text if isinstance(x, _Code) else repr(float(np.float32(x))) for x in inputs)
        return _Code(FORMULAS[ufunc.__name__].format(*texts))


def fused(xp: Any, function: Callable[..., Any], values: Sequence[Any]) -> Any:
    """See `registry.fusible`."""
    operands = operands_of([x for x in values if x is not None])
    if operands is None:
        return function(xp, *values)
    return xp.device.launch(_fused(xp.device, function, tuple([x is None for x in values])), *operands)


@cache
def _fused(device: Any, function: Callable[..., Any], absent: tuple[bool, ...]) -> Any:
    codes = [None if each else _Code(f"x{index}") for index, each in enumerate(absent)]
    inputs = ", ".join(f"float32 {code.text}" for code in codes if code is not None)
    return _kernel(device, function.__name__, inputs, "float32 z", function(np, *codes).text)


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
