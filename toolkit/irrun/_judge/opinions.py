"""Second opinions on a program's results: the run in float64, and runs whose executors round badly on purpose.

What those change, a correct backend may change too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._dialects.quantization import argument, form_of, rounds_operand
from .._dialects.stablehlo.quantized import expressed_value, quantize
from .._engine.devices.placement import on_host
from .._engine.evaluator import Context, Evaluator, Executor, How
from .._engine.executors import reference_for
from .._engine.witness import as_declared_type, to_float64
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Node
from .._graph.ops import info
from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.storage import Tensor
from .._graph.types import dtype_named, is_float, is_inexact, is_integer, is_narrow
from .._support.errors import RunError
from .budgets import budget_of, coarseness, family_of, floor_of, unit
from .metrics import by_slices, limits, slices, typical
from .quantized.flow import quantizes
from .quantized.kernels import SCALE_SLACK, SLACK, computes_on_grid, fusible, half_step, typed_slack
from .tolerance import Tolerance

_KEPT_PAIRS = 4  # Of probes. A kept run may hold every intermediate, and few results need more.
_ELEMENTWISE = ("arithmetic", "function", "casts", "steps", "divides")
_MOST_OPERANDS = 8
_SOFTMAXES = ("softmax", "log_softmax", "softmax_backward")


def _outputs(evaluator: Evaluator, args: Sequence[Any]) -> list[Any] | None:
    try:
        return list(tensors_in(evaluator.run(args)))
    except RunError:
        return None


@dataclass(eq=False)
class Opinions:
    """Other runs of a program, which show how far its results may rightly be off. Each is made when first needed.

    The inputs named in `loose` may have been more precise than their dtype when they were used. `narrow` is for a
    subject that is the program converted to those floats. `observe` makes a run and gives what is wanted of it, or None
    if it fails. Runs are kept in `kept`, if there is one, for a caller that asks about one value after another.
    """

    program: Program
    loose: Collection[str] = ()
    narrow: np.dtype | None = None
    executor_for: Callable[[Program], Executor] = reference_for
    observe: Callable[[Evaluator, Sequence[Any]], Any] = _outputs
    kept: dict[Hashable, Any] | None = None

    @cached_property
    def exact(self) -> Any:
        """The run in float64."""
        return self.observe(*in_float64(self.program))

    @cached_property
    def ideal(self) -> Any:
        """The run that a faultless subject is near to: the exact one, or one whose operands are rounded to `narrow`."""
        if self.narrow is None:
            return self.exact
        program = self.on_host
        executor = Narrowed(self.executor_for(program), self.narrow)
        return self.observe(Evaluator(program, executor, record=False), arguments_of(program))

    def probes(self, tolerance: Tolerance, like: np.dtype | None = None) -> Iterator[list[Any]]:
        """Without end, pairs of runs with rounding errors added. A run that its errors derail is left out.

        With `like` they are in float64, where nothing overflows, and have the errors of that dtype.
        """
        for seed in itertools.count():
            make = partial(self._probes, seed, tolerance, like)
            key = seed, tolerance, None if like is None else like.name
            yield self._once(key, make) if seed < _KEPT_PAIRS else make()

    def saturated(self, dtype: np.dtype) -> list[Any]:
        """Runs in float64 in which the ops that saturate are off by their absolute floor."""
        return self._once(dtype.name, partial(self._saturated, dtype))

    def in_range(self, exact: Any) -> Any:
        """A result of `exact` or `ideal`, clipped to `narrow`: to overflow there is a fault, and no rounding."""
        if self.narrow is None or not isinstance(exact, np.ndarray) or exact.dtype.kind != "f":
            return exact
        largest = min(float(limits(self.narrow).max), float(limits(exact.dtype).max))
        return by_slices(lambda part: np.where(np.isfinite(part), np.clip(part, -largest, largest), part), exact)

    @cached_property
    def on_host(self) -> Program:
        return on_host(self.program)

    @cached_property
    def quantizes(self) -> bool:
        return quantizes(self.program.entry)

    def _once(self, key: Hashable, make: Callable[[], list[Any]]) -> list[Any]:
        if self.kept is None:
            return make()
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]

    def _saturated(self, dtype: np.dtype) -> list[Any]:
        if not any(info(node).saturates for node in self.program.entry.walk()):
            return []
        runs = []
        for rng in (None, np.random.default_rng(0)):
            evaluator, args = in_float64(self.on_host)
            runs.append(self.observe(replace(evaluator, executor=Saturated(evaluator.executor, rng, dtype)), args))
        return [run for run in runs if run is not None]

    def _probes(self, seed: int, tolerance: Tolerance, like: np.dtype | None) -> list[Any]:
        runs = (self._probe(Shaker((seed,), sign), tolerance, like) for sign in (1, -1))
        return [run for run in runs if run is not None]

    def _probe(self, shaker: Shaker, tolerance: Tolerance, like: np.dtype | None) -> Any:
        program = self.on_host
        args = [
            shaker.within(0, index).nudged(given) if value.name in self.loose else given
            for index, (value, given) in enumerate(zip(program.entry.inputs, arguments_of(program), strict=True))
        ]
        if like is None:
            evaluator = Evaluator(program, self.executor_for(program), record=False)
        else:
            evaluator, args = in_float64(derive(program, args=args))
        inner, narrow = evaluator.executor, tolerance.narrow if self.narrow is None else self.narrow
        if narrow is not None and like is None and not tolerance.is_own:
            inner, like = Narrowed(inner, narrow, shaker.within(0)), narrow
        if self.quantizes:
            inner = Requantized(inner, shaker.within(2), fusible(evaluator.program.entry))
        executor = Jittered(inner, shaker.within(1), tolerance, like)
        if not tolerance.is_own:
            return self.observe(replace(evaluator, executor=executor), args)
        ties = Ties(executor, {})  # The user has said how much rounding may add, so only what ties do is left to find.
        run = self.observe(replace(evaluator, executor=ties), args)
        following = Ties(evaluator.executor, ties.taken, follows=True)
        return run and self.observe(replace(evaluator, executor=following), arguments_of(program))


def in_float64(program: Program) -> tuple[Evaluator, list[Any]]:
    """An evaluator that computes in float64, and its arguments. Weights are widened op by op, and not kept."""
    dependencies = Dependencies(program.entry)
    args = arguments_of(program)
    given = {value.name: each for value, each in zip(program.entry.inputs, args, strict=True)} | dict(program.constants)
    memory = {name: id(storage.root(each) if isinstance(each, Tensor) else each) for name, each in given.items()}
    written = {memory[name] for name in given if dependencies.base(name) in dependencies.writers}
    state = [name for name in program.constants if memory[name] in written]  # Also what only overlaps a written one.
    values = [*args, *(program.constants[name] for name in state)]
    wide = _widened(values, keeps_layout=format_of(program).has_strides and not _ignores_layout(program, values))
    if state:
        program = replace(program, constants={**program.constants, **dict(zip(state, wide[len(args) :], strict=True))})
    executor = _Widening(reference_for(program, precise=True), reference_for(program))
    return Evaluator(program, executor, record=False), wide[: len(args)]


@dataclass
class _Widening:
    """Runs each op in float64, or where it cannot, in its declared types."""

    precise: Executor
    declared: Executor
    name: str = "The reference, in float64"

    @np.errstate(all="ignore")
    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if _picks_from_declared(node, operands):  # A table of embeddings is far larger than the rows that are taken.
            results, how = self.declared(node, operands, context)
            return list(map(to_float64, results)), how
        if node.role != "constant" and not info(node).tied_to_type:
            try:
                return self.precise(node, list(map(to_float64, operands)), context)
            except Exception:
                if node.writes:
                    raise
        narrow = [as_declared_type(x, value.type) for value, x in zip(node.inputs, operands, strict=True)]
        return self.declared(node, narrow, context)


def _picks_from_declared(node: Node, operands: Sequence[Any]) -> bool:
    """Whether it only copies elements out of a tensor that has not been widened, such as a weight."""
    if info(node).name != "gather" or node.aliases or node.writes or not operands:
        return False
    declared = getattr(node.inputs[0].type, "dtype", None)
    return isinstance(operands[0], Tensor) and operands[0].dtype.name == declared


def _ignores_layout(program: Program, values: Sequence[Any]) -> bool:
    """Whether it works element by element on values that do not overlap: then a row needs none of its buffer."""
    if not all(family_of(node) in _ELEMENTWISE and not node.is_view for node in program.nodes):
        return False
    tensors = [each for each in values if isinstance(each, Tensor)]
    is_few = len(tensors) <= _MOST_OPERANDS and all(isinstance(each, np.ndarray) for each in tensors)
    return is_few and not any(itertools.starmap(np.may_share_memory, itertools.combinations(tensors, 2)))


def _widened(values: Sequence[Any], keeps_layout: bool) -> list[Any]:
    """The values in float64. With `keeps_layout`, views stay views of one storage."""
    memories: dict[tuple[int, np.dtype], np.ndarray] = {}

    def widen(value: Any) -> Any:
        if not (keeps_layout and isinstance(value, Tensor) and is_inexact(value.dtype) and value.size):
            return to_float64(value)
        key, memory = (id(storage.root(value)), value.dtype), storage.storage(value)
        if key not in memories:
            with np.errstate(all="ignore"):
                memories[key] = to_float64(memory[: memory.size - memory.size % value.itemsize].view(value.dtype))
        wide = memories[key]
        return storage.view(wide.view(np.uint8), wide.dtype, value.shape, storage.strides(value), storage.offset(value))

    return list(map(widen, values))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value


@dataclass(frozen=True)
class Shaker:
    """Seeded small changes to floats. Opposite `sign`s make opposite ones, so that a tie falls each way once."""

    seed: tuple[int, ...]
    sign: int

    def within(self, *path: int) -> Shaker:
        return Shaker((*self.seed, *path), self.sign)

    def factors(self, shape: tuple[int, ...], rng: np.random.Generator | None = None) -> np.ndarray:
        """Numbers of either sign, between a half and one in size."""
        noise = (rng or np.random.default_rng(self.seed)).random(shape, np.float32) - np.float32(0.5)
        return (noise + np.copysign(np.float32(0.5), noise)) * np.float32(self.sign)

    def shaken(self, array: np.ndarray, amount: float, least: float = 0.0) -> np.ndarray:
        """Each finite element moved by between half of `amount` and all of it, relative to its size or to `least`."""
        rng, result = np.random.default_rng(self.seed), np.empty(array.size, array.dtype)
        with np.errstate(all="ignore"):
            for start, (part,) in slices(array):
                values = part.astype(np.float32) if is_narrow(part.dtype) else part
                noise = self.factors(part.shape, rng) * np.float32(amount)
                size = np.abs(values)
                # A mask holds the largest finite number, and means it.
                is_kept = (size == 0) | ~(size < float(limits(part.dtype).max) * (1 - 2 * amount))
                result[start : start + part.size] = np.where(is_kept, values, values + noise * np.maximum(size, least))
        return _laid_out_like(array, result.reshape(array.shape))

    def nudged(self, value: Any) -> Any:
        """The value as it may have been before it was rounded to its dtype."""
        if isinstance(value, tuple | list):
            return type(value)(self.within(index).nudged(item) for index, item in enumerate(value))
        if not _is_floats(value):
            return value
        amount = unit(value.dtype) * (2 if is_narrow(value.dtype) else 8)
        return self.shaken(value, amount, float(limits(value.dtype).tiny))


@dataclass
class Jittered:
    """Moves each result by up to twice its op's budget. A run in float64 may stand for one in the dtype `like`."""

    inner: Executor
    shaker: Shaker
    tolerance: Tolerance = field(default_factory=Tolerance)
    like: np.dtype | None = None
    name: str = "The reference, with rounding errors added"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        family, op, shaker = family_of(node), info(node), self.shaker.within(*context.path)
        if shaker.sign < 0 and not (node.writes or node.aliases or info(node).tied_to_type):
            operands = list(map(_flushed, operands))
        if (family == "divides" and not _divides_exactly(node, operands)) or op.solves or _may_cancel(node, operands):
            operands = [x if i in node.writes else shaker.within(i).nudged(x) for i, x in enumerate(operands)]
        results, how = self.inner(node, operands, context)
        if family in ("exact", "steps", "divides", "casts") or node.unstable:
            return results, how
        may_be_exact = family != "function" and not op.approximates
        shaken = list(results)
        for index, result in enumerate(results):
            if _is_floats(result) and not (may_be_exact and is_short(result)):
                adds_up = family in ("product", "sum", "norm", "other") and op.name not in _SOFTMAXES
                least = typical(result) if adds_up else 0
                dtype = result.dtype if self.like is None else max(self.like, result.dtype, key=unit)
                amount = 2 * budget_of(node, operands, result, dtype).relative * coarseness(dtype, self.tolerance)
                floor = floor_of(node, operands, dtype) if op.cancels else 0
                moved = shaker.within(index).shaken(result, min(amount, 0.5), floor / amount or least)
                if floor and shaker.sign < 0:  # It may cancel altogether.
                    moved[np.abs(result) < floor] = 0
                if node.writes and result.flags.writeable:
                    result[...] = moved
                else:
                    shaken[index] = moved
        return shaken, how


