"""A stepper that follows a view's selection, and what there is to say of the op that it stands on."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal

from .._engine.evaluator import Step
from .._graph.model import Node, Value, module_and_type
from .._graph.program import Program
from .._support.errors import IrrunError, summarize
from .._support.text import count, one_line, shorten
from .._verbs.step.breakpoints import Breakpoint, Faults
from .._verbs.step.cursor import Cursor, Interrupted
from .._verbs.step.editing import changed
from .._verbs.step.expressions import compiled, evaluate
from .._verbs.step.stepper import Stepper
from .._views.drawing.facts import attributes, is_combining
from .._views.listings.python import cell_label
from .values import value_rows

Side = Literal["inputs", "outputs"]

_MOVES = ("back", "next", "into", "out", "resume", "restart", "next_iteration", "previous_iteration")
_MOVES_TO = ("go_to_iteration", "run_until")
_MOST_CHECKS = 8
_NUMBERED = re.compile(r"region ?\d+$")  # A name that a reader made up.


@dataclass(frozen=True)
class Inspected:
    """One value of an op. `item` leads into a tuple or list."""

    side: Side = "outputs"
    index: int = 0
    item: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Stop:
    """An op with its values. `node` is None at the end, where `outputs` are the program's.

    `inputs` and `outputs` are the engine's own arrays, not to be written to, or None if there are none, and then
    `reason` says why. `edited` is true once the user has changed a value. `details` has the words that go with the op.
    Without `reached`, the stepper stands elsewhere, as it cannot get there.
    """

    program: Program
    node: Node | None
    inputs: Sequence[Any] | None = None
    outputs: Sequence[Any] | None = None
    reason: str = ""
    edited: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    reached: bool = True

    def values(self, side: Side) -> Sequence[Value]:
        """What `inputs` or `outputs` are the contents of."""
        if self.node is None:
            return self.program.entry.outputs if side == "outputs" else ()
        return self.node.outputs if side == "outputs" else self.node.reads

    def rows(self, largest: float = math.inf) -> dict[str, list[dict[str, Any]]]:
        """Each side's values in words. A tensor of over `largest` elements is left `pending`."""
        sides: tuple[Side, ...] = ("outputs", "inputs")
        return {side: value_rows(self.values(side), getattr(self, side), largest) for side in sides}


