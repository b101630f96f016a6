"""`diff`: load both programs, run them on the same inputs, align them, and gather the findings."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..._formats.load import is_module, load
from ..._formats.sources import needs_export
from ..._graph.constant import is_missing
from ..._graph.dataflow import Op, Pair, Slot, downstream
from ..._graph.program import Program, arguments_of
from ..._judge.alignment.numbering import content
from ..._judge.changes.ops import type_change
from ..._judge.changes.programs import ProgramPair
from ..._judge.choices import is_random
from ..._judge.tolerance import Tolerance, checked
from ..._support.errors import IrrunError
from .blame import Blame
from .narrowing import Narrowing, narrowing_of
from .result import Diff, Findings
from .runs import Run, shared_arguments
from .values import Values

_SIDES = ("before", "after")


def diff(
    before: Any, after: Any, args: Any = None, *, rtol: float | None = None, atol: float | None = None, **options: Any
) -> Diff:
    """What changed between two programs, of any formats, and the first value that differs when both run.

    `args` are for `before`; `after` gets the same values by position. `options` are those of `load`, and `entry` may
    be a pair, one for each side. `rtol` and `atol` replace the rule that tells faults from rounding.
    """
    tolerance = checked(rtol, atol)
    entry = options.pop("entry", None)
    entries = entry if isinstance(entry, tuple | list) else (entry, entry)
    if len(entries) != 2:
        raise IrrunError(f"entry= takes one entry, or a pair for before and after, not {len(entries)}.")
    shapes = options.pop("dynamic_shapes", None)
    if shapes is not None and not (needs_export(before) or needs_export(after)):
        raise IrrunError("dynamic_shapes= applies when a module is exported; these sources have their shapes already.")
    old = load(before, args, entry=entries[0], dynamic_shapes=shapes if needs_export(before) else None, **options)
    if not callable(after):  # Only a module or a function needs arguments to be loaded.
        args, options["kwargs"] = None, None
    elif not callable(before):
        args, options["kwargs"] = arguments_of(old), None
    if is_module(after):
        args, options["kwargs"] = _in_floats_of(after, (args, options.get("kwargs")))
    new = load(after, args, entry=entries[1], dynamic_shapes=shapes if needs_export(after) else None, **options)
    return Diff(old, new, _Differ(old, new).findings(tolerance))


def _in_floats_of(module: Any, arguments: Any) -> Any:
    """The arguments in the floats of the module's weights, if those were all converted, as by `.half()`."""
    import torch
    from torch.utils import _pytree

    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if len(dtypes) != 1 or (dtype := dtypes.pop()).itemsize > 2:
        return arguments
    return _pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, arguments)


