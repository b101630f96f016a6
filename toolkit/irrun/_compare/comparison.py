"""The result of `compare`: a table with a verdict in each row."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

import pandas as pd

from .._graph.model import Node
from .._graph.program import Program

_COLUMNS = ["name", "op", "shape", "dtype", "verdict", "error", "accumulated", "module", "source", "note"]
_MOST_ROWS = 60

# Translucent, for light and dark themes; blue against orange, for those who cannot tell red from green.
_STYLES = {
    "agrees": "background-color: rgba(0, 114, 178, 0.15)",
    "rounding": "background-color: rgba(0, 114, 178, 0.07)",
    "at fault": "background-color: rgb(213, 94, 0); color: white; font-weight: bold",
    "suspect": "background-color: rgba(213, 94, 0, 0.55); font-weight: bold",
    "inherited": "background-color: rgba(230, 159, 0, 0.3)",
}


class Comparison:
    """`table` has a row per op. `error` is what the op adds by itself, and `accumulated` the drift so far."""

    def __init__(self, program: Program, rows: Iterable[dict[str, Any]], sides: str, failure: str = "") -> None:
        self.program = program
        self.inputs_generated = program.inputs_generated
        self.table = pd.DataFrame(list(rows), columns=_COLUMNS)
        self._sides, self._failure = sides, failure

    @property
    def ok(self) -> bool:
        return not self._failure and self.first_mismatch is None

    @property
    def first_mismatch(self) -> Node | None:
        """The node to blame."""
        verdicts = zip(self.program.nodes, self.table["verdict"], strict=True)
        return next((node for node, verdict in verdicts if verdict == "at fault"), None)

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{verdict}: {count}" for verdict, count in self.table["verdict"].value_counts().items())
        node = self.first_mismatch
        if node is not None:
            finding = f"{node.describe()} is at fault: {self.table['note'][self.program.nodes.index(node)]}"
        else:
            finding = self._failure or "no op is at fault"
        inputs = ", on generated inputs" if self.inputs_generated else ""
        return f"{self._sides}{inputs}: {finding}" + (f" ({counts})." if counts else ".")

    @property
    def style(self) -> Any:
        """The whole table as a pandas `Styler`, coloured by verdict."""
        return styled(self.table)

    def assert_ok(self) -> None:
        """Raise `AssertionError`, naming the op, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(self.summary)

    def __repr__(self) -> str:
        return f"<Comparison of {self.summary.removesuffix('.')}>"

    def _repr_html_(self) -> str:
        """A long table is shown from just before the first fault."""
        node = self.first_mismatch
        start = max(0, self.program.nodes.index(node) - 5) if node and len(self.table) > _MOST_ROWS else 0
        shown = self.table[start : start + _MOST_ROWS]
        shown = shown if any(shown["note"]) else shown.drop(columns="note")
        more = f"<p>{len(shown)} of {len(self.table)} rows; <code>.table</code> and <code>.style</code> hold all.</p>"
        return f"<p>{html.escape(self.summary)}</p>{styled(shown).to_html()}{more * (len(shown) < len(self.table))}"


def styled(table: pd.DataFrame) -> Any:
    numbers: dict[Any, Any] = {
        column: lambda error: f"{error:.1e}" if error else "0" for column in ("error", "accumulated") if column in table
    }
    words: list[Any] = [column for column in table.columns if column not in numbers]
    return (
        table.style.format(numbers, escape="html", na_rep="")
        .map(lambda verdict: _STYLES.get(str(verdict), "font-style: italic"), subset=["verdict"])
        .set_properties(subset=words, **{"text-align": "left", "white-space": "nowrap"})
        .set_table_styles([{"selector": "th", "props": [("text-align", "left")]}])
    )
