"""From a result that differs back to where the difference starts.

Two paired values may differ harmlessly, as a convolution's do once a batch norm is folded into it. So the walk goes
back to a pair only on evidence: the same op leads from it to the difference, or `before`, given the value of `after`
there, computes the same wrong result.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..._graph.dataflow import Op, Pair, Slot, upstream
from ..._judge.alignment.structure import Structure
from .values import Values

_MOST_RERUNS = 24
_NEAREST = 6


@dataclass(frozen=True)
class Fault:
    """Where a difference starts.

    `pair` is the first value seen to differ. It is the work of one of `suspects`; of none, if it is rounding.
    `cause` says what is wrong, where the difference between the two values would not.
    """

    pair: Pair
    suspects: Sequence[Op]
    is_rounding: bool = False
    cause: str = ""


class Blame:
    """Traces each result that differs back to a fault."""

    def __init__(self, structure: Structure, values: Values) -> None:
        self.structure, self.values = structure, values
        self.alignment = alignment = structure.alignment
        self._reruns = 0
        self._visited: set[Pair] = set()
        numbers = structure.numbers.of
        settled = {new: old for new, old in alignment.source.items() if self._holds_same(old, new)}
        # A duplicate is as right as its original.
        known = {numbers.get(slot) for pair in settled.items() for slot in pair}
        self._settled = {slot for slot in values.values if numbers.get(slot) in known}
        self._onset: dict[Slot, float] = {}  # The position of the earliest op upstream that is not known to agree.
        for op in alignment.before.ops:
            onset = min((self._onset.get(slot, np.inf) for slot in op.inputs), default=np.inf)
            own = np.inf if op.is_literal else op.position
            self._onset.update((slot, min(onset, own)) for slot in op.outputs if slot not in self._settled)

    def faults(self) -> list[Fault]:
        """The earliest first. There is one at least if any result differs."""
        found = [fault for pair in self._wrong() if (fault := self._trace(pair))]
        if not found and not self.values.tolerance.is_own:  # The user's tolerance is one for the results.
            found = [fault for pair in self._masked() if (fault := self._trace(pair)) and not fault.is_rounding]
        return sorted(found, key=lambda fault: (fault.is_rounding, fault.pair[0].position))

    def _holds_same(self, old: Slot, new: Slot) -> bool:
        """Whether two values agree, if need be after a reshape."""
        difference = self.values.difference(old, new)
        if difference and difference.kind == "shape" and difference.has_same_size:
            return not self.values.judged(old, new, self.values.everything[old], reshaped=True)
        return self.values.agree(old, new)

    def _wrong(self) -> Iterator[Pair]:
        """The results that differ; and for one that cannot be compared, what the same ops compute it from."""
        pending, seen = list(self.alignment.results)[::-1], set()
        while pending:
            if (pair := pending.pop()) in seen:
                continue
            seen.add(pair)
            if self.values.difference(*pair):
                yield pair
            elif not self.values.comparable(*pair) and self._is_unchanged(pair):
                operands = self._operands(pair)
                pending += operands if all(self._is_linked(each) for each in operands if not each[0].is_literal) else ()

    def _masked(self) -> Iterator[Pair]:
        """Values that differ though no result does, with nothing changed after them that could make up for it."""
        alignment, label, narrowing = self.alignment, self.structure.numbers.label, self.values.narrowing
        if self.structure.numbers.loosely:
            return
        changed = [op for graph in (alignment.before, alignment.after) for op in graph.ops if op not in alignment.twin]
        changed = [op for op in changed if not (narrowing and op in narrowing.casts)]
        twins = [(op, alignment.twin[op]) for op in alignment.before.ops if op in alignment.twin]
        for old, new in twins:
            operands = self.structure.operand_pairs(old, new)
            if label[old] != label[new] or operands is None or not all(map(self._is_linked, operands)):
                changed += [old, new]
        repaired = set(upstream(slot for op in changed for slot in op.inputs))
        live = set(upstream(old for old, _ in alignment.results))
        for old, new in twins:
            if old in live and not old.is_literal and repaired.isdisjoint((old, new)):
                yield from filter(self._is_swappable, zip(old.outputs, new.outputs, strict=False))

    def _trace(self, pair: Pair) -> Fault | None:
        """The fault behind a pair that differs, or None if it is that of a result traced before."""
        user = None
        while pair not in self._visited:
            self._visited.add(pair)
            earlier = self._earlier(pair)
            if earlier is None:
                return self._fault(pair, user)
            user, pair = pair[0].op, earlier
        return None

    def _earlier(self, pair: Pair) -> Pair | None:
        if narrowing := self.values.narrowing:
            inner = narrowing.uncast(pair[0]), narrowing.uncast(pair[1])
            if inner != pair and self.values.difference(*inner):
                return inner
        operands = self._operands(pair)
        differing = [each for each in dict.fromkeys(operands) if self.values.difference(*each)]
        differing.sort(key=lambda each: self._onset.get(each[0], np.inf))
        computed = [each for each in differing if not each[0].is_literal]
        is_linked = all(self._is_linked(each) for each in operands if not each[0].is_literal)
        if self._is_unchanged(pair) and (len(differing) == 1 or (differing and is_linked and computed == differing)):
            return differing[0]
        if explained := self._explained(pair):
            return explained
        # With several faults no one value explains the result, and the structure is all there is to go by.
        return computed[0] if computed and is_linked else self._subtle(pair)

    def _subtle(self, pair: Pair) -> Pair | None:
        """A constant too small to change its user's result by more than rounding, which later ops then magnify."""
        if not self._is_unchanged(pair):
            return None
        for op in upstream([pair[0]]):
            for each in self._operands((op.outputs[0], self._twin_output(op))) if op in self.alignment.twin else ():
                if each[0].is_literal and self.values.difference(*each) and self._rerun_explains(each, pair):
                    return each
        return None

    def _twin_output(self, op: Op) -> Slot:
        return next(iter(self.alignment.twin[op].outputs), op.outputs[0])

    def _operands(self, pair: Pair) -> list[Pair]:
        old, new = pair[0].op, pair[1].op
        if not old or not new or pair[0].index != pair[1].index:
            return []
        label = self.structure.numbers.label
        is_twin = self.alignment.twin.get(old) is new or (
            label[old] == label[new] and not self.structure.numbers.loosely
        )
        return self.structure.operand_pairs(old, new) or [] if is_twin else []

    def _is_unchanged(self, pair: Pair) -> bool:
        old, new, numbers = pair[0].op, pair[1].op, self.structure.numbers
        if not old or not new or numbers.loosely or not self._operands(pair):
            return False
        # An operand of another shape gives a result of another shape, which is no change to the op.
        is_reshaped = old.kind == new.kind and old.attrs == new.attrs and not old.regions
        found = (self.values.difference(*each) for each in self._operands(pair))
        return numbers.label[old] == numbers.label[new] or (is_reshaped and any(d and d.kind == "shape" for d in found))

    def _is_linked(self, pair: Pair) -> bool:
        return self.structure.number(pair[0]) == self.structure.number(pair[1]) or self.values.agree(*pair)

    def _explained(self, pair: Pair) -> Pair | None:
        if self._reruns >= _MOST_RERUNS:
            return None
        olds = _between(self._copied(pair) or upstream([pair[0]], self._settled), pair[0])
        news = [slot for slot in _between(upstream([pair[1]], self._settled), pair[1]) if slot not in self._settled]
        among = set(olds)
        linked = ((self.alignment.source[new], new) for new in news if self.alignment.source.get(new) in among)
        names = {old.name: old for old in olds}
        named = ((names[new.name], new) for new in news if new.name in names)
        first = sorted(itertools.product(range(_NEAREST), repeat=2), key=sum)
        nearest = ((olds[i], news[j]) for i, j in first if i < len(olds) and j < len(news))
        sources = (itertools.islice(filter(self._is_swappable, each), _NEAREST) for each in (linked, named, nearest))
        for candidate in dict.fromkeys(itertools.chain(*sources)):
            if found := self._rerun_explains(candidate, pair):
                return found
        return None

    def _is_swappable(self, pair: Pair) -> bool:
        difference = self.values.comparable(*pair) and self.values.difference(*pair)
        return bool(difference and difference.kind in ("values", "nan"))

    def _rerun_explains(self, candidate: Pair, pair: Pair) -> Pair | None:
        """The candidate, moved past any op that leaves its value alone: that op may have been fused into it."""
        self._reruns += 1
        if self._reruns > _MOST_RERUNS or not self._is_swappable(candidate):
            return None
        old, new = candidate
        rerun = self.values.rerun(old, new)
        if pair[0] not in rerun or self.values.judged(*pair, rerun[pair[0]]):
            return None
        if old.op and new.op and old.op.kind == new.op.kind:
            return candidate
        for op in upstream([pair[0]], self._settled):
            is_next = old in op.inputs and op not in self.alignment.twin and op.outputs[0] in rerun
            if is_next and not self.values.judged(op.outputs[0], new, rerun[op.outputs[0]]):
                old = op.outputs[0]
        return old, new

    def _fault(self, pair: Pair, user: Op | None) -> Fault:
        old = pair[0]
        operands = self._operands(pair)
        is_narrowed = self.values.narrowed_to(*pair) is not None
        overflows = is_narrowed and getattr(self.values.difference(*pair), "kind", "") == "nan"
        if self._is_unchanged(pair) and all(self.values.agree(*each) for each in operands) and not overflows:
            held = self.values.values
            if not all(np.array_equal(held[ours], held[theirs]) for ours, theirs in operands):
                return Fault(pair, [], is_rounding=True)
        is_twin = old.op and self.alignment.twin.get(old.op) is pair[1].op
        ops = upstream([old], self._settled - {old} if is_twin else self._settled)
        if (not ops or (not is_twin and self._starts_earlier(pair[1], ops))) and (copied := self._copied(pair)):
            return Fault(pair, [op for op in copied if not op.is_literal] or copied[:1])
        if any(op is old.op for op in ops) and not old.is_literal:
            return Fault(pair, [op for op in ops if not op.is_literal and (op is old.op or not self._is_intact(op))])
        # The value is right in itself, or is no node's work: what changed is that it is used here.
        constants = [op for op in ops if op.node.role == "constant" and op.path]
        user = user or next((op for op in self.alignment.before.checks if old in op.inputs), None)
        last = user or (old.op if old.op and old.op.path else None)
        return Fault(pair, constants or ([last] if last else []))

    def _starts_earlier(self, new: Slot, ops: list[Op]) -> bool:
        """Whether `new` is computed from a sound value that `ops` do not read, so that it redoes more than them."""
        ours, theirs = (
            dict.fromkeys(slot for op in each for slot in op.inputs if slot in self._settled and not slot.is_literal)
            for each in (ops, upstream([new], self._settled))
        )
        return any(not any(self._holds_same(old, each) for old in ours) for each in itertools.islice(theirs, _NEAREST))

    def _copied(self, pair: Pair) -> list[Op]:
        """The ops that start from what `after` starts from. Fusions compute values twice, and one may be wrong."""
        if pair[1] in self._settled:
            return []
        number = self.structure.number
        read = {number(slot) for op in upstream([pair[1]], self._settled) for slot in op.inputs}
        start = {slot for slot in self._settled if number(slot) in read}
        ops = upstream([pair[0]], start)
        return ops if all(slot.op or slot in start for op in ops for slot in op.inputs) else []

    def _is_intact(self, op: Op) -> bool:
        if op not in self.alignment.twin:
            return False
        pair = op.outputs[0], self._twin_output(op)
        return self._is_unchanged(pair) and all(map(self._is_linked, self._operands(pair)))


def _between(ops: list[Op], result: Slot) -> list[Slot]:
    return [slot for op in ops if not op.is_literal and op is not result.op for slot in op.outputs]
