"""Bisect the snapshots of a pipeline for the first that is wrong."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._formats.dumps.model import Snapshot
from ..._formats.source import listed
from ..._judge.outcome import Outcome, unknown
from ..._support.errors import IrrunError
from .found import FoundPass
from .verdicts import RIGHT, Judge, OtherConstants


@dataclass(frozen=True)
class Narrowed:
    """`right` is the position of the last snapshot known to be right. `open` has the passes that were not cleared."""

    found: FoundPass
    right: int
    open: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Border:
    """The last right snapshot and the first that differs. `outcome` is None if its left-out constants may be why."""

    right: int
    wrong: int
    outcome: Outcome | None
    unknown: Mapping[int, str]


def first_wrong(snapshots: Sequence[Snapshot], judge: Judge, start: int = 0) -> Narrowed:
    """`snapshots[start]` is the judge's original."""
    skipped: list[str] = []
    while (border := _border(snapshots, judge, start)).outcome is None:
        skipped += [each.by for each in snapshots[border.right + 1 : border.wrong + 1]]
        judge, start = judge.restarted(snapshots[border.wrong]), border.wrong
    narrowed = _described(snapshots, judge, border, border.outcome)
    reason, outcome = narrowed.found.reason, narrowed.found.outcome
    if judge.original.missing:
        reason += " Stand-ins took the place of the constants that were left out."
    if unjudged := names(skipped):
        gap = f"Not judged, since they change constants that were left out: {listed(unjudged)}."
        reason += f" {gap}"
        outcome = replace(unknown(gap), inputs_generated=outcome.inputs_generated) if outcome.ok else outcome
    return Narrowed(
        replace(narrowed.found, reason=reason, outcome=outcome), narrowed.right, names([*unjudged, *narrowed.open])
    )


def _border(snapshots: Sequence[Snapshot], judge: Judge, right: int) -> _Border:
    """Snapshots that cannot be judged are stepped over, as in `git bisect`."""
    wrong = len(snapshots)
    outcome: Outcome | None = RIGHT
    unjudged: dict[int, str] = {}
    left = list(range(right + 1, wrong))
    while left:
        middle = left.pop(len(left) // 2)
        try:
            verdict = judge.verdict(snapshots[middle])
        except OtherConstants:
            wrong, outcome = middle, None
        except IrrunError as error:
            unjudged[middle] = str(error).partition("\n")[0]
            continue
        else:
            right, wrong, outcome = (middle, wrong, outcome) if verdict.ok else (right, middle, verdict)
        left = [index for index in left if right < index < wrong]
    return _Border(right, wrong, outcome, unjudged)


def _described(snapshots: Sequence[Snapshot], judge: Judge, border: _Border, outcome: Outcome) -> Narrowed:
    right, wrong, unjudged = border.right, border.wrong, border.unknown
    between = snapshots[right + 1 : wrong + 1]
    suspects = names(each.by for each in between)
    since = f"after {snapshots[right].by}" if snapshots[right].by else "at the start"
    gap = f" The IR that follows cannot be judged. {unjudged[right + 1]}" if right + 1 in unjudged else ""
    if outcome.ok:
        reason = f"The program is {'valid' if judge.blind else 'right'} {since if gap else 'after every pass'}."
        blind = f" No numbers were compared. {judge.blind}" if judge.blind else judge.gap
        outcome = unknown((gap + blind).strip()) if gap or blind else outcome
        outcome = replace(outcome, inputs_generated=judge.original.inputs_generated)
        return Narrowed(FoundPass(None, reason + gap + blind, outcome), right, suspects)

    before, after = judge.shown(snapshots[right]), judge.shown(snapshots[wrong])
    place = snapshots[wrong].place
    good, bad = ("right", "wrong") if outcome.stage == "mismatch" else ("valid", "invalid")
    if len(suspects) == 1 and all(each.alone and each.by for each in between):
        reason = f"The program is {good} before this pass and {bad} after it, as irrun's engine reads both."
        return Narrowed(FoundPass(suspects[0], reason, outcome, before, after, _place=place), right, suspects)
    until = f"after {between[-1].by}" if between[-1].by else "in the next dump"
    reason = f"The program is {good} {since} and {bad} {until}.{gap or ' What ran in between was not dumped.'}"
    among = f" Suspects: {listed(suspects)}." if suspects else ""
    return Narrowed(FoundPass(None, reason + among, outcome, before, after, suspects, _place=place), right, suspects)


def names(passes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, passes)))
