"""`diff`: load both programs, run them on the same inputs, align them, and gather the findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..._formats.hlo.format import HloFormat
from ..._formats.inputs import arguments_of
from ..._formats.load import is_module, load, needs_export
from ..._formats.mlir.format import MlirFormat
from ..._formats.notes import is_truncated
from ..._graph.checks import observable
from ..._graph.constant import is_missing
from ..._graph.program import Program
from ..._judge.choices import is_random
from ..._judge.given import checked
from ..._judge.tolerance import Tolerance
from ..._support.errors import IrrunError
from . import ports
from .align import Alignment, Pair
from .blame import Blame
from .census import census_changes
from .changes import Change, changes_in, type_change
from .graph import Graph, Op, Slot, flatten, slots_in
from .meaning import family, interpret
from .narrowing import Narrowing, narrowing_of
from .numbering import Numbering, content
from .result import Diff, Findings
from .runs import Run
from .symbols import Symbols
from .values import Values
from .wording import Wording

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
    return Diff(old, new, _Study(old, new).findings(tolerance))


def structure_of(before: Program, after: Program) -> tuple[Alignment, list[Change]]:
    """Which op is which, and what changed, without running either program."""
    return _Study(before, after).structure()


def _in_floats_of(module: Any, arguments: Any) -> Any:
    """A module whose weights were all converted, as by `.half()`, takes its floats in their dtype."""
    import torch
    from torch.utils import _pytree

    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    if len(dtypes) != 1 or (dtype := dtypes.pop()).itemsize > 2:
        return arguments
    return _pytree.tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, arguments)


class _Study:
    def __init__(self, before: Program, after: Program, wordings: Sequence[Wording] = ()) -> None:
        """`wordings` are given for two bodies in files that are being compared already."""
        self.programs, self.graphs = [before, after], [flatten(before), flatten(after)]
        formats = [each._format for each in self.programs if isinstance(each._format, MlirFormat)]
        one_language = before.format == after.format or len(formats) == 2
        self.wordings, self.symbols = wordings, None
        if len(formats) == 2 and not wordings:
            self.wordings = list(map(Wording, formats))
            self.symbols = Symbols(self.programs, self.wordings) if all(map(_is_as_read, self.programs)) else None
        self._given = self.programs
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
            interpret(graph, translate=not one_language)
        for wording, graph, format in zip(self.wordings, self.graphs, formats, strict=False):
            wording.annotate(graph, format)
        for graph, program in zip(self.graphs, self.programs, strict=True):
            if one_language and isinstance(program._format, HloFormat):
                _add_layouts(graph, program._format)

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

        self.one_language = one_language
        self._number()

    def findings(self, tolerance: Tolerance) -> Findings:
        # An exporter writes plain numbers in float32, also for a module that computes in float64.
        values, generated = self._run(replace(tolerance, rounds_numbers=self.numbers.loosely))
        if narrowing := values.narrowing:
            self._look_through_casts(narrowing)
            how = "" if tolerance.is_own else ", so the values are judged at that width"
            self.notes.append(f"{_SIDES[narrowing.side].title()} computes in {narrowing.dtype.name}{how}.")
        alignment = self._align(values)
        faults = Blame(alignment, values).faults()
        known = values.everything
        if not self.gaps and not (self.results and all(old in known and new in known for old, new in self.results)):
            self.gaps.append("Some results were not computed." if self.results else "There is no result to compare.")
        if random := sum(not values.random.isdisjoint(pair) for pair in self.results):
            self.gaps.append(f"{random} of {len(self.results)} result(s) are random: only their types were compared.")
        changes = self._changes(alignment)
        return Findings(alignment, values, changes, faults, self._unmatched(), self.gaps, self.notes, generated)

    def structure(self) -> tuple[Alignment, list[Change]]:
        alignment = self._align(None)
        return alignment, self._changes(alignment)

    def _number(self, any_width: bool = False) -> None:
        ours, theirs = ({family(op) for op in graph.ops if not op.is_literal} - {""} for graph in self.graphs)
        self.numbers = Numbering(bool(ours and theirs and ours.isdisjoint(theirs)), self.one_language, any_width)
        shared = {theirs: ours for ours, theirs in self.inputs}
        for graph in self.graphs:
            self.numbers.add(graph, [shared.get(slot, slot) for slot in graph.inputs])

    def _look_through_casts(self, narrowing: Narrowing) -> None:
        """A converter puts casts between ops that are otherwise as they were. Those that give results are judged."""
        for op in (op for graph in self.graphs for op in graph.ops if op not in narrowing.casts):
            op.inputs = list(map(narrowing.uncast, op.inputs))
        inner = [(narrowing.uncast(old), narrowing.uncast(new)) for old, new in self.results]
        self.results = inner + [pair for pair in self.results if pair not in inner]
        self._number(any_width=True)

    def _unmatched(self) -> str:
        old, new = self.graphs
        is_matched = not self.has_results or not ports.unpaired([*old.outputs, *new.outputs], self.outputs)
        return "" if is_matched else f"Before has {len(old.outputs)} result(s) and after {len(new.outputs)}."

    def _changes(self, alignment: Alignment) -> list[Change]:
        found = [*map(Change, filter(None, [self._unmatched(), *self._signature()])), *changes_in(alignment)]
        if not found and self.numbers.one_language:
            found += map(Change, census_changes(self._given, self.graphs))
        if self.symbols:
            found += map(Change, self.symbols.changes(lambda old, new: _Study(old, new, self.wordings).structure()[1]))
        return found

    def _align(self, values: Values | None) -> Alignment:
        return Alignment(self.graphs[0], self.graphs[1], self.numbers, self.inputs, self.results, values)

    def _run(self, tolerance: Tolerance) -> tuple[Values, bool]:
        before, after = map(Run, self.programs, self.graphs)
        try:
            args, generated = ports.shared_arguments(self.programs, self.graphs, self.inputs)
        except IrrunError as error:
            self.gaps.append(f"They cannot run on the same inputs. {error}")
            return Values(before, after, tolerance), False
        missing = [[op.outputs[0] for op in graph.walk() if _is_missing(op)] for graph in self.graphs]
        is_open = any(missing) or any(is_random(op.node) for op in self.graphs[0].ops)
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
        if self.results:  # What goes into a random op no longer shows in what comes out.
            self.results += [pair for _, _, operands in drawing for pair in operands]
        before.execute(args[0])
        after.forced = {new: before.values[old] for old, new in (*stand_ins, *drawn) if old in before.values}
        after.execute(args[1])
        shared = {slot for pair in stand_ins if pair[1] in after.forced for slot in pair}
        for side, run, slots in zip(_SIDES, (before, after), missing, strict=True):
            if run.failed and not all(pair[run is after] in run.values for pair in self.results):
                self.gaps.append(f"The engine cannot run {side}: {run.failed[0]}")
            if alone := [slot for slot in slots if slot not in shared]:
                self.gaps.append(f"The values of {alone[0].name} are missing from {side}.")
                _forget(run, set(alone))
        self.notes += [f"Both ran on the same stand-ins for {len(shared) // 2} missing constant(s)."] * bool(shared)
        self.notes += ["Both ran on the same random numbers."] * bool(drawn)
        narrowing = narrowing_of(self.graphs, before.values | after.values, self.inputs)
        alike = {op for old, new, _ in drawing for op in (old, new)}
        return Values(before, after, tolerance, args[0], narrowing, alike), generated

    def _unchanged(self) -> Iterator[tuple[Op, Op, list[Pair]]]:
        """The ops that are the same, with their operands. They share missing constants and random numbers."""
        alignment = self._align(None)
        for old in self.graphs[0].ops:
            new = alignment.twin.get(old)
            if not new or self.numbers.label[old] != self.numbers.label[new]:
                continue
            if self.numbers.loosely and is_random(old.node):
                continue
            if (pairs := alignment.operand_pairs(old, new)) is not None:
                yield old, new, pairs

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


def _is_as_read(program: Program) -> bool:
    """Whether an MLIR program is all that its text says: it is not cut short, and has not been edited."""
    return program.entry._native.whole is program.entry and not is_truncated(program)


def _add_layouts(graph: Graph, format: HloFormat) -> None:
    def spelled(shape: Any) -> Iterator[str]:
        if shape.items:
            yield from (text for item in shape.items for text in spelled(item))
        elif getattr(shape.type, "layout", None) or ":" in shape.text:
            yield "".join(shape.text.split())
        else:
            yield "".join(shape.text.partition("{")[0].split())

    trees = [*zip(graph.function.inputs, graph.parameters, strict=False)]
    trees += [pair for op in graph.ops for pair in zip(op.node.outputs, op.results, strict=True)]
    for value, tree in trees:
        if shape := format._transcript.shapes.get(value.name):
            for slot, text in zip(slots_in(tree), spelled(shape), strict=False):
                slot.spelled = text
    for region in (region for op in graph.ops for region in op.regions):
        _add_layouts(region, format)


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
