"""Other sizes at which to try a program with dynamic axes."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from ..._graph import storage
from ..._graph.program import Program, arguments_of, derive, dry_run, signature_of
from ..._graph.sizes import index_bound, layout_like, repeated
from ..._graph.torch_tensors import Bridge
from ..._graph.types import Dim, TensorType, is_inexact
from ..._support.errors import RunError
from .arguments import broken_guard

Shapes = list[tuple[int, ...] | None]  # One for each input; None for one that is no tensor.

_LINEAR = re.compile(r"(?:([1-9]\d*)\*)?([A-Za-z_]\w*)( [+-] \d+)?")
_MOST_MOVED = 64  # How far a size is moved from the one wanted, in search of one that the guards allow.
_MOST_RUNS = 4  # For each size wanted.


def other_sizes(program: Program) -> Iterator[Program]:
    """The program on a few other sizes of its dynamic axes, within its ranges and guards, on which it runs."""
    args, seen = arguments_of(program), list[Shapes]()
    for choices in _choices(program):
        for shapes in islice((each for each in choices if each not in seen), _MOST_RUNS):
            seen.append(shapes)
            other = derive(program, args=all_resized(args, shapes))
            try:
                deque(dry_run(other, arguments_of(other)), maxlen=0)
            except RunError:
                continue
            yield other
            break


def other_shapes(program: Program) -> Iterator[Shapes]:
    """The shapes that `other_sizes` tries first. They follow from the inputs' types and the guards alone."""
    seen: list[Shapes] = []
    for choices in _choices(program):
        for shapes in islice((each for each in choices if each not in seen), 1):
            seen.append(shapes)
            yield shapes


def all_resized(values: Sequence[Any], shapes: Sequence[Sequence[int] | None]) -> list[Any]:
    """`resized` for the arguments of one call, so that indices into one of them stay valid in another."""
    pairs = list(zip(values, shapes, strict=True))
    sizes = {each for value, shape in pairs if shape for each in zip(value.shape, shape, strict=True)}
    return [value if shape is None else resized(value, shape, sizes) for value, shape in pairs]


