"""The values of constants: from text, to text, and taken out of a text."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.program import Program, format_of
from ..._graph.types import TensorType, TupleType, Type, dtype_named, iinfo, is_inexact
from ..._support.errors import IrrunError
from ..._support.redact import without_metadata
from ..hollow import Span, Tensor, TextHollow, cleaned, without
from ..source import Source
from . import syntax
from .shapes import ARRAY, TOKEN, extents
from .syntax import Scanner

_ELIDED = re.compile(r"[\s{]*+\.\.\.[\s}]*+")
_IGNORED = re.compile(r"/\*[^*]*+\*/|//[^\n]*+|\(0x[0-9a-fA-F]++\)")  # Comments, and the payloads of NaNs.
_CHUNK = re.compile(rb".{1,1000000}\S*+", re.DOTALL)
_SEPARATORS = bytes.maketrans(b"{}(),", b"     ")
_SKELETON = bytes(byte if byte in b"{}" else 32 if byte in b"(), \t\n\r" else ord("x") for byte in range(256))
_TRUTHS = {b"true": 1, b"false": 0}

_TABLE = re.compile(r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+(?:\n\s*+\d++ .*+)*+", re.MULTILINE)


def read_literal(scanner: Scanner, type: Type, seed: str) -> Any:
    """A `Constant` for the literal that is next, or a tuple of them. Only its end is looked for now."""
    if isinstance(type, TupleType):
        if _ELIDED.match(scanner.text, scanner.at):
            return tuple(read_literal(scanner, item, f"{seed}#{i}") for i, item in enumerate(type.items))
        scanner.expect("(")
        items = []
        for index, item in enumerate(type.items):
            items.append(read_literal(scanner, item, f"{seed}#{index}"))
            scanner.take(",")
        scanner.expect(")")
        return tuple(items)
    start = scanner.at
    scanner.skip()
    scanner.match(ARRAY)  # Old releases repeat the shape.
    scanner.value()
    if type == TOKEN:
        return None
    return literal_at(scanner.source, start, scanner.at, type, seed)


def literal_at(source: Source, start: int, end: int, type: Type, seed: str) -> Constant | None:
    """The constant that is written from `start` to `end`. None for a type that has no arrays."""
    if not isinstance(type, TensorType) or None in (sizes := extents(type)):
        return None
    static = TensorType(type.dtype, tuple(size or 0 for size in sizes))
    if shape := ARRAY.match(source.text, start + source.text.startswith(" ", start), end):
        start = shape.end()
    if _ELIDED.fullmatch(source.text, start, end):
        return Constant(static, None, seed)

    def decode() -> np.ndarray:
        try:
            return _decode(source.text[start:end], static)
        except (ValueError, OverflowError) as error:
            raise source.error(start, f"this is not a literal of type {static}: {str(error)[:100]}") from None

    return Constant(static, decode)


def _decode(text: str, type: TensorType) -> np.ndarray:
    data = _IGNORED.sub(" ", text).encode()
    dtype = dtype_named(type.dtype)
    shape: Any = type.shape
    if not _is_nested_as(data, shape, b"xx" if dtype.kind == "c" else b"x"):
        raise ValueError("its braces do not hold that many elements")
    read: Callable[[bytes], Any] = float if is_inexact(dtype) else lambda word: int(_TRUTHS.get(word, word))
    wide = np.float64 if is_inexact(dtype) else np.uint64 if dtype == np.uint64 else np.int64
    chunks = (chunk[0].split() for chunk in _CHUNK.finditer(data.translate(_SEPARATORS)))
    numbers = np.concatenate([np.fromiter(map(read, words), wide, len(words)) for words in chunks])
    if dtype.kind == "c":
        numbers = numbers.view(np.complex128)
    elif numbers.size and not is_inexact(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (iinfo(dtype).min, iinfo(dtype).max)
        if int(numbers.min()) < low or int(numbers.max()) > high:
            raise ValueError("an element is out of range")
    with np.errstate(all="ignore"):
        return numbers.astype(dtype).reshape(shape)


def _is_nested_as(data: bytes, shape: tuple[int, ...], element: bytes) -> bool:
    marks = np.frombuffer(b" " + data.translate(_SKELETON), np.uint8)
    found = marks[1:][(marks[1:] != 32) & ((marks[1:] != ord("x")) | (marks[:-1] != ord("x")))].tobytes()
    written = shape[: shape.index(0) + 1] if 0 in shape else shape
    for size in reversed(written):
        if len(element) * size > len(found):
            return False
        element = b"{" + element * size + b"}"
    return bool(found) and found == element


def spell_literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(spell_literal, value))})"
    if not isinstance(value, np.ndarray):
        raise IrrunError(f"HLO has no literal for {value!r}.")
    if value.dtype.kind == "c":
        words = [f"({re}, {im})" for re, im in zip(_words(value.real), _words(value.imag), strict=True)]
    else:
        words = _words(value)
    for axis in reversed(range(value.ndim)):
        size = value.shape[axis]
        rows = range(math.prod(value.shape[:axis]))
        words = ["{" + ", ".join(words[row * size : (row + 1) * size]) + "}" for row in rows]
    return words[0]


def _words(array: np.ndarray) -> list[str]:
    flat = array.reshape(-1)
    if flat.dtype.kind == "b":
        return ["true" if each else "false" for each in flat]
    if not is_inexact(flat.dtype):
        return list(map(str, flat.astype(np.uint64 if flat.dtype == np.uint64 else np.int64).tolist()))
    with np.errstate(invalid="ignore"):
        wide = flat if flat.dtype == np.float64 else flat.astype(np.float32)
    return [
        "-nan" if is_negative_nan else str(each)
        for each, is_negative_nan in zip(wide, np.isnan(wide) & np.signbit(wide), strict=True)
    ]


class HloHollow(TextHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        text = format_of(program).for_compiler(program).decode()
        if clean:
            text = without(r"//[^\n]*+|/\*[\s\S]*?\*/", syntax.STRING, text)
            text = cleaned(_TABLE.sub("", without_metadata(text)), syntax.STRING)
        source = Source(text)
        module = syntax.parse(source)
        computations = (*module.computations, *module.inline.values())
        instructions = (each for computation in computations for each in computation.instructions)
        spans = [span for each in instructions if each.opcode == "constant" for span in self._literals(source, each)]
        super().__init__(program, text, sorted(spans, key=lambda span: span[0]))

    def spell(self, tensor: Tensor, array: np.ndarray) -> str:
        return spell_literal(array)

    def _literals(self, source: Source, instruction: syntax.Instruction) -> Iterator[Span]:
        reader = syntax.Scanner(source)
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
            start, constant = reader.at, read_literal(reader, type, "")
            if constant is not None:
                yield start, reader.at, Tensor(instruction.name, constant.array, spelling="literal")

        try:
            yield from within(instruction.shape.type if instruction.shape else None)
        except IrrunError:
            self.remains = "the constants that irrun cannot read"
