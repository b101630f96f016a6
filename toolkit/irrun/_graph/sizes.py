"""The sizes in a program, and its tensors cropped to smaller ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import storage
from .bodies import rebuilt
from .constant import Constant
from .model import Function, Node, Value
from .ops import info
from .program import Program, arguments_of, derive, format_of
from .types import Dim, TensorType, Type

_LONGEST_SHAPE = 16
_COMPARISONS = ("lt", "le", "gt", "ge", "ne")


@dataclass(frozen=True)
class Resizing:
    """Called with a size, gives the new one: from `targets`, or from the new sizes of its `factors` or `terms`.

    A tensor is cropped from the `starts` for its sizes. With `indices`, integers that would now be out of range wrap
    round; with `shapes`, short lists of integers are taken for sizes.
    """

    targets: Mapping[int, int]
    factors: Mapping[int, Sequence[int]] = field(default_factory=dict)
    terms: Mapping[int, Sequence[int]] = field(default_factory=dict)
    starts: Mapping[int, int] = field(default_factory=dict)
    indices: bool = False
    shapes: bool = False

    def __call__(self, size: int) -> int:
        if size in self.terms:
            return sum(map(self, self.terms[size]))
        return math.prod(map(self, self.factors[size])) if size in self.factors else self.targets.get(size, size)

    def content(self, old: Any) -> Any:
        """An input or a constant, cropped. The same object, where nothing changes."""
        if isinstance(old, tuple | list):
            return type(old)(map(self.content, old))
        if type(old) is int and self.shapes:
            return self(old)
        if not isinstance(old, np.ndarray):
            return old
        starts = [min(self.starts.get(size, 0), size - self(size)) for size in old.shape]
        window: list[Any] = [slice(start, start + self(size)) for start, size in zip(starts, old.shape, strict=True)]
        new = old[(*window, ...)]
        if old.dtype.kind in "iu" and old.size:
            if self.shapes and old.ndim <= 1 and old.size <= _LONGEST_SHAPE:
                new = np.array([self(int(each)) for each in old.flat], old.dtype).reshape(old.shape)
            elif self.indices and old.min() >= 0:
                sizes = (*self.targets, *self.factors, *self.terms)
                bound = min((size for size in sizes if size > old.max()), default=0)
                new = np.asarray(new % self(bound), old.dtype) if 0 < self(bound) <= old.max() else new
            if np.array_equal(new, old):
                return old
        elif new.shape == old.shape:
            return old
        return new.copy()


def with_contents(program: Program, resizing: Resizing) -> Program:
    """With inputs, constants and attributes resized, but no type. A constant node that changes becomes a constant."""
    format, names = format_of(program), [value.name for value in program.entry.captures]
    before = [*(program.constants[name] for name in names), *arguments_of(program)]
    after = list(map(resizing.content, before))
    if format.has_strides:
        after = _laid_out_like(before, after, resizing)
    constants = dict(zip(names, after, strict=False))

    def stays(node: Node) -> bool:
        literal = node.attrs.get("value") if node.role == "constant" else None
        old = literal.array if isinstance(literal, Constant) else literal
        if not isinstance(old, np.ndarray | int) or (new := resizing.content(old)) is old:
            return True
        constants[node.outputs[0].name] = new
        return False

    def edit(function: Function) -> Function:
        nodes = tuple(format.with_sizes(node, resizing) for node in function.nodes if stays(node))
        return function if nodes == function.nodes else replace(function, nodes=nodes)

    entry = replace(rebuilt(program.entry, edit))  # A writer takes the same object for the same text.
    return derive(program, entry=entry, constants=constants, args=after[len(names) :])


def with_limits(program: Program, size: Callable[[int], int]) -> Program:
    """With the plain numbers resized that a module compares with, as a loop does its counter."""

    def edited(node: Node) -> Node:
        limit = node.attrs.get("other")
        if type(limit) is not int or size(limit) == limit or info(node).name not in _COMPARISONS:
            return node
        return replace(node, attrs={**node.attrs, "other": size(limit)})

    def edit(function: Function) -> Function:
        nodes = tuple(map(edited, function.nodes))
        return function if nodes == function.nodes else replace(function, nodes=nodes)

    return derive(program, entry=rebuilt(program.entry, edit))


def _laid_out_like(before: Sequence[Any], after: Sequence[Any], size: Resizing) -> list[Any]:
    """The tensors `after`, in memory as those `before` are: transposed, broadcast, with gaps, offset or shared."""
    sharing = defaultdict(list)
    for index, old in enumerate(before):
        if isinstance(old, np.ndarray) and old.size:
            sharing[id(storage.root(old))].append(index)
    result = list(after)
    for group in sharing.values():
        if all(after[index] is before[index] for index in group):
            continue
        layouts = {index: layout_like(before[index], after[index].shape, size) for index in group}
        ends = (
            (start + 1 + sum((n - 1) * step for n, step in zip(after[index].shape, steps, strict=True)))
            * after[index].itemsize
            for index, (steps, start) in layouts.items()
        )
        widest = max(after[index].itemsize for index in group)
        memory = np.zeros(math.ceil(max(ends) / widest) * widest, np.uint8)
        for index, (steps, start) in layouts.items():
            result[index] = storage.view(memory, after[index].dtype, after[index].shape, steps, start)
            result[index][...] = after[index]
    return result


def layout_like(old: np.ndarray, shape: Sequence[int], size: Callable[[int], int] = int) -> tuple[list[int], int]:
    """Strides and an offset for `shape`, with the axes in the order of `old`, and a gap wherever that has one."""
    strides, steps = storage.strides(old), [0] * old.ndim
    axes = sorted((axis for axis in range(old.ndim) if strides[axis]), key=lambda a: (strides[a], old.shape[a] > 1, -a))
    old_span = span = 1  # Of the axes inside this one.
    for axis in axes:
        if strides[axis] < old_span:  # It overlaps them, as after an `unfold`.
            steps[axis] = min(strides[axis], max(span - 1, 1))
        elif strides[axis] % old_span:
            steps[axis] = span + 1
        else:
            steps[axis] = span * min(strides[axis] // old_span, 2)
        if old.shape[axis] > 1:
            old_span, span = strides[axis] * old.shape[axis], steps[axis] * shape[axis]
    start, rest = 0, storage.offset(old)
    for axis in reversed(axes):
        if old.shape[axis] > 1:
            index, rest = divmod(rest, strides[axis])
            # Two views that did not overlap stay apart, and two that did still do.
            start += steps[axis] * (
                shape[axis] if index >= old.shape[axis] else min(size(index), index, shape[axis] - 1)
            )
    return steps, start + min(rest, 1)


def factors_in(program: Program) -> dict[int, list[int]]:
    """The sizes that a reshape makes from several others, or splits into them."""
    found: dict[int, list[int]] = {}
    for node in program.entry.walk():
        if info(node).name == "reshape" and node.inputs and node.outputs:
            before, after = known_shape(node.inputs[0].type), known_shape(node.outputs[0].type)
            for one, several in _groups(before, after) if before and after else ():
                if len(one) == 1 and len(several) > 1:
                    found.setdefault(one[0], several)
    return found


def terms_in(program: Program) -> dict[int, list[int]]:
    """The sizes that a concatenation adds up from several others, or that a split or a recurrent op divides."""
    found: dict[int, list[int]] = {}
    for node in program.entry.walk():
        if info(node).name == "rnn" and node.outputs:  # Its weights stack up to four gates, or both directions.
            for hidden in known_shape(node.outputs[-1].type)[-1:]:
                sizes = {size for value in node.inputs for size in known_shape(value.type)}
                found.update((count * hidden, [hidden] * count) for count in (2, 3, 4) if count * hidden in sizes)
        if info(node).name not in ("cat", "split") or not (node.inputs and node.outputs):
            continue
        whole, parts = (node.outputs[0], node.inputs) if info(node).name == "cat" else (node.inputs[0], node.outputs)
        total, shapes = known_shape(whole.type), [known_shape(value.type) for value in parts]
        if all(len(shape) == len(total) for shape in shapes):
            for size, *terms in zip(total, *shapes, strict=True):
                if sum(terms) == size > max(terms):
                    found.setdefault(size, terms)
    return found


def known_shape(type: Type) -> list[int]:
    """A tensor's sizes, the dynamic ones as they were traced. Empty unless all are known."""
    sizes = (
        [each.hint if isinstance(each, Dim) else each for each in type.shape] if isinstance(type, TensorType) else []
    )
    return [size for size in sizes if size is not None] if None not in sizes else []


