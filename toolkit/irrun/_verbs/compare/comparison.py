"""The result of `compare`: a table with a verdict in each row, and the values behind a row."""

from __future__ import annotations

import copy
import html
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._engine.devices.placement import to_host
from ..._engine.evaluator import Evaluator
from ..._engine.executors import reference_for
from ..._engine.trace import UnknownName
from ..._formats.inputs import spelled
from ..._graph import storage
from ..._graph.checks import observable
from ..._graph.model import Node, original_name
from ..._graph.program import Program, arguments_of
from ..._graph.roles import with_inner
from ..._judge.exposure import flattened
from ..._judge.opinions import tensors_in
from ..._judge.replay import Replay, pairs
from ..._judge.rows import FAULTS, Row
from ..._judge.subjects import slots
from ..._support.errors import IrrunError
from ..._support.text import rows_left_out
from .findings import VERDICTS, Findings
from .tables import styled, table_of

if TYPE_CHECKING:
    import pandas as pd

    from ..._judge.outcome import Outcome
    from ..._search.culprit import Culprit

_MOST_ROWS = 60
_SHOWN = ["name", "op", "shape", "dtype", "verdict", "error", "accumulated", "module", "source", "note"]


class Comparison:
    """A verdict on each op of a program, and the op to blame.

    `table` has a row per op. `error` is what the op adds by itself, and `accumulated` the drift so far.

    `outcome` is a backend's on the untouched program, and `culprit` what the search found, where one was needed.
    """

    def __init__(self, program: Program, rows: Iterable[dict[str, Any]], sides: str, failure: str = "") -> None:
        self.program = program
        self.inputs_generated = program.inputs_generated
        self.table = table_of(rows)
        self.outcome: Outcome | None = None
        self.culprit: Culprit | None = None
        self._runs: list[Comparison] = []
        self._sides, self._failure = sides, failure
        self._findings: Findings | None = None

    @classmethod
    def _of(cls, runs: Sequence[Findings]) -> Comparison:
        """Of several runs, the first that fails leads, and each op has its worst row."""
        lead = min(runs, key=lambda each: (not (each.failure or each.first_fault), not each.unknown))
        rows = [_cells(row) for row in lead.by_node()]
        if len(runs) > 1:
            others = [
                {row.node.name: {**_cells(row), "input": i} for row in run.by_node()} for i, run in enumerate(runs)
            ]
            others.insert(0, others.pop(runs.index(lead)))
            rows = [min((run[row["name"]] for run in others if row["name"] in run), key=_milder) for row in rows]
        comparison = cls(lead.program, rows, str(lead.sides), lead.failure)
        comparison._findings, comparison.outcome, comparison.culprit = lead, lead.outcome, lead.culprit
        if len(runs) > 1:
            comparison._runs = [cls._of([each]) for each in runs]
        return comparison

    @property
    def runs(self) -> list[Comparison]:
        """A comparison for each of several inputs."""
        return list(self._runs or [self])

    @property
    def ok(self) -> bool:
        return not self._failed and not self._unknown

    @property
    def _failed(self) -> bool:
        return bool(self._failure) or self.first_mismatch is not None

    @property
    def _unknown(self) -> str:
        """What could not be compared, where nothing is seen to be wrong."""
        return "" if self._failed or self._findings is None else self._findings.unknown

    @cached_property
    def first_mismatch(self) -> Node | None:
        """The node to blame. It may be inside a call, a branch or a loop."""
        if self._findings is not None:
            return self._findings.first_mismatch
        verdicts = zip(self.program.nodes, self.table["verdict"], strict=True)
        return next((node for node, verdict in verdicts if verdict in FAULTS), None)

    @cached_property
    def expanded(self) -> pd.DataFrame:
        """The table with the ops of each called function in place of the call. `call` names that call."""
        if (findings := self._findings) is None:
            return self.table.assign(call="")
        calls = [
            "" if owner == row.node.name else owner for owner, row in zip(findings.owners, findings.rows, strict=True)
        ]
        return table_of({**_cells(row), "name": original_name(row.node.name)} for row in findings.rows).assign(
            call=calls
        )

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in Counter(self.table["verdict"]).most_common())
        if (node := self.first_mismatch) is not None:
            finding = f"{node.describe()} is at fault: {self._note_on(node)}"
        elif self._unknown:
            finding = f"not known whether it is right. {self._unknown}"
        else:
            finding = self._failure or "no op is at fault"
        inputs = ", on generated inputs" if self.inputs_generated else ""
        if len(self.runs) > 1:
            failing = [str(index) for index, run in enumerate(self.runs) if not run.ok]
            inputs = (
                f", on input {', '.join(failing)} of {len(self.runs)}" if failing else f", on {len(self.runs)} inputs"
            )
        sentence = f"{self._sides}{inputs}: {finding.removesuffix('.')}" + (f" ({counts})." if counts else ".")
        return " ".join([sentence, *(self._findings.all_remarks if self._findings else ())])

    @property
    def style(self) -> Any:
        """The whole table as a pandas `Styler`, coloured by verdict."""
        return styled(self.table)

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the op, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def tensors(self, name: str) -> list[Tensors]:
        """The values behind a row, for each result of the op. It runs the program up to there again."""
        if self._findings is None:
            raise IrrunError("This comparison has no intermediate values.")
        return tensors_of(self._findings, name)

    def __repr__(self) -> str:
        return f"<Comparison of {self.summary.removesuffix('.')}>"

    def _repr_html_(self) -> str:
        """A long table is shown from just before the first fault."""
        start = max(0, self._row_at_fault - 5) if self.first_mismatch and len(self.table) > _MOST_ROWS else 0
        shown = self.table[start : start + _MOST_ROWS][_SHOWN]
        shown = shown if any(shown["note"]) else shown.drop(columns="note")
        more = rows_left_out(len(shown), len(self.table), ".table", ".style")
        return f"<p>{html.escape(self.summary)}</p>{styled(shown).to_html()}{more}"

    def _note_on(self, node: Node) -> str:
        rows = self._findings.rows if self._findings else ()
        own = (row.note for row in rows if row.is_fault and original_name(row.node.name) == node.name)
        return next(own, None) or self.table["note"][self._row_at_fault]

    @cached_property
    def _row_at_fault(self) -> int:
        """The row of the first mismatch, or of the node that holds it."""
        faults = [position for position, verdict in enumerate(self.table["verdict"]) if verdict in FAULTS]

        def holds(node: Node) -> bool:
            return any(each is self.first_mismatch for each in with_inner(node))

        return next(
            (position for position in faults if holds(self.program.nodes[position])), faults[0] if faults else 0
        )


