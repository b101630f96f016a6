"""`find_nan`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._engine.dialects import refuse_other_dialects
from ..._engine.evaluator import Evaluator, Executor
from ..._engine.executors import engine_for
from ..._engine.trace import Trace, warn_of_stand_ins
from ..._formats.load import load
from ..._graph.checks import is_check
from ..._graph.model import Node
from ..._graph.program import Program, arguments_of, with_fixed_arguments
from ..._support.errors import IrrunError, RunError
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
    if isinstance(source, Trace) and (source := source.program) is None:
        raise IrrunError("A trace from a file has no program to run. Its to_frame() counts the NaNs of each op.")
    original = load(source, args, **options)
    refuse_other_dialects(original)
    engine = engine_for(original)
    warn_of_stand_ins(original)
    if backend is None:
        program, originals = (original, {}) if chosen is None else widened(original)
        tracker = Tracker(engine, chosen)
        _, notes = _follow(program, tracker)
        run = "On irrun's engine" + ("" if chosen is None else f" in {chosen.name}")
        return _finding(original, tracker, originals, run, notes)
    return _on_backend(original, engine, backend)


def _on_backend(original: Program, engine: Executor, backend: Any) -> NanFinding:
    from ..._compilers.registry import resolve
    from ..._compilers.session import Session
    from .shown import BackendTracker

    program = with_fixed_arguments(original)
    with Session(resolve(backend, program), program) as session:
        tracker = BackendTracker(engine, program, session)
        outputs, notes = _follow(tracker.program, tracker)
        if not any(event.reaches for event, _ in origins(tracker.events)):
            tracker.check_untouched(outputs)
    return _finding(original, tracker, tracker.originals, f"On {session.backend.name}", notes)


def _finding(
    program: Program, tracker: Tracker, originals: Mapping[Node, Node], run: str, notes: list[str]
) -> NanFinding:
    for event in tracker.events:
        if event.node and event.node in originals:
            event.node = originals[event.node]
            event.name = event.node.name
    return NanFinding(program, tracker.events, run, notes)


def _follow(program: Program, tracker: Tracker) -> tuple[list[Any], list[str]]:
    """Run the program and mark the events that reach its outputs. Gives those, and what else the user should know."""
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
    return evaluator.outputs, notes
