"""Read an ONNX model into a program: from bytes, ONNX's textual syntax, protobuf's text format, or JSON."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, EncodeError
from onnx import IR_VERSION, ModelProto, TensorProto

from ..._graph.constant import Constants
from ..._graph.program import Program
from ..._support.errors import IrrunError, summarize
from ..._support.files import NoRoom
from ..._support.limits import MAX_NESTING
from ..source import Document, Source, Truncated
from . import native, writer
from .format import OnnxFormat
from .graphs import Findings, Transcriber
from .schemas import NEWEST
from .tensors import Tensors, size_of
from .walk import graphs_in, tensors_in
from .weights import Apart, copy_of

_NO_OPSET = Truncated("The model imports no opset. That comes after the graph, so the file may be cut short.")

_START = re.compile(r"(?:\s+|#[^\n]*)*+(?:(\{)|(<)|(\w+\s*[:{]))?")
_BRACKETS = re.compile(r'"(?:[^"\\]+|\\.)*+"?|#[^\n]*|([({\[])|([)}\]])', re.DOTALL)
_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)\]\s*(?:Error context: [^\n]*\n)?(.*)", re.DOTALL)


def from_proto(model: ModelProto) -> Program:
    return _program(copy_of(model), None)  # Constants are decoded late, and the caller may have changed it by then.


def from_apart(parts: Apart, is_huge: bool) -> Program:
    """A program that shares those weights. It `is_huge` if the model that they came from was."""
    return _program(copy_of(parts.model), None, Tensors(None, parts.weights, is_huge))


def from_edited(model: ModelProto, tensors: Tensors) -> Program:
    """A program that keeps `model`, an edited copy of the one whose external data `tensors` finds."""
    return _program(model, None, tensors)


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
    return Document.of(replace(_program(_parse_text(source), path), title=source.title))


def transcribe(model: ModelProto, tensors: Tensors | None, findings: Findings) -> Program:
    tensors = tensors or Tensors(None)
    transcriber = Transcriber(model, tensors, findings)
    entry = transcriber.entry()
    notes = [f"The data file {name} was not found, so its tensors are missing." for name in sorted(tensors.absent)]
    format = OnnxFormat(model, tensors, transcriber.opaque, entry)
    return Program(entry, Constants(transcriber.constants), format, notes=tuple(notes))


def _program(model: ModelProto, path: Path | None, tensors: Tensors | None = None) -> Program:
    """Read twice: the onnx package is shown the first reading, whose nodes are sorted and whose names are unique."""
    if not model.HasField("graph"):
        raise IrrunError(f"{path or 'The model'} holds no ONNX graph.")
    try:
        tensors = tensors or Tensors(path, is_huge=size_of(model) > writer.MAX_INLINE_BYTES)
        for tensor in tensors_in(model):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensors.dense(tensor)  # A data file that is amiss is refused now, even if no op reads it.
        if sum(map(tensors.take_out, tensors_in(model) if tensors.is_huge else model.graph.initializer)):
            model = copy_of(model)  # Protobuf frees a message's memory only all at once.
        return transcribe(model, tensors, _examine(transcribe(model, tensors, Findings())))
    except IrrunError as error:
        if path is None or isinstance(error, NoRoom):
            raise
        raise IrrunError(f"Cannot load {path}. {error}") from error
    except (ValueError, TypeError, OSError, RecursionError, DecodeError, EncodeError) as error:
        raise IrrunError(f"{path or 'The model'} is not a well-formed ONNX model: {summarize(error)}") from error


def _examine(program: Program) -> Findings:
    """Ask the onnx package for the types that the model leaves out, and its nodes' problems. It may find nothing."""
    try:
        data, found = native.call("examine", writer.outline(program).SerializeToString())
    except (native.Failure, OSError):
        return Findings()
    graphs = graphs_in(ModelProto.FromString(data))
    types = {each.name: each.type for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)}
    problems = defaultdict(list)
    for name, problem in found:
        problems[name].append(problem)
    return Findings(types, problems)


def _parse_text(source: Source) -> ModelProto:
    _check_nesting(source)
    start = _START.match(source.text)
    assert start
    if start[1]:
        return _parse_json(source)
    if start[3]:
        return _parse_protobuf(source)
    try:
        model = ModelProto.FromString(native.call("parse", source.text.encode(errors="replace").decode()))
    except DecodeError as error:
        raise source.error(0, "the model is nested too deeply for protobuf") from error
    except native.Failure as error:
        if not (match := _POSITION.search(str(error))):
            raise source.error(0, f"cannot parse the model: {error}") from error
        line = _line_start(source, int(match[1]))
        before = source.text[line : line + int(match[2])].encode(errors="replace")[: int(match[2]) - 1]  # In bytes.
        message = match[3].strip().rpartition("\n")[2][:200]
        raise source.error(line + len(before.decode(errors="ignore")), message) from error
    if not start[2]:  # A graph that was quoted without its header.
        model.ir_version = IR_VERSION
        model.opset_import.add(domain="", version=NEWEST)
    return model


def _check_nesting(source: Source) -> None:
    if (offset := source.text.find("\0")) >= 0:  # The C++ parser would take it for the end.
        raise source.error(offset, "unexpected NUL character")
    depth = 0
    for match in _BRACKETS.finditer(source.text):
        depth = max(depth + bool(match[1]) - bool(match[2]), 0)
        if depth > MAX_NESTING:
            raise source.error(match.start(), f"brackets are nested past the limit of {MAX_NESTING}")


def _parse_json(source: Source) -> ModelProto:
    try:
        return json_format.ParseDict(json.loads(source.text), ModelProto())
    except json.JSONDecodeError as error:
        raise source.error(error.pos, error.msg) from error
    except (json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise source.error(0, f"this is not an ONNX model: {summarize(error)[:300]}") from error


def _parse_protobuf(source: Source) -> ModelProto:
    try:
        return text_format.Parse(source.text, ModelProto())
    except text_format.ParseError as error:
        offset = _line_start(source, error.GetLine() or 1) + (error.GetColumn() or 1) - 1
        raise source.error(min(offset, len(source.text)), str(error).rpartition(" : ")[2][-200:]) from error
    except (ValueError, RecursionError) as error:
        raise source.error(0, f"this is not an ONNX model: {summarize(error)[:300]}") from error


def _line_start(source: Source, line: int) -> int:
    return len(source.text) - len(source.text.split("\n", line - 1)[-1])
