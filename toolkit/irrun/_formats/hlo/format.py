"""What an HLO program asks of its format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..._graph.model import Function, Value
from ..._graph.program import Program
from ..._graph.types import OpaqueType, TupleType, Type
from ..base import BaseFormat
from ..inputs import checked_args
from .shapes import TOKEN, leaves
from .writer import Transcript, write


class HloFormat(BaseFormat):
    """`verbatim` is the entry function that the text stands for as it is, if it needed no repair."""

    name = "hlo"

    def __init__(self, transcript: Transcript, verbatim: Function | None) -> None:
        self._transcript, self._verbatim = transcript, verbatim

    def to_text(self, program: Program) -> str:
        if program.entry is self._verbatim:
            return self._transcript.text
        return write(program, self._transcript, stand_ins=False)

    def _with_stand_ins(self, program: Program) -> str:
        """The text for a compiler: XLA would fill `constant({...})` with other values at every parse."""
        return write(program, self._transcript, stand_ins=True) if program.missing else self.to_text(program)

    def for_compiler(self, program: Program) -> bytes:
        return self._with_stand_ins(program).encode()

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return tuple(_nested(program, iter(super().generate_inputs(_flattened(program)))))

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """A parameter that is a tuple may be given as one, or as the arrays that it holds."""
        flat = _flattened(program)
        if isinstance(args, Mapping) or kwargs or flat.entry.inputs == program.entry.inputs:
            return super().flatten_args(program, args, kwargs)
        return _nested(program, iter(checked_args(flat, super().flatten_args(flat, list(_arrays(args)), None))))


def _flattened(program: Program) -> Program:
    """With an input for each array that its inputs hold."""
    inputs = tuple(
        Value("#".join([value.name, *map(str, index)]), type)
        for value in program.entry.inputs
        for index, type in leaves(value.type)
        if not _is_token(type)
    )
    return replace(program, entry=replace(program.entry, inputs=inputs))


def _is_token(type: Type) -> bool:
    return type in (TOKEN, OpaqueType("None"))


def _arrays(args: Any) -> Iterator[Any]:
    for each in args:
        if isinstance(each, tuple | list):
            yield from _arrays(each)
        elif each is not None:
            yield each


def _nested(program: Program, arrays: Iterator[Any]) -> list[Any]:
    def build(type: Type) -> Any:
        if isinstance(type, TupleType):
            return tuple(map(build, type.items))
        return None if _is_token(type) else next(arrays)

    return [build(value.type) for value in program.entry.inputs]
