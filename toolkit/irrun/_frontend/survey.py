"""One run of a program that has nothing to be compared with: what each op gave, and how far the engine got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._engine.evaluator import Check, Evaluator
from .._engine.executors import engine_for
from .._engine.records import Latest
from .._graph.model import Node, location_and_code
from .._graph.program import Program, arguments_of
from .._graph.types import type_of
from .._support.errors import IrrunError
from .._support.text import count, one_line, shorten
from .._views.drawing.marks import Marks
from .values import summarize

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMES = 5


@dataclass(frozen=True)
class Survey:
    """`verdicts` and `seconds` go by name. `error` says why the engine stopped, if it did."""

    verdicts: dict[str, str]
    seconds: dict[str, float]
    summary: str
    error: str
    rows: list[list[str]]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each op of the entry function."""
        import pandas as pd

        return pd.DataFrame(self.rows, columns=["name", "op", "type", "verdict", "values", "module", "source"])


def survey(program: Program) -> Survey:
    seconds: dict[str, float] = {}
    results: dict[Node, tuple[str, str]] = {}
    verdicts: dict[str, str] = {}
    evaluator, latest, error = None, Latest(), ""
    try:
        evaluator = Evaluator(program, engine_for(program), latest.keep)
        for step in map(latest.attached_to, evaluator.steps(arguments_of(program))):
            results[step.node] = _result(step.outputs)
            for each in step.walk():
                seconds[each.name] = seconds.get(each.name, 0.0) + each.seconds
            verdicts.update((each.name, "delegated") for each in step.walk() if each.delegated)
            if step.checks:
                verdicts[step.name] = _verdict(step.checks)
    except IrrunError as failure:
        error = one_line(failure)
    checks = evaluator.checks if evaluator else []
    verdicts.update((check.node.name, _verdict([check])) for check in sorted(checks, key=lambda c: not c.passed))
    if error and evaluator and evaluator.unfinished:
        stopped = [step.node for step in evaluator.unfinished.walk() if not step.finished]
        verdicts.update((node.name, "stops here") for node in stopped)

    marks = Marks(verdicts, frozenset())
    rows = [_row(node, marks.of(node), results.get(node)) for node in program.nodes]
    summary = f"The engine ran {len(results):,} of {count(len(program.nodes), 'op')}"
    if checks:
        summary += f"; {sum(check.passed for check in checks):,} of {count(len(checks), 'check')} passed"
    return Survey(verdicts, seconds, f"{summary}.", error, rows)


def _verdict(checks: Sequence[Check]) -> str:
    return "check passed" if all(check.passed for check in checks) else "check failed"


def _result(outputs: Sequence[Any]) -> tuple[str, str]:
    if not outputs:
        return "", ""
    summary = summarize(outputs[0])
    values = "; ".join(filter(None, (summary.get("warning"), summary.get("range", summary["first"]))))
    return _types([type_of(output) for output in outputs[:_MOST_NAMES]]), values


def _types(types: Sequence[Any]) -> str:
    return shorten(", ".join(map(str, types)), 80)


def _row(node: Node, mark: str, result: tuple[str, str] | None) -> list[str]:
    types, values = result or (_types([value.type for value in node.outputs[:_MOST_NAMES]]), "")
    source = shorten(location_and_code(node.origin), 120)
    return [node.name, node.op, types, mark, values, node.origin.module, source]
