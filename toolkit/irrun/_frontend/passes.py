"""The dumps of a pipeline, each beside the one before. None is parsed until it is looked at."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from .._compilers.passes.found import FoundPass, failing_dump, searched_dumps, title_of
from .._engine.load import load, load_all
from .._formats.dumps import read
from .._formats.dumps.model import Context, Dump, LazyProgram, context_of
from .._graph.program import Program, held_arguments
from .._judge.outcome import failure_of, first_line
from .._support.errors import IrrunError
from .._support.text import shorten
from .sides import Sides

if TYPE_CHECKING:
    from .._verbs.diff.verb import Diff
    from .subject import Subject

_REMEMBERED = 4


class Pipeline:
    """Of a subject whose result is a `FoundPass` or a list of dumps. `blamed` is the position of the failure's dump."""

    def __init__(self, subject: Subject) -> None:
        self.found = subject.result if isinstance(subject.result, FoundPass) else None
        self.dumps = dumps_of(subject.result)
        self.blamed = _place_of(self.found, self.dumps)
        self.sides = functools.lru_cache(_REMEMBERED)(self._sides_of)
        self._given = subject.program or (None if self.found is None else self.found.before)
        self._diff: tuple[int, Diff] | None = None

    @property
    def first(self) -> int:
        """The dump to open on: the blamed one, else the first that failed, else the first that changed."""
        failed = (index for index, dump in enumerate(self.dumps) if dump.failed)
        changed = (index for index, dump in enumerate(self.dumps) if dump.changed)
        return next(failed, next(changed, 0)) if self.blamed is None else self.blamed

    def described(self) -> dict[str, Any]:
        found = self.found
        return {
            "dumps": [_described(dump) for dump in self.dumps],
            "blamed": self.blamed,
            "paired": bool(found is not None and found.before and found.after),
            "finding": None if found is None else _finding(found),
        }

    def program(self, index: int) -> Program:
        """That of a dump, with the user's own inputs if they fit."""
        return self._with_inputs(self.sides(index).after.program())

    def compare(self, index: int) -> Diff:
        """Run a dump and the one before on the engine. Its `sides` then show the result."""
        from .._verbs.diff.verb import diff

        sides = self.sides(index)
        if sides.before is None:
            raise IrrunError("No earlier dump holds this program.")
        self._diff = index, diff(self._with_inputs(sides.before.program()), sides.after.program())
        self.sides.cache_clear()
        return self._diff[1]

    def close(self) -> None:
        """Free the dumps at once, though the cache of `sides` refers to this object."""
        self.dumps, self.found, self._given, self._diff = [], None, None, None
        self.sides.cache_clear()

    def _with_inputs(self, program: Program) -> Program:
        if self._given is not None and not self._given.inputs_generated and program.inputs_generated:
            with contextlib.suppress(IrrunError):
                return load(program, held_arguments(self._given))
        return program

    def _sides_of(self, index: int) -> Sides:
        context, found, compared = context_of(self.dumps[index]), self.found, self._diff
        before, after = context.previous, context.own
        if found is not None and index == self.blamed and found.before and found.after:
            # These have the caller's inputs, and the functions that a lone one calls.
            old, new = LazyProgram.of(found.before), LazyProgram.of(found.after)
            after = LazyProgram(after.text, new.program) if before else new
            before = LazyProgram(before.text, old.program) if before else old
        return Sides(before, after, compared[1] if compared and compared[0] == index else None)


def has_dumps(source: Any) -> bool:
    """Whether it is a log with several dumps, or a folder of XLA's."""
    modules, entries = read.saved_dumps(source)
    return bool(modules) or len(entries) > 2


def dumps_of(source: Any) -> list[Dump]:
    """Those of a `FoundPass`, a log, a folder of XLA's, or a list of programs."""
    if isinstance(source, FoundPass):
        return read.dumps_of(searched_dumps(source)) if searched_dumps(source) else _around(source)
    if isinstance(source, list | tuple):
        if source and all(isinstance(each, Dump) for each in source):
            return list(source)
        if not source or not all(isinstance(each, Program) for each in source):
            raise IrrunError("A list of pass dumps holds one program or more, as irrun.load_all gives them.")
        return read.dumps_of_programs(source)
    modules, entries = read.saved_dumps(source)
    return read.dumps_of(modules or entries) or read.dumps_of_programs(load_all(source))


def _around(found: FoundPass) -> list[Dump]:
    """The two sides of a pass that was found on a live compiler."""
    name, dumps = found.name or ", ".join(found.suspects) or "the failure", list[Dump]()
    for when, program in (("before", found.before), ("after", found.after)):
        if program is not None:
            previous, since = (context_of(dumps[0]).own, 0) if dumps else (None, None)
            dumps.append(Dump(name, when, Context(LazyProgram.of(program), previous, since)))
    return dumps


def _place_of(found: FoundPass | None, dumps: list[Dump]) -> int | None:
    if found is None or not dumps or not failure_of(found.outcome):
        return None
    if not searched_dumps(found):
        return len(dumps) - 1
    place = failing_dump(found)
    return next((at for at, dump in enumerate(dumps) if place and context_of(dump).source == place), None)


def _finding(found: FoundPass) -> dict[str, Any]:
    message = first_line(found.outcome) if failure_of(found.outcome) else ""
    return {"title": title_of(found), "reason": found.reason, "message": message, "named": bool(found)}


def _described(dump: Dump) -> dict[str, Any]:
    """A dump's facts, without those that are empty: there may be thousands."""
    context = context_of(dump)
    facts = {
        "title": shorten(dump.title, 120),
        "of": shorten(dump.function, 120),
        "place": context.place,
        "failed": dump.failed,
        "cut": dump.cut,
        "messages": [shorten(message, 600) for message in dump.messages],
    }
    return {name: fact for name, fact in facts.items() if fact} | {"since": context.since, "changed": dump.changed}
