"""StableHLO's passes: the program after each prefix of them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..._compilers.stablehlo_opt import pipeline
from ..._formats import parts
from ..._formats.source import Document
from ..._runner.outcome import Outcome
from .found import FoundPass
from .history import first_wrong
from .live import Live
from .verdicts import Snapshot

_TOKEN = re.compile(r"([\w.-]+)\s*\(|([\w.-]+)\s*(\{(?:[^{}]|\{[^{}]*\})*\})?|\)")
_RUN = "manager.run"


def search(live: Live) -> FoundPass:
    passes = list(_single_passes(",".join(pipeline(live.option("passes")))))
    spelled = [text for _, text in passes]
    steps = live.steps_until(["run"])
    text, outcome = live.session.evaluate(live.program, [step for step in steps if _RUN not in step[1]], "str(module)")
    if not outcome.ok:
        return FoundPass(None, "The program is refused before any pass runs.", outcome)
    snapshots = [Snapshot("", partial(_read, text))]
    failure = None
    for count, (name, _) in enumerate(passes, 1):
        earlier = text
        text, outcome = _after(live, spelled[:count])
        if not outcome.ok:
            left, _ = _after(live, spelled[:count], despite_errors=True) if outcome.stage == "compile" else (None, None)
            after = live.judge.shown(Snapshot(name, partial(_read, left))) if left else None
            reason = "The passes before this one succeed, and it does not."
            failure = FoundPass(name, reason, outcome, live.judge.shown(snapshots[-1]), after)
            break
        if text != earlier:
            snapshots.append(Snapshot(name, partial(_read, text)))
    found = first_wrong(snapshots, live.judge).found
    if failure and not (found and found.outcome.stage == "mismatch"):
        return failure
    return replace(found, outcome=replace(found.outcome, versions=outcome.versions))


def _after(live: Live, passes: list[str], *, despite_errors: bool = False) -> tuple[str, Outcome]:
    steps = live.steps_until(["run"], passes=passes)
    if despite_errors:  # A pass works in place, so what it made is still there.
        guarded = "try:\n    {}\nexcept ir.MLIRError:\n    pass"
        steps = [(stage, guarded.format(code) if _RUN in code else code) for stage, code in steps]
    return live.session.evaluate(live.program, steps, "str(module)")


def _single_passes(text: str) -> Iterator[tuple[str, str]]:
    """Each pass of a pipeline such as `a,func.func(b{x=1},c)`: its name, and a pipeline of it alone."""
    anchors: list[str] = []
    for token in _TOKEN.finditer(text):
        if token[1]:
            anchors.append(token[1])
        elif token[2]:
            inner = [anchor for anchor in anchors if anchor != "builtin.module"]
            yield token[2], "".join(f"{anchor}(" for anchor in inner) + token[2] + (token[3] or "") + ")" * len(inner)
        else:
            anchors = anchors[:-1]


def _read(text: str) -> Document:
    return parts.of_text(text, "<stablehlo-opt>")[0].read()
