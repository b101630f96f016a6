"""A PyTorch program in another dtype."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.bodies import rebuilt
from ..._graph.model import Function, Node, Token, Value, map_attribute
from ..._graph.program import Program, arguments_of, derive
from ..._graph.types import TensorType, dtype_named
from ..coerce import converted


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
