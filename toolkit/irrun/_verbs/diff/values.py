"""The values of two programs: run both on the same arguments, and judge one's by the other's.

The rule is that of `check` and `compare`, at the narrower width where one program was converted to narrower floats.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Evaluator, Executor, How, Step
from ..._engine.executors import engine_for
from ..._engine.records import Keeper
from ..._engine.store import Store, Stored, are_same_versions, elements_of, restored
from ..._formats.aten.onnx_mode import NO_VALUES, is_symbolic
from ..._formats.coerce import is_token
from ..._formats.inputs import checked_args
from ..._graph.dataflow import Graph, Op, Pair, Slot, Tree, contents_of, downstream
from ..._graph.program import Program, arguments_of, derive, held_arguments
from ..._graph.types import TensorType, TupleType, Type, dtype_named, is_float, is_inexact
from ..._judge.assess import Assessment, settle
from ..._judge.budgets import NUMBERS, family_of, unit
from ..._judge.choices import is_random
from ..._judge.metrics import by_slices, limits
from ..._judge.opinions import Opinions
from ..._judge.tolerance import Difference, Tolerance, judge
from ..._support.errors import IrrunError, summarize

Pick = Callable[[Mapping[Slot, Any]], Any]
_MASK = -1e8  # What is further down is there to be ignored, whatever its size.


class Kept(Mapping[Slot, Any]):
    """Values by slot, each read when it is asked for, perhaps without its strides. `stored` is as a store has them."""

    def __init__(self, stored: dict[Slot, Any]) -> None:
        self.stored = stored

    def __getitem__(self, slot: Slot) -> Any:
        return elements_of(self.stored[slot])

    def __contains__(self, slot: object) -> bool:
        return slot in self.stored

    def __iter__(self) -> Iterator[Slot]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def whole(self, slot: Slot) -> Any:
        """The value with its strides and its storage, as an op is to get it."""
        return restored(self.stored[slot])


class Run:
    """One run on the engine, which keeps the value of every slot and goes on past an op that fails.

    `values` lacks what hangs on an op in `failed`. Ops that read a slot in `forced` get the value given there.
    """

    name = "irrun's engine"

    def __init__(self, program: Program, graph: Graph, store: Store, forced: Mapping[Slot, Any] | None = None) -> None:
        self.program, self.graph, self.store, self.forced = program, graph, store, forced or {}
        self._unstored: IrrunError | None = None
        self.values = Kept({})
        self.failed: list[str] = []
        self._ops = {op.path: op for op in graph.ops}
        self._unknown: set[Slot] = set()

    def execute(self, args: Sequence[Any], engine: Executor | None = None) -> Run:
        self._keeper = Keeper(self.store, self.program, args)
        try:
            self._engine = engine or engine_for(self.program)
            self._record(self.graph.parameters, args)
            evaluator = Evaluator(self.program, self, self._keep)
            for step in evaluator.steps(args):
                self._keep(step)
            self._record(self.graph.results, evaluator.outputs)
            self._record(self.graph.final, evaluator.final_inputs)
        except IrrunError as error:
            self.failed.append(str(error))
        if self._unstored:  # That says nothing of the program, and without the values a verdict would be wrong.
            raise self._unstored
        return self

    def __call__(self, node: Any, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        op = self._ops.get(context.path)
        if op is None:
            return self._engine(node, operands, context)
        if is_symbolic(node):
            self.failed.append(f"{op}: {NO_VALUES}")
        elif self._unknown.isdisjoint(op.inputs):
            try:
                return self._engine(node, self._with_forced(op.operands, operands), context)
            except Exception as error:
                self.failed.append(f"{op}: {error if isinstance(error, IrrunError) else summarize(error)}")
        self._unknown.update(op.outputs)
        return [_nothing(value.type) for value in node.outputs], "kernel"

    def _with_forced(self, tree: Tree, value: Any) -> Any:
        if self.forced and isinstance(tree, tuple) and isinstance(value, tuple | list) and len(tree) == len(value):
            return type(value)(map(self._with_forced, tree, value))
        return self.forced.get(tree, value) if isinstance(tree, Slot) else value

    def _keep(self, step: Step) -> None:
        if op := self._ops.get(step.path):
            try:
                step = self._keeper(step)
            except IrrunError as error:
                self._unstored = error
                raise
            self._record(op.operands, step.inputs)
            self._record(op.results, step.outputs)

    def _record(self, tree: Tree, value: Any) -> None:
        if isinstance(tree, tuple):
            for item, part in zip(tree, value if isinstance(value, tuple | list) else (), strict=False):
                self._record(item, part)
        elif tree is not None and tree not in self._unknown:
            self.values.stored.setdefault(tree, self.forced.get(tree, value))


def _nothing(type: Type) -> Any:
    return tuple(map(_nothing, type.items)) if isinstance(type, TupleType) else None


def shared_arguments(
    programs: Sequence[Program], graphs: Sequence[Graph], inputs: Sequence[Pair]
) -> tuple[list[Sequence[Any]], bool]:
    """Arguments for each program, and whether they were generated. Given ones come first, then those of `before`."""
    given = [
        side for side in (0, 1) if held_arguments(programs[side]) is not None and not programs[side].inputs_generated
    ]
    errors = []
    for side in given[:1] or (0, 1):  # One may have static shapes where the other's are dynamic.
        try:
            args = arguments_of(programs[side])
            values = dict(contents_of(graphs[side].parameters, args))
            values = {pair[1 - side]: values[pair[side]] for pair in inputs}
            others = checked_args(programs[1 - side], _filled(graphs[1 - side].parameters, values))
            return ([others, args] if side else [args, others]), not given and bool(args)
        except IrrunError as error:
            errors.append(error)
    raise errors[0]


def _filled(tree: Tree, values: Mapping[Slot, Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_filled(item, values) for item in tree)
    if tree not in values and not is_token(tree.type):
        raise IrrunError(f"Input {tree.name} has no counterpart in the other program.")
    value = values.get(tree)
    if isinstance(tree.type, TensorType) and value is not None:
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            cast = np.asarray(value).astype(dtype_named(tree.type.dtype), copy=False)
            is_rounded = is_float(cast.dtype) and is_float(np.asarray(value).dtype)
            return cast if cast is value or is_rounded or np.array_equal(cast, value) else value
    return value


@dataclass(frozen=True)
class Mismatch:
    """What is remembered of a `Difference`, which would keep both tensors in memory."""

    kind: str
    text: str
    has_same_size: bool

    def __str__(self) -> str:
        return self.text


class Values:
    """The values of both runs, and how any two of them differ.

    `everything` has the slots that were computed, and `values` those of them that are not in `random`. The random ops
    in `shared` gave the same numbers on both sides.
    """

    def __init__(
        self,
        before: Run,
        after: Run,
        tolerance: Tolerance,
        args: Sequence[Any] = (),
        narrowing: Narrowing | None = None,
        shared: Collection[Op] = (),
    ) -> None:
        self._before, self._args, self.tolerance, self.narrowing = before, args, tolerance, narrowing
        self.random = _random(before.graph, shared) | _random(after.graph, shared)
        self.everything = Kept(stored := before.values.stored | after.values.stored)
        self.values = Kept({slot: value for slot, value in stored.items() if slot not in self.random})
        program, observe = derive(before.program, args=args), partial(_observe, before.graph, before.store)
        self._opinions = Opinions(program, executor_for=engine_for, observe=observe, kept={})
        self._narrowed_opinions = replace(self._opinions, narrow=narrowing.dtype if narrowing else None, kept={})
        if tolerance.is_own:
            given = (before.values[slot] for slot in before.values if slot.op is None or slot.is_literal)
            self.tolerance = tolerance.given(given)
        self._judged: dict[tuple[Slot, Slot], Mismatch | None] = {}
        self._identical: dict[Hashable, bool] = {}

    def comparable(self, old: Slot, new: Slot) -> bool:
        return old in self.values and new in self.values

    def agree(self, old: Slot, new: Slot) -> bool:
        return self.comparable(old, new) and not self.difference(old, new)

    def difference(self, old: Slot, new: Slot) -> Mismatch | None:
        """How two values differ, if they are known to. Random values can differ only in type."""
        if (old, new) not in self._judged and old in self.everything and new in self.everything:
            found = None if self.are_same_versions(old, new) else self.judged(old, new, self.everything[old])
            self._judged[old, new] = None
            if found and (self.comparable(old, new) or found.kind in ("shape", "dtype")):
                self._judged[old, new] = Mismatch(found.kind, str(found), found.actual.size == found.expected.size)
        return self._judged.get((old, new))

    def are_same_versions(self, old: Slot, new: Slot) -> bool:
        """Whether both are one buffer after the same writes, which is told without reading the buffer."""
        stored = self.everything.stored
        return old.type == new.type and are_same_versions(stored[old], stored[new], self._identical)

    def judged(self, old: Slot, new: Slot, expected: Any, reshaped: bool = False) -> Difference | None:
        """How the value of `new` differs from `expected`, which `old` has held in some run."""
        actual = real(new, self.everything[new])
        actual = np.reshape(actual, np.shape(expected)) if reshaped else actual
        return self._judge(old, new, actual, real(old, expected), lambda values: real(old, values.get(old)))

    def narrowed_to(self, old: Slot, new: Slot) -> np.dtype | None:
        """The narrower floats that a conversion has had one of them computed in, if any."""
        return self.narrowing.dtype if self.narrowing and not self.narrowing.slots.isdisjoint((old, new)) else None

    def rerun(self, old: Slot, new: Slot) -> Kept:
        """The values of `before`, had `old` held the value of `new`."""
        forced = {old: _as_type_of(self.everything.get(old), self.everything.whole(new))}
        return Run(self._before.program, self._before.graph, self._before.store, forced).execute(self._args).values

    def _judge(self, old: Slot, new: Slot, actual: Any, expected: Any, pick: Pick) -> Difference | None:
        if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
            if len(actual) != len(expected):
                return Difference("shape", np.empty(len(expected)), np.empty(len(actual)))
            items = enumerate(zip(actual, expected, strict=True))
            return next(filter(None, (self._judge(old, new, *pair, _item(pick, index)) for index, pair in items)), None)
        if any(isinstance(each, list | tuple | dict | str) for each in (actual, expected)):
            return judge(np.array(repr(actual), object), np.array(repr(expected), object))
        is_number = not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray))  # It has no width.
        actual, expected = np.asarray(actual), np.asarray(expected)
        if actual.dtype == expected.dtype and np.array_equal(actual, expected):
            return None
        are_floats = is_inexact(actual.dtype) and is_inexact(expected.dtype)
        narrowing = None if self.narrowed_to(old, new) is None else self.narrowing
        is_converted = narrowing is not None and narrowing.side == 1
        if narrowing and is_converted and are_floats and actual.shape == expected.shape:
            expected = narrowing.in_range(actual, expected)
        # The user's tolerance is meant for what is computed.
        tolerance = replace(self.tolerance, rtol=None, atol=None) if old.is_literal else self.tolerance
        op = None if old.is_literal else old.op
        maker = (op.node, [self.everything.get(each) for each in op.inputs]) if op and not is_number else None
        width = narrowing.dtype if narrowing else NUMBERS if is_number else None
        any_width = is_number or (are_floats and narrowing is not None)
        assessment = Assessment(actual, expected, tolerance, maker, any_width=any_width, width=width)
        if op and old not in self.random:
            opinions = self._narrowed_opinions if is_converted else self._opinions
            settle([assessment], opinions, lambda run: _moved(pick(run), pick(self._before.values), expected))
        return assessment.difference


def _observe(graph: Graph, store: Store, evaluator: Evaluator, args: Sequence[Any]) -> Mapping[Slot, Any]:
    return Run(evaluator.program, graph, store).execute(args, evaluator.executor).values


def _moved(opinion: Any, own: Any, expected: np.ndarray) -> list[Any]:
    """An opinion on the value `own`, as one on `expected`, which may be from a rerun. Empty if it is of no use."""
    if opinion is None or np.shape(opinion) != expected.shape:
        return []
    opinion = np.asarray(opinion)
    if own is expected or np.array_equal(own, expected):
        return [opinion]
    if np.shape(own) != expected.shape or not is_inexact(expected.dtype):
        return []
    with np.errstate(all="ignore"):
        return [by_slices(lambda a, b, c: np.where(a == b, c, c + (a - b)), opinion, own, expected)]


def real(slot: Slot, value: Any) -> Any:
    """The numbers that a quantized tensor stands for."""
    if not isinstance(slot.type, TensorType) or not (how := slot.type.quantization) or value is None:
        return value
    shape = [-1 if axis == how.axis else 1 for axis in range(value.ndim)]
    scales, zeros = (np.reshape(each, shape) for each in (how.scales, how.zero_points))
    return np.asarray((value.astype(np.float64) - zeros) * scales, np.float32)


def _item(pick: Pick, index: int) -> Pick:
    return lambda values: (
        items[index] if isinstance(items := pick(values), list | tuple) and index < len(items) else None
    )


def _as_type_of(model: Any, value: Any) -> Any:
    are_floats = all(isinstance(each, np.ndarray) and is_inexact(each.dtype) for each in (model, value))
    with np.errstate(all="ignore"):
        return value.astype(model.dtype, copy=False) if are_floats else value


def _random(graph: Graph, shared: Collection[Op]) -> set[Slot]:
    """The slots that hang on random numbers, or are uninitialised. What follows from the latter is still compared."""
    drawn = (slot for op in graph.ops if is_random(op.node) and op not in shared for slot in op.outputs)
    unwritten = {slot for op in graph.ops if op.node.unstable == "uninitialised" for slot in op.outputs}
    return downstream(graph, drawn) | unwritten


@dataclass(frozen=True)
class Narrowing:
    """A conversion of one program to the narrower floats of `dtype`.

    `side` is 0 if `before` is the narrower one. `slots` are those of that side that hang on a value of `dtype`.
    """

    dtype: np.dtype
    side: int
    slots: frozenset[Slot]
    casts: frozenset[Op]  # Of both sides, between `dtype` and other floats.

    def uncast(self, slot: Slot) -> Slot:
        while slot.op and slot.op in self.casts:
            slot = slot.op.inputs[0]
        return slot

    def in_range(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """`expected`, but for what a converter has rightly made the largest number, or a mask's infinity."""
        return by_slices(self._in_range, actual, expected)

    def _in_range(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        largest = float(limits(self.dtype).max)
        with np.errstate(all="ignore"):
            actual = actual.astype(expected.dtype)
            is_extreme = (np.abs(expected) > largest) & (actual * np.sign(expected) > 0.98 * largest)
            return np.where(is_extreme & (np.isfinite(actual) | (expected < _MASK)), actual, expected)


def narrowing_of(
    graphs: Sequence[Graph], values: Mapping[Slot, Any], inputs: Sequence[tuple[Slot, Slot]]
) -> Narrowing | None:
    """The conversion between the two programs, if there is one.

    `values` are as a store has them. A conversion takes narrower inputs, or narrows a good part of the weights and ops.
    One stray op is a fault.
    """

    def dtype(slot: Slot) -> np.dtype | None:
        value = values.get(slot)
        return value.dtype if isinstance(value, np.ndarray | Stored) and is_float(value.dtype) else None

    def is_counted(op: Op) -> bool:
        return op.is_literal or bool(op.regions) or family_of(op.node) not in ("casts", "exact")

    counts = [Counter(dtype(x) for op in graph.ops if is_counted(op) for x in op.outputs) for graph in graphs]
    given = [(dtype(old), dtype(new)) for old, new in inputs]
    kinds = {each for pair in given for each in pair} | {*counts[0], *counts[1]}
    given = [(old, new) for old, new in given if old is not None and new is not None]  # To NumPy, None equals float64.
    floats = [each for each in kinds if each is not None]
    for narrow in sorted(floats, key=lambda each: (-unit(each), each.name)):
        wider = [each for each in floats if unit(each) < unit(narrow)]
        for side in (1, 0):
            was, left = (sum(counts[each][kind] for kind in wider) for each in (1 - side, side))
            gained = counts[side][narrow] - counts[1 - side][narrow]
            is_converted = left < was and 4 * gained >= was and (gained > 1 or left <= gained)
            takes_narrower = any(pair[side] == narrow and pair[1 - side] in wider for pair in given)
            if is_converted or takes_narrower:
                own = {slot for slot in values if (kind := dtype(slot)) is not None and kind == narrow}
                casts = {
                    op
                    for op in (op for graph in graphs for op in graph.ops if op.inputs and op.outputs)
                    if family_of(op.node) == "casts" and not op.node.writes
                    if all(dtype(each) is not None for each in (op.inputs[0], op.outputs[0]))
                    if not own.isdisjoint((op.inputs[0], op.outputs[0]))
                }
                graph = graphs[side]
                own.intersection_update([*graph.inputs, *(slot for op in graph.ops for slot in op.outputs)])
                return Narrowing(narrow, side, frozenset(downstream(graph, own)), frozenset(casts))
    return None
