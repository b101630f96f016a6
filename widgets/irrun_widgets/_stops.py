"""What there is to say of the op that the stepper stands on, or of one that it cannot get to."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from irrun import IrrunError, Node, Stepper
from irrun._engine.evaluator import Step
from irrun._support.text import count, shorten
from irrun._verbs.step.cursor import Interrupted
from irrun._views.drawing.facts import attributes, is_combining
from irrun._views.listings.python import cell_label

from ._text import one_line
from ._workspace import Stop

_MOST_CHECKS = 8
_NUMBERED = re.compile(r"region ?\d+$")  # A name that a reader made up.
_END = {"title": "End of the program"}


class Seen(NamedTuple):
    stop: Stop
    details: dict[str, Any]
    browsing: bool = False


def describe(node: Node | None) -> dict[str, Any]:
    """What can be said of an op without running it."""
    if node is None:
        return dict(_END)
    origin = node.origin
    return {
        "title": node.op,
        "name": node.name,
        "module": origin._module_and_type,
        "location": f"{cell}:{origin.line}" if (cell := cell_label(origin.file)) else origin.location,
        "code": shorten(origin.code, 600),
        "attributes": ", ".join(attributes(node)),
        "problems": list(node.problems),
    }


def standing(stepper: Stepper) -> Seen:
    replay, edited = stepper._replay, stepper.edited
    if stepper.program.nodes and not replay.steps and stepper._interrupted:  # Looking would start it again.
        raise Interrupted("The run was stopped.")
    step = replay.with_values(stepper._path)  # `stepper.inputs` would copy every weight.
    if step is None:
        moves = ["back", "restart"] * bool(stepper.program.nodes)
        return Seen(Stop(None, None, replay.results, edited=bool(edited)), {**_END, "moves": moves, "edited": edited})
    reason = "" if step.finished else one_line(IrrunError(replay.failure))
    in_loop = stepper._loop() is not None
    possible = {"back": step.path != (0,), "next": True, "into": bool(step.children), "out": True, "resume": True}
    possible |= {"restart": True, "next_iteration": in_loop, "previous_iteration": stepper.iteration is not None}
    checks = sorted(step.checks, key=lambda check: check.passed)[:_MOST_CHECKS]
    details = {
        **describe(step.node),
        "stack": _stack(stepper, step),
        "hit": stepper._stop[1] if stepper._stop else "",
        "checks": [
            {"passed": each.passed, "text": "✓ check passed" if each.passed else f"✗ check failed: {each.message}"}
            for each in checks
        ],
        "note": _note(stepper, step),
        "reason": reason,
        "moves": [move for move, can in possible.items() if can],
        "edited": edited,
        "editable": True,
    }
    return Seen(Stop(step.node, step.inputs, step.outputs if step.finished else None, reason, bool(edited)), details)


def not_run(stepper: Stepper, node: Node) -> Seen:
    """The stepper stands on the op that holds it."""
    home, note = stepper._directory.home(node), "It does not run on these inputs."
    if any(home in each.regions and is_combining(each) for each in stepper._directory.holders(node)):
        note = "The engine applies this region to whole tensors, so the op has no values of its own."
    moves = ["back", "next", "out", "resume", "restart"]
    details = {**describe(node), "note": note, "moves": moves, "edited": stepper.edited}
    return Seen(Stop(node, reason=note, edited=bool(stepper.edited)), details)


def unreached(stepper: Stepper, node: Node | None, failure: IrrunError) -> Seen:
    """The op that stopped the engine has its inputs, and may run once they are edited."""
    step, reason = stepper._replay.failed_step, one_line(failure)
    inputs = step.inputs if step and step.node is node else None
    note = "The engine does not get this far." if inputs is None else "The engine stops here."
    moves = ["back", "next", "restart"] if node else ["back", "restart"] * bool(stepper.program.nodes)
    details = {**describe(node), "note": note, "reason": reason, "moves": moves, "edited": stepper.edited}
    if step and step.node is node:
        details |= {"editable": True, "stack": _stack(stepper, step)}
    if isinstance(failure, Interrupted):
        details |= {"note": "The run was stopped before it got here.", "reason": ""}
    return Seen(Stop(node, inputs, reason=reason, edited=bool(stepper.edited)), details, browsing=True)


def _stack(stepper: Stepper, step: Step) -> list[dict[str, Any]]:
    return [
        {
            "name": each.node.name,
            "op": each.node.op,
            "function": "" if _NUMBERED.search(each.function) else each.function,
            "iteration": each.iteration,
            "iterations": each.iterations,
        }
        for each in stepper._stack(step.path)
    ]


def _note(stepper: Stepper, step: Step) -> str:
    notes = []
    if step.children and (loop := stepper._replay.iterations(step)).starts:
        notes.append(f"It runs {count(loop.count, 'iteration')}.")
    if written := ", ".join(step.node.inputs[index].name for index in step.node.writes):
        notes.append(f"Writes {written} in place; the inputs are shown as they were before.")
    if step.how == "delegated":
        notes.append("Delegated: the engine has no kernel of its own for this op. irrun.register_kernel gives it one.")
    return " ".join(notes)
