"""The ATen ops that a rewrite calls in place of one node, as a program."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..._dialects.aten.decompose import torch_argument
from ..._dialects.rewrites import Rewrite
from ..._engine.retype import with_types
from ..._formats.aten import helper, schema
from ..._formats.aten.export import from_exported
from ..._formats.aten.tracing import quietly
from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.model import Node, Value
from ..._graph.program import Program
from ..._graph.torch_tensors import Bridge
from ..._graph.types import Dim, TensorType, Type
from ..._guest.dynamic_shapes import export
from ..._support.errors import IrrunError, summarize
from .code import imported, name_of, rewrite_code


def traced(node: Node, operands: tuple[Any, ...], rewrite: Rewrite) -> Program | None:
    """None if the rewrite leaves the op as it is. Raises `IrrunError` if it fails, or gives other types than the op."""
    if schema.schema_of(node.op) is None or not node.outputs:
        return None
    code = rewrite_code(node.op, rewrite)
    imported(code)  # A custom op has to be known in this process too.
    program = helper.call(_traced, replace(node, _native=None), operands, code)
    if _is_the_op(node, program) or not _writes_alike(node, program):
        return None
    ours, theirs = ([_outline(value.type) for value in each.outputs] for each in (program.entry, node))
    if ours != theirs:
        given, wanted = (", ".join(str(value.type) for value in each.outputs) for each in (program.entry, node))
        raise IrrunError(f"It gives {given} in place of {wanted}.")
    return with_types(program, _without_symbols)


def _traced(node: Node, operands: tuple[Any, ...], code: str) -> Program:
    call, (args, kwargs) = imported(code).call, schema.call_arguments(node)
    given = list(map(Bridge().to_torch, storage.copy_all(operands)))

    class Call(torch.nn.Module):
        def forward(self, operands: Any) -> Any:
            argument = partial(torch_argument, operands)
            return call(*map(argument, args), **{name: argument(each) for name, each in kwargs.items()})

    shapes = list(map(_dynamic_axes, node.inputs))
    try:
        with quietly(), torch.no_grad():
            exported = export(Call(), (given,), {}, (shapes,) if any(shapes) else None)
            exported.graph.eliminate_dead_code(lambda each: "_assert" not in str(each.target))
            return from_exported(exported, copy=True)
    except Exception as error:  # A rewrite may be the user's, and torch's own formulas fail in many ways.
        raise IrrunError(summarize(error)) from error


def _dynamic_axes(value: Value) -> Any:
    """A number among the operands is a size, or else it would have been written in place."""
    if not isinstance(value.type, TensorType):
        return torch.export.Dim.AUTO if str(value.type) == "int" else None
    axes = [axis for axis, size in enumerate(value.type.shape) if isinstance(size, Dim)]
    return dict.fromkeys(axes, torch.export.Dim.AUTO) or None


def _is_the_op(node: Node, program: Program) -> bool:
    """Torch decomposes many an op into a primitive of the same name, which gets nothing done."""
    return len(program.nodes) == 1 and (program.nodes[0].op in (node.op, f"prims.{name_of(node.op)}.default"))


def _writes_alike(node: Node, program: Program) -> bool:
    """Whether it writes the operands that the op does, and then returns those."""
    dependencies = Dependencies(program.entry)
    written = [at for at, value in enumerate(program.entry.inputs) if value.name in dependencies.writers]
    returned = {dependencies.base(value.name) for value in program.entry.outputs}
    return written == sorted(node.writes) and all(program.entry.inputs[at].name in returned for at in written)


def _outline(type: Type) -> Any:
    return (type.dtype, len(type.shape)) if isinstance(type, TensorType) else type


def _without_symbols(value: Value) -> Type:
    """The names of its sizes would mean other sizes in the program that it goes into."""
    if not isinstance(value.type, TensorType):
        return value.type
    shape = tuple(Dim(hint=size.hint) if isinstance(size, Dim) else size for size in value.type.shape)
    return replace(value.type, shape=shape)
