"""What a backend's importer made of a program, and the node of that which an error names."""

from __future__ import annotations

import re

from ..._formats.load import read
from ..._graph.model import Node
from ..._graph.program import Program, format_of
from ..._graph.roles import essential_nodes
from ..._judge.changes import changes_between
from ..._judge.outcome import Outcome
from ..._runner.diagnostics import headline
from ..._support.errors import IrrunError
from ..._support.markdown import inline
from ..._support.text import count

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


def losses(program: Program, lowered: Program) -> list[str]:
    """Where both formats have the same ops, an attribute that is gone is the translation's doing."""
    if format_of(program).same_ops_as != lowered.format:
        return []
    try:
        changes = changes_between(program, lowered).changes
    except IrrunError:
        return []
    return [f"The translation changed an op: {inline(each.sentence.rstrip('.'))}." for each in changes if each.is_loss]


def describe(program: Program, lowered: Program, node: Node | None) -> str:
    before, after = ([each.op for each in essential_nodes(one)] for one in (program, lowered))
    if before == after:
        return ""
    subject = inline(before[0]) if len(before) == 1 else "The program"
    amount = count(len(after), f"{format_of(lowered).title} op")
    listing = f": {', '.join(map(inline, after))}" if 0 < len(after) <= _MOST_LISTED else ""
    sentence = f"{subject} was lowered to {amount}{listing}."
    if node is None:
        return sentence
    if format_of(lowered).numbers_nodes:
        number, op = node.name.rpartition("#")[2], node.op.partition(".")[2]
        return f"{sentence} The error names node number {number}, the {inline(op)}."
    return f"{sentence} The error names {inline(node.name)}, the {inline(node.op)}."
