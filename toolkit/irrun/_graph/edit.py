"""Cut a smaller, valid program out of a larger one, feeding it the values that a run of the larger one recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import storage
from .analysis import Dependencies
from .model import ABSENT, Function, Value
from .program import Program
from .types import Dim, ScalarType, TensorType, TupleType, type_of


@dataclass(frozen=True)
class Cut:
    """A part of a program, by the positions of its nodes.

    A node in `bypassed`, as (position, operand), is left out and its users read that operand instead. `static` fixes
    every size at its recorded value, `compact` makes the tensors fed in contiguous, and `hidden` are outputs to drop.
    `aliased` feeds the views of a written storage in as inputs that share it, where otherwise the cut computes them.
    With no nodes at all, the program just returns the values in `passed`.
    """

    keep: frozenset[int]
    bypassed: frozenset[tuple[int, int]] = frozenset()
    static: bool = False
    compact: bool = False
    aliased: bool = False
    hidden: frozenset[str] = frozenset()
    passed: tuple[tuple[int, int], ...] = ()  # As (position, operand).

    @property
    def size(self) -> tuple[int, bool, int, bool]:
        """Smaller is simpler."""
        return len(self.keep), not self.static, -len(self.hidden), not self.compact

    def only(self, positions: Iterable[int]) -> Cut:
        return replace(self, keep=frozenset(positions))


class Cutter:
    """`reads[i]` and `results[i]` are what node i read and gave in one run of `program`."""

    def __init__(self, program: Program, reads: Sequence[Sequence[Any]], results: Sequence[Sequence[Any]]) -> None:
        self.program = program
        self.nodes = program.nodes
        self.whole = Cut(frozenset(range(len(self.nodes))))
        self.dependencies = Dependencies(program.entry)
        self.reads, self.results = reads, results
        random = [position for position, node in enumerate(self.nodes) if node.unstable]
        self._varying = self.dependencies.tainted_from((value.name for value in program.entry.inputs), random)
        self._outputs = {value.name for value in program.entry.outputs}
        self._used = self._outputs | {value.name for node in self.nodes for value in node.reads}

    def positions(self, cut: Cut) -> list[int]:
        """Where the nodes of the cut's program are from."""
        return sorted(cut.keep)

    def shows(self, position: int) -> bool:
        """Not so for a node that only works out sizes or asserts, which a compiler would throw away."""
        node = self.nodes[position]
        return bool(node.writes) or any(isinstance(value.type, TensorType) for value in node.outputs)

    def closed(self, cut: Cut) -> Cut:
        """`cut` with the nodes that it cannot do without."""
        while needed := {position for position, _ in self._needs(cut)}:
            cut = cut.only(cut.keep | needed)
        if any(position in cut.keep for position, _ in cut.bypassed):
            cut = replace(cut, bypassed=frozenset(each for each in cut.bypassed if each[0] not in cut.keep))
        return cut

    def without(self, cut: Cut, banned: Collection[int]) -> Cut:
        """`cut` less the `banned` nodes and those that need them."""
        gone = set(banned)
        while True:
            cut = cut.only(cut.keep - gone)
            needs = list(self._needs(cut))
            if not needs:
                return cut
            gone.update(user for position, users in needs if position in gone for user in users)
            cut = cut.only(cut.keep | {position for position, _ in needs})

    def apply(self, cut: Cut, watched: Collection[str]) -> Program:
        """The program for a closed cut. A write to one of the `watched` inputs is a result in itself.

        So is a plain number among the original's outputs, if that is `watched`.
        """
        if cut == self.whole:
            return self.program
        fed: dict[str, tuple[Value, Any, int]] = {}
        scope = {ABSENT.name: ABSENT}
        memories: dict[str, np.ndarray] = {}
        nodes = []
        is_resized = any(isinstance(self.nodes[position].outputs[0].type, ScalarType) for position, _ in cut.bypassed)

        def feed(value: Value, position: int, operand: int) -> Value:
            if value.name not in scope:
                content = self.reads[position][operand]
                if cut.aliased and isinstance(content, np.ndarray):  # Each write moved the storage; take one moment's.
                    memory = memories.setdefault(self.dependencies.base(value.name), storage.storage(content))
                    if memory.nbytes == storage.root(content).nbytes:
                        content = storage.relocate(content, memory)
                scope[value.name] = self._fed(value, content, position, cut)
                fed[value.name] = scope[value.name], content, position
            return scope[value.name]

        for position in self.positions(cut):
            node = self.nodes[position]
            reads = [feed(*source) for source in self._sources(cut, position)]
            outputs = tuple(map(_fixed, node.outputs, self.results[position])) if cut.static else node.outputs
            outputs = tuple(map(_unnamed, outputs)) if is_resized else outputs
            scope.update((value.name, value) for value in outputs)
            nodes.append(replace(node, inputs=tuple(reads[: len(node.inputs)]), outputs=outputs))
        passed = tuple(feed(self.nodes[position].reads[operand], position, operand) for position, operand in cut.passed)

        body = replace(self.program.entry, inputs=(), nodes=tuple(nodes), outputs=())
        inputs, constants = self._divide(fed, body, cut)
        body = replace(body, inputs=tuple(fed[name][0] for name in inputs))
        outputs = passed or self._results(body, cut, watched)
        fixed = self.program.constants
        literals = [value for value in self.program.entry.outputs if value.name in watched and value.name in fixed]
        constants.update((value.name, fixed[value.name]) for value in literals)
        return replace(
            self.program,
            entry=replace(body, outputs=(*outputs, *literals)),
            constants=constants,
            _args=tuple(inputs.values()),
            _native={},
        )

    def hoist(self, position: int, region: Function) -> Program | None:
        """A region as a program of its own, on the values of its first execution. It takes the node's last operands."""
        node = self.nodes[position]
        first = len(node.inputs) - len(region.inputs)
        if first < 0:
            return None
        given = {value.name: (value, content) for value, content in zip(node.reads, self.reads[position], strict=True)}
        sources = [given[value.name] for value in (*node.inputs[first:], *region.captures) if value.name in given]
        inputs, constants = {}, dict(self.program.constants)
        captured = [value for value in region.captures if value.name in given]
        for inner, (outer, content) in zip((*region.inputs, *captured), sources, strict=True):
            if isinstance(inner.type, TensorType) and not (
                isinstance(content, np.ndarray) and inner.type.admits(content.shape)
            ):
                return None
            if self._varies(outer, position):
                inputs[inner] = content
            else:
                constants[inner.name] = content
        entry = replace(region, name=self.program.entry.name, inputs=tuple(inputs))
        constants = {value.name: constants[value.name] for value in entry.captures}
        return replace(self.program, entry=entry, constants=constants, _args=tuple(inputs.values()), _native={})

    def _varies(self, value: Value, position: int) -> bool:
        """Whether what the node at `position` reads from `value` depends on the program's inputs."""
        return self._varying.get(self.dependencies.base(value.name), position) < position

    def _fed(self, value: Value, content: Any, position: int, cut: Cut) -> Value:
        is_fixed = (cut.static or not self._varies(value, position)) and not is_bounded(value)
        return Value(value.name, type_of(content)) if is_fixed else value

    def _sources(self, cut: Cut, position: int) -> Iterator[tuple[Value, int, int]]:
        """For each value that a node reads, the value that stands for it in `cut`, and a place that read that one."""
        bypassed = dict(cut.bypassed)
        producers = self.program.entry.producers
        for operand, value in enumerate(self.nodes[position].reads):
            source = value, position, operand
            while operand < len(self.nodes[position].inputs) and (skipped := producers.get(source[0].name)) in bypassed:
                assert skipped is not None
                if skipped in cut.keep:
                    break
                source = self.nodes[skipped].inputs[bypassed[skipped]], skipped, bypassed[skipped]
            yield source

    def _needs(self, cut: Cut) -> Iterator[tuple[int, Collection[int]]]:
        """Nodes that must join the cut, each with the nodes that need it.

        A size is computed and never fed in, so that it stays tied to its dynamic dimension. And a storage that is
        written enters through one value only: fed in separately, its views would no longer see the write.
        """
        producers, base = self.program.entry.producers, self.dependencies.base
        entries: dict[str, set[int]] = defaultdict(set)
        for position in cut.keep:
            for value, *_ in self._sources(cut, position):
                producer = producers.get(value.name, -1)
                if producer in cut.keep:
                    continue
                if isinstance(value.type, ScalarType) and producer >= 0 and not cut.static:
                    yield producer, (position,)
                entries[base(value.name)].add(producer)
        for name, writers in self.dependencies.writers.items():
            if not cut.aliased and (kept := cut.keep.intersection(writers)):
                roots = entries[name] | ({producers[name]} if producers.get(name) in cut.keep else set())
                if len(roots) > 1 and max(roots) not in cut.keep:
                    yield max(roots), kept

    def _divide(self, fed: dict[str, tuple[Value, Any, int]], body: Function, cut: Cut) -> tuple[dict, dict]:
        """What depends on the inputs becomes an input, and a constant stays one."""
        written, producers = Dependencies(body).writers, self.program.entry.producers
        order = {value.name: index for index, value in enumerate(self.program.entry.inputs)}
        inputs: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        for name in sorted(fed, key=lambda name: order.get(name, len(order))):
            value, content, position = fed[name]
            if isinstance(content, tuple) and isinstance(value.type, TupleType):
                is_input = self._varies(value, position)
            elif not isinstance(content, np.ndarray):
                is_input = name in order and not cut.static
            else:
                content = content.copy() if cut.compact and not storage.is_plain(content) else content
                # A scratch tensor that the program fills is no constant, however it was made.
                is_scratch = name in written and self.dependencies.base(name) in producers
                is_input = is_scratch or (name not in self.program.constants and self._varies(value, position))
            (inputs if is_input else constants)[name] = content
        return inputs, constants

    def _results(self, body: Function, cut: Cut, watched: Collection[str]) -> tuple[Value, ...]:
        """The original's outputs, and what would otherwise go unseen. Nothing more: watching a value changes fusion."""
        dependencies = Dependencies(body)
        seen = {value.name for value in body.inputs if value.name in watched}  # Storages that are read further on.
        writes_input = not seen.isdisjoint(dependencies.writers)
        consumed: set[str] = set()
        results, unused = [], []
        for node in reversed(body.nodes):
            tensors = [v for v in node.outputs if isinstance(v.type, TensorType | TupleType) or v.name in watched]
            for value in reversed(tensors):
                is_write = any(
                    node.outputs[result] is value and operand in node.writes for result, operand in node.aliases
                )
                if value.name in cut.hidden:
                    continue
                if value.name in self._outputs:
                    results.append(value)
                elif value.name in consumed or (is_write and dependencies.base(value.name) in seen):
                    continue
                elif is_write or value.name in self._used:
                    results.append(value)
                else:
                    unused.append(value)
                    continue
                seen.add(dependencies.base(value.name))
            if tensors or node.writes:
                consumed.update(value.name for value in node.reads)
                if not node.is_view:
                    seen.update(dependencies.base(value.name) for value in node.reads)
        return tuple(reversed(results if results or writes_input else unused))


def is_bounded(value: Value) -> bool:
    """XLA's `<=4` is part of what an op means: a tensor of its run-time size is no substitute."""
    sizes = value.type.shape if isinstance(value.type, TensorType) else ()
    return any(isinstance(size, Dim) and size.symbol == "?" and size.upper is not None for size in sizes)


def _unnamed(value: Value) -> Value:
    """Once a step of some size's arithmetic is skipped, the formulas for dynamic sizes no longer hold."""
    if not isinstance(value.type, TensorType):
        return value
    shape = tuple(Dim(hint=size.hint) if isinstance(size, Dim) else size for size in value.type.shape)
    return Value(value.name, replace(value.type, shape=shape))


def _fixed(value: Value, content: Any) -> Value:
    """With the recorded sizes, unless one of them depends on data."""
    if isinstance(value.type, TensorType) and all(
        size.hint is not None for size in value.type.shape if isinstance(size, Dim)
    ):
        return Value(value.name, replace(value.type, shape=content.shape))
    return value
