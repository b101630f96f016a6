"""The table of verdicts, and the plot of errors. The browser pulls the rows in view, so any length is quick."""

from __future__ import annotations

import bisect
import threading
from collections.abc import Sequence
from typing import Any

from irrun._frontend import Evidence, Sheet, escape

from .._judge import Judge
from .._pane import Pane, call
from .._workspace import Workspace

_STATIC_CELL = "text-align:left;white-space:nowrap"
_STATIC_ROWS = 30


class ComparisonPane(Pane):
    """Shows the workspace's comparison or ranking or, until there is one, its run on the engine."""

    kind, title = "comparison", "Table"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._lock = threading.RLock()
        self._evidence = Evidence()
        self._made: tuple[Any, Sheet] | None = None
        self._settings: dict[str, Any] = {"text": "", "verdicts": [], "sort": None, "descending": False}
        self._starts = [workspace.positions[node.name] for node in workspace.program.nodes]
        self.follow("comparison", self._on_comparison)
        self.follow("selected", lambda: self.push(row=workspace.selected and self._row_of(workspace.selected)))
        self.follow("culprits", self._on_culprits)

    @call(lane="table")
    def overview(self) -> dict[str, Any] | None:
        return None if (sheet := self._sheet()) is None else sheet.overview()

    @call(lane="table", latest=True)
    def arrange(
        self, text: str = "", verdicts: Sequence[str] = (), sort: str | None = None, descending: bool = False
    ) -> None:
        settings: dict[str, Any] = {"text": text, "verdicts": list(verdicts), "sort": sort, "descending": descending}
        with self._lock:
            if (sheet := self._sheet()) is not None:
                sheet.arrange(**settings)
                self._settings = settings
                self.push(settings=settings)

    @call(lane="table")
    def locate(self) -> dict[str, Any] | None:
        """How many rows pass the filter, and the place among them of the current op."""
        if (sheet := self._sheet()) is None:
            return None
        return {"count": len(sheet.order), "place": sheet.place_of(self.state.get("row"))}

    @call(lane="table")
    def rows(self, start: int, count: int) -> list[dict[str, Any]]:
        sheet = self._sheet()
        return [] if sheet is None else sheet.window(start, count, sheet.columns)

    @call()
    def select(self, row: int) -> None:
        ranking = self.workspace.subject.ranking
        self.workspace.select(ranking.table["name"].iloc[row] if ranking else self.workspace.program.nodes[row].name)

    @call(lane="table")
    def move(self, by: int) -> None:
        """To a neighbouring row, as they are shown."""
        if (sheet := self._sheet()) is not None and len(sheet.order):
            place = sheet.place_of(self.state.get("row"))
            self.select(int(sheet.order[0 if place is None else min(max(place + by, 0), len(sheet.order) - 1)]))

    @call()
    def compare(self, backend: str) -> None:
        self.workspace.service(Judge).compare(backend)

    def static_html(self, *, whole: bool = False) -> str:
        if (sheet := self._evidence.sheet()) is None:  # A new one, whatever the filter is.
            return ""
        total = len(sheet.names)
        count = total if whole else _STATIC_ROWS
        start = max(0, min(int(sheet.faults[0]) - 5, total - count)) if len(sheet.faults) else 0
        columns = sheet.main + ["source"] * ("source" in sheet.columns)
        lines = ["<tr>" + "".join(f'<th style="text-align:left">{escape(each)}</th>' for each in columns) + "</tr>"]
        for row in sheet.window(start, count, columns):
            opening, closing = ("<b>", "</b>") if row["fault"] else ("", "")
            cells = (f'<td style="{_STATIC_CELL}">{opening}{escape(each)}{closing}</td>' for each in row["cells"])
            lines.append(f"<tr>{''.join(cells)}</tr>")
        more = f"<p>Rows {start + 1:,} to {start + count:,} of {total:,}.</p>" * (count < total)
        return f"<p>{escape(self.state['summary'])}</p><table>{''.join(lines)}</table>{more}"

    def close(self) -> None:
        super().close()
        self._evidence, self._made = Evidence(), None

    def _on_comparison(self) -> None:
        workspace = self.workspace
        evidence = workspace.evidence
        comparison, source = evidence.comparison, evidence.source
        version = self.state.get("version", 0)
        if source is not self._evidence.source:
            self._evidence, version = evidence, version + 1
            self._settings = {**self._settings, "verdicts": [], "sort": None}
            summary = evidence.summary
            self.push(summary=summary if evidence.ranking else summary[:1].upper() + summary[1:])
        offer = evidence.survey is not None and not workspace.judging
        self.push(
            version=version,
            settings=self._settings,
            judging=workspace.judging,
            unjudged=evidence.unjudged if comparison is None else "",
            busy=bool(workspace.judging),
            backends=workspace.subject.backends if offer else [],
        )

    def _sheet(self) -> Sheet | None:
        with self._lock:
            evidence = self._evidence
            if self._made is None or self._made[0] is not evidence:
                if (sheet := evidence.sheet()) is None:
                    return None
                sheet.arrange(**self._settings)
                self._made = evidence, sheet
            return self._made[1]

    def _on_culprits(self) -> None:
        rows = {self._row_of(name) for name in self.workspace.blamed}
        self.push(blamed=sorted(row for row in rows if row is not None))

    def _row_of(self, name: str) -> int | None:
        """An op inside a region has the row of the op that holds it. A ranking has its own order, and not every op."""
        if ranking := self.workspace.subject.ranking:
            return ranking.rows.get(name)
        return bisect.bisect_right(self._starts, self.workspace.positions[name]) - 1
