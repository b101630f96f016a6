"""A parsed section of MLIR: the functions in it, and what its locations say."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from ..._support.limits import MAX_NESTING
from ..jit.call import JaxCall
from ..scopes import is_torchs, module_in
from ..source import PARSING, Source
from . import clauses, common_syntax, stablehlo_syntax, torch_syntax
from .common_syntax import unknown
from .parser import Parser, Syntax
from .scanner import STRING, unquote
from .tree import Block, Deferred, Op, is_function, ops_in

ALIAS = re.compile(rf"{STRING}|([#!][\w$-]++)(?![.<])")
_PART = re.compile(rf"({STRING})(?:\s*+:\s*+(\d{{1,9}}))?|(#[\w$-]++)")
_MESH = re.compile(rf"<\[(?:{STRING}\s*+=\s*+\d++,?\s*+)*+\](?:,\s*+device_ids\s*+=\s*+\[[\d,\s]*+\])?>")
_SYMBOL = re.compile(rf"@({STRING}|[\w$.-]++)")
_CALL = re.compile(r'[ \t]*+(?:%[^=\n"/]*+= )?(?:(?:func\.|util\.)?call |"func\.call"\([^()\n]*+\) <?\{callee = )')
_OWN_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_TRANSFORM = re.compile(r"p?jit\(.*\)")


@dataclass(frozen=True, eq=False)
class Definition:
    """A function's body. An excerpt has no `op`; `parent` is the module or the like that holds it."""

    name: str
    blocks: Sequence[Block]
    op: Op | None
    parent: Op | None

    def walk(self) -> Iterator[Op]:
        """Its ops, each followed by those of its regions."""
        for op in ops_in(self.blocks):
            yield from op.walk() if op.regions else (op,)


class Module:
    """If it `defers`, functions are parsed when they are needed, and what holds for all of them is found by a scan."""

    def __init__(self, source: Source, jax_call: JaxCall | None, defers: bool) -> None:
        self.source = source
        self.jax_call = jax_call  # Only where this is the very text that JAX lowered, in this process.
        self.parser = Parser(source, _syntax_of, defers)
        self.blocks = self.parser.file()
        self.locations = Locations(source.text, self.parser.definitions)
        self.definitions: dict[str, Definition] = {}  # By a name that is unique in the file.
        self._scopes: dict[tuple[Op | None, str], Definition] = {}
        self.declared: set[str] = set()  # The functions with no body.
        self._executables: set[Op] = set()  # The modules inside them.
        self._dialects: dict[str, bool] = {}
        top = [op for block in self.blocks for op in block.ops]
        self._collect(top, None)
        if not self.definitions or any(op.results for op in top):
            self._add_excerpt(top)

    @property
    def entries(self) -> list[str]:
        """The functions that no other refers to; the public ones, if there are such."""
        roots = {key: each for key, each in self.roots.items() if each.parent not in self._executables} or self.roots
        public = [key for key, each in roots.items() if not each.op or each.op.get("sym_visibility") != "private"]
        return public or list(roots) or list(self.definitions)

    @cached_property
    def roots(self) -> dict[str, Definition]:
        """The functions that no other refers to, private ones included."""
        callers = self.definitions.values() if len(self.definitions) > 1 else ()
        used = {self.callee(each, symbol) for each in callers for symbol in self._symbols(each) if symbol != each.name}
        return {key: each for key, each in self.definitions.items() if each not in used or each.name == "main"}

    @cached_property
    def format(self) -> str:
        if any(map(self.has_dialect, ("hal", "stream", "flow", "vm"))):
            return "mlir"  # The middle of IREE's pipeline, whatever is left of the input.
        if self.has_dialect("torch"):
            return "torch-mlir"
        if any(map(self.has_dialect, ("stablehlo", "chlo", "mhlo"))):
            return "stablehlo"
        if not self._has_ops(self.parser.deferred, lambda dialects: not dialects <= {"builtin", "func", "check"}):
            # Its functions only pass values on.
            text = self.source.text
            return "torch-mlir" if "!torch." in text else "stablehlo" if "tensor<" in text else "mlir"
        return "mlir"

    def has_dialect(self, dialect: str) -> bool:
        """Whether any op is of that dialect. A function is parsed to find out only if it has the word."""
        if dialect not in self._dialects:
            word = re.compile(rf"{dialect}\.(?<![\w.#!/]{dialect}\.)")
            unread = (each for each in self.parser.deferred if not each.is_parsed)
            likely = (each for each in unread if word.search(self.source.text, each.start, each.end))
            self._dialects[dialect] = self._has_ops(likely, lambda dialects: dialect in dialects)
        return self._dialects[dialect]

    def _has_ops(self, bodies: Iterable[Deferred], are_enough: Callable[[set[str]], bool]) -> bool:
        """Parse `bodies` in turn, until the dialects seen so far are enough."""
        bodies = iter(bodies)
        while not are_enough(self.parser.dialects):
            if (body := next(bodies, None)) is None:
                return False
            ops_in(body)
        return True

    def _symbols(self, definition: Definition) -> Iterable[str]:
        """The symbols that it refers to. It is parsed only if its text names a function other than in a plain call."""
        body, text = definition.blocks, self.source.text
        if isinstance(body, Deferred):
            named = [(unquote(found[1]), found.start()) for found in _SYMBOL.finditer(text, body.start, body.end)]
            named = [(symbol, at) for symbol, at in named if self.callee(definition, symbol)]
            if all(_CALL.fullmatch(text, text.rfind("\n", 0, at) + 1, at) for _, at in named):
                return [symbol for symbol, _ in named]
        return (symbol for op in definition.walk() for symbol in op.symbols)

    def callee(self, caller: Definition, symbol: str) -> Definition | None:
        return self._scopes.get((caller.parent, symbol))

    def beside(self, definition: Definition) -> list[Op]:
        """The ops of its module that are no function with a body: globals, meshes, executables and the like."""
        parent, functions = definition.parent, {each.op for each in self.definitions.values()}
        ops = parent.children() if parent else (op for block in self.blocks for op in block.ops)
        return [op for op in ops if definition.op and op not in functions and not op.results and not op.operands]

    def mesh_in(self, shardings: str) -> str:
        """The mesh that shardings hold or name, as in `<["i"=2]>`. Empty if the text does not have it."""
        if inline := re.search(rf"\bmesh({_MESH.pattern})", shardings):
            return inline[1]
        named = _SYMBOL.search(shardings)
        return self._meshes.get(unquote(named[1]), "") if named else ""

    @cached_property
    def _meshes(self) -> dict[str, str]:
        homes = {each.parent: each for each in self.definitions.values()}.values()
        ops = (op for home in homes for op in self.beside(home) if op.name == "sdy.mesh")
        found = ((op, _MESH.search(self.source.text, op.start, op.end)) for op in ops)
        return {str(op.get("sym_name") or next(iter(op.symbols), "")): mesh[0] for op, mesh in found if mesh}

    def _collect(self, ops: Iterable[Op], parent: Op | None) -> None:
        for op in ops:
            if not is_function(op.name):
                self._executables.update(op.children() if op.name == "flow.executable" else ())
                self._collect(op.children(), op)
                continue
            name = str(op.get("sym_name") or next(iter(op.symbols), "function"))
            blocks = op.regions[0] if op.regions else ()
            if (
                op.form == "cut"
                or isinstance(blocks, Deferred)
                or any(block.ops or block.arguments for block in blocks)
            ):
                self._scopes.setdefault((parent, name), self._add(Definition(name, blocks, op, parent)))
            else:
                self.declared.add(name)

    def _add_excerpt(self, top: Sequence[Op]) -> None:
        blocks: Sequence[Block] = self.blocks
        while len(top) == 1 and top[0].name == "builtin.module" and top[0].regions:
            blocks, top = top[0].regions[0], list(top[0].children())
        if self.definitions:
            held = {each.op for each in self.definitions.values()} | {each.parent for each in self.definitions.values()}
            blocks = [Block(b.arguments, [op for op in b.ops if op not in held], b.label) for b in blocks]
        blocks = [block for block in blocks if block.ops or block.arguments]
        self._add(Definition("excerpt" if self.definitions else "main", blocks, None, None))

    def _add(self, definition: Definition) -> Definition:
        key = definition.name
        self.definitions[key if key not in self.definitions else f"{key}~{len(self.definitions) + 1}"] = definition
        return definition


