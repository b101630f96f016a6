"""Write a program's model as a proto, as text or as files, with the data of its tensors."""

from __future__ import annotations

import math
import os
from pathlib import Path

from onnx import ModelProto, TensorProto, numpy_helper

from ..._graph.program import Program
from ..._graph.types import dtype_named
from ..._support import overwriting as _overwriting
from ..._support.errors import IrrunError
from ..._support.files import remove, replacing
from ..coerce import converted
from . import printer
from .format import OnnxFormat
from .rebuild import SMALL, format_of, model_of
from .types import code_of, dtype_of
from .walk import graphs_in, nodes_in, tensors_in

MAX_INLINE_BYTES = (1 << 31) - (1 << 27)  # Protobuf's limit, less room for the graph.


def to_proto(program: Program) -> ModelProto:
    """A new model that holds all its data. Missing tensors get their stand-ins."""
    model = model_of(program)
    for tensor in tensors_in(model):
        inline(tensor, format_of(program), stand_in=True)
    return model


def to_proto_with_dtype(program: Program, old: str, new: str, kept: set[str]) -> ModelProto:
    """`to_proto` with the dtype `new` in place of `old`, but for the values that are `kept`."""
    model, before, after = to_proto(program), code_of(dtype_named(old)), code_of(dtype_named(new))
    graphs = graphs_in(model)
    attributes = [each for node in nodes_in(model) if kept.isdisjoint(node.output) for each in node.attribute]
    tensors = [each for graph in graphs for each in graph.initializer if each.name not in kept]
    for tensor in (*tensors, *(each.t for each in attributes if each.HasField("t"))):
        if tensor.data_type == before:
            tensor.CopyFrom(numpy_helper.from_array(converted(numpy_helper.to_array(tensor), old, new), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype", "output_dtype") and attribute.i == before:
            attribute.i = after
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        if info.name not in kept and info.type.tensor_type.elem_type == before:
            info.type.tensor_type.elem_type = after
    return model


def to_text(program: Program) -> str:
    model = model_of(program)
    for tensor in tensors_in(model):
        inline(tensor, format_of(program))
    return printer.to_text(model)


def save(program: Program, path: Path) -> None:
    format, model = format_of(program), model_of(program)
    if path.resolve() in format.tensors.files.values():
        raise IrrunError(f"Cannot write {path}: it holds the tensors of the model that was read.")
    tensors = list(tensors_in(model))
    if sum(math.prod(each.dims) * dtype_of(each.data_type).itemsize for each in tensors) <= MAX_INLINE_BYTES:
        for tensor in tensors:
            inline(tensor, format)
        _write_model(model, path)
        return
    # Under a free name, so that the model which is there keeps its own data until it has been replaced.
    earlier = [path.with_name(f"{path.name}.data")]
    while os.path.lexists(earlier[-1]):
        earlier.append(path.with_name(f"{earlier[-1].name}.new"))
    data = earlier.pop()
    _write_data(tensors, format, data)
    try:
        _write_model(model, path)
    except IrrunError:
        remove(data)
        raise
    _overwriting.note(data, "data")
    for file in (*earlier, data.with_name(f"{data.name}.new")):
        if file.resolve() not in format.tensors.files.values() and _overwriting.is_replaceable(file, "data"):
            remove(file)


def inline(tensor: TensorProto, format: OnnxFormat, *, stand_in: bool = False) -> None:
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


def _write_model(model: ModelProto, path: Path) -> None:
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _write_data(tensors: list[TensorProto], format: OnnxFormat, data: Path) -> None:
    """Move the large tensors to the file `data`."""
    with replacing(data) as file:
        for tensor in tensors:
            constant = format.tensors.dense(tensor)
            if constant.missing or math.prod(tensor.dims) <= SMALL or tensor.data_type == TensorProto.STRING:
                inline(tensor, format)
                continue
            raw = numpy_helper.from_array(constant.array).raw_data
            entries = {"location": data.name, "offset": file.tell(), "length": len(raw)}
            file.write(raw)
            tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
