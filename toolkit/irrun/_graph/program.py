"""A whole program: its functions, its constants, and the inputs that it is to be run on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .model import Function, Node


class Format(Protocol):
    """What a program needs from the format that it was read from."""

    name: str

    def to_text(self, program: Program) -> str: ...

    def save(self, program: Program, path: Path) -> None: ...

    def to_svg(self, program: Program) -> str: ...

    def describe(self, program: Program) -> dict[str, Any]:
        """The program as JSON data for a worker. `constants` lists, by `name`, the tensors that go with it."""

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """One value for each input of the entry function, from arguments as the format's users write them."""


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An immutable graph. `nodes` lists its ops; in a notebook it displays as a drawing."""

    entry: Function
    constants: Mapping[str, Any]
    _format: Format
    _args: tuple[Any, ...] | None = None
    _functions: Mapping[str, Function] = field(default_factory=dict)  # Those that the entry may call.
    _native: Mapping[str, Any] = field(default_factory=dict)  # Whatever else the format needs to write it back.
    inputs_generated: bool = False

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The entry function's nodes, in order."""
        return self.entry.nodes

    def to_text(self) -> str:
        """The program in its format's own text form."""
        return self._format.to_text(self)

    def to_svg(self) -> str:
        """The graph, drawn by Graphviz."""
        return self._format.to_svg(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the format's native file."""
        self._format.save(self, Path(path))

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}: {value.type}" for value in self.entry.inputs)
        outputs = ", ".join(str(value.type) for value in self.entry.outputs)
        count = len(self.nodes)
        return f"<Program {self.format} {self.entry.name}({inputs}) -> ({outputs}), {count} op{'s' * (count != 1)}>"
