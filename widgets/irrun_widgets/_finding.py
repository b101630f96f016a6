"""What is known of a program so far, in one sentence."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from irrun._support.text import count, shorten

from ._judge import first_trouble
from ._search import BackgroundSearch
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Comparison, Culprit, Node

_STAGES = {
    "convert": "cannot convert",
    "compile": "cannot compile",
    "load": "cannot load",
    "run": "fails to run",
    "crash": "crashes on",
    "timeout": "times out on",
    "mismatch": "gives wrong results for",
}
_MOST_OPS = 3


@dataclass(frozen=True)
class Finding:
    """The sentence is `before`, `subject` and `after`. The subject is about the op `name`, and `detail` is evidence."""

    tone: Literal["culprit", "fault", "doubt", "good", "plain"]
    before: str
    subject: str = ""
    after: str = ""
    detail: str = ""
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.before}{self.subject}{self.after} {self.detail}".strip()


def finding(workspace: Workspace) -> Finding:
    """The surest news first: a culprit was confirmed on the untouched program, where a verdict may not be."""
    if workspace.culprits:
        return _of_culprit(workspace.culprits[0], len(workspace.culprits) - 1)
    comparison, run = workspace.comparison, workspace.survey
    if comparison is not None and comparison._failed:
        return _of_mismatch(comparison)
    if name := first_trouble(workspace):
        node = workspace.nodes[workspace.positions[name]]
        if node.problems:
            return _about(node, "", " is invalid", node.problems[0])
        if workspace.verdicts[name] == "check failed":
            return _about(node, "", " fails", run.summary if run else "")
        return _about(node, "The engine stops at ", "", run.error if run else "")
    if workspace.unjudged:
        return Finding("doubt", workspace.unjudged)
    if comparison is not None:
        return _of_agreement(comparison, workspace)
    if run is not None:
        checked = "check passed" in run.verdicts.values()
        return Finding("doubt" if run.error else "good" if checked else "plain", run.summary, detail=run.error)
    program = workspace.program
    return Finding("plain", f"{program.entry.name}: {count(len(workspace.nodes), 'op')} of {program.format}.")


def _about(node: Node, before: str, after: str, detail: str) -> Finding:
    return Finding("fault", before, node.op, f"{_place(node)}{after}.", _line(detail), node.name)


def _of_culprit(culprit: Culprit, others: int) -> Finding:
    ops, node = culprit.ops, next((each for each in culprit.nodes if each.op in culprit.ops), None)
    subject = " + ".join(ops) if len(ops) <= _MOST_OPS else f"{len(ops):,} ops that end in {ops[-1]}"
    subject = subject or "a program with no op"
    doubt = "" if culprit.confirmed else " Not confirmed." if culprit._finished else " It may not be minimal."
    more = f" There {'is' if others == 1 else 'are'} {count(others, 'more culprit')}." * bool(others)
    before = f"{culprit.backend.name} {_STAGES.get(culprit.outcome.stage, 'fails on')} "
    after = f"{_place(node) if node and len(ops) == 1 else ''}.{doubt}{more}"
    return Finding("culprit", before, subject, after, culprit.outcome._headline(), node.name if node else None)


def _of_mismatch(comparison: Comparison) -> Finding:
    node, sides = comparison.first_mismatch, _capital(comparison._sides)
    if node is None:
        return Finding("fault", f"{sides}: ", detail=_line(comparison._failure or comparison.summary))
    return _about(node, f"{sides}: ", " is at fault", comparison.table["note"][comparison._row_at_fault])


def _of_agreement(comparison: Comparison, workspace: Workspace) -> Finding:
    """No op at fault is not the same as every op checked."""
    if comparison._unknown:
        return Finding(
            "doubt", f"{_capital(comparison._sides)}: not known whether it is right.", detail=_line(comparison._unknown)
        )
    verdicts = Counter(comparison.table["verdict"])
    checked = verdicts["agrees"] + verdicts["rounding"]
    detail = ", ".join(
        f"{number:,} {'agree' if verdict == 'agrees' else verdict}" for verdict, number in verdicts.most_common()
    )
    if workspace.backend is not None and workspace.service(BackgroundSearch).running:
        return Finding("plain", f"{_capital(comparison._sides)}: no op is at fault so far.", detail=f"{detail}.")
    sentence = f"{_capital(comparison._sides)}: no op is at fault."
    return Finding("good" if checked else "doubt", sentence, detail=detail and f"{detail}.")


def _place(node: Node) -> str:
    origin = node.origin
    module = f" in {shorten(origin.module, 60)}" if origin.module else ""
    return module + (f" at {origin.location}" if origin.location else "" if module else f" ({shorten(node.name, 60)})")


def _line(text: str) -> str:
    return shorten(text.strip().partition("\n")[0], 400)


def _capital(text: str) -> str:
    """A backend's name keeps its case."""
    return f"T{text[1:]}" if text.startswith("the ") else text
