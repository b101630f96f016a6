"""A program as an ONNX model: the model that was read, or one built from the nodes once it has been edited."""

from __future__ import annotations

import contextlib
import copy
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from ..._graph.constant import Constants
from ..._graph.model import Function, Node, Region, Value
from ..._graph.program import Program, arguments_of, derive, dry_run
from ..._graph.roles import own_captures
from ..._graph.types import TensorType, UnrankedType
from ..._support.errors import IrrunError, RunError
from .format import OnnxFormat
from .order import free_names
from .types import type_for, write_type
from .walk import nested_nodes, subgraphs, tensors_in

SMALL = 1024  # Elements. A larger tensor is no shape, so inference does not need its values.


def outline(program: Program) -> ModelProto:
    """The model under the program's own names, with large initializers as inputs."""
    assert isinstance(program.constants, Constants)
    model = _rebuilt(program)
    for name, constant in program.constants.entries.items():
        try:
            if not constant.missing and math.prod(constant.type.shape) <= SMALL:  # type: ignore[arg-type]
                model.graph.initializer.append(numpy_helper.from_array(constant.array, name))
                continue
        except IrrunError:  # Bad data are reported when they are needed.
            pass
        model.graph.input.append(helper.make_value_info(name, write_type(constant.type)))
    for tensor in tensors_in(model):
        if tensor.data_location == TensorProto.EXTERNAL:  # Or the checker would look for the file.
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value="#")
    return model


def format_of(program: Program) -> OnnxFormat:
    if not isinstance(program._format, OnnxFormat):
        raise IrrunError(f"A {program.format} program cannot be written as an ONNX model.")
    return program._format


def model_of(program: Program, initializer: Callable[..., TensorProto] = numpy_helper.from_array) -> ModelProto:
    if program._native.get("entry") is program.entry:
        model = ModelProto()
        model.CopyFrom(format_of(program).model)
        return model
    model, entry = _rebuilt(program), program.entry
    for value in own_captures(entry, _is_callee):
        content = program.constants[value.name]
        if isinstance(content, np.ndarray):
            model.graph.initializer.append(initializer(content, value.name))
        else:
            _prepend(model.graph, _builders(value, content, format_of(program)))
    _close_subgraphs(model.graph)
    # The main graph must give the ranks of its inputs and outputs, and where inference could not, a run can.
    if any(isinstance(value.type, UnrankedType) for value in (*entry.inputs, *entry.outputs)):
        types = _types_in_a_run(program)
        for info, value in zip((*model.graph.input, *model.graph.output), (*entry.inputs, *entry.outputs), strict=True):
            if value.name in types:
                info.type.CopyFrom(types[value.name])
                for dim in info.type.tensor_type.shape.dim:
                    dim.Clear()
    return model


def has_uncalled_functions(program: Program) -> bool:
    return len(_functions(program)) < len(format_of(program).model.functions)


def _types_in_a_run(program: Program) -> dict[str, TypeProto]:
    """Of the unranked inputs and outputs. The values are not kept, since every intermediate may be an output."""
    entry, args = program.entry, arguments_of(program)
    wanted = {value.name for value in (*entry.inputs, *entry.outputs) if isinstance(value.type, UnrankedType)}
    types = {}

    def note(values: Sequence[Value], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=True):
            if value.name in wanted and content is not None:
                types[value.name] = type_for(content)

    note(entry.inputs, args)
    constants = [value for value in entry.outputs if value.name in program.constants]
    note(constants, [program.constants[value.name] for value in constants])
    with contextlib.suppress(RunError):  # A runtime may still infer the rest.
        for node, results in dry_run(derive(program, entry=replace(entry, outputs=())), args):
            note(node.outputs, results)
    return types


def _rebuilt(program: Program) -> ModelProto:
    """Without the constants."""
    format = format_of(program)
    source = format.model
    # Before version 4, every initializer had to be an input too.
    model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import, producer_name="irrun")
    model.functions.extend(_functions(program))
    imported = {each.domain for each in model.opset_import}
    others = {each.domain: each for function in source.functions for each in function.opset_import}
    model.opset_import.extend(each for domain, each in others.items() if domain not in imported)
    _write_graph(model.graph, program.entry, format, is_main=True)
    return model


def _close_subgraphs(graph: GraphProto) -> None:
    """Only control flow may read from the graph around it. Other ops' subgraphs get their initializers back."""
    holders = (node for node in graph.node if node.op_type not in ("If", "Loop", "Scan", "SequenceMap"))
    for inner in (each for node in holders for each in subgraphs(node)):
        wanted = free_names(inner)
        for tensor in [each for each in graph.initializer if each.name in wanted]:
            readers = [each for node in graph.node for each in (node.input, *map(free_names, subgraphs(node)))]
            if sum(tensor.name in each for each in readers) == 1 and all(o.name != tensor.name for o in graph.output):
                inner.initializer.append(tensor)
                graph.initializer.remove(tensor)


def _is_callee(node: Node, _: Function) -> bool:
    return node.role == "wrapper"


