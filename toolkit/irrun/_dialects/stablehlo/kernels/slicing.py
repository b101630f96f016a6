"""Ops that cut blocks out of tensors, or put them together."""

from __future__ import annotations

from collections.abc import Sequence

from ...._graph.copies import copy_for_update
from ...._graph.memory import allocatable
from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_ints, require, require_axes, require_lengths, require_same


@kernel("stablehlo.slice", widen=False)
def static_slice(
    xp: Namespace, operand: Array, *, start_indices: Ints = (), limit_indices: Ints = (), strides: Ints = ()
) -> Array:
    require_lengths(operand.ndim, start_indices=start_indices, limit_indices=limit_indices, strides=strides)
    for start, limit, stride, extent in zip(start_indices, limit_indices, strides, operand.shape, strict=True):
        require(0 <= start <= limit <= extent and stride > 0, f"{start}:{limit}:{stride} is no slice of size {extent}.")
    return operand[*map(slice, start_indices, limit_indices, strides), ...]


@kernel("stablehlo.real_dynamic_slice", widen=False)
def real_dynamic_slice(xp: Namespace, operand: Array, start: Array, limit: Array, strides: Array) -> Array:
    starts, limits, steps = as_ints(start), as_ints(limit), as_ints(strides)
    require_lengths(operand.ndim, start_indices=starts, limit_indices=limits, strides=steps)
    if all(step == 1 for step in steps):  # JAX writes a dynamic_slice of symbolic size so, and counts on its clamping.
        return operand[_block(operand, starts, [stop - first for first, stop in zip(starts, limits, strict=True)])]
    return static_slice(xp, operand, start_indices=starts, limit_indices=limits, strides=steps)


@kernel("stablehlo.dynamic_slice", widen=False)
def dynamic_slice(xp: Namespace, operand: Array, *start_indices: Array, slice_sizes: Ints = ()) -> Array:
    return operand[_block(operand, [as_ints(start, 0) for start in start_indices], slice_sizes)]


@kernel("stablehlo.dynamic_update_slice", widen=False)
def dynamic_update_slice(xp: Namespace, operand: Array, update: Array, *start_indices: Array) -> Array:
    require_same("The element types", [operand.dtype, update.dtype])
    block = _block(operand, [as_ints(start, 0) for start in start_indices], update.shape)
    result = copy_for_update(operand, block, update)
    result[block] = update
    return result


def _block(operand: Array, starts: Ints, sizes: Ints) -> tuple[slice, ...]:
    require_lengths(operand.ndim, start_indices=starts, slice_sizes=sizes)
    block = []
    for start, size, extent in zip(starts, sizes, operand.shape, strict=True):
        require(0 <= size <= extent, f"A block of shape {list(sizes)} does not fit in {list(operand.shape)}.")
        start = min(max(start, 0), extent - size)  # The spec shifts the block; NumPy would shorten it.
        block.append(slice(start, start + size))
    return tuple(block)


@kernel("stablehlo.concatenate", widen=False)
def concatenate(xp: Namespace, *inputs: Array, dimension: int) -> Array:
    require(inputs, "It has no operands.")
    require_axes("dimension", [dimension], inputs[0].ndim)
    require_same("The element types", [each.dtype for each in inputs])
    return xp.concatenate(inputs, dimension)


@kernel("stablehlo.pad", widen=False)
def pad(
    xp: Namespace,
    operand: Array,
    padding_value: Array,
    *,
    edge_padding_low: Ints = (),
    edge_padding_high: Ints = (),
    interior_padding: Ints = (),
) -> Array:
    low, high, interior = edge_padding_low, edge_padding_high, interior_padding
    require_lengths(operand.ndim, edge_padding_low=low, edge_padding_high=high, interior_padding=interior)
    require(all(gap >= 0 for gap in interior), f"interior_padding cannot be negative, as in {list(interior)}.")
    require(padding_value.ndim == 0, "The padding value must be a scalar.")
    require_same("The element types", [operand.dtype, padding_value.dtype])
    steps = [gap + 1 for gap in interior]
    shape = padded_shape(operand.shape, list(zip(low, high, strict=True)), steps)
    if not any((*low, *high, *interior)):
        return operand
    result = xp.full(allocatable(shape, operand.dtype), padding_value, operand.dtype)
    source, target = [], []
    for extent, before, step, size in zip(operand.shape, low, steps, shape, strict=True):
        first, stop = max(-(before // step), 0), min(-((before - size) // step), extent)  # Negative padding crops.
        if first >= stop:
            return result
        source.append(slice(first, stop))
        target.append(slice(before + first * step, before + (stop - 1) * step + 1, step))
    result[tuple(target)] = operand[tuple(source)]
    return result


@kernel("stablehlo.dynamic_pad", widen=False)
def dynamic_pad(xp: Namespace, operand: Array, padding_value: Array, low: Array, high: Array, interior: Array) -> Array:
    lows, highs, gaps = as_ints(low), as_ints(high), as_ints(interior)
    return pad(xp, operand, padding_value, edge_padding_low=lows, edge_padding_high=highs, interior_padding=gaps)


def padded_shape(shape: Ints, padding: Sequence[Ints], dilations: Ints) -> list[int]:
    axes = zip(shape, padding, dilations, strict=True)
    return [low + max((extent - 1) * dilation + 1, 0) + high for extent, (low, high), dilation in axes]
