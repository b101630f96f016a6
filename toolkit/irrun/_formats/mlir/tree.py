"""MLIR as it was written. Whatever its syntax, an op is held as its generic form, with its place in the text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ..._graph.types import OpaqueType, Type


class Spelled(NamedTuple):
    """A type, with the text that gave it."""

    text: str
    type: Type


UNKNOWN = Spelled("?", OpaqueType("?"))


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


class Signature(NamedTuple):
    inputs: Sequence[Spelled]
    results: Sequence[Spelled]


class Patch(NamedTuple):
    """Text to write in place of a stretch of the source."""

    start: int
    end: int
    text: str


@dataclass(slots=True, eq=False)
class Block:
    arguments: Sequence[Argument] = ()
    ops: list[Op] = field(default_factory=list)
    label: str = ""


@dataclass(slots=True, eq=False)
class Op:
    """One op as it was written.

    `results` has a name for each result: `%0#0`, `%0#1`. Its text runs from `start` to `end`, then comes `location`.
    `operand_types` is None where the syntax does not give them. `form` says how far the op was understood: of a
    "guessed" one the result types may be wrong, of a "loose" one the attributes are unknown too, and a "cut" one ends
    with the text. `symbols` are those that it refers to itself.
    """

    name: str
    start: int
    results: Sequence[str] = ()
    operands: Sequence[Use] = ()
    operand_types: Sequence[Spelled] | None = None
    result_types: Sequence[Spelled] = ()
    attrs: dict[str, Attribute] = field(default_factory=dict)
    regions: Sequence[Sequence[Block]] = ()
    symbols: Sequence[str] = ()
    form: Literal["custom", "generic", "implied", "guessed", "loose", "cut"] = "custom"
    end: int = 0
    location: str = ""
    result_attributes: Sequence[str] = ()  # For a function, the text of each result's dictionary.

    def get(self, name: str, default: Any = None) -> Any:
        return self.attrs[name].value if name in self.attrs else default

    def children(self) -> Iterator[Op]:
        return (op for region in self.regions for block in region for op in block.ops)

    def walk(self) -> Iterator[Op]:
        yield self
        if self.regions:
            for op in self.children():
                yield from op.walk()
