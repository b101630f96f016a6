"""Tensors that write ONNX ops as they are computed with, in the spelling of one opset.

A size is an `int` where it is static, and otherwise a scalar `Tensor`, so one formula serves both. What is computed
from literals alone is folded, which leaves a static shape's indices and masks as constants.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partialmethod
from typing import Any, cast

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper

from ...._formats.onnx.schemas import is_variadic, node_proto, schema_of
from ...._formats.onnx.types import code_of
from ...._graph.model import ABSENT, Node
from ...._graph.types import dtype_named, is_float
from ..executor import execute
from ..kernels import arguments

MAX_OPS = 4000
MAX_ELEMENTS = 1 << 24  # Of a table, or of an intermediate that is far larger than the op's own tensors.

Shape = tuple[int | None, ...]


class Declined(Exception):
    """The rewrite does not cover this op, or the opset lacks what it is written in."""


def require(condition: object) -> None:
    if not condition:
        raise Declined


class Builder:
    """Collects the nodes and constants of a graph. An op that was already written is not written again."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[NodeProto] = []
        self.tensors: dict[str, Tensor] = {}
        self._counts = Counter[str]()
        self._known: dict[Any, Tensor] = {}

    def tensor(self, stem: str, dtype: str, shape: Shape, value: Any = None, *, is_literal: bool = False) -> Tensor:
        """A new name, for the caller to define."""
        self._counts[stem] += 1
        name = stem if self._counts[stem] == 1 else f"{stem}_{self._counts[stem]}"
        self.tensors[name] = Tensor(self, name, dtype, shape, value, is_literal)
        return self.tensors[name]

    def constant(self, value: Any, dtype: str = "int64") -> Tensor:
        """Numbers as a literal. A tensor is only cast."""
        if isinstance(value, Tensor):
            return value.to(dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(dtype_named(dtype))
        require(array.size <= MAX_ELEMENTS)
        key = dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = self.tensor("constant", dtype, array.shape, array, is_literal=True)
        return self._known[key]

    def op(self, op_type: str, *operands: Tensor | None, dtype: str, shape: Shape, **named: Any) -> Tensor:
        """An op with one result. Each of `named` becomes an attribute or an operand, as the opset has it."""
        schema = schema_of(f"onnx.{op_type}", self.opset)
        if schema is None or schema.deprecated:
            raise Declined
        inputs, attrs, formal = list(operands), {}, [each.name for each in schema.inputs]
        for name, value in named.items():
            if name in schema.attributes:
                is_list = isinstance(value, list | tuple | Tensor)
                attrs[name] = integers(value) if is_list else value
                continue
            require(name in formal)
            inputs += [None] * (formal.index(name) + 1 - len(inputs))
            inputs[formal.index(name)] = value if isinstance(value, Tensor) else self.vector(value)
        node = Node(f"onnx.{op_type}", op_type, outputs=(ABSENT,), attrs=attrs, opset=self.opset)
        if all(each is None or each.is_literal for each in inputs):
            require(math.prod(size or 1 for size in shape) <= MAX_ELEMENTS)
            return self.constant(evaluated(node, [each and each.value for each in inputs])[0], dtype)
        for position, each in enumerate(inputs):
            require(each is None or admits(schema, parameter_at(schema.inputs, position), each.dtype))
        require(admits(schema, schema.outputs[0], dtype))
        key = op_type, tuple(each and each.name for each in inputs), repr(attrs)
        if key not in self._known:
            self._known[key] = self.tensor(op_type, dtype, shape)
            self.write(node, inputs, [self._known[key]])
        return self._known[key]

    def write(self, node: Node, operands: Sequence[Tensor | None], results: Sequence[Tensor | None]) -> None:
        """Write the node's op and attributes, on other values."""
        require(len(self.nodes) < MAX_OPS)
        inputs, outputs = ([each.name if each else "" for each in side] for side in (operands, results))
        self.nodes.append(node_proto(node, inputs, outputs))

    def has(self, op_type: str, dtype: str) -> bool:
        """Whether the opset has the op, for a first operand of that dtype."""
        schema = schema_of(f"onnx.{op_type}", self.opset)
        return schema is not None and admits(schema, schema.inputs[0], dtype)

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(sizes)
        return concat([self.constant(size).reshape([1]) for size in sizes], 0)

    def arange(self, count: Size) -> Tensor:
        if (known := _static(count)) is not None:
            require(known <= MAX_ELEMENTS)
            return self.constant(np.arange(known))
        return self.op("Range", *map(self.constant, (0, count, 1)), dtype="int64", shape=(None,))

    def full(self, sizes: Sequence[Size], value: Any, dtype: str) -> Tensor:
        return self.constant(value, dtype).expand(sizes)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`shape` has None for a dynamic size. `value` is known if it is a constant, of the model's or a literal."""

    builder: Builder
    name: str
    dtype: str
    shape: Shape
    value: Any = None
    is_literal: bool = False

    __array_ufunc__ = None  # An array on the left leaves the operator to this class.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(dtype_named(self.dtype))

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def size(self, axis: int) -> Size:
        if (size := self.shape[axis]) is not None:
            return size
        return self.builder.op("Shape", self, dtype="int64", shape=(self.rank,)).take(axis % self.rank)

    def extent(self, axis: int) -> int:
        """A size that the formula needs to be static."""
        return static(self.shape[axis])

    def axis(self, axis: int) -> int:
        """The axis, counted from the first."""
        require(-self.rank <= axis < self.rank)
        return axis % self.rank

    def to(self, dtype: str) -> Tensor:
        if dtype == self.dtype:
            return self
        result = self.builder.op("Cast", self, dtype=dtype, shape=self.shape, to=code_of(dtype_named(dtype)))
        if self.value is None or result.is_literal:
            return result
        return replace(result, value=self.value)  # Casting weights would cost a copy that few formulas need.

    def like(self, value: Any) -> Tensor:
        """The value as a tensor of this dtype."""
        return self.builder.constant(value, self.dtype)

    def reshape(self, sizes: Sequence[Size]) -> Tensor:
        shape = tuple(map(_static, sizes))
        if shape == self.shape and shape.count(None) <= 1:
            return self
        may_be_empty = not all(shape) and self.builder.opset >= 14
        require(may_be_empty or 0 not in shape)
        zeros = {"allowzero": 1} if may_be_empty else {}
        return self._op("Reshape", shape, self.builder.vector(sizes), **zeros)

    def flatten(self, start: int = 0, stop: int | None = None) -> Tensor:
        """With the axes from `start` up to `stop` as one."""
        sizes, stop = self.sizes, self.rank if stop is None else stop
        return self.reshape([*sizes[:start], product(sizes[start:stop]), *sizes[stop:]])

    def unflatten(self, axis: int, parts: Sequence[Size]) -> Tensor:
        sizes, axis = self.sizes, self.axis(axis)
        return self.reshape([*sizes[:axis], *parts, *sizes[axis + 1 :]])

    def unsqueeze(self, *axes: int) -> Tensor:
        shape, places = list(self.shape), sorted(axis % (self.rank + len(axes)) for axis in axes)
        for place in places:
            shape.insert(place, 1)
        return self._op("Unsqueeze", tuple(shape), axes=places) if axes else self

    def along(self, axis: int, rank: int) -> Tensor:
        """Shaped to broadcast against a tensor of `rank`, with its first axis at `axis`."""
        return self.unsqueeze(*range(self.rank, rank - axis % rank)) if self.rank else self

    def expand(self, sizes: Sequence[Size]) -> Tensor:
        shape = tuple(map(_static, sizes))
        if shape == self.shape and None not in shape:
            return self
        return self._op("Expand", _broadcast([self.shape, shape]), self.builder.vector(sizes))

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = list(order)
        if order == sorted(order):
            return self
        return self._op("Transpose", tuple(self.shape[axis] for axis in order), perm=order)

    def move(self, source: int, target: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(source))
        return self.transpose(order)

    def slice(self, axis: int, start: Size, stop: Size, step: int = 1) -> Tensor:
        """Both ends lie within the axis, and `step` is positive."""
        axis, first, last = self.axis(axis), _static(start), _static(stop)
        count = None if first is None or last is None else len(range(first, last, step))
        if count is not None and count == self.shape[axis]:
            return self
        if self.builder.opset < 10 and step > 1:
            return self.take(np.arange(static(first), static(last), step), axis)
        steps = {"steps": [step]} if self.builder.opset >= 10 else {}
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._op("Slice", shape, starts=[start], ends=[stop], axes=[axis], **steps)

    def take(self, indices: Any, axis: int = 0) -> Tensor:
        """A Gather, of indices that are not negative."""
        axis, indices = self.axis(axis), self.builder.constant(indices)
        return self._op("Gather", (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]), indices, axis=axis)

    def reduce(self, kind: str, axes: int | Iterable[int], keepdims: bool = False) -> Tensor:
        chosen = sorted(map(self.axis, [axes] if isinstance(axes, int) else axes))
        if not chosen:
            return self
        kept = [(axis, size) for axis, size in enumerate(self.shape) if keepdims or axis not in chosen]
        shape = tuple(1 if axis in chosen else size for axis, size in kept)
        return self._op(f"Reduce{kind}", shape, axes=chosen, keepdims=int(keepdims))

    def sum(self, axes: int | Iterable[int], keepdims: bool = False) -> Tensor:
        """Booleans are counted."""
        return (self.to("int32") if self.dtype == "bool" else self).reduce("Sum", axes, keepdims)

    def mean(self, axes: Sequence[int]) -> Tensor:
        """It keeps the axes."""
        return self.sum(axes, keepdims=True) / product(self.size(axis) for axis in axes)

    def eq(self, other: Any) -> Tensor:
        return apply("Equal", self, other, dtype="bool")

    def _op(self, op_type: str, shape: Shape, /, *others: Tensor, **named: Any) -> Tensor:
        return self.builder.op(op_type, self, *others, dtype=self.dtype, shape=shape, **named)

    def _with(self, op_type: str, neutral: int | None, other: Any) -> Tensor:
        if isinstance(other, int | float) and other == neutral:
            return self
        return apply(op_type, self, other)

    __add__ = __radd__ = partialmethod(_with, "Add", 0)
    __mul__ = __rmul__ = partialmethod(_with, "Mul", 1)
    __sub__ = partialmethod(_with, "Sub", 0)
    __truediv__ = __floordiv__ = partialmethod(_with, "Div", 1)  # Integers round towards zero.
    __and__ = __rand__ = partialmethod(_with, "And", None)
    __or__ = __ror__ = partialmethod(_with, "Or", None)

    def __rsub__(self, other: Any) -> Tensor:
        return apply("Sub", other, self)

    def __rtruediv__(self, other: Any) -> Tensor:
        return apply("Div", other, self)

    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Any) -> Tensor:
        """Of integers. It has the sign of this one."""
        return self - self // other * other

    def __neg__(self) -> Tensor:
        return apply("Neg", self)

    def __abs__(self) -> Tensor:
        return self if self.dtype.startswith("uint") else apply("Abs", self)

    def __invert__(self) -> Tensor:
        return apply("Not", self)

    def __lt__(self, other: Any) -> Tensor:
        return apply("Less", self, other, dtype="bool")

    def __gt__(self, other: Any) -> Tensor:
        return apply("Greater", self, other, dtype="bool")

    def __le__(self, other: Any) -> Tensor:
        return (self < other) | self.eq(other) if self.is_float else ~(self > other)

    def __ge__(self, other: Any) -> Tensor:
        return (self > other) | self.eq(other) if self.is_float else ~(self < other)

    def __matmul__(self, other: Any) -> Tensor:
        """Both have at least two axes."""
        other = self.like(other)
        batch = _broadcast([self.shape[:-2], other.shape[:-2]])
        return self._op("MatMul", (*batch, self.shape[-2], other.shape[-1]), other)

    def __bool__(self) -> bool:
        """Only that it is there, as an optional operand may not be."""
        return True


