"""`find_nan`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.dialects import refuse_other_dialects
from .._engine.evaluator import Evaluator
from .._engine.executors import engine_for
from .._engine.trace import Trace, warn_of_stand_ins
from .._errors import IrrunError, RunError
from .._formats.inputs import arguments_of
from .._formats.load import load
from .._graph.checks import is_check
from .._graph.program import Program
from . import ops
from .events import origins
from .lowering import HALVES, precision, widened
from .nan_result import NanFinding
from .tracker import Tracker


def find_nan(source: Any, args: Any = None, *, backend: Any = None, dtype: Any = None, **options: Any) -> NanFinding:
    """Find the op that first makes a NaN, an infinity or an overflow. A `-inf` mask is none of these.

    `source` may also be a `Trace`. With `dtype`, every float op runs at that precision. With `backend`, the values are
    that backend's, and not the engine's. `options` are those of `load`.
    """
    if backend is not None and dtype is not None:
        raise IrrunError("dtype= is for irrun's engine. To run a backend at that precision, convert the model first.")
    chosen = None if dtype is None else precision(dtype, (*HALVES, "float32"))
    original = load(source.program if isinstance(source, Trace) else source, args, **options)
    refuse_other_dialects(original)
    engine = engine_for(original)
    warn_of_stand_ins(original)
    program, originals = (original, {}) if chosen is None else widened(original)
    tracker = Tracker(engine, chosen)
    run = "On irrun's engine" + ("" if chosen is None else f" in {chosen.name}")
    notes = _follow(program, tracker)
    return NanFinding(original, tracker.events, originals, run, notes)


def _follow(program: Program, tracker: Tracker) -> list[str]:
    """Run the program and mark the events that reach its outputs. The result is what else the user should know."""
    entry = program.entry
    with np.errstate(all="ignore"):
        inputs = zip(entry.inputs, arguments_of(program), strict=True)
        args = [tracker.given(content, value.name, "input") for value, content in inputs]
        weights = {
            each.name: tracker.given(program.constants[each.name], each.name, "weight") for each in entry.captures
        }
    evaluator = Evaluator(replace(program, constants=weights), tracker, record=False)
    seen, notes = [], []
    try:
        for step in evaluator.steps(args):
            if is_check(step.node):  # A program that tests itself has no other outputs.
                seen.append(step.inputs[:1])
    except RunError as error:
        if not origins(tracker.events):
            raise
        stopped = evaluator.unfinished
        seen.append(stopped.inputs if stopped else ())
        notes.append(
            f"The run stopped early, so the operands there count as its outputs: {' '.join(str(error).split())}"
        )
    written = [now for was, now in zip(args, evaluator.final_inputs, strict=False) if now is not was]
    outputs = ops.floats([evaluator.outputs, seen, written])
    with np.errstate(all="ignore"):
        for event in tracker.labels.within(outputs):
            event.reaches = True
        if not origins(tracker.events) and any(np.isinf(each).any() for each in outputs):
            notes.append("An output holds infinities that the program writes itself, as a mask's are.")
    return notes
