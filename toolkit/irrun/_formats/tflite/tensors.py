"""The types and the values of tensors."""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.types import Dim, OpaqueType, Quantization, TensorType, dtype_named
from ..._support.errors import IrrunError, summarize
from ..._support.limits import MAX_RANK
from .flat import Flat, members

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


def read_type(flat: Flat, tensor: Any) -> TensorType | OpaqueType:
    kind = members("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower()
    try:
        dtype = dtype_named("object" if kind == "string" else kind).name
    except TypeError:  # A resource, a variant, or a type of a later release.
        return OpaqueType(kind)
    shape, signature = flat.numbers(tensor.ShapeAsNumpy()), flat.numbers(tensor.ShapeSignatureAsNumpy())
    if len(shape) > MAX_RANK:
        raise ValueError(f"a tensor has rank {len(shape):,}, and the limit is {MAX_RANK}")
    declared = signature if len(signature) == len(shape) else shape
    sizes = [
        Dim(hint=size if size >= 0 else None) if min(size, each) < 0 else size
        for size, each in zip(shape, declared, strict=True)
    ]
    return TensorType(dtype, tuple(sizes), quantization=_quantization(flat, tensor.Quantization()))


def _quantization(flat: Flat, parameters: Any) -> Quantization | None:
    if parameters is None or not (scales := flat.numbers(parameters.ScaleAsNumpy())):
        return None
    zero_points = flat.numbers(parameters.ZeroPointAsNumpy()) or (0,)
    zero_points *= len(scales) if len(zero_points) == 1 else 1
    return Quantization("float32", scales, zero_points, parameters.QuantizedDimension() if len(scales) > 1 else None)


def read_constant(name: str, declared: TensorType, tensor: Any, stored: np.ndarray) -> Constant | None:
    """The value that a tensor has before any op runs, if it has one."""
    shape = tuple(size.hint or 0 if isinstance(size, Dim) else size for size in declared.shape)
    if tensor.Sparsity() is not None:
        return unreadable(name, declared, "it is stored sparsely, which irrun does not decode")
    if tensor.ExternalBuffer():
        return unreadable(name, declared, "it is stored outside the model's file")
    if stored.size or tensor.IsVariable() or 0 in declared.shape:
        return Constant(declared, partial(_decode, name, declared.dtype, shape, stored))
    return None


def unreadable(name: str, declared: TensorType, cause: str) -> Constant:
    def refuse() -> np.ndarray:
        raise IrrunError(f"Cannot read the tensor {name}: {cause}.")

    return Constant(declared, refuse)


def _decode(name: str, dtype: str, shape: tuple[int, ...], stored: np.ndarray) -> np.ndarray:
    count = math.prod(shape)
    try:
        if not stored.size:  # A variable starts as zeros.
            return np.broadcast_to(np.zeros((), dtype_named(dtype)), shape)
        if dtype == "object":
            return _strings(stored).reshape(shape)
        bits = _PACKED_BITS.get(dtype, 8 * dtype_named(dtype).itemsize)
        size = -(-count * bits // 8)
        if stored.size < size:
            raise ValueError(f"its buffer has {stored.size:,} bytes of the {size:,} that it needs")
        if bits >= 8:
            return stored[:size].view(dtype_named(dtype)).reshape(shape)
        fields = (stored[:size, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return fields.reshape(-1)[:count].view(dtype_named(dtype)).reshape(shape)
    except (ValueError, IndexError) as error:
        raise IrrunError(f"Cannot read the tensor {name}: {summarize(error)}") from error


def _strings(stored: np.ndarray) -> np.ndarray:
    """A count, where each string starts and where the last one ends, then the bytes."""
    count = int(stored[:4].view("<u4")[0])
    bounds = stored[4 : 4 * count + 8].view("<u4").tolist()
    if len(bounds) != count + 1 or bounds != sorted(bounds) or bounds[-1] > stored.size:
        raise ValueError("its strings lie outside its buffer")
    strings = [stored[start:end].tobytes().decode(errors="replace") for start, end in itertools.pairwise(bounds)]
    return np.array(strings, object)
