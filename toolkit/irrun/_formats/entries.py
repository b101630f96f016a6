"""Which of the programs in a file is meant. Parts are parsed only when their text shows that they may be."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral

from .._graph.program import Program, in_place_of
from .._support.errors import IrrunError
from .jit.call import call_of, with_call
from .parts import Part, of_bytes
from .source import OneOfSeveral, listed

_LISTED = 20


class LeftOut(UserWarning):
    """Some programs of a file cannot be read."""

    def __init__(self, errors: Sequence[IrrunError]) -> None:
        shown = "\n".join(map(str, errors[:3])) + f"\nand {len(errors) - 3} more" * (len(errors) > 3)
        super().__init__(f"Left out {len(errors)} program(s) that cannot be read:\n{shown}")
        self.errors = errors


def every(parts: Sequence[Part]) -> list[Program]:
    """Each entry of each part. Only if none can be read is that an error."""
    errors: list[IrrunError] = []
    programs = list(_programs(parts, errors))
    if not programs:
        raise errors[0]
    if errors:
        warnings.warn(LeftOut(errors), stacklevel=4)
    return programs


def choose(parts: Sequence[Part], entry: str | int | None) -> Program:
    if entry is None:
        return _default(parts, parts)
    if isinstance(entry, Integral):
        return _at(parts, int(entry))
    if not isinstance(entry, str):
        raise IrrunError(f"entry= takes a function's name, a pass's name or a position, not a {type(entry).__name__}.")
    name = entry.lstrip("@%").strip('"')
    defining = [part for part in parts if len(parts) == 1 or _defines(part, name)]
    for part in _best_first(defining, name):
        if name in part.read().functions:
            return _noted(part.read().build(name), part, parts) if len(defining) > 1 else part.read().build(name)
    if dumps := [part for part in parts if part.section and part.section.answers_to(entry)]:
        return _default(dumps, parts)
    if entry.removeprefix("-").isdecimal() and len(entry) < 10:
        return _at(parts, int(entry))
    raise IrrunError(f"There is no function or pass named {entry!r}. {_contents(parts)}")


def reread(program: Program, data: bytes) -> Program:
    """The same entry function in `data`, which is a file that was written of `program`. It has no arguments."""
    parts = of_bytes(data)
    name = program.entry.name.partition("~")[0] if len(parts[0].read().entries) > 1 else None
    return with_call(in_place_of(program, choose(parts, name)), call_of(program))


def _programs(parts: Sequence[Part], errors: list[IrrunError]) -> Iterator[Program]:
    for part in parts:
        try:
            document = part.read()
        except IrrunError as error:
            errors.append(error)
            continue
        for name in document.entries:
            try:
                yield document.build(name)
            except IrrunError as error:
                errors.append(error)


def _at(parts: Sequence[Part], position: int) -> Program:
    errors: list[IrrunError] = []
    programs: list[Program] = []
    for program in _programs(parts, errors):
        if len(programs) == position:
            return program
        programs.append(program)
    if -len(programs) <= position < 0:
        return programs[position]
    if not programs:
        raise errors[0]
    raise IrrunError(f"There is no program at position {position}: positions run from 0 to {len(programs) - 1}.")


def _default(candidates: Sequence[Part], parts: Sequence[Part]) -> Program:
    name = _main_name(parts) if len(parts) > 1 else "main"
    part = _best_first(candidates, name)[0]
    document = part.read()
    program = document.build(next((each for each in (name, "main") if each in document.entries), document.entries[0]))
    return _noted(program, part, parts) if len(candidates) > 1 or len(document.entries) > 1 else program


def _main_name(parts: Sequence[Part]) -> str:
    """`main`; in a log of dumps that has none, the first public function."""
    sections = [part.section for part in parts if part.section]
    if not _is_log(parts) or any("main" in section.functions for section in sections):
        return "main"
    return next((name for section in sections for name, public in section.functions.items() if public), "main")


def _best_first(parts: Sequence[Part], name: str) -> list[Part]:
    """In a log, the first dump of a failure and then the latest whole program. Elsewhere, the first with `name`."""
    by_section = {part.section: part for part in parts if part.section}
    if len(by_section) < 2:
        return list(parts)
    if _is_log(parts):
        failed = [each for each in by_section if each.dump and each.dump.failed]
        others = [each for each in reversed(by_section) if not (each.dump and each.dump.failed)]
        order = failed + sorted(others, key=lambda each: (name not in each.functions, not each.whole))
    else:
        order = sorted(by_section, key=lambda each: (name not in each.functions, each.excerpt))
    return [by_section[section] for section in order]


def _is_log(parts: Sequence[Part]) -> bool:
    return any(part.section and part.section.dump for part in parts)


def _defines(part: Part, name: str) -> bool:
    return part.section is None or name in part.section.functions


def _noted(program: Program, part: Part, parts: Sequence[Part]) -> Program:
    if len(parts) > 1 and part.section:
        line = part.section.source.first_line
        place = f"in section {parts.index(part) + 1} of {len(parts)}, at line {line}"
    else:
        place = f"out of {len(part.read().entries)} functions"
    note = OneOfSeveral(f"Took {program.entry.name} {place}; entry= picks another, and load_all gives them all.")
    return replace(program, notes=(*program.notes, note))


def _contents(parts: Sequence[Part]) -> str:
    sections = [part.section for part in parts if part.section]
    functions = parts[0].read().functions if len(parts) == 1 else [name for each in sections for name in each.functions]
    passes = [each.dump.argument or each.dump.name for each in sections if each.dump]
    return f"Functions: {_listed(functions)}." + f" Passes: {_listed(passes)}." * bool(passes)


def _listed(names: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(names)), _LISTED) or "none"
