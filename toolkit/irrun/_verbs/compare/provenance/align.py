"""Which value of a file stands for which value of the module. Names of values have no say.

Values are sorted into classes by what is known of them. A class pairs off, in call order, only if it is equally large
on both sides, and a pair stands only if both of its values follow the same pair. Of ops that follow one pair either
may be called first, so those wait for their modules, their contents or their readers to tell them apart.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .flow import Flow, Result
from .kinds import FOLDED, MOVE
from .marks import Mark
from .ties import equal_pairs

Pairs = dict[str, str]
Key = Callable[[Flow, Result], Hashable | None]
Read = Callable[[str], Any]
Classes = dict[Hashable, tuple[list[Result], list[Result]]]
_PLACES = (("module",), ("module", "line"), ("line",), ())


def align(
    file: Flow, module: Flow, inputs: Mapping[str, str], outputs: Iterable[tuple[str, str]], reads: tuple[Read, Read]
) -> Pairs:
    """From names in the file to names in the module, one to one. `reads` give the contents of each side's values."""
    aligner = _Aligner(file, module, inputs)
    for place in _PLACES:
        aligner.pair_off(_by_op(place, moves=False))
    aligner.add(outputs)
    count = -1
    while count < len(aligner.pairs):
        count = len(aligner.pairs)
        for place in _PLACES:
            aligner.pair_off(_by_op(place, moves=False), near=1)
        aligner.break_ties(*reads)  # Before readers have a say, since they may be what is wrong.
        for place in _PLACES:
            aligner.pair_off(_by_op(place, moves=True), near=2)
        if count == len(aligner.pairs):  # Weaker evidence waits until the stronger has nothing more to say.
            aligner.pair_operands()
        if count == len(aligner.pairs):
            for place in _PLACES[:-1]:
                aligner.pair_off(_by_exit(place), near=2)
        if count == len(aligner.pairs):
            aligner.pair_misshapen()
    return aligner.pairs


def _place(mark: Mark, place: tuple[str, ...]) -> tuple[str | None, ...]:
    return tuple(getattr(mark, part) for part in place)


def _readers(flow: Flow, name: str) -> Iterable[Mark]:
    pending = list(flow.users[name])
    while pending:
        user = pending.pop()
        if flow.marks[user].kind == "copy_of":
            pending += flow.users[user]
        else:
            yield flow.marks[user]


def _by_op(place: tuple[str, ...], moves: bool) -> Key:
    def key(flow: Flow, result: Result) -> Hashable | None:
        where = _place(result.mark, place)
        if None in where or (result.mark.kind in MOVE and not moves):
            return None
        # A transpose may have absorbed the next one, even one from inside a lowering, and kept its shape.
        readers = _readers(flow, result.name) if result.mark.kind == "transpose" else ()
        return where, result.mark.kind, len(result.operands), result.type, frozenset(mark.kind for mark in readers)

    return key


def _by_exit(place: tuple[str, ...]) -> Key:
    """However the ops of a module or a line were lowered, what it hands on to the next is the same."""

    def key(flow: Flow, result: Result) -> Hashable | None:
        where = _place(result.mark, place)
        if None in where or not result.operands or result.name in flow.stale or result.mark.kind == "copy_of":
            return None
        others = {_place(mark, place) for mark in _readers(flow, result.name)} - {where}
        return (where, result.type) if any(None not in other for other in others) else None

    return key


def fold_batch_norms(file: Flow, module: Flow) -> None:
    """ONNX exporters fold a batch norm into the convolution before it. The node then reads what the convolution read,
    and makes what the batch norm made. One exporter marks it as the first, and the other as the second.
    """
    norms = [result for result in module.results.values() if result.mark.kind == "batch_norm" and result.operands]
    kept = Counter(result.mark.module for result in file.results.values() if result.mark.kind == "batch_norm")
    if kept.total() >= len(norms):
        return
    folded = {mark.module for mark in file.marks.values() if mark.kind == FOLDED}
    for result in norms:
        before = module.results.get(result.operands[0])
        is_foldable = before and before.mark.kind in ("conv", "linear") and len(module.users[before.name]) == 1
        if before and is_foldable and not kept[result.mark.module]:
            mark = replace(result.mark, kind=FOLDED) if folded & {result.mark.module, None} else before.mark
            module.results[result.name] = replace(result, mark=mark, operands=before.operands)
            module.marks[result.name] = mark
            del module.results[before.name]


