"""The debugger's stepper, kept in step with the selection and the breakpoints of its workspace."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from irrun import Breakpoint, IrrunError, Stepper
from irrun._graph.checks import checks_itself
from irrun._verbs.step.breakpoints import Faults, faults_in
from irrun._verbs.step.cursor import Interrupted

from ._judge import Judge
from ._stops import standing, unreached
from ._watched import WatchedStepper
from ._workspace import Workspace


class Stepping:
    """A service of the workspace: keeps the stepper on the selected op, in the lane "engine", and publishes `stop`.

    A pane that needs values asks for this service, and reads `workspace.stop`; `details` has the words that go with
    it. The topic "stepping" tells that `running` or the stepper's breakpoints have changed.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._owner: threading.Thread | None = None
        self._stepper: WatchedStepper | None = WatchedStepper(workspace.program, self._moving, self._announce)
        self._stepper._tests.faults = self._faults
        self._overtaken = False  # An op has been selected that the stepper has yet to follow.
        self._browsing = False  # The selected op is not where the stepper stands, as it cannot get there.
        self.running = False
        self.details: dict[str, Any] = {}
        workspace.subscribe("selected", self._on_selected)
        workspace.subscribe("breakpoints", self._on_breakpoints)
        self._on_breakpoints()
        self._on_selected()

    @property
    def stepper(self) -> Stepper:
        """Once it has caught up with the selection."""
        self._workspace.wait("engine")
        return self.stepper_now

    @property
    def stepper_now(self) -> WatchedStepper:
        """Without waiting, which will do for its breakpoints."""
        if self._stepper is None:
            raise IrrunError("The debugger is closed.")
        return self._stepper

    def move(self, name: str, *arguments: Any) -> None:
        """Where the engine does not get to, Back and Next go through the ops as they are written."""
        workspace, stepper = self._workspace, self.stepper_now
        if self._browsing and name in ("back", "next"):
            here = len(workspace.nodes) if workspace.position is None else workspace.position
            position = here + (-1 if name == "back" else 1)
            return workspace.select(workspace.nodes[min(max(position, 0), len(workspace.nodes) - 1)].name)
        try:
            getattr(stepper, name)(*arguments)
        except Interrupted:
            pass
        except IrrunError as error:
            failed = stepper._replay.failed_step
            if failed is None or str(error) != stepper._replay.failure:
                raise
            stepper._seeks_failure = True
            workspace.select(failed.name)

    def edit(self, name: str, content: Any) -> None:
        stepper = self.stepper_now
        failed = stepper._replay.failed_step
        with contextlib.suppress(Interrupted):
            if failed is None or failed.node is not self._workspace.node or not self._browsing:
                return stepper.set(name, content)
            try:
                stepper._repair(failed, name, content)
            finally:
                stepper._seeks_failure = True
                self._workspace.select(failed.name)

    def close(self) -> None:
        stepper, self._stepper, self.details = self._stepper, None, {}
        if stepper is not None:
            stepper.interrupt()

    def _on_selected(self) -> None:
        if self._workspace.stop is None:
            self._overtaken = True
            self._workspace.submit("engine", self._follow, key="follow")

    def _follow(self) -> None:
        workspace, stepper = self._workspace, self._stepper
        with self._holding():
            with workspace.lock:
                node, self._overtaken = workspace.node, False
            if stepper is None or workspace.closed:
                return
            try:
                seen = stepper._follow(node)
            except IrrunError as failure:
                seen = unreached(stepper, node, failure)
            with workspace.lock:
                if not self._overtaken and not workspace.closed:
                    self.details, self._browsing = seen.details, seen.browsing
                    workspace.publish("stop", stop=seen.stop)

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
        if self._owner is threading.current_thread():  # A move within a move.
            yield
            return
        workspace, stepper = self._workspace, self.stepper_now
        workspace.touched = True
        workspace.wait("engine")
        with self._holding():
            try:
                yield
            finally:  # It may have gone some way before it failed.
                try:
                    seen = standing(stepper)
                except IrrunError as failure:
                    seen = unreached(stepper, workspace.node, failure)
                with workspace.lock:
                    if not self._overtaken and not workspace.closed:
                        self.details, self._browsing = seen.details, seen.browsing
                        workspace.select(seen.stop.node.name if seen.stop.node else None, stop=seen.stop)

    def _marked(self) -> frozenset[str]:
        """The ops with a plain breakpoint that is on, which the graph and the source show."""
        points = (point for point in self.stepper_now.breakpoints if point.enabled and point == Breakpoint(point.node))
        return frozenset(point.node for point in points if point.node in self._workspace.positions)

    def _announce(self) -> None:
        with self._workspace.lock:
            self._workspace.publish("breakpoints stepping", breakpoints=self._marked())

    def _on_breakpoints(self) -> None:
        wanted, marked = self._workspace.breakpoints, self._marked()
        if toggled := {Breakpoint(name) for name in wanted ^ marked}:
            others = [point for point in self.stepper_now.breakpoints if point not in toggled]
            self.stepper_now._set_breakpoints(others + [Breakpoint(name) for name in sorted(wanted - marked)])

    def _faults(self) -> Faults:
        """The workspace's own verdicts, so that the breakpoint and the table agree and no compiler starts unasked."""
        workspace = self._workspace
        if not (judge := workspace.service(Judge)).stopped:
            judge.start()
        while not workspace.wait("judge", 0.05):
            self.stepper_now._tick()
        if workspace.comparison is not None:
            return faults_in(workspace.comparison)
        if checks_itself(workspace.program):
            return {}
        cause = workspace.unjudged or "Open the debugger with a backend to compare with."
        raise IrrunError(f"The breakpoint on a mismatch has no comparison to go by. {cause}")
