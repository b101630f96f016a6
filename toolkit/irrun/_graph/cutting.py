"""Cut a smaller, valid program out of a larger one, feeding it the values that a run of the larger one recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from . import roles, storage
from .analysis import Dependencies
from .model import ABSENT, Function, Node, Value
from .program import Program, derive, format_of
from .types import Dim, ScalarType, TensorType, UnrankedType, type_of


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
    """Makes the program for a cut. `reads[i]` and `results[i]` are what node i read and gave in one run of `program`.

    A cut names only ops. The constant nodes and the plumbing that they need come along, as the user wrote them.
    `unknown` are the positions of nodes whose recorded results are made up: those are never taken for constants.
    """

    def __init__(
        self,
        program: Program,
        reads: Sequence[Sequence[Any]],
        results: Sequence[Sequence[Any]],
        unknown: Collection[int] = (),
    ) -> None:
        entry = program.entry
        self.program, self.format, self.nodes = program, format_of(program), entry.nodes
        self.reads, self.results = reads, results
        self.dependencies = Dependencies(entry)
        self._plumbing = {position for position, node in enumerate(self.nodes) if roles.is_plumbing(node)}
        self.whole = Cut(frozenset(range(len(self.nodes))) - self._plumbing)
        # A compiler knows the size of a static tensor, whatever it holds.
        known = tuple(replace(node, inputs=node.inputs[1:]) if _asks_static_size(node) else node for node in self.nodes)
        sources = {*unknown, *(position for position, node in enumerate(self.nodes) if node.unstable)}
        names = (value.name for value in entry.inputs)
        self._varying = Dependencies(replace(entry, nodes=known)).tainted_from(names, sources)
        self._unknown = self.dependencies.tainted_from(positions=unknown)
        self._outputs = {value.name for value in entry.outputs}
        self._used = self._outputs | {value.name for node in self.nodes for value in node.reads}
        for node in reversed(self.nodes):
            if roles.is_packer(node) and any(value.name in self._outputs for value in node.outputs):
                self._outputs.update(value.name for value in node.inputs)
        self._can_hold: dict[tuple[str, bool], bool] = {}  # Asking takes the content, which may be on disk.

    def varies(self, value: Value, position: int) -> bool:
        """Whether what the node at `position` reads from `value` depends on the program's inputs."""
        return self._varying.get(self.dependencies.base(value.name), position) < position

    def positions(self, cut: Cut) -> list[int]:
        """Where the nodes of the cut's program are from: those kept, and their constants and plumbing."""
        if cut == self.whole:
            return list(range(len(self.nodes)))
        producers = self.program.entry.producers
        passed = (producers.get(self.nodes[position].reads[operand].name, -1) for position, operand in cut.passed)
        roots = cut.keep | {p for p in passed if p >= 0 and self.nodes[p].role == "constant"}
        roots |= {p for p in self._unpacked_outputs if self._is_linked(cut, p)}
        return sorted({each for position in roots for each in self._with_plumbing(cut, position)})

    def shows(self, position: int, watched: Collection[str] = ()) -> bool:
        """Whether a node has a result or an effect. A compiler throws away one that only works out sizes or asserts."""
        node = self.nodes[position]
        if node.writes or any(self._is_result(value, watched) for value in node.outputs):
            return True
        return not self.format.is_module and all(each is None for each in self.results[position])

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

    def apply(self, cut: Cut, watched: Collection[str] = ()) -> Program:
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
                scope[value.name] = self._as_fed(value, content, position, cut)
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
        inputs, constants = self._inputs_and_constants(fed, body, cut)
        body = replace(body, inputs=tuple(fed[name][0] for name in inputs))
        outputs = passed or self._results(body, cut, watched)
        fixed = self.program.constants
        literals = [value for value in self.program.entry.outputs if value.name in watched and value.name in fixed]
        constants.update((value.name, fixed[value.name]) for value in literals)
        entry = replace(body, outputs=(*outputs, *literals))
        return derive(self.program, entry=entry, constants=constants, args=inputs.values())

    def providing(self, position: int, values: Iterable[Value]) -> Program:
        """The smallest cut that returns those of `values` which the node at `position` reads."""
        contents = dict(zip(self.nodes[position].reads, self.reads[position], strict=True))
        reader = Node("", "", tuple(value for value in values if value in contents))
        count = position if reader.inputs else 0
        cutter = copy(self)  # In which the node reads only those, gives nothing, and is the last.
        cutter.nodes = (*self.nodes[:count], reader)
        cutter.reads = [*self.reads[:count], [contents[value] for value in reader.inputs]]
        cutter.whole, cutter._unpacked_outputs = Cut(frozenset()), []
        cut = cutter.apply(cutter.closed(Cut(frozenset({count}))))
        return derive(cut, entry=replace(cut.entry, nodes=cut.nodes[:-1], outputs=cut.nodes[-1].inputs))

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

    @cached_property
    def _unpacked_outputs(self) -> list[int]:
        unpackers = (position for position in sorted(self._plumbing) if roles.is_unpacker(self.nodes[position]))
        return [p for p in unpackers if any(value.name in self._outputs for value in self.nodes[p].outputs)]

    def _with_plumbing(self, cut: Cut, position: int) -> set[int]:
        """The position, and those of the constants and the plumbing that its node reads through."""
        producers = self.program.entry.producers
        found, pending = {position}, [position]
        while pending and self._plumbing:
            for value, reader, operand in self._sources(cut, pending.pop()):
                producer = producers.get(value.name, -1)
                if producer in found or producer not in self._plumbing:
                    continue
                is_spare = roles.is_unpacker(self.nodes[producer]) and self._can_feed(cut, value, reader, operand)
                if not is_spare or self._is_linked(cut, producer):
                    found.add(producer)
                    pending.append(producer)
        return found

    def _is_linked(self, cut: Cut, position: int) -> bool:
        """Whether plumbing alone leads here from an op of the cut."""
        producers = self.program.entry.producers
        pending, seen = {position}, set[int]()
        while pending and pending.isdisjoint(cut.keep):
            seen |= pending
            plumbing = (self.nodes[each] for each in pending & self._plumbing)
            pending = {producers[v.name] for node in plumbing for v in node.inputs if v.name in producers} - seen
        return bool(pending)

    def _needs(self, cut: Cut) -> Iterator[tuple[int, Collection[int]]]:
        """Nodes that must join the cut, each with the nodes that need it.

        What cannot be fed in is computed: so a size stays tied to its dynamic dimension. And a storage that is written
        enters through one value only: fed in separately, its views would no longer see the write.
        """
        producers, base = self.program.entry.producers, self.dependencies.base
        entries: dict[str, set[int]] = defaultdict(set)
        for position in cut.keep:
            group = self._with_plumbing(cut, position)
            for value, reader, operand in (source for each in group for source in self._sources(cut, each)):
                producer = producers.get(value.name, -1)
                if producer in cut.keep or producer in group:
                    continue
                if producer >= 0 and not self._can_feed(cut, value, reader, operand):
                    yield producer, (position,)
                entries[base(value.name)].add(producer)
        if cut.aliased or not self.format.has_strides:
            return
        for name, writers in self.dependencies.writers.items():
            if kept := cut.keep.intersection(writers):
                roots = entries[name] | ({producers[name]} if producers.get(name) in cut.keep else set())
                if len(roots) > 1 and max(roots) not in cut.keep:
                    yield max(roots), kept

    def _is_constant(self, cut: Cut, value: Value, position: int) -> bool:
        return not self.varies(value, position) or (cut.static and isinstance(value.type, ScalarType))

    def _can_feed(self, cut: Cut, value: Value, position: int, operand: int) -> bool:
        """Whether what a node reads can come from outside the cut, and still be an input or a constant as before."""
        if not self.format.declares_types and isinstance(value.type, UnrankedType) and value.name in self._unknown:
            return False  # An input must have a type, and a guessed one could be a failure of our own making.
        key = value.name, self._is_constant(cut, value, position)
        if key not in self._can_hold:
            self._can_hold[key] = self.format.can_hold(value, self.reads[position][operand], constant=key[1])
        return self._can_hold[key] and not is_bounded(value)

    def _as_fed(self, value: Value, content: Any, position: int, cut: Cut) -> Value:
        """The value with the type that it has as an input or a constant of the cut."""
        if not isinstance(content, np.ndarray) or is_bounded(value):
            return value
        # What has no declared type is as static as the inputs are.
        is_inferable = not self.format.declares_types and isinstance(value.type, UnrankedType) and self._is_static
        if self.varies(value, position) and not (is_inferable or cut.static):
            return value
        if isinstance(value.type, TensorType) and not self.format.has_strides:  # Its layout is part of its type.
            return Value(value.name, replace(value.type, shape=content.shape))
        return Value(value.name, type_of(content))

    @cached_property
    def _is_static(self) -> bool:
        return all(map(_has_static_shape, self.program.entry.inputs))

    def _inputs_and_constants(
        self, fed: dict[str, tuple[Value, Any, int]], body: Function, cut: Cut
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The contents of what is fed in, by name. What depends on the inputs is an input; a constant stays one."""
        written, producers = Dependencies(body).writers, self.program.entry.producers
        order = {value.name: index for index, value in enumerate(self.program.entry.inputs)}
        inputs: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        for name in sorted(fed, key=lambda name: order.get(name, len(order))):
            value, content, position = fed[name]
            is_input = name not in self.program.constants and not self._is_constant(cut, value, position)
            if isinstance(content, np.ndarray):
                content = content.copy() if cut.compact and not storage.is_plain(content) else content
                # A scratch tensor that the program fills is no constant, however it was made.
                is_input |= name in written and self.dependencies.base(name) in producers
            (inputs if is_input else constants)[name] = content
        return inputs, constants

    def _results(self, body: Function, cut: Cut, watched: Collection[str]) -> tuple[Value, ...]:
        """The original's outputs, and what would otherwise go unseen. Nothing more: watching a value changes fusion.

        What the original never reads is left dead in a module, as tracing would find it, unless there is nothing else.
        """
        dependencies, is_module = Dependencies(body), self.format.is_module
        seen = {value.name for value in body.inputs if value.name in watched}  # Storages that are read further on.
        writes_input = not seen.isdisjoint(dependencies.writers)
        consumed: set[str] = set()
        results: list[Value] = []
        unread: list[Value] = []
        for node in reversed(body.nodes):
            is_read = any(value.name in consumed for value in node.outputs)
            shown = [value for value in reversed(node.outputs) if self._is_result(value, watched)]
            written = {node.outputs[result].name for result, operand in node.aliases if operand in node.writes}
            wanted, dead = [], []
            for value in shown if roles.is_unpacker(node) or not roles.is_plumbing(node) else ():
                name = value.name
                is_seen = name in consumed or (name in written and dependencies.base(name) in seen)
                if name in cut.hidden or (is_seen and name not in self._outputs):
                    continue
                if name in self._outputs or name in self._used or name in written:
                    wanted.append(value)
                    seen.add(dependencies.base(name))
                else:
                    dead.append(value)
            if is_module:
                unread += dead
            elif not (wanted or is_read or roles.is_plumbing(node)):
                wanted = dead
            results += wanted
            if wanted or node.writes or (shown if is_module else is_read):
                consumed.update(value.name for value in node.reads)
                if not node.is_view:
                    seen.update(dependencies.base(value.name) for value in node.reads)
        return tuple(reversed(results if results or writes_input else unread))

    def _is_result(self, value: Value, watched: Collection[str]) -> bool:
        """Whether a cut can return what a node gives. Only some backends give a module's plain numbers."""
        position = self.program.entry.producers[value.name]
        names = [each.name for each in self.nodes[position].outputs]
        content = self.results[position][names.index(value.name)]
        if value.name in watched or self.format.can_hold(value, content, constant=False):
            return True
        is_output = value.name in self._outputs and isinstance(content, np.ndarray | int | float)
        return is_output and not self.format.is_module


def is_bounded(value: Value) -> bool:
    """XLA's `<=4` is part of what an op means: a tensor of its run-time size is no substitute."""
    sizes = value.type.shape if isinstance(value.type, TensorType) else ()
    return any(isinstance(size, Dim) and size.symbol == "?" and size.upper is not None for size in sizes)


def _has_static_shape(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.is_dynamic


def _asks_static_size(node: Node) -> bool:
    return roles.asks_size(node) and _has_static_shape(node.inputs[0])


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
