"""Read an ONNX model into a program."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, TensorProto

from ..._graph.constant import Constants
from ..._graph.program import Program
from ..._support.errors import IrrunError, summarize
from ..notes import Truncated
from ..source import Document, Source
from . import native
from .format import OnnxFormat
from .graphs import Findings, Transcriber
from .tensors import Tensors
from .text import parse
from .walk import graphs_in, tensors_in
from .writer import outline

_NO_OPSET = Truncated("The model imports no opset. That comes after the graph, so the file may be cut short.")


def from_proto(model: ModelProto) -> Program:
    return _program(_copy(model), None)  # Constants are decoded late, and the caller may have changed it by then.


def read_binary(data: bytes, path: Path | None) -> Program:
    """Read a serialized model. External data are looked for beside `path`."""
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        cause = "it is cut short, damaged or nested too deeply"
        raise IrrunError(f"{path or 'The data'} is not a whole ONNX model: {cause}.") from error
    del data
    program = _program(model, path)
    is_cut = not model.opset_import and model.ir_version >= 3  # Older ones had none.
    return replace(program, notes=(*program.notes, _NO_OPSET)) if is_cut else program


def read(source: Source) -> Document:
    path = None if source.file.startswith("<") else Path(source.file)
    return Document.of(replace(_program(parse(source), path), title=source.title))


def transcribe(model: ModelProto, tensors: Tensors | None, findings: Findings) -> Program:
    tensors = tensors or Tensors(None)
    transcriber = Transcriber(model, tensors, findings)
    entry = transcriber.entry()
    notes = [f"The data file {name} was not found, so its tensors are missing." for name in sorted(tensors.absent)]
    format = OnnxFormat(model, tensors, transcriber.opaque, entry)
    return Program(entry, Constants(transcriber.constants), format, notes=tuple(notes))


def _program(model: ModelProto, path: Path | None) -> Program:
    """Read twice: the onnx package is shown the first reading, whose nodes are sorted and whose names are unique."""
    if not model.HasField("graph"):
        raise IrrunError(f"{path or 'The model'} holds no ONNX graph.")
    tensors = Tensors(path)
    try:
        for tensor in tensors_in(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensors.reader(tensor)  # A data file that is amiss is refused now, even if no op reads it.
        if sum(map(tensors.take_out, model.graph.initializer)):
            model = _copy(model)  # Protobuf frees a message's memory only all at once.
        return transcribe(model, tensors, _examine(transcribe(model, tensors, Findings())))
    except IrrunError as error:
        if path is None:
            raise
        raise IrrunError(f"Cannot load {path}. {error}") from error
    except (ValueError, TypeError, OSError, RecursionError, DecodeError, EncodeError) as error:
        raise IrrunError(f"{path or 'The model'} is not a well-formed ONNX model: {summarize(error)}") from error


def _copy(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def _examine(program: Program) -> Findings:
    """Ask the onnx package for the types that the model leaves out, and its nodes' problems. It may find nothing."""
    try:
        data, found = native.call("examine", outline(program).SerializeToString())
    except (native.Failure, OSError):
        return Findings()
    graphs = graphs_in(ModelProto.FromString(data))
    types = {each.name: each.type for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)}
    problems = defaultdict(list)
    for name, problem in found:
        problems[name].append(problem)
    return Findings(types, problems)
