"""A parsed section of MLIR, and the functions in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..source import Source
from . import builtin_syntax, stablehlo_syntax, torch_syntax
from .locations import Locations
from .loose_syntax import unknown
from .parser import Parser, Syntax
from .tree import Block, Op


@dataclass(frozen=True, eq=False)
class Definition:
    """A function's body. An excerpt has no `op`; `parent` is the module or the like that holds it."""

    name: str
    blocks: Sequence[Block]
    op: Op | None
    parent: Op | None


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.parser = Parser(source, _syntax_of)
        self.blocks = self.parser.file()
        self.locations = Locations(source.text, self.parser.definitions)
        self.definitions: dict[str, Definition] = {}  # By a name that is unique in the file.
        self._scopes: dict[tuple[Op | None, str], Definition] = {}
        self.declared: set[str] = set()  # The functions with no body.
        top = [op for block in self.blocks for op in block.ops]
        self._collect(top, None)
        if not self.definitions or any(op.results for op in top):
            self._add_excerpt(top)

    @property
    def entries(self) -> list[str]:
        """The functions that no other refers to; the public ones, if there are such."""
        roots = self.roots
        public = [key for key, each in roots.items() if not each.op or each.op.get("sym_visibility") != "private"]
        return public or list(roots) or list(self.definitions)

    @property
    def roots(self) -> dict[str, Definition]:
        """The functions that no other refers to, private ones included."""
        used = (
            {
                self.callee(definition, symbol)
                for definition in self.definitions.values()
                for block in definition.blocks
                for outer in block.ops
                for op in outer.walk()
                for symbol in op.symbols
                if symbol != definition.name
            }
            if len(self.definitions) > 1
            else set()
        )
        return {key: each for key, each in self.definitions.items() if each not in used or each.name == "main"}

    @property
    def format(self) -> str:
        dialects = self.parser.dialects
        if dialects & {"hal", "stream", "flow", "vm"}:  # The middle of IREE's pipeline, whatever is left of the input.
            return "mlir"
        if "torch" in dialects:
            return "torch-mlir"
        if dialects & {"stablehlo", "chlo", "mhlo"}:
            return "stablehlo"
        if dialects <= {"builtin", "func", "check"}:  # Its functions only pass values on.
            text = self.source.text
            return "torch-mlir" if "!torch." in text else "stablehlo" if "tensor<" in text else "mlir"
        return "mlir"

    def callee(self, caller: Definition, symbol: str) -> Definition | None:
        return self._scopes.get((caller.parent, symbol))

    def beside(self, definition: Definition) -> list[Op]:
        """The ops of its module that are no function with a body: globals, meshes, executables and the like."""
        parent, functions = definition.parent, {each.op for each in self.definitions.values()}
        ops = parent.children() if parent else (op for block in self.blocks for op in block.ops)
        return [op for op in ops if definition.op and op not in functions and not op.results and not op.operands]

    def _collect(self, ops: Iterable[Op], parent: Op | None) -> None:
        for op in ops:
            if not builtin_syntax.is_function(op.name):
                self._collect(op.children(), op)
                continue
            name = str(op.get("sym_name") or next(iter(op.symbols), "function"))
            blocks = op.regions[0] if op.regions else ()
            if op.form == "cut" or any(block.ops or block.arguments for block in blocks):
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
    if builtin_syntax.is_function(name):
        return builtin_syntax.function
    return (
        builtin_syntax.SYNTAX.get(name) or stablehlo_syntax.syntax_of(name) or torch_syntax.syntax_of(name) or unknown
    )
