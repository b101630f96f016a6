"""Reductions, over axes and over windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_ints, other_axes, require, require_axes, require_lengths, require_same
from .folding import SHORT, Prepare, along_last_axis, at_positions, has_ufunc, in_order, inputs_and_inits, with_ufunc
from .sliding import Sliding

if TYPE_CHECKING:
    from ..bodies import Body

_COPY_BUDGET = 1 << 24  # The elements of all windows together, past which they are not laid out side by side.


@kernel("stablehlo.reduce", widen=False)
def reduce(xp: Namespace, *operands: Array, dimensions: Ints = (), regions: Sequence[Body]) -> list[Array]:
    (body,) = regions
    inputs, inits = inputs_and_inits(body, operands)
    require_axes("dimensions", dimensions, inputs[0].ndim)
    return _reduce(xp, body, inputs, inits, tuple(sorted(dimensions)))


def _reduce(xp: Namespace, body: Body, inputs: list[Array], inits: list[Array], axes: tuple[int, ...]) -> list[Array]:
    first, kept = inputs[0], other_axes(inputs[0].ndim, axes)
    length = math.prod(first.shape[axis] for axis in axes)

    def fold(ufunc: Any, prepare: Prepare) -> Array:
        init = prepare(inits[0])
        return ufunc.reduce(prepare(first), axes, init.dtype, initial=init[()])

    if has_ufunc(body, first.dtype, length):
        return [with_ufunc(xp, body, first.dtype, fold)]
    shape = [*(first.shape[axis] for axis in kept), length]
    return along_last_axis(xp, body, [each.transpose(*kept, *axes).reshape(shape) for each in inputs], inits)


@kernel("stablehlo.reduce_window", widen=False)
def reduce_window(
    xp: Namespace,
    *operands: Array,
    window_dimensions: Ints = (),
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Sequence[Ints] = (),
    regions: Sequence[Body],
) -> list[Array]:
    (body,) = regions
    inputs, inits = inputs_and_inits(body, operands)
    first = inputs[0]
    _require_window(first, window_dimensions)
    sliding = Sliding.of(window_dimensions, window_strides, padding, base_dilations, window_dilations)
    counts, taps, axes = sliding.counts(first.shape), math.prod(window_dimensions), tuple(range(first.ndim))
    if 0 in counts:
        return [xp.empty(counts, each.dtype) for each in inputs]

    def fold(ufunc: Any, prepare: Prepare) -> Array:
        operand, init = prepare(first), prepare(inits[0])
        # Padding repeats the initial value, which a running total would take only once.
        if (running := _running(sliding, first.shape)) and ufunc(init, init) == init:
            axis, flipped = running
            return ufunc(init, xp.flip(ufunc.accumulate(xp.flip(operand, flipped), axis, init.dtype), flipped))
        windows = sliding.windows(xp, operand, init)
        if taps > SHORT:
            return ufunc.reduce(windows, axes, init.dtype, initial=init[()])
        total = xp.full(counts, init)
        for tap in np.ndindex(*window_dimensions):
            ufunc(total, windows[tap], out=total)
        return total

    if has_ufunc(body, first.dtype, taps):
        return [with_ufunc(xp, body, first.dtype, fold)]
    views = [sliding.windows(xp, each, init) for each, init in zip(inputs, inits, strict=True)]
    if taps > SHORT and views[0].size <= _COPY_BUDGET:
        return _reduce(xp, body, views, inits, axes)
    return in_order(body, inits, ([view[*tap, ...] for view in views] for tap in np.ndindex(*window_dimensions)))


def _running(sliding: Sliding, shape: Ints) -> tuple[int, tuple[int, ...]] | None:
    """If the windows are the prefixes or suffixes of an axis, as in JAX's `cumsum`: that axis, and those to flip."""
    window = sliding.window
    wide = [axis for axis, size in enumerate(window.size) if size > 1 or any(sliding.padding[axis])]
    if len(wide) != 1 or any(n != 1 for n in (*window.stride, *window.dilation, *sliding.base_dilations)):
        return None
    (axis,) = wide
    low, high = sliding.padding[axis]
    if window.size[axis] < shape[axis] or sorted((low, high)) != [0, window.size[axis] - 1]:
        return None
    return axis, (axis,) if high else ()


@kernel("custom_call.stablehlo.dynamic_reduce_window", widen=False)
def dynamic_reduce_window(xp: Namespace, *operands: Array, regions: Sequence[Body]) -> list[Array]:
    size, strides, base_dilations, dilations = map(as_ints, operands[-5:-1])
    return reduce_window(
        xp,
        *operands[:-5],
        window_dimensions=size,
        window_strides=strides,
        base_dilations=base_dilations,
        window_dilations=dilations,
        padding=as_ints(operands[-1], 2),
        regions=regions,
    )


@kernel("stablehlo.select_and_scatter", widen=False)
def select_and_scatter(
    xp: Namespace,
    operand: Array,
    source: Array,
    init_value: Array,
    *,
    window_dimensions: Ints = (),
    window_strides: Ints = (),
    padding: Sequence[Ints] = (),
    regions: Sequence[Body],
) -> list[Array]:
    select, scatter = regions
    size = window_dimensions or (1,) * operand.ndim
    _require_window(operand, size)
    sliding = Sliding.of(size, window_strides, padding)
    require_same("The source's shape and the number of windows", [source.shape, sliding.counts(operand.shape)])
    (source,), (init,) = inputs_and_inits(scatter, [source, init_value])
    result = xp.broadcast_to(init, operand.shape)
    if not source.size or not operand.size:
        return [result]
    windows = sliding.windows(xp, xp.arange(operand.size).reshape(operand.shape), xp.asarray(-1))
    values, chosen = operand.reshape(-1), xp.full(source.shape, -1)
    for tap in np.ndindex(*size):  # Padding, at position -1, is never chosen.
        candidate = windows[*tap, ...]
        (keep,) = select.each(xp.asarray(values[chosen]), xp.asarray(values[candidate]))
        chosen = xp.where((candidate < 0) | (keep & (chosen >= 0)), chosen, candidate)
    return at_positions(xp, scatter, [result], chosen[chosen >= 0], [source[chosen >= 0]])


def _require_window(operand: Array, size: Ints) -> None:
    require_lengths(operand.ndim, window_dimensions=size)
    require(all(n > 0 for n in size), f"window_dimensions must be positive, unlike {list(size)}.")
