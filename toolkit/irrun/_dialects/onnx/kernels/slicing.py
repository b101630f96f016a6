"""Cutting, joining and padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...._graph.memory import allocatable
from ...._support.errors import IrrunError
from ...maths.indices import along, coordinates
from ...registry import Array, Namespace, kernel
from .arguments import axes_in, axis_in, integer, integers


@kernel("onnx.Concat", widen=False)
def concat(xp: Namespace, *operands: Array, axis: int = 1) -> Array:
    return xp.concatenate(operands, axis_in(operands[0].ndim, axis))


@kernel("onnx.Split", widen=False)
def split(
    xp: Namespace, x: Array, split: Array = (), *, n_outputs: int, axis: int = 0, num_outputs: int | None = None
) -> tuple[Array, ...]:
    axis = axis_in(x.ndim, axis)
    sizes = integers(split)
    if not sizes:
        chunk = -(-x.shape[axis] // n_outputs)
        sizes = tuple(min(max(x.shape[axis] - chunk * index, 0), chunk) for index in range(n_outputs))
    if len(sizes) != n_outputs or num_outputs not in (None, n_outputs):
        raise IrrunError(f"It makes {num_outputs or len(sizes)} part(s), but has {n_outputs} result(s).")
    return tuple(parts(x, sizes, axis))


def parts(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise IrrunError(f"Dimension {axis} of size {x.shape[axis]} does not split into {list(sizes)}.")
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@kernel("onnx.Slice", widen=False)
def slice_(xp: Namespace, x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    starts = integers(starts)
    axes = axes_in(x.ndim, tuple(range(len(starts))) if axes is None else axes)
    steps = (1,) * len(starts) if steps is None else integers(steps)
    window = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, integers(ends), steps, strict=True):
        # Going backwards from before the beginning, ONNX starts at the first element where Python takes none.
        window[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[(*window, ...)]


@kernel("onnx.Pad", widen=False)
def pad(
    xp: Namespace, x: Array, pads: Array, value: Array = None, axes: Array = None, *, mode: str = "constant"
) -> Array:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise IrrunError(f"{mode!r} is not a mode of padding.")
    pads = integers(pads)
    axes = range(x.ndim) if axes is None else axes_in(x.ndim, axes)
    if len(pads) != 2 * len(axes):
        raise IrrunError(f"It has {len(pads)} pads for {len(axes)} dimension(s).")
    widths = [(0, 0)] * x.ndim
    for axis, low, high in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = low, high
    shape = allocatable([size + low + high for size, (low, high) in zip(x.shape, widths, strict=True)], x.dtype)
    kept = [slice(max(-low, 0), high if high < 0 else None) for low, high in widths]  # Negative pads crop.
    x = x[(*kept, ...)]
    if mode != "constant":
        return xp.pad(x, [(max(low, 0), max(high, 0)) for low, high in widths], mode) if x.ndim else x
    is_default = value is None or not xp.size(value)
    result = xp.full(shape, ("" if x.dtype.kind == "O" else 0) if is_default else xp.reshape(value, ()), x.dtype)
    inside = [slice(max(low, 0), max(low, 0) + size) for size, (low, _) in zip(x.shape, widths, strict=True)]
    result[(*inside, ...)] = x
    return result


@kernel("onnx.Trilu", widen=False)
def trilu(xp: Namespace, x: Array, k: Array = 0, *, upper: int = 1) -> Array:
    rows, columns = x.shape[-2:]
    offsets = xp.arange(columns) - xp.arange(rows)[:, None]
    keep = offsets >= integer(k) if upper else offsets <= integer(k)
    return xp.where(keep, x, xp.asarray("" if x.dtype.kind == "O" else 0, x.dtype))


@kernel("onnx.ReverseSequence", widen=False)
def reverse_sequence(xp: Namespace, x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    x = xp.moveaxis(x, (batch_axis, time_axis), (0, 1))
    if lengths.shape != x.shape[:1] or ((lengths < 0) | (lengths > x.shape[1])).any():
        raise IrrunError(f"It needs {len(x)} length(s) from 0 to {x.shape[1]}.")
    time = xp.arange(x.shape[1])
    source = xp.where(time < lengths[:, None], lengths[:, None] - 1 - time, time)
    return xp.moveaxis(x[coordinates(xp, source, 1)], (0, 1), (batch_axis, time_axis))
