"""Put other programs in place of some ops, by patching the text and reading it again."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import cast

from ..._graph.model import Function, Node, native
from ..._graph.program import Program, derive, format_of
from ..._support.errors import IrrunError
from ..patching import Patch, Patched, Stems, for_twins, margin_at, placed
from ..source import Source
from .format import MlirFormat
from .module import ALIAS
from .reader import read
from .repeats import uses_of
from .scanner import STRING, SYMBOL, VALUE, identifier, unquote
from .tree import Op
from .writer import Printer, dedented, in_long_form, is_sound, written_name

_NAME = re.compile(f"{SYMBOL.pattern}|{STRING}|{VALUE.pattern}")


def spliced(program: Program, replacements: Mapping[str, Program]) -> Program:
    again = _as_read(program)
    if again is not program:
        replacements = for_twins(replacements, program.entry, again.entry)
    if patches := list(_long_forms(again, replacements)):
        short, again = again, _patched(again, patches)
        replacements = for_twins(replacements, short.entry, again.entry)
    return _patched(again, _Splicer(again).patches(replacements))


def _format(program: Program) -> MlirFormat:
    return cast(MlirFormat, format_of(program))


def _as_read(program: Program) -> Program:
    """The program with a text of its own that says all of it."""
    if is_sound(program.entry) and not native(program.entry).is_region and not _format(program).module.parser.cut_short:
        return program
    again = read(Source(program.to_text())).build(program.entry.name)
    format = _format(again)
    return derive(program, entry=again.entry, constants={}, format=_format(program).of_text(format))


def _patched(program: Program, patches: list[Patch]) -> Program:
    module, home = _format(program).module, native(program.entry).definition
    name = next(name for name, definition in module.definitions.items() if definition is home)
    again = read(Patched(module.source, patches), module.jax_call).build(name)
    return derive(program, entry=again.entry, constants={}, format=_format(program).of_text(_format(again)))


def _long_forms(program: Program, replacements: Mapping[str, Program]) -> Iterator[Patch]:
    """The op that a reduction `applies` has no text, until that reduction is written with its body."""
    format = _format(program)
    for node in program.entry.walk():
        inner = (each for region in node.regions for each in region.nodes if each.name in replacements)
        if any(native(each).form == "implied" for each in inner):
            op, text = native(node), in_long_form(program, format.module, format.types, node)
            yield Patch(op.start, op.end, text.replace("\n", margin_at(format.source_text, op.start)))


class _Splicer:
    def __init__(self, program: Program) -> None:
        self._entry, self._text = program.entry, format_of(program).source_text
        self._stems = Stems(self._text)
        self._moved: dict[str, str] = {}  # What the text now calls the results that could not keep their names.

    def patches(self, replacements: Mapping[str, Program]) -> list[Patch]:
        nodes = placed(self._entry, replacements)
        found = [patch for body, node in nodes for patch in self._replaced(body, node, replacements[node.name])]
        moved: dict[Function, dict[str, tuple[int, str]]] = {}
        for body, node in nodes:
            for value in node.outputs:
                if value.name in self._moved:
                    name = written_name(value.name).removesuffix("#0")
                    moved.setdefault(body, {})[name] = native(node).end, self._moved[value.name]
        return found + [patch for body, names in moved.items() for patch in self._redirected(body, names)]

    def _replaced(self, body: Function, node: Node, new: Program) -> Iterator[Patch]:
        new, op = _as_read(new), native(node)
        operands = [value for value in node.inputs if value.name]
        if (len(operands), len(node.outputs)) != (len(new.entry.inputs), len(new.entry.outputs)):
            raise IrrunError(f"What is to replace {node.describe()} has other numbers of operands or results.")
        copy = _Copy(new, self._stems.after(op.results[0][1:].partition("#")[0] if op.results else op.name))
        for given, taken in zip(operands, new.entry.inputs, strict=True):
            copy.names[written_name(taken.name)] = self._moved.get(given.name) or written_name(given.name)
        for old, made in zip(op.results, new.entry.outputs, strict=False):
            is_single = made.name in new.entry.producers and "#" not in old + made.name
            if is_single:
                copy.names.setdefault(written_name(made.name), old)
        location = f" {op.location}" if op.location else ""
        lines = [copy.text_of(native(each)) + location for each in new.nodes]
        for value, made in zip(node.outputs, new.entry.outputs, strict=True):
            if (name := copy.value(written_name(made.name))) != written_name(value.name):
                self._moved[value.name] = name
        end = self._text.index(op.location, op.end) + len(op.location)
        yield Patch(op.start, end, "\n".join(lines).replace("\n", margin_at(self._text, op.start)))
        if functions := "".join(f"{each}\n" for each in copy.functions()):
            start = native(body).definition.op.start
            yield Patch(start, start, functions.replace("\n", margin_at(self._text, start)))

    def _redirected(self, body: Function, names: Mapping[str, tuple[int, str]]) -> Iterator[Patch]:
        """Each name is another from some offset on. Before it, a region may have a value of its own by that name."""
        for op in (each for block in native(body).blocks for top in block.ops for each in top.walk()):
            for use in uses_of(self._text, op):
                start, name = names.get(use.name.removesuffix("#0"), (len(self._text), ""))
                if use.start >= start:
                    yield Patch(use.start, use.start + len(use.name), name)


class _Copy:
    """The text of a program's ops for use in another file: without aliases, and with names that begin with `stem`."""

    def __init__(self, program: Program, stem: str) -> None:
        self.names: dict[str, str] = {}
        self._module, self._stem, self._numbers = _format(program).module, stem, count()
        self._home = native(program.entry).definition
        self._callees: dict[str, Op] = {}

    def text_of(self, op: Op) -> str:
        text = dedented(Printer(self._module, stand_ins=False).own(op))
        if "dense_resource<" in text:
            raise IrrunError("A program that replaces an op cannot have a dense_resource.")
        return _NAME.sub(self._renamed, ALIAS.sub(lambda found: self._module.parser.expand(found[0]), text))

    def functions(self) -> Iterator[str]:
        """Those that the ops so far call."""
        done: set[str] = set()
        while symbol := next((each for each in self._callees if each not in done), ""):
            done.add(symbol)
            self.names = {}
            yield re.sub(r"^([\w.]+) (?:public |private )?", r"\1 private ", self.text_of(self._callees[symbol]))

    def value(self, name: str) -> str:
        group, mark, number = name.partition("#")
        if group not in self.names:
            self.names[group] = f"%{self._stem}{next(self._numbers)}"
        return self.names[group] if number == "0" and "#" in self.names[group] else self.names[group] + mark + number

    def _renamed(self, found: re.Match[str]) -> str:
        word = found[0]
        if word.startswith("%"):
            return self.value(word)
        callee = self._module.callee(self._home, unquote(word[1:])) if word.startswith("@") else None
        if callee is None or callee.op is None:
            return word
        self._callees[callee.name] = callee.op
        return f"@{identifier(self._stem + callee.name)}"
