"""A place in a run, and the ways from it to others. The public moves are the stepper's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from ..._engine.evaluator import Path, Step
from ..._engine.places import Directory, Iterations, Level, executions
from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.errors import IrrunError
from .replay import Replay

Method = TypeVar("Method", bound=Callable[..., Any])


class Interrupted(IrrunError):
    """A move was stopped from another thread."""


class _Stop(BaseException):
    """No `Exception`, which the evaluator would take for the failure of an op."""


def move(method: Method) -> Method:
    """It can be interrupted, and a view can follow it."""

    @functools.wraps(method)
    def watched(self: Cursor, *args: Any, **kwargs: Any) -> Any:
        with self._watch():
            if self._moving:
                return method(self, *args, **kwargs)
            self._moving, self._interrupted = True, False
            try:
                return method(self, *args, **kwargs)
            except _Stop:
                raise Interrupted("The run was stopped.") from None
            finally:
                self._moving = False

    return cast("Method", watched)


class Cursor:
    _watch: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext

    def __init__(self, program: Program) -> None:
        self.program = program
        self._directory = Directory(program)
        self._path: Path = (0,)
        self._moved = self._moving = self._interrupted = False
        self._stop: tuple[Any, str] | None = None  # The breakpoint that it stands on, and the reason.
        self._ticks = 0
        self._replay = Replay(program, self._tick, {}, {})

    @property
    def node(self) -> Node | None:
        step = self._replay.at(self._path)
        return step.node if step else None

    def _tick(self) -> None:
        self._ticks += 1
        if self._moving and self._interrupted:
            raise _Stop

    def _go(self, path: Path) -> Node | None:
        self._replay.at(path)
        self._path, self._moved, self._stop = path, True, None
        return self.node

    def _switch_to(self, replay: Replay) -> None:
        if replay is not self._replay:
            self._replay.close()
        self._replay, self._stop = replay, None

    def _previous(self, path: Path) -> Path:
        *parent, position = path
        return (*parent, position - 1) if position else tuple(parent) or (0,)

    def _following(self, path: Path) -> Path:
        *parent, position = path
        if not parent:
            return (min(position + 1, len(self.program.nodes)),)
        return (*parent, position + 1) if self._replay.at((*parent, position + 1)) else self._following(tuple(parent))

    def _deeper(self, path: Path) -> Path:
        step = self._replay.at(path)
        return (*path, 0) if step and step.children else self._following(path)

    def _onward(self, *, from_here: bool) -> Iterator[Step]:
        """Stands on each op in turn, and at last at the end. If an op fails, the user is left on the one before."""
        path = self._path if from_here else self._deeper(self._path)
        while (step := self._replay.at(path)) is not None:
            self._tick()
            self._go(path)
            yield step
            path = self._deeper(path)
        self._go(path)

    def _holders(self, path: Path) -> list[tuple[Step, Iterations, int]]:
        """The steps around that at `path`, outermost first, each with the position of its child on the way there."""
        steps = (self._replay.reached(path[:depth]) for depth in range(1, len(path)))
        return [(step, self._replay.iterations(step), path[len(step.path)]) for step in steps if step]

    def _stack(self, path: Path) -> list[Level]:
        levels = []
        for holder, iterations, position in self._holders(path):
            counts = (iterations.number(position), iterations.count) if iterations.starts else (None, None)
            levels.append(Level(holder.node, self._directory.home(holder.children[position].node).name, *counts))
        return levels

    def _loop(self) -> tuple[Step, Iterations, int] | None:
        """The innermost loop around the current op with the iteration's number, or else that op with 0, if a loop."""
        for holder, iterations, position in reversed(self._holders(self._path)):
            if iterations.starts:
                return holder, iterations, iterations.number(position)
        step = self._replay.at(self._path)
        iterations = self._replay.iterations(step) if step and step.children else Iterations([], 0)
        return (step, iterations, 0) if step and iterations.starts else None

    def _counterpart(self, steps: tuple[Step, ...]) -> Step:
        """Among `steps`, the same op as the current one, or as near as their branches allow."""
        found = steps[0]
        for depth in range(len(found.path), len(self._path) + 1):
            ours = self._replay.reached(self._path[:depth])
            same = next((step for step in steps if ours and step.node is ours.node), None)
            if same is None or not (same.finished or same.children):
                break
            found, steps = same, same.children
        return found

    def _nearest(self, node: Node) -> Step | None:
        """An execution of `node`: in this iteration or call if there is one, else the first."""
        holders = self._directory.holders(node)
        here = self._replay.reached(self._path) if self._path[0] < len(self._replay.steps) else None
        around: list[tuple[Step, ...]] = [(here,)] if here else []
        for holder, iterations, position in reversed(self._holders(self._path)):
            around += [iterations.steps(holder, iterations.number(position))] if iterations.starts else []
            around.append((holder,))
        for steps in around:
            if step := next(executions(node, steps, holders), None):
                return step
        for position in self._directory.positions(holders):
            outer = self._replay.reached((position,)) or self._replay.at((position,))
            if outer and (step := next(executions(node, (outer,), holders), None)):
                return step
        return None

    def _stand_on(self, step: Step) -> Node | None:
        if not step.finished and not step.children and step.path != (0,):
            self._go(self._previous(step.path))  # It cannot be stood on, so stop just short of it.
        return self._go(step.path)
