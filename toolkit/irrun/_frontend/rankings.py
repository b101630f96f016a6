"""What there is to show of a ranking by precision: its colours, its table, and one op's numbers and range."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._support.text import in_decibels
from .._views.drawing.marks import HeatKind
from .._views.ranges import draw_range
from .sheet import Sheet

if TYPE_CHECKING:
    import pandas as pd

    from .._verbs.numerics.precision import PrecisionRanking
    from .._verbs.numerics.quantized.ranking import QuantizationRanking

_QUANTIZED_FACTS = {
    "snr": ("Own SNR", "Signal to noise of this layer alone, on exact inputs"),
    "effect": ("At the outputs", "Signal to noise at the model's outputs, estimated for this layer alone"),
    "accumulated": ("So far", "Signal to noise here, in the whole quantized run"),
    "cause": ("Cause", "What adds the most noise"),
}
_FLOAT_FACTS = {
    "snr": ("Own SNR", "Signal to noise of this op alone, on exact inputs"),
    "error": ("Own error", "What this op adds alone, relative to its whole result"),
    "accumulated": ("So far", "The error here, in the whole run at low precision"),
    "overflows": ("Overflows", "Elements that become infinite"),
    "nans": ("NaN", "Elements that become NaN"),
    "underflows": ("Underflows", "Elements that become zero"),
}


class RankingSheet(Sheet):
    """The rows stay worst first, so there is no plot along the program."""

    first = ("name", "op", "snr", "effect", "error", "accumulated", "clipped", "cause", "note")

    def plot(self) -> None:
        return None

    def number(self, column: str, value: float) -> str:
        if column in ("snr", "effect") or (column == "accumulated" and "error" not in self.table):
            return in_decibels(value)
        if column == "clipped":
            return _percent(value)
        if column in ("overflows", "underflows"):
            return f"{value:,.0f}"
        return super().number(column, value)


class RankingCard:
    """A `QuantizationRanking` or a `PrecisionRanking`. `rows` gives each op's row of the table, by name.

    `table` is the ranking's. For a narrow float it also has each `error` as an `snr`, the unit of `keep`.
    """

    def __init__(self, ranking: QuantizationRanking | PrecisionRanking) -> None:
        self.ranking: Any = ranking
        self.table: pd.DataFrame = ranking.table
        self.is_quantized = "error" not in self.table
        if not self.is_quantized:
            with np.errstate(divide="ignore"):
                self.table = self.table.assign(snr=-20 * np.log10(self.table["error"].to_numpy(float)))
        self.rows = {name: row for row, name in enumerate(self.table["name"])}

    @cached_property
    def numbers(self) -> tuple[HeatKind, Mapping[str, float]]:
        """What colours the graph."""
        return "snr", dict(zip(self.table["name"], self.table["snr"], strict=True))

    def layer(self, name: str | None) -> dict[str, Any] | None:
        """An op's place, numbers and range; those of its layer if it is measured with another. None without a row."""
        if name not in self.rows:
            return None
        own = self.table.iloc[self.rows[name]]
        layer = own["layer"] if own.get("layer") in self.rows else name
        row = self.rows[layer]
        facts = [
            {"label": label, "meaning": meaning, "text": text}
            for column, (label, meaning) in (_QUANTIZED_FACTS if self.is_quantized else _FLOAT_FACTS).items()
            if (text := self._sheet.cell(row, column)) and text != "0"
        ]
        return {
            "op": own["op"],
            "name": name,
            "rank": f"{row + 1:,} of {len(self.rows):,}",
            "facts": facts,
            "notes": list(dict.fromkeys(filter(None, (own["note"], self.table["note"].iloc[row])))),
            "range": self._range(str(layer)) if self.is_quantized else None,
        }

    def _range(self, name: str) -> dict[str, str] | None:
        if (histogram := self.ranking.histogram(name)) is None:
            return None
        caption = f"Bars: its {histogram.of} in float, on a log scale. Blue: the quantized range."
        if not math.isnan(clipped := self.table["clipped"].iloc[self.rows[name]]):
            caption += f" {_percent(clipped) if clipped else 'Nothing'} is clipped."
        svg = draw_range(histogram.edges, histogram.counts, histogram.low, histogram.high, clips=clipped != 0)
        return {"caption": caption, "svg": svg}

    @cached_property
    def _sheet(self) -> Sheet:
        return RankingSheet(self.table)


def _percent(share: float) -> str:
    return f"{share * 100:.3g}%"
