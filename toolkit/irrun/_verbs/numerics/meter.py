"""Two runs in step, one as declared and one at low precision, and each op alone beside them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._engine.columns import identify
from ..._engine.evaluator import Evaluator, Executor, Path, Step
from ..._graph import storage
from ..._graph.model import Node
from ..._graph.program import Program
from ..._graph.roles import is_plumbing
from ..._graph.types import finfo, is_inexact
from ..._judge.metrics import sum_of_squares
from ..._support.errors import IrrunError, RunError, summarize
from . import ops
from .lowering import Lowered, data_operands, exceeds, rounded, rounds_results
from .masks import Masks
from .watcher import Call, Watcher, made_by

_INNER_BYTES = 256 << 20  # Of the low run's values inside one call or loop. Later ones get no accumulated error.
_LARGE = 1 << 20
INHERITED = "an operand has already overflowed"


class Error(NamedTuple):
    """`size` is relative to the whole tensor, and infinite if any element is newly not finite."""

    size: float = 0.0
    overflows: int = 0
    nans: int = 0
    underflows: int = 0


def measure(
    low: Sequence[np.ndarray],
    full: Sequence[np.ndarray],
    dtype: np.dtype,
    masks: Masks,
    excused: Sequence[np.ndarray] | None = None,
) -> Error:
    """The worst of the float results. An op that has none is judged by the share of its elements that change."""
    if [each.shape for each in low] != [each.shape for each in full]:
        return Error(math.inf)
    pairs = [(ours, theirs) for ours, theirs in zip(low, full, strict=True) if is_inexact(theirs.dtype)]
    if not pairs:
        return Error(max((float(np.mean(a != b)) for a, b in zip(low, full, strict=True) if a.size), default=0.0))
    errors = [_of_floats(*pair, dtype, masks, excused[i] if excused else None) for i, pair in enumerate(pairs)]
    sizes, *counts = zip(*errors, strict=True)
    return Error(max(sizes), *map(sum, counts))


def _of_floats(low: np.ndarray, full: np.ndarray, dtype: np.dtype, masks: Masks, excused: np.ndarray | None) -> Error:
    masked = masks.of(full)
    counted = np.isfinite(full) & ~masked
    if excused is not None:
        counted = counted & ~excused
    nans = int(np.count_nonzero(np.isnan(low) & (counted | masked)))
    wide = np.complex128 if full.dtype.kind == "c" else np.float64
    chosen = ... if counted.all() else counted
    ours, theirs = (each[chosen].astype(wide, order="C").reshape(-1) for each in (low, full))
    overflows = int(np.count_nonzero(np.isinf(ours)))
    lost = np.abs(theirs[ours == 0])
    underflows = int(np.count_nonzero((lost > 0) & (lost < float(finfo(dtype).smallest_subnormal))))
    if nans or overflows:
        return Error(math.inf, overflows, nans, underflows)
    distance = _norm(ours - theirs)
    return Error(distance and distance / (_norm(theirs) or distance), 0, 0, underflows)


def _norm(flat: np.ndarray) -> float:
    return math.sqrt(sum_of_squares(flat.view(np.float64)))


def run_in_step(
    program: Program, inputs: Sequence[Any], meter: Meter, notes: list[str]
) -> tuple[list[Any], list[float]]:
    """Have `meter` measure every op. Gives the outputs as declared, and the drift of each."""
    for array in ops.floats([inputs, [program.constants[value.name] for value in program.entry.captures]]):
        meter.given(array)
    full = Evaluator(program, meter, record=False)
    low = Evaluator(program, Lowered(meter.engine, meter.dtype), meter.keep)
    full_steps = full.steps(inputs)
    for _ in _until_it_fails(low.steps(inputs), meter, notes):
        next(full_steps)
    meter.forget()
    for _ in full_steps:
        pass
    with np.errstate(all="ignore"):
        drifts = [meter.drift([ours], [theirs]) for ours, theirs in zip(low.outputs, full.outputs, strict=False)]
    return full.outputs, drifts or [math.nan] * len(full.outputs)


def _until_it_fails(steps: Iterator[Step], meter: Meter, notes: list[str]) -> Iterator[None]:
    try:
        for step in steps:
            meter.keep(step)
            yield
            meter.forget()
    except RunError as error:
        notes.append(f"The run at low precision stopped early: {' '.join(str(error).split())}")


@dataclass
class Row:
    """The worst of an op's executions."""

    identity: dict[str, Any]
    error: Error
    note: str
    accumulated: float = math.nan

    def as_dict(self) -> dict[str, Any]:
        counts = {key: getattr(self.error, key) for key in ("overflows", "nans", "underflows")}
        return {**self.identity, "error": self.error.size, "accumulated": self.accumulated, **counts, "note": self.note}


