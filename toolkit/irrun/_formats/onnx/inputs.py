"""Seeded inputs for a program of ONNX ops, valid where they are indices, axes or sizes."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.memory import require_room
from ..._graph.model import Node, Value
from ..._graph.program import Program, derive, dry_run
from ..._graph.types import Dim, TensorType, dtype_named, is_integer
from ..._support.errors import IrrunError
from ..generate import generate_inputs

_SAME_VALUES = ("Identity", "Cast", "CastLike")
_SAME_RANGE = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split", "Gather")
_LINEAR = re.compile(r"(?:(\d{1,3})\*)?[A-Za-z_]\w*(?: ?\+ ?(\d{1,3}))?")
_TRIALS = 40

# What an op asks of its operands, if it is to give results of the declared shapes: by position, their values or the
# `range` that their elements must lie in.
Demand = dict[int, Any]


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


@dataclass(frozen=True)
class Use:
    """A node with the shapes of its operands, and the declared ones of its results. `known` gives constant operands."""

    node: Node
    shapes: Sequence[Any]
    results: Sequence[Any]
    known: Callable[[int], list[Any] | None]

    @property
    def x(self) -> tuple[int, ...]:
        return self.shapes[0]

    def y(self, defaults: Sequence[int]) -> list[int]:
        """The first result's shape, with `defaults` where it is not declared."""
        declared = defaults if self.results[0] is None else self.results[0]
        return [size if isinstance(size, int) else defaults[axis] for axis, size in enumerate(declared)]

    def gives(self, shape: Sequence[int]) -> bool:
        return (self.results[0] is None or len(self.results[0]) == len(shape)) and self.y(shape) == list(shape)

    def count(self, operand: int) -> int:
        return math.prod(self.shapes[operand])

    def has(self, operand: int) -> bool:
        return operand < len(self.shapes) and self.shapes[operand] is not None

    def axis(self, default: int = 0) -> int:
        return self.node.attrs.get("axis", default) % len(self.x)

    def changed_axes(self, operand: int, count: int) -> list[int]:
        """The axes that an optional operand lists, chosen to include those along which the result differs."""
        if not self.has(operand):
            return list(range(count))
        y = self.y(self.x)
        return self.known(operand) or sorted(sorted(range(len(y)), key=lambda axis: y[axis] == self.x[axis])[:count])


def _choices(axes: Sequence[int], count: int) -> Iterator[tuple[int, ...]]:
    return itertools.islice(itertools.combinations(axes, count), 10_000)


