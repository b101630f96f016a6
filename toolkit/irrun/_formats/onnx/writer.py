"""Write a program as an ONNX model: as a proto, as text, as files, or in pieces that share its weights."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import re
import sys
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from onnx import (
    AttributeProto,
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

from ..._graph.constant import Constant, Constants
from ..._graph.model import Function, Node, Region, Value, native
from ..._graph.program import Program, arguments_of, derive, dry_run, format_of
from ..._graph.roles import own_captures
from ..._graph.types import TensorType, UnrankedType, dtype_named
from ..._support import overwriting as _overwriting
from ..._support.errors import IrrunError, RunError
from ..._support.files import remove, replacing
from ..coerce import converted
from .native import Failure, call
from .tensors import SMALL, Tensors, from_raw, raw, set_external, size_of
from .types import code_of, dtype_of, type_for, write_type
from .walk import free_names, graphs_in, nested_nodes, nodes_in, subgraphs, tensors_in
from .weights import Apart, serialized

if TYPE_CHECKING:
    from .format import OnnxFormat

MAX_INLINE_BYTES = (1 << 31) - (1 << 27)  # Protobuf's limit, less room for the graph.

LEAST_APART_BYTES = 1 << 26  # Smaller weights are copied in no time.

_ALIGNMENT = 64  # Of a tensor in a saved data file, so that a runtime can compute on a map of it.

_LARGE = 1 << 16  # Bytes.

_UNPRINTED = ("int2", "int4", "uint2", "uint4", "float4", "float6", "complex")


def to_proto(program: Program) -> ModelProto:
    """A new model that holds all its data. Missing tensors get their stand-ins."""
    model = _model_of(program)
    for tensor in tensors_in(model):
        _inline(tensor, _onnx_format(program), stand_in=True)
    return model


def weight_bytes(program: Program) -> int:
    """About what the tensors take in the program's file."""
    format = _onnx_format(program)
    if format.is_as_read(program):
        return size_of(format.model)
    names = {value.name for value in program.entry.captures}
    attributes = [each for node in program.entry.walk() for each in node.attrs.values() if isinstance(each, Constant)]
    types: list[Any] = [each.type for each in attributes]
    size = sum(math.prod(each.shape) * dtype_named(each.dtype).itemsize for each in types)
    return size + sum(getattr(program.constants.get(name), "nbytes", 0) for name in names)


def needs_data_files(program: Program) -> bool:
    """Past protobuf's limit. The large cuts of such a model too, so that a compiler takes them as it does the whole."""
    return weight_bytes(program) > (
        min(LEAST_APART_BYTES, MAX_INLINE_BYTES) if _onnx_format(program).tensors.is_huge else MAX_INLINE_BYTES
    )


def apart(program: Program, *, stand_in: bool = True) -> Apart:
    """The model without its large tensors, whose bytes it shares with the program. `stand_in` is as for `_inline`."""
    format, weights = _onnx_format(program), dict[str, np.ndarray]()

    def take_out(tensor: TensorProto, data: np.ndarray) -> TensorProto:
        weights[key := uuid.uuid4().hex] = data
        set_external(tensor, location=key)
        return tensor

    def initializer(array: np.ndarray, name: str) -> TensorProto:
        if array.size <= SMALL or array.dtype.hasobject:
            return numpy_helper.from_array(array, name)
        return take_out(TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype)), raw(array))

    parts = Apart(_model_of(program, initializer), weights)
    for tensor in tensors_in(parts.model):
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if parts.bytes_of(tensor) is not None or (
            is_external and not stand_in and format.tensors.dense(tensor).missing
        ):
            continue
        if (data := format.tensors.weight(tensor)) is not None:
            take_out(tensor, data)
        else:
            _inline(tensor, format, stand_in=True)
    return parts


