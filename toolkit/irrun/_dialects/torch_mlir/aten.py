"""Run a `torch.aten.*` op on the ATen engine, by binding its positional operands to the op's schema."""

from __future__ import annotations

import importlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ..._formats.aten import helper, schema
from ..._formats.aten.modes import Seeded
from ..._graph import storage
from ..._graph.model import Node, Operand, Token, Value
from ..._graph.storage import Tensor
from ..._graph.torch_tensors import Bridge, dtype_name
from ..._graph.types import Dim, OpaqueType, TensorType, Type, type_of
from ..._guest.fx import resolve, resolve_token
from ..._support.errors import IrrunError
from ..aten.decompose import torch_argument
from ..aten.executor import AtenEngine
from ..executor import Context, How
from ..registry import NoKernel
from .departures import in_atens_terms
from .enums import token
from .script import List

_ENUMERATIONS = {"ScalarType": "dtype", "Layout": "layout", "MemoryFormat": "memory_format"}

# A pasted program must not reach files, processes or the network through what else torch registers.
_OUTWARD = ("aten.save", "aten.from_file", "aten._print", "aten.manual_seed", "aten.set_grad_enabled")
_OUTWARD_NAMESPACES = ("c10d", "_c10d", "symm_mem", "debugprims", "profiler", "prim.", "static_runtime")


