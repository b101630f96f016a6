"""A strict stand-in for CuPy, on NumPy's memory, for machines without a GPU.

It offers only what both CuPy 13 and 14 document, with their parameters. It refuses NumPy arrays as operands, dtypes
that CuPy lacks, and any implicit copy to the host. Where CuPy answers otherwise than NumPy, it answers as CuPy does.
It says nothing of CUDA's rounding, of streams, or of speed.
"""

import contextlib
import ctypes
import inspect
import sys
from functools import partial, reduce
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from gpu import cupy_interface as interface

# Bytes that have crossed.
traffic = {"to host": 0, "to device": 0}


class Pointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr

    def __add__(self, offset):
        return Pointer(self.mem, self.ptr + offset)


class ndarray:
    """Without operators: irrun must not leave promotion to CuPy."""

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        memory = memptr.mem.ravel("K").view(np.uint8)
        self._hold(np.ndarray(shape, _dtype(dtype), memory, memptr.ptr - memory.ctypes.data, strides), memptr.mem)

    def _hold(self, array, owner):
        self._array, self.data = array, Pointer(owner, array.ctypes.data)
        self.shape, self.strides, self.size, self.ndim = array.shape, array.strides, array.size, array.ndim
        self.dtype, self.itemsize = _dtype(array.dtype), array.itemsize
        self.flags = SimpleNamespace(c_contiguous=array.flags.c_contiguous, f_contiguous=array.flags.f_contiguous)
        return self

    def astype(self, dtype):
        values = self._array
        if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 8:
            values = np.clip(values.astype(float), np.iinfo(dtype).min, np.iinfo(dtype).max)  # CUDA saturates.
        with np.errstate(all="ignore"):
            return _new(_flushed(_flushed(values).astype(_dtype(dtype))))

    def copy(self):
        return _new(self._array.copy())

    def reshape(self, shape: Any) -> "ndarray":
        return _result(self._array.reshape(shape), [self])

    def transpose(self, axes: Any) -> "ndarray":
        return _result(self._array.transpose(axes), [self])

    def view(self, dtype):
        return _result(self._array.view(_dtype(dtype)), [self])

    def __len__(self):
        return len(self._array)

    def __getitem__(self, key):
        return _result(self._array[self._key(key)], [self])

    def __setitem__(self, key, value):
        key, value = self._key(key), _operand(value)
        arrays = [item for item in key if isinstance(item, np.ndarray)]
        if arrays and len(arrays) == len(key) - 1 == self.ndim:  # Of equal indices any may win. Here the first does.
            *key, value = map(np.flip, np.broadcast_arrays(*arrays, np.broadcast_to(value, self._array[key].shape)))
        self._array[tuple(key)] = value

    def _key(self, key):
        """Integer arrays wrap around. The ellipsis keeps one element a view."""
        key = key if any(item is ... for item in key) else (*key, ...)
        axis, items = 0, []
        for item in key:
            if isinstance(item, ndarray) and item.dtype.kind in "iu":
                item = item._array % max(self.shape[axis], 1)
            elif not isinstance(item, int | slice | None) and item is not ...:
                raise TypeError(f"Unsupported index {type(item)}")
            items.append(item)
            axis += self.ndim - sum(k is not None and k is not ... for k in key) if item is ... else item is not None
        return tuple(items)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        raise TypeError("Implicit copy to the host.")

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def _dtype(dtype):
    dtype = np.dtype(dtype)
    if dtype.type.__module__ != "numpy" or dtype.char not in "?bhilqBHILQefdFD" or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def _flushed(x: Any) -> Any:
    """CuPy compiles its kernels to take float32's subnormals as zero."""
    if isinstance(x, tuple):
        return tuple(map(_flushed, x))
    if (x := np.asarray(x)).dtype == np.float32:
        x = x.copy("K")
        x[abs(x) < np.finfo(np.float32).tiny] *= 0
    return x


def _new(array):
    return object.__new__(ndarray)._hold(array, array)


def _result(value, sources):
    """A scalar becomes an array of rank 0, and a new array is row-major whatever its operands were."""
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_result(item, sources) for item in value)
    if value is None:
        return None
    for source in sources if isinstance(value, np.ndarray) else ():
        if np.may_share_memory(value, source.data.mem):
            with contextlib.suppress(ValueError):
                value.flags.writeable = True
            return object.__new__(ndarray)._hold(value, source.data.mem)
    return _new(np.array(value, order="C"))


