"""A module as its log has last shown it, pieced together from the dumps of its functions, initializers and the like."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

_NAME = r'("[^"\n]*"|[\w$.-]+)'
_OPENING = re.compile(
    rf'(?m)^([ \t]*)"?([a-z][\w.]*)"?(?:(?: \w+){{0,3}} @{_NAME}|[^\n]*?sym_name = {_NAME})?[^\n]*\{{[ \t]*$'
)
_ALIAS = re.compile(r"(?m)^([#!](?!loc\d* )[\w$-]+) = (.+)\n")
_USE = re.compile(r"[#!][\w$-]++(?![.<])")
_VALUE = re.compile(r"%[\w$.#-]+")
_LONGEST_ALIAS = 1 << 16


@dataclass(eq=False)
class Unit:
    """An op that a pass may be run on. `text` is how it stood in the dump at `place`, with its aliases spelt out."""

    op: str
    name: str
    text: str
    place: int | None
    indent: str = ""

    @classmethod
    def of(cls, text: str, place: int, function: str) -> Unit:
        """The op that a dump holds. `function` is its name, if it is a function."""
        text = spelt_out(text).strip().replace("builtin.module ", "module ")  # The printer has both.
        opening = _OPENING.search(text)
        if function or not opening or not _is_unit(opening):
            return cls("func" if function else "module", function, text, place)
        return cls(*_identity(opening), text, place)

    @property
    def is_leaf(self) -> bool:
        return self.op in ("func", "initializer")

    @cached_property
    def parts(self) -> list[str | Unit]:
        """The units right inside it, and the text around them. MLIR closes an op as far indented as it opened it."""
        parts: list[str | Unit] = []
        own, done = _OPENING.search(self.text), 0
        start = own.end() if own and not self.is_leaf and _identity(own)[0] == self.op else 0
        while not self.is_leaf and (opening := _OPENING.search(self.text, start)):
            start, indent = opening.end(), opening[1]
            if _is_unit(opening) and (closing := re.compile(rf"\n{indent}\}}[^\n]*").search(self.text, start)):
                text = re.sub(rf"(?m)^{indent}", "", self.text[opening.start() : closing.end()])
                parts += [self.text[done : opening.start()], Unit(*_identity(opening), text, self.place, indent)]
                start = done = closing.end()
        return [*parts, self.text[done:]]

    def walk(self) -> Iterator[Unit]:
        yield self
        yield from (inner for part in self.parts if isinstance(part, Unit) for inner in part.walk())

    def now(self) -> str:
        """Its text, with the later dumps of what it holds."""
        return "".join(x if isinstance(x, str) else textwrap.indent(x.now(), x.indent) for x in self.parts)

    def become(self, other: Unit) -> None:
        self.text, self.place = other.text, other.place
        self.__dict__.pop("parts", None)


class State:
    """The module as the dumps so far have shown it."""

    def __init__(self) -> None:
        self._root = Unit("module", "", "", None)
        self._outside: list[Unit] = []  # Those that no dump of the module has shown yet.
        self._index: dict[tuple[str, str], list[Unit]] | None = None

    def update(self, dumped: Unit) -> tuple[int | None, str]:
        """Take in a dump, and return where its op was last seen to change and how it stood then."""
        found = self._find(dumped)
        if found is None:
            self._outside.append(dumped)
            self._index = None
            return None, ""
        is_root = found is self._root
        seen = [*found.walk(), *(self._outside if is_root else ())]
        since = max((each.place for each in seen if each.place is not None), default=None)
        text = found.now() or "\n".join(each.now() for each in self._outside)
        found.become(dumped)
        self._index = self._index if found.is_leaf else None
        self._outside = [] if is_root else self._outside
        return since, text

    def now(self) -> str:
        """The text of the whole module."""
        return self._root.now()

    def _find(self, dumped: Unit) -> Unit | None:
        """A header does not say which initializer, or which inner module, it is about: the likest one is."""
        if self._index is None:
            self._index = defaultdict(list)
            for unit in (each for top in (self._root, *self._outside) for each in top.walk()):
                self._index[unit.op, unit.name * (unit.op != "module")].append(unit)
        rivals = self._index[dumped.op, dumped.name * (dumped.op != "module")]
        if len(rivals) < 2:
            return next(iter(rivals), None)
        ours = _marks(dumped)

        def likeness(unit: Unit) -> tuple[float, bool, int]:
            theirs = _marks(unit)
            return len(ours & theirs) / (len(ours | theirs) or 1), unit is self._root, -(unit.place or 0)

        return max(rivals, key=likeness)


def spelt_out(text: str) -> str:
    """MLIR gives attributes and types an alias where it prints a module, and not where it prints a part of one."""
    values = _aliases(text)
    return _expanded(_ALIAS.sub("", text), values) if values else text


def with_aliases_of(model: str, text: str) -> str:
    """`text`, which has no aliases, with those of `model`."""
    aliases = _aliases(model).items()
    names = {form: name for name, value in aliases for form in (value, _bare(value)) if form in text}
    if not names:
        return text
    header = "".join(line[0] for line in _ALIAS.finditer(model) if line[1] in names.values())
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return header + re.sub(rf"(?<![\w.#])(?:{pattern})(?!\w)", lambda value: names[value[0]], text)


def _aliases(text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in _ALIAS.findall(text) if text.startswith(("#", "!")) else ():
        values[name] = _expanded(value, values)
        if len(values[name]) > _LONGEST_ALIAS:  # Aliases of aliases can grow exponentially.
            return {}
    return values


def _expanded(text: str, values: Mapping[str, str]) -> str:
    def value_of(use: re.Match[str]) -> str:
        value = values.get(use[0], use[0])
        return _bare(value) if text.endswith("target(", 0, use.start()) else value

    return _USE.sub(value_of, text)


def _bare(value: str) -> str:
    """As an op prints an attribute whose kind it knows, such as an executable's `target(<...>)`."""
    return re.sub(r"^#[\w.]+(?=<)", "", value)


def _identity(opening: re.Match[str]) -> tuple[str, str]:
    """A function or an initializer stays itself in another dialect."""
    op, name = opening[2].removeprefix("builtin."), (opening[3] or opening[4] or "").strip('"')
    kind = op.rpartition(".")[2].partition("_")[0]
    return kind if kind in ("func", "initializer") else op, name


def _is_unit(opening: re.Match[str]) -> bool:
    op, name = _identity(opening)
    return bool(name) or op in ("module", "initializer")


def _marks(unit: Unit) -> set[str]:
    """What tells it from others of its kind: the names of what it holds, or else its lines."""
    names = {f"{part.op} {part.name}" for part in unit.parts if isinstance(part, Unit)}
    return names or {line.strip() for line in _VALUE.sub("%", unit.text).splitlines()}
