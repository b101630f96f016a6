"""When a failure may be the program's fault and not the compiler's, or a culprit larger than it need be."""

from __future__ import annotations

from collections.abc import Sequence

from .._formats.source import listed
from .._graph.model import Value, original_name
from .._graph.types import UnrankedType
from .problem import Problem


def invalidity(problem: Problem, name: str) -> str:
    """A sentence if the best may be no valid program, so that the backend `name` may be right to fail on it."""
    program = problem.program
    if program.problems:
        return f"The program fails verification, so {name} may be right to refuse it. {program.problems[0]}"
    kept = {original_name(node.name) for node in program.nodes}
    for node, cause in problem.scope.failed.items():
        is_unsupported = node in problem.scope.run.unsupported
        if original_name(node.name) in kept and not is_unsupported and not problem.scope.is_made_up(problem.cut):
            return f"irrun's engine cannot run {node.name} either, so the program or its inputs may be invalid: {cause}"
        is_upstream = any(value in user.reads for user in program.nodes for value in node.outputs)
        if is_upstream and (problem.outcome.stage == "run" or isinstance(node.outputs[0].type, UnrankedType)):
            return f"{node.name} may be here only because irrun's engine cannot run it, and so cannot stand in for it."
    return ""


def undecided(problem: Problem) -> str:
    """A sentence if the search ended without having shown that the culprit is minimal."""
    if not (problem.undecided and problem.kept):
        return ""
    names = listed(sorted(set(map(original_name, problem.undecided))))
    return f"It may not be minimal: deleting {names} gave no program that is known to be valid and could be judged."


def relation(problem: Problem, name: str, weight: Value | None, alike: Sequence[str] | None) -> str:
    """A sentence where the cause may lie elsewhere: in a `weight`, or in an earlier culprit, whose ops are `alike`."""
    if weight is not None:
        return f"The op only reads the cause: {name} fails alike on the constant {weight.name}, {weight.type}, alone."
    if alike is not None and problem.outcome.stage not in ("mismatch", "timeout"):
        return f"It fails just as {', '.join(alike[:8])} does, and may be the same bug."
    return ""
