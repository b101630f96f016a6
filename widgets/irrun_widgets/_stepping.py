"""The debugger's stepper, and the pane that describes the op it stands on."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from irrun import IrrunError, Node, Program, Stepper
from irrun._draw.facts import attributes, is_combining
from irrun._draw.text import shorten
from irrun._engine.evaluator import Step

from ._text import one_line
from ._values import value_rows
from ._workspace import Stop, Workspace

_MOST_CHECKS = 8


class Stepping:
    """A service of the workspace: keeps the stepper on the selected op, in the lane "engine", and publishes `stop`.

    `Debugger` uses `stepper`. A pane that needs values asks for this service, and reads `workspace.stop`.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._lock = threading.RLock()
        self._stepper: Stepper | None = None
        self._browsing = False
        self.details: dict[str, Any] = {}
        workspace.subscribe("selected", self._on_selected)
        self._on_selected()

    @property
    def stepper(self) -> Stepper:
        """Once it has caught up with the selection."""
        self._workspace.wait("engine")
        return self._made()

    def move(self, move: str) -> None:
        """Where the engine does not get to, Back and Next go through the ops as they are written."""
        workspace = self._workspace
        if self._browsing:
            here = len(workspace.nodes) if workspace.position is None else workspace.position
            position = here + (-1 if move == "back" else 1)
            return workspace.select(workspace.nodes[min(max(position, 0), len(workspace.nodes) - 1)].name)
        try:
            getattr(self._made(), move)()
        except IrrunError:
            if (step := failed_step(self._made())) is None:
                raise
            workspace.select(step.name)

    def close(self) -> None:
        self._stepper = None

    def _made(self) -> Stepper:
        with self._lock:
            self._stepper = self._stepper or WatchedStepper(self._workspace.program, self._moving)
            return self._stepper

    def _on_selected(self) -> None:
        if self._workspace.stop is None:
            self._workspace.submit("engine", self._follow, key="follow")

    def _follow(self) -> None:
        workspace = self._workspace
        with self._lock:
            node, stepper, self._browsing = workspace.node, self._made(), False
            try:
                if go_to(stepper, node):
                    stop, self.details = _stop(stepper), describe_current(stepper)
                else:
                    assert node is not None
                    stop = Stop(node, reason=self._why_not_run(node))
                    self.details = {**describe(node), "note": stop.reason}
            except IrrunError as failure:
                stop, self._browsing = Stop(node, reason=one_line(failure)), True
                end = {"title": "End of the program", "reason": stop.reason, "moves": ["back"] * bool(workspace.nodes)}
                self.details = describe_unreached(stepper, node, stop.reason) if node else end
            with workspace.lock:
                if workspace.node is node:
                    workspace.publish("stop", stop=stop)

    def _why_not_run(self, node: Node) -> str:
        combining = filter(is_combining, self._workspace.nodes)
        if any(node in region.nodes for each in combining for region in each.regions):
            return "The engine applies this region to whole tensors, so the op has no values of its own."
        return "It does not run on these inputs."

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:  # `run_until` may have gone some way before it failed.
                stop, self.details, self._browsing = _stop(self._made()), describe_current(self._made()), False
                self._workspace.select(stop.node.name if stop.node else None, stop=stop)


def _stop(stepper: Stepper) -> Stop:
    step, edited = stepper._replay.with_values(stepper._path), bool(stepper.edited)
    if step is None:
        return Stop(None, None, stepper.outputs, edited=edited)
    return Stop(step.node, step.inputs, step.outputs if step.finished else None, edited=edited)


class WatchedStepper(Stepper):
    """Makes every move through `watch`, so that the view also follows a move made in a cell."""

    def __init__(self, program: Program, watch: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        super().__init__(program)
        self._watch = watch

    def _start(self) -> None:
        """Nothing runs until it is asked for: the graph and the search are of use even if the first op cannot run."""


def go_to(stepper: Stepper, node: Node | None) -> bool:
    """Move to an execution of `node`, or for None to the end. False if these inputs never reach it."""
    if node is None:
        stepper._go((len(stepper.program.nodes),))
        return True
    if step := stepper._nearest(node):
        stepper._stand_on(step)
        return True
    (position, *_) = stepper._directory.positions(stepper._directory.holders(node))
    stepper._go((position,))
    if stepper._replay.fails_within((position,)):
        raise IrrunError(stepper._replay.failure)
    return False


def failed_step(stepper: Stepper) -> Step | None:
    """The op at which the run has stopped, if it has."""
    return stepper._replay.failed_step


def describe_current(stepper: Stepper) -> dict[str, Any]:
    step = stepper._replay.with_values(stepper._path)  # `stepper.inputs` would copy every weight.
    if step is None:
        outputs = value_rows(stepper.program.entry.outputs, stepper.outputs)
        return {"title": "End of the program", "outputs": outputs, "moves": ["back"] * bool(stepper.program.nodes)}
    moves = {"back": stepper._path != (0,), "next": True, "into": bool(step.children), "out": True}
    checks = sorted(step.checks, key=lambda check: check.passed)[:_MOST_CHECKS]
    return {
        **describe(step.node),
        "inputs": value_rows(step.node.reads, step.inputs),
        "outputs": value_rows(step.node.outputs, step.outputs),
        "checks": [
            {"passed": each.passed, "text": "✓ check passed" if each.passed else f"✗ check failed: {each.message}"}
            for each in checks
        ],
        "note": _note(stepper, step),
        "reason": "" if step.finished else one_line(IrrunError(stepper._replay.failure)),
        "moves": [move for move, possible in moves.items() if possible],
    }


def describe_unreached(stepper: Stepper, node: Node, reason: str) -> dict[str, Any]:
    """An op beyond the engine's reach has its declared types. The one that stopped the engine has its inputs too."""
    step = failed_step(stepper)
    inputs = step.inputs if step and step.node is node else None
    return {
        **describe(node),
        "inputs": value_rows(node.inputs if inputs is None else node.reads, inputs),
        "outputs": value_rows(node.outputs),
        "note": "The engine does not get this far." if inputs is None else "The engine stops here.",
        "reason": reason,
        "moves": ["back", "next"],
    }


def describe(node: Node) -> dict[str, Any]:
    """What can be said of an op without running it."""
    origin = node.origin
    module = f"{origin.module} ({origin.module_type})" if origin.module and origin.module_type else origin.module
    return {
        "title": node.op,
        "name": node.name,
        "module": module or origin.module_type,
        "location": origin.location,
        "code": shorten(origin.code, 600),
        "attributes": ", ".join(attributes(node)),
        "problems": list(node.problems),
        "moves": ["back", "next", "out"],
    }


def _note(stepper: Stepper, step: Step) -> str:
    notes = []
    if holder := stepper.depth and stepper._replay.at(step.path[:-1]):
        visits = [each.path for each in holder.children if each.node is step.node]
        turn = f", iteration {visits.index(step.path) + 1} of {len(visits)}" if len(visits) > 1 else ""
        notes.append(f"Inside {holder.name}{turn}.")
    if written := ", ".join(step.node.inputs[index].name for index in step.node.writes):
        notes.append(f"Writes {written} in place; the inputs are shown as they were before.")
    if step.how == "delegated":
        notes.append("Delegated: the engine has no kernel of its own for this op.")
    return " ".join(notes)
