"""`step`: a run that can be walked op by op, backwards too, and whose values can be changed on the way."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

from ..._engine.evaluator import Step
from ..._engine.load import follow
from ..._engine.places import Iterations, Level, names_of
from ..._engine.trace import warn_of_stand_ins
from ..._graph.model import Node
from ..._support.errors import IrrunError, RunError
from .breakpoints import Breakpoint, Predicate, checked, execution_of
from .cursor import Cursor
from .editing import copies
from .replay import Replay

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _move(method: _Method) -> _Method:
    """Mark a method as a move: it can be interrupted, and a view follows it."""

    @functools.wraps(method)
    def watched(self: Stepper, *args: Any, **kwargs: Any) -> Any:
        with self._cursor.watched():
            return method(self, *args, **kwargs)

    return cast("_Method", watched)


class Stepper:
    """Stands on one op, which has been executed: `inputs` and `outputs` are its values.

    Each move returns the new `node`. Past the last op `node` is None, `done` is true, and `outputs` are the program's.
    A call or a loop that fails can be entered, and walked as far as the op that fails in it.
    """

    def __init__(self, cursor: Cursor) -> None:
        self.program = cursor.program
        self._cursor = cursor

    @property
    def node(self) -> Node | None:
        return self._cursor.node

    @property
    def inputs(self) -> list[Any]:
        """The current op's operands, as they were before it ran."""
        step = self._cursor.replay.with_values(self._cursor.path)
        return copies(step.inputs if step else self._cursor.replay.arguments)

    @property
    def outputs(self) -> list[Any]:
        step = self._cursor.replay.with_values(self._cursor.path)
        if step and not step.finished:
            raise RunError(self._cursor.replay.failure)
        return copies(step.outputs if step else self._cursor.replay.results)

    @property
    def done(self) -> bool:
        return self.node is None

    @property
    def depth(self) -> int:
        """How many calls, branches and loop bodies the current op is inside."""
        return len(self._cursor.path) - 1

    @property
    def stack(self) -> list[Level]:
        """Those calls, branches and loops, outermost first: each `node`, `function`, `iteration` and `iterations`."""
        return self._cursor.stack(self._cursor.path)

    @property
    def iteration(self) -> int | None:
        """That of the innermost loop, counting from 1. None outside any loop."""
        numbers = [
            loop.number(position) for _, loop, position in self._cursor.holders(self._cursor.path) if loop.starts
        ]
        return numbers[-1] if numbers else None

    @property
    def breakpoints(self) -> tuple[Breakpoint, ...]:
        return self._cursor.breakpoints

    @property
    def hit(self) -> Breakpoint | None:
        """The breakpoint that `resume` stopped at, until the next move."""
        return self._cursor.hit[0] if self._cursor.hit else None

    @property
    def edited(self) -> list[str]:
        """The names of the values that have been set."""
        changes = (*self._cursor.replay.edits.values(), *self._cursor.replay.overrides.values())
        return list(dict.fromkeys(name for each in changes for name in each))

    @_move
    def next(self) -> Node | None:
        """Go to the next op, over any call, branch or loop."""
        path = self._cursor.following(self._cursor.path)
        if (step := self._cursor.replay.at(path)) and not step.finished:
            raise RunError(self._cursor.replay.failure)
        return self._cursor.go(path)

    @_move
    def back(self) -> Node | None:
        """Go to the previous op, or from the start of a call, branch or loop to the op that holds it."""
        return self._cursor.go(self._cursor.previous(self._cursor.path))

    @_move
    def into(self) -> Node | None:
        """Enter the current op's call, branch or loop; where it has none, as `next`."""
        return self._cursor.go(self._cursor.deeper(self._cursor.path))

    @_move
    def out(self) -> Node | None:
        """Return to the op that holds this call, branch or loop; outside any, run to the end."""
        return self._cursor.go(self._cursor.path[:-1] or (len(self.program.nodes),))

    @_move
    def next_iteration(self) -> Node | None:
        """Go to this op in the innermost loop's next iteration, or after the last to the op that follows the loop."""
        holder, iterations, number = self._required_loop()
        return (
            self.go_to_iteration(number + 1)
            if number < iterations.count
            else self._cursor.go(self._cursor.following(holder.path))
        )

    @_move
    def previous_iteration(self) -> Node | None:
        """Go to this op in the iteration before, or from the first to the loop itself."""
        holder, _, number = self._required_loop()
        return self.go_to_iteration(number - 1) if number > 1 else self._cursor.go(holder.path)

    @_move
    def go_to_iteration(self, number: int) -> Node | None:
        """Go to this op in an iteration of the innermost loop, counting from 1."""
        holder, iterations, _ = self._required_loop()
        if not hasattr(number, "__index__") or not 1 <= number <= len(iterations.starts):
            raise IrrunError(f"{holder.name} runs {iterations.count:,} time(s), so it has no iteration {number!r}.")
        return self._cursor.stand_on(self._cursor.counterpart(iterations.steps(holder, number)))

    @_move
    def go_to(self, node: Node | str) -> Node | None:
        """Go forwards or back to a node: in this call or iteration if it runs there, else where it first runs."""
        node = self._cursor.directory.node(node)
        if step := self._cursor.nearest(node):
            return self._cursor.stand_on(step)
        raise IrrunError(self._cursor.replay.failure or f"{node.describe()} does not run as a step on these inputs.")

    @_move
    def run_until(self, target: str | Predicate) -> Node | None:
        """Go on to the next op that matches, also inside calls, branches and loops, or else to the end.

        `target` is the name of a node, a value, an op or a called function, or a function of an `Execution`.
        """
        if not callable(target) and not isinstance(target, str):
            raise IrrunError(f"run_until takes a name or a function, not a {type(target).__name__}.")
        name = None if callable(target) else self._cursor.directory.known(target)
        is_here = self.node is not None and not self.depth and self.node.name == name
        for step in self._cursor.onward(from_here=is_here or not self._cursor.moved):
            full = self._cursor.replay.with_values(step.path) if callable(target) and step.finished else None
            if callable(target) and full and target(execution_of(full, self.iteration)):
                break
            if name is not None and name in names_of(step.node):
                break
        return self.node

    @_move
    def resume(self) -> Node | None:
        """Go on to the next breakpoint, also inside calls, branches and loops, or else to the end.

        If a condition raises, so does this, and the stepper stands on the op where it did.
        """
        tests = [
            (point, self._cursor.tests.of(point, self._cursor.replay))
            for point in self._cursor.breakpoints
            if point.enabled
        ]
        if (
            not tests
            and not self._cursor.replay.reached((len(self.program.nodes),))
            and not self._cursor.replay.failure
        ):
            return self._cursor.go((len(self.program.nodes),))
        for step in self._cursor.onward(from_here=not self._cursor.moved):
            iteration = self.iteration
            for point, test in tests:
                if reason := test(step, iteration):
                    self._cursor.hit = point, reason
                    return self.node
        return None

    @_move
    def restart(self) -> Node | None:
        """Go back to the first op and drop all edits. The breakpoints stay."""
        replay = Replay(self.program, {}, {}) if self.edited else self._cursor.replay
        replay.at((0,))
        self._cursor.switch_to(replay)
        self._cursor.path, self._cursor.moved = (0,), False
        return self.node

    def interrupt(self) -> None:
        """From another thread, stop the move in progress after the op that it is at. That move then raises."""
        self._cursor.token.cancel()

    @_move
    def set(self, name: str, array: Any, index: Any = None) -> None:
        """Replace a value from here on, or its part at a NumPy `index`. `array` may be a function of what was there.

        If the current op reads the value, the op is executed again. Where the program changes the value's storage in
        place, so does this, and its views see the change.
        """
        step = self._cursor.replay.at(self._cursor.path)
        if step is None:
            raise IrrunError("The program has ended. Go back before changing a value.")
        replay = self._cursor.edited(step, name, array, index)
        replay.at(self._cursor.path)
        if replay.fails_within(self._cursor.path) and not self._cursor.replay.fails_within(self._cursor.path):
            raise RunError(replay.failure)
        self._cursor.switch_to(replay)

    def add_breakpoint(
        self,
        node: Node | str | None = None,
        *,
        op: str | None = None,
        nan: bool = False,
        mismatch: Any = False,
        condition: str | Predicate | None = None,
    ) -> Breakpoint:
        """Make `resume` stop at each op of which all that is given holds.

        `node` is named as for `run_until`. `op` is an op type, whole or in part: `aten.add.Tensor`, `aten.add`, `add`.
        `nan` is for an op that makes a NaN or an infinity. `mismatch` is a `Comparison`, or True for that of `compare`.
        `condition` is a predicate as for `run_until`, or an expression over `name`, `op`, `node`, `origin`, `inputs`,
        `outputs`, `output` (the first) and `iteration`.
        """
        point = checked(Breakpoint(node, op, nan, mismatch, condition), self._cursor.directory)  # type: ignore[arg-type]
        points = [point if each == point else each for each in self._cursor.breakpoints]
        self._cursor.set_breakpoints(points + [point] * (point not in points))
        return point

    def enable_breakpoint(self, breakpoint: Breakpoint, enabled: bool = True) -> None:
        """Switch a breakpoint on or off."""
        self._require(breakpoint)
        self._cursor.set_breakpoints(
            [replace(p, enabled=enabled) if p == breakpoint else p for p in self._cursor.breakpoints]
        )

    def remove_breakpoint(self, breakpoint: Breakpoint) -> None:
        self._require(breakpoint)
        self._cursor.set_breakpoints([point for point in self._cursor.breakpoints if point != breakpoint])

    def __repr__(self) -> str:
        return f"<Stepper at {self.node.describe() if self.node else 'the end'}>"

    def _require(self, breakpoint: Breakpoint) -> None:
        if breakpoint not in self._cursor.breakpoints:
            raise IrrunError(f"{breakpoint!r} is not one of this stepper's `breakpoints`.")

    def _required_loop(self) -> tuple[Step, Iterations, int]:
        if loop := self._cursor.loop():
            return loop
        raise IrrunError(f"{self.node.describe() if self.node else 'The end of the program'} is in no loop.")


def step(source: Any, args: Any = None, *, device: str = "cpu", **options: Any) -> Stepper:
    """Start stepping through `source` on irrun's own engine, at its first op. `options` are those of `load`."""
    program = follow(source, args, device=device, **options)
    warn_of_stand_ins(program)
    cursor = Cursor(program)
    cursor.replay.at(cursor.path)
    return Stepper(cursor)
