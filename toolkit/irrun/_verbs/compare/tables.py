"""A comparison's rows as a pandas table, and that table in colour."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

_ERRORS = ["relative", "ulps", "snr", "bad", "worst"]
COLUMNS = [
    *("name", "op", "shape", "dtype", "verdict", "error", "accumulated", "module", "source", "note"),
    *(*_ERRORS, "nans", "infs", *(f"accumulated_{name}" for name in _ERRORS)),
]
_OPTIONAL = ("reference", "reference_error", "input", "host")
_FORMATS = {
    **dict.fromkeys(("error", "accumulated", "relative", "reference_error"), "{:.1e}"),
    "ulps": "{:.3g}",
    "snr": "{:.0f} dB",
    "bad": "{:.2%}",
    "nans": "{:.0f}",
    "infs": "{:.0f}",
}

# Translucent, for light and dark themes; blue against orange, for those who cannot tell red from green.
_FAULT = "background-color: rgb(213, 94, 0); color: white; font-weight: bold"
_STYLES = {
    "agrees": "background-color: rgba(0, 114, 178, 0.15)",
    "rounding": "background-color: rgba(0, 114, 178, 0.07)",
    **dict.fromkeys(("at fault", "wrong shape", "wrong dtype"), _FAULT),
    "suspect": "background-color: rgba(213, 94, 0, 0.55); font-weight: bold",
    "inherited": "background-color: rgba(230, 159, 0, 0.3)",
}


def table_of(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    rows = list(rows)
    columns = [*COLUMNS, *(name for name in _OPTIONAL if any(name in row for row in rows))]
    table = pd.DataFrame(rows, columns=columns)
    # Given any other spelling of a dtype, pandas swaps the warning filters, which the debugger's threads must not.
    for name in ("worst", "accumulated_worst"):
        table[name] = pd.Series([row.get(name) for row in rows], dtype=np.dtype(object))
    for name in filter(_format_of, columns):
        table[name] = table[name].astype(np.dtype(float))
    return table


def styled(table: pd.DataFrame) -> Any:
    numbers: dict[Any, Any] = {
        column: lambda number, spec=spec: spec.format(number) if number else "0"
        for column in table.columns
        if (spec := _format_of(column))
    }
    words: list[Any] = [column for column in table.columns if column not in numbers]
    return (
        table.style.format(numbers, escape="html", na_rep="")
        .map(lambda verdict: _STYLES.get(str(verdict), "font-style: italic"), subset=["verdict"])
        .set_properties(subset=words, **{"text-align": "left"})
        .set_table_styles(
            [{"selector": "th", "props": "text-align: left"}, {"selector": "td", "props": "white-space: nowrap"}]
        )
    )


def _format_of(column: str) -> str | None:
    return _FORMATS.get(column.removeprefix("accumulated_"))
