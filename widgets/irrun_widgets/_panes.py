"""What the comparison and culprit panes show, as plain data for the browser."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from irrun._draw.marks import spell
from irrun._graph.types import abbreviate

from ._search import BackgroundSearch
from ._stepping import describe

if TYPE_CHECKING:
    from irrun import Comparison, Culprit

_MOST_OPS = 12


def table_pane(comparison: Comparison, positions: Mapping[str, int]) -> dict[str, Any]:
    rows = [
        {
            "position": positions[row["name"]],
            "verdict": row["verdict"],
            "cells": [
                row["name"],
                row["op"],
                f"{abbreviate(row['dtype'])}{list(row['shape'])}" if row["dtype"] else "",
                spell(row["verdict"]),
                _error(row["error"]),
                _error(row["accumulated"]),
                row["module"],
                row["source"],
            ],
        }
        for row in comparison.table.to_dict("records")
    ]
    columns = ["name", "op", "type", "verdict", "error", "accumulated", "module", "source"]
    return {"summary": comparison.summary, "columns": columns, "rows": rows}


def search_pane(search: BackgroundSearch) -> dict[str, Any]:
    if search.running:
        button = {"label": "Stop", "action": "stop", "disabled": search.stopped}
    else:
        label = "Search again" if search.starts_over else "Find next culprit" if search.culprits else "Find culprit"
        button = {"label": label, "action": "find", "disabled": search.exhausted}
    return {"button": button, "status": search.status, "running": search.running, "failed": search.error is not None}


def culprit_pane(culprit: Culprit, positions: Mapping[str, int]) -> dict[str, Any]:
    facts = [
        "confirmed in a fresh process" if culprit.confirmed else "not confirmed",
        *([] if culprit.minimal else ["may not be minimal"]),
        f"{culprit.attempts} attempts",
    ]
    return {
        "stage": culprit.outcome.stage,
        "message": culprit.outcome.message,
        "facts": " · ".join(facts),
        "ops": [{**describe(node), "position": positions.get(node.name)} for node in culprit.nodes[:_MOST_OPS]],
        "more": max(len(culprit.nodes) - _MOST_OPS, 0),
        "code": culprit.code,
    }


def _error(error: float | None) -> str:
    return "" if error is None or math.isnan(error) else f"{error:.1e}" if error else "0"
