"""The result of `compare`: a table with a verdict in each row, and the values behind a row."""

from __future__ import annotations

import copy
import html
from collections import Counter
from collections.abc import Sequence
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
from .findings import Findings, mildness
from .tables import styled, table_of

if TYPE_CHECKING:
    import pandas as pd


_MOST_ROWS = 60
_SHOWN = ["name", "op", "shape", "dtype", "verdict", "error", "accumulated", "module", "source", "note"]


class Comparison:
    """A verdict on each op of a program, and the op to blame.

    `table` has a row per op. `error` is what the op adds by itself, and `accumulated` the drift so far.
    `first_mismatch` is the node to blame, which may be inside a call, a branch or a loop.

    `outcome` is a backend's on the untouched program, and `culprit` what the search found, where one was needed.
    """

    def __init__(self, runs: Sequence[Findings]) -> None:
        """Of several runs, the first that fails leads, and each op has its worst row."""
        self._findings = lead = min(runs, key=lambda each: (not (each.failure or each.first_fault), not each.unknown))
        self.program, self.inputs_generated = lead.program, lead.program.inputs_generated
        self.first_mismatch, self.outcome, self.culprit = lead.first_mismatch, lead.outcome, lead.culprit
        self._runs = [Comparison([each]) for each in runs] if len(runs) > 1 else []
        rows = lead.by_node()
        if self._runs:
            named = [
                {row.node.name: replace(row, cells={**row.cells, "input": index}) for row in run.by_node()}
                for index, run in enumerate(runs)
            ]
            named.insert(0, named.pop(runs.index(lead)))
            rows = [min((run[row.node.name] for run in named if row.node.name in run), key=mildness) for row in rows]
        self.table = table_of(map(_cells, rows))

    @property
    def runs(self) -> list[Comparison]:
        """A comparison for each of several inputs."""
        return list(self._runs or [self])

    @property
    def ok(self) -> bool:
        return not (self._findings.failure or self.first_mismatch or self._findings.unknown)

    @cached_property
    def expanded(self) -> pd.DataFrame:
        """The table with the ops of each called function in place of the call. `call` names that call."""
        rows, owners = self._findings.rows, self._findings.owners
        table = table_of({**_cells(row), "name": original_name(row.node.name)} for row in rows)
        calls = ["" if owner == row.node.name else owner for owner, row in zip(owners, rows, strict=True)]
        return table.assign(call=calls)

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in Counter(self.table["verdict"]).most_common())
        findings = self._findings
        if (node := self.first_mismatch) is not None:
            finding = f"{node.describe()} is at fault: {self._note_on(node)}"
        elif findings.unknown and not findings.failure:
            finding = f"not known whether it is right. {findings.unknown}"
        else:
            finding = findings.failure or "no op is at fault"
        inputs = ", on generated inputs" if self.inputs_generated else ""
        if len(self.runs) > 1:
            failing = [str(index) for index, run in enumerate(self.runs) if not run.ok]
            inputs = (
                f", on input {', '.join(failing)} of {len(self.runs)}" if failing else f", on {len(self.runs)} inputs"
            )
        sentence = f"{findings.sides}{inputs}: {finding.removesuffix('.')}" + (f" ({counts})." if counts else ".")
        return " ".join([sentence, *findings.all_remarks])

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
        return _tensors_of(self._findings, name)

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
        own = (row.note for row in self._findings.rows if row.is_fault and original_name(row.node.name) == node.name)
        return next(own, None) or self.table["note"][self._row_at_fault]

    @cached_property
    def _row_at_fault(self) -> int:
        """The row of the first mismatch, or of the node that holds it."""
        faults = [position for position, verdict in enumerate(self.table["verdict"]) if verdict in FAULTS]
        holders = (at for at in faults if self.first_mismatch in set(with_inner(self.program.nodes[at])))
        return next(holders, faults[0] if faults else 0)


class Standing(NamedTuple):
    """The parts of a comparison's summary. `note` is that of the row at fault, and `unknown` what was not compared."""

    sides: str
    failed: bool
    failure: str
    note: str
    unknown: str


def standing_of(comparison: Comparison) -> Standing:
    note = "" if comparison.first_mismatch is None else comparison.table["note"][comparison._row_at_fault]
    findings = comparison._findings
    failed = bool(findings.failure or comparison.first_mismatch)
    return Standing(str(findings.sides), failed, findings.failure, note, "" if failed else findings.unknown)


def findings_of(comparison: Comparison) -> Findings:
    """The findings of its leading run."""
    return comparison._findings


def without_values(comparison: Comparison) -> Comparison:
    """A copy that holds no intermediates."""
    light = copy.copy(comparison)
    light._findings = replace(comparison._findings, replay=None)
    light._runs = list(map(without_values, comparison._runs))
    return light


def _cells(row: Row) -> dict[str, Any]:
    return {**row.cells, "verdict": row.verdict, "note": row.note}


class Tensors(NamedTuple):
    """One result of an op: the subject's, the reference's from the same inputs, and that of the reference's own run."""

    actual: Any
    expected: Any
    accumulated: Any


def _tensors_of(findings: Findings, name: str) -> list[Tensors]:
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
