"""One GPU. Every call into CuPy, and every copy to or from the host, is made here."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache, reduce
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


class Device:
    def __init__(self, index: int, cupy: Any, cupyx: Any, torch_name: str) -> None:
        self.index, self.torch_name = index, torch_name
        self.cupy, self.cupyx = cupy, cupyx
        self.xp = Namespace(self)

    def call(self, function: str | Callable[..., Any], /, *args: Any, gives: Any = None, **kwargs: Any) -> Any:
        """A function of CuPy's, by its dotted name or itself. `gives` is the dtype whose bits the result holds."""
        sources: list[Array] = []
        args = self._unwrapped(args, sources)
        kwargs = {name: self._unwrapped(value, sources) for name, value in kwargs.items()}
        return self._guarded(function, lambda target: self._wrapped(target(*args, **kwargs), sources, gives))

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
        return self._guarded("asarray", lambda asarray: Array(self, asarray(bits), array.dtype))

    def fetch(self, array: Array) -> np.ndarray:
        """Its values, on the host and row-major."""
        return self._guarded("asnumpy", lambda asnumpy: asnumpy(array.raw)).view(array.dtype)

    def window(self, array: Any, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int], start: int) -> Array:
        """A view of the memory of `array`, from `start` bytes past its first element."""
        arguments = tuple(shape), held_as(dtype), array.raw.data + start, tuple(strides)
        return Array(self, self._guarded("ndarray", lambda ndarray: ndarray(*arguments)), dtype, storage.root(array))

    def borrow(self, tensor: Any) -> Array:
        """A vector of bytes that another library holds on this device, by DLPack."""
        return self._guarded("from_dlpack", lambda from_dlpack: Array(self, from_dlpack(tensor), _BYTE))

    def lend(self, array: Array, from_dlpack: Callable[[Any], Any]) -> Any:
        return self._guarded(from_dlpack, lambda target: target(array.raw))

    def wait(self) -> None:
        """Until all that has been launched is done."""
        self.cupy.cuda.Device(self.index).synchronize()

    def _guarded(self, function: str | Callable[..., Any], use: Callable[[Any], Any]) -> Any:
        try:
            with self.cupy.cuda.Device(self.index):
                return use(reduce(getattr, function.split("."), self.cupy) if isinstance(function, str) else function)
        except Exception as error:
            name = function if isinstance(function, str) else getattr(function, "__name__", "kernel")
            raise NeedsHost(f"CuPy's {name} fails: {summarize(error)}") from error

    def _unwrapped(self, value: Any, sources: list[Array]) -> Any:
        if isinstance(value, tuple | list):
            return type(value)([self._unwrapped(item, sources) for item in value])
        if isinstance(value, np.ndarray):
            value = self.tensor(value)
        if isinstance(value, Array):
            sources.append(value)
            return value.raw
        return value

    def _wrapped(self, result: Any, sources: Sequence[Any], dtype: Any) -> Any:
        if isinstance(result, tuple | list):
            items = [self._wrapped(item, sources, dtype) for item in result]
            return items if isinstance(result, list) else tuple(items)
        if not isinstance(result, self.cupy.ndarray):
            return result
        dtype = result.dtype if dtype is None else dtype
        for source in sources:
            if source.raw.data.mem is result.data.mem:
                return Array(self, result, dtype, storage.root(source))
        # A root must fill its memory, and a part of one of CuPy's temporaries does not.
        return Array(self, result if _is_dense(result) else result.copy(), dtype)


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
    device.fetch(ones @ ones + ones)
    return device
