"""One backend against another. Each is judged by itself, and they differ where their verdicts or their faults do."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..._graph.analysis import Dependencies
from ..._judge.outcome import failure_of, first_line, unjudged_in, wrong_in
from ..._judge.rows import Row
from ..._judge.subjects import Observed
from ..._judge.tolerance import judge
from ..._support.errors import IrrunError
from .findings import Findings, Sides


def versus(ours: Findings, theirs: Findings) -> Findings:
    subject, reference = ours.sides.subject, theirs.sides.subject
    if theirs.outcome is not None and failure_of(theirs.outcome) and theirs.outcome.stage != "mismatch":
        raise IrrunError(
            f"The reference {reference} fails at stage {theirs.outcome.stage}, so there is nothing to compare with: "
            f"{first_line(theirs.outcome)}"
        )
    others = {row.node.name: row for row in theirs.rows}
    merged = replace(ours, sides=Sides(subject, reference), rows=[], remarks=[], blamed=None, failure="")
    dependencies = Dependencies((ours.replay.program if ours.replay else ours.program).entry)
    spoiled: set[str] = set()
    for row in ours.rows:
        other = others.get(row.node.name, replace(row, verdict="not observed", cells={}))
        inherits = any(dependencies.base(value.name) in spoiled for value in row.node.reads)
        row = replace(row, cells={**row.cells, "reference_error": other.cells.get("error", np.nan)})
        if row.is_fault and other.is_fault and _is_same_fault(row, other):
            row.verdict, row.note = "agrees", f"both are wrong in the same way: {row.note}"
        elif other.is_fault and not row.is_fault:
            row.verdict, row.note = other.verdict, f"it is {reference} that is wrong here: {other.note}"
        elif row.lacks_reference:
            _compare_directly(row, ours, theirs, inherits)
        elif "inherited" in (row.verdict, other.verdict) and not row.is_fault:
            row.verdict = "inherited" if inherits else "agrees"
        if row.is_fault or inherits:
            spoiled.update(dependencies.base(value.name) for value in row.node.outputs)
        merged.rows.append(row)
    merged.unknown, differing = _unjudged(ours, theirs)
    if differing and not merged.first_fault:
        merged.failure = differing
    elif merged.first_fault or _outputs_differ(ours, theirs):
        side = ours if ours.failure or not theirs.failure else theirs
        merged.failure, merged.culprit = side.failure, side.culprit
        is_still_wrong = merged.first_fault and side.first_fault and merged.first_fault.node is side.first_fault.node
        merged.blamed = side.blamed if side.failure or is_still_wrong else None
    return merged


def _unjudged(ours: Findings, theirs: Findings) -> tuple[str, str]:
    """What stays unknown, and what differs, once the outputs that only the backends can compute are compared."""
    unjudged = [{} if each.outcome is None else unjudged_in(each.outcome) for each in (ours, theirs)]
    first, second = ({at: result for at, result in each.items() if result is not None} for each in unjudged)
    unknown = ours.unknown or theirs.unknown
    if not first or first.keys() != second.keys():
        return unknown, ""
    found = ((position, judge(first[position], second[position])) for position in sorted(first))
    differing = next((f"output {position}: {difference}" for position, difference in found if difference), "")
    return "" if all(len(each) == len(first) for each in unjudged) else unknown, differing


def _is_same_fault(ours: Row, theirs: Row) -> bool:
    if "error" not in ours.cells or "error" not in theirs.cells or ours.verdict != "at fault":
        return ours.cause == theirs.cause
    alike = (np.isclose(ours.cells[name], theirs.cells[name], rtol=0.05, atol=0) for name in ("error", "relative"))
    return all(alike) and ours.leans == theirs.leans


def _outputs_differ(ours: Findings, theirs: Findings) -> bool:
    """Whether the outputs of the untouched programs differ, where no op accounts for them."""
    if not (ours.failure and theirs.failure) or ours.outcome is None or theirs.outcome is None:
        return bool(ours.failure or theirs.failure)
    first, second = (
        {each.position: each.difference.actual for each in wrong_in(o)} for o in (ours.outcome, theirs.outcome)
    )
    return not first or first.keys() != second.keys() or any(judge(first[key], second[key]) for key in first)


def _compare_directly(row: Row, ours: Findings, theirs: Findings, inherits: bool) -> None:
    """Give a verdict on an op that only the backends can run."""
    subjects = [each.replay.subject for each in (ours, theirs) if each.replay]
    sides = [each.values for each in subjects if isinstance(each, Observed)]
    names = [value.name for value in row.node.outputs if len(sides) == 2 and all(value.name in each for each in sides)]
    if names:
        found = next(filter(None, (judge(sides[0][name], sides[1][name]) for name in names)), None)
        row.verdict, row.note = ("inherited" if inherits else "at fault") if found else "agrees", str(found or "")
