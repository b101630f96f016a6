"""What changed between two programs, in sentences: to their ops, their inputs and results, and the rest."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._dialects.meaning import meaning_of
from .._formats.coerce import is_token
from .._formats.hlo.syntax import CALLEES
from .._formats.source import is_truncated
from .._graph.checks import is_check, observable
from .._graph.constant import Constant, Constants, is_missing
from .._graph.dataflow import Graph, Op, Pair, Slot, flatten, is_dissolved, slots_in
from .._graph.format import Format, TextPair
from .._graph.model import Function, Node, native
from .._graph.program import Program, format_of
from .._graph.types import ScalarType, TensorType, UnrankedType, type_of
from .._support.errors import IrrunError
from .alignment.contents import Contents
from .alignment.matching import Alignment
from .alignment.numbering import (
    Numbering,
    common_attributes,
    common_name,
    content,
    frozen,
    interpret,
    is_same_axis,
    outline,
)
from .alignment.structure import Structure

_NAMES = ("callee", "metadata", "origin", "original_value", *CALLEES)
_MOST_NAMES = 6
_LONGEST = 200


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
        structure, counterpart = self.structure, self.structure.counterpart
        for op in self.alignment.before.ops:
            if twin := self.alignment.twin.get(op):
                yield op, twin, True
                yield from (pair for inside in structure.regions(op, twin) for pair in Changes(inside, []).op_pairs())
            else:
                others = (counterpart[slot].op for slot in op.outputs if slot in counterpart)
                yield from ((op, other, False) for other in others if other)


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

        self.inputs = _paired(old.inputs, new.inputs, ours.names_inputs and theirs.names_inputs)
        self._outputs = _paired(old.outputs, new.outputs, ours.names_outputs and theirs.names_outputs)
        self.results = self._outputs + (_tested(old, new) if len(old.checks) == len(new.checks) else [])
        if before.format == after.format:
            self.results += _written(old, new, self.inputs)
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
            found += map(Change, _census_changes(self._given, self.graphs))
        if self._texts:
            found += map(Change, self._texts.changes(differences, self._in_bodies))
        return Changes(structure, found)

    @property
    def unmatched(self) -> str:
        """A sentence if one has a result that the other lacks."""
        old, new = self.graphs
        is_matched = any(self.truncated) or not _unpaired([*old.outputs, *new.outputs], self._outputs)
        return "" if is_matched else f"Before has {len(old.outputs)} result(s) and after {len(new.outputs)}."

    def _in_bodies(self, before: Program, after: Program) -> Iterator[str]:
        return (change.sentence for change in ProgramPair(before, after, self._texts).changes().changes)

    def _signature(self) -> Iterator[str]:
        for graph, verb in zip(self.graphs, ("removed", "added"), strict=True):
            if self.inputs or not all(each.inputs for each in self.graphs):
                yield from (f"Input {slot.name} was {verb}." for slot in _unpaired(graph.inputs, self.inputs))
        if not self.inputs and all(each.inputs for each in self.graphs):
            yield "Before takes {} input(s) and after {}.".format(*(len(each.inputs) for each in self.graphs))
        for old, new in self.inputs:
            if change := type_change(old, new):
                yield f"Input {old.name} changed type {change}."
        opsets = [{op.node.opset for op in graph.ops if op.kind.startswith("onnx.")} - {None} for graph in self.graphs]
        if all(len(each) == 1 for each in opsets) and opsets[0] != opsets[1]:
            yield "The opset changed from {} to {}.".format(*(each.pop() for each in opsets))


def _add_layouts(graph: Graph, format: Format) -> None:
    trees = [*zip(graph.function.inputs, graph.parameters, strict=False)]
    trees += [pair for op in graph.ops for pair in zip(op.node.outputs, op.results, strict=True)]
    for value, tree in trees:
        for slot, text in zip(slots_in(tree), format.spelled_types(value), strict=False):
            slot.spelled = text
    for region in (region for op in graph.ops for region in op.regions):
        _add_layouts(region, format)


def _paired(olds: Sequence[Slot], news: Sequence[Slot], by_name: bool) -> list[Pair]:
    """Pair inputs or results by position; or where their counts differ, by name or by a type that occurs once."""
    for ours, theirs in ((olds, news), (_tensors(olds), _tensors(news))):
        if len(ours) == len(theirs):
            return list(zip(ours, theirs, strict=True))
    named = {slot.name: slot for slot in news if by_name}
    if pairs := [(slot, named[slot.name]) for slot in olds if slot.name in named]:
        return pairs
    alone, other = _alone_of_type(olds), _alone_of_type(news)
    return [(slot, other[type]) for type, slot in alone.items() if type in other]


def _alone_of_type(slots: Sequence[Slot]) -> dict[Hashable, Slot]:
    counts = Counter(outline(slot.type) for slot in slots)
    return {outline(slot.type): slot for slot in slots if counts[outline(slot.type)] == 1}


def _unpaired(slots: Sequence[Slot], pairs: Sequence[Pair]) -> list[Slot]:
    taken = {slot for pair in pairs for slot in pair}
    return [slot for slot in _tensors(slots) if slot not in taken]


def _tensors(slots: Sequence[Slot]) -> list[Slot]:
    """Without tokens and plain numbers, which exporters drop."""
    return [slot for slot in slots if not isinstance(slot.type, ScalarType) and not is_token(slot.type)]


def _tested(before: Graph, after: Graph) -> list[Pair]:
    """What the programs' own checks look at."""
    checks = zip(before.checks, after.checks, strict=False)
    return [pair for old, new in checks for pair in zip(old.inputs, new.inputs, strict=False)]