class _Aligner:
    def __init__(self, file: Flow, module: Flow, inputs: Mapping[str, str]) -> None:
        self.file, self.module, self.pairs = file, module, dict(inputs)
        self._order = {name: position for position, name in enumerate(module.sources)}
        self._known: tuple[int, list[dict[str, tuple[float, float]]]] = -1, []
        self._weighed: set[tuple[Result, ...]] = set()

    def add(self, pairs: Iterable[tuple[str, str]]) -> None:
        taken = set(self.pairs.values())
        for ours, theirs in pairs:
            if ours not in self.pairs and theirs not in taken and theirs not in self.module.stale:
                self.pairs[ours] = theirs
                taken.add(theirs)

    def pair_off(self, key: Key, near: int = 0) -> None:
        """With `near`, classes are split by the pair that their values follow (1), and the one they lead to (2)."""
        proposed = [
            (label, one, other)
            for label, (ours, theirs) in enumerate(self._classes(key, near).values())
            if len(ours) == len(theirs)
            for one, other in zip(ours, theirs, strict=True)
            if _may_be(one, other)
        ]
        while proposed:  # What followed a doubtful pair may become doubtful without it.
            here, there = self._neighbours(self.pairs | {one.name: other.name for _, one, other in proposed})
            places = {
                (one, other): ((label, here[one.name][0]), (label, there[other.name][0]))
                for label, one, other in proposed
            }
            if not (doubtful := _doubtful(places)):
                self.pairs.update((one.name, other.name) for (one, other), (a, b) in places.items() if a == b)
                return
            proposed = [each for each in proposed if each[1:] not in doubtful]

    def break_ties(self, read_ours: Read, read_theirs: Read) -> None:
        """Of like ops that follow one pair, those with equal contents are pairs. Such a pair cannot look wrong."""
        for ours, theirs in self._classes(_by_op((), moves=True), near=1).values():
            if len(ours) * len(theirs) > 1 and (rivals := (*ours, *theirs)) not in self._weighed:
                self._weighed.add(rivals)
                equal = equal_pairs([read_ours(x.name) for x in ours], [read_theirs(x.name) for x in theirs])
                self.add((ours[i].name, theirs[j].name) for i, j in equal if _may_be(ours[i], theirs[j]))

    def _classes(self, key: Key, near: int) -> Classes:
        if self._known[0] != len(self.pairs):
            self._known = len(self.pairs), self._neighbours(self.pairs)
        classes: Classes = defaultdict(lambda: ([], []))
        for side, (flow, taken) in enumerate(((self.file, set(self.pairs)), (self.module, set(self.pairs.values())))):
            for name, result in flow.results.items():
                if name not in taken and (found := key(flow, result)) is not None:
                    classes[found, self._known[1][side][name][:near]][side].append(result)
        return classes

    def pair_operands(self) -> None:
        """Two ops of one kind read the same thing, if all else that they read is aligned.

        This finds the end of a decomposition, and an op that was replaced by another.
        """
        taken = set(self.pairs.values())
        found: dict[tuple[str, str], None] = {}
        for one, other in self.pairs.items():
            ours, theirs = self.file.results.get(one), self.module.results.get(other)
            if ours and theirs and (ours.mark.kind, len(ours.operands)) == (theirs.mark.kind, len(theirs.operands)):
                rest = [self.file.results.get(name) for name in ours.operands if name not in self.pairs]
                others = [self.module.results.get(name) for name in theirs.operands if name not in taken]
                if len(rest) == len(others) == 1 and rest[0] and others[0] and rest[0].type == others[0].type:
                    operand = others[0] if rest[0].mark.kind == "copy_of" else self._before_copies(others[0])
                    # Two transposes in a row may have become one.
                    may_be_merged = theirs.mark.kind == operand.mark.kind == "transpose"
                    if not may_be_merged and _may_be(rest[0], operand):
                        found[rest[0].name, operand.name] = None
        ours_count, theirs_count = Counter(one for one, _ in found), Counter(other for _, other in found)
        self.add((one, other) for one, other in found if ours_count[one] == theirs_count[other] == 1)

    def _before_copies(self, result: Result) -> Result:
        while result.mark.kind == "copy_of" and len(result.operands) == 1 and result.operands[0] in self.module.results:
            result = self.module.results[result.operands[0]]
        return result

    def pair_misshapen(self) -> None:
        """An op whose result has other sizes, though its operands have the right ones, is still that op."""
        fitting = {
            (flow is self.file, name)
            for one, other in self.pairs.items()
            if _shape(self.file, one) == _shape(self.module, other)
            for flow, name in ((self.file, one), (self.module, other))
        }

        def key(flow: Flow, result: Result) -> Hashable | None:
            fits = result.operands and all((flow is self.file, name) in fitting for name in result.operands)
            if not fits or result.mark.kind in MOVE:
                return None
            return result.mark.kind, len(result.operands), result.type.dtype, len(result.type.shape)

        self.pair_off(key, near=1)

    def _neighbours(self, pairs: Pairs) -> list[dict[str, tuple[float, float]]]:
        """For each value of each side, the last pair that it depends on and the first that depends on it."""
        ours = {one: self._order[other] for one, other in pairs.items() if other in self._order}
        theirs = {other: self._order[other] for other in pairs.values() if other in self._order}
        return [_neighbours(self.file, ours), _neighbours(self.module, theirs)]


def _may_be(one: Result, other: Result) -> bool:
    return one.mark.module in (None, other.mark.module)


def _doubtful(places: Mapping[tuple[Result, Result], tuple[Hashable, Hashable]]) -> set[tuple[Result, Result]]:
    """The pairs that another order of calls would have made otherwise.

    A value's place is its class and the pair that it follows. Either several ops have one place, or two pairs have
    each other's. A pair that is out of place alone is no matter of order: its op reads the wrong value.
    """
    found = set()
    for side in (0, 1):
        makers = defaultdict(set)
        for pair, place in places.items():
            makers[place[side]].add(pair[side].maker)
        vacant = {place[1 - side] for place in places.values() if place[0] != place[1]}
        found |= {pair for pair, place in places.items() if len(makers[place[side]]) > 1 or place[side] in vacant}
    return found


def _shape(flow: Flow, name: str) -> object:
    return flow.results[name].type.shape if name in flow.results else None


def _neighbours(flow: Flow, ranks: Mapping[str, int]) -> dict[str, tuple[float, float]]:
    before: dict[str, float] = {}
    after: dict[str, float] = {}
    for name, sources in flow.sources.items():
        # What comes from constants alone may be folded, or made once for many uses, so it orders nothing.
        before[name] = max((ranks.get(each, before[each]) for each in sources if each in flow.varying), default=-1)
    for name in reversed(flow.sources):
        after[name] = min((ranks.get(each, after[each]) for each in flow.users[name]), default=math.inf)
    return {name: (before[name], after[name]) for name in flow.sources}
