"""Walk a function node by node. An `Executor` computes each node; this module owns values, writes and regions.

No array is ever changed once it has been handed out. Before a node writes, the storage is copied and every live view
of it moves to the copy. So a recorded step keeps the values that it saw, and the caller's tensors stay as they were.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from .._dialects.executor import Check, Context, Executor, How, Path
from .._dialects.shards import DEVICES
from .._graph import storage
from .._graph.copies import copies_for_write
from .._graph.model import ABSENT, Function, Node, Origin
from .._graph.program import Program
from .._graph.storage import NeedsHost, Tensor
from .._support.cancel import checkpoint
from .._support.errors import IrrunError, RunError, summarize
from .lockstep import on_each_device


@dataclass(slots=True, eq=False)  # Never changed, but not frozen: that would add a tenth to the time of a small op.
class Step:
    """One execution of a node. `path` is its position, then the position among its parent's `children`, and so on.

    `checks` are the verdicts that it gave, inner ones included. One that failed is not `finished`, and has no outputs.
    """

    node: Node
    path: Path
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    how: How
    seconds: float
    children: tuple[Step, ...] = ()
    checks: tuple[Check, ...] = ()
    finished: bool = True

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def origin(self) -> Origin:
        return self.node.origin

    @property
    def delegated(self) -> bool:
        return self.how == "delegated" or any(child.delegated for child in self.children)

    def walk(self) -> Iterator[Step]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True, slots=True)
class InPlace:
    """An edit that is written into the value's storage, so that the value stays tied to its views."""

    content: np.ndarray


class Frame:
    """The live values of one function."""

    def __init__(self, values: Mapping[str, Any], tracks_storage: bool) -> None:
        self.values: dict[str, Any] = {ABSENT.name: None}
        self._views: dict[int, set[str]] | None = defaultdict(set) if tracks_storage else None
        for name, value in values.items():
            self.bind(name, value)

    def bind(self, name: str, value: Any) -> None:
        if name in self.values:
            self.release(name)
        self.values[name] = value
        if self._views is not None and isinstance(value, Tensor):
            self._views[id(storage.root(value))].add(name)

    def release(self, name: str) -> None:
        value = self.values.pop(name, None)
        if self._views is not None and isinstance(value, Tensor):
            self._views[id(storage.root(value))].discard(name)

    def edit(self, name: str, value: Any) -> None:
        if isinstance(value, InPlace):
            self.prepare_write(name)
            self.values[name][...] = value.content
        else:
            self.bind(name, value)

    def prepare_write(self, name: str, node: Node | None = None) -> None:
        assert self._views is not None
        names = list(self._views[id(storage.root(self.values[name]))])
        copies = copies_for_write([self.values[each] for each in names], self.values[name], node)
        for each, copy in zip(names, copies, strict=True):
            self.bind(each, copy)