def _written(before: Graph, after: Graph, inputs: Sequence[Pair]) -> list[Pair]:
    """The final state of the inputs that either program changes in place."""
    final: dict[Slot, Slot] = {}
    for graph in (before, after):
        final.update(zip(slots_in(graph.parameters), slots_in(graph.final), strict=False))
    return [(final[old], final[new]) for old, new in inputs if (final[old], final[new]) != (old, new)]


def _census_changes(programs: list[Program], graphs: list[Graph]) -> list[str]:
    """Between two programs in one language whose ops are all the same, the changes that their dataflow leaves out.

    Those are to calls, tuples, constants as ops, and what nothing uses.
    """
    old, new = (list(_nodes(program.entry, 0, set())) for program in programs)
    ours, theirs = (Counter(node.op for node, _ in nodes) for nodes in (old, new))
    found = [
        f"{count} {op} {'was' if count == 1 else 'were'} {verb}."
        for counts, verb in ((ours - theirs, "removed"), (theirs - ours, "added"))
        for op, count in counts.items()
    ]
    if not found:
        others = Counter(key for _, key in new)
        for node, key in old:
            if others[key]:
                others[key] -= 1
            else:
                found.append(f"{node.name} ({node.op}) was changed, or moved to another function or region.")
    earlier, later = ([*each.problems, *each.notes] for each in programs)
    if not found and len(earlier) != len(later):
        side, flaws = ("Before", earlier) if len(earlier) > len(later) else ("After", later)
        found.append(f"{side} has more amiss. {flaws[-1]}")
    said = differences(_facts(programs[0], graphs[0]), _facts(programs[1], graphs[1]))
    return found + [f"The program {each}." for each in said]


def _nodes(function: Function, depth: int, seen: set[Function]) -> Iterator[tuple[Node, Hashable]]:
    """Each node with what tells where it is, and what it does if it is no op of the graph."""
    company = frozenset(Counter(node.op for node in function.nodes).items())
    for node in function.nodes:
        is_own = node.role == "constant" or is_dissolved(node)
        attrs = {name: each for name, each in node.attrs.items() if name not in _NAMES} if is_own else {}
        yield node, (node.op, bool(depth), company if depth else None, frozen(attrs))
        for region in node.regions:
            if region not in seen:
                seen.add(region)
                yield from _nodes(region, depth + 1, seen)


def _facts(program: Program, graph: Graph) -> dict[str, Any]:
    constants = program.constants.entries if isinstance(program.constants, Constants) else program.constants
    used = {op.node.name for op in graph.walk() if op.path is None}
    unused = [each for name, each in constants.items() if name not in used]
    facts: dict[str, Any] = {"the number of named constants": len(constants)}
    facts |= {f"unused constant {index}": each for index, each in enumerate(unused)}
    return facts | format_of(program).file_facts(program)


@dataclass(frozen=True)
class Change:
    """One change, and the ops that it is about. `inner` and `inner_new` are those that changed in their regions.

    `is_loss` says that an op has lost an attribute, or the values of a constant.
    """

    sentence: str
    old: Sequence[Op] = ()
    new: Sequence[Op] = ()
    inner: Sequence[Op] = ()
    inner_new: Sequence[Op] = ()
    is_loss: bool = False


