"""The groups of an `irrun.Triage`, their cases, and a debugger on any of those."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import irrun
from irrun import IrrunError, Program
from irrun._compilers.backend import resolve
from irrun._runner.fingerprint import headline
from irrun._runner.outcome import UNKNOWN
from irrun._support.text import escape, shorten
from irrun._verbs.triage.rows import SKIPPED

from .._opener import Opener
from .._pane import call
from .._static import image
from .._workspace import Workspace

_CHARTED = 20

_APART = {
    UNKNOWN: "some result of these could not be compared",
    SKIPPED: "irrun could not load these, or hand them over",
}


class TriagePane(Opener):
    """`group` is the row of `Triage.groups` whose cases are listed. The skipped cases come after the last."""

    kind, title = "triage", "Triage"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        triage = workspace.result
        stages = triage.table["stage"]
        groups = [_described(group) for group in triage.groups.to_dict("records")]
        passed, apart = int((stages == "ok").sum()), {stage: int((stages == stage).sum()) for stage in _APART}
        groups += [
            {"count": number, "share": "", "stage": stage, "op": "", "ops": "", "message": _APART[stage]}
            for stage, number in apart.items()
            if number
        ]
        self.push(summary=triage.summary, groups=groups, group=0 if groups else None)
        failed = len(stages) - passed - sum(apart.values())
        self.push(totals={"failed": failed, **apart, "passed": passed})

    @classmethod
    def fits(cls, workspace: Workspace) -> bool:
        return hasattr(workspace.result, "groups") and isinstance(workspace.result, irrun.Triage)  # It needs pandas.

    @property
    def group(self) -> int | None:
        return self.state["group"]

    @call()
    def select(self, group: int) -> None:
        if not 0 <= group < len(self.state["groups"]):
            raise IrrunError(f"There is no group {group}.")
        self.push(group=group)

    @call()
    def cases(self, group: int) -> list[dict[str, Any]]:
        """The smallest first."""
        table, groups = self.workspace.result.table, self.workspace.result.groups
        if group >= len(groups):
            members = table[table["stage"] == self.state["groups"][group]["stage"]]
        else:
            members = table[(table["fingerprint"] == groups["fingerprint"].iloc[group]) & (table["stage"] != SKIPPED)]
        return [
            {name: row[name] for name in ("case", "entry", "ops")} | {"message": headline(row["message"])[:600]}
            for row in members.sort_values("ops", kind="stable").to_dict("records")
        ]

    @call(lane="open")
    def debug(self, case: str) -> None:
        """Open a case, with the backend that it failed on."""
        triage = self.workspace.result
        rows = triage.table[triage.table["case"] == case].to_dict("records")
        if not rows:
            raise IrrunError(f"There is no case {case!r}.")
        program = _program(Path(rows[0]["path"]), rows[0]["entry"])
        backend = None if rows[0]["stage"] == SKIPPED else resolve(triage._choice, program)
        self.open(case, program, backend)

    def static_html(self, *, whole: bool = False) -> str:
        groups = self.state["groups"]
        chart = image(_chart(groups if whole else groups[:_CHARTED]), "Cases in each group") if groups else ""
        cases = "".join(map(self._cases_html, range(len(groups)))) if whole else ""
        return self.workspace.result._repr_html_() + chart + cases

    def _cases_html(self, group: int) -> str:
        items = (
            f"<li>{escape(each['case'])}: <code>{escape(each['message'])}</code></li>" for each in self.cases(group)
        )
        title = escape(_label(self.state["groups"][group]))
        return f"<details><summary>{title}</summary><ul>{''.join(items)}</ul></details>"


def _program(path: Path, entry: str) -> Program:
    """Of a file with several programs, the one that the row is about."""
    from irrun._verbs.triage.job import _sections

    program = irrun.load(path)
    if not entry:
        return program
    if build := dict(_sections(path, program)).get(entry):
        return build()
    raise IrrunError(f"{path} has changed since the triage: it no longer holds {entry}.")


def _described(group: dict[str, Any]) -> dict[str, Any]:
    ops = group["by_op"]
    return {
        "count": group["count"],
        "share": f"{group['share']:.0%}" if group["share"] >= 0.01 else "<1%",
        "stage": group["stage"],
        "op": group["op"] or (f"{len(ops)} kinds of op" if ops else ""),
        "ops": "\n".join(f"{number} of {op}" for op, number in list(ops.items())[:20]),
        "message": group["message"][:600],
    }


def _label(group: dict[str, Any]) -> str:
    return shorten(f"{group['count']:,} · {group['stage']} · {group['op'] or group['message']}", 70)


def _chart(groups: list[dict[str, Any]]) -> str:
    most, height = max(group["count"] for group in groups), 20 * len(groups) + 8
    rows = "".join(
        f'<rect x="8" y="{20 * row + 7}" width="{max(2, 200 * group["count"] // most)}" height="14" '
        f'fill="{"#8691a0" if group["stage"] == SKIPPED else "#d9731a"}"/><text x="216" y="{20 * row + 18}">'
        + escape(_label(group))
        + "</text>"
        for row, group in enumerate(groups)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="monospace" font-size="12">'
        f'<rect width="740" height="{height}" rx="4" fill="#fff"/>{rows}</svg>'
    )
