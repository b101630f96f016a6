"""MLIR and HLO apart from the values of their constants."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ..._graph.program import Program
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError
from ..._support.redact import without_directories, without_locations, without_metadata, without_notes
from ..hlo import literals, scanner, syntax
from ..mlir import elements
from ..mlir.scanner import STRING
from ..mlir.types import read_type
from ..source import Source
from .base import Arrays, IrHollow, Tensor

_TYPE = r"(?:tensor|vector|memref)(<[^<>]*+(?:<[^<>]*+>[^<>]*+)*+>)"
_DENSE = re.compile(
    rf"(?P<key>[\w$.-]++|{STRING})\s*+:\s*+\"0x[0-9A-Fa-f]{{8}}(?P<blob>[0-9A-Fa-f]*+)\"|{STRING}"
    rf"|\b(?P<kind>dense|sparse)<(?P<body>(?:{STRING}|[^<>\"]++)*+)>(?:\s*+:\s*+{_TYPE})?"
)
_RESOURCE = re.compile(rf"dense_resource<([^<>]++)>\s*+:\s*+{_TYPE}")
_GLOBAL_TYPE = re.compile(rf"{_TYPE}\s*+=\s*+\Z")
_NAME = re.compile(r"[%@][\w$.-]++")
_TABLE = re.compile(r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+(?:\n\s*+\d++ .*+)*+", re.MULTILINE)

Span = tuple[int, int, Tensor]


class _TextHollow(IrHollow):
    def __init__(self, program: Program, text: str, spans: list[Span]) -> None:
        super().__init__(program, [tensor for _, _, tensor in spans])
        self._text, self._spans = text, spans

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        parts, done = list[Any](), 0
        for number, (start, end, tensor) in enumerate(self._spans):
            if number in arrays:
                own = number if number in holes else _SPELLERS[tensor.spelling](arrays[number])
                parts += [self._text[done:start], own]
                done = end
        runs = groupby([*parts, self._text[done:]], type)
        pieces: list[bytes | int] = []
        for kind, run in runs:
            pieces += ["".join(run).encode()] if kind is str else list(map(int, run))
        return pieces


class MlirHollow(_TextHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        text = program._format.for_compiler(program).decode()
        if clean:
            text = _cleaned(without_locations(_without(r"//[^\n]*+", STRING, text)))
        super().__init__(program, text, list(self._constants(text)))

    def _constants(self, text: str) -> Iterator[Span]:
        resources = {key.strip('" '): type for key, type in _RESOURCE.findall(text)}
        for found in _DENSE.finditer(text):
            if found["key"]:
                data, key = bytes.fromhex(found["blob"]), found["key"].strip('"')
                array = _decoded(partial(elements.from_bytes, data), resources.get(key))
                if array is None or array.nbytes != len(data):
                    array = np.frombuffer(data, np.uint8)
                yield *found.span("blob"), Tensor(key, array, spelling="blob")
            elif found["kind"]:
                start = found.start()
                line = text[max(start - 400, 0) : start].rpartition("\n")[2]
                type = found[5] or ((own := _GLOBAL_TYPE.search(line)) and own[1])
                array = _decoded(partial(elements.from_literal, found["body"]), type)
                if array is not None and found["kind"] == "dense":
                    name = _NAME.search(line)
                    yield *found.span("body"), Tensor(name[0] if name else "a constant", array, spelling="dense")
                elif re.search(r'[,"]', found["body"]):
                    self.remains = "the constants that are sparse, strings, or of a type that irrun cannot read"


class HloHollow(_TextHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        text = program._format.for_compiler(program).decode()
        if clean:
            text = _without(r"//[^\n]*+|/\*[\s\S]*?\*/", scanner.STRING, text)
            text = _cleaned(_TABLE.sub("", without_metadata(text)))
        source = Source(text)
        instructions = (each for computation in syntax.parse(source).computations for each in computation.instructions)
        spans = [span for each in instructions if each.opcode == "constant" for span in self._literals(source, each)]
        super().__init__(program, text, sorted(spans, key=lambda span: span[0]))

    def _literals(self, source: Source, instruction: syntax.Instruction) -> Iterator[Span]:
        reader = scanner.Scanner(source)
        reader.at = instruction.arguments[0]

        def within(type: Any) -> Iterator[Span]:
            if hasattr(type, "items"):
                reader.expect("(")
                for item in type.items:
                    yield from within(item)
                    reader.take(",")
                reader.expect(")")
                return
            reader.skip()
            start, constant = reader.at, literals.read_literal(reader, type, "")
            if constant is not None:
                yield start, reader.at, Tensor(instruction.name, constant.array, spelling="literal")

        try:
            yield from within(instruction.shape.type if instruction.shape else None)
        except (IrrunError, scanner.CutShort):
            self.remains = "the constants that irrun cannot read"


def _without(pattern: str, string: str, text: str) -> str:
    """Less what matches `pattern` outside strings."""
    return re.sub(rf"({string})|{pattern}", lambda found: found[1] or "", text)


def _cleaned(text: str) -> str:
    """What both formats need once their comments are gone."""

    def string(found: re.Match[str]) -> str:
        return without_directories(found[0]) if "/" in found[0] or ":\\" in found[0] else found[0]

    text = without_notes(re.sub(STRING, string, text))
    return "".join(f"{line.rstrip()}\n" for line in text.split("\n") if line.strip())


def _decoded(decode: Callable[..., np.ndarray], shape: str | None) -> np.ndarray | None:
    type = read_type(f"tensor{shape}") if shape else None
    if isinstance(type, TensorType) and not type.is_dynamic and type.dtype != "object":
        with contextlib.suppress(ValueError, IndexError, OverflowError):
            return decode(dtype_named(type.dtype), type.shape)
    return None


_SPELLERS: dict[str, Callable[[np.ndarray], str]] = {
    "dense": elements.to_literal,
    "blob": lambda array: array.tobytes().hex().upper(),
    "literal": literals.spell_literal,
}