def changes_in(structure: Structure) -> list[Change]:
    """The changes to the ops of a graph, in the order of `before`. Constants count as operands, not as ops."""
    alignment = structure.alignment
    found = list(_rewrites(structure))
    for old in alignment.before.ops:
        if (new := alignment.twin.get(old)) and not old.is_literal:
            found += _changes_of(old, new, structure)
    for position, pair in enumerate(alignment.results[: len(alignment.before.outputs)]):
        if said := _rewired(f"result {position}", pair, structure):
            found.append(Change(f"It {said}."))
    if structure.numbers.one_language:
        found += _reordered(structure)
        if not found and (said := "; ".join(_where_both_say(alignment.before.ending, alignment.after.ending))):
            found.append(Change(f"It {said}."))
    return sorted(found, key=lambda change: change.old[0].position if change.old else len(alignment.before.ops))


def listed(ops: Sequence[Op]) -> str:
    if len(ops) > _MOST_NAMES:
        counts = ", ".join(f"{count} {op}" for op, count in Counter(op.node.op for op in ops).most_common())
        return f"{len(ops)} ops from {ops[0].node.name} to {ops[-1].node.name} ({counts})"
    return " and ".join(filter(None, (", ".join(map(str, ops[:-1])), str(ops[-1]))))


def differences(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], defaults: Sequence[Mapping[str, Any]] = ({}, {})
) -> Iterator[str]:
    """A phrase for each attribute that differs. `defaults` has what to show for one that a side lacks."""
    for name in {**ours, **theirs}:
        if name in ours and name in theirs and frozen(ours[name]) == frozen(theirs[name]):
            continue
        was, now = ours.get(name, defaults[0].get(name)), theirs.get(name, defaults[1].get(name))
        if now is None:
            yield f"lost {name}={_shown(was)}"
        elif was is None:
            yield f"gained {name}={_shown(now)}"
        else:
            yield "changed {} from {} to {}".format(name, *_contrasted(was, now))


def type_change(old: Slot, new: Slot) -> str:
    """A phrase on how the type changed. Nothing where a format leaves it out, or where irrun only inferred it."""
    if any(slot.op and slot.op.is_loose for slot in (old, new)):
        return ""
    for slot in (old, new):
        omits_ranks = slot.op and meaning_of(slot.op.node).omits_ranks
        is_optional = isinstance(slot.type, UnrankedType) and (not slot.type.dtype or omits_ranks)
        if is_optional or not getattr(slot.type, "binding", True):
            return ""
    if outline(old.type) == outline(new.type) or (old.spelled and old.spelled == new.spelled):
        is_same = not (old.spelled and new.spelled) or old.spelled == new.spelled
        return "" if is_same else "from {} to {}".format(*_contrasted(old.spelled, new.spelled))
    return f"from {_shown_type(old)} to {_shown_type(new)}"


def _shown_type(slot: Slot) -> str:
    how = slot.type.quantization if isinstance(slot.type, TensorType) else None
    return str(slot.type) + (f" (scale {_shown(how.scales)}, zero point {_shown(how.zero_points)})" if how else "")


def _changes_of(old: Op, new: Op, structure: Structure) -> Iterator[Change]:
    is_same = old.kind == new.kind or (old.family != new.family and common_name(old) == common_name(new))
    is_same = old.node.op == new.node.op if structure.numbers.one_language else is_same
    attributes = _attributes(old, new, structure) if is_same else ({}, {})
    said = list(differences(*attributes, (old.node.attrs, new.node.attrs))) if is_same else [f"changed to {new}"]
    for ours, theirs in zip(old.outputs, new.outputs, strict=False):
        if change := type_change(ours, theirs):
            said.append(f"changed {'type' if len(old.outputs) == 1 else f'the type of result {ours.index}'} {change}")
    if old.kind == new.kind and len(old.node.outputs) != len(new.node.outputs) and len(old.outputs) != len(new.outputs):
        said.append(f"has {len(new.outputs)} result(s), not {len(old.outputs)}")
    pairs = structure.operand_pairs(old, new)
    if pairs is None:
        said += [f"has {len(new.inputs)} operand(s), not {len(old.inputs)}"] * is_same
    elif is_same and _are_reordered(pairs, structure):
        said.append("has its operands in another order")
    else:
        said += filter(None, (_rewired(f"operand {old.inputs.index(pair[0])}", pair, structure) for pair in pairs))
    if structure.numbers.loosely and is_same and not _agree(old, new, structure):
        constants = [pair for pair in zip(old.inputs, new.inputs, strict=False) if _are_like_constants(*pair)]
        said += filter(None, (_rewired(f"operand {old.inputs.index(pair[0])}", pair, structure) for pair in constants))
    if old.kind == new.kind and len(old.regions) != len(new.regions):
        said.append(f"has {len(new.regions)} region(s), not {len(old.regions)}")
    if is_same and structure.numbers.one_language:
        said += [each for each in differences(old.hints, new.hints) if each not in said]
        said = said or list(_where_both_say(old.details, new.details))
    if said:
        is_loss = any(attributes[1].get(name, new.node.attrs.get(name)) is None for name in attributes[0])
        is_loss |= any(_is_elided(theirs) and not _is_elided(ours) for ours, theirs in pairs or ())
        yield Change(f"{old} {'; '.join(said)}.", [old], [new], is_loss=is_loss)
    for index, inside in enumerate(structure.regions(old, new)):
        for inner in changes_in(inside) or (() if said else _ports(inside)):
            place = f"region {index}" if len(old.regions) > 1 else "the body"
            within = inner.inner or inner.old, inner.inner_new or inner.new
            yield Change(f"In {place} of {old}: {inner.sentence}", [old], [new], *within, inner.is_loss)


