"""Error along the program, in few enough points to draw."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .sheet import Sheet

_POINTS = 400
_SERIES = ("accumulated", "error")


def error_plot(sheet: Sheet) -> dict[str, Any] | None:
    """A point is a row and the decimal logarithm of its error, or "zero" or "infinite", which have lanes of their own.

    Of the rows that share a stretch of the axis, the worst stands for them, and so does the first fault.
    """
    columns = {name: sheet.table[name].to_numpy(float) for name in _SERIES if name in sheet.numeric}
    if not columns or not sheet.names:
        return None
    stretch = math.ceil(len(sheet.names) / _POINTS)
    series: dict[str, list[list[Any]]] = {
        name: [[row, _height(errors[row])] for row in _worst(errors, stretch)] for name, errors in columns.items()
    }
    isolated = columns.get("error", np.full(len(sheet.names), np.nan))
    faults = sheet.faults[np.unique(sheet.faults // stretch, return_index=True)[1]].tolist()
    series["faults"] = [[row, _height(isolated[row])] for row in faults]
    heights = [height for points in series.values() for _, height in points if not isinstance(height, str)]
    low = math.floor(min(heights, default=-8))
    return {
        "series": series,
        "names": {row: sheet.names[row] for points in series.values() for row, _ in points},
        "rows": len(sheet.names),
        "low": low,
        "high": max(math.ceil(max(heights, default=0)), low + 1),
    }


def _worst(errors: np.ndarray, stretch: int) -> list[int]:
    padded = np.pad(np.where(np.isnan(errors), -1, errors), (0, -len(errors) % stretch), constant_values=-1)
    rows = padded.reshape(-1, stretch).argmax(1) + np.arange(0, len(padded), stretch)
    return rows[padded[rows] >= 0].tolist()


def _height(error: float) -> float | str:
    """A fault that has no size, such as a wrong shape, counts as infinite."""
    return "zero" if error == 0 else round(math.log10(error), 3) if math.isfinite(error) else "infinite"