def traced_shape(value: Value, content: Any) -> tuple[int, ...] | None:
    """The shape of an input's content, with the dynamic sizes as they were traced. None if it is no tensor."""
    if not isinstance(content, np.ndarray):
        return None
    dims = value.type.shape if isinstance(value.type, TensorType) else content.shape
    pairs = zip(dims, content.shape, strict=True)
    return tuple(dim.hint if isinstance(dim, Dim) and dim.hint is not None else size for dim, size in pairs)


def repeated(array: np.ndarray, shape: Sequence[int], shift: int = 0) -> np.ndarray:
    """A new array of `shape`: along each axis, the values from position `shift` on, and then again from the start."""
    for axis, size in enumerate(shape):
        array = array.take(np.arange(shift, shift + size), axis, mode="wrap")
    return array.copy()


def index_bound(array: np.ndarray, sizes: Iterable[tuple[int, int]]) -> int:
    """What integers must stay under, if they could index an axis that shrinks; else 0. `sizes` are old and new."""
    if array.dtype.kind not in "iu" or not array.size:
        return 0
    needed = max(int(array.max()) + 1, -int(array.min()))
    return min((new for old, new in sizes if new < needed <= old), default=0)


def _groups(before: Sequence[int], after: Sequence[int]) -> Iterator[list[list[int]]]:
    """The runs of dimensions that hold the same elements on both sides, the shorter run first."""
    rests = [[size for size in shape if size > 1] for shape in (before, after)]
    while all(rests) and math.prod(rests[0]) == math.prod(rests[1]):
        runs = [[rest.pop(0)] for rest in rests]
        while math.prod(runs[0]) != math.prod(runs[1]):
            side = int(math.prod(runs[1]) < math.prod(runs[0]))
            runs[side].append(rests[side].pop(0))
        yield sorted(runs, key=len)
