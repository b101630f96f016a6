"""Pair the ops of two graphs, surest evidence first. Every sweep is linear, and there is a fixed number of them.

A pair is a claim about structure only. Whether a difference between its values matters is for `blame` to show.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

from .graph import Graph, Op, Slot
from .lookalikes import Lookalikes
from .meaning import common_name, commutes
from .numbering import Numbering, outline
from .values import Values

Pair = tuple[Slot, Slot]

_ROUNDS = 3
_MOST_CANDIDATES = 8


class Alignment:
    """`twin` pairs ops, both ways. `source` gives the slot of `before` that a slot of `after` stands for."""

    def __init__(
        self,
        before: Graph,
        after: Graph,
        numbers: Numbering,
        inputs: Iterable[Pair],
        results: Sequence[Pair],
        values: Values | None = None,
    ) -> None:
        self.before, self.after, self.numbers, self.results, self.values = before, after, numbers, results, values
        self.twin: dict[Op, Op] = {}
        self.source: dict[Slot, Slot] = {new: old for old, new in inputs}
        # How many more unpaired ops of a label `before` has. Without a surplus, each may yet find an exact twin.
        self._surplus = Counter(numbers.label[op] for op in before.ops)
        self._surplus.subtract(numbers.label[op] for op in after.ops)

        self._identical(alone=True)
        if len(before.checks) == len(after.checks):
            for old, new in zip(before.checks, after.checks, strict=True):
                if old not in self.twin and new not in self.twin:
                    self._pair(old, new)
        if values:
            self._by_value(values)
        for _ in range(_ROUNDS):
            count = len(self.twin)
            self._backward()
            self._backward(self._reads_the_same)
            self._forward(self._exact_key)
            self._backward(self._reads_the_same)
            self._identical(alone=False)
            self._backward(self._reads_the_same, self._is_spare)
            self._forward(self._exact_key, self._kind_key)
            self._forward(self._exact_key, self._kind_key, self._operand_key)
            self._without_results()
            if len(self.twin) == count:
                self._stranded()
            if len(self.twin) == count:
                break
        self._link_rewrites()

    @classmethod
    def of_regions(cls, before: Graph, after: Graph, numbers: Numbering) -> Alignment:
        inputs, results = (
            zip(before.inputs, after.inputs, strict=False),
            zip(before.outputs, after.outputs, strict=False),
        )
        return cls(before, after, numbers, inputs, list(results))

    def number(self, slot: Slot) -> int:
        """Equal for slots that correspond."""
        return self.numbers.of.get(slot if slot.is_literal else self.source.get(slot, slot), -1)

    def operand_pairs(self, old: Op, new: Op) -> list[Pair] | None:
        """None where the operands cannot be matched up."""
        ours, theirs = self.numbers.operands(old), self.numbers.operands(new)
        if len(ours) != len(theirs):
            return None
        straight = list(zip(ours, theirs, strict=True))
        if not (commutes(old) and commutes(new)):
            return straight
        return max(straight, list(zip(ours, theirs[::-1], strict=True)), key=self._likeness)

    @cached_property
    def counterpart(self) -> dict[Slot, Slot]:
        """`source` the other way round. Of several, one that agrees."""
        found: dict[Slot, Slot] = {}
        for new, old in self.source.items():
            if old not in found or (self.values and not self.values.agree(old, found[old])):
                found[old] = new
        return found

    def _likeness(self, pairs: list[Pair]) -> int:
        label = self.numbers.label
        return sum(
            4 * (self.number(old) == self.number(new))
            + (old.is_literal == new.is_literal)
            + bool(old.op and new.op and label[old.op] == label[new.op])
            for old, new in pairs
        )

    def _pair(self, old: Op, new: Op) -> None:
        self.twin[old], self.twin[new] = new, old
        self._surplus[self.numbers.label[old]] -= 1
        self._surplus[self.numbers.label[new]] += 1
        self._link(old, new)

    def _link(self, old: Op, new: Op) -> None:
        """A link to an equal value stays if that value's op is gone: it was fused into `new`."""
        for ours, theirs in zip(old.outputs, new.outputs, strict=False):
            linked = self.source.get(theirs)
            if not linked or not linked.op or linked.op in self.twin:
                self.source[theirs] = ours

    def _unpaired(self, graph: Graph) -> list[Op]:
        return [op for op in graph.ops if op not in self.twin]

    def _identical(self, alone: bool) -> None:
        """Ops that compute the same from the inputs. Duplicates wait at first, as their users tell them apart."""
        for olds, news in self._grouped(self.numbers.of.get):
            if not alone or len(olds) == len(news) == 1:
                for old, new in zip(olds, news, strict=False):
                    self._pair(old, new)

    def _by_value(self, values: Values) -> None:
        """Link equal values, and pair their ops where those are alike and have no rival."""
        duplicates = {self.numbers.of[op] for op in self.before.ops}
        unpaired = [x for x in self._unpaired(self.after) if not x.is_literal and self.numbers.of[x] not in duplicates]
        if not unpaired:
            return
        lookalikes = Lookalikes([*self.before.inputs, *(slot for op in self.before.ops for slot in op.outputs)], values)
        claims: dict[Op, list[Op]] = defaultdict(list)
        for new in unpaired:
            for slot in new.outputs:
                found = lookalikes.of(slot)
                alike = [old for old in found if values.values[old].shape == values.values[slot].shape]
                free = [old.op for old in alike if old.op and old.op not in self.twin and old.index == slot.index]
                twins = [old for old in free if common_name(old) == common_name(new)]
                if len(twins) == 1 and new not in claims[twins[0]]:
                    claims[twins[0]].append(new)
                if found:
                    self.source[slot] = twins[0].outputs[slot.index] if twins else (alike or found)[-1]
        for old, (new, *rivals) in claims.items():
            if not rivals and new not in self.twin:
                self._pair(old, new)

    def _read_alike(self) -> list[Pair]:
        """The results, and what paired ops read in the same place."""
        twins = ((old, self.twin[old]) for old in self.before.ops if old in self.twin)
        return [*(pair for each in twins for pair in self.operand_pairs(*each) or ()), *self.results]

    def _backward(self, *reasons: Callable[[Op, Op], bool]) -> None:
        """From the results: ops that are used alike correspond if they do the same, or for one of `reasons`."""
        pending, label = self._read_alike(), self.numbers.label
        while pending:
            ours, theirs = pending.pop()
            old, new = ours.op, theirs.op
            if not old or not new or old in self.twin or new in self.twin or ours.index != theirs.index:
                continue
            if old.is_literal == new.is_literal and (label[old] == label[new] or any(f(old, new) for f in reasons)):
                self._pair(old, new)
                pending += self.operand_pairs(old, new) or ()

    def _reads_the_same(self, old: Op, new: Op) -> bool:
        is_alike = len(self.numbers.operands(old)) == len(self.numbers.operands(new))
        return is_alike and self._variables(old) == self._variables(new)

    def _is_spare(self, old: Op, new: Op) -> bool:
        label = self.numbers.label
        return self._kind(old) == self._kind(new) and (self._surplus[label[old]] > 0 or self._surplus[label[new]] < 0)

    def _forward(self, *keys: Callable[[Op], Hashable]) -> None:
        """From the inputs: ops that read what corresponds. Keys after the first are loose, and need a clear choice."""
        indexes: list[dict[Hashable, dict[Op, None]]] = [defaultdict(dict) for _ in keys]
        for old in self._unpaired(self.before):
            for key, index in zip(keys, indexes, strict=True):
                index[key(old)][old] = None
        for new in self._unpaired(self.after):
            for level, (key, index) in enumerate(zip(keys, indexes, strict=True)):
                candidates = index.get(key(new), {})
                is_clear = not level and not (self.numbers.loosely and len(candidates) > 1)
                chosen = next(iter(candidates), None) if is_clear else self._choose(new, candidates)
                if chosen and not new.is_literal:
                    for each, table in zip(keys, indexes, strict=True):
                        table[each(chosen)].pop(chosen, None)
                    self._pair(chosen, new)
                    break

    def _without_results(self) -> None:
        """No user tells which store or loop is which. Where both sides have equally many of a kind left, order does."""
        for olds, news in self._grouped(lambda op: None if op.outputs else op.kind):
            for old, new in zip(olds, news, strict=True) if len(olds) == len(news) else ():
                self._pair(old, new)

    def _stranded(self) -> None:
        """An op between rewritten ones, whose values are not known, is itself if no other does the same."""
        for key in (self.numbers.label.get, lambda op: (self.numbers.label[op], op.node.name)):
            for olds, news in self._grouped(lambda op, key=key: None if op.is_literal else key(op)):
                if len(olds) == len(news) == 1 and olds[0].outputs and news[0].outputs and not self.numbers.loosely:
                    ours, theirs = olds[0].outputs[0], news[0].outputs[0]
                    if not (self.values and self.values.comparable(ours, theirs)):
                        self._pair(olds[0], news[0])

    def _grouped(self, key: Callable[..., Hashable | None]) -> list[tuple[list[Op], list[Op]]]:
        """The unpaired ops of both sides, by a key. Those without one are left out."""
        groups: dict[Hashable, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        for side, graph in enumerate((self.before, self.after)):
            for op in self._unpaired(graph):
                if (found := key(op)) is not None:
                    groups[found][side].append(op)
        return list(groups.values())

    def _choose(self, new: Op, candidates: dict[Op, None]) -> Op | None:
        if not 0 < len(candidates) <= _MOST_CANDIDATES or not self._variables(new) or not new.outputs:
            return None
        label = self.numbers.label
        fitting = [old for old in candidates if old.outputs and self._could_be(old, new)]
        agreeing = [old for old in fitting if self.values and self.values.agree(old.outputs[0], new.outputs[0])]
        fitting = agreeing or [old for old in fitting if self._surplus[label[old]] > 0 or label[old] == label[new]]
        if len(fitting) > 1:  # A name or a place only breaks a tie, for it may be the same by chance.
            named = [old for old in fitting if old.node.name == new.node.name]
            fitting = named or [old for old in fitting if old.node.origin == new.node.origin]
        return fitting[0] if len(fitting) == 1 else None

    def _could_be(self, old: Op, new: Op) -> bool:
        ours, theirs = old.outputs[0], new.outputs[0]
        if self._kind(old) == self._kind(new):
            return True
        if self.values and self.values.agree(ours, theirs):
            return True
        is_alike = len(old.inputs) == len(new.inputs) and outline(ours.type) == outline(theirs.type)
        return is_alike and theirs not in self.source

    def _link_rewrites(self) -> None:
        """Where paired ops read the results of unpaired ones, the one stands for the other."""
        for old in self.before.ops:
            if old in self.twin:
                self._link(old, self.twin[old])
        for old_slot, new_slot in self._read_alike():
            if old_slot.op and old_slot.op not in self.twin and new_slot.op and new_slot.op not in self.twin:
                self.source.setdefault(new_slot, old_slot)

    def _kind(self, op: Op) -> str:
        return common_name(op) if self.numbers.loosely else op.kind

    def _variables(self, op: Op) -> list[int]:
        return sorted(self.number(slot) for slot in op.inputs if not slot.is_literal)

    def _exact_key(self, op: Op) -> Hashable:
        return self.numbers.key(op, list(map(self.number, self.numbers.operands(op))))

    def _kind_key(self, op: Op) -> Hashable:
        return self._kind(op), *self._variables(op)

    def _operand_key(self, op: Op) -> Hashable:
        return tuple(self._variables(op))