def _is_elided(slot: Slot) -> bool:
    return slot.op is not None and slot.is_literal and is_missing(content(slot.op))


def _where_both_say(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Iterator[str]:
    shared = [name for name in ours if name in theirs]
    return differences({name: ours[name] for name in shared}, {name: theirs[name] for name in shared})


def _ports(structure: Structure) -> list[Change]:
    """The changes to the inputs and results of a region."""
    alignment = structure.alignment
    old, new = alignment.before, alignment.after
    if not structure.numbers.one_language:
        return []
    if (len(old.inputs), len(old.outputs)) != (len(new.inputs), len(new.outputs)):
        counts = len(new.inputs), len(new.outputs), len(old.inputs), len(old.outputs)
        return [Change("It has {} input(s) and {} result(s), not {} and {}.".format(*counts))]
    pairs = zip(slots_in(old.parameters), slots_in(new.parameters), strict=False)
    return [Change(f"Input {a.name} changed type {change}.") for a, b in pairs if (change := type_change(a, b))]


def _has_effects(op: Op) -> bool:
    """Whether it may read or write memory: it is of no dialect of tensors, and is not seen to work on them alone."""
    slots = (*op.inputs, *op.outputs)
    is_pure = op.outputs and all(isinstance(slot.type, TensorType) for slot in slots) and op.node.op != "builtin.block"
    is_pure = is_pure and not getattr(native(op.node), "symbols", ())
    return not (op.family or op.is_literal or is_pure or is_check(op.node))


def _reordered(structure: Structure) -> list[Change]:
    """The first op with effects that has passed one which may write."""
    alignment = structure.alignment
    writes: dict[Op, int] = {}
    for graph in (alignment.before, alignment.after):
        count = 0
        for op in graph.ops:
            if op in alignment.twin and _has_effects(op) and _has_effects(alignment.twin[op]):
                writes[op] = count
                count += not op.outputs or op.node.op == "builtin.block"
    moved = [op for op in alignment.before.ops if op in writes and writes[op] != writes[alignment.twin[op]]]
    return [Change(f"{op} moved past an op with side effects.", [op], [alignment.twin[op]]) for op in moved[:1]]


def _agree(old: Op, new: Op, structure: Structure) -> bool:
    values = structure.values
    return bool(values and old.outputs and new.outputs and values.agree(old.outputs[0], new.outputs[0]))


def _are_like_constants(old: Slot, new: Slot) -> bool:
    return old.is_literal and new.is_literal and outline(old.type) == outline(new.type)


def _are_reordered(pairs: list[Pair], structure: Structure) -> bool:
    ours, theirs = ([structure.number(pair[side]) for pair in pairs] for side in (0, 1))
    return ours != theirs and sorted(ours) == sorted(theirs)


def _attributes(old: Op, new: Op, structure: Structure) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of each op that are to be compared."""
    ours, theirs = dict(old.attrs), dict(new.attrs)
    if old.family != new.family:
        # Families differ in more than words, so only attributes that both write count, and only if the values let them.
        if _agree(old, new, structure):
            return {}, {}
        ours, theirs = common_attributes(old), common_attributes(new)
        shared = [name for name in ours if name in theirs and np.shape(ours[name]) == np.shape(theirs[name])]
        ours, theirs = ({name: attrs[name] for name in shared} for attrs in (ours, theirs))
    for name in [name for name in ours if is_same_axis(name, ours[name], theirs.get(name), old, new)]:
        del ours[name], theirs[name]
    return ours, theirs


def _rewired(place: str, pair: Pair, structure: Structure) -> str:
    """A phrase on an operand that is another now. Nothing where ops were added or removed on the way to it."""
    alignment = structure.alignment
    old, new = pair
    is_literal, is_strict = old.is_literal and new.is_literal, structure.numbers.one_language
    is_other_memory = is_strict and old.op and _has_effects(old.op) and alignment.source.get(new, old) is not old
    if structure.number(old) == structure.number(new) and not is_other_memory:
        retyped = type_change(old, new) if is_literal and is_strict else ""
        return retyped and f"changed the type of {place}, the constant {old.name}, {retyped}"
    if old.op and new.op and is_literal:
        was, now = _shown(content(old.op)), _shown(content(new.op))
        if (is_lost := is_missing(content(new.op))) or is_missing(content(old.op)):
            return f"{'lost' if is_lost else 'gained'} the values of {place}, the constant {old.name}"
        if retyped := type_change(old, new):
            return f"changed the type of {place}, the constant {old.name}, {retyped}"
        return f"changed {place}, the constant {old.name}" + f", from {was} to {now}" * (was != now)
    if any(slot.op and not slot.is_literal and slot.op not in alignment.twin for slot in pair):
        return ""
    if not is_strict and structure.values and new in alignment.source and structure.values.agree(old, new):
        return ""
    now = f"the constant {new.name}" if new.is_literal else alignment.source.get(new, new).name
    now += " of after" * (not new.is_literal and new not in alignment.source)
    return f"takes {place} from {now}, not from {old.name}"


def _rewrites(structure: Structure) -> Iterator[Change]:
    """Unpaired ops, grouped: those that feed each other, with those that compute the same in the other program."""
    alignment = structure.alignment
    ops = [op for graph in (alignment.before, alignment.after) for op in graph.ops if op not in alignment.twin]
    leader = {op: op for op in ops}

    def find(op: Op) -> Op:
        while leader[op] is not op:
            leader[op] = op = leader[leader[op]]
        return op

    def join(first: Op | None, second: Op | None) -> None:
        if first in leader and second in leader:
            leader[find(first)] = find(second)

    for op in ops:
        for slot in op.inputs:
            if not slot.is_literal and slot not in alignment.source and slot not in structure.counterpart:
                join(op, slot.op)
        for slot in op.outputs:
            if slot in alignment.source and not alignment.source[slot].is_literal:
                join(op, alignment.source[slot].op)
    groups: dict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        groups[find(op)].append(op)
    olds, numbers = set(alignment.before.ops), structure.numbers.of
    kept = {numbers[op] for op in alignment.twin}
    for group in groups.values():
        removed = [op for op in group if op in olds and not op.is_literal]
        added = [op for op in group if op not in olds and not op.is_literal]
        folded = [op for op in group if op not in olds and op.is_literal]
        if removed or added:
            is_copy = all(numbers[op] in kept for op in (*removed, *added))
            yield Change(f"{_rewrite(removed, added, folded)}{', as a duplicate' * is_copy}.", removed, added or folded)


def _rewrite(removed: list[Op], added: list[Op], folded: list[Op]) -> str:
    def said(ops: list[Op], verb: str) -> str:
        return f"{listed(ops)} {'was' if len(ops) == 1 else 'were'} {verb}"

    if removed and added:
        return f"{said(removed, 'removed')}; {said(added, 'added')} instead"
    if removed:
        return said(removed, "removed") + (f": folded into the constant {folded[0].node.name}" if folded else "")
    return said(added, "added")


def _contrasted(was: Any, now: Any) -> tuple[str, str]:
    """Of long texts, the stretch where they part."""
    if isinstance(was, str) and isinstance(now, str) and max(len(was), len(now)) > _LONGEST:
        alike = next((at for at, (a, b) in enumerate(zip(was, now, strict=False)) if a != b), min(len(was), len(now)))
        start = max(alike - _LONGEST // 2, 0)
        was, now = ("..." * bool(start) + text[start:] for text in (was, now))
    return _shown(was), _shown(now)


def _shown(value: Any) -> str:
    if isinstance(value, Constant):
        try:
            return f"a missing {value.type}" if value.missing else _shown(value.array)
        except IrrunError:
            return f"an unreadable {value.type}"
    if isinstance(value, np.ndarray):
        if value.size > 8 and any(value.strides) and (value != value.flat[0]).any():
            return f"a {type_of(value)}"
        return str(value.flat[0]) if value.size > 8 or not value.ndim else _shown(tuple(value))
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_shown, value[:16]))}{', ...' * (len(value) > 16)}]"
    text = "an operand" if value is ... else str(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
