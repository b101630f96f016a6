"""The debugger's stepper, kept in step with the selection and the breakpoints of its workspace."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from irrun import IrrunError, Stepper
from irrun._frontend import Inspected, StepSession, Stop, checkpoint

from ._judge import Judge
from ._workspace import Workspace


class Stepping:
    """A service of the workspace: keeps the stepper on the selected op, in the lane "engine", and publishes `stop`.

    A pane that needs values asks for this service, and reads `workspace.stop`. The topic "stepping" tells that
    `running` or the stepper's breakpoints have changed.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._owner: threading.Thread | None = None
        self._session: StepSession | None = StepSession(
            workspace.program, self._moving, self._announce, self._mismatches
        )
        self._overtaken = False  # An op has been selected that the stepper has yet to follow.
        self._reached = True  # The stepper stands on the op that it last followed.
        self.running = False
        workspace.subscribe("selected", self._on_selected)
        workspace.subscribe("breakpoints", self._on_breakpoints)
        self._on_breakpoints()
        self._on_selected()

    @property
    def stepper(self) -> Stepper:
        """The stepper, once it has caught up with the selection."""
        self._workspace.wait("engine")
        return self.session.stepper

    @property
    def session(self) -> StepSession:
        """It does not wait, which will do for the stepper's breakpoints."""
        if self._session is None:
            raise IrrunError("The debugger is closed.")
        return self._session

    def move(self, name: str, *arguments: Any) -> None:
        """Make a move. Where the engine does not get to, Back and Next go through the ops as they are written."""
        workspace = self._workspace
        if not self._reached and name in ("back", "next"):
            here = len(workspace.nodes) if workspace.position is None else workspace.position
            position = here + (-1 if name == "back" else 1)
            workspace.select(workspace.nodes[min(max(position, 0), len(workspace.nodes) - 1)].name)
        elif failed := self.session.move(name, *arguments):
            workspace.select(failed.name)

    def edit(self, stop: Stop, place: Inspected, index: str, expression: str) -> None:
        try:
            self.session.edit(stop, place, index, expression)
        finally:
            if not stop.reached and stop.node:  # It may run now.
                self._workspace.select(stop.node.name)

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.stepper.interrupt()

    def _on_selected(self) -> None:
        if self._workspace.stop is None:
            self._overtaken = True
            self._workspace.submit("engine", self._follow, key="follow")

    def _follow(self) -> None:
        workspace, session = self._workspace, self._session
        with self._holding():
            with workspace.lock:
                node, self._overtaken = workspace.node, False
            if session is None or workspace.closed:
                return
            stop = session.follow(node)
            with workspace.lock:
                if not self._overtaken:
                    self._reached = stop.reached
                    workspace.publish("stop", stop=stop)

    @contextlib.contextmanager
    def _holding(self) -> Iterator[None]:
        with self._lock:
            self._owner, self.running = threading.current_thread(), True
            self._workspace.publish("stepping")
            try:
                yield
            finally:
                self._owner, self.running = None, False
                self._workspace.publish("stepping")

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        """Around each move, be it made by a click or in a cell: select the op that it ends on."""
        if self._owner is threading.current_thread():  # A move within a move.
            yield
            return
        workspace, session = self._workspace, self.session
        workspace.touched = True
        workspace.wait("engine")
        with self._holding():
            try:
                yield
            finally:  # It may have gone some way before it failed.
                stop = session.look(workspace.node)
                with workspace.lock:
                    if not self._overtaken and not workspace.closed:
                        self._reached = stop.reached
                        workspace.select(stop.node.name if stop.node else None, stop=stop)

    def _marked(self) -> frozenset[str]:
        return frozenset(name for name in self.session.marked if name in self._workspace.positions)

    def _announce(self) -> None:
        with self._workspace.lock:
            self._workspace.publish("breakpoints stepping", breakpoints=self._marked())

    def _on_breakpoints(self) -> None:
        self.session.toggle(self._workspace.breakpoints ^ self._marked())

    def _mismatches(self) -> Any:
        """The workspace's own verdicts, so that the breakpoint and the table agree and no compiler starts unasked."""
        workspace = self._workspace
        if not (judge := workspace.service(Judge)).stopped:
            judge.start()
        while not workspace.wait("judge", 0.05):
            checkpoint()
        return workspace.evidence.mismatches(workspace.program)
