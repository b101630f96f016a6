"""A tensor on a GPU that behaves as NumPy's do, also when given to NumPy's own functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..._graph.storage import DeviceTensor, NeedsHost
from . import casts, functions, indexing, ufuncs

if TYPE_CHECKING:
    from .device import Device

_MOST_READ = 1024  # Elements. That covers shapes, axes and split points, but not a kernel that works in Python.


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    writeable: bool = True
    aligned: bool = True

    @property
    def carray(self) -> bool:
        return self.c_contiguous


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


class Array(DeviceTensor, NDArrayOperatorsMixin):
    """`raw` is the CuPy array. For a dtype that CuPy lacks, it holds the bits as unsigned integers.

    CuPy's own `base` is lost in strided views, so this one names the array that owns the memory.
    """

    def __init__(self, device: Device, raw: Any, dtype: np.dtype, base: Any = None) -> None:
        self.device, self.raw, self.dtype, self.base = device, raw, dtype, base
        self.shape, self.strides, self.size, self.ndim = raw.shape, raw.strides, raw.size, raw.ndim
        self.itemsize, self.nbytes = dtype.itemsize, raw.size * dtype.itemsize

    @property
    def address(self) -> int:
        return int(self.raw.data.ptr)

    @property
    def flags(self) -> Flags:
        flags = self.raw.flags
        return Flags(flags.c_contiguous, flags.f_contiguous)

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Array:
        return self.device.call("real", self) if self._has_parts() else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self.device.call("imag", self) if self._has_parts() else np.zeros_like(self)

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def _has_parts(self) -> bool:
        """Raises for `complex32`, whose bits CuPy would take for one integer."""
        return self.dtype.kind == "c" and casts.computed_as(self.dtype).kind == "c"

    def window(self, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int], start: int = 0) -> Any:
        if 0 in shape:
            return self.device.xp.empty(shape, dtype)
        return self.device.window(self, dtype, shape, strides, start)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> Array:
        dtype = np.dtype(dtype)
        if dtype == self.dtype and order == "K":
            return self.copy("K") if copy else self
        result = self if dtype == self.dtype else casts.converted(self, dtype)
        return result if order == "K" else result.copy(order)

    def copy(self, order: str = "C") -> Array:
        if order == "C" or (order == "K" and self.raw.flags.c_contiguous):
            return self.device.copy(self)
        return self.device.call("copy", self, order, gives=self.dtype)

    def view(self, dtype: Any = None) -> Array:
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        return self.device.call("ndarray.view", self, casts.held_as(dtype), gives=dtype)

    def reshape(self, *shape: Any) -> Any:
        return self.device.view(self, "reshape", functions.plain(shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> Any:
        order = (axes[0] if len(axes) == 1 else axes) if axes else None
        return self.device.view(self, "transpose", functions.plain(order))

    def ravel(self, order: str = "C") -> Any:
        if order == "K":
            return self.transpose(sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))).ravel()
        return functions.moved("ravel", self, order)

    def flatten(self) -> Array:
        return self.copy().reshape(-1)

    def fill(self, value: Any) -> None:
        self[...] = value

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return np.clip(self, min, max)

    def conj(self) -> Any:
        return np.conjugate(self) if self._has_parts() else self

    sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
    max, min, argmax, argmin, all, any = map(_method, (np.max, np.min, np.argmax, np.argmin, np.all, np.any))
    cumsum, cumprod, trace, dot, round = map(_method, (np.cumsum, np.cumprod, np.trace, np.dot, np.round))
    swapaxes, squeeze, diagonal, repeat = map(_method, (np.swapaxes, np.squeeze, np.diagonal, np.repeat))
    take, nonzero, argsort = map(_method, (np.take, np.nonzero, np.argsort))

    def item(self) -> Any:
        return self._read().item()

    def tolist(self) -> Any:
        return self._read().tolist()

    def _read(self) -> np.ndarray:
        if self.size > _MOST_READ:
            raise NeedsHost(f"Its kernel reads {self.size:,} elements in Python.")
        return self.device.fetch(self)

    def __bool__(self) -> bool:
        return bool(self._read())

    def __int__(self) -> int:
        return int(self._read())

    def __float__(self) -> float:
        return float(self._read())

    def __complex__(self) -> complex:
        return complex(self._read())

    def __index__(self) -> int:
        if self.ndim:
            raise TypeError("only an integer of rank 0 is an index")
        return operator.index(self._read())

    def __len__(self) -> int:
        return len(self.raw)

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return indexing.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.write(self, key, value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise NeedsHost("Its kernel works on NumPy arrays.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return ufuncs.apply(self.device, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        return functions.apply(self.device, function, args, kwargs)

    def __repr__(self) -> str:
        return f"<{self.dtype.name}{list(self.shape)} on cuda:{self.device.index}>"
