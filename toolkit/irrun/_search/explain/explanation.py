"""What a failure depends on, and what the backend's importer made of the program, in sentences."""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ..._engine.load import read
from ..._graph.model import Node
from ..._graph.program import Program, format_of
from ..._graph.roles import essential_nodes
from ..._judge.changes import changes_between
from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN, Outcome, failure_of, first_line
from ..._runner.diagnostics import headline
from ..._support.errors import IrrunError
from ..._support.markdown import as_html, inline, spans
from ..._support.text import count
from .neighbours import Finding, Probe

if TYPE_CHECKING:
    import pandas as pd


_LONGEST_QUOTE = 200
_LOWERING_RANK = 6  # Unless the error names one of its nodes: then only a workaround is more useful.


class Explanation(str):
    """Plain sentences, one to a line and the most useful first. `attempts` counts the backend calls that they took."""

    attempts: int
    _findings: Sequence[Finding]
    _lowered: Program | None
    _node: Node | None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each valid neighbour: its change, its stage, whether that cured the failure, and its message."""
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=["change", "stage", "cured", "message"]).astype({"cured": bool})

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def cells(*texts: str, tag: str = "td") -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)

        rows = "".join(
            f"<tr>{cells(change, stage, 'yes' if cured else 'no', _shortened(message))}</tr>"
            for change, stage, cured, message in self._rows()
        )
        head = f"<tr>{cells('change', 'stage', 'cured', 'message', tag='th')}</tr>"
        parts = [f"<ul>{''.join(f'<li>{as_html(line)}</li>' for line in self.splitlines())}</ul>"]
        parts += [f"<details><summary>What was tried</summary><table>{head}{rows}</table></details>"] * bool(rows)
        if self._drawing:
            image = f'<img alt="What the culprit was lowered to" style="max-width: 100%" src="{self._drawing}">'
            parts.append(f'<div style="max-height: 640px; overflow: auto">{image}</div>')
        return "".join(parts)

    @cached_property
    def _drawing(self) -> str:
        """Of the lowered program, as the address of an image: an untrusted notebook loses inline SVG."""
        from ..._views.drawing import draw

        if self._lowered is None:
            return ""
        svg = draw(self._lowered, culprit=[self._node.name] if self._node else ())
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"

    def _rows(self) -> list[tuple[str, str, bool, str]]:
        return [
            ("".join(spans(each.neighbour.change)), each.outcome.stage, each.is_cured, first_line(each.outcome))
            for each in self._findings
        ]


def drawing_of(explanation: Explanation) -> str:
    """The address of an image of what the culprit was lowered to, or nothing."""
    return explanation._drawing


def explained(probe: Probe, lowered: Program | None, node: Node | None) -> Explanation:
    """Try a culprit's neighbours, and put the findings into words. `node` is what the error names in `lowered`."""
    program, instead = probe.program, probe.repeat()
    findings = list(probe.findings()) if instead is None else []
    ranked = list(_sentences(program, findings)) if instead is None else [(0, _gone(instead))]
    ranked += [(9, sentence) for sentence in probe.untried]
    if lowered and (sentence := _described(program, lowered, node)):
        ranked.append((2 if node else _LOWERING_RANK, sentence))
        ranked += [(2, loss) for loss in _losses(program, lowered)]
    explanation = in_words([sentence for _, sentence in sorted(ranked, key=lambda each: each[0])], lowered, node)
    explanation.attempts, explanation._findings = probe.attempts, findings
    return explanation


def in_words(sentences: Sequence[str], lowered: Program | None, node: Node | None) -> Explanation:
    """An explanation of what is known already."""
    explanation = Explanation("\n".join(sentences))
    explanation.attempts, explanation._findings = 0, ()
    explanation._lowered, explanation._node = lowered, node
    return explanation


def _sentences(program: Program, findings: Sequence[Finding]) -> Iterator[tuple[int, str]]:
    parts = [each for each in findings if each.neighbour.is_part]
    changes = [each for each in findings if not each.neighbour.is_part]
    yield from ((each.neighbour.rank, each.neighbour.cure) for each in changes if each.is_cured)
    ops = essential_nodes(program)
    if len(parts) == len(ops) > 1 and all(each.is_cured for each in parts):
        alone = "Each op passes" if all(each.outcome.ok for each in parts) else "No op is seen to fail"
        yield 4, f"{alone} on its own; it takes {_listed([inline(node.op) for node in ops], 'and')} together."
    if not any(each.is_cured for each in changes):
        yield 7, "No change that was tried makes it pass." if changes else "There was no valid change to try."
    if same := [each.neighbour.change for each in findings if each.is_same]:
        yield 7, f"It fails in the same way with {_listed(same, 'or')}."
    others: dict[Failure, list[Finding]] = {}
    for each in findings:
        if not each.is_same and (failure := failure_of(each.outcome)):
            others.setdefault(failure, []).append(each)
    for group in others.values():
        changed, outcome = _listed([each.neighbour.change for each in group], "or"), group[0].outcome
        yield 9, f"With {changed} it fails differently, at stage {outcome.stage}: {_quoted(outcome)}"


