"""What the readers of pass dumps return."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._graph.constant import Constant
from ..._graph.model import Node
from ..._graph.program import Program, format_of
from ..._support.errors import IrrunError
from ..source import Document

_NAMELESS = "nameless "


@dataclass(frozen=True)
class LazyProgram:
    """IR that is read on demand. `program` parses it, and raises an `IrrunError` where it cannot be read."""

    text: Callable[[], str]
    program: Callable[[], Program]

    @classmethod
    def of(cls, program: Program) -> LazyProgram:
        return cls(program.to_text, lambda: program)


@dataclass(frozen=True)
class Context:
    """A dump's IR, and where it stands in its pipeline.

    `previous` is the same function or module as it was last seen, which was in the dump at position `since`. `source`
    is the log's entry or the file that it comes from, and `place` says that in words.
    """

    own: LazyProgram
    previous: LazyProgram | None = None
    since: int | None = None
    place: str = ""
    source: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Dump:
    """The IR `when` ("before" or "after") the pass `name`. `changed` is None where only parsing it would tell."""

    name: str
    when: str
    _context: Context
    changed: bool | None = None
    failed: bool = False
    cut: bool = False
    function: str = ""
    messages: Sequence[str] = ()

    @property
    def text(self) -> str:
        return self._context.own.text()

    @property
    def program(self) -> Program:
        return self._context.own.program()

    @property
    def title(self) -> str:
        return f"{self.when.capitalize()} {self.name}".strip()

    def __repr__(self) -> str:
        return f"<Dump {self.title}{' (failed)' * self.failed}>"


def context_of(dump: Dump) -> Context:
    return dump._context


class Unknown(IrrunError):
    """A snapshot cannot be judged. That says nothing against the pass that made it."""


@dataclass(eq=False)
class Snapshot:
    """The whole program at one point of a pipeline. `read` parses it, and is called only if it is looked at.

    `by` names the pass that made it from the snapshot before. Without `alone`, others may have run in between.
    """

    by: str
    read: Callable[[], Document]
    alone: bool = True
    is_source: bool = False  # The caller's own program, whose stand-ins must stay as they are.
    place: Any = None  # The log's entry, or the file, that it comes from.

    @cached_property
    def document(self) -> Document:
        return self.read()

    def program(self, entry: str | None) -> Program:
        entries = self.document.entries
        name = entry or ("main" if "main" in entries else entries[0])
        if name not in self.document.functions:
            raise Unknown(f"It has no function {name}.")
        program = self.document.build(name)
        return program if self.is_source else _seeded_by_type(program)


def elided_uses(program: Program) -> Counter[Hashable]:
    """How a snapshot uses the constants that its dump left out. Two can be compared only if this is equal.

    A constant that a pass folds into another loses its name, or if it has none, the ops that read it.
    """
    readers = defaultdict(list)
    for node in program.entry.walk():
        for position, value in enumerate(node.inputs):
            readers[value.name].append((node.op, position))
    return Counter(
        (constant.seed, str(constant.type), reader)
        for node, constant in _elided(program)
        for reader in (readers[node.outputs[0].name] if constant.seed.startswith(_NAMELESS) and node.outputs else [()])
    )


def _seeded_by_type(program: Program) -> Program:
    """Give equal stand-ins to nameless constants of one type. Their place in the text moves with every pass."""
    for _, constant in _elided(program):
        if constant.seed.isdecimal() and format_of(program).names_entry:
            constant.seed = f"{_NAMELESS}{constant.type}"
    return program


def _elided(program: Program) -> Iterator[tuple[Node, Constant]]:
    for node in program.entry.walk():
        for attribute in node.attrs.values():
            if isinstance(attribute, Constant) and attribute.missing:
                yield node, attribute
