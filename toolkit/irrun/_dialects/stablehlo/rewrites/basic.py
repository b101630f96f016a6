"""The ops that rewrites are made of, which nearly every compiler has, as functions of `Tensor`s."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.types import TensorType, dtype_named, finfo, iinfo
from ..kernels.constraints import other_axes
from ..kernels.slicing import padded_shape
from .tensor import (
    MOST_ELEMENTS,
    Body,
    Ints,
    Op,
    Tensor,
    apply,
    broadcast_to,
    constant,
    elementwise,
    full,
    make_complex,
    only_if,
    where,
)

exp, log, sqrt = (partial(elementwise, name) for name in ("exponential", "log", "sqrt"))
sin, cos, floor = (partial(elementwise, name) for name in ("sine", "cosine", "floor"))
maximum, minimum = partial(elementwise, "maximum"), partial(elementwise, "minimum")


def wide_dtype(x: Tensor) -> str:
    """The dtype of at least 32 bits that holds its values."""
    if x.bits >= 32:
        return x.dtype
    return {"f": "float32", "u": "uint32"}.get(x.kind, "int32")


def widened(x: Tensor) -> Tensor:
    return x.astype(wide_dtype(x))


def limits(x: Tensor) -> Any:
    return (finfo if x.kind in "fc" else iinfo)(dtype_named(x.dtype))


def is_nan(x: Tensor) -> Tensor:
    return x.ne(x)


def is_inf(x: Tensor) -> Tensor:
    return abs(x).eq(np.inf)


def sign_bit(x: Tensor) -> Tensor:
    return x.view(f"int{x.bits}") < 0


def copysign(size: Tensor, x: Tensor) -> Tensor:
    """For a `size` that is not negative."""
    return where(sign_bit(x), -size, size)


def total_order(x: Tensor) -> Tensor:
    """Integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN."""
    only_if(x.bits >= 16)
    bits = x.view(f"int{x.bits}")
    return where(bits < 0, bits ^ limits(bits).max, bits)


def clip(x: Tensor, low: int, high: int) -> Tensor:
    """Integers between two bounds, which their dtype need not hold."""
    if low > int(limits(x).min):
        x = maximum(x, low)
    return minimum(x, high) if high < int(limits(x).max) else x


def as_index(x: Tensor, low: int, high: int) -> Tensor:
    only_if(high < 1 << 31)
    return clip(x, low, high).astype("int32")


def iota(shape: Ints, axis: int) -> Tensor:
    """The positions along an axis, at a size of 1 in the others."""
    positions = apply("iota", [], "int32", [shape[axis]], iota_dimension=0)
    return positions.reshape(*(size if each == axis % len(shape) else 1 for each, size in enumerate(shape)))


def moved(x: Tensor, axis: int, to: int) -> Tensor:
    order = other_axes(x.ndim, [axis % x.ndim])
    order.insert(to % x.ndim, axis % x.ndim)
    return x.transpose(*order)


def unpermuted(x: Tensor, order: Ints) -> Tensor:
    """What gives `x` when it is transposed by `order`."""
    return x.transpose(*(list(order).index(axis) for axis in range(x.ndim)))


def along(x: Tensor, axis: int, part: slice | int) -> Tensor:
    return x[*[slice(None)] * (axis % x.ndim), part]


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis %= parts[0].ndim
    parts = [each for each in parts if each.shape[axis]] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(each.shape[axis] for each in parts)
    return apply("concatenate", parts, parts[0].dtype, shape, dimension=axis)


def pad(x: Tensor, fill: Any, padding: Sequence[Ints], dilations: Ints = ()) -> Tensor:
    """Dilate, and then add or cut off the low and high amounts of each axis. Only plain pads are written."""
    fill = fill if isinstance(fill, Tensor) else constant(fill, x.dtype)
    dilations = dilations or [1] * x.ndim
    shape = padded_shape(x.shape, padding, dilations)
    only_if(min(shape, default=0) >= 0)
    if not x.size or 0 in shape:
        return broadcast_to(fill, shape)
    for axis, dilation in enumerate(dilations):
        if dilation > 1 and x.shape[axis] > 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            gaps = broadcast_to(fill, (*before, size, dilation - 1, *after))
            x = concatenate([x.reshape(*before, size, 1, *after), gaps], axis + 1)
            x = along(x.reshape(*before, size * dilation, *after), axis, slice(1 - dilation))
    low, high = ([max(ends[side], 0) for ends in padding] for side in range(2))
    if any(low) or any(high):
        grown = [sum(each) for each in zip(low, x.shape, high, strict=True)]
        edges = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": [0] * x.ndim}
        x = apply("pad", [x, fill], x.dtype, grown, **edges)
    starts = [max(-ends[0], 0) for ends in padding]
    return x[*(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """As NumPy's, for indices that are in range."""
    axis %= x.ndim
    rows = moved(x, axis, 0)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if 0 in shape:
        return full(shape, 0, x.dtype)
    only_if(x.size)
    taken = apply("take", [rows, indices.reshape(indices.size, 1)], x.dtype, (indices.size, *rows.shape[1:]))
    return moved(taken, 0, axis).reshape(*shape)