Size = Any  # An int, or a Tensor of one int64.


def apply(op_type: str, *operands: Any, dtype: str = "", **attrs: Any) -> Tensor:
    """An elementwise op. Its operands take the dtype of the first tensor among them, as does its result by default."""
    first = next(each for each in operands if isinstance(each, Tensor))
    require(first.builder.opset >= (8 if op_type in ("Max", "Min") else 7))  # They did not broadcast before.
    tensors = list(map(first.like, operands))
    shape = _broadcast([each.shape for each in tensors])
    return first.builder.op(op_type, *tensors, dtype=dtype or first.dtype, shape=shape, **attrs)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Of two plain numbers it gives int64."""
    first = next((each for each in (x, y) if isinstance(each, Tensor)), None) or condition.builder.constant(0)
    builder, condition = first.builder, first.builder.constant(condition, "bool")
    x, y = first.like(x), first.like(y)
    if first.dtype == "bool":  # Few runtimes select among booleans.
        return (condition & x) | (~condition & y)
    shape = _broadcast([condition.shape, x.shape, y.shape])
    for chosen, is_always in ((x, np.all), (y, lambda mask: not mask.any())):
        if condition.is_literal and chosen.shape == shape and is_always(condition.value):
            return chosen
    return builder.op("Where", condition, x, y, dtype=first.dtype, shape=shape)


def maximum(x: Any, y: Any) -> Any:
    """Of tensors or sizes."""
    return _extreme("Max", x, y)


def minimum(x: Any, y: Any) -> Any:
    """Of tensors or sizes."""
    return _extreme("Min", x, y)


def clamp(x: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    if len(parts) == 1:
        return first
    axis, lengths = first.axis(axis), [part.shape[axis] for part in parts]
    total = None if None in lengths else sum(map(static, lengths))
    return first._op("Concat", (*first.shape[:axis], total, *first.shape[axis + 1 :]), *parts[1:], axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def static(size: Size | None) -> int:
    """A size that the formula needs to know."""
    if (known := _static(size)) is None:
        raise Declined
    return known


def integers(given: Any) -> tuple[int, ...]:
    """Those of an attribute or a constant operand. None has none."""
    if isinstance(given, Tensor):
        require(given.value is not None or 0 in given.shape)
        given = given.value
    if isinstance(given, list | tuple):
        return tuple(map(static, given))
    return () if given is None else arguments.integers(given)


def integer(given: Any) -> int:
    require(len(values := integers(given)) == 1)
    return values[0]


def entries(given: Any) -> list[Size]:
    """Those of an attribute or an operand, as sizes: they need not be known."""
    if isinstance(given, Tensor) and given.value is None:
        flat = given.to("int64").flatten()
        return [flat.take(index) for index in range(flat.extent(0))]
    return list(integers(given))


def evaluated(node: Node, operands: Sequence[Any]) -> Sequence[Any]:
    """The results of an op that the engine has a kernel for."""
    with np.errstate(all="ignore"):
        return execute(node, operands, cast(Any, None))[0]


def parameter_at(formal: Sequence[defs.OpSchema.FormalParameter], position: int) -> defs.OpSchema.FormalParameter:
    require(position < len(formal) or (formal and is_variadic(formal[-1])))
    return formal[min(position, len(formal) - 1)]


def admits(schema: defs.OpSchema, parameter: defs.OpSchema.FormalParameter, dtype: str) -> bool:
    allowed: Mapping[str, Any] = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    spelling = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype_named(dtype))).lower()
    return f"tensor({spelling})" in allowed.get(parameter.type_str, [parameter.type_str])


def _extreme(op_type: str, x: Any, y: Any) -> Any:
    first = next((each for each in (x, y) if isinstance(each, Tensor)), None)
    if first is None:
        return max(x, y) if op_type == "Max" else min(x, y)
    if first.is_float:
        return apply(op_type, x, y)
    x, y = first.like(x), first.like(y)  # For integers these came late, and runtimes still lack some widths.
    return where(x > y if op_type == "Max" else x < y, x, y)


def _static(size: Size | None) -> int | None:
    if isinstance(size, Tensor):
        return int(size.value) if size.is_literal else None
    return None if size is None else int(size)


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    result: list[int | None] = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        known = sizes - {None}
        result.append(next(iter(known or sizes), 1))
    return tuple(result)
