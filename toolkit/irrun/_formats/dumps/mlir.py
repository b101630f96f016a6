"""Read a log of MLIR's pass dumps. Most hold a lone function, so the rest of the program is in other dumps."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain, takewhile

from ..._graph.program import Program
from ..._support.errors import IrrunError
from .. import parts
from ..inputs import with_args
from ..mlir.reader import read
from ..source import Document, Source
from ..text.decode import STRING, plain
from ..text.headers import Header, between_headers
from ..text.sections import Section, sections
from .model import Context, Dump, LazyProgram, Snapshot, Unknown
from .units import State, Unit, spelt_out, with_aliases_of

_SYMBOL = rf"({STRING}|[\w$.-]+)"
_FUNCTION = rf'(?:\w+\.func (?:\w+ )?@|"\w+\.func"\(\)[^\n]*?sym_name = ){_SYMBOL}'
_TOP = re.compile(rf'(?m)^[ \t]*(?:{_FUNCTION}|"?(?:builtin\.)?module\b|"?[a-z]\w*\.[\w.]+"?[ (][^\n]*\{{$)')
_MODULE = re.compile(r'[ \t]*"?(?:builtin\.)?module\b')
_DEFINITION = re.compile(rf"(?m)^([ \t]*){_FUNCTION}[^\n]*\{{[ \t]*$")
_DIALECT = re.compile(r'(?m)^[ \t]*%[^=\n]{1,200}= "?([a-z]\w*)\.')
_CALL = re.compile(rf"\bcall(?:ee =)? @{_SYMBOL}")
_SUBJECT = re.compile(rf"operation: @{_SYMBOL}")
_IR_START = re.compile(r'#|!|"?[a-z]\w*\.\w|module\b')
_ERROR = re.compile(r"(?m)^\S.*(?::\d+|\)): error: .*")
_MESSAGE = re.compile(r"(?m)^\S.*(?::\d+|\)): (?:error|warning|remark): .*|^(?:LLVM ERROR|Stack dump).*")
_CRASH = re.compile(
    r"(?mi)^(?![ \t%#/]).*(?:Stack dump|Please (?:submit a bug report|report issues)|Segmentation fault|core dumped"
    r"|Assertion .* failed|LLVM ERROR|UNREACHABLE executed|^Aborted).*"
)
_SOME_PASSES = re.compile(r"print-ir-(?:before|after)[= ]")
_ALL_PASSES = re.compile(r"print-ir-(?:before|after)-(?:all|change)")


@dataclass(frozen=True, eq=False)
class Entry:
    """A header and the text up to the next. The text before the first header has no `header`."""

    header: Header | None
    text: str
    file: str
    line: int

    @property
    def name(self) -> str:
        """The flag of its pass, or in logs that do not give that, the class."""
        return self.header.argument or self.header.name if self.header else ""

    @property
    def is_before(self) -> bool:
        return bool(self.header and self.header.before)

    @property
    def failed(self) -> bool:
        return bool(self.header and self.header.failed)

    @property
    def errors(self) -> list[str]:
        """The compiler's errors in its text. A pass prints its own before its header, so in the entry before."""
        return _ERROR.findall(self.text)

    @property
    def crash(self) -> str:
        """The first line that tells of a crash, if there is one."""
        return sign[0] if (sign := _CRASH.search(self.text)) else ""

    @cached_property
    def body(self) -> str:
        return self.text.strip()

    @cached_property
    def function(self) -> str:
        """The name of the lone function that it holds, if that is what it holds."""
        top = _TOP.search(self.text)
        return (top[1] or "").strip('"') if top else ""

    @cached_property
    def is_part(self) -> bool:
        """Whether it is a part of the module but no function: an initializer, or an executable or its module."""
        if self.function or not (top := _TOP.search(self.text)):
            return False
        if not _MODULE.match(top[0]):
            return self.header is not None
        return ".dispatch.tensor<" in self.text and not re.search(
            r"\bflow\.(?:executable|dispatch\.workgroups)", self.text
        )

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The text of each function in it, with its aliases spelt out."""
        text = spelt_out(self.body)
        return {name: text[span] for name, span in _definitions(text)}

    @cached_property
    def section(self) -> Section | None:
        return next((each for each in sections(self.text, self.file) if each.language == "mlir"), None)

    @property
    def is_whole(self) -> bool:
        return bool(self.section and not (self.section.cut or self.section.excerpt or self.section.notes))

    @property
    def ir(self) -> str:
        """Its text without what else was printed. Telling the two apart is slow, and seldom needed."""
        if _IR_START.match(self.body) and self.body.endswith(("}", ")")) and not _may_have_messages(self.body):
            return self.body
        return self.section.source.text.strip() if self.section else ""

    def read(self, text: str | None = None) -> Document:
        if self.section is None:
            raise Unknown(f"{self.file}:{self.line}: the dump holds no IR.")
        line = self.line + self.section.source.first_line - 1
        return read(Source(text or self.section.source.text, self.file, line, self.header.title if self.header else ""))

    def program(self, entry: str | None = None) -> Program | None:
        """Whatever can be read of it: `entry`, else the function that its pass ran on."""
        subject = _SUBJECT.search(self.header.title) if self.header else None
        with contextlib.suppress(IrrunError):
            document = self.read()
            wanted = entry, subject and subject[1].strip('"'), "main", document.entries[0]
            return document.build(next(name for name in wanted if name and name in document.functions))
        return None


def entries_of(text: str, file: str) -> list[Entry]:
    """Split a log at its headers, leaving out the dumps of the adaptors that only carry passes into functions."""
    whole = Source(plain(text), file)
    spans = between_headers(whole.text)
    found = [Entry(header, whole.text[start:stop], file, whole.line_at(start)) for header, start, stop in spans]
    return [each for each in found if not (each.header and re.search("(?:Pass|Pipeline)Adaptor", each.header.name))]


def shows_every_pass(entries: Sequence[Entry]) -> bool:
    """Whether every pass was dumped. Unless the log quotes its command line, dumps of a single pass suggest not."""
    if _SOME_PASSES.search(entries[0].text) or _ALL_PASSES.search(entries[0].text):
        return bool(_ALL_PASSES.search(entries[0].text))
    return len({each.name for each in entries if each.name}) > 1


def unfinished(entries: Sequence[Entry]) -> Entry | None:
    """The dump before the innermost pass that was not seen to end."""
    started: list[Entry] = []
    for entry in entries:
        if entry.is_before:
            started.append(entry)
        elif same := [each for each in started if (each.name, each.function) == (entry.name, entry.function)]:
            started.remove(same[-1])
    return started[-1] if started else None


def dumps_of(entries: Sequence[Entry]) -> list[Dump]:
    """Each dump as it was printed, beside the same op as the log had last shown it."""
    dumps: list[Dump] = []
    state = State()
    for position, entry in enumerate(entries):
        if entry.header is None and not entry.is_whole:
            continue
        text = entry.ir
        unit = Unit.of(text, len(dumps), entry.function)
        since, old = state.update(unit) if text else (None, "")
        changed = old != unit.text and old.split() != unit.text.split() if old else None
        old = with_aliases_of(text, old) if changed else old and text
        # A pass prints its errors before its own header, and a crash after the last.
        said = entries[position - 1].text * bool(position) + entry.text * (position == len(entries) - 1)
        context = Context(
            LazyProgram(partial(str, text), partial(_program_at, entries, position)),
            LazyProgram(partial(str, old), partial(_earlier_program, old, entries, position)) if old else None,
            since if old else None,
            f"line {max(entry.line - 1, 1):,}",
            entry,
        )
        dumps.append(
            Dump(
                entry.name or "The input",
                "" if entry.header is None else "before" if entry.is_before else "after",
                context,
                changed=changed,
                failed=entry.failed,
                cut=not text or (text.count("{") != text.count("}") and not entry.is_whole),
                function="" if unit.op == "module" else unit.name,
                messages=_MESSAGE.findall(said)[:5] if _may_have_messages(said) else (),
            )
        )
    return dumps


def snapshots_of(entries: Sequence[Entry], *, complete: bool, runs: Callable[[str], bool]) -> list[Snapshot]:
    """The whole program, each time that it changed.

    `complete` says that no pass changed it without a dump. `runs` says whether the engine runs a dialect: most of a
    long log has one that it does not, and so is never parsed.
    """

    @cache
    def foreign_in(entry: Entry) -> str:
        return next((each[1] for each in _DIALECT.finditer(entry.text) if not runs(each[1])), "")

    found: list[Snapshot] = []
    module: Entry | None = None
    functions: dict[str, Entry] = {}
    running: dict[str, str] = {}  # The pass that was last started, and not seen to end, on each function or the module.
    since: tuple[Entry, ...] = ()  # The dumps after the module's, once one of them `is_part`.
    seen: set[str] = set()  # The texts of those.
    latest, state, is_aside = "", None, False
    for position, entry in enumerate(entries):
        # IREE folds constants by compiling a module of their own, whose passes are dumped in between.
        is_aside = "jit" not in entry.name.lower() and (is_aside or "@jit_eval" in entry.text)
        if is_aside or (entry.header is None and not entry.is_whole):
            continue
        if module and (entry.is_part or (since and entry.function)):
            since = (*(since or functions.values()), entry)
            by, latest = latest if entry.is_before else entry.name, entry.name * entry.is_before
            if entry.body not in seen:
                seen.add(entry.body)
                replay = partial(_replayed, module, since, foreign_in)
                found.append(Snapshot(by, replay, complete, place=entry))
            state = None
            continue
        since, seen = (), set()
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
            assemble = partial(_assemble, entries, position, module, functions, foreign_in)
            found.append(Snapshot(by, assemble, alone, place=entry))
    return found


def _inliner(entries: Sequence[Entry], position: int, earlier: Entry | None) -> str:
    """The inliner's name if a dump shows its work, which first appears in the clean-up that it runs as it goes."""
    entry = entries[position]
    if not entry.function or entry.name != "canonicalize" or earlier is None:
        return ""
    following = next((each for each in _from(entries, position) if not each.function), None)
    if not following or following.name != "inline" or following.is_before:
        return ""
    own = earlier.definitions.get(entry.function, "")
    return "inline" if len(_CALL.findall(entry.text)) < len(_CALL.findall(own)) else ""


