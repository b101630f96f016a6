"""Evidence from structure: what ops do, what they read and how they are used; and from equal values, if they ran."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial

from ..._graph.dataflow import Graph, Op, Pair, Slot
from .contents import Contents, EqualValues
from .matching import Alignment, Evidence, Twins, alone, equally_many, same_key, same_use, unrivalled
from .numbering import Numbering, common_name, commutes, outline

_ROUNDS = 3
_MOST_CANDIDATES = 8


class Structure:
    """The `alignment` of two numbered graphs, and what their numbers say about it."""

    def __init__(
        self,
        before: Graph,
        after: Graph,
        numbers: Numbering,
        inputs: Iterable[Pair],
        results: Sequence[Pair],
        values: Contents | None = None,
    ) -> None:
        self.alignment, self.numbers, self.values = Alignment(before, after, inputs, results), numbers, values
        self._surplus = Counter(numbers.label[op] for op in before.ops)
        self._surplus.subtract(numbers.label[op] for op in after.ops)
        self._counted = 0

        # Duplicates wait at first, as their readers tell them apart.
        first = [same_key(numbers.of.get, alone), _checks, unrivalled(self._equal_values)]
        strong: list[Evidence] = [
            self._used_alike(),
            self._used_alike(self._reads_the_same),
            partial(self._reading_alike, [self._exact_key]),
            self._used_alike(self._reads_the_same),
            same_key(numbers.of.get, zip),
            self._used_alike(self._reads_the_same, self._is_spare),
            partial(self._reading_alike, [self._exact_key, self._kind_key]),
            partial(self._reading_alike, [self._exact_key, self._kind_key, self._operand_key]),
            # No reader tells which store or loop is which, so order does.
            same_key(lambda op: None if op.outputs else op.kind, equally_many),
        ]
        weak = [
            same_key(numbers.label.get, self._alone_and_unknown),
            same_key(lambda op: (numbers.label[op], op.node.name), self._alone_and_unknown),
        ]
        self.alignment.complete(first, [strong, weak], _ROUNDS).take(self._rewrites)

    def regions(self, old: Op, new: Op) -> Iterator[Structure]:
        """That of each pair of regions of two twins. Their inputs and results go by position."""
        for ours, theirs in zip(old.regions, new.regions, strict=False):
            inputs = zip(ours.inputs, theirs.inputs, strict=False)
            yield Structure(ours, theirs, self.numbers, inputs, list(zip(ours.outputs, theirs.outputs, strict=False)))

    def number(self, slot: Slot) -> int:
        """A number that is equal for slots that correspond."""
        return self.numbers.of.get(slot if slot.is_literal else self.alignment.source.get(slot, slot), -1)

    def operand_pairs(self, old: Op, new: Op) -> list[Pair] | None:
        """What two ops read in the same places. None where their operands cannot be matched up."""
        ours, theirs = self.numbers.operands(old), self.numbers.operands(new)
        if len(ours) != len(theirs):
            return None
        straight = list(zip(ours, theirs, strict=True))
        if not (commutes(old) and commutes(new)):
            return straight
        return max(straight, list(zip(ours, theirs[::-1], strict=True)), key=self._likeness)

    @cached_property
    def counterpart(self) -> dict[Slot, Slot]:
        """The slot of `after` that stands for each of `before`. Of several, one that agrees."""
        found: dict[Slot, Slot] = {}
        for new, old in self.alignment.source.items():
            if old not in found or (self.values and not self.values.agree(old, found[old])):
                found[old] = new
        return found

    def _equal_values(self, alignment: Alignment) -> Iterator[Twins | Pair]:
        """Values that are equal, and their ops where those are of one kind."""
        before, values = alignment.before, self.values
        duplicates = {self.numbers.of[op] for op in before.ops}
        news = [
            x for x in alignment.unpaired(alignment.after) if not (x.is_literal or self.numbers.of[x] in duplicates)
        ]
        if not values or not news:
            return
        equal = EqualValues([*before.inputs, *(slot for op in before.ops for slot in op.outputs)], values)
        for new, slot in [(op, slot) for op in news for slot in op.outputs]:
            found = equal.to(slot)
            alike = [old for old in found if values.values[old].shape == values.values[slot].shape]
            free = [old.op for old in alike if old.op and old.op not in alignment.twin and old.index == slot.index]
            twins = [old for old in free if common_name(old) == common_name(new)]
            if found:
                yield twins[0].outputs[slot.index] if twins else (alike or found)[-1], slot
            if len(twins) == 1:
                yield twins[0], new

    def _used_alike(self, *reasons: Callable[[Op, Op], bool]) -> Evidence:
        """Ops that are used alike, if they do the same or for one of `reasons`."""

        def accept(ours: Slot, theirs: Slot) -> bool:
            old, new, label = ours.op, theirs.op, self.numbers.label
            if not old or not new or ours.index != theirs.index or old.is_literal != new.is_literal:
                return False
            return label[old] == label[new] or any(reason(old, new) for reason in reasons)

        return same_use(self._operands, accept)

    def _reading_alike(self, keys: Sequence[Callable[[Op], Hashable]], alignment: Alignment) -> Iterator[Twins]:
        """Ops that read what corresponds, from the inputs on. Keys after the first need a clear choice."""
        indexes: list[dict[Hashable, dict[Op, None]]] = [defaultdict(dict) for _ in keys]
        for old in alignment.unpaired(alignment.before):
            for key, index in zip(keys, indexes, strict=True):
                index[key(old)][old] = None
        for new in alignment.unpaired(alignment.after):
            for level, (key, index) in enumerate(zip(keys, indexes, strict=True)):
                candidates = index.get(key(new), {})
                is_clear = not level and not (self.numbers.loosely and len(candidates) > 1)
                chosen = next(iter(candidates), None) if is_clear else self._choose(new, candidates)
                if chosen and not new.is_literal:
                    for each, table in zip(keys, indexes, strict=True):
                        table[each(chosen)].pop(chosen, None)
                    yield chosen, new
                    break

    def _alone_and_unknown(self, olds: list[Op], news: list[Op]) -> Iterator[Twins]:
        """An op between rewritten ones, whose values are not known, is itself if no other does the same."""
        for old, new in () if self.numbers.loosely else alone(olds, news):
            is_computed = old.outputs and new.outputs and not (old.is_literal or new.is_literal)
            if is_computed and not (self.values and self.values.comparable(old.outputs[0], new.outputs[0])):
                yield old, new

    def _rewrites(self, alignment: Alignment) -> Iterator[Pair]:
        """Where twins read the results of unpaired ops, the one result stands for the other."""
        for pair in alignment.read_alike(self._operands):
            if all(slot.op and slot.op not in alignment.twin for slot in pair):
                yield pair

    def _operands(self, old: Op, new: Op) -> list[Pair]:
        return self.operand_pairs(old, new) or []

    def _likeness(self, pairs: list[Pair]) -> int:
        label = self.numbers.label
        return sum(
            4 * (self.number(old) == self.number(new))
            + (old.is_literal == new.is_literal)
            + bool(old.op and new.op and label[old.op] == label[new.op])
            for old, new in pairs
        )

    def _reads_the_same(self, old: Op, new: Op) -> bool:
        is_alike = len(self.numbers.operands(old)) == len(self.numbers.operands(new))
        return is_alike and self._variables(old) == self._variables(new)

    def _is_spare(self, old: Op, new: Op) -> bool:
        """Whether they are of one kind, and one of them cannot hope for an exact twin."""
        return self._kind(old) == self._kind(new) and (self._surplus_of(old) > 0 or self._surplus_of(new) < 0)

    def _surplus_of(self, op: Op) -> int:
        """How many more unpaired ops that do the same `before` has than `after`."""
        label, twins = self.numbers.label, self.alignment.twins
        for old, new in twins[self._counted :]:
            self._surplus[label[old]] -= 1
            self._surplus[label[new]] += 1
        self._counted = len(twins)
        return self._surplus[label[op]]

    def _choose(self, new: Op, candidates: dict[Op, None]) -> Op | None:
        if not 0 < len(candidates) <= _MOST_CANDIDATES or not new.variables or not new.outputs:
            return None
        label = self.numbers.label
        fitting = [old for old in candidates if old.outputs and self._could_be(old, new)]
        agreeing = [old for old in fitting if self.values and self.values.agree(old.outputs[0], new.outputs[0])]
        fitting = agreeing or [old for old in fitting if self._surplus_of(old) > 0 or label[old] == label[new]]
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
        return is_alike and theirs not in self.alignment.source

    def _kind(self, op: Op) -> str:
        return common_name(op) if self.numbers.loosely else op.kind

    def _variables(self, op: Op) -> list[int]:
        return sorted(map(self.number, op.variables))

    def _exact_key(self, op: Op) -> Hashable:
        return self.numbers.key(op, list(map(self.number, self.numbers.operands(op))))

    def _kind_key(self, op: Op) -> Hashable:
        return self._kind(op), *self._variables(op)

    def _operand_key(self, op: Op) -> Hashable:
        return tuple(self._variables(op))


def _checks(alignment: Alignment) -> Iterable[Twins]:
    return equally_many(alignment.before.checks, alignment.after.checks)
