"""The plain description of an ATen program, from which `_guest.fx` builds a module in any process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.model import COPY, Function, Node, Operand, Region, Token, Value
from ..._graph.program import Program, role_of, trained_in
from ..._graph.torch_tensors import Bridge
from ..._graph.types import Dim, TensorType, is_inexact
from ..._guest import fx
from ..._guest.dynamic_shapes import export
from . import schema
from .source import attribute_of

_BUFFERS: Mapping[str, str] = {}


def kinds_of(program: Program) -> dict[str, str]:
    """The constants that its module holds as a "parameter" or as a "plain" attribute, by name. The rest are buffers.

    Compilers treat the three differently. A constant that is neither parameter nor buffer counts only once written.
    """
    entry, dependencies = program.entry, Dependencies(program.entry)
    roles = {value.name: role_of(program, value) for value in entry.captures}
    plain = (
        name for name, role in roles.items() if role == "constant" and dependencies.base(name) in dependencies.writers
    )
    parameters = [
        *(name for name, role in roles.items() if role == "parameter"),
        *(v.name for v in trained_in(program)),
    ]
    return dict.fromkeys(plain, "plain") | dict.fromkeys(parameters, "parameter")


def describe(
    function: Function,
    constants: Mapping[str, Any],
    kinds: Mapping[str, str] = _BUFFERS,
    *,
    bare: bool = False,
    device: str = "cpu",
) -> dict[str, Any]:
    """The function as JSON data, with scalar constants in place. With `bare` it returns one result, not a tuple.

    Its ops make their tensors on `device`.
    """
    literals = {value.name: constants[value.name] for value in function.captures}
    tensors = [value for value in function.captures if isinstance(literals[value.name], np.ndarray)]
    for value in tensors:
        del literals[value.name]

    def reference(value: Value) -> Any:
        return literals.get(value.name, {"value": value.name})

    def argument(attribute: Any, node: Node) -> Any:
        if isinstance(attribute, tuple):
            items = [argument(item, node) for item in attribute]
            return {"tuple": items} if node.regions else items
        if isinstance(attribute, Operand):
            return reference(node.inputs[attribute.index])
        if isinstance(attribute, Region):
            return {"region": attribute.index}
        if isinstance(attribute, Token):
            return {"token": [attribute.kind, device if attribute.kind == "device" else attribute.name]}
        return {"complex": [attribute.real, attribute.imag]} if isinstance(attribute, complex) else attribute

    def call(node: Node) -> dict[str, Any]:
        args, kwargs = schema.call_arguments(node)
        return {
            "op": node.op,
            "name": node.name,
            "args": [argument(arg, node) for arg in args],
            "kwargs": {key: argument(arg, node) for key, arg in kwargs.items()},
            "outputs": [_value(value) for value in node.outputs],
            "packed": schema.is_packed(node),
            "regions": [
                describe(region, constants, kinds, bare=returns_bare(node, index), device=device)
                for index, region in enumerate(node.regions)
            ],
            "origin": asdict(node.origin),
        }

    return {
        "name": function.name.replace(COPY, "_"),
        "inputs": [_value(value) for value in function.inputs],
        "constants": [_constant(value, constants[value.name], kinds.get(value.name)) for value in tensors],
        "nodes": [call(node) for node in function.nodes],
        "outputs": [reference(value) for value in function.outputs],
        "bare": bare,
    }


def returns_bare(node: Node, region: int) -> bool:
    return node.op.startswith("higher_order.while_loop") and region == 0


def to_module(
    function: Function, constants: Mapping[str, Any], kinds: Mapping[str, str] = _BUFFERS, *, bare: bool = False
) -> torch.fx.GraphModule:
    """The function as a torch module, on its own copy of the constants."""
    names = [value.name for value in function.captures]
    tensors = map(Bridge().to_torch, storage.copy_all(constants[name] for name in names))
    return fx.build(describe(function, constants, kinds, bare=bare), dict(zip(names, tensors, strict=True)))


def to_exported(program: Program, args: tuple[Any, ...]) -> torch.export.ExportedProgram:
    inputs = tuple(map(Bridge().to_torch, storage.copy_all(args)))
    shapes = fx.dynamic_shapes(describe(program.entry, program.constants))
    module = to_module(program.entry, program.constants, kinds_of(program))
    if not program.entry.outputs:  # Torch can save a program that returns None, but not one that returns ().
        module.graph.output_node().args = (None,)
        module.recompile()
    with torch.no_grad():
        return export(module, inputs, {}, shapes)


def _value(value: Value) -> dict[str, Any]:
    if not isinstance(value.type, TensorType):
        return {"name": value.name, "dtype": str(value.type), "shape": None, "example": None, "dynamic": []}
    sizes = value.type.shape
    return {
        "name": value.name,
        "dtype": value.type.dtype,
        "shape": [str(size) if isinstance(size, Dim) else size for size in sizes],
        "example": [size.hint or 2 if isinstance(size, Dim) else size for size in sizes],
        "dynamic": [axis for axis, size in enumerate(sizes) if isinstance(size, Dim)],
    }


def _constant(value: Value, array: np.ndarray, kind: str | None) -> dict[str, Any]:
    return {
        **_value(value),
        "attribute": attribute_of(value),
        "parameter": kind == "parameter" and is_inexact(array.dtype),
        **({"plain": True} if kind == "plain" else {}),
    }
