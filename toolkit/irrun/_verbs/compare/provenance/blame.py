"""From verdicts on the module's ops to rows for the file's.

What makes a span of the file wrong is shown by a repair that makes it right: another weight, or an op left out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...._engine.columns import identify
from ...._engine.evaluator import Evaluator
from ...._engine.executors import engine_for
from ...._graph import roles
from ...._graph.dataflow import Mark
from ...._graph.model import Function, Node, original_name
from ...._graph.program import Program
from ...._graph.types import is_float, type_of
from ...._judge.alignment.origins import KEEP_ORDER, kind_of
from ...._judge.metrics import distance, measure
from ...._judge.rows import Row
from ...._support.errors import RunError
from ..findings import VERDICTS, unobserved
from .trial import Trial

_MOST_NAMED = 24
_MOST_REPAIRED = 3
_MOST_TRIED = 6
_SAMPLE = 1024


class FileRows:
    """Makes the rows for the file's nodes, and finds the node to blame for each wrong value.

    `checks` are the copies of the module's outputs, and `backend_faults` the nodes where the engine disagrees.

    `counterparts` has the module's node for each aligned one, and `failure` a fault that no node can take.
    """

    def __init__(
        self,
        file: Program,
        varying: Collection[str],
        marks: Mapping[Node, Mark],
        trial: Trial,
        checks: Mapping[str, str],
        backend_faults: Mapping[str, Row],
    ) -> None:
        self._file, self._varying, self._marks, self._trial = file, varying, marks, trial
        self._checks, self._backend_faults = checks, backend_faults
        self._aligned = set(trial.shown.values())
        self._repaired = 0
        self._proven: set[Node] = set()
        self.counterparts: dict[str, str] = {}
        self.failure = ""

    def rows(self) -> list[Row]:
        file, trial = self._file, self._trial
        rows = {node: self._unaligned(node) for node in file.nodes}
        judged: dict[Node, list[tuple[Row, str]]] = {}
        for theirs, row in trial.rows.items():
            row, position = self._for_result(row, theirs), file.entry.producers.get(trial.shown[theirs])
            if position is not None:
                judged.setdefault(file.nodes[position], []).append((row, theirs))
            elif row.is_fault and not self.failure:
                self.failure = f"{trial.shown[theirs]} is not the module's {row.node.name}: {_difference(row)}"
        for node in filter(judged.__contains__, file.nodes):
            row, theirs = min(judged[node], key=lambda pair: VERDICTS.index(pair[0].verdict))
            self.counterparts[node.name] = row.node.name
            cells = row.cells | identify(node, [np.asarray(trial.read(trial.shown[theirs]))])
            rows[node] = Row(node, row.verdict, row.note, cells | {"reference": self._counterpart(row).name})
            if row.is_fault:
                self._blame(rows, node, row, theirs)
        return list(rows.values())

    def _unaligned(self, node: Node) -> Row:
        row = unobserved(node, "not aligned")
        if any(value.name in self._trial.withdrawn for value in node.outputs):
            row.note = "it differs from its place in the module, but the ops after it make up for that"
        elif roles.is_op(node):
            row.note = "no value of the module is known to be this one, so only what follows from it is checked"
        row.cells["reference"] = ""
        return row

    def _counterpart(self, row: Row) -> Node:
        entry = self._trial.module.entry
        position = entry.producers.get(row.node.inputs[0].name) if row.node.name in self._checks else None
        return row.node if position is None else entry.nodes[position]

    def _for_result(self, row: Row, theirs: str) -> Row:
        """The row for one result of an op that has several, since each may have its own node in the file."""
        trial = self._trial
        names = [value.name for value in row.node.outputs if value.name in trial.expected]
        if row.verdict != "at fault" or len(names) < 2 or theirs not in names:
            return row
        errors = {name: measure(np.asarray(trial.read(trial.shown[name])), trial.expected[name]) for name in names}
        if errors[theirs].relative >= max(each.relative for each in errors.values()) / 16:
            return row
        cells = {name: cell for name, cell in row.cells.items() if not name.startswith("accumulated")}
        return replace(row, verdict="agrees", note="", cells=cells | errors[theirs]._asdict() | {"bad": 0.0})

    def _blame(self, rows: dict[Node, Row], node: Node, row: Row, theirs: str) -> None:
        """Mark the node at fault in the span of `node`, which makes a wrong value from right ones."""
        span = self._span(node)
        ops = [each for each in span if roles.is_op(each)] or [node]
        against = f"{_difference(row)}, against {self._against(row)}"
        found: dict[Node, tuple[str, str]] = {
            each: (fault.verdict, f"the backend disagrees with irrun's engine on this op: {fault.note}")
            for each in ops
            if (fault := self._backend_faults.get(each.name))
        }
        if not found and (earlier := next((each for each in ops if each in self._proven), None)):
            rows[node].verdict, rows[node].note = "inherited", f"from {original_name(earlier.name)}"
            return
        if not found and (cause := self._cause(span, row, theirs)):
            found[cause[0]] = row.verdict, f"{cause[1]}: {against}"
            self._proven.add(cause[0])
        if not found:
            within = f"; the fault is in one of {_named(ops)}" * (len(ops) > 1)
            found[self._before_reshapes(node, ops) if row.verdict == "at fault" else node] = (
                row.verdict,
                against + within,
            )
        aligned = rows[node]
        aligned.verdict, aligned.note = "inherited", f"from {original_name(next(iter(found)).name)}"
        for each, (verdict, note) in found.items():
            fault = self._backend_faults.get(each.name)
            errors = {} if each is node else fault.cells if fault else {**aligned.cells, **rows[each].cells}
            cells: dict[str, Any] = {**rows[each].cells, **errors, "reference": aligned.cells["reference"]}
            rows[each] = Row(each, verdict, note, cells)
            self.counterparts.setdefault(each.name, row.node.name)

    def _against(self, row: Row) -> str:
        before = [each for each in row.span if each is not self._counterpart(row) and not each.is_view]
        text = self._counterpart(row).describe() + f", after {_named(before, 4)}" * bool(before)
        if row.node.name in self._checks:
            text = f"{row.node.name}, which is {text}"
        return f"the module's {text}"

    def _span(self, node: Node) -> list[Node]:
        """The nodes between the last aligned values and `node`, which ends it."""
        entry = self._file.entry
        positions, pending = {entry.nodes.index(node)}, list(node.reads)
        while pending:
            name = pending.pop().name
            if (position := entry.producers.get(name)) is not None and name not in self._aligned:
                pending += () if position in positions else entry.nodes[position].reads
                positions.add(position)
        return [entry.nodes[position] for position in sorted(positions)]

    def _before_reshapes(self, node: Node, ops: Sequence[Node]) -> Node:
        """The last op before any reshapes, which cannot have changed anything if the shape is right."""
        makers = {value.name: each for each in ops for value in each.outputs}
        while kind_of(node.op) in KEEP_ORDER and node.inputs and node.inputs[0].name in makers:
            node = makers[node.inputs[0].name]
        return node

    def _cause(self, span: Sequence[Node], row: Row, theirs: str) -> tuple[Node, str] | None:
        trial = self._trial
        if row.verdict != "at fault" or theirs not in trial.expected or self._repaired == _MOST_REPAIRED:
            return None
        self._repaired += 1
        repairs = Repairs(self._file, span, trial.read, trial.shown[theirs], trial.expected[theirs])
        read, constants = (value.name for node in (*row.span, row.node) for value in node.reads), trial.module.constants
        weights = {name: constants[name] for name in read if name in constants}
        if weight := repairs.changed_weight(self._varying, weights):
            return self._reader(span, weight[0]) or span[-1], f"its weight {weight[0]} is not the module's {weight[1]}"
        # Nodes that do not say where they came from are the likeliest to have been added.
        ops = sorted(filter(roles.is_op, span[:-1]), key=self._is_marked)
        needless = repairs.needless(ops)
        return (needless, f"without this op, {original_name(span[-1].name)} would be right") if needless else None

    def _is_marked(self, node: Node) -> bool:
        return self._marks[node].module is not None or bool(self._marks[node].line)

    def _reader(self, span: Sequence[Node], weight: str) -> Node | None:
        """The first op that applies it to data, perhaps after a transpose."""
        derived = {weight}
        for node in span:
            if any(value.name in derived for value in node.reads):
                if any(value.name in self._varying for value in node.outputs) and roles.is_op(node):
                    return node
                derived.update(value.name for value in node.outputs)
        return None


def _difference(row: Row) -> str:
    return row.difference or row.note


def _named(nodes: Sequence[Node], most: int = _MOST_NAMED) -> str:
    names = [f"{original_name(node.name)} ({node.op})" for node in nodes]
    if len(names) > most:
        names[most // 2 : -most // 2] = [f"{len(names) - most} more"]
    return ", ".join(names)


class Repairs:
    """Tries changes to a span of the file, to see which makes its result right.

    `result` is the value that ends `span`, and `expected` what it should hold.
    """

    def __init__(
        self, file: Program, span: Sequence[Node], read: Callable[[str], Any], result: str, expected: Any
    ) -> None:
        outputs = tuple(value for value in span[-1].outputs if value.name == result)
        inputs = Function("span", (), tuple(span), outputs).captures
        self._program = replace(file, entry=replace(file.entry, inputs=inputs, nodes=tuple(span), outputs=outputs))
        self._expected, self._args = expected, [read(value.name) for value in inputs]
        self._values = dict(zip((value.name for value in inputs), self._args, strict=True))
        self._as_it_is = self._error({})

    def changed_weight(self, varying: Collection[str], theirs: Mapping[str, Any]) -> tuple[str, str] | None:
        """The weight whose replacement by one of `theirs` is a repair: its name in the file, and in the module."""
        computed = {value.name for node in self._program.nodes if node.role != "constant" for value in node.outputs}
        ours = {name: each for name, each in self._values.items() if name not in varying and name not in computed}
        candidates = sorted(_replacements(ours, theirs), key=lambda candidate: candidate[0])[:_MOST_TRIED]
        return next(((one, other) for _, one, other, content in candidates if self._is_repair(one, content)), None)

    def needless(self, nodes: Sequence[Node]) -> Node | None:
        """The one of `nodes` that should have passed an operand on as it was."""
        values = self._values
        candidates = [
            (node, values[operand.name])
            for node in nodes
            for operand in node.inputs
            if len(node.outputs) == 1
            and isinstance(result := values.get(node.outputs[0].name), np.ndarray)
            and type_of(values.get(operand.name)) == type_of(result)
        ]
        repairs = (node for node, x in candidates[: 2 * _MOST_TRIED] if self._is_repair(node.outputs[0].name, x))
        return next(repairs, None)

    def _is_repair(self, name: str, content: Any) -> bool:
        return self._error({name: content}) < self._as_it_is / 8

    def _error(self, edits: Mapping[str, Any]) -> float:
        program = self._program
        readers = (position for position, node in enumerate(program.nodes) if any(v.name in edits for v in node.reads))
        evaluator = Evaluator(program, engine_for(program), record=False, edits={(each,): edits for each in readers})
        try:
            for step in evaluator.steps(self._args):
                if not edits:
                    self._values.update(zip((value.name for value in step.node.outputs), step.outputs, strict=True))
        except RunError:
            return np.nan
        result = evaluator.outputs[0]
        fits = np.shape(result) == np.shape(self._expected)
        return float(distance(result, self._expected).max(initial=0)) if fits else np.nan


def _replacements(
    ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> Iterator[tuple[tuple[bool, float], str, str, np.ndarray]]:
    """The module's weights that could replace each of ours, ranked: the similar first, and the unchanged last."""
    weights = {name: each for name, each in theirs.items() if isinstance(each, np.ndarray) and is_float(each.dtype)}
    for one, weight in ours.items():
        if not isinstance(weight, np.ndarray):
            continue
        forms = [
            (other, form.reshape(weight.shape))
            for other, each in weights.items()
            for form in ((each, each.T) if each.ndim == 2 else (each,))
            if form.dtype == weight.dtype and form.squeeze().shape == weight.squeeze().shape
        ]
        apart = [float(distance(form.flat[:_SAMPLE], weight.flat[:_SAMPLE]).sum()) for _, form in forms]
        is_same = [not far and np.array_equal(form, weight) for far, (_, form) in zip(apart, forms, strict=True)]
        for (other, form), far, same in zip(forms, apart, is_same, strict=True):
            if not same:
                yield (any(is_same), far / min(weight.size, _SAMPLE)), one, other, form