class StepSession:
    """Owns `stepper`, which may also be moved from a cell. Nothing runs until it is asked for.

    Each of the stepper's moves is made inside `watch()`, and `on_breakpoints` is called whenever those change.
    `mismatches` gives what `mismatch=True` stands for.
    """

    def __init__(
        self,
        program: Program,
        watch: Callable[[], contextlib.AbstractContextManager[None]],
        on_breakpoints: Callable[[], None],
        mismatches: Callable[[], Faults],
    ) -> None:
        self._cursor = Cursor(program, watch, on_breakpoints)
        self._cursor.tests.faults = mismatches
        self._seeks_failure = False
        self.stepper = Stepper(self._cursor)

    @property
    def marked(self) -> frozenset[str]:
        """The names that have a plain breakpoint which is on."""
        points = (point for point in self._cursor.breakpoints if point.enabled and point == Breakpoint(point.node))
        return frozenset(point.node for point in points if point.node)

    def toggle(self, names: Set[str]) -> None:
        """Take the plain breakpoint off each of these ops that has one, and put one on the others."""
        if toggled := {Breakpoint(name) for name in names}:
            others = [point for point in self._cursor.breakpoints if point not in toggled]
            self._cursor.set_breakpoints(others + [Breakpoint(name) for name in sorted(names - self.marked)])

    def follow(self, node: Node | None) -> Stop:
        """Go to an execution of `node`, or for None to the end. It is made outside `watch`."""
        try:
            with self._cursor.moving():
                return self._follow(node)
        except IrrunError as failure:
            return self._unreached(node, failure)

    def look(self, selected: Node | None) -> Stop:
        """Where the stepper stands. If that cannot be told, it is `selected` that the engine does not get to."""
        try:
            return self._standing()
        except IrrunError as failure:
            return self._unreached(selected, failure)

    def move(self, name: str, *arguments: Any) -> Node | None:
        """Call one of the stepper's moves. If an op fails on the way, return it, to be followed next."""
        if name not in (_MOVES_TO if arguments else _MOVES):
            raise IrrunError(f"The stepper has no move {name!r}.")
        try:
            getattr(self.stepper, name)(*arguments)
        except Interrupted:
            pass
        except IrrunError as error:
            failed = self._cursor.replay.failed_step
            if failed is None or str(error) != self._cursor.replay.failure:
                raise
            self._seeks_failure = True
            return failed.node
        return None

    def find(self, target: str) -> Node | str:
        """The node that `target` names or is a result of; or else, for an op or a function, the name to run until."""
        directory = self._cursor.directory
        name = directory.known(target.strip())
        node = directory.node(name)
        return node if name == node.name or any(name == value.name for value in node.outputs) else name

    def edit(self, stop: Stop, place: Inspected, index: str, expression: str) -> None:
        """Set a value of `stop`. `index` goes between NumPy's brackets; in `expression`, `old` is what is there now.

        An operand of the op that fails can be set too. That edit stays even if the op still fails.
        """
        name, cursor = stop.values(place.side)[place.index].name, self._cursor
        compiled(expression)

        def new(old: Any) -> Any:
            where = _index(index, old) if index.strip() else None
            return changed(old, lambda part: evaluate(expression, {"old": part}), where, name)

        def content(whole: Any) -> Any:
            return _within(whole, place.item, new)

        failed = cursor.replay.failed_step
        with contextlib.suppress(Interrupted):
            if stop.reached or failed is None or failed.node is not stop.node:
                return self.stepper.set(name, content)
            self._seeks_failure = True
            with cursor.watched():
                replay = cursor.edited(failed, name, content)
                replay.reached(failed.path)
                cursor.switch_to(replay)

    def _follow(self, node: Node | None) -> Stop:
        """An op that fails in a late iteration is shown there, unless the user is walking through an earlier one."""
        cursor = self._cursor
        seeks_failure, self._seeks_failure = self._seeks_failure or not self.stepper.depth, False
        if node is None:
            cursor.go((len(cursor.program.nodes),))
        elif (step := cursor.nearest(node)) is None:
            position, *_ = cursor.directory.positions(cursor.directory.holders(node))
            cursor.go((position,))
            if cursor.replay.fails_within((position,)):
                raise IrrunError(cursor.replay.failure)
            return self._not_run(node)
        elif seeks_failure and (failed := cursor.replay.failed_step) and failed.node is node:
            cursor.stand_on(failed)
        elif step.path != cursor.path or not step.finished:
            cursor.stand_on(step)
        return self._standing()

    def _stop(self, node: Node | None, moves: list[str], details: dict[str, Any], **facts: Any) -> Stop:
        edited = self.stepper.edited
        details = {**_described(node), "moves": moves, "edited": edited, **details}
        return Stop(self._cursor.program, node, edited=bool(edited), details=details, **facts)

    def _standing(self) -> Stop:
        cursor, replay = self._cursor, self._cursor.replay
        if cursor.program.nodes and not replay.steps and cursor.token.cancelled:  # Looking would start it again.
            raise Interrupted
        step = replay.with_values(cursor.path)  # `stepper.inputs` would copy every weight.
        if step is None:
            return self._stop(None, ["back", "restart"] * bool(cursor.program.nodes), {}, outputs=replay.results)
        reason = "" if step.finished else one_line(IrrunError(replay.failure))
        possible = {
            "back": step.path != (0,),
            "into": bool(step.children),
            "next_iteration": cursor.loop() is not None,
            "previous_iteration": self.stepper.iteration is not None,
        }
        checks = sorted(step.checks, key=lambda check: check.passed)[:_MOST_CHECKS]
        details = {
            "stack": self._stack(step),
            "hit": cursor.hit[1] if cursor.hit else "",
            "checks": [
                {"passed": each.passed, "text": "✓ check passed" if each.passed else f"✗ check failed: {each.message}"}
                for each in checks
            ],
            "note": self._note(step),
            "reason": reason,
            "editable": True,
        }
        moves, outputs = [move for move in _MOVES if possible.get(move, True)], step.outputs if step.finished else None
        return self._stop(step.node, moves, details, inputs=step.inputs, outputs=outputs, reason=reason)

    def _not_run(self, node: Node) -> Stop:
        """An op that has no step of its own. The stepper stands on the op that holds it."""
        directory, note = self._cursor.directory, "It does not run on these inputs."
        if any(directory.home(node) in each.regions and is_combining(each) for each in directory.holders(node)):
            note = "The engine applies this region to whole tensors, so the op has no values of its own."
        return self._stop(node, ["back", "next", "out", "resume", "restart"], {"note": note}, reason=note)

    def _unreached(self, node: Node | None, failure: IrrunError) -> Stop:
        """An op at or after a failure. The one that stopped the engine has its inputs, which may be edited."""
        step, reason = self._cursor.replay.failed_step, one_line(failure)
        details: dict[str, Any] = {"note": "The engine does not get this far.", "reason": reason}
        inputs = None
        if step and step.node is node:
            inputs = step.inputs
            details |= {"note": "The engine stops here.", "editable": True, "stack": self._stack(step)}
        if isinstance(failure, Interrupted):
            details |= {"note": "The run was stopped before it got here.", "reason": ""}
        moves = ["back", "next", "restart"] if node else ["back", "restart"] * bool(self._cursor.program.nodes)
        return self._stop(node, moves, details, inputs=inputs, reason=reason, reached=False)

    def _stack(self, step: Step) -> list[dict[str, Any]]:
        return [
            {
                "name": each.node.name,
                "op": each.node.op,
                "function": "" if _NUMBERED.search(each.function) else each.function,
                "iteration": each.iteration,
                "iterations": each.iterations,
            }
            for each in self._cursor.stack(step.path)
        ]

    def _note(self, step: Step) -> str:
        notes = []
        if step.children and (loop := self._cursor.replay.iterations(step)).starts:
            notes.append(f"It runs {count(loop.count, 'iteration')}.")
        if written := ", ".join(step.node.inputs[index].name for index in step.node.writes):
            notes.append(f"Writes {written} in place; the inputs are shown as they were before.")
        if step.how == "delegated":
            notes.append(
                "Delegated: the engine has no kernel of its own for this op. irrun.register_kernel gives it one."
            )
        return " ".join(notes)


def _described(node: Node | None) -> dict[str, Any]:
    """What can be said of an op without running it."""
    if node is None:
        return {"title": "End of the program"}
    origin = node.origin
    return {
        "title": node.op,
        "name": node.name,
        "module": module_and_type(origin),
        "location": f"{cell}:{origin.line}" if (cell := cell_label(origin.file)) else origin.location,
        "code": shorten(origin.code, 600),
        "attributes": ", ".join(attributes(node)),
        "problems": list(node.problems),
    }


def _index(text: str, old: Any) -> Any:
    try:
        return evaluate(f"__import__('numpy').s_[{text}]", {"old": old})
    except Exception as error:
        cause = "" if isinstance(error, IrrunError) else f" ({summarize(error)})"
        raise IrrunError(f"[{text}] is not an index{cause}. Try one like [0, 2:5] or [old < 0].") from None


def _within(whole: Any, item: Sequence[int], change: Callable[[Any], Any]) -> Any:
    """`whole`, with the part that `item` leads to changed."""
    if not item:
        return change(whole)
    return type(whole)(_within(each, item[1:], change) if i == item[0] else each for i, each in enumerate(whole))
