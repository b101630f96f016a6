"""What a graph of dataflow leaves out of a program: its calls, tuples, constants as ops, and what nothing uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from ..._formats.hlo.syntax import CALLEES
from ..._graph.constant import Constants
from ..._graph.dataflow import Graph, is_dissolved
from ..._graph.model import Function, Node
from ..._graph.program import Program, format_of
from ..alignment.numbering import frozen
from .ops import differences

_NAMES = ("callee", "metadata", "origin", "original_value", *CALLEES)


def census_changes(programs: list[Program], graphs: list[Graph]) -> list[str]:
    """The remaining changes between two programs in one language whose ops are all the same."""
    old, new = (list(_nodes(program.entry, 0, set())) for program in programs)
    ours, theirs = (Counter(node.op for node, _ in nodes) for nodes in (old, new))
    found = [
        f"{count} {op} {'was' if count == 1 else 'were'} {verb}."
        for counts, verb in ((ours - theirs, "removed"), (theirs - ours, "added"))
        for op, count in counts.items()
    ]
    if not found:
        others = Counter(key for _, key in new)
        for node, key in old:
            if others[key]:
                others[key] -= 1
            else:
                found.append(f"{node.name} ({node.op}) was changed, or moved to another function or region.")
    earlier, later = ([*each.problems, *each.notes] for each in programs)
    if not found and len(earlier) != len(later):
        side, flaws = ("Before", earlier) if len(earlier) > len(later) else ("After", later)
        found.append(f"{side} has more amiss. {flaws[-1]}")
    said = differences(_facts(programs[0], graphs[0]), _facts(programs[1], graphs[1]))
    return found + [f"The program {each}." for each in said]


def _nodes(function: Function, depth: int, seen: set[Function]) -> Iterator[tuple[Node, Hashable]]:
    """Each node with what tells where it is, and what it does if it is no op of the graph."""
    company = frozenset(Counter(node.op for node in function.nodes).items())
    for node in function.nodes:
        is_own = node.role == "constant" or is_dissolved(node)
        attrs = {name: each for name, each in node.attrs.items() if name not in _NAMES} if is_own else {}
        yield node, (node.op, bool(depth), company if depth else None, frozen(attrs))
        for region in node.regions:
            if region not in seen:
                seen.add(region)
                yield from _nodes(region, depth + 1, seen)


def _facts(program: Program, graph: Graph) -> dict[str, Any]:
    constants = program.constants.entries if isinstance(program.constants, Constants) else program.constants
    used = {op.node.name for op in graph.walk() if op.path is None}
    unused = [each for name, each in constants.items() if name not in used]
    facts: dict[str, Any] = {"the number of named constants": len(constants)}
    facts |= {f"unused constant {index}": each for index, each in enumerate(unused)}
    return facts | format_of(program).file_facts(program)
