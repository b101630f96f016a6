"""The rest of two MLIR files: their modules, globals, executables, and the functions that the entry does not call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from ..._formats.mlir.builder import Builder
from ..._formats.mlir.common_syntax import is_function
from ..._formats.mlir.format import MlirFormat
from ..._formats.mlir.module import Definition, Module
from ..._formats.mlir.tree import Op
from ..._formats.source import is_truncated
from ..._graph.model import native
from ..._graph.program import Program
from ..alignment.matching import grouped
from .ops import Change, differences
from .wording import Wording

_MODULE = "builtin.module"


@dataclass(frozen=True)
class _Item:
    """An op outside every body, on each side that has it. `place` names those around it."""

    ops: tuple[Op | None, Op | None]
    parents: tuple[Op | None, Op | None]
    place: str


class Symbols:
    """Pairs the symbols of two files, and tells the second wording which were only renamed."""

    def __init__(self, programs: Sequence[Program], wordings: Sequence[Wording]) -> None:
        self._wordings = wordings
        self._covered = {op for program in programs for op in _covered(program)}
        tops = [[op for block in each.module.blocks for op in block.ops] for each in wordings]
        old, new = (top[0] if [op.name for op in top] == [_MODULE] else None for top in tops)
        # A pass prints only the op that it ran on, which says nothing of the others.
        self._is_part = any(
            each.module.source.title and not module for each, module in zip(wordings, (old, new), strict=True)
        )
        self._modules = old, new
        self._items = list(
            self._paired(list(old.children()) if old else tops[0], list(new.children()) if new else tops[1], (old, new))
        )

    def changes(self, compare: Callable[[Program, Program], list[Change]]) -> Iterator[str]:
        """A sentence for each change. `compare` finds those between two bodies."""
        first, second = self._wordings
        old, new = self._modules
        said = list(differences(first.header(old) if old else {}, second.header(new) if new else {}))
        if said and not self._is_part:
            yield f"The module {'; '.join(said)}."
        for item in self._items:
            old, new = item.ops
            if old and new:
                yield from self._changes_of(old, new, item, compare)
            elif (op := old or new) and op not in self._covered and (item.place or not self._is_part):
                yield f"{item.place}{_described(op)} was {'removed' if old else 'added'}."

    def _changes_of(
        self, old: Op, new: Op, item: _Item, compare: Callable[[Program, Program], list[Change]]
    ) -> Iterator[str]:
        first, second = self._wordings
        said = [f"changed to {new.name}"] * (old.name != new.name)
        typed = not {old, new} <= self._covered
        said += differences(first.header(old, typed), second.header(new, typed))
        if len(old.regions) != len(new.regions):
            said.append(f"has {len(new.regions)} region(s), not {len(old.regions)}")
        if said:
            yield f"{item.place}{_described(old)} {'; '.join(said)}."
        is_done = not typed or (_holds_symbols(old) and _holds_symbols(new))
        if not is_done and old.regions and first.whole(old) != second.whole(new):
            for index in range(min(len(old.regions), len(new.regions))):
                before = _body(first.module, old, index, item.parents[0])
                after = _body(second.module, new, index, item.parents[1])
                yield from (f"{item.place}In {_described(old)}: {each.sentence}" for each in compare(before, after))

    def _paired(
        self, olds: Sequence[Op], news: Sequence[Op], parents: tuple[Op | None, Op | None], place: str = ""
    ) -> Iterator[_Item]:
        def blind(op: Op) -> Hashable:
            return tuple(word[0] if word[0] in "%@^" else word for word in self._wordings[op in later].whole(op))

        olds, news = ([op for op in ops if op not in self._covered or is_function(op.name)] for ops in (olds, news))
        later = set(news)
        twins: dict[Op, Op] = {}
        keys: tuple[Callable[[Op], Hashable], ...] = (
            lambda op: (_name(op), op.name if not _name(op) else ""),
            lambda op: op if op not in self._covered else op.name,
            blind,
            lambda op: op.name,
        )
        for key in keys:
            left, right = ([op for op in ops if op not in twins] for ops in (olds, news))
            for ours, theirs in grouped(left, right, key):
                if len(ours) == len(theirs) or key is blind:
                    twins.update(pair for a, b in zip(ours, theirs, strict=False) for pair in ((a, b), (b, a)))
        for old in olds:
            new = twins.get(old)
            yield _Item((old, new), parents, place)
            if new and _name(old) and _name(new) not in ("", _name(old)):
                self._wordings[1].renamed[_name(new)] = _name(old)
            if new and _holds_symbols(old) and _holds_symbols(new):
                within = f"{place}In {_described(old)}: " if _name(old) else place
                yield from self._paired(list(old.children()), list(new.children()), (old, new), within)
        yield from (_Item((None, new), parents, place) for new in news if new not in twins)


def is_as_read(program: Program) -> bool:
    """Whether a program is all that its text says: it is not cut short, and has not been edited."""
    return native(program.entry).whole is program.entry and not is_truncated(program)


def _covered(program: Program) -> Iterator[Op]:
    """The functions whose ops are in the program's graph; or where it is an excerpt, its own ops."""
    functions = [program.entry, *(region for node in program.entry.walk() for region in node.regions)]
    for definition in {native(function).definition for function in functions}:
        yield from [definition.op] if definition.op else (op for block in definition.blocks for op in block.ops)


def _name(op: Op) -> str:
    """The symbol that it defines."""
    return str(op.get("sym_name") or next(iter(() if op.results else op.symbols), ""))


def _described(op: Op) -> str:
    return f"@{_name(op)} ({op.name})" if _name(op) else op.name


def _holds_symbols(op: Op) -> bool:
    if op.name == _MODULE:
        return True
    children = list(op.children())
    is_body = is_function(op.name) or any(
        child.results or not (_name(child) or child.regions) for child in children[:-1]
    )
    return bool(children) and not is_body and not children[-1].name.endswith(("return", "yield"))


def _body(module: Module, op: Op, region: int, parent: Op | None) -> Program:
    builder = Builder(module)
    entry = builder.function(Definition(_name(op), op.regions[region], op, parent))
    return Program(entry, {}, MlirFormat(module, builder.types))
