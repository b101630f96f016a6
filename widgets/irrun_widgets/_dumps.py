"""The dumps of a pipeline, in order. None is parsed until it is looked at, so a log may hold thousands."""

from __future__ import annotations

from typing import Any

import irrun
from irrun import FoundPass, IrrunError, Program
from irrun._formats.dumps import read
from irrun._formats.dumps.model import Context, Dump, LazyProgram, context_of

__all__ = ["Dump", "dumps_of", "has_dumps"]


def has_dumps(source: Any) -> bool:
    """Whether it is a log with several dumps, a folder of XLA's, or a list of programs."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(each, Program) for each in source)
    modules, entries = read.saved_dumps(source)
    return bool(modules) or len(entries) > 2


def dumps_of(source: Any) -> list[Dump]:
    if isinstance(source, FoundPass):
        return read.dumps_of(source._dumps) if source._dumps else _of_found(source)
    if isinstance(source, list | tuple):
        if source and all(isinstance(each, Dump) for each in source):
            return list(source)
        if not has_dumps(source):
            raise IrrunError("A list of pass dumps holds one program or more, as irrun.load_all gives them.")
        return read.dumps_of_programs(source)
    modules, entries = read.saved_dumps(source)
    return read.dumps_of(modules or entries) or read.dumps_of_programs(irrun.load_all(source))


def _of_found(found: FoundPass) -> list[Dump]:
    name, dumps = found.name or ", ".join(found.suspects) or "the failure", list[Dump]()
    for when, program in (("before", found.before), ("after", found.after)):
        if program is not None:
            previous, since = (context_of(dumps[0]).own, 0) if dumps else (None, None)
            dumps.append(Dump(name, when, Context(LazyProgram.of(program), previous, since)))
    return dumps
