"""The state of a stepper: its run, its place in that, and its breakpoints. The public moves are `Stepper`'s."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..._engine.evaluator import Path, Step
from ..._engine.places import Directory, Iterations, Level, executions
from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.cancel import Cancelled, Token, checkpoint
from ..._support.errors import IrrunError
from .breakpoints import Breakpoint, Tests
from .editing import changes_with
from .replay import Replay


class Interrupted(IrrunError):
    """What a move raises to its caller once `Stepper.interrupt` has cancelled it."""

    def __init__(self, message: str = "The run was stopped.") -> None:
        super().__init__(message)


class Cursor:
    """A place in a run, and the ways from it to others. Nothing runs until it is asked for.

    `path` is that of the current step, and `hit` the breakpoint that it stands on, with the reason. For a view to
    follow it, every move is made inside `watch()`, and `on_breakpoints` is called whenever those change.
    """

    def __init__(
        self,
        program: Program,
        watch: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
        on_breakpoints: Callable[[], None] = lambda: None,
    ) -> None:
        self.program = program
        self.directory = Directory(program)
        self.replay = Replay(program, {}, {})
        self.path: Path = (0,)
        self.moved = False
        self.breakpoints: tuple[Breakpoint, ...] = ()
        self.tests = Tests(program)
        self.hit: tuple[Breakpoint, str] | None = None
        self.token = Token()  # Of the move in progress, or else of the last.
        self._watch, self._on_breakpoints = watch, on_breakpoints
        self._is_moving = False

    @property
    def node(self) -> Node | None:
        step = self.replay.at(self.path)
        return step.node if step else None

    @contextlib.contextmanager
    def moving(self) -> Iterator[None]:
        """Around a move, so that `token` can stop it. A move within a move is part of that."""
        if self._is_moving:
            yield
            return
        self._is_moving, self.token = True, Token()
        try:
            with self.token.active():
                yield
        except Cancelled as cancelled:
            if cancelled.token is not self.token:
                raise
            raise Interrupted from None
        finally:
            self._is_moving = False

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """`moving`, for a move that a view should follow."""
        with self._watch(), self.moving():
            yield

    def set_breakpoints(self, points: list[Breakpoint]) -> None:
        self.breakpoints = tuple(points)
        self._on_breakpoints()

    def edited(self, step: Step, name: str, content: Any, index: Any = None) -> Replay:
        """A new run, in which the value `name` is set at `step`."""
        changes = changes_with(self.replay, step, self.directory.home(step.node), name, content, index)
        return Replay(self.program, *changes, step.path)

    def go(self, path: Path) -> Node | None:
        self.replay.at(path)
        self.path, self.moved, self.hit = path, True, None
        return self.node

    def switch_to(self, replay: Replay) -> None:
        if replay is not self.replay:
            self.replay.close()
        self.replay, self.hit = replay, None

    def previous(self, path: Path) -> Path:
        *parent, position = path
        return (*parent, position - 1) if position else tuple(parent) or (0,)

    def following(self, path: Path) -> Path:
        *parent, position = path
        if not parent:
            return (min(position + 1, len(self.program.nodes)),)
        return (*parent, position + 1) if self.replay.at((*parent, position + 1)) else self.following(tuple(parent))

    def deeper(self, path: Path) -> Path:
        step = self.replay.at(path)
        return (*path, 0) if step and step.children else self.following(path)

    def onward(self, *, from_here: bool) -> Iterator[Step]:
        """Stand on each op in turn, and at last at the end. If an op fails, the user is left on the one before."""
        path = self.path if from_here else self.deeper(self.path)
        while (step := self.replay.at(path)) is not None:
            checkpoint()
            self.go(path)
            yield step
            path = self.deeper(path)
        self.go(path)

    def holders(self, path: Path) -> list[tuple[Step, Iterations, int]]:
        """The steps around that at `path`, outermost first, each with the position of its child on the way there."""
        steps = (self.replay.reached(path[:depth]) for depth in range(1, len(path)))
        return [(step, self.replay.iterations(step), path[len(step.path)]) for step in steps if step]

    def stack(self, path: Path) -> list[Level]:
        levels = []
        for holder, iterations, position in self.holders(path):
            counts = (iterations.number(position), iterations.count) if iterations.starts else (None, None)
            levels.append(Level(holder.node, self.directory.home(holder.children[position].node).name, *counts))
        return levels

    def loop(self) -> tuple[Step, Iterations, int] | None:
        """The innermost loop around the current op with the iteration's number, or else that op with 0, if a loop."""
        for holder, iterations, position in reversed(self.holders(self.path)):
            if iterations.starts:
                return holder, iterations, iterations.number(position)
        step = self.replay.at(self.path)
        iterations = self.replay.iterations(step) if step and step.children else Iterations([], 0)
        return (step, iterations, 0) if step and iterations.starts else None

    def counterpart(self, steps: tuple[Step, ...]) -> Step:
        """Among `steps`, the same op as the current one, or as near as their branches allow."""
        found = steps[0]
        for depth in range(len(found.path), len(self.path) + 1):
            ours = self.replay.reached(self.path[:depth])
            same = next((step for step in steps if ours and step.node is ours.node), None)
            if same is None or not (same.finished or same.children):
                break
            found, steps = same, same.children
        return found

    def nearest(self, node: Node) -> Step | None:
        """An execution of `node`: in this iteration or call if there is one, else the first."""
        holders = self.directory.holders(node)
        here = self.replay.reached(self.path) if self.path[0] < len(self.replay.steps) else None
        around: list[tuple[Step, ...]] = [(here,)] if here else []
        for holder, iterations, position in reversed(self.holders(self.path)):
            around += [iterations.steps(holder, iterations.number(position))] if iterations.starts else []
            around.append((holder,))
        for steps in around:
            if step := next(executions(node, steps, holders), None):
                return step
        for position in self.directory.positions(holders):
            outer = self.replay.reached((position,)) or self.replay.at((position,))
            if outer and (step := next(executions(node, (outer,), holders), None)):
                return step
        return None

    def stand_on(self, step: Step) -> Node | None:
        if not step.finished and not step.children and step.path != (0,):
            self.go(self.previous(step.path))  # It cannot be stood on, so stop just short of it.
        return self.go(step.path)
