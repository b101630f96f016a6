"""Programs that test themselves, as programs with results."""

from __future__ import annotations

from dataclasses import replace

from .analysis import Dependencies
from .model import Node
from .program import Program


def is_check(node: Node) -> bool:
    return node.op.startswith("check.") or str(node.attrs.get("call_target_name", "")).startswith("check.")


def observable(program: Program) -> Program:
    """Compilers do not know `check` ops. They go, with what only they needed, and what they tested is returned."""
    entry = program.entry
    checks = [node for node in entry.nodes if is_check(node)]
    if not checks:
        return program
    verdicts = {value.name for node in checks for value in node.outputs}
    literal = {value.name for node in entry.nodes if node.role == "constant" for value in node.outputs}
    outputs = {value.name: value for value in entry.outputs if value.name not in verdicts}
    for node in checks:
        tested = next((value for value in node.inputs if value.name not in literal), node.inputs[0])
        outputs.setdefault(tested.name, tested)
    dependencies = Dependencies(entry)
    expectations = dependencies.ancestors(verdicts | {value.name for node in checks for value in node.inputs})
    gone = expectations - dependencies.ancestors(outputs)
    nodes = tuple(node for position, node in enumerate(entry.nodes) if position not in gone and not is_check(node))
    return replace(program, entry=replace(entry, nodes=nodes, outputs=tuple(outputs.values())))
