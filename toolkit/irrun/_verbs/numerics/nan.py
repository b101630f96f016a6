"""`find_nan`: where a NaN, an infinity or an overflow starts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._dialects.dispatch import refuse_other_dialects
from ..._engine.evaluator import Evaluator
from ..._engine.executors import engine_for
from ..._engine.load import follow
from ..._engine.trace import Trace, warn_of_stand_ins
from ..._formats.reading import needs_export
from ..._graph.analysis import Dependencies
from ..._graph.checks import is_check
from ..._graph.program import Program, arguments_of, derive, with_fixed_arguments
from ..._graph.roles import with_inner
from ..._support.errors import IrrunError, RunError
from . import ops
from .events import origins
from .finding import NanFinding
from .lowering import HALVES, precision, widened
from .tracker import Tracker


def find_nan(
    source: Any,
    args: Any = None,
    *,
    inputs: Sequence[Any] | None = None,
    backward: bool | None = None,
    backend: Any = None,
    dtype: Any = None,
    **options: Any,
) -> NanFinding:
    """Find the op that first makes a NaN, an infinity or an overflow. A `-inf` mask is none of these.

    `source` may also be a `Trace`. `inputs` is a list of several `args`: successive calls, with state carried along.
    The backward pass is followed too, unless `backward=False`, if gradients are enabled and the module is in training
    mode or an input requires one. With `dtype`, every float op runs at that precision. With `backend`, the values are
    that backend's, and not the engine's. `options` are those of `load`.
    """
    if backend is not None and dtype is not None:
        raise IrrunError("dtype= is for irrun's engine. To run a backend at that precision, convert the model first.")
    if not isinstance(backward, bool | None):
        raise IrrunError(f"backward= is True, False or None, not {backward!r}.")
    if inputs is not None:
        from ..._compilers.own.workload import check_inputs  # With it come all the compilers.

        check_inputs(args, inputs)
    chosen = None if dtype is None else precision(dtype, (*HALVES, "float32"))
    if isinstance(source, Trace) and (source := source.program) is None:
        raise IrrunError("A trace from a file has no program to run. Its to_frame() counts the NaNs of each op.")
    given, look = [args] if inputs is None else inputs, partial(_look, backend=backend, dtype=chosen)
    has_example = given[0] is not None or options.get("kwargs") or not hasattr(source, "graph")
    if has_example and needs_export(source, given[0], options.get("kwargs")):
        return _in_code(source, given, backward, backend, look, options)
    return _in_graph(source, given, look, {**options, "backward": bool(backward)})


Look = Callable[[Program], tuple[NanFinding, Mapping[str, Any]]]


def _in_code(
    source: Any, given: Sequence[Any], backward: bool | None, backend: Any, look: Look, options: Mapping[str, Any]
) -> NanFinding:
    """A forward pass that is wrong by itself is reported in the ops of its export, which are nearer to the source."""
    from ..._formats.aten.recording import NoGradient
    from .calls import Calls

    calls = Calls(source, given, **options)
    if backward:
        return look(calls.recorded(backward=True))[0]
    found, _ = look(follow(source, given[0], **options) if len(given) == 1 else calls.recorded(backward=False))
    if backward is False or not calls.trains or not _has_backward(backend, found.program):
        return found
    if found.reaches_output and found.call <= 1:
        return found
    try:
        joint, _ = look(calls.recorded(backward=True))
    except NoGradient:
        return found
    except IrrunError as error:
        found.notes.append(f"The backward pass could not be followed: {' '.join(str(error).split())}")
        return found
    if joint.reaches_output or found.ok:
        return joint
    found.notes.append("Nothing of the kind reaches a gradient.")
    return found


def _in_graph(source: Any, given: Sequence[Any], look: Look, options: Mapping[str, Any]) -> NanFinding:
    """Call by call, until something reaches an output. Each call starts from the buffers that the last one left."""
    findings: list[NanFinding] = []
    state: Mapping[str, Any] = {}
    for index, args in enumerate(given):
        try:
            program = follow(source, args, **options)
        except IrrunError as error:
            raise IrrunError(f"inputs[{index}]: {error}") if len(given) > 1 else error from None
        found, state = look(derive(program, constants={**program.constants, **state}) if state else program)
        if len(given) > 1 and found:
            found.call = index + 1
        findings.append(found)
        if found.reaches_output:
            return found
    return next((each for each in findings if each), findings[-1])


def _has_backward(backend: Any, program: Program) -> bool:
    if backend is None:
        return True
    from ..._compilers.backend import compiler_of
    from ..._compilers.registry import resolve

    return compiler_of(resolve(backend, program)).trains


def _look(original: Program, backend: Any, dtype: np.dtype | None) -> tuple[NanFinding, Mapping[str, Any]]:
    """What one run of a program shows, and what it leaves in the constants that it writes."""
    refuse_other_dialects(original)
    engine = engine_for(original)
    warn_of_stand_ins(original, stacklevel=5)
    if backend is None:
        program, originals = (original, {}) if dtype is None else widened(original)
        tracker = Tracker(engine, dtype)
        run = _follow(program, tracker)
        where = "On irrun's engine" + ("" if dtype is None else f" in {dtype.name}")
    else:
        from ..._compilers.registry import resolve
        from ..._compilers.session import Session
        from .shown import BackendTracker

        program = with_fixed_arguments(original)
        with Session(resolve(backend, program), program) as session:
            tracker = BackendTracker(engine, program, session)
            run = _follow(tracker.program, tracker)
            if not any(event.reaches for event, _ in origins(tracker.events)):
                tracker.check_untouched(run.outputs)
        originals, where = tracker.originals, f"On {session.backend.name}"
    for event in tracker.events:
        if event.node and event.node in originals:
            event.node = originals[event.node]
            event.name = event.node.name
    state = {name: each.astype(original.constants[name].dtype, copy=False) for name, each in run.state.items()}
    return NanFinding(original, tracker.events, where, run.notes), state


class _Run(NamedTuple):
    outputs: list[Any]
    state: dict[str, Any]  # The constants that it writes, as it leaves them.
    notes: list[str]


def _follow(program: Program, tracker: Tracker) -> _Run:
    """Run the program and mark the events that reach its outputs, or the inputs and buffers that it writes."""
    entry, flow = program.entry, Dependencies(program.entry)
    with np.errstate(all="ignore"):
        inputs = zip(entry.inputs, arguments_of(program), strict=True)
        args = [tracker.given(content, value.name, "input") for value, content in inputs]
        weights = {
            each.name: tracker.given(program.constants[each.name], each.name, "weight") for each in entry.captures
        }
    buffers = [value for value in entry.captures if flow.base(value.name) in flow.writers]
    whole = replace(entry, outputs=(*entry.outputs, *buffers)) if buffers else entry
    evaluator = Evaluator(replace(program, entry=whole, constants=weights), tracker, record=False)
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
    results, finals = evaluator.outputs[: len(entry.outputs)], evaluator.outputs[len(entry.outputs) :]
    written = [now for was, now in zip(args, evaluator.final_inputs, strict=False) if now is not was]
    outputs = ops.floats([results, seen, written])
    with np.errstate(all="ignore"):
        for event in tracker.labels.within(outputs):
            event.reaches = True
        for event in tracker.labels.within(ops.floats(finals)):
            event.reaches = event.reaches or event.node is not None  # A buffer may start from infinities.
        for event in tracker.labels.within(ops.floats(_forward_results(flow, results))):
            event.reaches_forward = True
        if not origins(tracker.events) and any(np.isinf(each).any() for each in outputs):
            notes.append("An output holds infinities that the program writes itself, as a mask's are.")
    return _Run(results, {value.name: each for value, each in zip(buffers, finals, strict=False)}, notes)


def _forward_results(flow: Dependencies, results: Sequence[Any]) -> list[Any]:
    """Those of the function's results that no backward op leads to."""
    nodes = enumerate(flow.function.nodes)
    after = flow.tainted_from(positions=(at for at, node in nodes if any(x.origin.backward for x in with_inner(node))))
    return [
        each for value, each in zip(flow.function.outputs, results, strict=False) if flow.base(value.name) not in after
    ]
