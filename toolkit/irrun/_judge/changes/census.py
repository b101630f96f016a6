"""What a graph of dataflow leaves out of a program: its calls, tuples, constants as ops, and what nothing uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

from ..._formats.hlo.format import HloFormat
from ..._formats.hlo.syntax import CALLEES, Computation
from ..._graph.constant import Constants
from ..._graph.model import Function, Node
from ..._graph.program import Program
from ..alignment.graph import Graph, is_dissolved
from ..alignment.numbering import frozen
from .ops import differences

_NAMES = ("callee", "metadata", "origin", "original_value", *CALLEES)


def census_changes(programs: list[Program], graphs: list[Graph]) -> list[str]:
    """For two programs in one language whose ops are all the same."""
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
    """Each with what tells where it is, and for one that is no op of the graph, what it does."""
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
    if isinstance(program._format, HloFormat):
        module = program._format._transcript.module
        facts |= {name: "".join(each.text.split()) for name, each in module.attributes.items()}
        for each in program.entry._native.instructions:
            if each.number >= 0:
                facts |= {f"{name} of parameter {each.number}": text for name, text in _attributes(each).items()}
        text, uncalled = program._format._transcript.text, set(program._format.uncalled_names(program))
        idle = sorted(_listing(each, text) for each in module.computations if each.name in uncalled)
    elif program.format == "onnx":
        facts |= {f"the opset of {n.op.rpartition('.')[0]}": n.opset for n in program.entry.walk() if n.opset}
        called = {region.name for node in program.entry.walk() for region in node.regions} | {program.entry.name}
        idle = sorted(_onnx_listing(each) for each in program._format.model.functions if each.name not in called)  # type: ignore[attr-defined]
    else:
        idle = []
    return facts | {f"unused function {index}": each for index, each in enumerate(idle)}


def _attributes(written: Any) -> dict[str, str]:
    return {name: "".join(each.text.split()) for name, each in written.attributes.items() if name not in _NAMES}


def _listing(computation: Computation, text: str) -> str:
    """With its values numbered."""
    numbers = {each.name: str(index) for index, each in enumerate(computation.instructions)}
    return "; ".join(
        f"{each.shape.text if each.shape else ''} {each.opcode}"
        f"({', '.join(numbers.get(use.name, '') for use in each.operands) or text[slice(*each.arguments)]})"
        f"{_attributes(each) or ''}"
        for each in computation.instructions
    )


def _onnx_listing(function: Any) -> str:
    from onnx import helper

    names = [*function.input, *(name for node in function.node for name in node.output)]
    numbers = {name: index for index, name in enumerate(names)}
    lines = [
        f"{node.op_type}{[numbers.get(name) for name in node.input]}"
        f"{ {each.name: each.ref_attr_name or helper.get_attribute_value(each) for each in node.attribute} or '' }"
        for node in function.node
    ]
    return "; ".join([*lines, f"return {[numbers.get(name) for name in function.output]}"])
