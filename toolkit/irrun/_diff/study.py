"""`diff`: load both programs, run them on the same inputs, align them, and gather the findings."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from .._errors import IrrunError
from .._formats.inputs import arguments_of
from .._formats.load import load
from .._formats.notes import is_truncated
from .._graph.checks import observable
from .._graph.constant import is_missing
from .._graph.program import Program
from . import ports
from .align import Alignment, Pair
from .blame import Blame
from .changes import Change, changes_in, type_change
from .graph import Slot, flatten
from .meaning import family, interpret
from .numbering import Numbering, content
from .result import Diff, Findings
from .runs import Run, Values

_SIDES = ("before", "after")


def diff(before: Any, after: Any, args: Any = None, **options: Any) -> Diff:
    """What changed between two programs, of any formats, and the first value that differs when both run.

    `args` are for `before`; `after` gets the same values by position. `options` are those of `load`, and `entry` may
    be a pair, one for each side.
    """
    entry = options.pop("entry", None)
    entries = entry if isinstance(entry, tuple | list) else (entry, entry)
    if len(entries) != 2:
        raise IrrunError(f"entry= takes one entry, or a pair for before and after, not {len(entries)}.")
    shapes = options.pop("dynamic_shapes", None)
    if shapes is not None and not (_is_module(before) or _is_module(after)):
        raise IrrunError("dynamic_shapes= applies when a module is exported; these sources have their shapes already.")
    old = load(before, args, entry=entries[0], dynamic_shapes=shapes if _is_module(before) else None, **options)
    if not callable(after):  # Only a module or a function needs arguments to be loaded.
        args, options["kwargs"] = None, None
    elif not callable(before):
        args, options["kwargs"] = arguments_of(old), None
    new = load(after, args, entry=entries[1], dynamic_shapes=shapes if _is_module(after) else None, **options)
    return Diff(old, new, _Study(old, new).findings())


def structure_of(before: Program, after: Program) -> tuple[Alignment, list[Change]]:
    """Which op is which, and what changed, without running either program."""
    study = _Study(before, after)
    alignment = study._align(None)
    return alignment, [*map(Change, study._signature()), *changes_in(alignment)]


def _is_module(source: Any) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


class _Study:
    def __init__(self, before: Program, after: Program) -> None:
        self.programs, self.graphs = [before, after], [flatten(before), flatten(after)]
        self.notes: list[str] = []
        self.gaps: list[str] = []
        counts = [len(graph.checks) for graph in self.graphs]
        if counts[0] != counts[1]:  # As when the checks were stripped for a compiler.
            self.notes.append(
                f"Before has {counts[0]} check(s) and after {counts[1]}: what they test counts as results."
            )
            self.programs = list(map(observable, self.programs))
            self.graphs = list(map(flatten, self.programs))
        old, new = self.graphs
        for graph in self.graphs:
            interpret(graph, translate=before.format != after.format)

        by_name = {before.format, after.format} <= {"onnx", "aten"}
        self.inputs = ports.paired(old.inputs, new.inputs, by_name)
        self.outputs = ports.paired(old.outputs, new.outputs, before.format == after.format == "onnx")
        self.results = self.outputs + (ports.tested(old, new) if len(old.checks) == len(new.checks) else [])
        if before.format == after.format:
            self.results += ports.written(old, new, self.inputs)

        cut = [side for side, program in zip(_SIDES, self.programs, strict=True) if is_truncated(program)]
        self.has_results = not cut
        if cut:  # Its reader made results of whatever was left unused.
            self.outputs, self.results = [], []
            self.gaps.append(f"The text of {' and '.join(cut)} is cut short, so its results are not known.")

        ours, theirs = ({family(op) for op in graph.ops if not op.is_literal} - {""} for graph in self.graphs)
        self.numbers = Numbering(loosely=bool(ours and theirs and ours.isdisjoint(theirs)))
        shared = {theirs: ours for ours, theirs in self.inputs}
        for graph in self.graphs:
            self.numbers.add(graph, [shared.get(slot, slot) for slot in graph.inputs])

    def findings(self) -> Findings:
        values, generated = self._run()
        alignment = self._align(values)
        faults = Blame(alignment, values).faults()
        known = values.everything
        if not self.gaps and not (self.results and all(old in known and new in known for old, new in self.results)):
            self.gaps.append("Some results were not computed." if self.results else "There is no result to compare.")
        if random := sum(not values.random.isdisjoint(pair) for pair in self.results):
            self.notes.append(f"{random} of {len(self.results)} result(s) are random: only their types were compared.")
        old, new = self.graphs
        is_matched = not self.has_results or not ports.unpaired([*old.outputs, *new.outputs], self.outputs)
        counts = "" if is_matched else f"Before has {len(old.outputs)} result(s) and after {len(new.outputs)}."
        changes = [*map(Change, filter(None, [counts, *self._signature()])), *changes_in(alignment)]
        return Findings(alignment, values, changes, faults, counts, self.gaps, self.notes, generated)

    def _align(self, values: Values | None) -> Alignment:
        return Alignment(self.graphs[0], self.graphs[1], self.numbers, self.inputs, self.results, values)

    def _run(self) -> tuple[Values, bool]:
        before, after = map(Run, self.programs, self.graphs)
        try:
            args, generated = ports.shared_arguments(self.programs, self.graphs, self.inputs)
        except IrrunError as error:
            self.gaps.append(f"They cannot run on the same inputs. {error}")
            return Values(before, after), False
        missing = [[op.outputs[0] for op in graph.walk() if _is_missing(op)] for graph in self.graphs]
        stand_ins = self._stand_ins() if any(missing) else []
        before.execute(args[0])
        after.forced = {new: before.values[old] for old, new in stand_ins if old in before.values}
        after.execute(args[1])
        shared = {slot for pair in stand_ins if pair[1] in after.forced for slot in pair}
        for side, run, slots in zip(_SIDES, (before, after), missing, strict=True):
            if run.failed and not all(pair[run is after] in run.values for pair in self.results):
                self.gaps.append(f"The engine cannot run {side}: {run.failed[0]}")
            if alone := [slot for slot in slots if slot not in shared]:
                self.gaps.append(f"The values of {alone[0].name} are missing from {side}.")
                _forget(run, set(alone))
        self.notes += [f"Both ran on the same stand-ins for {len(after.forced)} missing constant(s)."] * bool(shared)
        return Values(before, after, args[0]), generated

    def _stand_ins(self) -> list[Pair]:
        """The missing constants that the same ops read in the same place. Each side would make up its own values."""
        alignment = self._align(None)
        twins = [(op, alignment.twin[op]) for op in self.graphs[0].ops if op in alignment.twin]
        return [
            (old, new)
            for ours, theirs in twins
            if self.numbers.label[ours] == self.numbers.label[theirs]
            for old, new in alignment.operand_pairs(ours, theirs) or ()
            if old.is_literal and new.is_literal and (_is_missing(old.op) or _is_missing(new.op))
            if not type_change(old, new)
        ]

    def _signature(self) -> Iterator[str]:
        for graph, verb in zip(self.graphs, ("removed", "added"), strict=True):
            if self.inputs or not all(each.inputs for each in self.graphs):
                yield from (f"Input {slot.name} was {verb}." for slot in ports.unpaired(graph.inputs, self.inputs))
        if not self.inputs and all(each.inputs for each in self.graphs):
            yield "Before takes {} input(s) and after {}.".format(*(len(each.inputs) for each in self.graphs))
        for old, new in self.inputs:
            if change := type_change(old, new):
                yield f"Input {old.name} changed type {change}."
        opsets = [{op.node.opset for op in graph.ops if op.kind.startswith("onnx.")} - {None} for graph in self.graphs]
        if all(len(each) == 1 for each in opsets) and opsets[0] != opsets[1]:
            yield "The opset changed from {} to {}.".format(*(each.pop() for each in opsets))


def _is_missing(op: Any) -> bool:
    return op.node.role == "constant" and is_missing(content(op))


def _forget(run: Run, slots: set[Slot]) -> None:
    """Drop the values that hang on `slots`, which may lie in regions."""
    for op in run.graph.ops:
        inner = (slot for region in op.regions for each in region.walk() for slot in each.outputs)
        if not slots.isdisjoint([*op.inputs, *inner]):
            slots.update(op.outputs)
    for slot in slots:
        run.values.pop(slot, None)
