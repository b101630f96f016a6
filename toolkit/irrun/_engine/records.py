"""How much is remembered of a run, its calls and its loops, which may be far more than fits in memory."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._graph.model import Node
from .._graph.program import Program
from .evaluator import Path, Step
from .store import Store, Stored, restored, size_of
from .versions import Version

WINDOW_BYTES = 1 << 30
_FEW_WRITERS = 4


class Keeper:
    """Moves the values of one run's steps to a store, where they may become `Stored`.

    `only_latest` is for a caller that drops a node's step when the node runs again.
    """

    def __init__(self, store: Store, program: Program, args: Sequence[Any], only_latest: bool = False) -> None:
        self._store, self._constants, self._only_latest = store, program.constants, only_latest
        self._writers: dict[Node, set[Node]] = {}  # For each that has made a version, all that made one of that size.
        self._writers_by_size: dict[int, set[Node]] = defaultdict(set)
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
            # A loop that leaves only a few copies behind is spared the search for what each iteration has changed.
            is_replaced = 0 < len(self._writers.get(step.node, ())) <= _FEW_WRITERS
            outputs = store.put(outputs, () if is_replaced else step.inputs)
            if self._only_latest and len(step.path) > 1:
                self._note_writer(step, outputs)
        is_same = inputs is step.inputs and outputs is step.outputs
        return step if is_same else replace(step, inputs=inputs, outputs=outputs)

    def _note_writer(self, step: Step, outputs: Sequence[Any]) -> None:
        if step.node.regions or step.node.is_view:
            return
        for each in outputs:
            if isinstance(each, Stored) and isinstance(each.block, Version):
                self._writers[step.node] = self._writers_by_size[each.block.size]
                self._writers[step.node].add(step.node)


def restored_step(step: Step) -> Step:
    """A step that a `Keeper` gave, with its tensors."""
    inputs, outputs = restored((step.inputs, step.outputs))
    return step if inputs is step.inputs and outputs is step.outputs else replace(step, inputs=inputs, outputs=outputs)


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

    def __init__(self, keeper: Callable[[Step], Step], centre: Path | None = None) -> None:
        self._centre, self._keeper = centre, keeper
        self._steps: OrderedDict[Path, tuple[Step, int]] = OrderedDict()
        self._bytes = 0

    def keep(self, step: Step) -> Step:
        if step.path not in self._steps and (self._centre is not None or self._bytes < WINDOW_BYTES):
            while self._centre is not None and self._bytes > WINDOW_BYTES // 2:
                self._bytes -= self._steps.popitem(last=False)[1][1]
            kept = self._keeper(step)
            size = size_of(kept.outputs)
            self._steps[step.path] = kept, size
            self._bytes += size
        if step.path == self._centre:
            self._centre = None
        return replace(step, inputs=(), outputs=())

    def recall(self, path: Path) -> Step | None:
        """The step with its values, if they were kept."""
        return restored_step(self._steps[path][0]) if path in self._steps else None