@dataclass
class Evaluator:
    """`edits` replaces values just before the step at a path, `overrides` just after.

    `record` keeps inner steps as `children`; as a function, it gives what to keep of each, if anything. After a
    `RunError`, `unfinished` is the step that failed, and its last child the one that failed inside it.
    """

    program: Program
    executor: Executor
    record: bool | Callable[[Step], Step | None] = True
    edits: Mapping[Path, Mapping[str, Any]] = field(default_factory=dict)
    overrides: Mapping[Path, Mapping[str, Any]] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list, init=False)
    final_inputs: list[Any] = field(default_factory=list, init=False)
    checks: list[Check] = field(default_factory=list, init=False)
    probes: dict[str, list[Any]] = field(default_factory=dict, init=False)
    unfinished: Step | None = field(default=None, init=False)
    frame: Frame = field(init=False)  # The entry function's, between steps; or after `rerun`, that step's.

    def steps(self, args: Sequence[Any]) -> Iterator[Step]:
        """Run the entry function lazily. Once exhausted, `outputs` and `final_inputs` hold the results."""
        entry = self.program.entry
        frame = self.frame = self._frame(entry, args, self.program.constants)
        yield from self._steps(entry, frame, (), itertools.count())
        self.outputs = [frame.values[value.name] for value in entry.outputs]
        self.final_inputs = [frame.values[value.name] for value in entry.inputs]

    def run(self, args: Sequence[Any]) -> list[Any]:
        for _ in self.steps(args):
            pass
        return self.outputs

    def rerun(self, step: Step) -> Step:
        """Execute a step's node again, on the inputs that the step recorded."""
        values = {**self.program.constants} if step.node.regions else {}
        values.update(zip((value.name for value in step.node.reads), step.inputs, strict=True))
        self.frame = Frame(values, bool(step.node.writes))
        return self._step(step.node, self.frame, step.path)

    def _frame(self, function: Function, args: Sequence[Any], outer: Mapping[str, Any]) -> Frame:
        values = {value.name: outer[value.name] for value in function.captures}
        values.update(zip((value.name for value in function.inputs), args, strict=True))
        return Frame(values, any(node.writes for node in function.nodes))

    def _steps(self, function: Function, frame: Frame, parent: Path, positions: Iterator[int]) -> Iterator[Step]:
        for node, dead in zip(function.nodes, _dead_after(function), strict=True):
            yield self._step(node, frame, (*parent, next(positions)))
            for name in dead:
                frame.release(name)

    def _step(self, node: Node, frame: Frame, path: Path) -> Step:
        checkpoint()
        if path in self.edits:
            for name, value in self.edits[path].items():
                frame.edit(name, value)
        inputs = operands = tuple([frame.values[value.name] for value in node.reads])
        if node.writes:
            for index in node.writes:
                frame.prepare_write(node.inputs[index].name, node)
            operands = tuple(frame.values[value.name] for value in node.inputs)
        children: list[Step] = []
        regions = self._regions(node, frame, path, children) if node.regions else ()
        checked, started = len(self.checks), time.perf_counter()
        try:
            context = Context(regions, self.program.constants, path, Evaluator, frame.values, self.checks, self.probes)
            if (devices := DEVICES.get()) is None:
                results, how = self.executor(node, operands[: len(node.inputs)], context)
            else:
                results, how = on_each_device(devices, self.executor, node, operands[: len(node.inputs)], context)
        except Exception as error:
            if self.unfinished and self.unfinished.path == (*path, len(children)):
                children.append(self.unfinished)
            self.unfinished = Step(node, path, inputs, (), "kernel", 0, tuple(children), finished=False)
            if isinstance(error, RunError | NeedsHost):
                raise
            cause = str(error) if isinstance(error, IrrunError) else summarize(error)
            raise RunError(f"{self.executor.name} cannot run {node.describe()}\n{cause}") from error
        seconds = time.perf_counter() - started
        for value, result in zip(node.outputs, results, strict=True):
            frame.bind(value.name, result)
        if path in self.overrides:
            for name, value in self.overrides[path].items():
                frame.edit(name, value)
            results = [frame.values[value.name] for value in node.outputs]
        return Step(node, path, inputs, tuple(results), how, seconds, tuple(children), tuple(self.checks[checked:]))

    def _regions(self, node: Node, frame: Frame, path: Path, children: list[Step]) -> tuple[Callable[..., Any], ...]:
        positions = itertools.count()
        return tuple(self._region(region, frame, path, positions, children) for region in node.regions)

    def _region(
        self, region: Function, outer: Frame, path: Path, positions: Iterator[int], children: list[Step]
    ) -> Callable[..., list[Any]]:
        def call(*args: Any) -> list[Any]:
            frame = self._frame(region, args, outer.values)
            for step in self._steps(region, frame, path, positions):
                if kept := (self.record(step) if callable(self.record) else step if self.record else None):
                    children.append(kept)
            return [frame.values[value.name] for value in region.outputs]

        return call


@lru_cache(maxsize=256)
def _dead_after(function: Function) -> list[list[str]]:
    """For each node, the values that nothing needs after it."""
    last = {}
    for position, node in enumerate(function.nodes):
        for value in (*node.reads, *node.outputs):
            last[value.name] = position
    for value in (ABSENT, *function.inputs, *function.outputs):
        last.pop(value.name, None)
    dead: list[list[str]] = [[] for _ in function.nodes]
    for name, position in last.items():
        dead[position].append(name)
    return dead
