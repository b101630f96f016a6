"""A log of MLIR's pass dumps as snapshots of one program, though most dumps hold a lone function of it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile

from ..._engine.dialects import has_kernels
from ..._formats.mlir.reader import read
from ..._formats.source import Document, Source
from ..._formats.text.decode import STRING, plain
from ..._formats.text.dumps import Dump, between_headers
from ..._formats.text.sections import Section, sections
from ..._graph.program import Program
from ..._support.errors import IrrunError
from .verdicts import Snapshot, Unknown

_SYMBOL = rf"({STRING}|[\w$.-]+)"
_FUNCTION = rf'(?:\w+\.func (?:\w+ )?@|"\w+\.func"\(\)[^\n]*?sym_name = ){_SYMBOL}'
_TOP = re.compile(rf'(?m)^[ \t]*(?:{_FUNCTION}|"?(?:builtin\.)?module\b|"?[a-z]\w*\.[\w.]+"?[ (][^\n]*\{{$)')
_DEFINITION = re.compile(rf"(?m)^([ \t]*){_FUNCTION}[^\n]*\{{[ \t]*$")
_DIALECT = re.compile(r'(?m)^[ \t]*%[^=\n]{1,200}= "?([a-z]\w*)\.')
CALL = re.compile(rf"\bcall(?:ee =)? @{_SYMBOL}")
_SUBJECT = re.compile(rf"operation: @{_SYMBOL}")


@dataclass(frozen=True, eq=False)
class Entry:
    """A header and the text up to the next. The text before the first header has no `dump`."""

    dump: Dump | None
    text: str
    file: str
    line: int

    @property
    def name(self) -> str:
        """The flag of its pass, or in logs that do not give that, the class."""
        return self.dump.argument or self.dump.name if self.dump else ""

    @property
    def is_before(self) -> bool:
        return bool(self.dump and self.dump.before)

    @cached_property
    def body(self) -> str:
        return self.text.strip()

    @cached_property
    def function(self) -> str:
        """The name of the lone function that it holds, if that is what it holds."""
        top = _TOP.search(self.text)
        return (top[1] or "").strip('"') if top else ""

    @cached_property
    def foreign(self) -> str:
        """A dialect in it that the engine does not run. Most of a long log has one, and so is never parsed."""
        return next((each[1] for each in _DIALECT.finditer(self.text) if not has_kernels(each[1])), "")

    @cached_property
    def section(self) -> Section | None:
        return next((each for each in sections(self.text, self.file) if each.language == "mlir"), None)

    @property
    def is_whole(self) -> bool:
        return bool(self.section and not (self.section.cut or self.section.excerpt or self.section.notes))

    def read(self, text: str | None = None) -> Document:
        if self.section is None:
            raise Unknown(f"{self.file}:{self.line}: the dump holds no IR.")
        line = self.line + self.section.source.first_line - 1
        return read(Source(text or self.section.source.text, self.file, line, self.dump.title if self.dump else ""))

    def program(self, entry: str | None = None) -> Program | None:
        """Whatever can be read of it: `entry`, else the function that its pass ran on."""
        subject = _SUBJECT.search(self.dump.title) if self.dump else None
        with contextlib.suppress(IrrunError):
            document = self.read()
            wanted = entry, subject and subject[1].strip('"'), "main", document.entries[0]
            return document.build(next(name for name in wanted if name and name in document.functions))
        return None


def entries_of(text: str, file: str) -> list[Entry]:
    """Without the dumps of the adaptors that only carry passes into functions."""
    whole = Source(plain(text), file)
    spans = between_headers(whole.text)
    found = [Entry(dump, whole.text[start:stop], file, whole.line_at(start)) for dump, start, stop in spans]
    return [each for each in found if not (each.dump and re.search("(?:Pass|Pipeline)Adaptor", each.dump.name))]


def snapshots_of(entries: Sequence[Entry], *, complete: bool) -> list[Snapshot]:
    """`complete` says that no pass changed the program without a dump."""
    found: list[Snapshot] = []
    module: Entry | None = None
    functions: dict[str, Entry] = {}
    running: dict[str, str] = {}  # The pass that was last started, and not seen to end, on each function or the module.
    latest, state = "", None
    for position, entry in enumerate(entries):
        if entry.dump is None and not entry.is_whole:
            continue
        if entry.is_before:
            by = running.get(entry.function, running.get("", "")) if entry.function else latest
        else:
            by = _inliner(entries, position, functions.get(entry.function, module)) or entry.name
        alone = complete or (not entry.is_before and running.get(entry.function) == entry.name)
        if not entry.function:
            module, functions, running = entry, {}, {}
        elif not functions and (module is None or module.is_before):
            # The other functions have changed too, or are yet to be seen. Their next dumps show them as they are now.
            run = list(takewhile(lambda each: each.function, _from(entries, position)))
            functions = {each.function: each for each in reversed(run) if module is None or each.is_before}
        if entry.function:
            functions = {**functions, entry.function: entry}
        latest = running[entry.function] = entry.name if entry.is_before else ""
        previous, state = state, [each.body for each in (module, *functions.values()) if each]
        if state != previous:
            found.append(Snapshot(by, partial(_assemble, entry, module, functions, entries), alone, place=entry))
    return found


def _inliner(entries: Sequence[Entry], position: int, earlier: Entry | None) -> str:
    """The inliner cleans up each function as it goes, so its work first shows in the dumps of other passes."""
    entry = entries[position]
    if not entry.function or entry.name != "canonicalize" or earlier is None:
        return ""
    following = next((each for each in _from(entries, position) if not each.function), None)
    if not following or following.name != "inline" or following.is_before:
        return ""
    own = next((span for name, span in definitions(earlier.text) if name == entry.function), slice(0))
    return "inline" if len(CALL.findall(entry.text)) < len(CALL.findall(earlier.text[own])) else ""


def _from(entries: Sequence[Entry], position: int) -> Iterator[Entry]:
    """Without the copy that a slice makes: a log may have a hundred thousand dumps."""
    return (entries[index] for index in range(position, len(entries)))


def _assemble(latest: Entry, module: Entry | None, functions: Mapping[str, Entry], log: Sequence[Entry]) -> Document:
    """The last dump of the module, with the functions that were dumped since in place of its own."""
    if foreign := next((each.foreign for each in (latest, module, *functions.values()) if each and each.foreign), ""):
        raise Unknown(f"The engine does not run the {foreign} dialect.")
    if not all(each.is_whole for each in (latest, *functions.values())):
        raise Unknown("Its dump is cut short.")
    if not functions:
        return latest.read()
    lone = {name: each.section.source.text.strip() for name, each in functions.items() if each.section}
    text = module.section.source.text if module and module.section and module.is_whole else ""
    if not (spans := list(definitions(text))):
        return latest.read("\n".join(with_callees(lone, log).values()))
    added = "".join(f"\n{body}" for name, body in lone.items() if name not in dict(spans))
    for name, span in reversed(spans):
        text = text[: span.start] + lone.get(name, text[span]) + added + text[span.stop :]
        added = ""
    return latest.read(text)


def with_callees(functions: dict[str, str], log: Sequence[Entry]) -> dict[str, str]:
    """A function that has had no dump yet is taken from its first."""
    while absent := {name.strip('"') for body in functions.values() for name in CALL.findall(body)} - set(functions):
        name = min(absent)
        bodies = (each.text[span] for each in log for its, span in definitions(each.text) if its == name)
        if not (body := next(bodies, None)):
            raise Unknown(f"It calls @{name}, which no dump holds.")
        functions = {**functions, name: body}
    return functions


def definitions(text: str) -> Iterator[tuple[str, slice]]:
    """MLIR's printer closes a function at the indentation at which it opened it."""
    for opening in _DEFINITION.finditer(text):
        if closing := re.compile(rf"\n{opening[1]}\}}[^\n]*").search(text, opening.end()):
            yield opening[2].strip('"'), slice(opening.start(), closing.end())


def unfinished(entries: Sequence[Entry]) -> Entry | None:
    """The dump before the innermost pass that was not seen to end."""
    started: list[Entry] = []
    for entry in entries:
        if entry.is_before:
            started.append(entry)
        elif same := [each for each in started if (each.name, each.function) == (entry.name, entry.function)]:
            started.remove(same[-1])
    return started[-1] if started else None