def _gone(instead: Outcome) -> str:
    if failure_of(instead):
        now = f"fails at stage {instead.stage} with {_quoted(instead)}"
    else:
        now = "gives results that cannot be judged" if instead.stage == UNKNOWN else "passes"
    return f"The failure did not repeat, so nothing can be said of its causes: the same program now {now}."


def _listed(items: Sequence[str], word: str) -> str:
    return f" {word} ".join(items) if len(items) < 3 else f"{', '.join(items[:-1])}, {word} {items[-1]}"


def _quoted(outcome: Outcome) -> str:
    return inline(_shortened(first_line(outcome)))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


_MOST_LISTED = 6
_EVERYDAY_WORDS = ("select", "convert", "compare", "complex", "reduce", "broadcast", "maximum", "minimum", "multiply")


def read_lowered(content: bytes | None) -> Program | None:
    if content is None:
        return None
    try:
        return read(content)
    except IrrunError:
        return None


def named_node(lowered: Program, outcome: Outcome) -> Node | None:
    """Only where the message leaves no doubt: by number, by name, by line, or as the one op of its kind."""
    if outcome.stage in ("mismatch", "timeout"):
        return None
    nodes, said = list(lowered.entry.walk()), headline(outcome.message)
    quoted = set(re.findall(r"""(?i)\bname:? ?['"]([^'"]+)['"]""", said))
    lines = set(re.findall(r"<stdin>:(\d+):\d+: error", said))
    numbered = re.findall(r"Node number (\d+) \((\w+)\)", outcome.message)
    for found in (
        [
            n
            for n in nodes
            for number, op in numbered
            if n.op == f"tflite.{op}" and f"/{n.name}".endswith(f"/#{number}")
        ],
        [node for node in nodes if node.name in quoted],
        [node for node in nodes if node.origin.code and str(node.origin.line) in lines],
        [node for node in essential_nodes(lowered) if re.search(_mention(node), said)],
    ):
        if len(set(found)) == 1:
            return found[0]
    return None


def _mention(node: Node) -> str:
    """`add` and `select` are also plain English, so such a name needs its dialect, or the bracket of HLO."""
    name = node.op.partition(".")[2]
    if name[:1].isupper() or (len(name) > 5 and name not in _EVERYDAY_WORDS):
        return rf"\b{re.escape(name)}\b"
    return rf"\b{re.escape(node.op)}(?![\w.])|\s{re.escape(name.replace('_', '-'))}\("


def _losses(program: Program, lowered: Program) -> list[str]:
    """Where both formats have the same ops, an attribute that is gone is the translation's doing."""
    if format_of(program).same_ops_as != lowered.format:
        return []
    try:
        changes = changes_between(program, lowered).changes
    except IrrunError:
        return []
    return [f"The translation changed an op: {inline(each.sentence.rstrip('.'))}." for each in changes if each.is_loss]


def _computes(node: Node) -> bool:
    """Not so the constants of a dialect that irrun does not know."""
    return bool(node.inputs) or not node.op.lower().endswith(".constant")


def _described(program: Program, lowered: Program, node: Node | None) -> str:
    before, after = ([each.op for each in essential_nodes(one) if _computes(each)] for one in (program, lowered))
    if before == after:
        return ""
    subject = inline(before[0]) if len(before) == 1 else "The program"
    amount = count(len(after), "op" if lowered.format == "mlir" else f"{format_of(lowered).title} op")
    listing = f": {', '.join(map(inline, after))}" if 0 < len(after) <= _MOST_LISTED else ""
    sentence = f"{subject} was lowered to {amount}{listing}."
    if node is None:
        return sentence
    if format_of(lowered).numbers_nodes:
        number, op = node.name.rpartition("#")[2], node.op.partition(".")[2]
        return f"{sentence} The error names node number {number}, the {inline(op)}."
    return f"{sentence} The error names {inline(node.name)}, the {inline(node.op)}."
