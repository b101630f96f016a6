"""The functions of a program that a search can work in: the entry, and each body by itself."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator
from .._engine.observer import UNTAKEN_PATIENCE, Observer
from .._engine.records import Keeper
from .._engine.store import Restoring, Store, Stored, restored
from .._graph import roles
from .._graph.bodies import arguments_for, hoisted
from .._graph.cutting import Cut, Cutter
from .._graph.model import Value
from .._graph.program import Program, arguments_of
from .._graph.types import TensorType
from .._support.errors import IrrunError
from .._support.files import NoRoom


@dataclass(frozen=True)
class Candidate:
    """A program to try, as a cut of a scope."""

    scope: Scope
    cut: Cut

    @property
    def located(self) -> Candidate:
        """The cut of the user's program, or of one of its regions, that this was rewritten from."""
        scope = self.scope
        while scope.source is None and scope.parent is not None:
            scope = scope.parent[0]
        return self if scope.source is None else scope.source.located


class Scope(Cutter):
    """A program with a run on its reference, from which cuts are fed.

    It is a region of its `parent`'s node, or was rewritten from the candidate `source`, or is the user's program.
    Zeros stand in for the results of the nodes in `failed`, which the reference cannot run. `made_up` are inputs of
    that kind, and all are unless a run of the user's program `is_reached` here. `patience` is as for an `Observer`.
    Unless it `is_recorded` there is no run, and no cut but the whole.
    """

    def __init__(
        self,
        program: Program,
        parent: tuple[Scope, int] | None = None,
        *,
        source: Candidate | None = None,
        made_up: Collection[str] = (),
        is_reached: bool = True,
        patience: float = float("inf"),
        is_recorded: bool = True,
    ) -> None:
        self.parent, self.source, self._is_reached = parent, source, is_reached
        # All scopes of a search share one memory budget, past which their recorded values wait on disk.
        self.store: Store = parent[0].store if parent else source.scope.store if source else Store()
        self.run, args = Observer(program, patience=patience), arguments_of(program)
        running = Evaluator(program, self.run, record=False).steps(args) if is_recorded else ()
        steps = list(map(Keeper(self.store, program, args), running))
        self.failed = self.run.failed
        # These tell shapes and dtypes without reading anything back.
        self.stored_reads, self.stored_results = [step.inputs for step in steps], [step.outputs for step in steps]
        unknown = [position for position, node in enumerate(program.nodes) if node in self.failed]
        super().__init__(program, Restoring(self.stored_reads), Restoring(self.stored_results), unknown)
        self._made_up = self.dependencies.tainted_from(made_up, unknown).keys()
        self._children: dict[int, list[Scope]] = {}
        self._signatures: dict[int, int] = {}
        self._numbers: dict[Hashable, int] = {}

    @property
    def root(self) -> Scope:
        """The function of the user's file that this is a region of, or was rewritten from, or else this itself."""
        outer = self.parent[0] if self.parent else self.source and self.source.scope
        return outer.root if outer else self

    @property
    def everything(self) -> Candidate:
        return Candidate(self, self.whole)

    def inside(self, position: int) -> list[Scope]:
        """The bodies of a node, each as a program of its own on the values that first reached it."""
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
        """A number that is equal for nodes that differ only in the values that they get."""
        if position not in self._signatures:
            node = self.nodes[position]
            reads = zip(node.reads, self.stored_reads[position], strict=True)
            operands = tuple(self._summary(value, content, self.varies(value, position)) for value, content in reads)
            results = tuple(map(self._summary, node.outputs, self.stored_results[position]))
            inner = tuple(each.op for region in node.regions for each in region.walk())
            key = node.op, repr(node.attrs), operands, results, inner
            self._signatures[position] = self._numbers.setdefault(key, len(self._numbers))
        return self._signatures[position]

    def reads_constant(self, position: int) -> bool:
        return any(value.name and not self.varies(value, position) for value in self.nodes[position].reads)

    def constants_read(self, position: int) -> list[Any]:
        reads = zip(self.nodes[position].reads, self.stored_reads[position], strict=True)
        return [restored(content) for value, content in reads if not self.varies(value, position)]

    def is_made_up(self, cut: Cut) -> bool:
        """Whether the cut is fed values that no run of the user's program has given."""
        if not (self._is_reached and self._made_up):
            return not self._is_reached
        return any(value.name in self._made_up for value in self.apply(cut).entry.inputs)

    def _summary(self, value: Value, content: Any, varies: bool = True) -> Hashable:
        """What a compiler knows of a value. It goes by the run, as types may be lacking. Axes may be operands."""
        if isinstance(content, tuple | list):
            return tuple(self._summary(value, item, varies) for item in content)
        if not isinstance(content, np.ndarray | Stored):
            return type(content).__name__, None if varies or not isinstance(content, int | float | str) else content
        is_setting = (
            not varies and isinstance(content, np.ndarray) and content.size <= 8 and content.dtype.kind in "iub"
        )
        return (
            (varies, content.dtype, content.shape, self.format.has_strides and content.strides),
            isinstance(value.type, TensorType) and (value.type.dtype, value.type.is_dynamic),
            is_setting and restored(content).tobytes(),
        )

    def _regions(self, position: int) -> Iterator[Scope]:
        node = self.nodes[position]
        is_real = not any(value.name in self._made_up for value in node.reads)
        for index in range(len(node.regions) if roles.holds_code(node) else 0):
            region, given = self.run.alone(node, position, index)
            patience = UNTAKEN_PATIENCE if given is None else float("inf")
            if self.format.regions_take_operands:  # So even a branch that was not taken has its values.
                given = arguments_for(region, self.reads[position][: len(node.inputs)])
                if given is None:
                    continue
            try:
                if program := hoisted(self, position, region, given):
                    is_reached = self._is_reached and given is not None
                    made_up = [] if is_real else [value.name for value in program.entry.inputs]
                    yield Scope(program, (self, position), made_up=made_up, is_reached=is_reached, patience=patience)
            except NoRoom:
                raise
            except IrrunError:
                continue  # A type may be too large to make up values for, or a branch not valid for these ones.
