"""A region on scalars, evaluated for all points at once on arrays that broadcast together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph.memory import allocatable
from ..._graph.model import Function, Node, Operand, Value
from ..._graph.types import TensorType, dtype_named, is_inexact
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError
from ..._support.limits import MAX_ITERATIONS
from ..dispatch import DialectEngine
from ..executor import Context
from ..registry import Array, NotCovered, OutOfBounds

Values = dict[str, Any]


class Body:
    """`indices` are what `linalg.index` gives, by dimension."""

    def __init__(self, function: Function, context: Context) -> None:
        self.function, self.indices = function, list[Array]()
        self._context, self._engine = replace(context, regions=()), DialectEngine()
        self._shaped: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def __call__(self, *args: Array) -> list[Array]:
        values = self.evaluated(self.function.nodes, self.bound(args))
        return [values[value.name] for value in self.function.outputs]

    def bound(self, args: Sequence[Array]) -> Values:
        """Its arguments, and what it reads from outside."""
        if len(args) != len(self.function.inputs):
            raise IrrunError(f"Its region takes {len(self.function.inputs)} argument(s), and is given {len(args)}.")
        outer = {value.name: self._context.scope[value.name] for value in self.function.captures}
        return outer | {value.name: each for value, each in zip(self.function.inputs, args, strict=True)}

    def after(self, sources: Iterable[Value]) -> set[str]:
        """The names of those values, and of all that depend on them."""
        found = {value.name for value in sources}
        for node in self.function.nodes:
            if any(value.name in found for value in node.reads):
                found.update(value.name for value in node.outputs)
        return found

    def maker(self, value: Value) -> Node | None:
        position = self.function.producers.get(value.name)
        return None if position is None else self.function.nodes[position]

    def readers(self, value: Value) -> int:
        """How often it is an operand or a result."""
        reads = [each for node in self.function.nodes for each in node.reads]
        return [each.name for each in (*reads, *self.function.outputs)].count(value.name)

    def evaluated(self, nodes: Collection[Node], values: Values, active: Any = True) -> Values:
        """`values`, with the nodes' results added. Points that are not `active` are in a branch that is not taken."""
        for node in nodes:
            try:
                results = self._results(node, [values[value.name] for value in node.inputs], values, active)
            except IrrunError as error:
                raise type(error)(f"In its region, {node.describe()}: {error}") from error
            values.update(zip((value.name for value in node.outputs), results, strict=True))
        return values

    def _results(self, node: Node, operands: list[Any], values: Values, active: Any) -> Sequence[Any]:
        if node.refusal:
            raise NotCovered(node.refusal)
        if node.op in ("linalg.index", "iree_linalg_ext.index"):
            axis = node.attrs.get("dim", node.attrs.get("value"))
            if not (isinstance(axis, int) and 0 <= axis < len(self.indices)):
                raise IrrunError(f"There is no loop {axis}.")
            return [self.indices[axis]]
        if node.op == "tensor.extract":
            return [elements_at(operands[0], operands[1:], active)]
        if node.op == "cf.assert":
            operands = [np.asarray(np.all(operands[0] | ~np.asarray(active)))]
        elif node.op == "scf.if":
            return self._either(node, operands[0], values, active)
        elif node.op == "scf.for":
            return self._repeated(node, operands, values, active)
        elif node.regions:
            raise NotCovered("irrun does not run it inside the body of another op.")
        return self._elementwise(node, operands)

    def _elementwise(self, node: Node, operands: list[Any]) -> Sequence[Any]:
        """In a run in float64, constants and a region's arguments keep their own types, and are widened here."""
        shapes = set()
        for at, value in enumerate(node.inputs):
            if isinstance(value.type, TensorType) and not value.type.shape:
                shapes.add(operands[at].shape)
                if operands[at].dtype.name != value.type.dtype and is_inexact(operands[at].dtype):
                    operands[at] = operands[at].astype(dtype_named(value.type.dtype))
        if shapes <= {()}:
            return self._engine(node, operands, self._context)[0]
        types: list[Any] = [value.type for value in (*node.outputs, *node.inputs)]
        if not all(isinstance(each, TensorType) and not each.shape for each in types):
            raise NotCovered("irrun does not run it on values that differ from point to point.")
        shape = next(iter(shapes)) if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        if (node, shape) not in self._shaped:
            allocatable(shape, operands[0].dtype)
            outputs = tuple(Value(x.name, replace(t, shape=shape)) for x, t in zip(node.outputs, types, strict=False))
            self._shaped[node, shape] = replace(node, outputs=outputs)
        spread = [each if each.shape == shape else np.broadcast_to(each, shape) for each in operands]
        return self._engine(self._shaped[node, shape], spread, self._context)[0]

    def _region(self, region: Function, args: Sequence[Any], values: Values, active: Any) -> list[Any]:
        given = dict(zip((value.name for value in region.inputs), args, strict=True))
        inner = self.evaluated(region.nodes, values | given, active)
        return [inner[value.name] for value in region.outputs]

    def _either(self, node: Node, condition: Array, values: Values, active: Any) -> list[Any]:
        takes = (active & condition, active & ~condition)
        sides = [self._region(region, (), values, taken) for region, taken in zip(node.regions, takes, strict=False)]
        return [np.where(condition, *pair) for pair in zip(*sides, strict=True)] if node.outputs else []

    def _repeated(self, node: Node, operands: list[Any], values: Values, active: Any) -> list[Any]:
        """Each point may have bounds of its own."""
        named: list[Operand] = [*node.attrs["operands"], *node.attrs["bound"]]
        end, step, counter, *carried = (operands[each.index] for each in named)
        for _ in range(MAX_ITERATIONS):
            checkpoint()
            if not np.any(goes_on := active & (counter < end)):
                return carried
            results = self._region(node.regions[0], [counter, *carried], values, goes_on)
            carried = [np.where(goes_on, new, old) for new, old in zip(results, carried, strict=True)]
            counter = np.asarray(counter + step)
        raise IrrunError(f"The loop has not ended after {MAX_ITERATIONS:,} iterations.")


def elements_at(tensor: Array, indices: Sequence[Array], active: Any = True) -> Array:
    """The elements at indices that broadcast together. Raises if one that is `active` lies outside the tensor."""
    if len(indices) != tensor.ndim:
        raise IrrunError(f"It has {len(indices)} indices for a tensor of rank {tensor.ndim}.")
    inside = is_inside(indices, tensor.shape)
    if np.all(inside):
        return np.asarray(tensor[tuple(indices)])
    if np.any(outside := active & ~inside):
        first = [int(np.broadcast_to(each, outside.shape)[outside][0]) for each in indices]
        raise OutOfBounds(f"The index {first} is outside the shape {list(tensor.shape)}.")
    if not tensor.size:
        return np.zeros((), tensor.dtype)
    return np.asarray(tensor[tuple(np.where(inside, each, 0) for each in indices)])


def is_inside(indices: Sequence[Array], shape: Sequence[int]) -> Array:
    inside = np.True_
    for index, size in zip(indices, shape, strict=True):
        inside = inside & (index >= 0) & (index < size)
    return np.asarray(inside)


def grid(shape: Sequence[int]) -> list[Array]:
    """The index along each axis, in arrays that broadcast to `shape`."""
    return list(np.indices(tuple(shape), np.int64, sparse=True))