def _functions(program: Program) -> list[FunctionProto]:
    """Those that are still called. One that has lost nodes is written anew, under a name of its own."""
    found: dict[tuple[str, str, str], FunctionProto] = {}
    for callee in (node.regions[0] for node in program.entry.walk() if node.role == "wrapper"):
        proto = callee._native
        if _is_edited(callee):
            graph, proto = GraphProto(), copy.deepcopy(proto)
            _write_graph(graph, callee, format_of(program))
            for value in own_captures(callee, _is_callee):
                tensor = numpy_helper.from_array(program.constants[value.name])
                _prepend(graph, [helper.make_node("Constant", [], [value.name], value=tensor)])
            for output in graph.output:  # A function must compute each of its results, once.
                if output.name not in callee.producers or sum(each.name == output.name for each in graph.output) > 1:
                    _return_copy(graph, output)
            for field in ("node", "value_info"):
                proto.ClearField(field)
            proto.name = _callee_name(callee)
            proto.node.extend(graph.node)
            proto.input[:], proto.output[:] = ([each.name for each in infos] for infos in (graph.input, graph.output))
        found[proto.domain, proto.name, proto.overload] = proto
    return list(found.values())[::-1]


def _is_edited(callee: Function) -> bool:
    """Edits only take nodes out, so counting them tells."""

    def count(function: Function) -> int:
        inner = (region for node in function.nodes if node.role != "wrapper" for region in node.regions)
        return len(function.nodes) + sum(map(count, inner))

    calls = (node.regions[0] for node in callee.walk() if node.role == "wrapper")
    return count(callee) != len(list(nested_nodes(callee._native.node))) or any(map(_is_edited, calls))


def _callee_name(callee: Function) -> str:
    """Callers that give other attributes have other copies of a function, which may have been edited differently."""
    names = " ".join(node.name for node in callee.walk())
    return f"{callee.name}_{zlib.crc32(names.encode(errors='replace')):x}" if _is_edited(callee) else callee.name


def _return_copy(graph: GraphProto, output: ValueInfoProto) -> None:
    graph.node.append(helper.make_node("Identity", [output.name], [f"{output.name}~result{len(graph.node)}"]))
    output.name = graph.node[-1].output[0]


def _write_graph(graph: GraphProto, function: Function, format: OnnxFormat, *, is_main: bool = False) -> None:
    def info(value: Value) -> ValueInfoProto:
        declared = format.opaque.get(value.type) or write_type(value.type)
        return ValueInfoProto(name=value.name, type=declared if declared.WhichOneof("value") else None)

    graph.name = function.name
    outputs = {value.name for value in function.outputs}
    used = outputs | {value.name for node in function.nodes for value in node.reads}
    graph.input.extend(info(value) for value in function.inputs if value.name)
    graph.output.extend(map(info, function.outputs))
    for node in function.nodes:
        proto = graph.node.add()
        _write_node(proto, node, format)
        names = zip(node.outputs, node._native.output, strict=False)
        proto.output.extend(value.name if given or value.name in used else "" for value, given in names)
        graph.value_info.extend(
            info(value)
            for value in node.outputs
            if is_main and isinstance(value.type, TensorType) and value.type.binding and value.name not in outputs
        )
    for output in () if is_main else graph.output:
        if output.name not in function.producers and all(output.name != value.name for value in function.inputs):
            _return_copy(graph, output)  # It was an initializer here, and is now the main graph's.


def _write_node(proto: NodeProto, node: Node, format: OnnxFormat) -> None:
    proto.CopyFrom(node._native)
    proto.name = node.name
    if node.role == "wrapper":
        proto.op_type = _callee_name(node.regions[0])
    proto.input[:] = [value.name for value in node.inputs]
    del proto.output[:]
    for attribute in proto.attribute:
        if attribute.HasField("g") and isinstance(region := node.attrs[attribute.name], Region):
            attribute.g.Clear()
            _write_graph(attribute.g, node.regions[region.index], format)


def _builders(value: Value, content: Any, format: OnnxFormat) -> list[NodeProto]:
    """The nodes that make a constant sequence or an empty optional, which no initializer can hold."""
    declared = format.opaque.get(value.type)
    if isinstance(content, list) and content and all(isinstance(item, np.ndarray) for item in content):
        names = [f"{value.name}~item{index}" for index in range(len(content))]
        tensors = zip(names, map(numpy_helper.from_array, content), strict=True)
        items = [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in tensors]
        return [*items, helper.make_node("SequenceConstruct", names, [value.name])]
    if declared and content == []:
        dtype = declared.sequence_type.elem_type.tensor_type.elem_type
        return [helper.make_node("SequenceEmpty", [], [value.name], dtype=dtype)]
    if declared and content is None:
        return [helper.make_node("Optional", [], [value.name], type=declared.optional_type.elem_type)]
    raise IrrunError(f"ONNX cannot hold the constant {value.name} of type {value.type}.")


def _prepend(graph: GraphProto, nodes: list[NodeProto]) -> None:
    for node in reversed(nodes):
        graph.node.insert(0, node)