def _from(entries: Sequence[Entry], position: int) -> Iterator[Entry]:
    """Without the copy that a slice makes: a log may have a hundred thousand dumps."""
    return (entries[index] for index in range(position, len(entries)))


def _assemble(
    log: Sequence[Entry],
    position: int,
    module: Entry | None,
    functions: Mapping[str, Entry],
    foreign_in: Callable[[Entry], str],
) -> Document:
    """The last dump of the module, with the functions that were dumped since in place of its own."""
    latest = log[position]
    if foreign := next(
        (name for each in (latest, module, *functions.values()) if each and (name := foreign_in(each))), ""
    ):
        raise Unknown(f"The engine does not run the {foreign} dialect.")
    if not all(each.is_whole for each in (latest, *functions.values())):
        raise Unknown("Its dump is cut short.")
    if not functions:
        return latest.read()
    lone = {name: each.section.source.text.strip() for name, each in functions.items() if each.section}
    text = module.section.source.text if module and module.section and module.is_whole else ""
    if not (spans := list(_definitions(text))):
        callees = _callees(lone, log, position)
        if absent := [name for name, body in callees.items() if not body]:
            raise Unknown(f"It calls @{absent[0]}, which no dump holds.")
        return latest.read("\n".join([*lone.values(), *callees.values()]))
    added = "".join(f"\n{body}" for name, body in lone.items() if name not in dict(spans))
    for name, span in reversed(spans):
        text = text[: span.start] + lone.get(name, text[span]) + added + text[span.stop :]
        added = ""
    return latest.read(text)


