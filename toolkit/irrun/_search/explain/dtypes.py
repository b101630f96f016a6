"""The same program in another dtype."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..._engine.retype import with_types
from ..._formats.inputs import arguments_of
from ..._formats.load import read
from ..._formats.mlir import elements
from ..._formats.mlir.types import spell
from ..._graph import storage
from ..._graph.bodies import rebuilt
from ..._graph.model import Function, Node, Token, Value, map_attribute
from ..._graph.program import Program
from ..._graph.types import TensorType, Type, UnrankedType, abbreviate, dtype_named, is_float
from ..._support.errors import IrrunError
from .operands import onnx_schema

ALTERNATIVES = {
    "float64": ("float32",),
    "float32": ("float64", "float16"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "int64": ("int32",),
    "int32": ("int64",),
}


def dtypes_in(program: Program) -> list[str]:
    """Those that have alternatives, and are not part of a quantized type."""
    entry = program.entry
    values = (*entry.inputs, *entry.captures, *(value for node in entry.walk() for value in node.outputs))
    quantized = [value.type for value in values if isinstance(value.type, TensorType) and value.type.quantization]
    tied = {dtype for type in quantized if type.quantization for dtype in (type.dtype, type.quantization.expressed)}
    return [dtype for dtype in dict.fromkeys(map(_dtype, values)) if dtype in ALTERNATIVES and dtype not in tied]


def retyped(program: Program, old: str, new: str) -> Program:
    """Raises `IrrunError` where the result is no valid program, or its values do not fit."""
    if program.format == "aten":
        return _retyped_aten(program, old, new)
    args, kept = arguments_of(program), _pinned(program) if program.format == "onnx" else set()
    if program.format == "onnx":
        source = _retyped_onnx(program, old, new, kept)
    else:
        text = program._format.for_compiler(program).decode()
        source = _retyped_hlo(text, old, new) if program.format == "hlo" else _retyped_mlir(text, old, new)
    pairs = zip(program.entry.inputs, args, strict=True)
    args = tuple(given if value.name in kept else _converted(given, old, new) for value, given in pairs)
    changed = read(source, args, entry=None if program.format in ("onnx", "hlo") else program.entry.name)
    if not all(map(_is_allowed, changed.entry.walk())):
        raise IrrunError(f"ONNX does not allow {new} there.")
    return changed


def _dtype(value: Value) -> str:
    return (value.type.dtype or "") if isinstance(value.type, TensorType | UnrankedType) else ""


def _converted(value: Any, old: str, new: str) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_converted(item, old, new) for item in value)
    if not isinstance(value, np.ndarray) or value.dtype.name != old:
        return value
    with np.errstate(all="ignore"):
        result = value.astype(dtype_named(new))
        lost = np.isfinite(result) != np.isfinite(value) if is_float(value.dtype) else result != value
    if lost.any():
        raise IrrunError(f"The values do not fit in {new}.")
    return result


def _retyped_aten(program: Program, old: str, new: str) -> Program:
    memories: dict[int, np.ndarray] = {}

    def tensor(array: Any) -> Any:
        """The whole storage is converted, so that only the dtype changes, and not strides or sharing."""
        if not isinstance(array, np.ndarray) or array.dtype.name != old or not array.size:
            return _converted(array, old, new)
        key = id(storage.root(array))
        if key not in memories:
            memories[key] = _converted(storage.storage(array).view(array.dtype), old, new).view(np.uint8)
        return storage.view(memories[key], dtype_named(new), array.shape, storage.strides(array), storage.offset(array))

    def type_for(value: Value) -> Type:
        type = value.type
        return replace(type, dtype=new) if isinstance(type, TensorType) and type.dtype == old else type

    def token(leaf: Any) -> Any:
        return Token("dtype", new) if leaf == Token("dtype", old) else leaf

    def with_tokens(function: Function) -> Function:
        nodes = (replace(n, attrs={k: map_attribute(v, token) for k, v in n.attrs.items()}) for n in function.nodes)
        return replace(function, nodes=tuple(nodes))

    entry = rebuilt(with_types(program, type_for).entry, with_tokens)
    constants = {value.name: tensor(program.constants[value.name]) for value in entry.captures}
    args = tuple(map(tensor, arguments_of(program)))
    return replace(program, entry=entry, constants=constants, _args=args, _native={})


def _retyped_hlo(text: str, old: str, new: str) -> str:
    before, after = (re.sub("^i", "s", abbreviate(dtype)) for dtype in (old, new))
    return re.sub(rf"\b{before}(?=\[)", after, text)


def _retyped_mlir(text: str, old: str, new: str) -> str:
    """Attributes other than a constant's value keep their types, which the op's definition fixes."""
    before, after = (spell(TensorType(dtype, ()))[len("tensor<") : -1] for dtype in (old, new))
    element = rf"(?P<head>tensor<(?:(?:[\d?*]+x)*|(?:\*|\[[^\]]*\]),\s*)s?){before}(?=[,>])"
    dense = r"(?:(?P<key>[\w.]+) = )?dense<(?P<literal>[^<>]*)> : "

    def swapped(found: re.Match[str]) -> str:
        key, literal, head = found["key"], found["literal"], found["head"]
        if literal is None:
            return f"{head}{after}"
        if key is not None and not key.endswith("value"):
            return found[0]
        shape = [int(size) for size in re.findall(r"\d+", head)]
        try:  # It may be in hexadecimal, which only the old dtype gives a meaning.
            content = _converted(elements.from_literal(literal, dtype_named(old), shape), old, new)
        except ValueError as error:
            raise IrrunError(f"Cannot read the constant {literal[:40]}: {error}") from error
        return f"{f'{key} = ' if key else ''}dense<{elements.to_literal(content)}> : {head}{after}"

    return re.sub(f"(?:{dense})?{element}", swapped, text)


def _retyped_onnx(program: Program, old: str, new: str, kept: set[str]) -> Any:
    from onnx import numpy_helper

    from ..._formats.onnx.types import code_of
    from ..._formats.onnx.walk import graphs_in, nodes_in
    from ..._formats.onnx.writer import to_proto

    model, before, after = to_proto(program), code_of(dtype_named(old)), code_of(dtype_named(new))
    graphs = graphs_in(model)
    attributes = [each for node in nodes_in(model) if kept.isdisjoint(node.output) for each in node.attribute]
    tensors = [each for graph in graphs for each in graph.initializer if each.name not in kept]
    for tensor in (*tensors, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type == before:
            tensor.CopyFrom(numpy_helper.from_array(_converted(numpy_helper.to_array(tensor), old, new), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == before:
            attribute.i = after
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        if info.name not in kept and info.type.tensor_type.elem_type == before:
            info.type.tensor_type.elem_type = after
    return model


def _allowed(node: Node) -> list[tuple[Value, list[str]]]:
    """For an ONNX op, each operand and result with the types that its schema lets it have."""
    if not (schema := onnx_schema(node)):
        return []
    constraints = {each.type_param_str: list(each.allowed_type_strs) for each in schema.type_constraints}
    return [
        (value, constraints.get(type := formal[min(index, len(formal) - 1)].type_str, [type]))
        for values, formal in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
        for index, value in enumerate(values if formal else ())
    ]


def _pinned(program: Program) -> set[str]:
    """The values that can have only the type that they have, as axes and shapes do."""
    return {value.name for node in program.entry.walk() for value, types in _allowed(node) if len(types) == 1}


def _is_allowed(node: Node) -> bool:
    spellings = {"float32": "float", "float64": "double"}
    typed = ((_dtype(value), types) for value, types in _allowed(node))
    return all(f"tensor({spellings.get(dtype, dtype)})" in types for dtype, types in typed if dtype in ALTERNATIVES)
