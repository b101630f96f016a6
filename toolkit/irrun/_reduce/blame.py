"""`compare` for a backend: its final outputs are judged, and where they are wrong a search finds the op to blame."""

from __future__ import annotations

from typing import Any

from .._backends.spec import Backend
from .._engine.trace import identify
from .._graph.program import Program
from .find import Culprits


def backend_rows(program: Program, backend: Backend) -> tuple[list[dict[str, Any]], str]:
    """A row for each op, and what went wrong if anything did."""
    search = Culprits(program, backend)
    culprit = next(search, None)
    scope = search._root
    positions = {node.name: position for position, node in enumerate(scope.nodes)}  # It lacks the `check` ops.
    outcome = search._first
    assert outcome is not None
    wrong = {each.value.name: each for each in outcome._wrong}
    outputs = {value.name for value in scope.program.entry.outputs}
    blamed = set()
    if culprit is not None and culprit.minimal:
        located = culprit._candidate.located
        place, blamed = located.scope, set(located.cut.keep)
        while place.parent is not None:
            place, holder = place.parent
            blamed = {holder}

    rows = []
    for node in program.nodes:
        position = positions.get(node.name)
        names = [value.name for value in node.outputs]
        if position in blamed and culprit is not None:
            verdict, note = "at fault", f"stage {culprit.outcome.stage}: {culprit.outcome._headline()}"
        elif found := next((wrong[name] for name in names if name in wrong), None):
            verdict, note = "inherited", str(found.difference)
        elif outcome.stage in ("ok", "mismatch") and outputs.intersection(names):
            verdict, note = "agrees", ""
        else:
            verdict, note = "not observed", ""
        results = () if position is None else scope.results[position]
        rows.append({**identify(node, results), "verdict": verdict, "note": note})
    flaky = " (flaky: it did not repeat)" if search.flaky else ""
    return rows, "" if outcome.ok else f"stage {outcome.stage}{flaky}: {outcome._headline()}"
