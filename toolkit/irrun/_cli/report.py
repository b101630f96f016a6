"""What a verb hands back: the same findings as JSON data and as lines of text."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from .._support.errors import IrrunError, ParseError

if TYPE_CHECKING:
    import pandas as pd

    from .._graph.model import Node
    from .._graph.program import Program
    from .._judge.outcome import Outcome
    from .._verbs.compare.comparison import Comparison

_FLAGS = {
    "entry= picks another, and load_all gives": "--entry picks another, and --all takes",
    "Pass args": "Pass --inputs",
    ", or pass overwrite=True": "",
    "trusted=True": "--trusted",
    "with backend=": "with --backend",
    "fingerprint= follows": "--fingerprint follows",
    "see other_failures": "--json lists them",
    "the same call goes on": "the same command goes on",
}


class Status(IntEnum):
    WELL = 0
    FAILURE = 1
    UNABLE = 2


@dataclass(frozen=True)
class Report:
    data: dict[str, Any]
    lines: list[str]
    status: Status = Status.WELL


def reworded(message: str) -> str:
    """A message with the command line's flags in place of Python's keywords."""
    for keyword, flag in _FLAGS.items():
        message = message.replace(keyword, flag)
    return message


def describe_error(error: IrrunError) -> dict[str, Any]:
    place = {"line": error.line, "column": error.column} if isinstance(error, ParseError) else {}
    return {"ok": False, "error": reworded(str(error)), **place}


def describe_program(program: Program) -> Report:
    """Which program it is, and what is amiss with it."""
    entry = program.entry
    notes, problems, missing = list(map(reworded, program.notes)), program.problems, program.missing
    data = {"format": program.format, "entry": entry.name, "title": program.title}
    inputs = ", ".join(f"{value.name}: {value.type}" for value in entry.inputs)
    outputs = ", ".join(str(value.type) for value in entry.outputs)
    lines = [f"{program.format} {entry.name}({inputs}) -> ({outputs})" + f"  [{program.title}]" * bool(program.title)]
    lines += [f"note: {note}" for note in notes] + [f"problem: {problem}" for problem in problems]
    lines += [f"missing: the values of {', '.join(missing)}"] if missing else []
    return Report({**data, "notes": notes, "problems": problems, "missing": missing}, lines)


def describe_outcome(outcome: Outcome) -> Report:
    from .._judge.outcome import failure_of

    keys = ("stage", "message", "fingerprint", "log", "inputs_generated")
    data = {"ok": outcome.ok, **{key: getattr(outcome, key) for key in keys}, "versions": dict(outcome.versions)}
    lines = [f"stage {outcome.stage}{' (on generated inputs)' * outcome.inputs_generated}: {outcome.message.strip()}"]
    data["covered"] = list(outcome.covered)
    return Report(data, lines, _status(outcome.ok, failure_of(outcome) is not None))


def status_of(comparison: Comparison) -> Status:
    from .._verbs.compare.comparison import standing_of

    return _status(comparison.ok, standing_of(comparison).failed)


def _status(ok: bool, failed: bool) -> Status:
    return Status.WELL if ok else Status.FAILURE if failed else Status.UNABLE


def describe_node(node: Node | None) -> dict[str, str] | None:
    return None if node is None else {"name": node.name, "op": node.op, "origin": str(node.origin)}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as JSON data. An empty cell is null."""
    return strict(table.astype(object).where(table.notna(), None).to_dict("records"))


def strict(value: Any) -> Any:
    """Nested lists and dicts as JSON allows them: NaN and infinities as strings, and a complex number as a pair."""
    if isinstance(value, list | tuple):
        return list(map(strict, value))
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, complex):
        return [strict(value.real), strict(value.imag)]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, int | str | None) else str(value)
