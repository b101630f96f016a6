"""The functions of a program that a search can work in: the entry, and each branch or loop body by itself."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine.evaluator import Evaluator, Executor
from .._engine.executors import reference_for
from .._engine.observer import Observer
from .._engine.records import Keeper
from .._engine.store import Restoring, Store, Stored, restored
from .._formats.inputs import arguments_of
from .._graph import roles
from .._graph.bodies import hoisted
from .._graph.cutting import IrCutter
from .._graph.edit import Cut, Cutter
from .._graph.model import Node, Value
from .._graph.program import Program
from .._graph.types import TensorType
from .._support.errors import IrrunError, RunError
from .._support.files import NoRoom

if TYPE_CHECKING:
    from .trials import Candidate


class Scope(Cutter):
    """A program with a recorded run. The reference records it, so that our own kernels cannot mislead a search.

    It is a region of its `parent`'s node, or was rewritten from the candidate `source`, or is the user's program.
    """

    reads: Restoring
    results: Restoring
    store: Store
    source: Candidate | None
    entries = 0  # How often the run entered a region.
    failed: dict[Node, str]  # The nodes that the reference cannot run, with the cause.

    def __init__(
        self, program: Program, parent: tuple[Scope, int] | None = None, *, source: Candidate | None = None
    ) -> None:
        self.store = _store(parent, source)
        super().__init__(program, *_recorded(program, reference_for(program), self.store))
        self.parent, self.source, self.failed = parent, source, {}
        self._children: dict[int, list[Scope]] = {}

    @property
    def root(self) -> Scope:
        """The function of the user's file that this is a region of, or was rewritten from, or else this itself."""
        outer = self.parent[0] if self.parent else self.source and self.source.scope
        return outer.root if outer else self

    def inside(self, position: int) -> list[Scope]:
        if position not in self._children:
            self._children[position] = list(self._regions(position))
        return self._children[position]

    def walk(self, ops: Set[str] = frozenset()) -> Iterator[Scope]:
        """This and those inside it, but for any that lacks one of the `ops`: each costs a run."""
        yield self
        for position, node in enumerate(self.nodes):
            if node.regions and ops <= {inner.op for region in node.regions for inner in region.walk()}:
                for child in self.inside(position):
                    yield from child.walk(ops)

    def signature(self, position: int) -> int:
        """Equal for nodes that differ only in the values that they get."""
        if position not in self._signatures:
            node = self.nodes[position]
            reads = zip(node.reads, self.reads._items[position], strict=True)
            operands = tuple(self._gist(value, content, self._varies(value, position)) for value, content in reads)
            results = tuple(map(self._gist, node.outputs, self.results._items[position]))
            inner = tuple(each.op for region in node.regions for each in region.walk())
            key = node.op, repr(node.attrs), operands, results, inner
            self._signatures[position] = self._numbers.setdefault(key, len(self._numbers))
        return self._signatures[position]

    def reads_constant(self, position: int) -> bool:
        return any(value.name and not self._varies(value, position) for value in self.nodes[position].reads)

    def constants_read(self, position: int) -> list[Any]:
        reads = zip(self.nodes[position].reads, self.reads._items[position], strict=True)
        return [restored(content) for value, content in reads if not self._varies(value, position)]

    @cached_property
    def _signatures(self) -> dict[int, int]:
        return {}

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return {}

    def _gist(self, value: Value, content: Any, varies: bool = True) -> Hashable:
        """By the recorded run, since ONNX declares few types. In IR, axes and sizes are constant operands."""
        if isinstance(content, tuple | list):
            return tuple(self._gist(value, item, varies) for item in content)
        if not isinstance(content, np.ndarray | Stored):
            return type(content).__name__, None if varies or not isinstance(content, int | float | str) else content
        is_setting = (
            not varies and isinstance(content, np.ndarray) and content.size <= 8 and content.dtype.kind in "iub"
        )
        return (
            (varies, content.dtype, content.shape, self.program.format == "aten" and content.strides),
            isinstance(value.type, TensorType) and (value.type.dtype, value.type.is_dynamic),
            is_setting and restored(content).tobytes(),
        )

    def is_made_up(self, cut: Cut) -> bool:
        """Whether the cut is fed values that no run of the user's program has given."""
        return False

    def _regions(self, position: int) -> Iterator[Scope]:
        for program in filter(None, (self.hoist(position, region) for region in self.nodes[position].regions)):
            try:
                yield Scope(program, (self, position))
            except RunError:
                continue  # A branch that was not taken may not be valid for these values.


class IrScope(Scope, IrCutter):
    """Where the engine cannot run an op, zeros stand in for its results. `made_up` are inputs of that kind."""

    def __init__(
        self,
        program: Program,
        parent: tuple[Scope, int] | None = None,
        *,
        source: Candidate | None = None,
        made_up: Collection[str] = (),
        is_reached: bool = True,
        patience: float = float("inf"),
    ) -> None:
        observer = Observer(program, patience=patience)
        self.store = _store(parent, source)
        reads, results = _recorded(program, observer, self.store)
        self.parent, self.source, self.failed, self.is_reached = parent, source, observer.failed, is_reached
        self._children, self._entered, self.entries = {}, observer.entered, observer.entries
        unknown = [position for position, node in enumerate(program.nodes) if node in self.failed]
        IrCutter.__init__(self, program, reads, results, unknown)
        self.made_up = self.dependencies.tainted_from(made_up, unknown).keys()

    def is_made_up(self, cut: Cut) -> bool:
        if not (self.is_reached and self.made_up):
            return not self.is_reached
        return any(value.name in self.made_up for value in self.apply(cut, ()).entry.inputs)

    def _regions(self, position: int) -> Iterator[Scope]:
        node = self.nodes[position]
        is_real = not any(value.name in self.made_up for value in node.reads)
        for index, region in enumerate(node.regions if roles.holds_code(node) else ()):
            given = self._entered.get((position, index))
            try:
                if program := hoisted(self, position, region, given):
                    is_reached = self.is_reached and given is not None
                    made_up = [] if is_real else [value.name for value in program.entry.inputs]
                    yield IrScope(program, (self, position), made_up=made_up, is_reached=is_reached)
            except NoRoom:
                raise
            except IrrunError:
                continue  # Such as a type too large to make up values for.


def scope_of(program: Program) -> Scope:
    return (Scope if program.format == "aten" else IrScope)(program)


def _store(parent: tuple[Scope, int] | None, source: Candidate | None) -> Store:
    """All scopes of a search share one memory budget, past which their recorded values wait on disk."""
    return parent[0].store if parent else source.scope.store if source else Store()


def _recorded(program: Program, executor: Executor, store: Store) -> tuple[Restoring, Restoring]:
    """What each node read, and what it gave."""
    args = arguments_of(program)
    steps = list(map(Keeper(store, program, args), Evaluator(program, executor, record=False).steps(args)))
    return Restoring([step.inputs for step in steps]), Restoring([step.outputs for step in steps])
