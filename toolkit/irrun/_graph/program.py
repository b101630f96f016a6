"""A whole program: its functions, its constants, and the inputs that it is to be run on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from .._support.overwriting import saving
from .._support.text import count
from .constant import Constants, is_missing
from .model import Function, Node, Value


class Format(Protocol):
    """What a program needs from the format that it was read from."""

    name: str

    def to_text(self, program: Program) -> str: ...

    def save(self, program: Program, path: Path) -> None: ...

    def to_svg(self, program: Program) -> str: ...

    def describe(self, program: Program) -> dict[str, Any]:
        """The program as JSON data for a worker. `constants` lists, by `name`, the tensors that go with it."""

    def for_compiler(self, program: Program) -> bytes:
        """The native file's content, with stand-ins for missing constants."""

    def can_hold(self, value: Value, content: Any, *, constant: bool) -> bool:
        """Whether it can be written as a constant, or else as an input or output, with its type unchanged."""

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        """Seeded values for the entry function's inputs, valid where they are indices, axes or sizes."""

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """One value for each input of the entry function, from arguments as the format's users write them."""


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An immutable graph. `nodes` lists its ops; in a notebook it displays as a drawing.

    `notes` says what was amiss with its source, such as text that was cut short. `title` tells it from the other
    programs of its file, as the header of a pass dump does.
    """

    entry: Function
    constants: Mapping[str, Any]
    _format: Format
    _args: tuple[Any, ...] | None = None
    _native: Mapping[str, Any] = field(default_factory=dict)  # Whatever else the format needs to write it back.
    inputs_generated: bool = False
    notes: tuple[str, ...] = ()
    title: str = ""
    _placement: Any = None  # The GPU that it is to run on, if any.

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The entry function's nodes, in order."""
        return self.entry.nodes

    @property
    def problems(self) -> list[str]:
        """Where the program fails verification: each node's `problems`, with the node named."""
        return [f"{node.describe()}: {problem}" for node in self.entry.walk() for problem in node.problems]

    @property
    def missing(self) -> list[str]:
        """The names of the constants whose values the source left out. A run uses seeded stand-ins for them."""
        names = list(self.constants.missing) if isinstance(self.constants, Constants) else []
        return names + self._missing_in_nodes

    @cached_property
    def _missing_in_nodes(self) -> list[str]:
        return [node.name for node in self.entry.walk() if any(map(is_missing, node.attrs.values()))]

    def to_text(self) -> str:
        """The program in its format's own text form."""
        return self._format.to_text(self)

    def to_svg(self) -> str:
        """The graph, drawn by Graphviz."""
        return self._format.to_svg(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the format's native file. Without `overwrite`, it replaces only a program that irrun saved."""
        with saving(path, "program", overwrite) as file:
            self._format.save(self, file)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.entry.inputs)
        outputs = ", ".join(str(value.type) for value in self.entry.outputs)
        head = f"{self.format} {self.entry.name}({inputs}) -> ({outputs}), {count(len(self.nodes), 'op')}"
        return f"<Program {'. '.join(filter(None, (head, self.title, ' '.join(self.notes))))}>"