def with_dtype(program: Program, old: str, new: str, kept: set[str]) -> Apart:
    """The model with the dtype `new` in place of `old`, but for the values that are `kept`."""
    parts = apart(program) if needs_data_files(program) else Apart(to_proto(program), {})
    model, before, after = parts.model, code_of(dtype_named(old)), code_of(dtype_named(new))
    graphs = graphs_in(model)
    attributes = [each for node in nodes_in(model) if kept.isdisjoint(node.output) for each in node.attribute]
    tensors = [each for graph in graphs for each in graph.initializer if each.name not in kept]
    for tensor in (*tensors, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type != before:
            continue
        if (data := parts.bytes_of(tensor)) is not None:
            parts.weights[tensor.external_data[0].value] = raw(converted(from_raw(tensor, data), old, new))
            tensor.data_type = after
        else:
            tensor.CopyFrom(numpy_helper.from_array(converted(numpy_helper.to_array(tensor), old, new), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == before:
            attribute.i = after
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        if info.name not in kept and info.type.tensor_type.elem_type == before:
            info.type.tensor_type.elem_type = after
    return parts


def to_text(program: Program) -> str:
    """ONNX's textual syntax. The onnx package prints it, once the model holds only what the syntax can spell.

    Where it `needs_data_files`, the large tensors are left out, and so read as missing.
    """
    if needs_data_files(program):
        model = ModelProto.FromString(apart(program, stand_in=False).serialized(lambda _: "left out"))
    else:
        model = _model_of(program)
        for tensor in tensors_in(model):
            _inline(tensor, _onnx_format(program))
    _densify(model)
    for graph in graphs_in(model):
        graph.name = graph.name or "main"
    for node in nodes_in(model):
        for attribute in node.attribute:
            for tensor in (attribute.t,) if attribute.HasField("t") else attribute.tensors:
                if tensor.data_location != TensorProto.EXTERNAL:
                    tensor.ClearField("name")  # The parser takes no quoted name here.
    mark = f"{uuid.uuid4().hex}/"
    for tensor in tensors_in(model):
        if dtype_of(tensor.data_type).name.startswith(_UNPRINTED):
            _disguise(tensor, mark)
    if model.ByteSize() >= 1 << 31:
        raise IrrunError("The model is too large for text. Save it as .onnx.")
    try:
        text = call("print", model.SerializeToString())
    except Failure as error:
        raise IrrunError(f"Cannot print the model: {error}") from error
    disguised = re.compile(rf'\b(?:int32|float|double)(\[[\d,]*\])? "{mark}(\w+)/(")?')
    return disguised.sub(lambda match: f"{match[2]}{match[1] or ''} " + ("" if match[3] else '"'), text)


def save(program: Program, path: Path) -> None:
    format = _onnx_format(program)
    if path.resolve() in format.tensors.files.values():
        raise IrrunError(f"Cannot write {path}: it holds the tensors of the model that was read.")
    if weight_bytes(program) <= MAX_INLINE_BYTES:
        model = _model_of(program)
        for tensor in tensors_in(model):
            _inline(tensor, format)
        _write(serialized(model), path)
        return
    # Under a free name, so that the model which is there keeps its own data until it has been replaced.
    earlier = [path.with_name(f"{path.name}.data")]
    while os.path.lexists(earlier[-1]):
        earlier.append(path.with_name(f"{earlier[-1].name}.new"))
    data = earlier.pop()
    content = _write_data(apart(program, stand_in=False), data)
    try:
        _write(content, path)
    except IrrunError:
        remove(data)
        raise
    _overwriting.note(data, "data")
    for file in (*earlier, data.with_name(f"{data.name}.new")):
        if file.resolve() not in format.tensors.files.values() and _overwriting.is_replaceable(file, "data"):
            remove(file)


def _inline(tensor: TensorProto, format: OnnxFormat, *, stand_in: bool = False) -> None:
    """Put an external tensor's data into its proto.

    In a file a missing tensor stays missing, so that nobody takes its stand-in for the real one.
    """
    if tensor.data_location == TensorProto.EXTERNAL:
        constant = format.tensors.dense(tensor)
        if stand_in or not constant.missing:
            filled = numpy_helper.from_array(constant.array)
            for field in ("data_location", "external_data", "dims"):
                tensor.ClearField(field)
            tensor.MergeFrom(filled)


def _write(content: bytes, path: Path) -> None:
    with replacing(path) as file:
        file.write(content)


def _write_data(parts: Apart, path: Path) -> bytes:
    """Write the weights to one file. Gives the model that refers to it."""
    with replacing(path) as file:

        def written(data: np.ndarray) -> tuple[str, int]:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            file.write(data.data)
            return path.name, offset

        return parts.serialized(written)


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


def _onnx_format(program: Program) -> OnnxFormat:
    return cast("OnnxFormat", format_of(program))


def _model_of(program: Program, initializer: Callable[..., TensorProto] = numpy_helper.from_array) -> ModelProto:
    """A copy of the model that was read, or one that is built from the nodes once they have been edited."""
    if _onnx_format(program).is_as_read(program):
        return copy.deepcopy(_onnx_format(program).model)
    model, entry = _rebuilt(program), program.entry
    for value in own_captures(entry, _is_callee):
        content = program.constants[value.name]
        if isinstance(content, np.ndarray):
            model.graph.initializer.append(initializer(content, value.name))
        else:
            _prepend(model.graph, _builders(value, content, _onnx_format(program)))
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
    return len(_functions(program)) < len(_onnx_format(program).model.functions)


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
    format = _onnx_format(program)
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
        proto = native(callee)
        if _is_edited(callee):
            graph, proto = GraphProto(), copy.deepcopy(proto)
            _write_graph(graph, callee, _onnx_format(program))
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
    return count(callee) != len(list(nested_nodes(native(callee).node))) or any(map(_is_edited, calls))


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
        names = zip(node.outputs, native(node).output, strict=False)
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
    proto.CopyFrom(native(node))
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


def pieces(program: Program) -> list[Any]:
    """The model of `for_compiler` in pieces, of which the large weights are the program's own arrays."""
    found = None
    with contextlib.suppress(IrrunError, ValueError):  # Bad data or names, which only the model as it is can keep.
        found = _pieces(program) if sys.byteorder == "little" else None
    return found or [serialized(to_proto(program))]


def _pieces(program: Program) -> list[Any] | None:
    format = _onnx_format(program)
    weights: dict[str, np.ndarray] = {}

    def hollow(array: np.ndarray, name: str) -> TensorProto:
        if not _is_weight(array):
            return numpy_helper.from_array(array, name)
        weights[name] = array
        return TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))

    if not format.is_as_read(program):
        model = _model_of(program, hollow)
    else:
        model = _without(format.model, "graph")
        model.graph.CopyFrom(_without(format.model.graph, "initializer"))
        counts = Counter(tensor.name for tensor in format.model.graph.initializer)
        for tensor in format.model.graph.initializer:
            is_external = tensor.data_location == TensorProto.EXTERNAL
            is_raw = counts[tensor.name] == 1 and (is_external or tensor.HasField("raw_data"))
            if is_raw and _is_weight(array := program.constants.get(tensor.name)):
                weights[tensor.name] = array  # type: ignore[assignment]
                tensor = _without(tensor, "raw_data", *("external_data", "data_location") * is_external)
            model.graph.initializer.append(tensor)
    if not weights or weights.keys() - {tensor.name for tensor in model.graph.initializer}:
        return None
    for tensor in tensors_in(model):
        _inline(tensor, format, stand_in=True)
    graph = [_without(model.graph, "initializer").SerializeToString()]
    for tensor in model.graph.initializer:
        data = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [weights[tensor.name]]) if tensor.name in weights else []
        graph += _field(GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])
    found = [_without(model, "graph").SerializeToString(), *_field(ModelProto.GRAPH_FIELD_NUMBER, graph)]
    return found if _size(found) <= MAX_INLINE_BYTES else None


