"""The changes that may cure a culprit at one place, best first, and how each is put into words."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..._dialects.rewrites import Rewrite, registered, rewrites_of
from ..._formats.source import listed
from ..._graph import roles
from ..._graph.analysis import Dependencies
from ..._graph.model import Node
from ..._graph.program import Program, format_of
from ..._graph.types import Dim, TensorType, dtype_named
from ..._search.scope import Scope
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.markdown import inline
from ..._support.text import count
from .sites import replacement, sites_in

_MOST_LISTED = 3
_MOST_OPS = 8  # Of a culprit's, counted from the last, at which a rewrite is tried alone.


@dataclass(frozen=True)
class Cure:
    """A rewrite of the ops at some `positions` among those of a place."""

    rewrite: Rewrite
    positions: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Change:
    """A rewrite of some `nodes`, with the program that replaces each by its name. It `is_identical` to the bit."""

    rewrite: Rewrite
    nodes: tuple[Node, ...]
    replacements: Mapping[str, Program]
    is_identical: bool = False

    @property
    def title(self) -> str:
        return f"{self._ops} {self.rewrite.title}"

    @property
    def sentence(self) -> str:
        verb = "is" if len({node.op for node in self.nodes}) == 1 else "are each"
        places = listed(list(dict.fromkeys(map(_place, self.nodes))), _MOST_LISTED)
        where = f"at {places}" if len(self.nodes) == 1 else f"at {len(self.nodes)} places: {places}"
        return f"{self._ops} {verb} {self.rewrite.title}, {where}. {self._exactness} {self._cost}"

    @cached_property
    def size(self) -> tuple[int, int]:
        """The ops that it puts in, and the bytes that they write."""
        return _size(node for each in self.replacements.values() for node in roles.essential_nodes(each))

    @property
    def _ops(self) -> str:
        return listed([inline(op) for op in dict.fromkeys(node.op for node in self.nodes)], _MOST_LISTED)

    @property
    def _exactness(self) -> str:
        rewrite = self.rewrite
        if rewrite.lossy:
            said = "It is not exact: it loses precision, and was held only to that of float32"
        elif rewrite.caveat:
            said = f"It agreed on the inputs tried, but is not exact: it {rewrite.caveat}"
        elif rewrite.is_barrier:
            said = "It is exact"
        else:
            said = (
                "It is exact, to the bit on the inputs tried" if self.is_identical else "It is exact but for rounding"
            )
        return f"{said}, and holds for one shape only." if rewrite.one_shape else f"{said}."

    @property
    def _cost(self) -> str:
        (ops, written), (old_ops, old_written) = self.size, _size(self.nodes)
        memory = f", writing {_bytes(written)} in place of {_bytes(old_written)}" * bool(written and old_written)
        return f"At run time it takes {count(ops, 'op')} in place of {old_ops}{memory}."


class Rewriter:
    """Makes changes to the program of `scope`. `nodes` are all that it may be asked about."""

    def __init__(self, scope: Scope, nodes: Sequence[Node]) -> None:
        self._scope, self._nodes = scope, nodes
        self._made: dict[tuple[Any, Rewrite], Program | None] = {}
        self.problems: list[str] = []  # A sentence for each rewrite of the user's that has failed.

    def cures(self, place: Sequence[Node], *, runs_python: bool) -> list[Cure]:
        """Those that apply: the user's own, then the exact ones, the small ones and the fast ones first."""
        found = (each for each in _cures(place) if runs_python or not each.rewrite.setup)
        changes = {cure: change for cure in found if (change := self.change(cure, place))}
        return sorted(changes, key=lambda cure: _rank(changes[cure], place, runs_python=runs_python))

    def change(self, cure: Cure, place: Sequence[Node]) -> Change | None:
        """None if the rewrite applies to none of its ops there."""
        nodes = [place[at] for at in cure.positions if at < len(place)]
        made = {
            node: each for node in nodes if _fits(cure.rewrite, node) and (each := self._made_for(node, cure.rewrite))
        }
        if len(made) < min(len(cure.positions), 2):
            return None
        return Change(cure.rewrite, tuple(made), {node.name: each for node, each in made.items()})

    def _made_for(self, node: Node, rewrite: Rewrite) -> Program | None:
        identity, make = self._maker(node)
        if (key := (identity, rewrite)) not in self._made:
            try:
                self._made[key] = make(rewrite)
            except NoRoom:
                raise
            except IrrunError as error:
                self._made[key] = None
                if rewrite in registered(node.op):
                    self.problems.append(f"{inline(node.op)} could not be {rewrite.title}: {error}")
        made = self._made[key]
        return made if made is not None and self._shares_memory_alike(node, made) else None

    def _maker(self, node: Node) -> tuple[Any, Callable[[Rewrite], Program | None]]:
        """What the replacements of a node hang on, and a function that makes them."""
        if not format_of(self._scope.program).is_module:
            return node.name, lambda rewrite: replacement(self._sites[node.name], rewrite)
        from .traced import traced

        if node.name not in self._positions:
            return None, lambda _: None
        scope, position = self._positions[node.name]
        identity = scope, scope.signature(position), tuple(value.type for value in node.inputs)
        return identity, lambda rewrite: traced(node, tuple(scope.reads[position]), rewrite)

    @cached_property
    def _sites(self) -> Mapping[str, Any]:
        return sites_in(self._scope, self._nodes)

    @cached_property
    def _positions(self) -> dict[str, tuple[Scope, int]]:
        scopes = (scope for op in {node.op for node in self._nodes} for scope in self._scope.walk({op}))
        return {node.name: (scope, at) for scope in scopes for at, node in enumerate(scope.nodes)}

    def _shares_memory_alike(self, node: Node, made: Program) -> bool:
        """Where a storage is written later, a copy is no substitute for a view of it, nor a view for a copy."""
        if not format_of(made).has_views:
            return True
        outer, inner = self._positions[node.name][0].dependencies, Dependencies(made.entry)
        if not any(outer.base(value.name) in outer.writers for value in (*node.inputs, *node.outputs)):
            return True
        operands = {value.name: at for at, value in enumerate(made.entry.inputs)}
        bases = enumerate(inner.base(value.name) for value in made.entry.outputs)
        return {(result, operands[base]) for result, base in bases if base in operands} == set(node.aliases)