class Standing(NamedTuple):
    """The parts of a comparison's summary. `note` is that of the row at fault, and `unknown` what was not compared."""

    sides: str
    failed: bool
    failure: str
    note: str
    unknown: str


def standing_of(comparison: Comparison) -> Standing:
    note = "" if comparison.first_mismatch is None else comparison.table["note"][comparison._row_at_fault]
    return Standing(comparison._sides, comparison._failed, comparison._failure, note, comparison._unknown)


def findings_of(comparison: Comparison) -> Findings | None:
    """The findings of its leading run, unless it was made from a table."""
    return comparison._findings


def without_values(comparison: Comparison) -> Comparison:
    """A copy that holds no intermediates."""
    light = copy.copy(comparison)
    light._findings = comparison._findings and replace(comparison._findings, replay=None)
    light._runs = list(map(without_values, comparison._runs))
    return light


def _cells(row: Row) -> dict[str, Any]:
    return {**row.cells, "verdict": row.verdict, "note": row.note}


def _milder(cells: dict[str, Any]) -> tuple[int, float]:
    return (0, 0) if cells["verdict"] in FAULTS else (VERDICTS.index(cells["verdict"]), -cells.get("relative", 0))


class Tensors(NamedTuple):
    """One result of an op: the subject's, the reference's from the same inputs, and that of the reference's own run."""

    actual: Any
    expected: Any
    accumulated: Any


def tensors_of(findings: Findings, name: str) -> list[Tensors]:
    if (replay := findings.replay) is None:
        raise IrrunError("This comparison has no intermediate values.")
    judged = {original_name(row.node.name): row.node for row in reversed(findings.rows)}
    nodes = {node.name: node for node in findings.program.nodes} | judged
    if (known := spelled(name, nodes)) not in nodes:
        raise UnknownName.among(name, list(nodes), "op in this comparison")
    node = nodes[known]
    if findings.counterparts is not None:
        counterpart = findings.counterparts.get(node.name)
        keys = [key for each in replay.program.nodes if each.name == counterpart for key in slots(each)]
    else:
        keys = list(slots(node)) if known in judged else _returned_by(node, findings.program)
    found = _replayed(replace(replay), set(keys))  # A replay has state, and several threads may ask.
    return [each for key in keys for each in found.get(key, [Tensors(None, None, None)])]


def _returned_by(call: Node, program: Program) -> list[str]:
    """The names that a call's results have once it is inlined."""
    visible = observable(program)
    if not call.regions or call.name not in {node.name for node in visible.nodes}:
        return []
    flat, _ = flattened(replace(visible, entry=replace(visible.entry, outputs=call.outputs)))
    return [value.name for value in flat.entry.outputs]


def _replayed(replay: Replay, keys: set[str]) -> dict[str, list[Tensors]]:
    found: dict[str, list[Tensors]] = {}
    wanted = {key for node in replay.program.nodes for key in slots(node)} & keys
    own = Evaluator(replay.program, reference_for(replay.program), record=False)
    for op, _ in zip(replay, own.steps(arguments_of(replay.program)), strict=False) if wanted else ():
        for (key, value), theirs, ours in zip(slots(op.step.node).items(), op.actual, op.expected, strict=True):
            if key in wanted:
                tensors = pairs(replace(op, actual=[theirs], expected=[ours]))
                drifted = tensors_in(own.frame.values[value.name])
                found[key] = [
                    Tensors(*storage.copy_all(to_host((*x, y)))) for x, y in zip(tensors, drifted, strict=False)
                ]
        if found.keys() == wanted:
            break
    return found
