"""The words in boxes, frames and tooltips."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..._graph.model import ABSENT, Node, Value
from ..._graph.program import Program
from ..._support.text import count, shorten, wrap
from .facts import attributes, gist, lacks_values, literal
from .groups import Group
from .index import Index
from .marks import SIGNS, spell
from .shapes import Line, listing

TIMES = "\N{MULTIPLICATION SIGN}"
_MOST_NOTES = 6
_MOST_PROBLEMS = 3
_MOST_ATTRIBUTES = 12


def title(group: Group, index: Index) -> str:
    if group.kind == "module":
        kind = index.module_types.get(group.module)
        return f"{group.module} ({kind})" if kind else group.module
    if group.kind == "repeat":
        return f"{_kind(group, index)} {TIMES}{len(group.children):,}"
    if group.kind == "holder":
        return f"{gist(index.nodes[group.start : group.start + 1])} {index.nodes[group.start].name}"
    return span(group, index)


def span(group: Group, index: Index) -> str:
    """Its first and last part, as in `layer.0 … 11`."""
    ends = (group.children[0], group.children[-1])
    nodes = (index.nodes[group.start], index.nodes[_last_op(group)])
    first, last = (end.module or node.origin.module for end, node in zip(ends, nodes, strict=True))
    if not first or not last or first == last:
        return " … ".join(dict.fromkeys(shorten(node.name, 20) for node in nodes))
    return f"{shorten(first, 32)} … {shorten(within(last, _shared(first, last.rpartition('.')[0])), 24)}"


def within(module: str, outer: str) -> str:
    """What is left to say of a module's path inside the frame of `outer`."""
    return "" if module == outer else module.removeprefix(f"{outer}.")


def _shared(first: str, second: str) -> str:
    pairs = zip(first.split("."), second.split("."), strict=False)
    return ".".join(part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _last_op(group: Group) -> int:
    return group.start if group.kind in ("op", "holder") else _last_op(group.children[-1])


def _kind(repeat: Group, index: Index) -> str:
    first, last = repeat.children[0], repeat.children[-1]
    if first.module:
        return shorten(index.module_types.get(first.module) or _shared(first.module, last.module) or "Module", 40)
    return shorten(index.nodes[first.start].op, 40) if _last_op(first) == first.start else "Block"


def caption(program: Program) -> list[Line]:
    lines = [Line(text, "strong") for text in wrap(program.title, 90, 2)]
    lines += [Line(text, "plain") for note in program.notes[:_MOST_NOTES] for text in wrap(note, 90, 3)]
    if len(program.notes) > _MOST_NOTES:
        lines.append(Line(f"and {count(len(program.notes) - _MOST_NOTES, 'more note')}"))
    return lines


def present(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.name != ABSENT.name]


def value_lines(node: Node) -> list[Line]:
    if lacks_values(node):
        return [Line("values missing", "alarm")]
    return [Line(shorten(f"= {text}", 84))] if node.role == "constant" and (text := literal(node)) else []


def with_tick(text: str, mark: str) -> Line:
    return Line(f"{text} {SIGNS[mark]}" if mark == "agrees" else text)


def mark_lines(mark: str) -> list[Line]:
    return [Line(shorten(spell(mark)), "strong")] if mark and mark != "agrees" else []


def trouble_lines(node: Node, mark: str, explains_refusal: bool) -> list[Line]:
    """The lines for a node's mark. A problem or a refusal is given in its own words instead."""
    words = {
        "invalid": [text for problem in node.problems[:_MOST_PROBLEMS] for text in wrap(f"⚠ {problem}", 52, 5)],
        "does not run": wrap(f"⊘ {node.refusal}", 52, 3) if explains_refusal else [],
    }
    lines = [] if words.get(mark) else mark_lines(mark)
    return lines + [Line(text, "alarm" if kind == "invalid" else "plain") for kind in words for text in words[kind]]


def tooltip(node: Node, mark: str) -> str:
    lines = [f"{node.name} = {node.op}" if node.outputs else f"{node.name}: {node.op}", str(node.origin)]
    lines += [mark and spell(mark), *node.problems, node.refusal, *attributes(node)[:_MOST_ATTRIBUTES]]
    lines += [listing(present(node.inputs), "in  "), listing(present(node.outputs), "out ")]
    return "\n".join(filter(None, lines))