class Meter(Watcher):
    """Runs the program as declared, and measures each op against the low run, which is one step ahead."""

    def __init__(self, engine: Executor, dtype: np.dtype) -> None:
        super().__init__(engine)
        self.rows: dict[Node, Row] = {}
        self.dtype, self.masks = dtype, Masks()
        self._low: dict[Path, tuple[Node, Sequence[Any]]] = {}
        self._bytes = 0
        self._given: dict[int, np.ndarray] = {}  # The storages of inputs and weights that are beyond the range.

    def given(self, array: np.ndarray) -> None:
        self.masks.learn_from(array)
        if exceeds(array, self.dtype):
            self._given[id(storage.root(array))] = array

    def keep(self, step: Step) -> None:
        if len(step.path) == 1 or self._bytes < _INNER_BYTES:
            self._low[step.path] = step.node, step.outputs
            self._bytes += sum(each.nbytes + 1000 for each in ops.arrays(step.outputs))

    def forget(self) -> None:
        self._low, self._bytes = {}, 0

    def drift(self, low: Sequence[Any], full: Sequence[Any], is_rounded: bool = False) -> float:
        return measure(
            ops.arrays(low if is_rounded else self._rounded(low)), ops.arrays(full), self.dtype, self.masks
        ).size

    def look(self, call: Call, operands: Sequence[Any], results: Sequence[Any]) -> None:
        node, made = call.node, made_by(call.node, operands, results)
        if node.role == "constant":
            for array in ops.floats(results):
                self.given(array)
        if is_plumbing(node) or not made:
            return
        self.masks.learn_at(node, call.operands, made[0])
        error, note = self._alone(call, made)
        row = self.rows.setdefault(node, Row(identify(node, made), error, note))
        if error > row.error:
            row.error, row.note = error, note
        twin, low = self._low.get(call.context.path, (None, ()))
        if twin is node and not self._is_weight(call, made):
            drift = self.drift(low, results, is_rounded=rounds_results(node, call.operands))
            row.accumulated = float(np.fmax(row.accumulated, drift))

    def _is_weight(self, call: Call, made: Sequence[np.ndarray]) -> bool:
        """A view of a large one is the same memory in both runs, and measuring it would copy it several times."""
        low = ops.arrays(self._low[call.context.path][1])
        return any(
            each.size > _LARGE and np.may_share_memory(each, twin) for each, twin in zip(made, low, strict=False)
        )

    def _alone(self, call: Call, full: list[np.ndarray]) -> tuple[Error, str]:
        node, tensors, dtype = call.node, ops.floats(call.operands), self.dtype
        moves = ops.moves_data(node, call.operands)
        if not tensors and not ops.floats(full):
            return Error(), ""
        if moves and not node.writes and {*map(_root, full)} <= {*map(_root, tensors)}:
            return Error(), ""
        spoiled = [self._overflowed(each) for each in tensors]
        inherits = any(each is not None for each in spoiled)
        note = INHERITED * inherits
        if moves:
            fits = inherits or not any(exceeds(each, dtype) for each in full)
            error = Error() if fits else measure(self._rounded(full), full, dtype, self.masks)
            return (error, self._describe(error, tensors)) if error.overflows else (Error(), note)
        # What an earlier op could not hold stays exact here, for that error is the earlier op's.
        count = len(ops.floats(call.operands[: data_operands(node, call.operands)]))
        read = [*self._rounded(tensors[:count]), *tensors[count:]]
        read = [a if at is None else np.where(at, b, a) for a, b, at in zip(read, tensors, spoiled, strict=True)]
        try:
            low = self._rounded(call.on(read))
        except Exception as failure:
            reason = str(failure) if isinstance(failure, IrrunError) else summarize(failure)
            return Error(math.inf), f"fails on rounded operands: {reason}"
        excused = None
        if inherits:
            hidden = [np.zeros((), bool) if at is None else at for at in spoiled]
            alone = self._rounded(call.without(hidden, ops.floats(low)))
            excused = [~np.isfinite(a) & np.isfinite(b) for a, b in zip(ops.floats(low), alone, strict=True)]
        error = measure(low, full, dtype, self.masks, excused)
        if error.size and not ops.floats(full):
            return error, "the error is the share of elements that change"
        return error, "; ".join(filter(None, (self._describe(error, tensors), note)))

    def _overflowed(self, array: np.ndarray) -> np.ndarray | None:
        """The elements that the op which made `array` could not hold. Inputs and weights have no such op."""
        if _root(array) in self._given or not exceeds(array, self.dtype):
            return None
        where = np.isinf(rounded(array, self.dtype)) & np.isfinite(array) & ~self.masks.of(array)
        return where if where.any() else None

    def _describe(self, error: Error, operands: Sequence[np.ndarray]) -> str:
        counts = {"overflow": error.overflows, "become NaN": error.nans, "underflow to zero": error.underflows}
        parts = [f"{count:,} element(s) {what}" for what, count in counts.items() if count]
        if error.size == math.inf:
            if any(_root(each) in self._given and np.isinf(rounded(each, self.dtype)).any() for each in operands):
                parts.append("an input or weight does not fit")
            elif any(((rounded(each, self.dtype) == 0) & (each != 0)).any() for each in operands):
                parts.append("part of an operand underflows to zero")
        return "; ".join(parts)

    def _rounded(self, values: Sequence[Any]) -> list[Any]:
        return ops.mapped(lambda array: rounded(array, self.dtype), list(values))


def _root(array: np.ndarray) -> int:
    return id(storage.root(array))