def _is_weight(array: Any) -> bool:
    """Not so for types of under a byte, which ONNX packs."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.nbytes < _LARGE:
        return False
    return array.dtype.isbuiltin == 1 or array.dtype.name.startswith(("bfloat16", "float8"))


def _without(message: Any, *left_out: str) -> Any:
    """A copy that never reads those fields."""
    values = {name: getattr(message, name) for name in message.DESCRIPTOR.fields_by_name if name not in left_out}
    return type(message)(**{k: v for k, v in values.items() if hasattr(v, "extend") or message.HasField(k)})


def _field(number: int, content: list[Any]) -> list[Any]:
    """Protobuf's encoding of bytes or a message: a tag, and the length in groups of seven bits."""
    head, size = bytearray([number << 3 | 2]), _size(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return [bytes([*head, size]), *content]


def _size(content: list[Any]) -> int:
    return sum(piece.nbytes if isinstance(piece, np.ndarray) else len(piece) for piece in content)


def _disguise(tensor: TensorProto, mark: str) -> None:
    """The printer gives `...` for types that the parser reads. It is shown their storage, with the type in the name."""
    name = f"{mark}{TensorProto.DataType.Name(tensor.data_type).lower()}/{tensor.name}"
    if tensor.HasField("raw_data"):
        array = Tensors(None).dense(tensor).array
        tensor.CopyFrom(helper.make_tensor(name, tensor.data_type, array.shape, np.ravel(array)))
    tensor.name, tensor.data_type = name, helper.tensor_dtype_to_storage_tensor_dtype(tensor.data_type)


def _densify(model: ModelProto) -> None:
    """The syntax has no sparse tensors."""
    for graph in graphs_in(model):
        for sparse in graph.sparse_initializer:
            graph.initializer.append(numpy_helper.from_array(Tensors(None).sparse(sparse).array, sparse.values.name))
        del graph.sparse_initializer[:]
    for node in nodes_in(model):
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.type == AttributeProto.SPARSE_TENSOR:
                dense = numpy_helper.from_array(Tensors(None).sparse(attribute.sparse_tensor).array)
                attribute.CopyFrom(helper.make_attribute("value", dense))
