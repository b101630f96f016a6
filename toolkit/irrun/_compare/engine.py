"""The engine against the reference, op by op."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator, Path, Step
from .._engine.executors import engine_for, reference_for
from .._engine.trace import identify
from .._engine.witness import to_float64
from .._errors import RunError
from .._formats.inputs import arguments_of
from .._graph.analysis import Dependencies
from .._graph.program import Program
from .judge import Difference, Tolerance, judge, largest_error


def rows(program: Program, tolerance: Tolerance) -> Iterator[dict[str, Any]]:
    """Each op is judged on the reference's inputs, so that it answers only for the error that it adds itself."""
    args = arguments_of(program)
    handed_over: dict[Path, dict[str, Any]] = {}
    engine = Evaluator(program, engine_for(program), overrides=handed_over)
    own_run: Iterator[Step] = engine.steps(args)
    dependencies = Dependencies(program.entry)
    spoiled: set[str] = set()

    for expected in Evaluator(program, reference_for(program), record=False).steps(args):
        node = expected.node
        if node.unstable:  # Both runs go on from the same random numbers.
            handed_over[expected.path] = {v.name: out for v, out in zip(node.outputs, expected.outputs, strict=True)}
        try:
            isolated = engine.rerun(expected)
            difference = _difference(program, isolated, expected, tolerance.given(expected.inputs))
            note = str(difference or "")
        except RunError as error:
            isolated, difference, note = None, None, str(error).splitlines()[-1]
        try:
            accumulated = next(own_run, None)
        except RunError:
            accumulated = None
        inherits = any(dependencies.base(value.name) in spoiled for value in node.reads)
        drifted = accumulated is None or _difference(None, accumulated, expected, tolerance) is not None

        if isolated is None or difference:
            verdict = "at fault"
        elif drifted and inherits:
            verdict = "inherited"
        elif isolated.delegated:
            verdict, note = "delegated", "eager PyTorch computed this op, so nothing checks it"
        elif node.unstable:
            verdict, note = "not comparable", f"{node.unstable} values; shape and dtype agree"
        else:
            verdict = "rounding" if drifted else "agrees"
        if verdict == "at fault" or inherits:
            touched = (*node.outputs, *(node.inputs[index] for index in node.writes))
            spoiled.update(dependencies.base(value.name) for value in touched)
        checked = verdict not in ("delegated", "not comparable")
        yield {
            **identify(node, expected.outputs),
            "verdict": verdict,
            "error": _largest(isolated, expected) if checked else np.nan,
            "accumulated": _largest(accumulated, expected),
            "note": note,
        }


def _difference(program: Program | None, ours: Step, theirs: Step, tolerance: Tolerance) -> Difference | None:
    """Given the program, a difference is put to the op in float64 before it counts."""
    for index, (actual, expected) in enumerate(zip(ours.outputs, theirs.outputs, strict=True)):
        difference = None if expected is None else judge(actual, expected, None, tolerance)
        if difference and difference.kind in ("values", "nan"):
            if theirs.node.unstable:
                continue
            if program is not None:
                difference = judge(actual, expected, _precise(program, theirs, index), tolerance)
        if difference:
            return difference
    return None


def _precise(program: Program, step: Step, index: int) -> Any:
    evaluator = Evaluator(program, reference_for(program, precise=True), record=False)
    try:
        return evaluator.rerun(replace(step, inputs=tuple(map(to_float64, step.inputs)))).outputs[index]
    except RunError:
        return None


def _largest(ours: Step | None, theirs: Step) -> float:
    if ours is None:
        return np.nan
    pairs = zip(ours.outputs, theirs.outputs, strict=True)
    return max((largest_error(actual, expected) for actual, expected in pairs if expected is not None), default=0.0)
