"""Follow every NaN and infinity of a run, element by element, from where it is made to where it ends."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Executor, How
from ..._graph.model import Node
from ..._graph.ops import info
from ..._graph.roles import asks_size
from ..._graph.types import is_integer
from . import causes, ops, watcher
from .events import Event
from .labels import Labels, distinct, place
from .lowering import Lowered, exceeds, rounded
from .watcher import Call, Watcher

_MOST_PROBES = 6  # Past so many different labels in one op's operands, the rest are followed as one.


class Tracker(Watcher):
    """`events` lists what was made, in order. With `dtype`, the run is at that precision."""

    def __init__(self, engine: Executor, dtype: np.dtype | None = None) -> None:
        super().__init__(engine if dtype is None else Lowered(engine, dtype))
        self.events: list[Event] = []
        self.labels = Labels()
        self._dtype = dtype
        self._returned: dict[int, int] = {}  # By depth, the label of all that the regions of a holder gave.

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        for index in node.writes:
            self.labels.follow(node.inputs[index].name, operands[index])
        results, how = super().__call__(node, operands, context)
        if node.role == "constant":
            results = [self.given(each, node.name, node.op, node) for each in results]
        if node.writes:
            self.labels.remember(context.scope)
        self.labels.remember({value.name: result for value, result in zip(node.outputs, results, strict=False)})
        return results, how

    def given(self, value: Any, name: str, what: str, node: Node | None = None) -> Any:
        """An input, weight or constant as the run is to have it, with what is wrong in it noted."""
        value = ops.mapped(lambda array: self._given(array, name, what, node), value)
        self.labels.remember({name: value})
        return value

    def _given(self, original: np.ndarray, name: str, what: str, node: Node | None) -> np.ndarray:
        array = original
        if self._dtype is not None and exceeds(original, self._dtype):
            array = rounded(original, self._dtype)
        if np.isfinite(array).all():
            return array
        labels, noun = np.zeros(array.shape, np.int32), "constant" if node else what
        reals, before = ops.numbers(array), ops.numbers(original)
        is_plain = not before[np.isfinite(before)].any()  # Nothing else in it, or only zeros: so is a mask written.
        for where in by_kind(array, ~np.isfinite(array)):
            event = self.add(node, array, where, name=name, op=what)
            is_negative = bool((reals[where] < 0).all())
            if np.isfinite(before[where]).any():
                event.kind, event.cause = "overflow", f"the {noun} does not fit in {event.dtype}"
                event.operands = (original[event.index].item(),)
                event.masking = "if taken" if is_negative and causes.is_one_huge_number(-before[where]) else "never"
            elif event.kind == "nan":  # Libraries keep a NaN at hand, to select it for arguments that are invalid.
                event.cause = f"the {noun} holds NaN"
                event.quiet = what != "input" and (array.size == 1 or (node is not None and bool(where.all())))
            else:
                event.cause, event.quiet = f"the {noun} holds an infinity", True
                is_meant = is_plain and (is_negative or what != "input")
                event.masking = "always" if is_meant else "if taken" if is_negative else "never"
            labels[where] = 0 if event.masking == "always" else self.labels.label([event])
        self.labels.set(array, labels)
        return array

    def add(self, node: Node | None, array: np.ndarray, where: np.ndarray, name: str = "", op: str = "") -> Event:
        """A new event, for the elements `where` of `array`. Its cause is the caller's to give."""
        index = tuple(map(int, np.unravel_index(int(where.argmax()), where.shape)))
        value, count = array[index].item(), int(np.count_nonzero(where))
        name, op = (node.name, node.op) if node else (name, op)
        kind, dtype = "nan" if value != value else "inf", self._dtype_of(array).name
        event = Event(node, name, op, self.within, kind, "", index, value, (), count, dtype, order=len(self.events))
        self.events.append(event)
        return event

    def left_region(self, results: Sequence[Any]) -> None:
        earlier = self.labels.events([self._returned.get(len(self.within), 0)])
        self._returned[len(self.within)] = self.labels.label(earlier | self.labels.within(ops.floats(results)))

    def left_holder(self, results: Sequence[Any]) -> None:
        """A loop that stacks its results makes new tensors of them."""
        if label := self._returned.pop(len(self.within), 0):
            for array in ops.floats(results):
                if not self.labels.has(array):
                    self.labels.set(array, np.where(np.isfinite(array), 0, label))

    def look(self, call: Call, operands: Sequence[Any], results: Sequence[Any]) -> None:
        node, given = call.node, ops.floats(operands)
        if node.role == "constant" or node.unstable == "uninitialised":
            return
        if ops.is_cast(node):
            self._cast_to_integers(call, results)
        made = ops.floats(watcher.made_by(node, operands, results))
        gives_integers = any(is_integer(each.dtype) for each in ops.arrays(results)) and not asks_size(node)
        if not (node.writes or gives_integers) and {*map(place, made)} <= {*map(place, given)}:
            return
        before = zip(ops.floats(call.operands), given, strict=True)
        labelled = [(array, self.labels.of(now)) for array, now in before]
        is_clean = all(np.isfinite(each).all() for each in made)
        if is_clean and not any(map(self.labels.has, given)):
            return
        handed = [np.where(np.isfinite(array), -1, labels) for array, labels in labelled]
        present = sorted({label for each in handed for label in distinct(each[each >= 0])})
        if ops.takes_masks(node):
            for event in self.labels.events(present):
                event.taken = True
        if not is_clean:
            self._spread(call, made, handed, present)
        passed = self.labels.within(made)
        if node.origin.backward:
            for event in passed:
                event.gradient = event.gradient or node
            return
        selects = ops.moves_data(node, operands) or bool(made and info(node).selects)
        for event in self.labels.events(present) - passed:
            if not event.absorbed:
                event.end, event.absorbed = node, not selects

    def _spread(self, call: Call, made: list[np.ndarray], handed: list[np.ndarray], present: list[int]) -> None:
        """Label the elements of `made`. `handed` has the operands' labels, and -1 where they are finite."""
        new = watcher.from_finite(call, made)
        turned = watcher.from_infinities(call, made)
        groups = [[label] for label in present[:_MOST_PROBES]] + [present[_MOST_PROBES:]] * (
            len(present) > _MOST_PROBES
        )
        codes = [np.zeros(each.shape, np.uint8) for each in made]
        for bit, group in enumerate(groups if len(groups) > 1 else ()):
            alone = call.without([(each >= 0) & ~np.isin(each, group) for each in handed], made)
            for code, result in zip(codes, alone, strict=True):
                code[~np.isfinite(result)] |= 1 << bit
        for array, code, fresh, from_infinities in zip(made, codes, new, turned, strict=True):
            labels = np.zeros(array.shape, np.int32)
            inherited = ~np.isfinite(array) & ~fresh
            for each in distinct(code[inherited]):  # 0: no group does it alone, so it takes them all.
                chosen = (label for bit, group in enumerate(groups) if not each or each >> bit & 1 for label in group)
                parents, where = self.labels.events(chosen), inherited & (code == each)
                labels[where] = self.labels.label(parents)
                if (where := where & from_infinities).any():
                    event = self._made(call, array, where)
                    # A given infinity may be meant, so the NaN is this op's.
                    brought = [parent for parent in parents if parent.quiet and parent.kind == "inf"]
                    event.parents = parents.difference(brought)
                    if names := sorted(parent.name for parent in brought):
                        event.cause += f", with an infinity from {names[0]}"
                    labels[where] = self.labels.label(event.parents | {event})
            for where in by_kind(array, fresh):
                if (judged := self._judged(call, array, where)) is not None:
                    labels[where] = self.labels.label([judged])
            self.labels.set(array, labels)

    def _judged(self, call: Call, array: np.ndarray, where: np.ndarray) -> Event | None:
        """The event for elements that came of finite tensors, or None for infinities that the op is to write."""
        node, sample = call.node, ops.numbers(array[where][:1])[0]
        written = ops.literals(node, call.operands)
        if np.isinf(sample) and (any(map(math.isinf, written)) or _starts_from_infinity(node)):
            return None
        event = self._made(call, array, where)
        if np.isnan(sample) and any(map(math.isnan, written)):
            event.cause, event.quiet = "the op is given NaN as a number", True
        elif sample < 0:
            event.masking = causes.masking(node, self._as_read(call), where, event.kind)
        return event

    def _made(self, call: Call, array: np.ndarray, where: np.ndarray) -> Event:
        event = self.add(call.node, array, where)
        event.operands = causes.operands_at(call.node, self._as_read(call), array.shape, event.index)
        event.kind, event.cause = causes.explain(call.node, event.value, event.operands, self._dtype_of(array))
        if self._dtype is not None:
            exact = causes.operands_at(call.node, call.operands, array.shape, event.index)
            lost = any(was and not now for was, now in zip(exact, event.operands, strict=True))
            event.cause += f", after an operand underflows {self._dtype.name}" * lost
        return event

    def _cast_to_integers(self, call: Call, results: Sequence[Any]) -> None:
        for operand, result in zip(ops.floats(call.operands), ops.arrays(results), strict=False):
            where = causes.beyond_integers(operand, result.dtype) if operand.shape == result.shape else None
            if where is not None and where.any():
                self._made(call, result, where).reaches = None  # A wrong integer looks like any other.

    def _as_read(self, call: Call) -> Sequence[Any]:
        dtype = self._dtype
        return call.operands if dtype is None else ops.mapped(lambda each: rounded(each, dtype), call.operands)

    def _dtype_of(self, array: np.ndarray) -> np.dtype:
        is_lowered = self._dtype is not None and array.dtype.kind == "f" and array.itemsize > self._dtype.itemsize
        return self._dtype if is_lowered and self._dtype is not None else array.dtype


def by_kind(array: np.ndarray, where: np.ndarray) -> Iterator[np.ndarray]:
    """`where`, split into NaN, inf and -inf."""
    if where.any():
        reals = ops.numbers(array)
        yield from (part for each in (np.isnan(reals), reals > 0, reals < 0) if (part := where & each).any())


def _starts_from_infinity(node: Node) -> bool:
    """As a maximum does, which gives it back for a window or an axis with nothing in it."""
    return info(node).name in ("amax", "amin", "maximum", "minimum", "max_pool")
