"""Programs that test themselves, as programs with results."""

from __future__ import annotations

from dataclasses import replace

from .analysis import Dependencies
from .bodies import inlined, rebuilt
from .model import Function, Node
from .program import Program
from .roles import is_call, with_inner


def is_check(node: Node) -> bool:
    return node.op.startswith("check.") or str(node.attrs.get("call_target_name", "")).startswith("check.")


def checks_itself(program: Program) -> bool:
    return any(map(is_check, program.entry.walk()))


def observable(program: Program) -> Program:
    """Compilers do not know `check` ops. They go, with what only they needed, and what they tested is returned."""
    if not checks_itself(program):
        return program
    program = checks_inlined(program)
    entry = rebuilt(program.entry, lambda body: body if body is program.entry else _unchecked(body))
    checks = [node for node in entry.nodes if is_check(node)]
    verdicts = {value.name for node in checks for value in node.outputs}
    literal = {value.name for node in entry.nodes if node.role == "constant" for value in node.outputs}
    outputs = {value.name: value for value in entry.outputs if value.name not in verdicts}
    for node in (each for each in checks if each.inputs):
        tested = next((value for value in node.inputs if value.name not in literal), node.inputs[0])
        outputs.setdefault(tested.name, tested)
    dependencies = Dependencies(entry)
    expectations = dependencies.ancestors(verdicts | {value.name for node in checks for value in node.inputs})
    gone = expectations - dependencies.ancestors(outputs)
    nodes = tuple(node for position, node in enumerate(entry.nodes) if position not in gone and not is_check(node))
    return replace(program, entry=replace(entry, nodes=nodes, outputs=tuple(outputs.values())))


def checks_inlined(program: Program) -> Program:
    """With each call that holds a check inlined. Its values have the names that they have in `observable`."""
    while calls := [position for position, node in enumerate(program.nodes) if _calls_a_check(node)]:
        program = inlined(program, calls)
    return program


def _calls_a_check(node: Node) -> bool:
    return is_call(node) and any(map(is_check, with_inner(node)))


def _unchecked(body: Function) -> Function:
    """What a check in a loop or a branch tests cannot be returned."""
    nodes = tuple(node for node in body.nodes if node.outputs or not is_check(node))
    return body if nodes == body.nodes else replace(body, nodes=nodes)