@dataclass
class Requantized:
    """Rounds to the other neighbour where a kernel on integers may: near a tie. `fused` is what `fusible` gives."""

    inner: Executor
    shaker: Shaker
    fused: Mapping[Node, bool]
    name: str = "The reference, with the rounding of integer kernels"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results, how = self.inner(node, operands, context)
        form, shaker, moved = form_of(node), self.shaker.within(*context.path), list(operands)
        if rounds_operand(node) and operands[0].size:
            moved[0] = operands[0] + half_step(node, operands[0]) * shaker.factors(operands[0].shape)
            return self.inner(node, moved, context)
        if not (form and form.result and is_integer(results[0].dtype)):
            return results, how
        scale = argument(node, place := form.result.scale, operands)
        if isinstance(place, tuple):
            return self._typed(node, operands, context) if computes_on_grid(node) else (results, how)
        if node in self.fused and _is_floats(operands[0]):
            # An integer softmax cuts 1 into a whole number of steps, and so is off by up to one of them there.
            slack = (SLACK + 2 * np.abs(operands[0]) * self.fused[node]) * float(np.min(scale))
            moved[0] = (operands[0] + slack * shaker.factors(operands[0].shape)).astype(operands[0].dtype)
        elif form.name != "quantize" and isinstance(place, int) and not _divides_exactly(node, operands):
            moved[place] = shaker.shaken(scale, SCALE_SLACK)
        else:
            return results, how
        return self.inner(node, moved, context)

    def _typed(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        """For an op whose result's type has the scale."""
        (value,), noise = node.outputs, self.shaker.within(*context.path).factors
        (real,), how = self.inner(replace(node, outputs=(expressed_value(value),)), operands, context)
        return [quantize(real + np.float32(typed_slack(node)) * noise(real.shape), value.type)], how


@dataclass
class Ties:
    """Notes the results that jump with their operands, in `taken`; or with `follows`, gives those that were noted.

    A clean run that follows a jittered one then differs from the reference only through ties.
    """

    inner: Executor
    taken: dict[tuple[int, ...], Any]
    follows: bool = False
    name: str = "The reference, with ties decided otherwise"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results, how = self.inner(node, operands, context)
        given = list(results)
        for index, result in enumerate(results if any(map(_is_floats, operands)) else ()):
            key = (*context.path, -1, index, context.device)
            if not isinstance(result, np.ndarray) or (
                _is_floats(result) and family_of(node) not in ("steps", "divides")
            ):
                continue
            if not self.follows:
                self.taken[key] = result.copy("K")
            elif node.writes and result.flags.writeable and key in self.taken:
                result[...] = self.taken[key]
            else:
                given[index] = self.taken.get(key, result)
        return given, how


@dataclass
class Saturated:
    """Moves each result of an op that saturates by its absolute floor: all upwards, or with `rng` each either way."""

    inner: Executor
    rng: np.random.Generator | None
    undeclared: np.dtype  # What a result is taken to be whose type the program does not give.
    name: str = "The reference, in float64 and with absolute errors added"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results, how = self.inner(node, operands, context)
        moved = list(results)
        for index, (value, result) in enumerate(zip(node.outputs, results, strict=True)):
            if not _is_floats(result):
                continue
            declared = getattr(value.type, "dtype", None)
            dtype = dtype_named(declared) if declared else self.undeclared
            if floor := floor_of(node, operands, dtype):
                moved[index] = result if node.writes else result.copy("K")
                moved[index] += floor if self.rng is None else self.rng.choice([-floor, floor], result.shape)
        return moved, how


@dataclass
class Narrowed:
    """Rounds the operands of each op to `dtype`, as far as they are in its range. Overflow is no rounding.

    With a `shaker` it moves them at random instead, as do the steps of an op that a converter has taken apart.
    """

    inner: Executor
    dtype: np.dtype
    shaker: Shaker | None = None
    name: str = "The reference, in narrower floats"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if family_of(node) != "exact":
            shaker = self.shaker and self.shaker.within(*context.path)
            operands = [
                each if index in node.writes else self._rounded(each, shaker and shaker.within(index))
                for index, each in enumerate(operands)
            ]
        return self.inner(node, operands, context)

    def _rounded(self, value: Any, shaker: Shaker | None) -> Any:
        if not isinstance(value, np.ndarray) or not is_float(value.dtype) or unit(value.dtype) >= unit(self.dtype):
            return value
        with np.errstate(all="ignore"):
            fits = np.abs(value) <= float(limits(self.dtype).max)
            if shaker is None:
                return np.where(fits, value.astype(self.dtype).astype(value.dtype), value)
            if not np.any(value * 16 != np.rint(value * 16), where=fits):  # An exponent or a mask is exact.
                return value
            return np.where(fits, shaker.shaken(value, 1.5 * unit(self.dtype)), value)


@dataclass
class Redrawn:
    """Draws other random numbers, which executors seed by an op's place. Draw 0 gives zeros, the likeliest to harm."""

    inner: Executor
    draw: int
    length: int  # Of the entry function.
    name: str = "The reference, on other random numbers"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.unstable != "random":
            return self.inner(node, operands, context)
        path = (context.path[0] + max(self.draw - 1, 0) * self.length, *context.path[1:])
        results, how = self.inner(node, operands, replace(context, path=path))
        if self.draw or node.writes:
            return results, how
        return [np.zeros_like(each) if isinstance(each, np.ndarray) else each for each in results], how


def _laid_out_like(model: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` with the strides of `model` in the same order, on which a later `view` may rely."""
    if model.flags.c_contiguous:
        return values
    result = np.empty_like(model)
    result[...] = values
    return result


def is_short(array: np.ndarray) -> bool:
    """Whether the last third of every element's bits is zero, as with counters: then nothing was rounded."""
    if array.dtype.kind == "c":
        return is_short(array.real) and is_short(array.imag)
    bits, last = array.view(f"u{array.dtype.itemsize}"), (1 << (limits(array.dtype).nmant + 1) // 3) - 1
    return not any((part & last).any() for _, (part,) in slices(bits)) and array.dtype.itemsize > 1


def _is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_inexact(value.dtype) and bool(value.size)


def _flushed(value: Any) -> Any:
    """The value with subnormal numbers as zeros, as some hardware reads them in types whose range is long."""
    if not _is_floats(value) or value.dtype.kind == "c" or (smallest := float(limits(value.dtype).tiny)) > 1e-30:
        return value
    is_subnormal = by_slices(lambda part: (np.abs(part) < smallest) & (part != 0), value)
    return np.where(is_subnormal, 0, value).astype(value.dtype) if is_subnormal.any() else value


def _may_cancel(node: Node, operands: Sequence[Any]) -> bool:
    """Whether it adds up terms whose sum may be far smaller than its rounding errors, which go by the terms.

    For a product, the reference's own error tells how large those are, unless there is no wider type to tell it by.
    """
    family, floats = family_of(node), [each for each in operands if _is_floats(each)]
    if family not in ("sum", "product", "norm") or any(is_narrow(each.dtype) for each in floats):
        return False
    is_widest = any(each.dtype.name in ("float64", "complex128") for each in floats)
    return (family == "sum" or is_widest) and not all(map(is_short, floats))


def _divides_exactly(node: Node, operands: Sequence[Any]) -> bool:
    """Whether it divides by a power of two. Then a tie is a true one, which its rounding mode decides."""
    divisor = operands[1] if len(operands) > 1 else node.attrs.get("other", node.attrs.get("scale"))
    if not isinstance(divisor, np.ndarray | int | float) or np.iscomplexobj(divisor):
        return False
    return bool((np.abs(np.frexp(np.asarray(divisor).astype(np.float64))[0]) == 0.5).all())
