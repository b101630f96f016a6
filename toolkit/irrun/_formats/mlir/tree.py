"""MLIR as it was written. Whatever its syntax, an op is held as its generic form, with its place in the text."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from ..._graph.types import OpaqueType, Type
from ..._support.errors import ParseError
from ..source import PARSING

if TYPE_CHECKING:
    from .repeats import Template


_T = TypeVar("_T")

_FUNCTION = re.compile(r"\w+\.func(?:_v\d+)?")


class Spelled(NamedTuple):
    """A type, with the text that gave it."""

    text: str
    type: Type


UNKNOWN = Spelled("?", OpaqueType("?"))
INFERRED = Spelled("", OpaqueType("?"))  # Of a value that has the type of an operand, which the text leaves unsaid.


class Attribute(NamedTuple):
    """An attribute's value, and its `spelling`: the generic syntax, or the part of the source that has it."""

    value: Any
    spelling: str | slice


class Use(NamedTuple):
    name: str
    start: int


class Argument(NamedTuple):
    name: str
    type: Spelled
    attributes: str = ""  # The text of its dictionary.
    location: str = ""
    start: int = -1


class Signature(NamedTuple):
    inputs: Sequence[Spelled]
    results: Sequence[Spelled]


@dataclass(slots=True, eq=False)
class Block:
    arguments: Sequence[Argument] = ()
    ops: list[Op] = field(default_factory=list)
    label: str = ""


class Deferred(Sequence[Block]):
    """The blocks of a function, whose text runs from `start` to `end` and is parsed when they are first needed."""

    def __init__(self, start: int, end: int, parse: Callable[[int, int], Sequence[Block]]) -> None:
        self.start, self.end, self._parse = start, end, parse
        self._blocks: Sequence[Block] | None = None

    @property
    def is_parsed(self) -> bool:
        return self._blocks is not None

    @property
    def blocks(self) -> Sequence[Block]:
        with PARSING:
            if self._blocks is None:
                self._blocks = self._parse(self.start, self.end)
            return self._blocks

    def __getitem__(self, index: Any) -> Any:
        return self.blocks[index]

    def __len__(self) -> int:
        return len(self.blocks)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.blocks)


def ops_in(region: Sequence[Block]) -> Iterator[Op]:
    """The ops of a region. A function that cannot be parsed has none: that is an error only where it is built."""
    with contextlib.suppress(ParseError):
        return (op for block in region for op in block.ops)
    return iter(())


@dataclass(slots=True, eq=False)
class Op:
    """One op as it was written.

    `results` has a name for each result: `%0#0`, `%0#1`. Its text runs from `start` to `end`, then comes `location`.
    `operand_types` is None where the syntax does not give them. `form` says how far the op was understood: of a
    "guessed" one the result types may be wrong, of a "loose" one the attributes are unknown too, and a "cut" one ends
    with the text. One that was read as "clauses" is understood, but has no generic form to be written in. `symbols` are
    those that it refers to itself, and `successors` the blocks that its generic form names.

    An op with a `template` repeats an earlier one. But for a constant's value, its `attrs` are spelled in that one's
    text. It has no `uses`, which are the `operands` with their places: `repeats.uses_of` finds those of any op.
    """

    name: str
    start: int
    results: Sequence[str] = ()
    operands: Sequence[str] = ()
    operand_types: Sequence[Spelled] | None = None
    result_types: Sequence[Spelled] = ()
    attrs: dict[str, Attribute] = field(default_factory=dict)
    regions: Sequence[Sequence[Block]] = ()
    symbols: Sequence[str] = ()
    form: Literal["custom", "generic", "implied", "clauses", "guessed", "loose", "cut"] = "custom"
    end: int = 0
    location: str = ""
    template: Template | None = None
    uses: Sequence[Use] = ()
    successors: Sequence[str] = ()
    result_attributes: Sequence[str] = ()  # For a function, the text of each result's dictionary.

    def get(self, name: str, default: Any = None) -> Any:
        return self.attrs[name].value if name in self.attrs else default

    def children(self) -> Iterator[Op]:
        return (op for region in self.regions for op in ops_in(region))

    def walk(self) -> Iterator[Op]:
        yield self
        if self.regions:
            for op in self.children():
                yield from op.walk()


class Scope(dict[str, _T]):
    """What the names of a region stand for. Any other is looked for around it, and is None if it is nowhere."""

    __slots__ = ("outer",)

    def __init__(self, outer: Scope[_T] | None = None) -> None:
        self.outer = outer

    def __missing__(self, name: str) -> _T | None:
        return None if self.outer is None else self.outer[name]


def is_function(name: str) -> bool:
    return _FUNCTION.fullmatch(name) is not None


def applying(op: Op, combiner: str, scalar: Spelled, attrs: dict[str, Attribute]) -> Block:
    """The body that the short form of a reduction stands for."""
    stem = op.results[0][1:].partition("#")[0] if op.results else ""
    a, b, combined = f"%a.{stem}", f"%b.{stem}", (f"%combined.{stem}",)
    body = Op(combiner, op.start, combined, (a, b), (scalar, scalar), (scalar,), attrs, (), (), "implied")
    end = Op(f"{op.name.partition('.')[0]}.return", op.start, (), combined, (scalar,), (), {}, (), (), "implied")
    return Block((Argument(a, scalar), Argument(b, scalar)), [body, end])
