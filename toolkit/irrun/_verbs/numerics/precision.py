"""`rank_precision`, and its result for a run at low precision."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from ..._dialects.dispatch import refuse_other_dialects
from ..._engine.executors import engine_for
from ..._engine.load import follow, read
from ..._engine.trace import warn_of_stand_ins
from ..._formats.reading import needs_export
from ..._graph.model import Node
from ..._graph.program import Program, arguments_of
from ..._support.errors import IrrunError
from .display import as_html
from .keeping import names_of, whatever_the_casts
from .lowering import (
    HALVES,
    precision,
    widened,
    widened_arguments,
)
from .meter import Meter, run_in_step
from .mixing import Mix
from .quantized.ranking import QuantizationRanking, rank_layers
from .quantized.unrounded import UNROUNDED, is_quantized_by_types, unrounded

_COLUMNS = [
    "name",
    "op",
    "error",
    "accumulated",
    "overflows",
    "nans",
    "underflows",
    "note",
    "shape",
    "module",
    "source",
]


class PrecisionRanking:
    """`table` has a row per op, worst first: `error` is what the op adds alone, and `accumulated` the drift so far.

    `worst` is the node of the first row, or None if no op adds any error. `output_errors` has the drift at each output.
    `ok` says that nothing overflows, becomes NaN or fails; how much finite error is too much is the user's to judge.
    """

    def __init__(
        self,
        program: Program,
        dtype: str,
        rows: Sequence[tuple[Node, dict[str, Any]]],
        output_errors: Sequence[float],
        notes: Sequence[str],
        mix: Mix,
    ) -> None:
        self._mix = mix
        ranked = sorted(rows, key=lambda pair: -pair[1]["error"])  # Among equals, the earlier op comes first.
        self.program, self.inputs_generated, self.dtype = program, program.inputs_generated, dtype
        self.table = pd.DataFrame([row for _, row in ranked], columns=_COLUMNS)
        self.worst = ranked[0][0] if ranked and ranked[0][1]["error"] else None
        self.output_errors, self.notes = list(output_errors), list(notes)
        self._broken = sum(row["error"] == math.inf for _, row in rows)
        self.ok = not self._broken and all(map(math.isfinite, output_errors))

    @property
    def summary(self) -> str:
        head = f"In {self.dtype}{', on generated inputs' * self.inputs_generated}"
        if self.worst is None:
            finding = f"{head}, no op adds any error."
        else:
            error, note = self.table["error"][0], self.table["note"][0]
            verdict = "breaks" if self._broken else f"adds the most error, {error:.1e} of its result"
            finding = f"{head}, {self.worst.describe()} {verdict}{f': {note}' * bool(note)}."
            finding += f" In all, {self._broken} ops break." * (self._broken > 1)
        sentences = [finding]
        if math.inf in self.output_errors:
            sentences.append("The whole run spoils an output with NaN, infinities or another shape.")
        elif self.output_errors and not self.notes:
            sentences.append(f"The whole run is off by {max(self.output_errors):.1e} at the outputs.")
        return " ".join([*sentences, *self.notes])

    def keep(self, snr: float = 30) -> list[str]:
        """The names of the fewest nodes found that, left in float32, give `snr` dB at every output on every input.

        Each choice is tried by a run of that mix. Raises `IrrunError` if none reaches the target.
        """
        return names_of(whatever_the_casts(self.program, partial(self._mix.fewest, snr)))

    def __repr__(self) -> str:
        return f"<PrecisionRanking of {len(self.table)} ops. {self.summary}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary, self.table)


@overload
def rank_precision(
    source: Any, args: Any = ..., *, dtype: Any = ..., quantized: None = ..., **options: Any
) -> PrecisionRanking: ...
@overload
def rank_precision(source: Any, args: Any = ..., *, quantized: Any, **options: Any) -> QuantizationRanking: ...
def rank_precision(
    source: Any,
    args: Any = None,
    *,
    dtype: Any = None,
    quantized: Any = None,
    inputs: Sequence[Any] | None = None,
    **options: Any,
) -> PrecisionRanking | QuantizationRanking:
    """Rank the ops by the error that each adds in `dtype`, float16 (the default) or bfloat16.

    With `quantized`, another source that is a quantized or narrowed form of this one, rank its layers instead.
    A quantized TFLite file needs no other: it is ranked against itself, without its roundings.
    `inputs` is a list of several `args`, each of which is run by itself. `options` are those of `load`.
    """
    if quantized is not None and dtype is not None:
        raise IrrunError("dtype= and quantized= exclude each other: a quantized model has its own types.")
    chosen = precision("float16" if dtype is None else dtype, HALVES)
    if inputs is not None:
        from ..._compilers.own.workload import check_inputs  # With it come all the compilers.

        check_inputs(args, inputs)
    given = [args] if inputs is None else inputs
    program = _runnable(source, given[0], options)
    programs = [program, *(_on_other_input(program, given, index, options) for index in range(1, len(given)))]
    is_alone = quantized is None and dtype is None and is_quantized_by_types(program)
    if quantized is None and not is_alone:
        return _rank_ops(programs, chosen)
    form = program if is_alone else _quantized_form(quantized, given[0], options)
    if is_quantized_by_types(program) and is_quantized_by_types(form):
        programs = list(map(unrounded, programs))
        programs[0] = replace(programs[0], notes=(*program.notes, UNROUNDED))
    return rank_layers(programs[0], form, [arguments_of(each) for each in programs])


def _runnable(source: Any, args: Any, options: Mapping[str, Any]) -> Program:
    program = follow(source, args, **options)
    refuse_other_dialects(program)
    warn_of_stand_ins(program)
    return program


def _on_other_input(program: Program, given: Sequence[Any], index: int, options: Mapping[str, Any]) -> Program:
    try:
        return read(program, given[index], kwargs=options.get("kwargs"), device=options.get("device", "cpu"))
    except IrrunError as error:
        raise IrrunError(f"inputs[{index}]: {error}") from None


def _quantized_form(quantized: Any, args: Any, options: Mapping[str, Any]) -> Program:
    """It is run on the float program's arguments, so it needs its own only to be exported."""
    if not needs_export(quantized, args, options.get("kwargs")):
        args, options = None, {name: value for name, value in options.items() if name != "kwargs"}
    try:
        return _runnable(quantized, args, options)
    except IrrunError as error:
        raise IrrunError(f"quantized=: {error}") from error


def _rank_ops(programs: Sequence[Program], dtype: np.dtype) -> PrecisionRanking:
    """`programs` are one program, with each of its inputs."""
    original = programs[0]
    program, originals = widened(original)
    calls = [arguments_of(program), *(widened_arguments(program, each) for each in programs[1:])]
    meter, notes = Meter(engine_for(original), dtype), list[str]()
    outputs, drifts = zip(*(run_in_step(program, args, meter, notes) for args in calls), strict=True)
    rows = [(originals.get(node, node), row.as_dict()) for node, row in meter.rows.items()]
    mix = Mix(program, originals, meter, calls, outputs)
    return PrecisionRanking(
        original, dtype.name, rows, np.max(drifts, axis=0).tolist(), list(dict.fromkeys(notes)), mix
    )