def call(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    op = _aten_name(node.op)
    types = [value.type for value in node.outputs]
    if any(isinstance(each, OpaqueType) and re.search(r"!torch\.qu?int", each.text) for each in types):
        raise IrrunError("It does not hold torch's quantized tensors. The program can still be drawn and saved.")
    op, arguments = in_atens_terms(op, _by_name(op, operands), types[0] if types else None)
    bound, tensors = _bind(node, op, arguments, [operands[index] for index in node.writes])
    returns = schema.schema_of(op).returns
    is_list = len(returns) == 1 and isinstance(returns[0].type, torch.ListType)
    if not is_list and len(types) != len(returns):
        raise IrrunError(f"{op} has {len(returns)} result(s), but the node declares {len(types)}.")
    gives_tensors = any("Tensor" in str(each.type) for each in returns)
    if is_list or (gives_tensors and not all(isinstance(each, TensorType) for each in types)):
        types = _result_types(bound, tensors)
    bound = replace(bound, outputs=tuple(Value(f"{node.name}#{i}", each) for i, each in enumerate(types)))
    results, how = AtenEngine()(_with_aliases(bound, node), tensors, context)
    if is_list and len(node.outputs) == 1 and isinstance(node.outputs[0].type, OpaqueType):
        return [List(results)], how
    return results, how


def _aten_name(op: str) -> str:
    name = op.removeprefix("torch.")
    if name == "valsem.aten.bernoulli.float":
        return "aten.bernoulli.p"
    if name.startswith("quantized_decomposed."):
        importlib.import_module("torch.ao.quantization.fx._decomposed")  # Registers these ops.
    full = name if name.count(".") > 1 else f"{name}.default"
    if full.startswith((*_OUTWARD, *_OUTWARD_NAMESPACES)) or full.count(".") != 2 or schema.schema_of(full) is None:
        raise NoKernel(f"It has no kernel for {op}.")
    return full


def _by_name(op: str, operands: Sequence[Any]) -> dict[str, Any]:
    arguments = schema.schema_of(op).arguments
    # IR from before an op gained a parameter lacks that operand.
    if len(operands) > len(arguments) or not all(each.has_default_value() for each in arguments[len(operands) :]):
        raise IrrunError(f"It has {len(operands)} operand(s), which does not fit {schema.schema_of(op)}.")
    return {argument.name: operand for argument, operand in zip(arguments, operands, strict=False)}


def _bind(node: Node, op: str, arguments: Mapping[str, Any], mutable: Sequence[Any]) -> tuple[Node, list[np.ndarray]]:
    """The ATen node, without its results, and the tensors that it refers to. Only `mutable` ones may be written."""
    by_reference = bool(node.writes or node.aliases)
    tensors: list[np.ndarray] = []

    def attribute(operand: Any, kind: str) -> Any:
        if isinstance(operand, list | tuple):
            return tuple(attribute(item, kind) for item in operand)
        if isinstance(operand, Tensor):
            # A value tensor has no strides of its own: `view` and `as_strided` must find it row-major.
            array = storage.adopt(operand)
            tensors.append(array if by_reference or storage.is_plain(array) else array.copy())
            return Operand(len(tensors) - 1)
        if isinstance(operand, Token):
            raise IrrunError(f"The symbol {operand} only names a size, and has no value to compute with.")
        if operand is None:
            return None
        if kind == "Device":
            return Token("device", "cpu")
        return token(_ENUMERATIONS[kind], operand) if kind in _ENUMERATIONS else operand

    kinds = _kinds(op)
    attrs = {name: attribute(operand, kinds[name]) for name, operand in arguments.items()}
    target = resolve(op)
    writes = tuple(i for name in schema.written_arguments(target, attrs) for i in schema.operands_in(attrs[name]))
    if node.writes and torch.Tag.inplace_view in target.tags:
        raise IrrunError("It does not change the shape of a !torch.tensor in place.")
    for index in writes:
        if not any(tensors[index] is each for each in mutable):  # Such as a batch norm's statistics, which are values.
            tensors[index] = tensors[index].copy()
    inputs = tuple(Value(f"{node.name}.{index}", type_of(tensor)) for index, tensor in enumerate(tensors))
    return Node(op, node.name, inputs, (), attrs, writes=writes, unstable=schema.instability(target, attrs)), tensors


@cache
def _kinds(op: str) -> dict[str, str]:
    """The type of each argument, optional or not."""
    arguments = schema.schema_of(op).arguments
    return {each.name: str(each.real_type).removeprefix("Optional[").rstrip("]") for each in arguments}


def _with_aliases(bound: Node, node: Node) -> Node:
    """Without an alias the engine copies a result, which is what keeps values apart from tensors that can change."""
    aliases = [
        (result, operand)
        for result in range(len(bound.outputs))
        for name in schema.aliased_arguments(resolve(bound.op), result)
        for operand in schema.operands_in(bound.attrs.get(name))
        if node.aliases or operand in bound.writes
    ]
    return replace(bound, aliases=tuple(aliases))


def _result_types(bound: Node, tensors: Sequence[np.ndarray]) -> list[Type]:
    """The engine needs the number of results and their dtypes, which a list or an unrefined type does not give."""
    try:
        with torch.no_grad(), Seeded(0).active():
            return _types_on(bound, [Bridge().to_torch(tensor.copy()) for tensor in tensors])
    except (RuntimeError, IndexError):  # Eager may lack a dtype, or refuse values of which the engine has more to say.
        if (types := helper.call(_meta_types, bound)) is None:
            raise
        return types


def _meta_types(bound: Node) -> list[Type] | None:
    kinds: list[Any] = [value.type for value in bound.inputs]
    try:
        metas = [torch.empty(kind.shape, dtype=resolve_token("dtype", kind.dtype), device="meta") for kind in kinds]
        return _types_on(bound, metas)
    except Exception:
        return None


def _types_on(bound: Node, tensors: Sequence[torch.Tensor]) -> list[Type]:
    argument = partial(torch_argument, tensors)
    args, kwargs = schema.call_arguments(bound)
    result = resolve(bound.op)(*map(argument, args), **{name: argument(arg) for name, arg in kwargs.items()})
    return [
        TensorType(dtype_name(each.dtype), (Dim(),) * each.dim()) if isinstance(each, torch.Tensor) else type_of(each)
        for each in (result if schema.is_packed(bound) else [result])
    ]
