"""An `irrun.Diff`, side by side."""

from __future__ import annotations

from typing import Any

from irrun._frontend import Sides, escape

from .._pane import Pane, call
from .._static import changes_html, graphs_html
from .._workspace import Workspace


class DiffPane(Pane):
    kind, title, shows = "diff", "Before and after", ("Diff",)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        diff = workspace.subject.result
        self._sides = Sides.of_diff(diff)
        titles = [f"{each.format} {each.title or each.entry.name}" for each in (diff.before, diff.after)]
        self.push(verdict=diff.verdict, summary=diff.summary, titles=titles)

    @call(lane="graphs")
    def graphs(self) -> dict[str, Any]:
        return self._sides.graphs.described()

    @call(lane="graphs")
    def picture(self, side: int, focus: list[int]) -> str:
        return self._sides.graphs.sides[side].svg(focus)

    @call(lane="text")
    def lines(self, gap: list[int] | None = None, whole: bool = False) -> dict[str, Any]:
        return self._sides.lines(gap, whole=whole)

    @call(lane="graphs")
    def table(self) -> list[dict[str, Any]]:
        return self._sides.table()

    def static_html(self, *, whole: bool = False) -> str:
        diff, graphs = self.workspace.subject.result, graphs_html(self._sides)
        if not whole:
            return diff._repr_html_() + graphs
        table = diff.table.drop(columns="note").to_html(index=False, border=0, na_rep="")
        return f"<p>{escape(diff.summary)}</p>{changes_html(self._sides, None)}{graphs}{table}"

    def close(self) -> None:
        vars(self).pop("_sides", None)
        super().close()
