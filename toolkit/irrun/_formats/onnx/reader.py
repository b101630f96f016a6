"""Read an ONNX model into a program."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from ..._errors import IrrunError, summarize
from ..._graph.constant import Constants
from ..._graph.program import Program
from ..source import Document, Source
from .format import OnnxFormat
from .graphs import Findings, Transcriber
from .inference import examine
from .tensors import Tensors
from .text import parse


def from_proto(model: ModelProto) -> Program:
    copy = ModelProto()
    copy.CopyFrom(model)  # Constants are decoded late, and the caller may have changed the model by then.
    return _program(copy, None)


def read_binary(data: bytes, path: Path | None) -> Program:
    """External data are looked for beside `path`."""
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        cause = "it is cut short, damaged or nested too deeply"
        raise IrrunError(f"{path or 'The data'} is not a whole ONNX model: {cause}.") from error
    return _program(model, path)


def read(source: Source) -> Document:
    path = None if source.file.startswith("<") else Path(source.file)
    return Document.of(replace(_program(parse(source), path), title=source.title))


def transcribe(model: ModelProto, path: Path | None, findings: Findings) -> Program:
    tensors = Tensors(path)
    transcriber = Transcriber(model, tensors, findings)
    entry = transcriber.entry()
    notes = [f"The data file {name} was not found, so its tensors are missing." for name in sorted(tensors.absent)]
    format = OnnxFormat(model, tensors, transcriber.opaque)
    return Program(entry, Constants(transcriber.constants), format, _native={"entry": entry}, notes=tuple(notes))


def _program(model: ModelProto, path: Path | None) -> Program:
    """Read twice: the onnx package is shown the first reading, whose nodes are sorted and whose names are unique."""
    if not model.HasField("graph"):
        raise IrrunError(f"{path or 'The model'} holds no ONNX graph.")
    try:
        return transcribe(model, path, examine(transcribe(model, path, Findings())))
    except (ValueError, TypeError, RecursionError, DecodeError, EncodeError) as error:
        raise IrrunError(f"{path or 'The model'} is not a well-formed ONNX model: {summarize(error)}") from error