def _replayed(module: Entry, since: Sequence[Entry], foreign_in: Callable[[Entry], str]) -> Document:
    """The module's dump, with each later one of a part in that part's place."""
    if foreign := next(filter(None, map(foreign_in, (module, *since))), ""):
        raise Unknown(f"The engine does not run the {foreign} dialect.")
    if not (module.is_whole and since[-1].is_whole):
        raise Unknown("Its dump is cut short.")
    state = State()
    for place, entry in enumerate((module, *since)):
        state.update(Unit.of(entry.ir, place, entry.function))
    return since[-1].read(state.now())


def _program_at(log: Sequence[Entry], position: int) -> Program:
    """The program of one dump. A lone function gets those that it calls, or its calls would look invalid."""
    entry = log[position]
    if entry.section and (text := _with_callees(entry.section.source.text, log, position)) != entry.section.source.text:
        with contextlib.suppress(IrrunError):
            if entry.function in (document := entry.read(text)).functions:
                return with_args(document.build(entry.function), None, None)
    program = entry.program()
    if program is None:
        document = entry.read()  # One of these two raises the cause.
        program = document.build(document.entries[0])
    return with_args(program, None, None)


def _earlier_program(text: str, log: Sequence[Entry], position: int) -> Program:
    """The program of an earlier `text` of the dump at `position`. Its lines are not those of the file."""
    entry = log[position]
    document = parts.of_text(_with_callees(text, log, position), "<the dump before>")[0].read()
    shown = None if entry.function else entry.program()
    wanted = entry.function, shown and shown.entry.name, "main", document.entries[0]
    return with_args(document.build(next(name for name in wanted if name and name in document.functions)), None, None)


def _with_callees(text: str, log: Sequence[Entry], position: int) -> str:
    name = log[position].function
    if not name or text.count("{") != text.count("}"):
        return text
    return "\n".join([text, *filter(None, _callees({name: text}, log, position).values())])


def _callees(functions: Mapping[str, str], log: Sequence[Entry], position: int) -> dict[str, str]:
    """The other functions that `functions` call, as last dumped before `position`, or else as first dumped after.

    One that no dump holds has an empty text.
    """
    found: dict[str, str] = {}
    bodies = list(functions.values())
    while bodies:
        for name in (each.strip('"') for each in _CALL.findall(bodies.pop())):
            if name not in functions and name not in found:
                nearest = (log[index] for index in chain(reversed(range(position)), range(position, len(log))))
                dumped = (each.definitions.get(name) for each in nearest if name in each.text)
                found[name] = next(filter(None, dumped), "")
                bodies.append(found[name])
    return found


def _definitions(text: str) -> Iterator[tuple[str, slice]]:
    """Each function's name and span. MLIR's printer closes a function at the indentation at which it opened it."""
    for opening in _DEFINITION.finditer(text):
        if closing := re.compile(rf"\n{opening[1]}\}}[^\n]*").search(text, opening.end()):
            yield opening[2].strip('"'), slice(opening.start(), closing.end())


def _may_have_messages(text: str) -> bool:
    return any(word in text for word in (": error: ", ": warning: ", ": remark: ", "LLVM ERROR", "Stack dump"))
