"""The stepper that a debugger hands to a cell."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from irrun import Breakpoint, IrrunError, Node, Program, Stepper
from irrun._engine.evaluator import Step
from irrun._verbs.step.cursor import move
from irrun._verbs.step.editing import changes_with
from irrun._verbs.step.replay import Replay

from ._stops import Seen, not_run, standing


class WatchedStepper(Stepper):
    """Makes every move through `watch`, so that the view also follows a move made in a cell."""

    def __init__(
        self,
        program: Program,
        watch: Callable[[], contextlib.AbstractContextManager[None]],
        on_breakpoints: Callable[[], None],
    ) -> None:
        super().__init__(program)
        self._watch, self._on_breakpoints = watch, on_breakpoints
        self._seeks_failure = False

    @move
    def _follow(self, node: Node | None) -> Seen:
        """Go to an execution of `node`, or for None to the end; if these inputs never reach it, to what holds it.

        An op that fails in a late iteration is shown there, unless the user is walking through an earlier one.
        """
        seeks_failure, self._seeks_failure = self._seeks_failure or not self.depth, False
        if node is None:
            self._go((len(self.program.nodes),))
        elif (step := self._nearest(node)) is None:
            position, *_ = self._directory.positions(self._directory.holders(node))
            self._go((position,))
            if self._replay.fails_within((position,)):
                raise IrrunError(self._replay.failure)
            return not_run(self, node)
        elif seeks_failure and (failed := self._replay.failed_step) and failed.node is node:
            self._stand_on(failed)
        elif step.path != self._path or not step.finished:
            self._stand_on(step)
        return standing(self)

    @move
    def _repair(self, failed: Step, name: str, content: Any) -> None:
        """Set an operand of the op that fails, which cannot be stood on. The edit stays even if it still fails."""
        changes = changes_with(self._replay, failed, self._directory.home(failed.node), name, content, None)
        replay = Replay(self.program, self._tick, *changes, failed.path)
        replay.reached(failed.path)
        self._switch_to(replay)

    def _start(self) -> None:
        """Nothing runs until it is asked for: the graph and the search are of use even if the first op cannot run."""

    def _set_breakpoints(self, points: list[Breakpoint]) -> None:
        super()._set_breakpoints(points)
        self._on_breakpoints()
