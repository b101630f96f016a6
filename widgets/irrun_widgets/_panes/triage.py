"""The groups of an `irrun.Triage`, their cases, and a debugger on any of those."""

from __future__ import annotations

from typing import Any

from irrun import IrrunError
from irrun._frontend import Groups, escape, shorten

from .._frame import Opener
from .._pane import call
from .._static import image
from .._workspace import Workspace

_CHARTED = 20


class TriagePane(Opener):
    """The state's `group` is the row of `Groups` whose cases are listed."""

    kind, title, shows = "triage", "Triage", ("Triage",)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        triage = workspace.subject.result
        groups = self._groups = Groups(triage)
        self.push(summary=triage.summary, groups=groups.rows, group=0 if groups.rows else None, totals=groups.totals)

    @call()
    def select(self, group: int) -> None:
        if not 0 <= group < len(self.state["groups"]):
            raise IrrunError(f"There is no group {group}.")
        self.push(group=group)

    @call()
    def cases(self, group: int) -> list[dict[str, Any]]:
        return self._groups.cases(group)

    @call(lane="open")
    def debug(self, case: str) -> None:
        """Open a case, with the backend that it failed on."""
        self.open(case, self._groups.subject(case))

    def static_html(self, *, whole: bool = False) -> str:
        groups = self.state["groups"]
        chart = image(_chart(groups if whole else groups[:_CHARTED]), "Cases in each group") if groups else ""
        cases = "".join(map(self._cases_html, range(len(groups)))) if whole else ""
        return self.workspace.subject.result._repr_html_() + chart + cases

    def close(self) -> None:
        vars(self).pop("_groups", None)
        super().close()

    def _cases_html(self, group: int) -> str:
        items = (
            f"<li>{escape(each['case'])}: <code>{escape(each['message'])}</code></li>" for each in self.cases(group)
        )
        title = escape(_label(self.state["groups"][group]))
        return f"<details><summary>{title}</summary><ul>{''.join(items)}</ul></details>"


def _label(group: dict[str, Any]) -> str:
    return shorten(f"{group['count']:,} · {group['stage']} · {group['op'] or group['message']}", 70)


def _chart(groups: list[dict[str, Any]]) -> str:
    most, height = max(group["count"] for group in groups), 20 * len(groups) + 8
    rows = "".join(
        f'<rect x="8" y="{20 * row + 7}" width="{max(2, 200 * group["count"] // most)}" height="14" '
        f'fill="{"#8691a0" if group["stage"] == "skipped" else "#d9731a"}"/><text x="216" y="{20 * row + 18}">'
        + escape(_label(group))
        + "</text>"
        for row, group in enumerate(groups)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" font-family="monospace" font-size="12">'
        f'<rect width="740" height="{height}" rx="4" fill="#fff"/>{rows}</svg>'
    )
