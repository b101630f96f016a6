"""A table of ops that can be filtered and sorted, and gives a few rows at a time as text."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph.types import abbreviate
from .._support.errors import IrrunError
from .._support.text import in_decibels, shorten
from .._views.drawing.marks import WORTH_A_VISIT, rank_of, spell

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_CELL = 400
_POINTS = 400
_SERIES = ("accumulated", "error")


class Sheet:
    """`order` has the positions of the rows that pass the filter, as sorted. Shape and dtype are one column, `type`."""

    first: tuple[str, ...] = ("name", "op", "verdict", "error", "accumulated", "type", "values", "note")

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self._values = {str(column): table[column].to_numpy() for column in table}
        known = list(self._values)
        if "dtype" in table:
            known = [*(column for column in known if column not in ("shape", "dtype")), "type"]
        self.main = [column for column in self.first if column in known and self._says_something(column)]
        self.columns = self.main + [column for column in known if column not in self.main]
        self.numeric = {column for column, values in self._values.items() if values.dtype.kind in "iuf"} - {"name"}
        self.names: list[str] = self._values["name"].tolist()
        self.verdicts = self._values.get("verdict", np.full(len(table), "", object))
        self.faults = self._rows_with(WORTH_A_VISIT)
        self.order = np.arange(len(table))

    @cached_property
    def counts(self) -> dict[str, int]:
        """Of each verdict, the worst first."""
        counts = Counter(verdict for verdict in self.verdicts.tolist() if not _is_missing(verdict))
        return {verdict: counts[verdict] for verdict in sorted(counts, key=rank_of)}

    def overview(self) -> dict[str, Any]:
        """The columns, the count of each verdict, and the plot."""
        columns = [
            {"name": name, "width": self.width(name), "numeric": name in self.numeric, "main": name in self.main}
            for name in self.columns
        ]
        verdicts = [
            {"name": name, "label": spell(name), "count": count, "fault": name in WORTH_A_VISIT}
            for name, count in self.counts.items()
        ]
        return {"columns": columns, "verdicts": verdicts, "rows": len(self.names), "plot": self.plot()}

    def plot(self) -> dict[str, Any] | None:
        """Error along the program, in few enough points to draw.

        A point is a row and the decimal logarithm of its error, or "zero" or "infinite", which have lanes of their own.

        Of the rows that share a stretch of the axis, the worst stands for them, and so does the first fault.
        """
        columns = {name: self.table[name].to_numpy(float) for name in _SERIES if name in self.numeric}
        if not columns or not self.names:
            return None
        stretch = math.ceil(len(self.names) / _POINTS)
        series: dict[str, list[list[Any]]] = {
            name: [[row, _height(errors[row])] for row in _worst(errors, stretch)] for name, errors in columns.items()
        }
        isolated = columns.get("error", np.full(len(self.names), np.nan))
        faults = self.faults[np.unique(self.faults // stretch, return_index=True)[1]].tolist()
        series["faults"] = [[row, _height(isolated[row])] for row in faults]
        heights = [height for points in series.values() for _, height in points if not isinstance(height, str)]
        low = math.floor(min(heights, default=-8))
        return {
            "series": series,
            "names": {row: self.names[row] for points in series.values() for row, _ in points},
            "rows": len(self.names),
            "low": low,
            "high": max(math.ceil(max(heights, default=0)), low + 1),
        }

    def arrange(self, text: str, verdicts: Collection[str], sort: str | None, descending: bool) -> None:
        """Filter and sort. A row must hold every word of `text`; rows without a value come last either way."""
        if sort is not None and sort not in self.columns:
            raise IrrunError(f"The table has no column {sort!r}; it has {', '.join(self.columns)}.")
        order = self._rows_with(verdicts) if verdicts else np.arange(len(self.names))
        for word in text.casefold().split():
            lines = self._lines
            order = np.array([row for row in order.tolist() if word in lines[row]], np.intp)
        if sort is not None:
            keys = self._keys(sort)[order]
            order = order[np.argsort(-keys if descending else keys, kind="stable")]
        self.order = order

    def place_of(self, row: int | None) -> int | None:
        places = np.flatnonzero(self.order == (-1 if row is None else row))
        return int(places[0]) if len(places) else None

    def window(self, start: int, count: int, columns: Sequence[str]) -> list[dict[str, Any]]:
        return [
            {
                "row": row,
                "verdict": self.verdicts[row],
                "fault": self.verdicts[row] in WORTH_A_VISIT,
                "cells": [self.cell(row, column) for column in columns],
            }
            for row in self.order[start : start + count].tolist()
        ]

    def cell(self, row: int, column: str) -> str:
        if column == "type" and column not in self._values:
            shape, dtype = self._values["shape"][row], self._values["dtype"][row]
            return f"{abbreviate(dtype)}{list(shape)}" if isinstance(shape, tuple | list) else ""
        value = self._values[column][row]
        if _is_missing(value):
            return ""
        if column == "verdict":
            return spell(value)
        if column in self.numeric:
            return self.number(column, float(value))
        return shorten(str(list(value) if isinstance(value, tuple) else value), _LONGEST_CELL)

    def number(self, column: str, value: float) -> str:
        return _number(column.removeprefix("accumulated_"), value)

    def width(self, column: str) -> int:
        """In characters: enough for the first faults, and for most of a sample of the rows."""
        sample = sorted(len(self.cell(row, column)) for row in range(0, len(self.names), len(self.names) // 100 + 1))
        usual = sample[len(sample) * 9 // 10 :][:1] if column in ("name", "op") and len(sample) > 30 else sample
        faults = (len(self.cell(row, column)) for row in self.faults[:5].tolist())
        known = map(len, map(spell, self.counts)) if column == "verdict" else ()
        return max([len(column) + 2, 7, *usual, *faults, *known])

    def _rows_with(self, verdicts: Collection[str]) -> np.ndarray:
        return np.flatnonzero([verdict in verdicts for verdict in self.verdicts.tolist()])

    def _says_something(self, column: str) -> bool:
        return column not in ("verdict", "note") or not all(map(_is_missing, self._values[column]))

    def _keys(self, column: str) -> np.ndarray:
        if column in self.numeric:
            return self._values[column].astype(np.float64)
        if column == "type" and column not in self._values:
            shapes = self._values["shape"]
            return np.array([math.prod(each) if isinstance(each, tuple | list) else np.nan for each in shapes], float)
        values = self._values[column].tolist()
        distinct = [value for value in set(values) if not _is_missing(value)]
        ranks = {
            value: rank for rank, value in enumerate(sorted(distinct, key=rank_of if column == "verdict" else _natural))
        }
        return np.array([ranks.get(value, np.nan) for value in values], float)

    @cached_property
    def _lines(self) -> list[str]:
        columns = [self._values[column].tolist() for column in self._values if column not in self.numeric]
        if "dtype" in self._values:
            short = {dtype: abbreviate(dtype) for dtype in set(self._values["dtype"]) if isinstance(dtype, str)}
            columns.append([short.get(dtype) for dtype in self._values["dtype"]])
        return [" ".join([each for each in row if type(each) is str]).casefold() for row in zip(*columns, strict=True)]


def _worst(errors: np.ndarray, stretch: int) -> list[int]:
    padded = np.pad(np.where(np.isnan(errors), -1, errors), (0, -len(errors) % stretch), constant_values=-1)
    rows = padded.reshape(-1, stretch).argmax(1) + np.arange(0, len(padded), stretch)
    return rows[padded[rows] >= 0].tolist()


def _height(error: float) -> float | str:
    """Where an error is plotted. A fault that has no size, such as a wrong shape, counts as infinite."""
    return "zero" if error == 0 else round(math.log10(error), 3) if math.isfinite(error) else "infinite"


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value) or (isinstance(value, float) and math.isnan(value))


def _natural(value: Any) -> Any:
    """A key by which `%9` comes before `%10`."""
    if not isinstance(value, str):
        return value
    stem = value.rstrip("0123456789")
    return stem.casefold(), len(value), value


def _number(column: str, value: float) -> str:
    if not value or math.isinf(value):
        return "0" if not value else "∞" if value > 0 else "-∞"
    if column == "bad":
        return f"{value * 100:.3g}%"
    if column == "snr":
        return in_decibels(value, 0)
    if column in ("ulps", "nans", "infs") and 1 <= value < 1e7:
        return f"{value:,.0f}"
    return f"{value:.1e}"
