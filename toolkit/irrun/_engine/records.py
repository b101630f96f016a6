"""How much is remembered of a run, its calls and its loops, which may be far more than fits in memory."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._graph.model import Node
from .._graph.program import Program
from .evaluator import Path, Step
from .store import Store, arrays_in

WINDOW_BYTES = 1 << 30


class Keeper:
    """Moves the values of one run's steps to a store, where they may become `Stored`."""

    def __init__(self, store: Store, program: Program, args: Sequence[Any]) -> None:
        self._store, self._constants = store, program.constants
        store.exempt(args)

    def __call__(self, step: Step) -> Step:
        store, inputs, outputs = self._store, step.inputs, step.outputs
        if not store.holds(inputs):
            read = zip(step.node.reads, inputs, strict=True)
            store.exempt([content for value, content in read if value.name in self._constants])
            inputs = store.put(inputs)
        if step.node.role == "constant":
            store.exempt(outputs)
        if not store.holds(outputs):
            outputs = store.put(outputs)
        is_same = inputs is step.inputs and outputs is step.outputs
        return step if is_same else replace(step, inputs=inputs, outputs=outputs)


class Latest:
    """Remembers the last execution of each inner node."""

    def __init__(self) -> None:
        self._steps: dict[Node, Step] = {}

    def keep(self, step: Step) -> None:
        earlier = self._steps.pop(step.node, None)
        is_notable = earlier and earlier.how in ("delegated", "host") and step.how != "delegated"
        self._steps[step.node] = replace(step, how=earlier.how) if is_notable and earlier else step

    def attached_to(self, step: Step) -> Step:
        """`step`, with all that was kept since the last call as its children, however deep it lay."""
        if not self._steps:
            return step
        inner, self._steps = tuple(self._steps.values()), {}
        return replace(step, children=inner)


class Window:
    """Remembers every inner step, but the values only of those nearest to `centre`, or without one of the first."""

    def __init__(self, centre: Path | None = None) -> None:
        self._centre = centre
        self._steps: OrderedDict[Path, tuple[Step, int]] = OrderedDict()
        self._bytes = 0

    def keep(self, step: Step) -> Step:
        if step.path not in self._steps and (self._centre is not None or self._bytes < WINDOW_BYTES):
            while self._centre is not None and self._bytes > WINDOW_BYTES // 2:
                self._bytes -= self._steps.popitem(last=False)[1][1]
            size = sum(array.nbytes for array in arrays_in(step.outputs))
            self._steps[step.path] = step, size
            self._bytes += size
        if step.path == self._centre:
            self._centre = None
        return replace(step, inputs=(), outputs=())

    def recall(self, path: Path) -> Step | None:
        """The step with its values, if they were kept."""
        return self._steps[path][0] if path in self._steps else None
