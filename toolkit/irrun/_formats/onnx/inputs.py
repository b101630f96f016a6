"""Seeded inputs for a program of ONNX ops, valid where they are indices, axes or sizes."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Node, Value
from ..._graph.program import Program, derive, dry_run
from ..._graph.room import require_room
from ..._graph.types import Dim, TensorType, dtype_named, is_integer
from ..._support.errors import IrrunError
from ..generate import generate_inputs
from .demands import DEMANDS, Use

_SAME_VALUES = ("Identity", "Cast", "CastLike")
_SAME_RANGE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split", "Gather")
_LINEAR = re.compile(r"(?:(\d{1,3})\*)?[A-Za-z_]\w*(?: ?\+ ?(\d{1,3}))?")
_TRIALS = 40


def generate(program: Program) -> tuple[Any, ...]:
    """A seeded value for each input.

    Dynamic sizes are the first on which the program runs: what its ops ask of them is written nowhere.
    """
    if not any(isinstance(value.type, TensorType) and value.type.is_dynamic for value in program.entry.inputs):
        return _generate(program, 2, 2)
    for batch, other in itertools.islice(_sizes(program), _TRIALS):
        with contextlib.suppress(IrrunError):
            args = _generate(program, batch, other)
            deque(dry_run(program, args), maxlen=0)
            return args
    return _generate(program, 2, 2)


def _sizes(program: Program) -> Iterator[tuple[int, int]]:
    """Sizes for the first dimensions and for the others: small ones, those the program mentions, those of images."""
    types = [value.type for node in program.entry.walk() for value in (*node.inputs, *node.outputs)]
    mentioned = dict.fromkeys(size for each in types if isinstance(each, TensorType) for size in each.shape)
    fixed = [size for size in mentioned if isinstance(size, int) and 0 < size <= 1024][:8]
    sizes = [2, 1, 4, *fixed, 8, 32, 224]
    pairs = [(2, 2), (1, 2), (1, 1), *((batch, size) for size in sizes for batch in (2, 1)), *((n, 2) for n in fixed)]
    pairs += [(size, size) for size in fixed if size <= 32]
    dims = [(axis, dim) for value in program.entry.inputs for axis, dim in enumerate(_declared(value) or ())]
    varies = {axis == 0 for axis, dim in dims if isinstance(dim, Dim)}
    return iter(dict.fromkeys((a if True in varies else 2, b if False in varies else 2) for a, b in pairs))


def _declared(value: Value) -> tuple[int | Dim, ...] | None:
    return value.type.shape if isinstance(value.type, TensorType) else None


def _generate(program: Program, batch: int, other: int) -> tuple[Any, ...]:
    firsts = {shape[0] for value in program.entry.inputs if (shape := _declared(value))}

    def size(axis: int, dim: int | Dim) -> int:
        if isinstance(dim, int):
            return dim
        chosen = batch if (axis == 0 if dim.symbol == "?" else dim in firsts) else other
        linear = _LINEAR.fullmatch(dim.symbol)
        return chosen * int(linear[1] or 1) + int(linear[2] or 0) if linear else chosen

    def sized(value: Value) -> Value:
        if not isinstance(value.type, TensorType):
            return value
        return Value(
            value.name, TensorType(value.type.dtype, tuple(itertools.starmap(size, enumerate(value.type.shape))))
        )

    inputs = list(map(sized, program.entry.inputs))
    for value in inputs:
        require_room(value.type)
    demands = _Demands(program, inputs, sized)
    drawn = generate_inputs(derive(program, entry=replace(program.entry, inputs=tuple(inputs))), demands.ranges)
    return tuple(demands.values.get(value.name, array) for value, array in zip(inputs, drawn, strict=True))


class _Demands:
    """What the ops ask of the inputs: the `values` of some, and the `ranges` of others. The first to ask decides."""

    def __init__(self, program: Program, inputs: list[Value], sized: Callable[[Value], Value]) -> None:
        self.values: dict[str, np.ndarray] = {}
        self.ranges: dict[str, range] = {}
        self._constants: Mapping[str, Any] = program.constants
        self._inputs = {value.name: value.type for value in inputs if isinstance(value.type, TensorType)}
        self._same: dict[str, str] = {}
        self._within: dict[str, str] = {}
        self._literals: dict[str, Any] = {}
        for node in program.entry.walk():
            self._follow(node)
            if node.op in DEMANDS and any(self._source(value) in self._inputs for value in node.inputs):
                shapes = [_declared(sized(value)) for value in node.inputs]
                results = [_declared(value) for value in node.outputs]
                use = Use(node, shapes, results, lambda index, node=node: self._known(node, index))  # type: ignore[misc]
                # Where the types are unknown or contradict each other, the run will say what is wrong.
                with contextlib.suppress(TypeError, ValueError, LookupError, ArithmeticError, StopIteration):
                    for index, demand in DEMANDS[node.op](use).items():
                        if index < len(node.inputs):
                            self._meet(node.inputs[index], demand)

    def _follow(self, node: Node) -> None:
        if node.role == "constant" and node.outputs and node.attrs:
            self._literals[node.outputs[0].name] = node.attrs.get("value", next(iter(node.attrs.values())))
        op = node.op.removeprefix("onnx.")
        pairs = [(result, operand) for operand in node.inputs[:1] for result in node.outputs]
        if node.role == "wrapper" and node.regions:
            pairs = list(zip(node.regions[0].inputs, node.inputs, strict=False))
        if node.role == "wrapper" or op in _SAME_VALUES:
            self._same.update((value.name, self._same.get(source.name, source.name)) for value, source in pairs)
        if node.role == "wrapper" or op in _SAME_VALUES + _SAME_RANGE:
            self._within.update((value.name, self._source(source)) for value, source in pairs)

    def _source(self, value: Value) -> str:
        return self._within.get(value.name, value.name)

    def _known(self, node: Node, index: int) -> list[Any] | None:
        name = node.inputs[index].name if index < len(node.inputs) else ""
        name = self._same.get(name, name)
        found = self._constants[name] if name in self._constants else self.values.get(name, self._literals.get(name))
        return None if found is None else np.ravel(found.array if isinstance(found, Constant) else found).tolist()

    def _meet(self, value: Value, demand: Any) -> None:
        name = self._source(value)
        if name not in self._inputs:
            return
        dtype = dtype_named(self._inputs[name].dtype)
        shape: Any = self._inputs[name].shape
        if isinstance(demand, range):
            earlier = self.ranges.get(name, demand)
            common = range(max(earlier.start, demand.start), min(earlier.stop, demand.stop))
            if common and is_integer(dtype):
                self.ranges[name] = common
        elif name == self._same.get(value.name, value.name) or np.size(demand) == np.prod(shape) == 1:
            array = np.asarray(demand).astype(dtype)
            self.values.setdefault(name, array.reshape(shape) if array.ndim else np.full(shape, array))
