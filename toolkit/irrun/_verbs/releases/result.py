"""The result of `find_release`."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from packaging.version import Version

from ..._judge.outcome import UNKNOWN, Outcome, failure_of, first_line
from .gallop import Gallop
from .versions import name_at


@dataclass(frozen=True)
class Attempt:
    """One release's `outcome`, or the `reason` why it has none."""

    outcome: Outcome | None
    reason: str
    python: str
    seconds: float


class ReleaseFinding:
    """Where a failure went, as `last_bad` and `first_good`, or came, as `last_good` and `first_bad`.

    Those that do not apply are None. `outcome` is the failure. `table` has a row per release tried, and `skipped` the
    reason for each that was neither good nor bad.
    """

    def __init__(self, package: str, versions: Sequence[str], search: Gallop, attempts: Mapping[int, Attempt]) -> None:
        self.package, self.versions = package, list(versions)
        self.last_bad = self.first_good = self.last_good = self.first_bad = None
        verdicts, change = search.verdicts, search.change
        if change and verdicts[change[0]]:
            self.last_good, self.first_bad = (versions[each] for each in change)
        elif change:
            self.last_bad, self.first_good = (versions[each] for each in change)
        bad = [each for each in (*(change or ()), search.start, *verdicts) if verdicts.get(each) is False]
        self.outcome = attempts[bad[0]].outcome if bad else None
        self.skipped: dict[str, str] = {}
        rows = []
        for position, attempt in sorted(attempts.items()):
            outcome = attempt.outcome
            verdict = "skipped" if position not in verdicts else "good" if verdicts[position] else "bad"
            stage, fingerprint = ("", "") if outcome is None else (outcome.stage, outcome.fingerprint)
            message = attempt.reason if outcome is None else first_line(outcome)
            if verdict == "skipped":
                if failure_of(outcome):
                    message = f"fails differently, at stage {stage}: {message}"
                self.skipped[versions[position]] = message
            rows.append((versions[position], verdict, stage, message, fingerprint, attempt.seconds, attempt.python))
        columns = ["version", "verdict", "stage", "message", "fingerprint", "seconds", "python"]
        self.table = pd.DataFrame(rows, columns=columns)
        others = (each.outcome for at, each in attempts.items() if at not in verdicts)
        self._fails_otherwise = any(map(failure_of, others))
        self._is_unknown = self.outcome is None and bool((self.table["stage"] == UNKNOWN).any())
        self._between = self.versions[change[0] + 1 : change[1]] if change else []

    @property
    def found(self) -> bool:
        return bool(self.first_good or self.first_bad)

    @property
    def summary(self) -> str:
        if self.first_good:
            text = f"The failure is in {self._named(self.last_bad)} and gone in {self.first_good}."
        elif self.first_bad:
            text = f"The program passes in {self._named(self.last_good)} and fails in {self.first_bad}."
        elif judged := [each for each in self.table["version"] if each not in self.skipped]:
            span = (
                judged[0] if len(judged) == 1 else f"{len(judged)} of {len(self.versions)}, {judged[0]} to {judged[-1]}"
            )
            verb = "runs, with results that could not be compared," if self._is_unknown else "passes"
            verb = verb if self.outcome is None else "fails"
            text = f"The program {verb} in every release of {self.package} that was judged ({span})."
        else:
            text = (
                f"No release of {self.package} could be judged: all {len(self.skipped)} that were tried were skipped."
            )
        if self._between:
            between = (each + " (not tried)" * (each not in self.skipped) for each in self._between)
            text += f" The change may be in a release between them that has no verdict: {', '.join(between)}."
        if self._fails_otherwise:
            text += " Some releases fail in another way; fingerprint= follows that failure instead."
        return text

    def _named(self, version: str | None) -> str:
        return f"{name_at(self.package, Version(str(version)))} {version}"

    def __repr__(self) -> str:
        rows = zip(self.table["version"], self.table["verdict"], self.table["message"], strict=True)
        width = max(map(len, self.table["version"]))
        lines = (f"  {version:{width}}  {verdict:7}  {message[:200]}" for version, verdict, message in rows)
        return "\n".join([self.summary, *lines])

    def _repr_html_(self) -> str:
        style = self.table[["version", "verdict", "stage", "message"]].style.format(escape="html").hide(axis="index")
        style = style.set_table_styles([{"selector": "th, td", "props": [("text-align", "left")]}])
        return f"<p>{html.escape(self.summary)}</p>{style.to_html()}"


def is_judged(finding: ReleaseFinding) -> bool:
    """Whether some release was seen to pass or to fail."""
    return len(finding.skipped) < len(finding.table) and not finding._is_unknown
