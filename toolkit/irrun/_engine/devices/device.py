"""One GPU. Every call into CuPy, and every copy to or from the host, is made here."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.storage import NeedsHost
from ..._support.errors import IrrunError, summarize
from .array import Array
from .casts import held_as
from .namespace import Namespace

_OLDEST = 13
_BYTE = np.dtype(np.uint8)
_LARGE = 1 << 31  # cuBLAS counts in 32 bits.
_FACTORS = np.array([0, 1], np.float32)
_ZERO, _ONE = _FACTORS.ctypes.data, _FACTORS[1:].ctypes.data


class Device:
    def __init__(self, index: int, cupy: Any, cupyx: Any, torch_name: str) -> None:
        self.index, self.torch_name = index, torch_name
        self.cupy, self.cupyx = cupy, cupyx
        self._current = cupy.cuda.runtime.getDevice
        self.xp = Namespace(self)

    def call(self, function: str | Callable[..., Any], /, *args: Any, gives: Any = None, **kwargs: Any) -> Any:
        """A function of CuPy's, by its dotted name or itself. `gives` is the dtype whose bits the result holds."""
        sources: list[Array] = []
        given = self._unwrapped(args, sources)
        if kwargs:
            kwargs = {name: self._unwrapped([value], sources)[0] for name, value in kwargs.items()}
        return self._wrapped(self._guarded(function, *given, **kwargs), sources, gives)

    def launch(self, kernel: Callable[..., Any], *operands: Any) -> Array:
        """`call`, but quicker, for a kernel of arrays and scalars that makes one new array."""
        raw = self._guarded(kernel, *[each.raw if type(each) is Array else each for each in operands])
        return Array(self, raw, raw.dtype)

    def copy(self, array: Array) -> Array:
        """Row-major. CuPy's own `copy` moves an element at a time even where this moves the memory."""
        raw = self._guarded("empty", array.shape, array.raw.dtype)
        self._guarded("copyto", raw, array.raw)
        return Array(self, raw, array.dtype)

    def view(self, array: Any, method: str, numbers: Any) -> Array:
        """`call`, but quicker, for `reshape` and `transpose`. The first may have to copy."""
        raw = self._guarded(getattr(array.raw, method), numbers)
        return Array(self, raw, array.dtype, storage.root(array) if raw.data.mem is array.raw.data.mem else None)

    def matmul(self, lhs: Array, rhs: Array) -> Array:
        """Of float32. For a left side that a batch shares, as in a convolution, CuPy's launches seven kernels."""
        is_shared = 2 <= lhs.ndim <= rhs.ndim > 2 and lhs.shape[-1] == rhs.shape[-2] and set(lhs.shape[:-2]) <= {1}
        if not (is_shared and all(0 < x.size < _LARGE and x.raw.flags.c_contiguous for x in (lhs, rhs))):
            return self.call("matmul", lhs, rhs)
        result = self._guarded("empty", (*rhs.shape[:-2], lhs.shape[-2], rhs.shape[-1]), lhs.dtype)
        self._guarded(self._gemm, lhs.raw, rhs.raw, result)
        return Array(self, result, lhs.dtype)

    def _gemm(self, lhs: Any, rhs: Any, result: Any) -> None:
        """To cuBLAS, whose matrices are column-major, this is the transposes' product in the other order."""
        (m, k), n, cuda = lhs.shape[-2:], rhs.shape[-1], self.cupy.cuda
        operands = rhs.data.ptr, n, k * n, lhs.data.ptr, k, 0
        target = result.data.ptr, n, m * n, rhs.size // (k * n)
        handle = cuda.Device(self.index).cublas_handle
        cuda.cublas.sgemmStridedBatched(handle, 0, 0, n, m, k, _ONE, *operands, _ZERO, *target)

    def tensor(self, value: Any, dtype: Any = None) -> Array:
        """As `np.asarray`."""
        if isinstance(value, Array):
            return value if dtype is None else value.astype(dtype, copy=False)
        if isinstance(value, tuple | list) and any(isinstance(item, Array) for item in value):
            return self.tensor(np.stack([self.tensor(item) for item in value]), dtype)
        array = np.asarray(value, dtype, order="C")
        array = array.astype(array.dtype.newbyteorder("="), copy=False) if not array.dtype.isnative else array
        bits = array.view(held_as(array.dtype))
        if not bits.ndim and not bits and any(bits.tobytes()):  # CuPy would clear the memory, and so lose the sign.
            return self.tensor(array.reshape(1)).reshape(())
        return Array(self, self._guarded("asarray", bits), array.dtype)

    def fetch(self, array: Array) -> np.ndarray:
        """Its values, on the host and row-major."""
        return self._guarded("asnumpy", array.raw).view(array.dtype)

    def window(self, array: Any, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int], start: int) -> Array:
        """A view of the memory of `array`, from `start` bytes past its first element."""
        arguments = tuple(shape), held_as(dtype), array.raw.data + start, tuple(strides)
        return Array(self, self._guarded("ndarray", *arguments), dtype, storage.root(array))

    def borrow(self, tensor: Any) -> Array:
        """A vector of bytes that another library holds on this device, by DLPack."""
        return Array(self, self._guarded("from_dlpack", tensor), _BYTE)

    def lend(self, array: Array, from_dlpack: Callable[[Any], Any]) -> Any:
        return self._guarded(from_dlpack, array.raw)

    def wait(self) -> None:
        """Until all that has been launched is done."""
        self.cupy.cuda.Device(self.index).synchronize()

    def _guarded(self, function: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            target = attrgetter(function)(self.cupy) if isinstance(function, str) else function
            if self._current() == self.index:
                return target(*args, **kwargs)
            with self.cupy.cuda.Device(self.index):
                return target(*args, **kwargs)
        except Exception as error:
            name = function if isinstance(function, str) else getattr(function, "__name__", "kernel")
            raise NeedsHost(f"CuPy's {name} fails: {summarize(error)}") from error

    def _unwrapped(self, values: Sequence[Any], sources: list[Array]) -> list[Any]:
        items = []
        for value in values:
            if (kind := type(value)) is int:
                pass
            elif kind is Array or isinstance(value, np.ndarray):
                sources.append(array := self.tensor(value))
                value = array.raw
            elif kind is tuple or kind is list:
                value = kind(self._unwrapped(value, sources))
            items.append(value)
        return items

    def _wrapped(self, result: Any, sources: Sequence[Any], dtype: Any) -> Any:
        if not isinstance(result, self.cupy.ndarray):
            if not isinstance(result, tuple | list):
                return result
            items = [self._wrapped(item, sources, dtype) for item in result]
            return items if isinstance(result, list) else tuple(items)
        dtype = result.dtype if dtype is None else dtype
        for source in sources:
            if source.raw.data.mem is result.data.mem:
                return Array(self, result, dtype, storage.root(source))
        # A root must fill its memory, and a part of one of CuPy's temporaries does not.
        return Array(self, result if _is_dense(result) else self._guarded("copy", result, "C"), dtype)


def _is_dense(raw: Any) -> bool:
    if raw.flags.c_contiguous:
        return True
    reach = raw.itemsize
    for stride, size in sorted(zip(raw.strides, raw.shape, strict=True)):
        if size > 1 and stride != reach:
            return False
        reach *= size
    return True


def libraries() -> tuple[Any, Any, str]:
    """CuPy, cupyx, and what torch calls GPU number `{}`. Tests put a stand-in here."""
    return importlib.import_module("cupy"), importlib.import_module("cupyx"), "cuda:{}"


def find(name: str) -> Device:
    match = re.fullmatch(r"cuda(?::(\d{1,4}))?", name)
    if not match:
        raise IrrunError(f"device={name!r} is not available: it is 'cpu', 'cuda' or 'cuda:N'.")
    refusal = f"device={name!r} is not available"
    try:
        cupy, cupyx, torch_name = libraries()
    except Exception as error:
        advice = "Install the build for your CUDA, such as `pip install cupy-cuda13x`, or use device='cpu'."
        raise IrrunError(f"{refusal}: it needs CuPy, which cannot be imported ({summarize(error)}). {advice}") from None
    if int(cupy.__version__.partition(".")[0]) < _OLDEST:
        raise IrrunError(f"{refusal}: it needs CuPy {_OLDEST} or newer, and this is {cupy.__version__}.")
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        index = int(match[1]) if match[1] else cupy.cuda.runtime.getDevice()
    except Exception as error:
        raise IrrunError(f"{refusal}: CuPy finds no GPU ({summarize(error)}). Use device='cpu'.") from None
    if index >= count:
        raise IrrunError(f"{refusal}: CuPy finds {count} GPU(s).")
    try:
        return _tried(index, cupy, cupyx, torch_name.format(index))
    except NeedsHost as error:
        raise IrrunError(f"{refusal}: {error}") from error


@cache
def _tried(index: int, cupy: Any, cupyx: Any, torch_name: str) -> Device:
    """CuPy loads its compiler and cuBLAS on first use. Without them every op would end up on the host."""
    device = Device(index, cupy, cupyx, torch_name)
    ones = device.tensor(np.ones((2, 2), np.float32))
    device.fetch(ones @ ones + ones @ ones[None])
    return device
