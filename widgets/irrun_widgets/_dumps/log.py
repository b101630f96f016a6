"""The dumps of an MLIR log. Most hold a lone function, so the one before may be of another, or of the whole module."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from irrun import IrrunError, Program
from irrun._bisect import mlir_log
from irrun._bisect.mlir_log import Entry
from irrun._formats import parts
from irrun._formats.inputs import with_args

from .._sides import Reading
from .dump import Dump

_DIAGNOSTIC = re.compile(r"(?m)^\S.*(?::\d+|\)): (?:error|warning|remark): .*|^(?:LLVM ERROR|Stack dump).*")
_MAP = re.compile(r"affine_map<[^<>]*-> [^<>]*>")
_ALIAS = re.compile(rf"(?m)^(#map\d*) = ({_MAP.pattern})\n")
_HOLDER = re.compile(r"[a-z]\w*\.[\w.]+ (?:public |private )?@([\w$.-]+)")  # Such as one of IREE's executables.
_IR_START = re.compile(r'#|!|"?[a-z]\w*\.\w|module\b')


@dataclass
class _Module:
    """A dump of the whole module, and those of its functions since. Each is kept with its place among the dumps."""

    text: str = ""
    place: int | None = None
    lone: list[tuple[str, int, str]] = field(default_factory=list)

    @cached_property
    def spans(self) -> dict[str, slice]:
        return dict(mlir_log.definitions(self.text))

    def functions(self, before: int) -> dict[str, str]:
        """Those that were dumped by themselves before that place."""
        return {name: text for name, place, text in self.lone if place < before}

    def last_seen(self, name: str, before: int) -> tuple[int | None, str]:
        if found := next(((at, text) for its, at, text in reversed(self.lone) if its == name and at < before), None):
            return found
        return self.place, _spelt_out(self.text[self.spans[name]], self.text) if name in self.spans else ""

    def merged(self, before: int) -> str:
        text, functions = self.text, self.functions(before)
        for name, span in reversed(self.spans.items()):
            if name in functions:
                indent = re.split(r"\S", text[span], maxsplit=1)[0]
                text = text[: span.start] + re.sub(r"(?m)^", indent, functions[name]) + text[span.stop :]
        return _spelt_out(text, self.text) or "\n".join(functions.values())


def dumps_in(log: Sequence[Entry]) -> list[Dump]:
    dumps: list[Dump] = []
    module = _Module()
    for index, entry in enumerate(log):
        if entry.dump is None and not entry.is_whole:
            continue
        text, place = _ir_of(entry), len(dumps)
        name = entry.function or (holder[1] if (holder := _HOLDER.match(text)) else "")
        if name:
            since, old = module.last_seen(name, place)
        elif module.lone:
            since, old = place - 1, _with_aliases_of(text, module.merged(place))
        else:
            since, old = module.place, module.text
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
                changed=old != text and old.split() != text.split() if old else None,
                failed=bool(entry.dump and entry.dump.failed),
                cut=not text or (text.count("{") != text.count("}") and not entry.is_whole),
                function=name,
                messages=_DIAGNOSTIC.findall(said)[:5] if _may_speak(said) else (),
                _source=entry,
            )
        )
        if name:
            module.lone.append((name, place, text))
        elif text:
            module = _Module(text, place)
    return dumps


def _may_speak(text: str) -> bool:
    return any(word in text for word in (": error: ", ": warning: ", ": remark: ", "LLVM ERROR", "Stack dump"))


def _ir_of(entry: Entry) -> str:
    """Telling IR from what else was printed is slow, and seldom needed."""
    body = entry.body
    if _IR_START.match(body) and body.endswith(("}", ")")) and not _may_speak(body):
        return body
    return entry.section.source.text.strip() if entry.section else ""


def _spelt_out(text: str, module: str) -> str:
    """MLIR gives affine maps an alias where it prints a module, and not where it prints a function."""
    maps = dict(_ALIAS.findall(module))
    return re.sub(r"#map\d*\b", lambda name: maps.get(name[0], name[0]), _ALIAS.sub("", text)) if maps else text


def _with_aliases_of(module: str, text: str) -> str:
    names = {value: name for name, value in _ALIAS.findall(module)}
    used = set(_MAP.findall(text))
    header = "".join(f"{name} = {value}\n" for value, name in names.items() if value in used)
    return header + _MAP.sub(lambda value: names.get(value[0], value[0]), text)


def _callees(name: str, module: _Module, place: int, log: Sequence[Entry], text: str) -> str:
    """The functions that a lone one calls, as they were last seen. Without them its calls would look invalid."""
    functions = {name: text}
    while absent := {each.strip('"') for body in functions.values() for each in mlir_log.CALL.findall(body)}:
        found = {each: body for each in absent - set(functions) if (body := module.last_seen(each, place)[1])}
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
