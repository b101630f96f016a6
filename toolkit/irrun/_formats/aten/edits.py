"""What an edit of an ATen program has to see to: dtypes, the sizes in attributes, and torch's rules for regions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.bodies import rebuilt, substituted
from ..._graph.model import Function, Node, Operand, Token, Value, map_attribute
from ..._graph.ops import info
from ..._graph.program import Program, arguments_of, derive
from ..._graph.sizes import known_shape
from ..._graph.types import TensorType, dtype_named
from ..coerce import converted

# The arguments, as ATen's schemas name them, that are sizes of an operand or a result.
_SIZES = frozenset(
    (
        *("size", "sizes", "shape", "normalized_shape", "output_size", "split_size", "split_sizes"),
        *("N", "C", "HxW", "groups", "num_groups", "num_classes", "n", "m", "steps", "length", "k"),
    )
)


def with_sizes(node: Node, size: Callable[[int], int]) -> Node:
    """`size` gives the new size for each old one. Positions along an axis stay within it."""

    def resized(item: Any) -> Any:
        return size(item) if type(item) is int else item

    names = _SIZES | {"end"} if info(node).name == "arange" else _SIZES
    changed = {name: map_attribute(value, resized) for name, value in node.attrs.items() if name in names}
    changed.update(_positions(node, size))
    is_same = all(value == node.attrs[name] for name, value in changed.items())
    return node if is_same else replace(node, attrs={**node.attrs, **changed})


def _positions(node: Node, size: Callable[[int], int]) -> Iterator[tuple[str, int]]:
    """The new bounds of a slice, or the new index of a `select`."""
    shape, axis = known_shape(node.inputs[0].type) if node.inputs else [], node.attrs.get("dim", 0)
    if info(node).name not in ("slice", "gather", "slice_scatter") or type(axis) is not int:
        return
    if not -len(shape) <= axis < len(shape) or (extent := size(shape[axis])) == shape[axis]:
        return
    for name in ("start", "index", "end"):
        old = node.attrs.get(name)
        if type(old) is int and abs(old) <= shape[axis]:  # An end beyond that stands for the end, whatever the size.
            may_reach = (name == "end") == (old >= 0)
            length = node.attrs.get("length")  # Of a `narrow`.
            room = size(length) if type(length) is int and old >= 0 else 1
            distance = min(size(abs(old)), extent if may_reach else extent - room)
            yield name, distance if old >= 0 else -distance


def with_valid_regions(edited: Program, before: Program) -> Program | None:
    """With each new constant handed to its region as an operand, since export cannot lower one that is captured.

    None if the edit made a region write or return what it was given, or return one tensor twice. Eager PyTorch runs
    that, but tracing refuses it.
    """
    if _faults(edited) > _faults(before):
        return None
    new = [value for value in edited.entry.captures if value.name not in before.constants]
    tensors = [value for value in new if isinstance(value.type, TensorType)]
    if any(value.type.is_dynamic for value in tensors if isinstance(value.type, TensorType)):
        return None
    return derive(edited, entry=_passing(edited.entry, tensors))


def _faults(program: Program) -> int:
    count = 0
    for node in program.entry.walk():
        for region in node.regions:
            dependencies = Dependencies(region)
            given = {value.name for value in (*region.inputs, *region.captures)}
            bases = [dependencies.base(value.name) for value in region.outputs if isinstance(value.type, TensorType)]
            count += len(given & dependencies.writers.keys()) + len(bases) - len(set(bases) - given)
    return count


def _passing(function: Function, constants: Collection[Value]) -> Function:
    """With those `constants` that its nodes' regions capture as operands, at any depth."""
    nodes = tuple(_with_operands(node, constants) if node.regions else node for node in function.nodes)
    return function if nodes == function.nodes else replace(function, nodes=nodes)


def _with_operands(node: Node, constants: Collection[Value]) -> Node:
    passed = [value for value in constants if value in node.reads[len(node.inputs) :]]
    if not passed:
        return node
    regions = []
    for region in node.regions:
        region = _passing(region, passed)
        own = {value.name: Value(f"{value.name}_in_{region.name}", value.type) for value in passed}
        regions.append(replace(substituted(region, own), inputs=(*region.inputs, *own.values())))
    operands = tuple(Operand(len(node.inputs) + index) for index in range(len(passed)))
    *first, last = node.attrs["args"]
    args = (*first, (*last, *operands)) if isinstance(last, tuple) else (*first, last, *operands)
    return replace(node, inputs=(*node.inputs, *passed), attrs={**node.attrs, "args": args}, regions=tuple(regions))


def with_dtype(program: Program, old: str, new: str) -> Program:
    """The program with `new` in place of `old` in every type, attribute, constant and argument."""
    memories: dict[int, np.ndarray] = {}

    def tensor(array: Any) -> Any:
        """The whole storage is converted, so that only the dtype changes, and not strides or sharing."""
        if not isinstance(array, np.ndarray) or array.dtype.name != old or not array.size:
            return converted(array, old, new)
        key = id(storage.root(array))
        if key not in memories:
            memories[key] = converted(storage.storage(array).view(array.dtype), old, new).view(np.uint8)
        return storage.view(memories[key], dtype_named(new), array.shape, storage.strides(array), storage.offset(array))

    def retyped(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(
            Value(each.name, replace(each.type, dtype=new))
            if isinstance(each.type, TensorType) and each.type.dtype == old
            else each
            for each in values
        )

    def token(leaf: Any) -> Any:
        return Token("dtype", new) if leaf == Token("dtype", old) else leaf

    def edit_node(node: Node) -> Node:
        attrs = {name: map_attribute(value, token) for name, value in node.attrs.items()}
        return replace(node, inputs=retyped(node.inputs), outputs=retyped(node.outputs), attrs=attrs)

    def edit(function: Function) -> Function:
        nodes = tuple(map(edit_node, function.nodes))
        return replace(function, inputs=retyped(function.inputs), nodes=nodes, outputs=retyped(function.outputs))

    entry = rebuilt(program.entry, edit)
    constants = {value.name: tensor(program.constants[value.name]) for value in entry.captures}
    return derive(program, entry=entry, constants=constants, args=map(tensor, arguments_of(program)))
