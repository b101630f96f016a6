"""The kinds of `program.notes` that code acts on. They are strings, whose wording is free to change."""

from __future__ import annotations

from .._graph.program import Program


class Partial(str):
    """The source holds only part of a program. `load` warns of this."""


class Truncated(Partial):
    """The source ends before the program does."""


class OneOfSeveral(str):
    """The source holds other programs than the one that was read."""


def has_others(program: Program) -> bool:
    return any(isinstance(note, OneOfSeveral) for note in program.notes)


def is_truncated(program: Program) -> bool:
    return any(isinstance(note, Truncated) for note in program.notes)
