"""When a failure may be the program's fault and not the compiler's, or a culprit larger than it need be."""

from __future__ import annotations

from collections.abc import Sequence

from .._formats.source import listed
from .._graph.model import Value, original_name
from .._graph.types import UnrankedType
from .culprit import Culprit
from .search import Search


def caveat(search: Search) -> str:
    """A sentence for the culprit's note, or nothing."""
    name, program = search.trials.session.backend.name, search.program
    if program.problems:
        return f"The program fails verification, so {name} may be right to refuse it. {program.problems[0]}"
    kept = {original_name(node.name) for node in program.nodes}
    for node, cause in search.scope.failed.items():
        is_unsupported = node.refusal or "no kernel" in cause
        if original_name(node.name) in kept and not is_unsupported and not search.scope.is_made_up(search.cut):
            return f"irrun's engine cannot run {node.name} either, so the program or its inputs may be invalid: {cause}"
        is_upstream = any(value in user.reads for user in program.nodes for value in node.outputs)
        if is_upstream and (search.outcome.stage == "run" or isinstance(node.outputs[0].type, UnrankedType)):
            return f"{node.name} may be here only because irrun's engine cannot run it, and so cannot stand in for it."
    return ""


def undecided(search: Search) -> str:
    """A sentence if the search ended without having shown that the culprit is minimal."""
    if not (search.undecided and search.kept):
        return ""
    names = listed(sorted(set(map(original_name, search.undecided))))
    return f"It may not be minimal: deleting {names} gave no program that is known to be valid and could be judged."


def relation(search: Search, weight: Value | None, alike: Sequence[Culprit]) -> str:
    """A sentence where the cause may lie outside the ops: in a `weight`, or in what `alike` culprits share with it."""
    if weight is not None:
        name = search.trials.session.backend.name
        return f"The op only reads the cause: {name} fails alike on the constant {weight.name}, {weight.type}, alone."
    if alike and search.outcome.stage not in ("mismatch", "timeout"):
        return f"It fails just as {', '.join(alike[0].ops[:8])} does, and may be the same bug."
    return ""
