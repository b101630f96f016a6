"""Tensors that stand for the ops which compute them, so that a rewrite reads like NumPy.

Operators broadcast, and take numbers. Ops have StableHLO's names and attributes. Nothing is written until a `Language`
is given the results, so what they do not depend on costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...._graph.model import Function, Node
from ...._graph.types import Dim, TensorType, TupleType, Type, dtype_named
from ..kernels.elements import kind_of, width_of

Shape = tuple[int, ...]
Ints = Sequence[int]

MOST_OPS = 4000
MOST_ELEMENTS = 1 << 26  # Of a tensor that is far larger than the op's own operands and results.


class Declined(Exception):
    """The rewrite does not cover this op."""


def only_if(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass(frozen=True, eq=False)
class Op:
    """One that is a copy of its `source` is written with that node's name and attributes."""

    name: str
    operands: tuple[Tensor, ...]
    types: tuple[Type, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    bodies: tuple[Body, ...] = ()
    source: Node | None = None

    @property
    def results(self) -> list[Tensor]:
        return [Tensor(self, index) for index in range(len(self.types))]


@dataclass(frozen=True, eq=False)
class Body:
    """A function of its inputs alone. It may be a copy of a `source`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    source: Function | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], types: Sequence[Type]) -> Body:
        inputs = tuple(map(parameter, types))
        return cls(inputs, tuple(as_list(function(*inputs))))


def _operator(name: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    if reflected:
        return lambda self, other: elementwise(name, other, self)
    return lambda self, other: elementwise(name, self, other)


def _comparison(direction: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: elementwise("compare", self, other, dtype="bool", comparison_direction=direction)


@dataclass(frozen=True)
class Tensor:
    """A result of an op. Asking for what it lacks, such as the `shape` of a dynamic one, declines the rewrite."""

    op: Op
    index: int = 0

    @property
    def type(self) -> Type:
        return self.op.types[self.index]

    @property
    def _tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType) or self.type.quantization:
            raise Declined
        return self.type

    @property
    def dtype(self) -> str:
        return self._tensor_type.dtype

    @property
    def kind(self) -> str:
        """NumPy's letter: `b`, `i`, `u`, `f` or `c`."""
        return kind_of(dtype_named(self.dtype))

    @property
    def bits(self) -> int:
        return width_of(dtype_named(self.dtype))

    @property
    def sizes(self) -> tuple[int | Dim, ...]:
        return self._tensor_type.shape

    @property
    def shape(self) -> Shape:
        static = tuple(size for size in self.sizes if isinstance(size, int))
        only_if(len(static) == self.ndim)
        return static

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right_logical")
    __mod__ = _operator("remainder")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    eq, ne = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> Tensor:
        return elementwise("negate", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    def __abs__(self) -> Tensor:
        return elementwise("abs", self, dtype=self.real.dtype)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no value while a rewrite is being written.")

    @property
    def real(self) -> Tensor:
        return self._part("real", 0) if self.kind == "c" else self

    @property
    def imag(self) -> Tensor:
        return self._part("imag", 1) if self.kind == "c" else full_like(self, 0)

    def _part(self, name: str, position: int) -> Tensor:
        if self.op.name == "complex":
            return self.op.operands[position]
        return elementwise(name, self, dtype=f"float{self.bits // 2}")

    def conj(self) -> Tensor:
        return make_complex(self.real, -self.imag) if self.kind == "c" else self

    def astype(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else elementwise("convert", self, dtype=dtype)

    def view(self, dtype: str) -> Tensor:
        """The same bits, as a dtype of the same width."""
        return self if dtype == self.dtype else elementwise("bitcast_convert", self, dtype=dtype)

    def reshape(self, *shape: int) -> Tensor:
        if shape == self.shape:
            return self
        operand = self.op.operands[0] if self.op.name == "reshape" and not self.op.source else self
        return operand if shape == operand.sizes else apply("reshape", [operand], self.dtype, shape)

    def transpose(self, *order: int) -> Tensor:
        if order == tuple(range(self.ndim)):
            return self
        return apply("transpose", [self], self.dtype, [self.sizes[axis] for axis in order], permutation=order)

    @property
    def mT(self) -> Tensor:
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def __getitem__(self, key: Any) -> Tensor:
        """As in NumPy, with numbers, `None`, `...` and slices that go forwards."""
        items = list(key) if isinstance(key, tuple) else [key]
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * (self.ndim - sum(each not in (None, ...) for each in items))
        extents = iter(self.shape)
        ranges, shape = [], []
        for item in items:
            if item is None:
                shape.append(1)
            elif isinstance(item, slice):
                ranges.append(range(next(extents))[item])
                shape.append(len(ranges[-1]))
            else:
                start = range(next(extents))[item]
                ranges.append(range(start, start + 1))
        return self._sliced(ranges).reshape(*shape)

    def _sliced(self, ranges: Sequence[range]) -> Tensor:
        shape = tuple(map(len, ranges))
        if shape == self.shape:
            return self
        if 0 in shape:
            return full(shape, 0, self.dtype)
        starts, limits = [each[0] for each in ranges], [each[-1] + 1 for each in ranges]
        strides = [each.step if len(each) > 1 else 1 for each in ranges]
        return apply("slice", [self], self.dtype, shape, start_indices=starts, limit_indices=limits, strides=strides)


def as_list(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def apply(name: str, operands: Sequence[Tensor], dtype: str, shape: Sequence[int | Dim], **attrs: Any) -> Tensor:
    """An op with one result."""
    return Tensor(Op(name, tuple(operands), (TensorType(dtype, tuple(shape)),), attrs))


def parameter(type: Type) -> Tensor:
    return Tensor(Op("parameter", (), (without_layout(type),)))


def without_layout(type: Type) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(map(without_layout, type.items)))
    return replace(type, layout=None) if isinstance(type, TensorType) else type


def constant(values: Any, dtype: str) -> Tensor:
    with np.errstate(over="ignore"):
        array = np.asarray(values).astype(dtype_named(dtype))
    return apply("constant", [], dtype, array.shape, value=array)


def full(shape: Ints, value: Any, dtype: str) -> Tensor:
    return broadcast_to(constant(value, dtype), shape)


def full_like(x: Tensor, value: Any, dtype: str = "") -> Tensor:
    return _like(constant(value, dtype or x.dtype), x)


def broadcast_in_dim(x: Tensor, shape: Ints, axes: Ints) -> Tensor:
    """`axes` are where those of `x` go, in rising order."""
    if x.size == math.prod(shape) and x.size:
        return x.reshape(*shape)
    if x.op.name == "constant" and not x.op.attrs["value"].ndim:
        return apply("constant", [], x.dtype, shape, **x.op.attrs)
    kept = [(size, axis) for size, axis in zip(x.shape, axes, strict=True) if size == shape[axis]]
    x = x.reshape(*(size for size, _ in kept))  # HLO does not stretch an axis of size 1.
    return apply("broadcast_in_dim", [x], x.dtype, shape, broadcast_dimensions=[axis for _, axis in kept])


def broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    if x.op.name == "constant" and not x.op.attrs["value"].ndim:
        return apply("constant", [], x.dtype, shape, **x.op.attrs)
    return broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def _like(scalar: Tensor, x: Tensor) -> Tensor:
    """A scalar at the sizes of `x`, which may be known only at run time."""
    dynamic = [size for size in x.sizes if isinstance(size, Dim)]
    if not dynamic:
        return broadcast_to(scalar, x.shape)
    only_if(all(size.upper is None for size in dynamic))
    sizes = [apply("get_dimension_size", [x], "int32", (), dimension=axis).reshape(1) for axis in range(x.ndim)]
    shape = apply("concatenate", sizes, "int32", [x.ndim], dimension=0)
    return apply("dynamic_broadcast_in_dim", [scalar, shape], scalar.dtype, x.sizes, broadcast_dimensions=[])


def broadcast(*operands: Tensor) -> list[Tensor]:
    """All at one shape. Dynamic sizes go only with their like, and with scalars."""
    shaped = [each for each in operands if each.ndim] or operands
    if all(each.sizes == shaped[0].sizes for each in shaped):
        return [each if each.ndim == shaped[0].ndim else _like(each, shaped[0]) for each in operands]
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    return [broadcast_to(each, shape) for each in operands]


def _as_tensors(operands: Sequence[Any], dtype: str = "") -> list[Tensor]:
    """Numbers take the dtype of the tensors among them."""
    dtype = next((each.dtype for each in operands if isinstance(each, Tensor)), dtype)
    return [each if isinstance(each, Tensor) else constant(each, dtype) for each in operands]


def elementwise(name: str, *operands: Any, dtype: str = "", **attrs: Any) -> Tensor:
    tensors = broadcast(*_as_tensors(operands))
    return apply(name, tensors, dtype or tensors[0].dtype, tensors[0].sizes, **attrs)


def where(condition: Tensor, chosen: Any, other: Any, dtype: str = "") -> Tensor:
    """`dtype` is needed where both choices are numbers."""
    operands = broadcast(condition, *_as_tensors([chosen, other], dtype))
    return apply("select", operands, operands[1].dtype, operands[1].sizes)


def make_complex(real: Tensor, imag: Tensor) -> Tensor:
    return elementwise("complex", real, imag, dtype=f"complex{2 * real.bits}")


def packed(items: Sequence[Tensor]) -> Tensor:
    return Tensor(Op("tuple", tuple(items), (TupleType(tuple(each.type for each in items)),)))


def unpacked(x: Tensor) -> list[Tensor]:
    """The items of a tuple, or else the tensor itself."""
    if not isinstance(x.type, TupleType):
        return [x]
    if x.op.name == "tuple":
        return list(x.op.operands)
    return [Tensor(Op("get_tuple_element", (x,), (item,), {"index": i})) for i, item in enumerate(x.type.items)]
