"""NumPy's functions on a GPU. One that is not listed here sends its op to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..._graph.storage import DeviceTensor, NeedsHost
from ..._graph.types import is_narrow
from . import indexing
from .casts import FLOAT32, FLOAT64, computed_as

# These only move the elements of their first argument, so they serve every dtype.
_MOVES = """reshape transpose swapaxes moveaxis squeeze expand_dims broadcast_to flip roll rot90 tile repeat diagonal
diag tril triu split array_split hsplit vsplit dsplit atleast_1d atleast_2d atleast_3d fft.fftshift fft.ifftshift"""
_JOINS = "concatenate stack vstack hstack dstack column_stack"
_COMPUTES = """mean var std cumsum cumprod trace diff round sort partition median bincount angle sinc unravel_index
fft.fft fft.ifft fft.rfft fft.irfft fft.fftn fft.ifftn fft.rfftn fft.irfftn linalg.norm linalg.det linalg.slogdet"""
# These give positions or truths, which a subnormal that is taken as zero would change outright.
_DECISIONS = ("all", "any", "argmax", "argmin", "nonzero", "argwhere", "flatnonzero", "argsort", "searchsorted", "isin")
_PAIRS = "tensordot dot inner outer vdot kron"
_SOLVERS = "linalg.inv linalg.cholesky linalg.svd linalg.eigh linalg.eigvalsh linalg.matrix_power"
_SEQUENCES, _TENSORS = (tuple, list, range), (np.ndarray, np.generic, DeviceTensor)


def apply(device: Any, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name not in _FUNCTIONS:
        raise NeedsHost(f"numpy.{name} has no counterpart on a GPU.")
    return _FUNCTIONS[name](device, *args, **kwargs)


def plain(value: Any) -> Any:
    """Sizes, axes and counts as Python numbers."""
    if isinstance(value, _SEQUENCES):
        return tuple([each if type(each) is int else plain(each) for each in value])
    return plain(value.tolist()) if isinstance(value, _TENSORS) else value


def moved(name: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    return x.device.call(name, x, *plain(args), gives=x.dtype, **{key: plain(each) for key, each in kwargs.items()})


def _move(name: str, device: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    if name.startswith("atleast") and args:
        return tuple(moved(name, device.tensor(each)) for each in (x, *args))
    return moved(name, device.tensor(x), *args, **kwargs)


def _pad(device: Any, array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    """Where a pad is longer than its axis, CuPy goes on to mirror or repeat the padding too, and NumPy does not."""
    if mode not in ("reflect", "symmetric", "wrap"):
        return _compute("pad", device, array, pad_width, mode, **options)
    if options:
        raise NeedsHost(f"CuPy's pad differs from NumPy's in the mode {mode}.")
    for axis, widths in enumerate(np.broadcast_to(plain(pad_width), (array.ndim, 2))):
        array = indexing.take(device, array, np.pad(np.arange(array.shape[axis]), widths, mode), axis)
    return array


def _result_type(device: Any, *values: Any) -> np.dtype:
    return np.result_type(*(each.dtype if isinstance(each, DeviceTensor) else each for each in values))


def _alike(device: Any, values: Any) -> list[Any]:
    values = [device.tensor(each) if isinstance(each, tuple | list) else each for each in values]
    dtype = _result_type(device, *values)
    return [device.tensor(each, dtype) for each in values]


def _join(name: str, device: Any, arrays: Any, *args: Any, **kwargs: Any) -> Any:
    arrays = _alike(device, map(device.tensor, arrays))
    return device.call(name, arrays, *plain(args), gives=arrays[0].dtype, **kwargs)


def _compute(name: str, device: Any, *args: Any, **kwargs: Any) -> Any:
    """Narrow floats are widened, and the result is rounded once."""
    args = tuple(device.tensor(each) if isinstance(each, np.ndarray) else each for each in args)
    first = next(each for each in args if isinstance(each, DeviceTensor))
    result = device.call(name, *map(_widened, args), **kwargs)
    is_rounded = is_narrow(first.dtype) and getattr(result, "dtype", None) == FLOAT32 and not kwargs.get("dtype")
    return result.astype(first.dtype) if is_rounded else result


def _widened(value: Any) -> Any:
    return value.astype(computed_as(value.dtype), copy=False) if isinstance(value, DeviceTensor) else value


def _pair(name: str, device: Any, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    return _compute(name, device, *_alike(device, map(device.tensor, (a, b))), *args, **kwargs)


def _decide(name: str, device: Any, a: Any, *args: Any, **kwargs: Any) -> Any:
    given = [a]
    if name in ("searchsorted", "isin"):
        given, args = _alike(device, map(device.tensor, (a, args[0]))), args[1:]
    wide = (x.astype(FLOAT64) if computed_as(x.dtype) == FLOAT32 else x for x in given)
    return _compute(name, device, *wide, *args, **kwargs)


def _solver(name: str, device: Any, *args: Any, **kwargs: Any) -> Any:
    with device.cupyx.errstate(linalg="raise"):  # Else a singular matrix gives garbage, where NumPy raises.
        return _compute(name, device, *args, **kwargs)


def _solve(device: Any, a: Any, b: Any) -> Any:
    """CuPy's does not broadcast."""
    a, b = _alike(device, map(device.tensor, (a, b)))
    if b.ndim == 1:
        return _solve(device, a, b[:, None])[..., 0]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _solver("linalg.solve", device, *(np.broadcast_to(x, (*batch, *x.shape[-2:])).copy() for x in (a, b)))


