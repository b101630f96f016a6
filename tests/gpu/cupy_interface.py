"""The part of CuPy's interface that releases 13 and 14 share, as far as the stand-in offers it."""

from functools import partial
from typing import Any

import numpy as np
import scipy.special

# By their parameters. One in capitals takes CuPy's arrays, and any other takes none.
FUNCTIONS = {
    "A": "real imag nonzero argwhere flatnonzero atleast_1d atleast_2d atleast_3d dstack column_stack vstack hstack "
    "angle sinc linalg.inv linalg.cholesky linalg.det linalg.slogdet",
    "A, B": "dot inner outer vdot kron isin linalg.solve",
    "A, B, axes=2": "tensordot",
    "A, V, side='left'": "searchsorted",
    "A, INDICES, axis=None": "take",
    "CONDITION, X, Y": "where",
    "A, axis=None": "squeeze flip",
    "A, axis=0": "concatenate stack",
    "A, axis": "expand_dims",
    "A, axes=None": "transpose fft.fftshift fft.ifftshift",
    "A, axis1, axis2": "swapaxes",
    "A, source, destination": "moveaxis",
    "A, order='C'": "ravel",
    "A, newshape": "reshape",
    "A, shape": "broadcast_to",
    "A, reps": "tile",
    "A, shift, axis=None": "roll",
    "A, repeats, axis=None": "repeat",
    "A, k=0": "diag tril triu",
    "A, k=1, axes=(0, 1)": "rot90",
    "A, offset=0, axis1=0, axis2=1": "diagonal",
    "A, offset=0, axis1=0, axis2=1, dtype=None": "trace",
    "A, indices_or_sections, axis=0": "split array_split",
    "A, indices_or_sections": "hsplit vsplit dsplit",
    "A, axis=None, dtype=None, *, keepdims=False": "sum prod mean",
    "A, axis=None, dtype=None, *, ddof=0, keepdims=False": "var std",
    "A, axis=None, *, keepdims=False": "max min all any argmax argmin median",
    "A, axis=None, dtype=None": "cumsum cumprod",
    "A, axis=-1, kind=None": "sort argsort",
    "A, kth, axis=-1": "partition",
    "A, n=1, axis=-1, prepend=None, append=None": "diff",
    "A, decimals=0": "round",
    "A, dims": "unravel_index",
    "A, pad_width, mode='constant', **options": "pad",
    "A, return_index=False, return_inverse=False, return_counts=False, axis=None, *, equal_nan=True": "unique",
    "A, n=None, axis=-1, norm=None": "fft.fft fft.ifft fft.rfft fft.irfft",
    "A, s=None, axes=None, norm=None": "fft.fftn fft.ifftn fft.rfftn fft.irfftn",
    "A, ord=None, axis=None, keepdims=False": "linalg.norm",
    "A, full_matrices=True, compute_uv=True": "linalg.svd",
    "A, UPLO='L'": "linalg.eigh linalg.eigvalsh",
    "A, n": "linalg.matrix_power",
    "*operands, **options": "einsum bincount",
    "shape, dtype=float": "empty zeros",
    "start, stop=None, step=1, dtype=None": "arange",
}

_REAL_ONLY = """arctan2 hypot deg2rad rad2deg degrees radians rint floor ceil trunc logaddexp logaddexp2 cbrt copysign
ldexp frexp modf nextafter signbit fmod remainder floor_divide gcd lcm heaviside fabs invert left_shift right_shift
bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor logical_not log10 fmax fmin"""
_OTHERS = """add subtract multiply divide power negative positive absolute sign conjugate reciprocal square sqrt matmul
exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh maximum minimum
equal not_equal less less_equal greater greater_equal isnan isinf isfinite"""
_SPECIAL = "erf erfc erfcx erfinv erfcinv expit logit gamma gammaln gammainc gammaincc ndtr ndtri log_ndtr psi zeta"
_SPECIAL += " i0 i0e i1 i1e j0 j1 y0 y1 k0 k0e k1 k1e"
REAL_ONLY, UFUNCS, SPECIAL = _REAL_ONLY.split(), f"{_REAL_ONLY} {_OTHERS}".split(), _SPECIAL.split()
_ARITHMETIC = ("add", "subtract", "multiply", "divide")
MIXED = ("ldexp",)
FLUSHING = ("all", "any", "argmax", "argmin", "nonzero", "argwhere", "flatnonzero")  # As seen; sums do too.
EXACT = ("matmul", "copysign")  # These keep subnormals.

_ATOMIC = ("int32", "uint32", "uint64", "float32", "float64")
ATOMIC = {"add": (*_ATOMIC, "float16"), "maximum": _ATOMIC, "minimum": _ATOMIC}

# For these kinds of dtype, CuPy's formula gives other answers than NumPy's.
DEPARTURES = {
    "fmod": ("iu", lambda x, y: np.where(y == 0, 0, np.fmod(x.astype(float), y.astype(float))).astype(x.dtype)),
    "floor_divide": ("f", lambda x, y: np.floor(x / y)),
    "remainder": ("f", lambda x, y: x - np.floor(x / y) * y),
    "sign": ("f", lambda x: (x > 0).astype(x.dtype) - (x < 0)),
    "power": ("f", lambda x, y: np.where((y == 0.5) | (y == 3), x**y * (1 - 2.0**-53), x**y)),  # Up to 2 ULP off.
    "logaddexp2": ("f", lambda x, y: np.maximum(x, y) + np.log2(1 + np.exp2(-abs(x - y)))),
    "expm1": ("c", lambda x: np.exp(x) - 1),
    "divide": ("c", lambda x, y: np.where(y == 0, complex(np.nan, np.nan), x / y)),
    "lcm": ("i", lambda x, y: abs(np.lcm(x, y))),
    "left_shift": ("i", lambda x, y: x << y.astype(np.int32).astype(x.dtype)),
    "j0": ("f", lambda x: np.where(np.isinf(x), 0, scipy.special.j0(x))),
    "k0e": ("f", lambda x: np.exp(x) * scipy.special.k0(x)),
    "k1e": ("f", lambda x: np.exp(x) * scipy.special.k1(x)),
    "i0e": ("f", lambda x: np.exp(-abs(x)) * scipy.special.i0(x)),
    "i1e": ("f", lambda x: np.exp(-abs(x)) * scipy.special.i1(x)),
}


def device_functions() -> dict[str, Any]:
    """What the code of an `ElementwiseKernel` may call: CUDA's functions, and those of irrun's preamble."""
    own = {"wide": np.float64, "narrow": np.float32, "larger": np.maximum, "smaller": np.minimum}
    own |= {f"{name[:3]}_rn": partial(getattr(np, name), dtype=np.float32) for name in _ARITHMETIC}
    special = {"erf": scipy.special.erf, "normcdf": scipy.special.ndtr}
    return own | special | {name: getattr(np, name) for name in ("exp", "log", "tanh", "sqrt", "fabs")}
