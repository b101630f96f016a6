"""The debugger's stepper, and the pane that describes the op it stands on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from irrun import IrrunError, Node, Program, Stepper
from irrun._draw.facts import attributes
from irrun._draw.text import shorten
from irrun._engine.evaluator import Step
from irrun._graph.model import Function

from ._text import one_line
from ._values import value_rows

_MOST_CHECKS = 8


class WatchedStepper(Stepper):
    """Makes every move through `watch`, so that the view also follows a move made in a cell."""

    def __init__(self, program: Program, watch: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._watch = watch
        with contextlib.suppress(IrrunError):  # The graph and the search are of use even if the first op cannot run.
            super().__init__(program)

    def next(self) -> Node | None:
        with self._watch():
            return super().next()

    def back(self) -> Node | None:
        with self._watch():
            return super().back()

    def into(self) -> Node | None:
        with self._watch():
            return super().into()

    def out(self) -> Node | None:
        with self._watch():
            return super().out()

    def run_until(self, target: str | Callable[[Any], Any]) -> Node | None:
        with self._watch():
            return super().run_until(target)

    def set(self, name: str, array: Any) -> None:
        with self._watch():
            super().set(name, array)


def go_to(stepper: Stepper, node: Node | None) -> bool:
    """Move to an execution of `node`, or for None to the end. False if these inputs never reach it."""
    if node is None:
        stepper._go((len(stepper.program.nodes),))
        return True
    holder = None
    for outer in _around(stepper, node):
        if step := next((each for each in outer.walk() if each.node is node), None):
            if not step.finished and not step.children and step.path != (0,):
                *parent, position = step.path  # It cannot be stood on, so stop just short of it.
                stepper._go((*parent, position - 1) if position else tuple(parent))
            stepper._go(step.path)
            return True
        holder = holder or outer
    stepper._go(holder.path[:1] if holder else (0,))
    if holder and not holder.finished:
        raise IrrunError(stepper._failure)
    return False


def _around(stepper: Stepper, node: Node) -> Iterator[Step]:
    """The steps that may hold `node`. A function has many callers, and the one that we are in comes first."""

    @cache
    def inside(function: Function) -> bool:
        return any(map(holds, function.nodes))

    def holds(outer: Node) -> bool:
        return outer is node or any(map(inside, outer.regions))

    here = [stepper._path[:depth] for depth in range(stepper.depth + 1, 0, -1)]
    yield from (step for step in map(stepper._reached, here) if step and holds(step.node))
    for position, outer in enumerate(stepper.program.nodes):
        if holds(outer) and (step := stepper._reached((position,)) or stepper._at((position,))):
            yield step


def failed_step(stepper: Stepper) -> Step | None:
    """The op at which the run has stopped, if it has."""
    step = stepper._steps[-1] if stepper._failure else None
    while step and step.children and not step.children[-1].finished:
        step = step.children[-1]
    return step


def describe_current(stepper: Stepper) -> dict[str, Any]:
    step = stepper._with_values(stepper._path)  # `stepper.inputs` would copy every weight.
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
        "reason": "" if step.finished else one_line(IrrunError(stepper._failure)),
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
    if holder := stepper.depth and stepper._at(step.path[:-1]):
        visits = [each.path for each in holder.children if each.node is step.node]
        turn = f", iteration {visits.index(step.path) + 1} of {len(visits)}" if len(visits) > 1 else ""
        notes.append(f"Inside {holder.name}{turn}.")
    if written := ", ".join(step.node.inputs[index].name for index in step.node.writes):
        notes.append(f"Writes {written} in place; the inputs are shown as they were before.")
    if step.how == "delegated":
        notes.append("Delegated: the engine has no kernel of its own for this op.")
    return " ".join(notes)
