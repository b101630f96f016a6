"""One run of a program that has nothing to be compared with: what each op gave, and how far the engine got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from irrun import IrrunError, Node, Program
from irrun._engine.evaluator import Check, Evaluator
from irrun._engine.executors import engine_for
from irrun._engine.records import Latest
from irrun._formats.inputs import arguments_of
from irrun._graph.types import type_of
from irrun._support.text import count, shorten
from irrun._views.drawing.marks import Marks

from ._text import one_line
from ._values import summarize

if TYPE_CHECKING:
    import pandas as pd

_MOST_NAMES = 5


@dataclass(frozen=True)
class Survey:
    """The graph and the header use `verdicts` and `seconds`, by name, `summary` and `error`."""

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


def caveats(program: Program) -> list[str]:
    """Where the values on show come from, if not from the user."""
    notes = ["No inputs were given, so seeded ones are generated."] * program.inputs_generated
    if missing := program.missing:
        names = ", ".join(map(shorten, missing[:_MOST_NAMES])) + ", …" * (len(missing) > _MOST_NAMES)
        notes.append(f"Made-up stand-ins take the place of {count(len(missing), 'missing constant')}: {names}.")
    return notes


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
    source = shorten(node.origin._location_and_code, 120)
    return [node.name, node.op, types, mark, values, node.origin.module, source]
