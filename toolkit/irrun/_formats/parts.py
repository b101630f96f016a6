"""Recognise a file, bytes or text by its content, and list its parts without parsing them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._graph.memory import require_room
from .._graph.program import Program
from .._graph.types import TensorType
from .._support.errors import IrrunError
from .._support.guarded import Guarded
from .._support.limits import MAX_TEXT_BYTES
from .jit.call import JaxCall
from .onnx import native
from .source import Document, Source
from .text import fx
from .text.decode import decode, plain
from .text.sections import Section, sections

_ZIP = b"PK\x03\x04"
_BYTECODE = b"ML\xefR"
_MAX_PROTO_BYTES = 1 << 31
_PACKED = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", _ZIP: "zip"}
_UNREAD = {
    rb"ORTM": "in ONNX Runtime's .ort format, which irrun does not read. Pass the .onnx file that it was made from.",
    rb"ET\d\d": "an ExecuTorch .pte file, which irrun does not read. Pass the model, with backend='executorch'.",
}
_PRINTED_ONNX = re.compile(
    r"^[ \t]*graph \S+ \(\n\s*%|^[ \t]*graph\(\n\s*name="
    r"|^(?:.* graph: |[ \t]*)graph\(%(?=(?:.*,\n)*+.*\):\n.* = onnx::)",
    re.M,
)
_JAXPR = re.compile(r"\{ lambda [^;]{0,2000}; ")
_ONE_LINE = re.compile(r"%[\w.:-]+ ?= ?\S|\bHloModule\s|(?:\bmodule|\.func|\bENTRY)\b[^{]{0,2000}\{|\) ?=> ?\(")

_BINDINGS = ("jaxlib", "iree")
_PRINTER = Path(__file__).with_name("print_bytecode.py")
_PRINT_SECONDS = 120


@dataclass(frozen=True)
class Part:
    """What one call of a reader covers: a section of a text, or a whole binary file. `read` parses it, once."""

    read: Callable[[], Document]
    section: Section | None = None
    for_arguments: Callable[[Any], Part] | None = None  # Where they may tell what the text does not.


def is_text(source: str) -> bool:
    """Whether a string is IR, as opposed to a path, which need not exist."""
    return "\n" in source or (bool(_ONE_LINE.search(source)) and not os.path.exists(source))


def is_archive(path: Path) -> bool:
    """Whether `path` is a zip file, as a `.pt2` is. A pipe is left unread."""
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            head = file.read(len(_ZIP))
            if len(head) < 2 or not (_ZIP.startswith(head) or head == b"PK\x05\x06"):  # The latter is an empty one.
                return False
            if not zipfile.is_zipfile(file):
                raise IrrunError(f"Cannot load {path}: it is a zip archive that was cut short.")
    except OSError as error:
        raise _unreadable(path, error) from error
    return True


def of_file(path: Path) -> list[Part]:
    try:
        with path.open("rb") as file:
            head, size = file.peek(8), os.fstat(file.fileno()).st_size
            if _is_onnx(head):
                if size > _MAX_PROTO_BYTES:
                    raise IrrunError(f"Cannot load {path}: its {size:,} bytes are past protobuf's limit of 2 GiB.")
                return _of_program(_reader("onnx").read_binary(file.read(), path))
            if head.startswith(_BYTECODE) or _is_flatbuffer(head):
                require_room(TensorType("uint8", (size,)))
                return of_bytes(file.read(), path)
            _require_size(size, str(path))
            # Held by nothing else, the bytes are freed once they are decoded. A pipe has no size to go by.
            return of_bytes(file.read(size or MAX_TEXT_BYTES + 1), path)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def of_bytes(data: bytes, path: Path | None = None) -> list[Part]:
    name = str(path or "<bytes>")
    if data.startswith(_BYTECODE):
        return of_text(text_of_bytecode(data, name), name)
    if _is_tflite(data):
        return [Part(functools.cache(functools.partial(_reader("tflite").read_binary, data, path)))]
    if unread := _unread_kind(data):
        raise IrrunError(f"Cannot load {name}: it is {unread}")
    if _is_onnx(data):
        return _of_program(_reader("onnx").read_binary(data, path))
    if packing := next((kind for magic, kind in _PACKED.items() if data.startswith(magic)), None):
        advice = "A .pt2 archive is loaded by its path." if packing == "zip" else "Unpack it first."
        raise IrrunError(f"Cannot load {name}: it is {packing} data. {advice}")
    _require_size(len(data), name)
    text = decode(data)
    del data
    return of_text(text, name)


def of_text(text: str, name: str = "<text>") -> list[Part]:
    _require_size(len(text), name)
    found = sections(text, name)
    if fx.may_hold_graph(text) and all(each.excerpt for each in found):
        source = Source(fx.unprefixed(plain(text)), name)
        if starts := fx.starts(source.text):
            return [_of_printed(source, start) for start in starts]
    if "graph" in text and "%" in text and not any(each.functions for each in found):
        source = Source(fx.unprefixed(plain(text)), name)
        if starts := [each.start() for each in _PRINTED_ONNX.finditer(source.text)]:
            return [Part(functools.cache(functools.partial(_read_printed_onnx, source, each))) for each in starts]
    if _JAXPR.search(text) and all(each.excerpt for each in found):
        raise IrrunError(
            f"Cannot load {name}: it is a jaxpr. Pass the function, or print jax.jit(f).lower(...).as_text()."
        )
    if found:
        return [Part(functools.cache(functools.partial(_read, section)), section) for section in found]
    if text.startswith("version https://git-lfs"):
        raise IrrunError(f"Cannot load {name}: it is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    cause = "no IR was found in it" if text.strip() else "it is empty"
    raise IrrunError(
        f"Cannot load {name}: {cause}. It is not a .pt2 archive, an ONNX or TFLite model, MLIR bytecode, "
        "or text that holds MLIR, HLO, ONNX or ATen functions or ops."
    )


def _of_printed(source: Source, start: int, args: Any = None) -> Part:
    def read() -> Document:
        from .aten import printed

        return Document.of(printed.read(source, start, args))

    return Part(functools.cache(read), for_arguments=functools.partial(_of_printed, source, start))


def _read_printed_onnx(source: Source, start: int) -> Document:
    _reader("onnx")
    from .onnx import printed

    return Document.of(printed.read(source, start))


def of_jax(text: str, name: str, call: JaxCall) -> list[Part]:
    """The StableHLO of a function that is live in this process."""
    _require_size(len(text), name)
    return [Part(functools.cache(functools.partial(_reader("mlir").read, Source(text, name), call)))]


def of_proto(model: Any) -> list[Part]:
    return _of_program(_reader("onnx").from_proto(model))


def _of_program(program: Program) -> list[Part]:
    return [Part(lambda: Document.of(program))]


def _is_tflite(head: bytes) -> bool:
    return head[4:8] == b"TFL3"


def _is_flatbuffer(head: bytes) -> bool:
    """Of a kind that irrun knows."""
    return _is_tflite(head) or bool(_unread_kind(head))


def _unread_kind(head: bytes) -> str:
    """What to say of a flatbuffer that irrun does not read. One opens with a small offset, and then its kind."""
    kinds = (kind for magic, kind in _UNREAD.items() if re.fullmatch(magic, head[4:8]))
    return next(kinds, "") if head[2:4] == bytes(2) else ""


def _is_onnx(head: bytes) -> bool:
    """An ONNX file has no magic number, but opens with its IR version (field 1) or its producer (field 2)."""
    return head.startswith((b"\x08", b"\x12")) and not _is_flatbuffer(head)


def _read(section: Section) -> Document:
    document = _reader(section.language).read(section.source)
    if not section.notes:
        return document

    def build(name: str) -> Program:
        program = document.build(name)
        return replace(program, notes=(*program.notes, *section.notes))

    return replace(document, build=build)


def _reader(package: str) -> Any:
    if package == "onnx":
        native.prepare()
    return importlib.import_module(f".{package}.reader", __package__)


def _require_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise IrrunError(
            f"Cannot load {name}: its {size:,} bytes are past the limit of {MAX_TEXT_BYTES:,} for text. "
            "Print it with large constants elided, or cut out the part that matters."
        )


def _unreadable(path: Path, error: Exception) -> IrrunError:
    return IrrunError(f"Cannot read {str(path)[:300]}: {getattr(error, 'strerror', None) or error}.")


def text_of_bytecode(data: bytes, name: str) -> str:
    failures, pipe = [], subprocess.PIPE
    for bindings in filter(find_spec, _BINDINGS):
        command = [sys.executable, "-P", str(_PRINTER), bindings]
        with contextlib.closing(Guarded(command, stdin=pipe, stdout=pipe, stderr=pipe)) as child:
            try:
                text, complaint = child.process.communicate(data, _PRINT_SECONDS)
            except subprocess.TimeoutExpired:
                raise IrrunError(f"{name}: {bindings} did not read this bytecode in {_PRINT_SECONDS} s.") from None
        if child.process.returncode == 0:
            return text.decode(errors="replace")
        said = " ".join(complaint.decode(errors="replace").split())[:300]
        failures.append(f"{bindings}: {said if child.process.returncode == 1 else 'its parser crashed'}")
    if not failures:
        raise IrrunError(f"{name} is MLIR bytecode. Reading it needs jaxlib or iree-base-compiler; install either.")
    raise IrrunError("\n".join([f"{name} is damaged MLIR bytecode, or is from another release or dialect.", *failures]))
