"""An `irrun.Diff`, side by side."""

from __future__ import annotations

import math
from typing import Any

from irrun import Diff
from irrun._formats.dumps.model import LazyProgram
from irrun._graph.types import abbreviate
from irrun._support.text import escape
from irrun._views.drawing.marks import spell

from .._pane import Pane, call
from .._sides import Sides
from .._workspace import Workspace


class DiffPane(Pane):
    kind, title = "diff", "Before and after"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        diff: Diff = workspace.result
        self._sides = Sides(LazyProgram.of(diff.before), LazyProgram.of(diff.after), diff)
        titles = [f"{each.format} {each.title or each.entry.name}" for each in (diff.before, diff.after)]
        self.push(verdict=diff.verdict, summary=diff.summary, titles=titles)

    @classmethod
    def fits(cls, workspace: Workspace) -> bool:
        return isinstance(workspace.result, Diff)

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
        old, new = self._sides.graphs.sides
        return [
            {
                "places": [old.places([row["name"]]), new.places([row["after"]])],
                "verdict": row["verdict"],
                "notable": row["change"] != "same" or row["verdict"] not in ("agrees", "not run"),
                "note": " ".join(filter(None, (row["note"], row["source"])))[:600],
                "cells": [
                    f"{row['name']}  {row['op']}".strip(),
                    f"{row['after']}  {row['after_op']}".strip(),
                    row["change"],
                    f"{abbreviate(row['dtype'])}{list(row['shape'])}" if row["dtype"] else "",
                    row["verdict"] and spell(row["verdict"]),
                    "" if row["error"] is None or math.isnan(row["error"]) else f"{row['error']:.3g}",
                ],
            }
            for row in self.workspace.result.table.to_dict("records")
        ]

    def static_html(self, *, whole: bool = False) -> str:
        diff, graphs = self.workspace.result, self._sides.graphs
        if not whole:
            return diff._repr_html_() + graphs.static_html()
        table = diff.table.drop(columns="note").to_html(index=False, border=0, na_rep="")
        return f"<p>{escape(diff.summary)}</p>{graphs.changes_html(None)}{graphs.static_html()}{table}"

    def close(self) -> None:
        vars(self).pop("_sides", None)
        super().close()
