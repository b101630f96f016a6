"""The stepper's buttons, the op that it stands on, and its breakpoints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from irrun import Breakpoint, IrrunError
from irrun._frontend import Inspected, escape

from .._pane import Pane, call
from .._stepping import Stepping
from .._workspace import Workspace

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
        self._stepping.move(move)

    @call(lane="engine")
    def iterate(self, number: int) -> None:
        self._stepping.move("go_to_iteration", number)

    @call(lane="engine")
    def run_to(self, target: str) -> None:
        """To a node, be it behind; or on to the next op of a type, or call of a function."""
        if isinstance(found := self._stepping.session.find(target), str):
            self._stepping.move("run_until", found)
        else:
            self.workspace.select(found.name)

    @call()
    def select(self, name: str) -> None:
        self.workspace.select(name)

    @call()
    def show_source(self) -> None:
        self.workspace.show("source")

    @call()
    def interrupt(self) -> None:
        self._stepping.session.stepper.interrupt()

    @call()
    def inspect(self, side: Side, at: list[int]) -> None:
        self.workspace.inspect(Inspected(side, at[0], tuple(at[1:])))

    @call(lane="engine")
    def edit(self, op: str | None, side: Side, at: list[int], index: str, expression: str) -> bool:
        """`index` is what goes between NumPy's brackets, and in `expression`, `old` is what is there now."""
        stop = self.workspace.stop
        if stop is None or op != self.workspace.selected:
            raise IrrunError("The stepper has moved on, so nothing was changed.")
        self._stepping.edit(stop, Inspected(side, at[0], tuple(at[1:])), index, expression)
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
        self._stepping.session.stepper.add_breakpoint(**{kind: parts[kind]})
        return True

    @call()
    def toggle_breakpoint(self) -> None:
        if self.workspace.selected is not None:
            self.workspace.toggle_breakpoint(self.workspace.selected)

    @call()
    def change_breakpoint(self, number: int, text: str, enabled: bool | None) -> None:
        """None removes it. `text` guards against a list that has changed since it was shown."""
        stepper = self._stepping.session.stepper
        points: Sequence[Breakpoint] = stepper.breakpoints[number : number + 1]
        for point in (each for each in points if str(each) == text):
            stepper.remove_breakpoint(point) if enabled is None else stepper.enable_breakpoint(point, enabled)

    def static_html(self, *, whole: bool = False) -> str:
        stop = self.workspace.stop
        if not whole or stop is None or stop.node is None:
            return ""
        rows = [
            [side[:-1], *(row.get(key, "") for key in ("name", "type", "range", "warning"))]
            for side, each in stop.rows().items()
            for row in each
        ]
        cells = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
        notes = (stop.details["attributes"], stop.reason, "Values were edited on the way here." * stop.edited)
        paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes if note)
        return f"<p><b>{escape(stop.node.describe())}</b></p>{paragraphs}<table>{cells}</table>"

    def _show_op(self) -> None:
        workspace, stop = self.workspace, self.workspace.stop
        if stop is None:  # The last op stays in view, since the engine is mostly there in a moment.
            return self.push(heading=workspace.node.op if workspace.node else "End of the program")
        rows = stop.rows(_QUICK)
        self.push(op=stop.details, values=rows, heading=None)
        if any(row.get("pending") for each in rows.values() for row in each):
            workspace.submit("statistics", self._show_statistics, key=self.id)

    def _show_statistics(self) -> None:
        if (stop := self.workspace.stop) is not None:
            rows = stop.rows()
            with self.workspace.lock:
                if self.workspace.stop is stop:
                    self.push(values=rows)

    def _show_verdict(self) -> None:
        self.push(verdict=self.workspace.evidence.verdict_on(self.workspace.selected))

    def _show_stepper(self) -> None:
        points = [{"text": str(each), "enabled": each.enabled} for each in self._stepping.session.stepper.breakpoints]
        self.push(breakpoints=points, running=self._stepping.running)
