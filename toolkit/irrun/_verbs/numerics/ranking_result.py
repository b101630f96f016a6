"""The result of `rank_precision`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..._graph.model import Node
from ..._graph.program import Program
from .display import as_html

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
    ) -> None:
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

    def __repr__(self) -> str:
        return f"<PrecisionRanking of {len(self.table)} ops. {self.summary}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary, self.table)