def _operand(value, sources=None):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, tuple | list):
        return type(value)([_operand(item, sources) for item in value])
    if isinstance(value, ndarray) and sources is not None:
        sources.append(value)
    if isinstance(value, np.generic | np.dtype):
        _dtype(getattr(value, "dtype", value))
    return value._array if isinstance(value, ndarray) else value


def _function(implementation, parameters):
    """In `parameters`, a name in capitals must be an array, and any other must not."""
    signature = inspect.signature(eval(f"lambda {parameters}: None"))
    positional = not any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())

    def function(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items() if positional else ():
            items = value if name.isupper() and isinstance(value, tuple | list) else [value]
            if value is not None and any(isinstance(item, ndarray) != name.isupper() for item in items):
                raise TypeError(f"{name} cannot be a {type(value).__name__}")
        sources = []
        args, kwargs = _operand(args, sources), {name: _operand(each, sources) for name, each in kwargs.items()}
        with np.errstate(all="ignore"):
            return _result(implementation(*args, **kwargs), sources)

    return function


class Ufunc:
    def __init__(self, ufunc, name):
        self._ufunc, self.__name__ = ufunc, name

    def __call__(self, *args, out=None):
        sources = []
        operands = _operand(args, sources)
        if not sources or not all(isinstance(each, np.ndarray | np.generic) for each in operands):
            raise TypeError("A ufunc takes CuPy's arrays and scalars of a stated dtype.")
        if len({each.dtype for each in operands}) > 1 and self.__name__ not in interface.MIXED:
            raise TypeError("CuPy 13 and 14 promote differently.")
        kind = operands[0].dtype.kind
        if kind == "c" and self.__name__ in interface.REAL_ONLY:
            raise TypeError(f"Wrong type of arguments for {self.__name__}")
        with np.errstate(all="ignore"):
            kinds, departure = interface.DEPARTURES.get(self.__name__, ("", None))
            function = departure if kind in kinds else self._ufunc
            result = (
                function(*operands) if self.__name__ in interface.EXACT else _flushed(function(*_flushed(operands)))
            )
        if out is None:
            return _result(result, [])
        np.copyto(out._array, result, "same_kind")
        return out

    def at(self, a, indices, b):
        if a.dtype.name not in interface.ATOMIC.get(self.__name__, ()):
            raise TypeError(f"{self.__name__}.at does not support {a.dtype}")
        ufunc = {"maximum": np.fmax, "minimum": np.fmin}.get(self.__name__, self._ufunc)
        with np.errstate(all="ignore"):
            values = _operand(b)
            if ufunc is not self._ufunc and a.dtype == np.float64:  # CuPy calls `fmaxf` and `fminf`.
                values = values.astype(np.float32)
            ufunc.at(a._array, a._key(indices), _flushed(values))


class ElementwiseKernel:
    """The operation must also be a statement of Python's. The preamble's functions are taken on trust."""

    def __init__(self, in_params: str, out_params: str, operation: str, name: str, *, preamble: str) -> None:
        self._inputs, self._output = [each.split() for each in in_params.split(",")], out_params.split()
        self._operation = compile(operation, name, "exec")

    def __call__(self, *args: Any) -> ndarray:
        values, given = interface.device_functions(), args[len(self._inputs) :]
        for (dtype, name), value in zip(self._inputs, _operand(args), strict=False):
            if value.dtype != dtype:
                raise TypeError(f"Type is mismatched. {name} {value.dtype} {dtype}")
            if given and value is not given[0]._array and np.shares_memory(value, given[0]._array):
                raise ValueError("Unlike a ufunc, it would read what it has overwritten.")
            values[name] = value
        with np.errstate(all="ignore"):
            exec(self._operation, values)
        if not given:
            return _result(np.asarray(values[self._output[1]], self._output[0]), [])
        np.copyto(given[0]._array, values[self._output[1]], "no")
        return given[0]


def asarray(a):
    traffic["to device"] += a.nbytes
    is_cleared = not a.ndim and a == 0  # A scalar is filled in, and any zero by clearing the memory.
    return _new(np.array(0 if is_cleared else a, _dtype(a.dtype)))


def asnumpy(a):
    traffic["to host"] += a._array.nbytes
    return a._array.copy()


def _empty(shape, dtype=float):
    array = np.empty(shape, _dtype(dtype))
    array.reshape(-1).view(np.uint8)[...] = 0 if array.dtype == bool else 0x7B  # A pool hands out used memory.
    return array


def _pad(array, pad_width, mode="constant", **options):
    """A pad that is longer than its axis is made in rounds, and each round mirrors or repeats all that is filled."""
    left = np.broadcast_to(pad_width, (array.ndim, 2))
    while mode in ("reflect", "symmetric", "wrap") and array.size and left.any():
        reach = [[size - (mode == "reflect") or left.max()] for size in array.shape]
        array, left = np.pad(array, np.minimum(left, reach), mode, **options), left - np.minimum(left, reach)
    return np.pad(array, left, mode, **options)


def _solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b")
    return np.linalg.solve(a, b)


def _batched_product(handle: int, transa: int, transb: int, m: int, n: int, k: int, *arguments: int) -> None:
    """cuBLAS's, on column-major matrices that are each an address, a leading dimension and a stride."""
    alpha, *operands, beta, c, ldc, stride, count = arguments

    def matrices(address: int, leading: int, stride: int, rows: int, columns: int) -> np.ndarray:
        first = np.ctypeslib.as_array((ctypes.c_float * 1).from_address(address))
        return np.lib.stride_tricks.as_strided(first, (count, rows, columns), (4 * stride, 4, 4 * leading))

    assert (transa, transb, *(ctypes.c_float.from_address(each).value for each in (alpha, beta))) == (0, 0, 1, 0)
    matrices(c, ldc, stride, m, n)[...] = matrices(*operands[:3], m, k) @ matrices(*operands[3:], k, n)


class Device(contextlib.nullcontext):
    cublas_handle = 0

    def synchronize(self):
        pass


def _special(name):
    import scipy.special

    if name not in interface.SPECIAL:
        raise AttributeError(name)
    return Ufunc(getattr(scipy.special, name), name)


def _modules():
    cupy, cupyx, special = map(ModuleType, ("stand_in_cupy", "stand_in_cupyx", "stand_in_cupyx.scipy.special"))
    runtime = SimpleNamespace(getDeviceCount=lambda: 2, getDevice=lambda: 0)
    vars(cupy).update(__version__="13.0.0", ndarray=ndarray, asarray=asarray, asnumpy=asnumpy)
    vars(cupy).update(cuda=SimpleNamespace(Device=Device, runtime=runtime), fft=SimpleNamespace())
    vars(cupy).update(linalg=SimpleNamespace(), from_dlpack=lambda tensor: _new(np.from_dlpack(tensor)))
    vars(cupy).update({name: Ufunc(getattr(np, name), name) for name in interface.UFUNCS})
    own = {"empty": _empty, "take": partial(np.take, mode="wrap"), "pad": _pad, "linalg.solve": _solve}
    for name in interface.FLUSHING:
        own[name] = lambda a, *args, name=name, **kwargs: getattr(np, name)(_flushed(a), *args, **kwargs)
    for parameters, names in interface.FUNCTIONS.items():
        for name in names.split():
            *package, last = name.split(".")
            implementation = own.get(name) or reduce(getattr, name.split("."), np)
            setattr(reduce(getattr, package, cupy), last, _function(implementation, parameters))
    cupy.cuda.cublas = SimpleNamespace(sgemmStridedBatched=_batched_product)
    cupy.ElementwiseKernel = ElementwiseKernel
    cupy.copyto = lambda dst, src: np.copyto(dst._array, src._array, "no")
    cupy.copy = lambda a, order="K": _new(a._array.copy(order))
    cupyx.errstate = lambda *, linalg: contextlib.nullcontext()
    special.__getattr__ = _special
    sys.modules[special.__name__] = special
    return cupy, cupyx


cupy, cupyx = _modules()


def libraries():
    """In place of the engine's own. Torch computes on the CPU, and reaches this memory by DLPack."""
    return cupy, cupyx, "cpu"
