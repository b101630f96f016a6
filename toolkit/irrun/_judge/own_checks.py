"""A program's own `check` ops, put to a backend's results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._engine.evaluator import Check, Evaluator, Path
from .._engine.executors import engine_for
from .._engine.witness import Lenient
from .._graph.analysis import Dependencies
from .._graph.checks import checks_inlined, is_check
from .._graph.model import Node
from .._graph.program import Program, arguments_of
from .._graph.roles import with_inner


@dataclass(frozen=True)
class OwnChecks:
    """What a program's own checks made of a backend's results.

    `passed` names the values that a check has found right. `untried` are checks that a backend cannot be put to.
    """

    failed: list[Check]
    passed: set[str]
    untried: list[Node]


def checked(program: Program, results: Mapping[str, Any]) -> OwnChecks:
    """Run the program on the engine, with `results`, by name, in place of the engine's own."""
    program = checks_inlined(program)
    overrides: dict[Path, dict[str, Any]] = defaultdict(dict)
    for name in results.keys() & program.entry.producers.keys():
        overrides[(program.entry.producers[name],)][name] = results[name]
    engine = Lenient(engine_for(program))
    evaluator = Evaluator(program, engine, record=False, overrides=dict(overrides))
    evaluator.run(arguments_of(program))
    failing = (position for position, node in enumerate(program.nodes) if node in engine.failed)
    unknown = Dependencies(program.entry).tainted_from(positions=failing).keys() - results.keys()
    tried = {
        node
        for node in program.nodes
        if is_check(node) and node not in engine.failed and unknown.isdisjoint(value.name for value in node.inputs)
    }
    verdicts = [check for check in evaluator.checks if check.node in tried]
    return OwnChecks(
        [check for check in verdicts if not check.passed],
        {value.name for check in verdicts if check.passed for value in check.node.inputs},
        [each for node in program.nodes for each in with_inner(node) if is_check(each) and each not in tried],
    )
