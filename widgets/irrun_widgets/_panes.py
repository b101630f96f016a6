"""What the comparison and culprit panes show, as plain data for the browser."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from irrun import IrrunError
from irrun._draw.marks import spell
from irrun._draw.text import count
from irrun._graph.types import abbreviate
from irrun._markdown import spans

from ._search import BackgroundSearch
from ._stepping import describe
from ._text import one_line

if TYPE_CHECKING:
    from irrun import Comparison, Culprit, Explanation, Program

_MOST_OPS = 12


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


def search_pane(search: BackgroundSearch) -> dict[str, Any]:
    if not search.possible:
        button = {"label": "Find culprit", "action": "find", "disabled": True, "hidden": True}
    elif search.running:
        button = {"label": "Stop", "action": "stop", "disabled": search.stopping}
    else:
        label = "Search again" if search.starts_over else "Find next culprit" if search.culprits else "Find culprit"
        button = {"label": label, "action": "find", "disabled": search.exhausted}
    return {"button": button, "status": search.status, "running": search.running, "failed": search.error is not None}


def culprit_pane(culprit: Culprit, positions: Mapping[str, int]) -> dict[str, Any]:
    facts = [
        "confirmed in a fresh process" if culprit.confirmed else "not confirmed",
        *([] if culprit.minimal else ["may not be minimal"]),
        count(culprit.attempts, "attempt"),
        culprit.note,
    ]
    try:
        code = culprit.code
    except IrrunError as error:
        code = f"# {one_line(error)}"
    return {
        "backend": culprit.backend.name,
        "stage": culprit.outcome.stage,
        "message": culprit.outcome.message,
        "facts": " · ".join(filter(None, facts)),
        "ops": [{**describe(node), "position": positions.get(node.name)} for node in culprit.nodes[:_MOST_OPS]],
        "more": max(len(culprit.nodes) - _MOST_OPS, 0),
        "code": code,
        "explanation": None if culprit._explanation is None else _explanation_pane(culprit._explanation),
    }


def _explanation_pane(explanation: Explanation) -> dict[str, Any]:
    """Each sentence is plain text and code, by turns."""
    return {"sentences": list(map(spans, explanation.splitlines())), "lowered": explanation._drawing}


def _error(error: float | None) -> str:
    return "" if error is None or math.isnan(error) else f"{error:.1e}" if error else "0"
