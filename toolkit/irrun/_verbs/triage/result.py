"""The result of `triage`: a row per case, and a row per fingerprint."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..._judge.outcome import UNKNOWN
from ..._runner.diagnostics import headline
from ..._support.text import count, rows_left_out
from .rows import NO_FAILURE, SKIPPED, Row

_FACTS = ["stage", "fingerprint", "op", "message", "ops", "seconds", "reference", "inputs_generated", "entry"]
_GROUPS = ["count", "share", "share_of_all", "stage", "op", "message", "example", "fingerprint", "by_op", "path"]
_SHOWN = 20


class Triage:
    """What became of each case of a suite.

    `table` has a row per case. `groups` has one per fingerprint, largest first, with its `share` of the failures.

    A case that irrun could not load or hand over has the stage "skipped", and one that it could not judge "unknown".
    Neither is in a group. A `partial` result was stopped early, and `remaining` names the cases that it lacks.
    """

    def __init__(
        self,
        cases: Mapping[str, Path],
        rows: Mapping[str, Row],
        reused: Collection[str],
        backend: str,
        journal: Path,
        stopped: str,
        choice: Any = None,
    ) -> None:
        done = [
            (name, *(getattr(rows[name], fact) for fact in _FACTS), name in reused, str(path))
            for name, path in cases.items()
            if name in rows
        ]
        self.table = pd.DataFrame(done, columns=["case", *_FACTS, "reused", "path"])
        self._failures = self.table[~self.table["stage"].isin(NO_FAILURE)]
        groups = [self._group(members) for _, members in self._failures.groupby("fingerprint")]
        self.groups = pd.DataFrame(sorted(groups, key=lambda group: -group["count"]), columns=_GROUPS)
        self.remaining = [name for name in cases if name not in rows]
        self.journal = journal
        self._backend, self._stopped = backend, stopped
        self._choice = choice

    @property
    def partial(self) -> bool:
        return bool(self.remaining)

    @property
    def ok(self) -> bool:
        """Whether every case was checked, and passed."""
        return not self.partial and bool((self.table["stage"] == "ok").all())

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise `AssertionError`, listing the groups of failures, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(repr(self))

    @property
    def summary(self) -> str:
        stages = Counter(self.table["stage"])
        parts = [f"{stages['ok']} passed", f"{len(self._failures)} failed"]
        if len(self.groups):
            parts[1] += f" in {count(len(self.groups), 'group')}"
        if stages[UNKNOWN]:
            parts.append(f"{stages[UNKNOWN]} unknown, since some result could not be compared")
        if stages[SKIPPED]:
            parts.append(f"{stages[SKIPPED]} skipped, since irrun could not load or hand them over")
        text = f"{count(len(self.table), 'case')} on {self._backend}: {', '.join(parts)}."
        if self.partial:
            text += f" Partial: {self._stopped} with {len(self.remaining)} to go; the same call goes on from here."
        return text

    def __repr__(self) -> str:
        lines = [f"Triage of {self.summary}"]
        for group in self.groups[:_SHOWN].to_dict("records"):
            facts = filter(None, (group["stage"], group["op"], f"such as {group['example']}"))
            lines.append(
                f"{group['count']:5} {group['share']:4.0%}  {', '.join(facts)}\n{'':12}{group['message'][:200]}"
            )
        if len(self.groups) > _SHOWN:
            lines.append(f"and {count(len(self.groups) - _SHOWN, 'more group')} in .groups")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        text = f"<p>{html.escape(self.summary)}</p>"
        if len(self.groups):
            text += _html(self.groups[_GROUPS[:7]], ".groups")
        for stage in (UNKNOWN, SKIPPED):
            if len(cases := self.table[self.table["stage"] == stage][["case", "message"]]):
                text += f"<details><summary>{stage.capitalize()}</summary>{_html(cases, '.table')}</details>"
        return text

    def _group(self, members: pd.DataFrame) -> dict[str, Any]:
        smallest = min(members.to_dict("records"), key=lambda row: (row["ops"], len(row["case"]), row["case"]))
        ops = dict(Counter(filter(None, members["op"])).most_common())
        return {
            "count": len(members),
            "share": len(members) / len(self._failures),
            "share_of_all": len(members) / len(self.table),
            "stage": smallest["stage"],
            "op": next(iter(ops)) if len(ops) == 1 else "",
            "message": headline(smallest["message"]),
            "example": smallest["case"],
            "fingerprint": smallest["fingerprint"],
            "by_op": ops,
            "path": smallest["path"],
        }


def backend_given(triage: Triage) -> Any:
    """`backend=` as the user gave it, for opening one of the cases."""
    return triage._choice


def _html(table: pd.DataFrame, whole: str) -> str:
    formats: dict[Any, Any] = {"share": "{:.1%}", "share_of_all": "{:.1%}"}
    shown = table[:_SHOWN].assign(message=table["message"][:_SHOWN].str.slice(0, 300))
    style = shown.style.format(formats, escape="html").hide(axis="index")
    style = style.set_table_styles([{"selector": "th, td", "props": [("text-align", "left")]}])
    return style.to_html() + rows_left_out(len(shown), len(table), whole)