def resized(value: Any, shape: Sequence[int], sizes: set[tuple[int, int]] | None = None) -> Any:
    """A new array or tensor of `shape`, with the values of this one cut short or repeated, and its axes' order.

    Integers that could be indices along an axis that shrinks wrap round. `sizes` are the pairs of an old and a new
    size to go by for that, in place of its own.
    """
    if isinstance(value, torch.Tensor):
        array = resized(Bridge(copy=True).to_numpy(value.detach().cpu()), shape, sizes)
        return Bridge().to_torch(array).to(value.device).requires_grad_(value.requires_grad)
    new = repeated(value, shape) if value.size else np.zeros(shape, value.dtype)
    if bound := index_bound(value, set(zip(value.shape, shape, strict=True)) if sizes is None else sizes):
        new = np.asarray(new % bound, value.dtype)
    elif _has_fractions(value):  # A result from the wrong repeat must not pass for the right one.
        laps = sum(np.ix_(*(np.arange(size) // old for size, old in zip(shape, value.shape, strict=True))), 0)
        new = np.asarray(new * (8 / (8 + np.asarray(laps, np.float32))), value.dtype)
    if value.flags.c_contiguous or not new.size:
        return new
    strides, _ = layout_like(value, shape)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    laid_out = storage.view(np.zeros(span * new.itemsize, np.uint8), new.dtype, shape, strides)
    laid_out[...] = new
    return laid_out


def _has_fractions(array: np.ndarray) -> bool:
    """Not so for a mask, or for counts that are held as floats."""
    if not is_inexact(array.dtype):
        return False
    wide = array.astype(np.complex128)
    return bool((np.isfinite(wide) & (wide != np.round(wide))).any())


def _choices(program: Program) -> Iterator[Iterator[Shapes]]:
    """For each size wanted, the shapes nearest to it that are allowed, the nearest first.

    One is smaller, one has the other parity, and one is much larger and no multiple of four. Only the longest axes
    take that last, or a few together would make the tensors too large.
    """
    symbols = _symbols(program)
    longest = max(symbols.values(), default=0)
    wishes: list[Callable[[int], int]] = [
        lambda size: size * 5 // 8,
        lambda size: size + 1,
        lambda size: (2 * size + 6 if size % 2 == 0 else 2 * size + 5) if size == longest else size,
    ]
    for wish in wishes if symbols else ():
        yield _allowed(program, symbols, {name: wish(size) for name, size in symbols.items()})


def _allowed(program: Program, own: Mapping[str, int], wanted: Mapping[str, int]) -> Iterator[Shapes]:
    args, call = arguments_of(program), signature_of(program).call
    ranges = _ranges(program, own)

    def near(names: Sequence[str]) -> Iterator[dict[str, int]]:
        """Those `names` moved together. A step of their own size keeps whatever divides it."""
        aims = {name: min(max(wanted[name], ranges[name][0]), ranges[name][1]) for name in names}
        yield aims
        yield {name: 2 * own[name] if aim > own[name] else own[name] // 2 for name, aim in aims.items()}
        for distance in range(1, _MOST_MOVED):
            yield from ({name: aim + sign * distance for name, aim in aims.items()} for sign in (1, -1))

    moving = [name for name in own if wanted[name] != own[name] and ranges[name][0] < ranges[name][1]]
    equals = ([name for name in moving if own[name] == size] for size in sorted({own[name] for name in moving})[::-1])
    for names in (moving, *equals):
        for moved in near(names):
            sizes = {**own, **moved}
            if sizes == own or any(not ranges[name][0] <= size <= ranges[name][1] for name, size in moved.items()):
                continue
            shapes = _shapes(program, sizes)
            hollow = [
                each if shape is None else np.broadcast_to(0, shape) for each, shape in zip(args, shapes, strict=True)
            ]
            if call is None or not broken_guard(call, hollow):
                yield shapes


def _dims(program: Program) -> Iterator[tuple[int, int, Dim, tuple[str, int, int], int]]:
    """Each dynamic size of the inputs: its input and axis, its type, its formula, and what it is now.

    The formula is a symbol, a factor and an addend. Sizes of which nothing more is known are taken to be tied if equal.
    """
    for index, (value, given) in enumerate(zip(program.entry.inputs, arguments_of(program), strict=True)):
        for axis, dim in enumerate(value.type.shape if isinstance(value.type, TensorType) else ()):
            if isinstance(dim, Dim):
                size, linear = given.shape[axis], dim.binding and _LINEAR.fullmatch(dim.symbol)
                factor, symbol, addend = linear.groups() if linear else (None, str(size), None)
                yield index, axis, dim, (symbol, int(factor or 1), int((addend or "0").replace(" ", ""))), size


def _symbols(program: Program) -> dict[str, int]:
    return {symbol: (size - addend) // factor for *_, (symbol, factor, addend), size in _dims(program)}


def _ranges(program: Program, own: Mapping[str, int]) -> dict[str, tuple[int, int]]:
    """The least and the most for each symbol. No size becomes 0 or 1, which tracing takes for constants."""
    found = {name: (2, 4 * size + _MOST_MOVED) for name, size in own.items()}
    for _, _, dim, (symbol, factor, addend), _ in _dims(program):
        least, most = found[symbol]
        least = max(least, math.ceil((max(dim.lower, 2) - addend) / factor))
        found[symbol] = least, most if dim.upper is None else min(most, (dim.upper - addend) // factor)
    return found


def _shapes(program: Program, sizes: Mapping[str, int]) -> Shapes:
    shapes = [list(each.shape) if isinstance(each, np.ndarray) else None for each in arguments_of(program)]
    for index, axis, _, (symbol, factor, addend), _ in _dims(program):
        if (shape := shapes[index]) is not None:
            shape[axis] = factor * sizes[symbol] + addend
    return [None if shape is None else tuple(shape) for shape in shapes]