def _without(shape: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    return [size for axis, size in enumerate(shape) if axis not in axes]


def _reduce(use: Use) -> Demand:
    def reduced(axes: Sequence[int]) -> list[int]:
        kept = [1 if axis in axes else size for axis, size in enumerate(use.x)]
        return kept if use.node.attrs.get("keepdims", 1) else _without(use.x, axes)

    return {1: next(axes for axes in _choices(range(len(use.x)), use.count(1)) if use.gives(reduced(axes)))}


def _squeeze(use: Use) -> Demand:
    ones = [axis for axis, size in enumerate(use.x) if size == 1]
    return {1: next(axes for axes in _choices(ones, use.count(1)) if use.gives(_without(use.x, axes)))}


def _unsqueeze(use: Use) -> Demand:
    def expanded(axes: Sequence[int]) -> list[int]:
        sizes = iter(use.x)
        return [1 if axis in axes else next(sizes) for axis in range(rank)]

    rank = len(use.x) + use.count(1)
    return {1: next(axes for axes in _choices(range(rank), use.count(1)) if use.gives(expanded(axes)))}


def _reshape(use: Use) -> Demand:
    sizes = use.y([-1] * use.count(1))
    return {1: [1 if size == -1 and -1 in sizes[axis + 1 :] else size for axis, size in enumerate(sizes)]}


def _expand(use: Use) -> Demand:
    sizes = use.y([1] * max(len(use.x), use.count(1)))
    return {1: sizes[len(sizes) - use.count(1) :]}


def _split(use: Use) -> Demand:
    axis = use.axis()
    sizes: list[Any] = [shape[axis] if shape and isinstance(shape[axis], int) else None for shape in use.results]
    rest, free = use.x[axis] - sum(filter(None, sizes)), sizes.count(None)
    shares = iter((rest + index) // free for index in range(free))
    return {1: [next(shares) if size is None else size for size in sizes]}


def _split_to_sequence(use: Use) -> Demand:
    count = use.count(1)
    return {1: [(use.x[use.axis()] + index) // count for index in range(count)]}


def _slice(use: Use) -> Demand:
    count = use.count(1)
    axes, steps, y = use.changed_axes(3, count), use.known(4) or [1] * count, use.y(use.x)
    given_starts, given_ends = use.known(1), use.known(2)
    starts, ends = [], []
    for index, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        size, span = use.x[axis], y[axis] * step
        start = 0 if step > 0 else size - 1
        if given_starts:
            start = slice(given_starts[index], None, step).indices(size)[0]
        elif given_ends:
            start = min(max(slice(None, given_ends[index], step).indices(size)[1] - span, 0), size)
        starts.append(start)
        ends.append(start + span if start + span >= 0 else -size - 1)
    return {1: starts, 2: ends, 3: axes, 4: steps}


def _pad(use: Use) -> Demand:
    axes, y = use.changed_axes(3, use.count(1) // 2), use.y(use.x)
    growth = [y[axis] - use.x[axis] for axis in axes]
    return {1: [each // 2 for each in growth] + [each - each // 2 for each in growth], 3: axes}


def _resize(use: Use) -> Demand:
    y, axes = use.y(use.x), use.node.attrs.get("axes", range(len(use.x)))
    # A ratio that float32 rounds down would lose the last element.
    scales = [y[axis] / use.x[axis] * (1 + 1e-6 * bool(y[axis] % use.x[axis])) for axis in axes]
    if len(use.shapes) == 2:
        return {1: scales}
    wanted = {1: [0] * len(axes) + [1] * len(axes), 2: scales, 3: [y[axis] for axis in axes]}
    return {index: values for index, values in wanted.items() if use.has(index) and use.count(index)}


def _elements(use: Use) -> Demand:
    """Distinct where they can be: with a repeated index, a scatter's result is undefined."""
    return {1: sum(np.indices(use.shapes[1], sparse=True)) % use.x[use.axis()]}


def _tuples(use: Use) -> Demand:
    *batch, length = use.shapes[1]
    sizes = use.x[use.node.attrs.get("batch_dims", 0) :][:length]
    return {1: np.stack(np.unravel_index(np.arange(math.prod(batch)) % math.prod(sizes), sizes), -1)}


def _range(use: Use) -> Demand:
    (count,), (delta,), limit = use.y([4]), use.known(2) or [1], use.known(1)
    (start,) = use.known(0) or [limit[0] - count * delta if limit else 0]
    return {0: start, 1: start + count * delta, 2: delta}


def _one_hot(use: Use) -> Demand:
    (depth,) = use.known(1) or [use.y([4] * (len(use.x) + 1))[use.node.attrs.get("axis", -1)]]
    return {0: range(int(depth)), 1: depth}


def _compress(use: Use) -> Demand:
    return {1: np.arange(use.count(1)) < use.y([1] * len(use.x))[use.node.attrs.get("axis", 0)]}


def _center_crop_pad(use: Use) -> Demand:
    return {1: [use.y(use.x)[axis] for axis in use.node.attrs.get("axes", range(len(use.x)))]}


def _affine_grid(use: Use) -> Demand:
    batch, *spatial, _ = use.y([use.x[0], *[2] * (use.count(1) - 1)])
    return {1: [batch, 1, *spatial]}


def _col2im(use: Use) -> Demand:
    """Blocks of the right volume that fit the image in as many places as there are columns."""
    rank = use.count(1)
    _, channels, *image = use.y([1, 1, *[1] * (rank - 1), use.x[2]])
    image, volume = use.known(1) or image, use.x[1] // channels
    pads = use.node.attrs.get("pads", [0] * 2 * rank)
    strides, dilations = (np.array(use.node.attrs.get(name, 1)) for name in ("strides", "dilations"))
    padded = np.add(image, pads[:rank]) + pads[rank:]
    divisors = [size for size in range(1, min(volume, 1024) + 1) if volume % size == 0]
    for block in itertools.islice(itertools.product(divisors, repeat=rank), 10_000):
        places = (padded - dilations * (np.array(block) - 1) - 1) // strides + 1
        if math.prod(block) == volume and places.min() > 0 and places.prod() == use.x[2]:
            return {1: image, 2: block}
    return {1: image}


def _stft(use: Use) -> Demand:
    _, frames, bins, _ = use.y([1, 1, 2, 2])
    length = use.count(2) if use.has(2) else 2 * bins - 2 if use.node.attrs.get("onesided", 1) else bins
    return {1: (use.x[1] - length) // (frames - 1) if frames > 1 else use.x[1], 3: length}


def _for(ops: str, rule: Callable[[Use], Demand]) -> dict[str, Callable[[Use], Demand]]:
    return {f"onnx.{op}": rule for op in ops.split()}


DEMANDS = {
    **_for("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2", _reduce),
    **_for("ReduceSumSquare ReduceLogSum ReduceLogSumExp", _reduce),
    **_for("Resize Upsample", _resize),
    **_for("GatherElements ScatterElements Scatter", _elements),
    **_for("GatherND ScatterND", _tuples),
    **_for("Div Mod", lambda use: {1: range(1, 4)}),
    **_for("CumSum CumProd SequenceAt SequenceErase", lambda use: {1: 0}),
    **_for("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", lambda use: {1: range(use.x[1])}),
    **_for("RNN GRU LSTM", lambda use: {4: use.x[use.node.attrs.get("layout", 0)]}),
    **_for("BlackmanWindow HammingWindow HannWindow", lambda use: {0: use.y([8])}),
    "onnx.AffineGrid": _affine_grid,
    "onnx.CenterCropPad": _center_crop_pad,
    "onnx.Col2Im": _col2im,
    "onnx.GroupedMatMul": lambda use: {2: range(use.shapes[1][0])},
    "onnx.Compress": _compress,
    "onnx.ConstantOfShape": lambda use: {0: use.y([2] * use.count(0))},
    "onnx.DFT": lambda use: {2: 1, 1: use.x[use.axis(1)]},
    "onnx.Expand": _expand,
    "onnx.Gather": lambda use: {1: range(use.x[use.axis()])},
    "onnx.Loop": lambda use: {0: 2, 1: True},
    "onnx.MaxUnpool": lambda use: {2: use.y(use.x)},
    "onnx.OneHot": _one_hot,
    "onnx.Pad": _pad,
    "onnx.Range": _range,
    "onnx.Reshape": _reshape,
    "onnx.ReverseSequence": lambda use: {1: range(1, use.x[use.node.attrs.get("time_axis", 0)] + 1)},
    "onnx.RoiAlign": lambda use: {2: range(use.x[0])},
    "onnx.STFT": _stft,
    "onnx.Unpack": lambda use: {1: use.y(use.x)[use.axis(-1)]},
    "onnx.Slice": _slice,
    "onnx.Split": _split,
    "onnx.SplitToSequence": _split_to_sequence,
    "onnx.Squeeze": _squeeze,
    "onnx.TensorScatter": lambda use: {2: 0},
    "onnx.Tile": lambda use: {1: [size // max(given, 1) for size, given in zip(use.y(use.x), use.x, strict=True)]},
    "onnx.TopK": lambda use: {1: use.y([1] * len(use.x))[use.axis(-1)]},
    "onnx.Unsqueeze": _unsqueeze,
}
