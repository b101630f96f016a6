"""The dumps of an MLIR log. Most hold a lone function, so the one before may be of another, or of the whole module."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from irrun import IrrunError, Program
from irrun._formats import parts
from irrun._formats.inputs import with_args
from irrun._verbs.passes import mlir_log
from irrun._verbs.passes.mlir_log import Entry

from .._sides import Reading
from .dump import Dump
from .state import State, Unit, spelt_out, with_aliases_of

_DIAGNOSTIC = re.compile(r"(?m)^\S.*(?::\d+|\)): (?:error|warning|remark): .*|^(?:LLVM ERROR|Stack dump).*")
_IR_START = re.compile(r'#|!|"?[a-z]\w*\.\w|module\b')


@dataclass
class _Module:
    """A dump of the whole module, and those of its functions since, each with its place among the dumps."""

    text: str = ""
    lone: list[tuple[str, int, str]] = field(default_factory=list)

    @cached_property
    def functions(self) -> dict[str, str]:
        text = spelt_out(self.text)
        return {name: text[span] for name, span in mlir_log.definitions(text)}

    def last_seen(self, name: str, before: int) -> str:
        dumped = (text for its, at, text in reversed(self.lone) if its == name and at < before)
        return next(dumped, None) or self.functions.get(name, "")


def dumps_in(log: Sequence[Entry]) -> list[Dump]:
    dumps: list[Dump] = []
    module, state = _Module(), State()
    for index, entry in enumerate(log):
        if entry.dump is None and not entry.is_whole:
            continue
        text, place = _ir_of(entry), len(dumps)
        unit = Unit.of(text, place, entry.function)
        since, old, is_whole = state.update(unit) if text else (None, "", False)
        changed = old != unit.text and old.split() != unit.text.split() if old else None
        old = with_aliases_of(text, old) if changed else old and text
        callees = partial(_callees, entry.function, module, place, log) if entry.function else None
        # A pass prints its errors before its own header, and a crash after the last.
        said = log[index - 1].text * bool(index) + entry.text * (index == len(log) - 1)
        dumps.append(
            Dump(
                entry.name or "The input",
                "" if entry.dump is None else "before" if entry.is_before else "after",
                f"line {max(entry.line - 1, 1):,}",
                Reading(partial(str, text), partial(_program_of, entry, callees)),
                Reading(partial(str, old), partial(_program_like, old, entry, callees)) if old else None,
                since if old else None,
                changed=changed,
                failed=bool(entry.dump and entry.dump.failed),
                cut=not text or (text.count("{") != text.count("}") and not entry.is_whole),
                function="" if unit.op == "module" else unit.name,
                messages=_DIAGNOSTIC.findall(said)[:5] if _may_speak(said) else (),
                _source=entry,
            )
        )
        if entry.function:
            module.lone.append((entry.function, place, text))
        elif is_whole:
            module = _Module(text)
    return dumps


def _may_speak(text: str) -> bool:
    return any(word in text for word in (": error: ", ": warning: ", ": remark: ", "LLVM ERROR", "Stack dump"))


def _ir_of(entry: Entry) -> str:
    """Telling IR from what else was printed is slow, and seldom needed."""
    body = entry.body
    if _IR_START.match(body) and body.endswith(("}", ")")) and not _may_speak(body):
        return body
    return entry.section.source.text.strip() if entry.section else ""


def _callees(name: str, module: _Module, place: int, log: Sequence[Entry], text: str) -> str:
    """The functions that a lone one calls, as they were last seen. Without them its calls would look invalid."""
    functions = {name: text}
    while absent := {each.strip('"') for body in functions.values() for each in mlir_log.CALL.findall(body)}:
        found = {each: body for each in absent - set(functions) if (body := module.last_seen(each, place))}
        if not found:
            break
        functions.update(found)
    with contextlib.suppress(IrrunError):
        functions = mlir_log.with_callees(functions, log)
    is_whole = text.count("{") == text.count("}")
    return "".join(f"\n{body}" for each, body in functions.items() if each != name and is_whole)


def _program_of(entry: Entry, callees: Callable[[str], str] | None) -> Program:
    if callees and entry.section and (more := callees(text := entry.section.source.text)):
        with contextlib.suppress(IrrunError):
            if entry.function in (document := entry.read(text + more)).functions:
                return with_args(document.build(entry.function), None, None)
    program = entry.program()
    if program is None:
        document = entry.read()  # One of these two raises the cause.
        program = document.build(document.entries[0])
    return with_args(program, None, None)


def _program_like(text: str, entry: Entry, callees: Callable[[str], str] | None) -> Program:
    """The function of an earlier text that `entry` is shown by. Its lines are not those of the file."""
    document = parts.of_text(text + (callees(text) if callees else ""), "<the dump before>")[0].read()
    shown = None if entry.function else entry.program()
    wanted = entry.function, shown and shown.entry.name, "main", document.entries[0]
    return with_args(document.build(next(name for name in wanted if name and name in document.functions)), None, None)
