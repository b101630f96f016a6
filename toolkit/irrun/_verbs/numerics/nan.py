"""`find_nan`: where a NaN, an infinity or an overflow starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._dialects.dispatch import refuse_other_dialects
from ..._engine.evaluator import Evaluator, Executor
from ..._engine.executors import engine_for
from ..._engine.load import load
from ..._engine.trace import Trace, warn_of_stand_ins
from ..._graph.checks import is_check
from ..._graph.model import Node
from ..._graph.program import Program, arguments_of, with_fixed_arguments
from ..._support.errors import IrrunError, RunError
from . import ops
from .display import as_html, source_of
from .events import Event, origins
from .lowering import HALVES, precision, widened
from .tracker import Tracker
from .watcher import spelled

if TYPE_CHECKING:
    import pandas as pd


_COLUMNS = ["name", "op", "kind", "cause", "reaches_output", "count", "index", "value", "operands", "dtype"]
_COLUMNS += ["within", "becomes_nan", "ends_at", "module", "source"]
_NOUNS = {"nan": "NaN", "inf": "an infinity", "overflow": "an overflow"}


class NanFinding:
    """Where a NaN, an infinity or an overflow starts. It is true if there is such a place, and `ok` if there is none.

    The attributes describe the first origin that reaches an output, or failing that the first that may do harm.
    `node` is None if that is an input or a weight. `table` has a row for each origin, in the order of the run.
    """

    def __init__(self, program: Program, events: Sequence[Event], run: str, notes: Sequence[str]) -> None:
        self.program, self.inputs_generated, self.notes = program, program.inputs_generated, list(notes)
        self._origins, self._run = origins(events), run
        self._first = first = max((event for event, _ in self._origins), key=lambda each: each.harm, default=None)
        self.ok = first is None
        self.node = first.node if first else None
        self.name = first.name if first else None
        self.kind = first.kind if first else None
        self.cause = first.cause if first else None
        self.index = first.index if first else None
        self.value = first.value if first else None
        self.operands = first.operands if first else ()
        self.within = spelled(first.within) if first else ""
        self.source = source_of(self.node)
        self.reaches_output = first.reaches if first else False

    @property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame([_row(event, count) for event, count in self._origins], columns=_COLUMNS)

    @property
    def summary(self) -> str:
        head = f"{self._run}{', on generated inputs' * self.inputs_generated}"
        if self._first is None:
            return " ".join([f"{head}: no op makes a NaN, an infinity or an overflow.", *self.notes])
        sentences = [f"{head}: {_made(self._first)}", _fate(self._first)]
        if (earliest := self._origins[0][0]) is not self._first:
            sentences += [f"Earlier, {_made(earliest)}", _fate(earliest)]
        if len(self._origins) > 1:
            sentences.append(f"The table lists all {len(self._origins)} origins.")
        return " ".join([*sentences, *self.notes])

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the origin, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def __bool__(self) -> bool:
        return not self.ok

    def __repr__(self) -> str:
        return f"<NanFinding. {self.summary}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary, self.table)


def _row(event: Event, count: int) -> dict[str, Any]:
    return {
        **{key: getattr(event, key) for key in ("name", "op", "kind", "cause", "index", "value", "operands", "dtype")},
        "reaches_output": event.reaches,
        "count": count,
        "within": spelled(event.within),
        "becomes_nan": event.becomes_nan.name if event.becomes_nan else "",
        "ends_at": event.end.name if event.end and not event.reaches else "",
        "module": event.node.origin.module if event.node else "",
        "source": source_of(event.node),
    }


def _made(event: Event) -> str:
    who = f"{event.node.describe()} makes {_NOUNS[event.kind]}" if event.node else f"{event.op} {event.name}"
    within = f", in {spelled(event.within)}" if event.within else ""
    operands = f", from {' and '.join(f'{each:.6g}' for each in event.operands)}" if event.operands else ""
    element = f"Element {list(event.index)}" if event.index else "The value"
    return f"{who}{within}: {event.cause}. {element} is {event.value:.6g}{operands}."


def _fate(event: Event) -> str:
    turn = event.becomes_nan
    becomes = f"It becomes NaN at {turn.name} ({turn.cause}). " if turn else ""
    if event.reaches is None:
        return "Wrong integers are not followed to the outputs."
    if event.reaches:
        return f"{becomes}It reaches an output."
    if event.end is None:
        return f"{becomes}It reaches no output."
    end = f"{event.end.name} ({event.end.op})"
    if event.absorbed:
        return f"{becomes}It reaches no output, but {end} computes finite numbers from it, which may be wrong."
    return f"{becomes}It reaches no output: {end} leaves it out."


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