def _einsum(device: Any, *args: Any, optimize: Any = False) -> Any:
    tensors = [each for each in args if isinstance(each, np.ndarray | DeviceTensor)]
    dtype = _result_type(device, *tensors)
    if len(tensors) == 1 and is_narrow(dtype) and (view := device.call("einsum", *args, gives=dtype)).base is not None:
        return view  # It summed nothing, and widening would have made a copy.
    given = (device.tensor(each, dtype) if isinstance(each, np.ndarray | DeviceTensor) else each for each in args)
    return _compute("einsum", device, *given, optimize=bool(optimize))


def _total(
    name: str, device: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None
) -> Any:
    x, wanted = _widened(a), _summed_as(a.dtype, dtype)
    if not np.can_cast(x.dtype, wanted):
        x = _widened(x.astype(wanted))
    result = device.call(name, x, plain(axis), computed_as(wanted), keepdims=keepdims)
    if initial is not None:
        result = (np.add if name == "sum" else np.multiply)(result, device.tensor(initial, wanted))
    return result.astype(wanted, copy=False)


@cache
def _summed_as(given: np.dtype, dtype: Any) -> np.dtype:
    return np.sum(np.empty(0, given), dtype=dtype).dtype


def _extreme(name: str, device: Any, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    if initial is not None and not a.size:
        return device.xp.full(np.empty(a.shape, bool).any(axis, keepdims=keepdims).shape, initial, a.dtype)
    result = _compute(name, device, a, plain(axis), keepdims=keepdims)
    if initial is None:
        return result
    return (np.maximum if name == "max" else np.minimum)(result, device.tensor(initial, a.dtype))


def _where(device: Any, condition: Any, x: Any, y: Any) -> Any:
    x, y = _alike(device, (x, y))
    return device.call("where", device.tensor(condition, bool), x, y, gives=x.dtype)


def _clip(device: Any, a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    """CuPy's ignores a bound that is NaN."""
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def _nan_to_num(device: Any, x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        raise NeedsHost(f"numpy.nan_to_num of {x.dtype.name} has no counterpart on a GPU.")
    largest = float(np.finfo(x.dtype).max)
    x = np.where(x == np.inf, largest if posinf is None else posinf, x)
    return np.where(np.isnan(x), nan, np.where(x == -np.inf, -largest if neginf is None else neginf, x))


def _empty_like(device: Any, a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    dtype = a.dtype if dtype is None else dtype
    if shape is not None:
        return device.xp.empty(shape, dtype)
    order = sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))
    return device.xp.empty([a.shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def _full_like(device: Any, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    result = _empty_like(device, a, dtype, shape=shape)
    result[...] = fill_value
    return result


def _broadcast_arrays(device: Any, *arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(moved("broadcast_to", device.tensor(each), shape) for each in arrays)


def _meshgrid(device: Any, *vectors: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    rank = len(vectors)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    shapes = ([-1 if each == axis else 1 for each in range(rank)] for axis in axes)
    lines = tuple(x.reshape(shape) for x, shape in zip(vectors, shapes, strict=True))
    grids = lines if sparse else _broadcast_arrays(device, *lines)
    return tuple(grid.copy() for grid in grids) if copy else grids


def _lexsort(device: Any, keys: Any, axis: int = -1) -> Any:
    """CuPy's takes only vectors, all of one dtype."""
    first, *others = map(device.tensor, keys)
    order = np.argsort(first, axis, kind="stable")
    for key in others:
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(key, order, axis), axis, kind="stable"), axis)
    return order


def _unique(device: Any, ar: Any, *args: Any, **options: Any) -> Any:
    if options.get("axis") is not None or ar.ndim != 1 or is_narrow(ar.dtype):
        raise NeedsHost("CuPy's unique agrees with NumPy's only on vectors.")
    return _compute("unique", device, ar, *args, **options)


def _fill_diagonal(device: Any, a: Any, val: Any, wrap: bool = False) -> None:
    places = np.zeros(a.shape, bool)
    np.fill_diagonal(places, True, wrap)
    a[places] = val


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_move, name) for name in _MOVES.split()},
    **{name: partial(_join, name) for name in _JOINS.split()},
    **{name: partial(_compute, name) for name in _COMPUTES.split()},
    **{name: partial(_decide, name) for name in _DECISIONS},
    **{name: partial(_pair, name) for name in _PAIRS.split()},
    **{name: partial(_solver, name) for name in _SOLVERS.split()},
    **{name: partial(_total, name) for name in ("sum", "prod")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: getattr(indexing, name) for name in ("take", "take_along_axis", "put_along_axis", "compress")},
    "linalg.solve": _solve,
    "einsum": _einsum,
    "where": _where,
    "pad": _pad,
    "clip": _clip,
    "nan_to_num": _nan_to_num,
    "meshgrid": _meshgrid,
    "lexsort": _lexsort,
    "unique": _unique,
    "fill_diagonal": _fill_diagonal,
    "broadcast_arrays": _broadcast_arrays,
    "result_type": _result_type,
    "empty_like": _empty_like,
    "full_like": _full_like,
    "zeros_like": lambda device, a, *args, **kwargs: _full_like(device, a, 0, *args, **kwargs),
    "ones_like": lambda device, a, *args, **kwargs: _full_like(device, a, 1, *args, **kwargs),
    "append": lambda device, a, b, axis=None: _join("concatenate", device, (a, b), axis),
    "count_nonzero": lambda device, a: int((a != 0).sum()),
    "array_equal": lambda device, a, b: np.shape(a) == np.shape(b) and bool((a == b).all()),
    "ravel": lambda device, a, order="C": a.ravel(order),
    "real": lambda device, a: a.real,
    "imag": lambda device, a: a.imag,
    "iscomplexobj": lambda device, a: a.dtype.kind == "c",
    "shape": lambda device, a: a.shape,
    "ndim": lambda device, a: a.ndim,
    "size": lambda device, a: a.size,
}
