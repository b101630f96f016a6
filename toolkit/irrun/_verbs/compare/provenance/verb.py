"""Run the file, align its values with the module's, and judge the module's ops with those values as the subject's."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...._compilers.backend import tolerance_of, with_tolerance
from ...._compilers.registry import resolve
from ...._dialects.meaning import meaning_of
from ...._engine.evaluator import Evaluator, Executor
from ...._engine.executors import engine_for, reference_for
from ...._engine.records import Keeper
from ...._engine.store import Store, restored
from ...._graph.model import Node, Value, original_name
from ...._graph.program import Program, arguments_of, format_of
from ...._graph.types import TensorType, Type, dtype_named, type_of
from ...._judge.alignment.origins import Read, by_origins, file_marks, fold_batch_norms, module_marks, regrouped, widen
from ...._judge.exposure import flattened
from ...._judge.quantized.flow import quantizes
from ...._judge.rows import Row
from ...._judge.subjects import Observed
from ...._judge.tolerance import Tolerance, Tolerances
from ..findings import Bound, Findings, Sides
from ..on_backend import on_backend
from .blame import FileRows
from .quantized import against_floats
from .trial import Trial, with_checked_outputs

_BY_ENGINE = "{} was compared with the engine, and the engine's values with the module."


def compare_with_module(
    bound: Bound, backend: Any, overall: Tolerance, tolerances: Mapping[str, Any] | None, memory: Any
) -> Findings:
    file = bound.file
    both = replace(file, entry=replace(file.entry, nodes=file.nodes + bound.module.nodes))
    if quantizes(file.entry) and not quantizes(bound.module.entry) and not (overall.is_own or tolerances):
        return _quantized(bound, backend, memory)
    if backend is None:
        return _compared(bound, "the engine", None, Tolerances(both, overall, tolerances), memory)
    chosen = with_tolerance(resolve(backend, file), overall)
    given = Tolerances(both, tolerance_of(chosen), tolerances)
    [found] = on_backend([file], chosen, given, memory, lazily=True)
    try:
        return _compared(bound, chosen.name, found, given, memory)
    finally:
        found.unjudged = None  # It refers to `found`, and so would keep the values until the collector runs.


def _quantized(bound: Bound, backend: Any, memory: Any) -> Findings:
    """A backend answers for how it runs the quantized file, and the file for how it stands for the module."""
    file = bound.file
    flat, positions = flattened(file)
    owners = [file.nodes[each].name for each in positions]
    chosen = None if backend is None else resolve(backend, file)
    findings = against_floats(bound, flat, owners, _sides(bound, chosen.name if chosen else None), memory)
    if chosen:
        [found] = on_backend([file], chosen, Tolerances(file, tolerance_of(chosen)), memory, lazily=True)
        found.unjudged = None
        findings.remarks.append(_BY_ENGINE.format(chosen.name))
        if not found.failure:
            _add_faults(findings, found)
        _keep_failure(findings, found)
    return findings


def _sides(bound: Bound, backend: str | None) -> Sides:
    subject = f"the file on {backend or 'the engine'}"
    return Sides(subject, f"{bound.module.entry.name} in eager PyTorch", subject if backend else "the file")


def _compared(bound: Bound, runner: str, found: Findings | None, given: Tolerances, memory: Any) -> Findings:
    file, remarks = bound.file, []
    read: Read
    subject = found.replay.subject if found and found.replay else None
    if found and found.replay and isinstance(subject, Observed) and not found.watching_broke:
        flat, owners, read, narrows = found.replay.program, found.owners, subject.values.get, subject.narrows
    else:
        flat, positions = flattened(file)
        owners, narrows = [file.nodes[each].name for each in positions], False
        read = _values(flat, engine_for(flat), memory)
        if found:
            remarks.append(_BY_ENGINE.format(runner))
    read, narrows = _with_given(flat, read), narrows or format_of(file).narrows

    is_lossy = any(meaning_of(node).is_export_lossy for node in flat.nodes)
    holders = {node.name: node for node in file.nodes}
    theirs = module_marks(bound.module)
    ours = file_marks(flat, [holders.get(owner) for owner in owners], theirs.values())
    marks = ours or module_marks(flat)
    exported = regrouped(flat, bound.inputs, marks, lambda value: _type(value, read))
    original = regrouped(bound.module, [value.name for value in bound.module.entry.inputs], theirs)
    if narrow := widen(original.graph, exported.graph):
        narrows = True
        remarks.append(f"The file computes in {narrow}, so each op is judged at that width.")
    inputs, outputs = ([(old, new) for new, old in pairs] for pairs in (bound.inputs.items(), bound.outputs))
    if ours is None:
        alignment = by_origins(original, exported, inputs, outputs)
        remarks.append("The file does not say where its ops came from, so only the outputs are aligned.")
    else:
        if is_lossy:
            fold_batch_norms(original.graph, exported.graph)
        eager = cache(lambda: _values(bound.module, reference_for(bound.module), memory))
        alignment = by_origins(original, exported, inputs, outputs, (lambda name: eager()(name), read))
        eager.cache_clear()

    shown = {old.name: new.name for new, old in alignment.source.items() if new.op and read(new.name) is not None}
    module, checks = with_checked_outputs(bound, shown, original.stale, read)

    def tolerance_for(node: Node) -> Tolerance:
        made = (flat.entry.producers.get(shown.get(value.name, "")) for value in node.outputs)
        own = (given.own(flat.nodes[position]) for position in made if position is not None)
        return replace(next(filter(None, own), None) or given(node), rounds_numbers=is_lossy)

    width = dtype_named(narrow) if narrow else None
    trial = Trial(module, shown | checks, read, narrows, tolerance_for, width).settled()
    if found and found.unjudged and any(row.is_fault for row in trial.rows.values()):
        found.unjudged()  # Only now does it matter whether the file or the backend is wrong.
        if found.watching_broke:
            return _compared(bound, runner, found, given, memory)
    blamer = FileRows(flat, exported.varying, marks, trial, checks, _faults(found))
    rows = blamer.rows()
    sides = _sides(bound, runner if found else None)
    findings = Findings(file, sides, rows, owners, trial.replay(), failure=blamer.failure, remarks=remarks)
    findings.counterparts, findings.unknown = blamer.counterparts, _not_compared(bound, trial, runner)
    if found:
        _keep_failure(findings, found)
    return findings


def _not_compared(bound: Bound, trial: Trial, runner: str) -> str:
    """A sentence on the first thing that the outputs hang on, and that nothing has checked."""
    for theirs, row in trial.rows.items():
        if row.unchecked:
            return f"{trial.shown[theirs]} could not be compared with the module's {row.node.name}: {row.note}."
    absent = [name for name, _ in bound.outputs if trial.read(name) is None]
    return f"Output {absent[0]} was not compared, as {runner} gave no value for it." if absent else ""


def _values(program: Program, executor: Executor, memory: Any) -> Read:
    args = arguments_of(program)
    values: dict[str, Any] = {}
    for step in map(Keeper(Store(memory), program, args), Evaluator(program, executor, record=False).steps(args)):
        values.update(zip((value.name for value in step.node.outputs), step.outputs, strict=True))
    return lambda name: restored(values.get(name))


def _with_given(program: Program, read: Read) -> Read:
    args = dict(zip((value.name for value in program.entry.inputs), arguments_of(program), strict=True))
    given = ChainMap[str, Any](args, program.constants)  # type: ignore[arg-type]
    return lambda name: given[name] if name in given else read(name)


def _type(value: Value, read: Read) -> Type | None:
    """The declared type, with the sizes that it leaves open from the run. A backend may have narrowed the dtype."""
    declared = value.type
    if isinstance(declared, TensorType) and declared.binding and not declared.is_dynamic:
        return declared
    content = read(value.name)
    if not isinstance(content, np.ndarray):
        return None
    return TensorType(declared.dtype, content.shape) if isinstance(declared, TensorType) else type_of(content)


def _faults(found: Findings | None) -> dict[str, Row]:
    return {row.node.name: row for row in found.rows if row.is_fault} if found else {}


def _add_faults(findings: Findings, found: Findings) -> None:
    faults = _faults(found)
    for row in findings.rows:
        if row.node.name in faults and not row.is_fault:
            row.verdict, row.note = faults[row.node.name].verdict, faults[row.node.name].note


def _keep_failure(findings: Findings, found: Findings) -> None:
    """Add what only the untouched program shows: it does not compile, or goes wrong in a fusion."""
    findings.outcome, findings.culprit = found.outcome, found.culprit
    findings.remarks += found.remarks
    findings.unknown = findings.unknown or found.unknown
    if found.failure:
        findings.failure, is_first = found.failure, findings.first_fault is None
        _add_faults(findings, found)
        has_run = found.outcome is None or found.outcome.stage == "mismatch"
        findings.blamed = found.blamed if is_first or not has_run else None
    elif found.blamed and (first := findings.first_fault):  # The search went inside a branch or a loop.
        inner = (original_name(node.name) for body in first.node.regions for node in body.walk())
        findings.blamed = found.blamed if found.blamed.name in inner else None