@lru_cache(maxsize=4096)
def _syntax_of(name: str) -> Syntax:
    if is_function(name):
        return common_syntax.function
    finders = (common_syntax.SYNTAX.get, stablehlo_syntax.syntax_of, torch_syntax.syntax_of, clauses.syntax_of)
    return next(filter(None, (find(name) for find in finders)), unknown)


class Place(NamedTuple):
    """What a location says. `name` is a path such as JAX's `jit(f)/encoder/dot_general`."""

    name: str = ""
    file: str = ""
    line: int | None = None

    @property
    def module(self) -> str:
        return _module_of(self.name)


@lru_cache(maxsize=4096)
def _module_of(name: str) -> str:
    if name.startswith("/"):  # The name of an imported ONNX node.
        return module_in(name)
    parts = map(_undifferentiated, name.partition("[")[0].split("/")[:-1])
    return ".".join(part.replace(".", "_") for part in parts if part and not _TRANSFORM.fullmatch(part))


def _undifferentiated(scope: str) -> str:
    """`transpose(jvp(encoder))` is `encoder`. An origin says by itself whether it is of a gradient."""
    while scope.startswith(("jvp(", "transpose(")) and scope.endswith(")"):
        scope = scope[scope.index("(") + 1 : -1]
    return scope


class Locations:
    """Resolves `loc(...)` to a `Place`.

    A location may nest names, call sites and fusions. Its first name and its first file are the innermost. A line of
    PyTorch's own gives way to the user's line that called it.
    """

    def __init__(self, text: str, definitions: Mapping[str, slice]) -> None:
        self._text, self._definitions = text, definitions
        self._known: dict[str, Place] = {}  # By alias.
        self._places: dict[str, Place] = {}  # By text.

    def resolve(self, location: str) -> Place:
        if location not in self._places:
            with PARSING:
                self._places[location] = self._read(location, 0)
        return self._places[location]

    def _read(self, location: str, depth: int) -> Place:
        name, file, line = "", "", None
        for found in _PART.finditer(location):
            if found[3]:
                part = self._alias(found[3], depth)
            else:
                part = Place("", unquote(found[1]), int(found[2])) if found[2] else Place(unquote(found[1]))
            name = name or part.name
            if part.file.startswith(_OWN_FOLDER):  # JAX takes the code that lowered the function for the user's.
                continue
            if part.file and not is_torchs(part.file):
                return Place(name, part.file, part.line)
            if part.file and not file:
                file, line = part.file, part.line
        return Place(name, file, line)

    def _alias(self, alias: str, depth: int) -> Place:
        if alias not in self._known and alias in self._definitions and depth < MAX_NESTING:
            self._known[alias] = Place()  # In case it refers to itself.
            self._known[alias] = self._read(self._text[self._definitions[alias]].partition("=")[2], depth + 1)
        return self._known.get(alias, Place())
