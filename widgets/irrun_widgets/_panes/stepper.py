"""The stepper's buttons, the op that it stands on, and its breakpoints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from irrun import Breakpoint, IrrunError
from irrun._graph.model import Value
from irrun._support.errors import summarize
from irrun._support.text import escape
from irrun._verbs.step.editing import changed
from irrun._verbs.step.expressions import compiled, evaluate
from irrun._views.drawing.marks import WORTH_A_VISIT, spell

from .._pane import Pane, call
from .._stepping import Stepping
from .._stops import describe
from .._values import value_rows
from .._workspace import Inspected, Stop, Workspace

_MOVES = ("back", "next", "into", "out", "resume", "restart", "next_iteration", "previous_iteration")
_QUICK = 300_000  # Elements. The statistics of a larger tensor come a moment after the step.
Side = Literal["inputs", "outputs"]


class StepperPane(Pane):
    kind, title = "stepper", "Op"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._stepping = workspace.service(Stepping)
        self.follow("stop", self._show_op)
        self.follow("selected verdicts", self._show_verdict)
        self.follow("stepping", self._show_stepper)

    @call(lane="engine")
    def move(self, move: str) -> None:
        if move not in _MOVES:
            raise IrrunError(f"The stepper has no move {move!r}.")
        self._stepping.move(move)

    @call(lane="engine")
    def iterate(self, number: int) -> None:
        self._stepping.move("go_to_iteration", number)

    @call(lane="engine")
    def run_to(self, target: str) -> None:
        """To a node, be it behind; or on to the next op of a type, or call of a function."""
        directory = self._stepping.stepper_now._directory
        name = directory.known(target.strip())
        node = directory.node(name)
        if name == node.name or any(name == value.name for value in node.outputs):
            return self.workspace.select(node.name)
        self._stepping.move("run_until", name)

    @call()
    def select(self, name: str) -> None:
        self.workspace.select(name)

    @call()
    def show_source(self) -> None:
        self.workspace.show("source")

    @call()
    def interrupt(self) -> None:
        self._stepping.stepper_now.interrupt()

    @call()
    def inspect(self, side: Side, at: list[int]) -> None:
        self.workspace.inspect(Inspected(side, at[0], tuple(at[1:])))

    @call(lane="engine")
    def edit(self, op: str | None, side: Side, at: list[int], index: str, expression: str) -> bool:
        """`index` is what goes between NumPy's brackets, and in `expression`, `old` is what is there now."""
        stop = self.workspace.stop
        if stop is None or op != self.workspace.selected:
            raise IrrunError("The stepper has moved on, so nothing was changed.")
        name = self._values(stop, side)[at[0]].name
        compiled(expression)

        def new(old: Any) -> Any:
            where = _index(index, old) if index.strip() else None
            return changed(old, lambda part: evaluate(expression, {"old": part}), where, name)

        self._stepping.edit(name, lambda whole: _within(whole, at[1:], new))
        return True

    @call()
    def add_breakpoint(self, kind: str, text: str = "") -> bool:
        if kind == "node" and not text.strip() and self.workspace.selected is not None:
            text = self.workspace.selected
        elif kind == "op" and not text.strip() and self.workspace.node is not None:
            text = self.workspace.node.op
        elif kind != "node":
            text = text.strip()
        parts: dict[str, Any] = {"node": text, "op": text, "condition": text, "nan": True, "mismatch": True}
        self._stepping.stepper_now.add_breakpoint(**{kind: parts[kind]})
        return True

    @call()
    def toggle_breakpoint(self) -> None:
        if self.workspace.selected is not None:
            self.workspace.toggle_breakpoint(self.workspace.selected)

    @call()
    def change_breakpoint(self, number: int, text: str, enabled: bool | None) -> None:
        """None removes it. `text` guards against a list that has changed since it was shown."""
        stepper = self._stepping.stepper_now
        points: Sequence[Breakpoint] = stepper.breakpoints[number : number + 1]
        for point in (each for each in points if str(each) == text):
            stepper.remove_breakpoint(point) if enabled is None else stepper.enable_breakpoint(point, enabled)

    def static_html(self, *, whole: bool = False) -> str:
        stop = self.workspace.stop
        if not whole or stop is None or stop.node is None:
            return ""
        rows = [
            [side[:-1], *(row.get(key, "") for key in ("name", "type", "range", "warning"))]
            for side, each in self._rows(stop).items()
            for row in each
        ]
        cells = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
        notes = (describe(stop.node)["attributes"], stop.reason, "Values were edited on the way here." * stop.edited)
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes if note)
        return f"<p><b>{escape(stop.node.describe())}</b></p>{paragraphs}<table>{cells}</table>"

    def _show_op(self) -> None:
        workspace, stop = self.workspace, self.workspace.stop
        if stop is None:  # The last op stays in view, since the engine is mostly there in a moment.
            return self.push(heading=describe(workspace.node)["title"])
        rows = self._rows(stop, _QUICK)
        self.push(op=self._stepping.details, values=rows, heading=None)
        if any(row.get("pending") for each in rows.values() for row in each):
            workspace.submit("statistics", self._show_statistics, key=self.id)

    def _show_statistics(self) -> None:
        if (stop := self.workspace.stop) is not None:
            rows = self._rows(stop)
            with self.workspace.lock:
                if self.workspace.stop is stop:
                    self.push(values=rows)

    def _show_verdict(self) -> None:
        verdict = self.workspace.verdicts.get(self.workspace.selected or "")
        self.push(verdict=verdict and {"text": spell(verdict), "bad": verdict in WORTH_A_VISIT})

    def _show_stepper(self) -> None:
        points = [{"text": str(each), "enabled": each.enabled} for each in self._stepping.stepper_now.breakpoints]
        self.push(breakpoints=points, running=self._stepping.running)

    def _rows(self, stop: Stop, largest: float = math.inf) -> dict[str, list[dict[str, Any]]]:
        sides: tuple[Side, ...] = ("outputs", "inputs")
        return {side: value_rows(self._values(stop, side), getattr(stop, side), largest) for side in sides}

    def _values(self, stop: Stop, side: Side) -> Sequence[Value]:
        if stop.node is None:
            return self.workspace.program.entry.outputs if side == "outputs" and not self.workspace.closed else ()
        return stop.node.outputs if side == "outputs" else stop.node.reads


def _index(text: str, old: Any) -> Any:
    try:
        return evaluate(f"__import__('numpy').s_[{text}]", {"old": old})
    except Exception as error:
        cause = "" if isinstance(error, IrrunError) else f" ({summarize(error)})"
        raise IrrunError(f"[{text}] is not an index{cause}. Try one like [0, 2:5] or [old < 0].") from None


def _within(whole: Any, item: Sequence[int], change: Callable[[Any], Any]) -> Any:
    if not item:
        return change(whole)
    return type(whole)(_within(each, item[1:], change) if i == item[0] else each for i, each in enumerate(whole))