def merged(changes: Iterable[Change], program: Program) -> list[Change]:
    """One for each rewrite and set of ops, with all its places in the order of the program."""
    order = {node.name: at for at, node in enumerate(program.entry.walk())}
    found: dict[Any, Change] = {}
    for change in changes:
        if (earlier := found.setdefault(change.title, change)) is not change:
            found[change.title] = replace(
                earlier,
                nodes=(*earlier.nodes, *change.nodes),
                replacements={**earlier.replacements, **change.replacements},
                is_identical=earlier.is_identical and change.is_identical,
            )
    return [
        replace(each, nodes=tuple(sorted(each.nodes, key=lambda node: order.get(node.name, 0))))
        for each in found.values()
    ]


def _rank(change: Change, place: Sequence[Node], *, runs_python: bool) -> tuple[Any, ...]:
    """Among cures that are equally exact, those come last which seldom work.

    A barrier parts ops that a compiler joins, and is best opaque and between them. Few compilers take torch's `prims`.
    """
    rewrite, (ops, written) = change.rewrite, change.size
    is_own = any(rewrite in registered(node.op) for node in change.nodes)
    if rewrite.is_barrier:
        is_unlikely = len(place) == 1 or (runs_python and not rewrite.setup)
    else:
        is_unlikely = any(node.op.startswith("prims.") for each in change.replacements.values() for node in each.nodes)
    is_at_edge = any(node.is_view for node in change.nodes), change.nodes == (place[-1],)
    inexactness = rewrite.lossy, bool(rewrite.caveat), rewrite.one_shape
    return not is_own, inexactness, is_unlikely, ops - len(change.nodes), is_at_edge, written


def _cures(place: Sequence[Node]) -> Iterator[Cure]:
    """Each rewrite of each op alone, and then of all the ops that it fits."""
    fitting: dict[Rewrite, list[int]] = {}
    for position, node in enumerate(place):
        for rewrite in _rewrites_for(node):
            fitting.setdefault(rewrite, []).append(position)
    for rewrite, positions in fitting.items():
        yield from (Cure(rewrite, (position,)) for position in positions[-_MOST_OPS:])
        if len(positions) > 1:
            yield Cure(rewrite, tuple(positions))


def _rewrites_for(node: Node) -> list[Rewrite]:
    """An op that works in place also takes those of its functional twin, whose result is then copied back."""
    ops = [node.op]
    if node.writes == (0,) and node.op.startswith("aten."):
        from ..._formats.aten.schema import functional_twins

        ops += functional_twins(node.op)
    return list(dict.fromkeys(each for op in ops for each in (*registered(op), *rewrites_of(op))))


def _fits(rewrite: Rewrite, node: Node) -> bool:
    return rewrite in _rewrites_for(node)


def _place(node: Node) -> str:
    origin = node.origin
    return " in ".join(filter(None, (origin.module and inline(origin.module), origin.location))) or inline(node.name)


def _size(nodes: Iterable[Node]) -> tuple[int, int]:
    ops = written = 0
    for node in nodes:
        ops += 1
        for type in (value.type for value in node.outputs if not node.is_view):
            if isinstance(type, TensorType):
                sizes = (size.hint or 1 if isinstance(size, Dim) else size for size in type.shape)
                written += math.prod(sizes) * dtype_named(type.dtype).itemsize
    return ops, written


def _bytes(size: int) -> str:
    unit, name = next((each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if size >= each[0]), (1, "bytes"))
    return f"{size / unit:.3g} {name}"