class _Differ:
    """Runs both programs, aligns them with the help of their values, and finds the faults."""

    def __init__(self, before: Program, after: Program) -> None:
        self.pair = pair = ProgramPair(before, after)
        self.notes: list[str] = []
        self.gaps: list[str] = []
        if len(set(counts := pair.check_counts)) > 1:
            self.notes.append(
                f"Before has {counts[0]} check(s) and after {counts[1]}: what they test counts as results."
            )
        if cut := list(itertools.compress(_SIDES, pair.truncated)):
            self.gaps.append(f"The text of {' and '.join(cut)} is cut short, so its results are not known.")

    def findings(self, tolerance: Tolerance) -> Findings:
        # An exporter writes plain numbers in float32, also for a module that computes in float64.
        values, generated = self._run(replace(tolerance, rounds_numbers=self.pair.numbers.loosely))
        if narrowing := values.narrowing:
            self._look_through_casts(narrowing)
            how = "" if tolerance.is_own else ", so the values are judged at that width"
            self.notes.append(f"{_SIDES[narrowing.side].title()} computes in {narrowing.dtype.name}{how}.")
        changes, results, known = self.pair.changes(values), self.pair.results, values.everything
        faults = Blame(changes.structure, values).faults()
        if not self.gaps and not (results and all(old in known and new in known for old, new in results)):
            self.gaps.append("Some results were not computed." if results else "There is no result to compare.")
        if random := sum(not values.random.isdisjoint(each) for each in results):
            self.gaps.append(f"{random} of {len(results)} result(s) are random: only their types were compared.")
        return Findings(changes, values, faults, self.pair.unmatched, self.gaps, self.notes, generated)

    def _look_through_casts(self, narrowing: Narrowing) -> None:
        """Leave out the casts that a converter put between ops. Those that give results are still judged."""
        pair = self.pair
        for op in (op for graph in pair.graphs for op in graph.ops if op not in narrowing.casts):
            op.inputs = list(map(narrowing.uncast, op.inputs))
        inner = [(narrowing.uncast(old), narrowing.uncast(new)) for old, new in pair.results]
        pair.results = inner + [each for each in pair.results if each not in inner]
        pair.number(any_width=True)

    def _run(self, tolerance: Tolerance) -> tuple[Values, bool]:
        before, after = map(Run, self.pair.programs, self.pair.graphs)
        try:
            args, generated = shared_arguments(self.pair.programs, self.pair.graphs, self.pair.inputs)
        except IrrunError as error:
            self.gaps.append(f"They cannot run on the same inputs. {error}")
            return Values(before, after, tolerance), False
        missing = [[op.outputs[0] for op in graph.walk() if _is_missing(op)] for graph in self.pair.graphs]
        is_open = any(missing) or any(is_random(op.node) for op in self.pair.graphs[0].ops)
        twins = list(self._unchanged()) if is_open else []
        stand_ins = [
            (old, new)
            for _, _, operands in twins
            for old, new in operands
            if old.is_literal and new.is_literal and (_is_missing(old.op) or _is_missing(new.op))
            if not type_change(old, new)
        ]
        drawing = [each for each in twins if is_random(each[0].node) and not each[0].node.writes]
        drawn = [pair for old, new, _ in drawing for pair in zip(old.outputs, new.outputs, strict=False)]
        if self.pair.results:  # What goes into a random op no longer shows in what comes out.
            self.pair.results += [pair for _, _, operands in drawing for pair in operands]
        before.execute(args[0])
        after.forced = {new: before.values[old] for old, new in (*stand_ins, *drawn) if old in before.values}
        after.execute(args[1])
        shared = {slot for pair in stand_ins if pair[1] in after.forced for slot in pair}
        for side, run, slots in zip(_SIDES, (before, after), missing, strict=True):
            if run.failed and not all(pair[run is after] in run.values for pair in self.pair.results):
                self.gaps.append(f"The engine cannot run {side}: {run.failed[0]}")
            if alone := [slot for slot in slots if slot not in shared]:
                self.gaps.append(f"The values of {alone[0].name} are missing from {side}.")
                _forget(run, set(alone))
        self.notes += [f"Both ran on the same stand-ins for {len(shared) // 2} missing constant(s)."] * bool(shared)
        self.notes += ["Both ran on the same random numbers."] * bool(drawn)
        narrowing = narrowing_of(self.pair.graphs, before.values | after.values, self.pair.inputs)
        alike = {op for old, new, _ in drawing for op in (old, new)}
        return Values(before, after, tolerance, args[0], narrowing, alike), generated

    def _unchanged(self) -> Iterator[tuple[Op, Op, list[Pair]]]:
        """The ops that are the same, with their operands. They share missing constants and random numbers."""
        structure = self.pair.structure()
        for old in self.pair.graphs[0].ops:
            new = structure.alignment.twin.get(old)
            if not new or self.pair.numbers.label[old] != self.pair.numbers.label[new]:
                continue
            if self.pair.numbers.loosely and is_random(old.node):
                continue
            if (pairs := structure.operand_pairs(old, new)) is not None:
                yield old, new, pairs


def _is_missing(op: Any) -> bool:
    return op.node.role == "constant" and is_missing(content(op))


def _forget(run: Run, slots: set[Slot]) -> None:
    """Drop the values that hang on `slots`, which may lie in regions."""
    for op in run.graph.ops:
        if any(not slots.isdisjoint(inner.outputs) for region in op.regions for inner in region.walk()):
            slots.update(op.outputs)
    for slot in downstream(run.graph, slots):
        run.values.pop(slot, None)
