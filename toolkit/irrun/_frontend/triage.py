"""The groups of a triage, their cases, and the program of any one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._compilers.registry import resolve
from .._judge.outcome import UNKNOWN
from .._runner.diagnostics import headline
from .._support.errors import IrrunError
from .._verbs.triage.rows import SKIPPED
from .subject import Subject

if TYPE_CHECKING:
    from .._verbs.triage.run import Triage

_UNGROUPED = {
    UNKNOWN: "some result of these could not be compared",
    SKIPPED: "irrun could not load these, or hand them over",
}


class Groups:
    """`rows` has one for each of `Triage.groups`, and then one each for the cases that are unknown or were skipped."""

    def __init__(self, triage: Triage) -> None:
        self._triage = triage
        stages = triage.table["stage"]
        passed, others = int((stages == "ok").sum()), {stage: int((stages == stage).sum()) for stage in _UNGROUPED}
        self.totals = {"failed": len(stages) - passed - sum(others.values()), **others, "passed": passed}
        self.rows = [_described(group) for group in triage.groups.to_dict("records")]
        self.rows += [
            {"count": number, "share": "", "stage": stage, "op": "", "ops": "", "message": _UNGROUPED[stage]}
            for stage, number in others.items()
            if number
        ]

    def cases(self, group: int) -> list[dict[str, Any]]:
        """Those of one row, the smallest first."""
        table, groups = self._triage.table, self._triage.groups
        if group >= len(groups):
            members = table[table["stage"] == self.rows[group]["stage"]]
        else:
            members = table[(table["fingerprint"] == groups["fingerprint"].iloc[group]) & (table["stage"] != SKIPPED)]
        return [
            {name: row[name] for name in ("case", "entry", "ops")} | {"message": headline(row["message"])[:600]}
            for row in members.sort_values("ops", kind="stable").to_dict("records")
        ]

    def subject(self, case: str) -> Subject:
        """A case's program, with the backend that it failed on."""
        from .._verbs.triage.job import program_of
        from .._verbs.triage.run import backend_given

        table = self._triage.table
        rows = table[table["case"] == case].to_dict("records")
        if not rows:
            raise IrrunError(f"There is no case {case!r}.")
        program = program_of(Path(rows[0]["path"]), rows[0]["entry"])
        return Subject(program, None if rows[0]["stage"] == SKIPPED else resolve(backend_given(self._triage), program))


def _described(group: dict[Any, Any]) -> dict[str, Any]:
    ops = group["by_op"]
    return {
        "count": group["count"],
        "share": f"{group['share']:.0%}" if group["share"] >= 0.01 else "<1%",
        "stage": group["stage"],
        "op": group["op"] or (f"{len(ops)} kinds of op" if ops else ""),
        "ops": "\n".join(f"{number} of {op}" for op, number in list(ops.items())[:20]),
        "message": group["message"][:600],
    }
