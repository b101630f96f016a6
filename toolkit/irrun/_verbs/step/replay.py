"""One run as a stepper sees it: executed only as far as it is asked about, and remembered from then on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..._engine.devices.placement import resident, step_on_host, to_host
from ..._engine.evaluator import Evaluator, Path, Step
from ..._engine.executors import engine_for
from ..._engine.places import Iterations
from ..._engine.records import Keeper, Window, restored_step
from ..._engine.store import Store
from ..._graph.program import Program, arguments_of, derive
from ..._support.cancel import checkpoint
from ..._support.errors import RunError

Changes = Mapping[Path, Mapping[str, Any]]


class Replay:
    """`edits` and `overrides` are the evaluator's.

    Once an op has failed, `failure` says why, and the last of `steps` is that op or holds it.
    """

    def __init__(self, program: Program, edits: Changes, overrides: Changes, centre: Path = ()) -> None:
        self.program, self.edits, self.overrides = program, edits, overrides
        self.steps: list[Step] = []
        self.results: list[Any] = []
        self.failure = ""
        self._window = Window(self._stored, centre if centre[1:] else None)
        self._pending = self._run()
        self._iterations: dict[Path, Iterations] = {}

    @cached_property
    def arguments(self) -> Sequence[Any]:
        return arguments_of(self.program)

    @cached_property
    def _running(self) -> Program:
        return resident(derive(self.program, args=self.arguments))

    @cached_property
    def _keeper(self) -> Keeper:
        return Keeper(Store(math.inf), self._running, arguments_of(self._running))

    def reached(self, path: Path) -> Step | None:
        """The step at `path`, failed or not, running as far as that needs. `with_values` has its values."""
        while len(self.steps) <= path[0]:
            checkpoint()
            try:
                step = next(self._pending, None)
            except BaseException:  # A generator that has raised cannot go on, so a new one has to catch up.
                self._pending = self._run()
                raise
            if step is None:
                break
            if step.path[0] == len(self.steps):
                self.steps.append(self._keeper(step) if step.finished else step)
        found = None
        siblings: Sequence[Step] = self.steps
        for position in path:
            if position >= len(siblings):
                return None
            found = siblings[position]
            siblings = found.children
        return found

    def at(self, path: Path) -> Step | None:
        """As `reached`, but an op that failed by itself, and all that follows it, cannot be stood on."""
        step = self.reached(path)
        beyond = step is None and self.failure and not path[1:]
        if beyond or (step and not step.finished and not step.children):
            raise RunError(self.failure)
        return step

    def with_values(self, path: Path) -> Step | None:
        """They are NumPy arrays, wherever the run is."""
        step = self._recalled(path)
        return step and step_on_host(step)

    def _recalled(self, path: Path) -> Step | None:
        step = self.at(path)
        if step is None or not path[1:] or not step.finished:
            return step and restored_step(step)
        if self._window.recall(path) is None:
            self._window = Window(self._stored, path)
            # The entry op's recorded inputs have its own edits in them already.
            inner = ({at: each for at, each in changes.items() if at[1:]} for changes in (self.edits, self.overrides))
            with contextlib.suppress(RunError):
                evaluator = Evaluator(self._running, engine_for(self._running), self._keep, *inner)
                evaluator.rerun(restored_step(self.steps[path[0]]))
        return self._window.recall(path)

    def iterations(self, holder: Step) -> Iterations:
        if holder.path not in self._iterations:
            self._iterations[holder.path] = Iterations.of(holder)
        return self._iterations[holder.path]

    def fails_within(self, path: Path) -> bool:
        step = self.reached(path[:1])
        return step is not None and not step.finished

    @property
    def failed_step(self) -> Step | None:
        """The op at which the run has stopped, if it has."""
        step = self.steps[-1] if self.failure and self.steps else None
        while step and step.children and not step.children[-1].finished:
            step = step.children[-1]
        return step and step_on_host(step)

    def close(self) -> None:
        """A run that is under way refers to itself, and would keep its tensors until the next garbage collection."""
        self._pending.close()

    def _stored(self, step: Step) -> Step:
        return self._keeper(step)  # It is made only once the run starts.

    def _keep(self, step: Step) -> Step:
        return self._window.keep(step)  # The window is replaced while the run goes on.

    def _run(self) -> Generator[Step, None, None]:
        """The entry function's steps. If one fails, it is the last."""
        evaluator = Evaluator(self._running, engine_for(self._running), self._keep, self.edits, self.overrides)
        try:
            yield from evaluator.steps(arguments_of(self._running))
            self.results = to_host(evaluator.outputs, whole=True)
        except RunError as error:
            if evaluator.unfinished is None:
                raise
            self.failure = str(error)
            yield evaluator.unfinished
