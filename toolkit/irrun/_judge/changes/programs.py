"""Two programs made ready to be aligned by structure, and all that differs between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._formats.source import is_truncated
from ..._graph.checks import observable
from ..._graph.dataflow import Graph, Op, flatten, slots_in
from ..._graph.format import Format, TextPair
from ..._graph.program import Program, format_of
from ..alignment import ports
from ..alignment.contents import Contents
from ..alignment.matching import Alignment
from ..alignment.meaning import interpret
from ..alignment.numbering import Numbering
from ..alignment.structure import Structure
from .census import census_changes
from .ops import Change, changes_in, differences, type_change


@dataclass(frozen=True)
class Changes:
    """What changed between two programs, and the alignment that shows it."""

    structure: Structure
    changes: list[Change]

    @property
    def alignment(self) -> Alignment:
        return self.structure.alignment

    def op_pairs(self) -> Iterator[tuple[Op, Op, bool]]:
        """The ops that correspond, in regions too: twins with True, and with False others that give the same value."""
        return _op_pairs(self.structure)


def changes_between(before: Program, after: Program) -> Changes:
    """Which op is which, and what changed, without running either program."""
    return ProgramPair(before, after).changes()


class ProgramPair:
    """The numbered graphs of two programs, with their `inputs` and `results` paired.

    Where they have different numbers of checks, as when those were stripped for a compiler, `programs` return what the
    checks test. `truncated` says for each whether its text is cut short; there are no `results` then.
    """

    def __init__(self, before: Program, after: Program, within: TextPair | None = None) -> None:
        """`within` is given for two bodies in files that are being compared already."""
        self.programs = self._given = [before, after]
        self.graphs = [flatten(before), flatten(after)]
        ours, theirs = format_of(before), format_of(after)
        self._texts = None if within else ours.text_pair(before, after)
        texts = within or self._texts
        self._one_language = one_language = before.format == after.format or texts is not None
        self.check_counts = [len(graph.checks) for graph in self.graphs]
        if self.check_counts[0] != self.check_counts[1]:
            self.programs = list(map(observable, self.programs))
            self.graphs = list(map(flatten, self.programs))
        old, new = self.graphs
        for graph in self.graphs:
            interpret(graph, translate=not one_language)
        if texts:
            texts.annotate(self._given, self.graphs)
        if one_language:
            _add_layouts(old, ours)
            _add_layouts(new, theirs)

        self.inputs = ports.paired(old.inputs, new.inputs, ours.names_inputs and theirs.names_inputs)
        self._outputs = ports.paired(old.outputs, new.outputs, ours.names_outputs and theirs.names_outputs)
        self.results = self._outputs + (ports.tested(old, new) if len(old.checks) == len(new.checks) else [])
        if before.format == after.format:
            self.results += ports.written(old, new, self.inputs)
        self.truncated = list(map(is_truncated, self.programs))
        if any(self.truncated):  # Its reader made results of whatever was left unused.
            self._outputs, self.results = [], []
        self.number()

    def number(self, any_width: bool = False) -> None:
        """Number the graphs, as is needed again after an edit to them."""
        ours, theirs = ({op.family for op in graph.ops if not op.is_literal} - {""} for graph in self.graphs)
        self.numbers = Numbering(bool(ours and theirs and ours.isdisjoint(theirs)), self._one_language, any_width)
        shared = {theirs: ours for ours, theirs in self.inputs}
        for graph in self.graphs:
            self.numbers.add(graph, [shared.get(slot, slot) for slot in graph.inputs])

    def structure(self, values: Contents | None = None) -> Structure:
        return Structure(self.graphs[0], self.graphs[1], self.numbers, self.inputs, self.results, values)

    def changes(self, values: Contents | None = None) -> Changes:
        structure = self.structure(values)
        found = [*map(Change, filter(None, [self.unmatched, *self._signature()])), *changes_in(structure)]
        if not found and self._one_language:
            found += map(Change, census_changes(self._given, self.graphs))
        if self._texts:
            found += map(Change, self._texts.changes(differences, self._in_bodies))
        return Changes(structure, found)

    @property
    def unmatched(self) -> str:
        """A sentence if one has a result that the other lacks."""
        old, new = self.graphs
        is_matched = any(self.truncated) or not ports.unpaired([*old.outputs, *new.outputs], self._outputs)
        return "" if is_matched else f"Before has {len(old.outputs)} result(s) and after {len(new.outputs)}."

    def _in_bodies(self, before: Program, after: Program) -> Iterator[str]:
        return (change.sentence for change in ProgramPair(before, after, self._texts).changes().changes)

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


def _op_pairs(structure: Structure) -> Iterator[tuple[Op, Op, bool]]:
    counterpart = structure.counterpart
    for op in structure.alignment.before.ops:
        if twin := structure.alignment.twin.get(op):
            yield op, twin, True
            yield from (pair for inside in structure.regions(op, twin) for pair in _op_pairs(inside))
        else:
            others = (counterpart[slot].op for slot in op.outputs if slot in counterpart)
            yield from ((op, other, False) for other in others if other)


def _add_layouts(graph: Graph, format: Format) -> None:
    trees = [*zip(graph.function.inputs, graph.parameters, strict=False)]
    trees += [pair for op in graph.ops for pair in zip(op.node.outputs, op.results, strict=True)]
    for value, tree in trees:
        for slot, text in zip(slots_in(tree), format.spelled_types(value), strict=False):
            slot.spelled = text
    for region in (region for op in graph.ops for region in op.regions):
        _add_layouts(region, format)
