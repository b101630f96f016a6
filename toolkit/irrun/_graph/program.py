"""A whole program: its functions, its constants, and the inputs that it is to be run on.

`Program` is public, so its internal fields begin with an underscore. The rest of irrun uses the functions below it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .._support.errors import RunError
from .._support.overwriting import saving
from .._support.text import count
from .analysis import requiring_gradients
from .constant import Constants, is_missing
from .format import Format
from .model import Function, Node, Value, original_name
from .signature import Role, Signature
from .types import holds_floats

DryRun = Callable[["Program", Sequence[Any]], Iterable[tuple[Node, Sequence[Any]]]]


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
    inputs_generated: bool = False
    notes: tuple[str, ...] = ()
    title: str = ""
    _signature: Signature = field(default_factory=Signature)
    _dry_run: DryRun | None = None  # `load` puts the engine here, for what a format can learn only from a run.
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


def format_of(program: Program) -> Format:
    """The program's format, to ask what it can do. `program.format` is only its name."""
    return program._format


def signature_of(program: Program) -> Signature:
    """The call and the roles of the weights, as far as they still hold after any edits."""
    return program._signature.fitted_to(program.entry)


def role_of(program: Program, value: Value) -> Role:
    """Whether one of the program's inputs or constants is an input, a parameter, a buffer or a plain constant."""
    return program._signature.role(value, program.entry)


def arguments_of(program: Program) -> tuple[Any, ...]:
    """A value for each input: those that the program holds, or else seeded ones, made anew at each call."""
    return program._format.generate_inputs(program) if program._args is None else program._args


def held_arguments(program: Program) -> tuple[Any, ...] | None:
    """The arguments that the program holds, or None if they have yet to be generated."""
    return program._args


def derive(
    program: Program,
    *,
    entry: Function | None = None,
    constants: Mapping[str, Any] | None = None,
    args: Iterable[Any] | None = None,
    format: Format | None = None,
    signature: Signature | None = None,
) -> Program:
    """The program with these parts replaced. `args` has one value for each input, and is neither checked nor copied."""
    parts = {
        "entry": entry,
        "constants": constants,
        "_args": None if args is None else tuple(args),
        "_format": format,
        "_signature": signature,
    }
    changed: dict[str, Any] = {name: part for name, part in parts.items() if part is not None}
    return replace(program, **changed)


def with_fixed_arguments(program: Program) -> Program:
    """The program holding its arguments, so that its edits run on the same values."""
    return derive(program, args=arguments_of(program))


def with_signature(program: Program, **changes: Any) -> Program:
    """The program with some fields of its signature replaced. The same object, if they are so already."""
    if all(getattr(program._signature, name) == value for name, value in changes.items()):
        return program
    return replace(program, _signature=replace(program._signature, **changes))


def as_second_call(program: Program) -> Program:
    """The program as the second call of one compiled artifact.

    A backend compiles it for, and first calls it with, inputs derived from these at the sizes of the `Dim` hints.
    """
    return with_signature(program, is_second_call=True)


def as_only_call(program: Program) -> Program:
    return with_signature(program, is_second_call=False)


def as_training(program: Program, inputs: Collection[str], frozen: Collection[str] = ()) -> Program:
    """The program with gradients for the `inputs` named, and for its parameters but those `frozen`.

    A backend that has a backward pass compiles it with gradients on, and gives those after its outputs.
    """
    entry = program.entry
    given = [value for value in entry.inputs if value.name in inputs]
    weights = [value for value in entry.captures if role_of(program, value) == "parameter" and value.name not in frozen]
    return with_signature(program, trainable=frozenset(requiring_gradients(entry, [*given, *weights])))


def as_forward(program: Program) -> Program:
    return with_signature(program, trainable=None)


def trained_in(program: Program) -> list[Value]:
    """The inputs and then the constants that a training program gives gradients for."""
    if not (names := program._signature.trainable):
        return []
    sources = (*program.entry.inputs, *program.entry.captures)
    return [value for value in sources if original_name(value.name) in names and holds_floats(value.type)]


def dry_run(program: Program, args: Sequence[Any]) -> Iterable[tuple[Node, Sequence[Any]]]:
    """Each node of the entry function with its results on `args`, as they are computed. Raises where an op fails."""
    if program._dry_run is None:
        raise RunError("The program was not made by irrun.load, so there is no engine to run it on.")
    return program._dry_run(program, args)


def in_place_of(original: Program, program: Program) -> Program:
    """`program`, which was read from a rewritten file of `original`, with the same engine."""
    return with_dry_run(program, original._dry_run)


def with_dry_run(program: Program, run: DryRun | None) -> Program:
    """The program with `run` as what `dry_run` calls."""
    return program if program._dry_run is run else replace(program, _dry_run=run)


def placement_of(program: Program) -> Any:
    """The engine's record of the GPU that the program is to run on, or None for the CPU."""
    return program._placement


def with_placement(program: Program, placement: Any) -> Program:
    """The program with another `placement_of`."""
    return program if program._placement is placement else replace(program, _placement=placement)
