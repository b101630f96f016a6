"""The table of verdicts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from irrun._draw.marks import spell
from irrun._graph.types import abbreviate

from .._pane import Pane, call
from .._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Comparison, Program


class ComparisonPane(Pane):
    kind, title = "comparison", "Table"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.follow("comparison", self._show)
        self.follow("selected", lambda: self.push(position=workspace.position))

    @call()
    def select(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name, by=self)

    def static_html(self, *, whole: bool = False) -> str:
        comparison = self.workspace.comparison
        return "" if comparison is None else comparison._repr_html_()

    def _show(self) -> None:
        workspace = self.workspace
        if workspace.comparison is not None:
            self.push(table=table_pane(workspace.comparison, workspace.program, workspace.positions))
        else:
            self.push(table=workspace.survey.table if workspace.survey else {"summary": workspace.judging})


def table_pane(comparison: Comparison, program: Program, positions: Mapping[str, int]) -> dict[str, Any]:
    rows = [
        {
            "position": positions[node.name],
            "verdict": row["verdict"],
            "cells": [
                node.name,
                row["op"],
                f"{abbreviate(row['dtype'])}{list(row['shape'])}" if row["dtype"] else "",
                spell(row["verdict"]),
                _error(row["error"]),
                _error(row["accumulated"]),
                row["module"],
                ": ".join(filter(None, (node.origin.location, node.origin.code))),
            ],
        }
        for node, row in zip(program.nodes, comparison.table.to_dict("records"), strict=True)
    ]
    columns = ["name", "op", "type", "verdict", "error", "accumulated", "module", "source"]
    return {"summary": comparison.summary[:1].upper() + comparison.summary[1:], "columns": columns, "rows": rows}


def _error(error: float | None) -> str:
    return "" if error is None or math.isnan(error) else f"{error:.1e}" if error else "0"
