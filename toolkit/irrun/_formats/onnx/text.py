"""A model from text: ONNX's textual syntax, protobuf's text format, or JSON."""

from __future__ import annotations

import json
import re

from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import IR_VERSION, ModelProto

from ..._support.errors import summarize
from ..._support.limits import MAX_NESTING
from ..source import Source
from . import native
from .schemas import NEWEST

_START = re.compile(r"(?:\s+|#[^\n]*)*+(?:(\{)|(<)|(\w+\s*[:{]))?")
_BRACKETS = re.compile(r'"(?:[^"\\]+|\\.)*+"?|#[^\n]*|([({\[])|([)}\]])', re.DOTALL)
_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)\]\s*(?:Error context: [^\n]*\n)?(.*)", re.DOTALL)


def parse(source: Source) -> ModelProto:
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
