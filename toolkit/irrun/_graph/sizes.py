"""The sizes in a program, and its tensors cropped to smaller ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .bodies import rebuilt
from .constant import Constant
from .model import Function, Node
from .program import Program
from .types import TensorType

_LONGEST_SHAPE = 16
_RESHAPES = ("reshape", "view", "flatten")


@dataclass(frozen=True)
class Resizing:
    """Called with a size, gives the new one: from `targets`, or as the product of its `factors`' new sizes.

    A tensor is cropped from the `starts` for its sizes. With `indices`, integers that would now be out of range wrap
    round; with `shapes`, short lists of integers are taken for sizes.
    """

    targets: Mapping[int, int]
    factors: Mapping[int, Sequence[int]] = field(default_factory=dict)
    starts: Mapping[int, int] = field(default_factory=dict)
    indices: bool = False
    shapes: bool = False

    def __call__(self, size: int) -> int:
        return math.prod(map(self, self.factors[size])) if size in self.factors else self.targets.get(size, size)

    def content(self, old: Any) -> Any:
        """The same object, where nothing changes."""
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
                bound = min((size for size in (*self.targets, *self.factors) if size > old.max()), default=0)
                new = np.asarray(new % self(bound), old.dtype) if 0 < self(bound) <= old.max() else new
            if np.array_equal(new, old):
                return old
        elif new.shape == old.shape:
            return old
        return new.copy()


def with_contents(program: Program, resizing: Resizing) -> Program:
    """With inputs and constants resized. A constant node that changes becomes one of the program's constants."""
    constants = {value.name: resizing.content(program.constants[value.name]) for value in program.entry.captures}

    def stays(node: Node) -> bool:
        literal = node.attrs.get("value") if node.role == "constant" else None
        old = literal.array if isinstance(literal, Constant) else literal
        if not isinstance(old, np.ndarray | int) or (new := resizing.content(old)) is old:
            return True
        constants[node.outputs[0].name] = new
        return False

    def edit(function: Function) -> Function:
        nodes = tuple(filter(stays, function.nodes))
        return function if nodes == function.nodes else replace(function, nodes=nodes)

    entry = replace(rebuilt(program.entry, edit))  # A writer takes the same object for the same text.
    return replace(program, entry=entry, constants=constants, _args=resizing.content(program._args), _native={})


def factors_in(program: Program) -> dict[int, list[int]]:
    """The sizes that a reshape makes from several others, or splits into them."""
    found: dict[int, list[int]] = {}
    for node in program.entry.walk():
        types = [each[0].type for each in (node.inputs, node.outputs) if each]
        shapes: list[Any] = [each.shape for each in types if isinstance(each, TensorType) and not each.is_dynamic]
        if len(shapes) == 2 and any(word in node.op.lower() for word in _RESHAPES):
            for one, several in _groups(*shapes):
                if len(one) == 1 and len(several) > 1:
                    found.setdefault(one[0], several)
    return found


def _groups(before: Sequence[int], after: Sequence[int]) -> Iterator[list[list[int]]]:
    """The runs of dimensions that hold the same elements on both sides, the shorter run first."""
    rests = [[size for size in shape if size > 1] for shape in (before, after)]
    while all(rests) and math.prod(rests[0]) == math.prod(rests[1]):
        runs = [[rest.pop(0)] for rest in rests]
        while math.prod(runs[0]) != math.prod(runs[1]):
            side = int(math.prod(runs[1]) < math.prod(runs[0]))
            runs[side].append(rests[side].pop(0))
        yield sorted(runs, key=len)