def flipped(x: Tensor, axes: Ints) -> Tensor:
    for axis in axes:
        if (size := x.shape[axis]) > 1:
            x = take(x, (size - 1) - iota([size], 0), axis)
    return x


def at(x: Tensor, axis: int, position: Tensor | int) -> Tensor:
    """The slice of size 1 at a position along an axis."""
    if isinstance(position, int):
        return along(x, axis, slice(position, position + 1))
    axis %= x.ndim
    shape = [1 if each == axis else size for each, size in enumerate(x.shape)]
    starts = [position if each == axis else constant(0, position.dtype) for each in range(x.ndim)]
    return apply("dynamic_slice", [x, *starts], x.dtype, shape, slice_sizes=shape)


def reduced(name: str, x: Tensor, axes: Ints, identity: Any) -> Tensor:
    """Reduce by the elementwise op of that name."""
    axes = sorted(axis % x.ndim for axis in axes)
    shape = tuple(x.shape[axis] for axis in other_axes(x.ndim, axes))
    if math.prod(x.shape[axis] for axis in axes) == 1:
        return x.reshape(*shape)
    if not x.size:
        return full(shape, identity, x.dtype)
    body = Body.of(partial(elementwise, name), [TensorType(x.dtype, ())] * 2)
    operands = x, constant(identity, x.dtype)
    return Tensor(Op("reduce", operands, (TensorType(x.dtype, shape),), {"dimensions": axes}, (body,)))


def total(x: Tensor, *axes: int) -> Tensor:
    if x.kind == "c":
        return make_complex(total(x.real, *axes), total(x.imag, *axes))
    return reduced("add", x, axes, 0)


def picked(x: Tensor, is_chosen: Tensor, axis: int) -> Tensor:
    """The one element that is chosen along an axis. It is found among bits, so it stays exactly as it is."""
    if x.kind == "c":
        return make_complex(picked(x.real, is_chosen, axis), picked(x.imag, is_chosen, axis))
    only_if(math.prod(np.broadcast_shapes(x.shape, is_chosen.shape)) <= MOST_ELEMENTS)
    wide = widened(x)
    return total(where(is_chosen, wide.view(f"int{wide.bits}"), 0), axis).view(wide.dtype).astype(x.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Of two matrices, or two stacks of them, of one dtype."""
    if a.kind == "c":
        return complex_product(matmul, a, b)
    shape = (*a.shape[:-1], b.shape[-1])
    if not a.size or not b.size:
        return full(shape, 0, a.dtype)
    if a.ndim == 3 and a.shape[0] == 1:
        return matmul(a[0], b[0])[None]
    return apply("matmul", [a, b], a.dtype, shape)


def complex_product(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    real = product(a.real, b.real) - product(a.imag, b.imag)
    return make_complex(real, product(a.real, b.imag) + product(a.imag, b.real))


def barrier(*operands: Tensor) -> list[Tensor]:
    return Op("optimization_barrier", operands, tuple(each.type for each in operands)).results


Step = Callable[..., Sequence[Tensor]]
Repeat = Callable[[int, Step, Sequence[Tensor]], list[Tensor]]


def loop(turns: int | Tensor, step: Step, state: Sequence[Tensor]) -> list[Tensor]:
    """The state after `step(turn, *state)` for each turn. A step may use only its arguments and constants."""
    if turns == 0:
        return list(state)
    bounds = [turns] if isinstance(turns, Tensor) else []
    operands = constant(0, "int32"), *state, *bounds
    types, count = tuple(each.type for each in operands), len(state)
    condition = Body.of(lambda turn, *rest: turn < (rest[-1] if bounds else turns), types)
    body = Body.of(lambda turn, *rest: [turn + 1, *step(turn, *rest[:count]), *rest[count:]], types)
    return Op("while", operands, types, {}, (condition, body)).results[1 : 1 + count]


def unrolled(turns: int, step: Step, state: Sequence[Tensor]) -> list[Tensor]:
    """As `loop`, with each turn written out."""
    only_if(turns <= 64)
    for turn in range(turns):
        state = step(turn, *state)
    return list(state)
