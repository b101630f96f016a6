"""Describe values in a line or two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.model import ABSENT, Value
from .._graph.types import is_float, ordinary, type_of
from .._support.text import count, shorten

_MOST_VALUES = 24
_ALL, _FIRST = 8, 4  # A tensor of up to `_ALL` elements is shown whole.


def value_rows(
    values: Sequence[Value], contents: Sequence[Any] | None = None, largest: float = math.inf
) -> list[dict[str, Any]]:
    """A row for each value; without `contents`, of its declared type. A tuple has a row for each item.

    `at` is a row's position among the values, then within tuples. A tensor of over `largest` elements is `pending`.
    """
    rows: list[dict[str, Any]] = []
    for index, value in enumerate(values):
        if value.name != ABSENT.name and contents:
            rows += _rows(value.name, contents[index], [index])
        elif value.name != ABSENT.name:
            rows.append({"name": value.name, "type": _brief(value.type)})
    for row in rows[:_MOST_VALUES]:
        if "at" in row:
            content = row.pop("content")
            row.update({"pending": True} if getattr(content, "size", 0) > largest else summarize(content))
    more = len(rows) - _MOST_VALUES
    return rows[:_MOST_VALUES] + [{"name": f"and {more} more"}] * (more > 0)


def _rows(name: str, content: Any, at: list[int]) -> list[dict[str, Any]]:
    if isinstance(content, tuple | list) and any(isinstance(item, np.ndarray | tuple) for item in content):
        return [row for index, item in enumerate(content) for row in _rows(f"{name}[{index}]", item, [*at, index])]
    return [{"name": name, "type": _brief(type_of(content)), "at": at, "content": content}]


def _brief(anything: object) -> str:
    return shorten(str(anything), 200)


def summarize(content: Any) -> dict[str, str]:
    """The first elements, the range and any warning. They are text, as JSON holds no 64-bit integer or NaN."""
    if isinstance(content, tuple | list) and any(isinstance(item, np.ndarray | tuple) for item in content):
        return {"first": count(len(content), "item")}
    if not isinstance(content, np.ndarray):
        return {"first": _brief(content)}
    array = ordinary(content)
    shown = array.size if array.size <= _ALL else _FIRST
    first = ", ".join(map(_number, array.flat[:shown].tolist())) + ", …" * (array.size > shown)
    summary = {"first": first or "empty"}
    if array.dtype.kind == "c" or is_float(array.dtype):
        counts = {"NaN": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
        if any(counts.values()):
            summary["warning"] = ", ".join(f"{number:,} {kind}" for kind, number in counts.items() if number)
            array = array[np.isfinite(array)]
    if content.size > _ALL and array.size and array.dtype.kind not in "OSU":
        summary["range"] = _range(array)
    return summary


def _range(array: np.ndarray) -> str:
    if array.dtype.kind == "b":
        return f"{int(array.sum()):,} of {array.size:,} true"
    if array.dtype.kind == "c":
        return f"magnitude: {_range(np.abs(array))}"
    with np.errstate(all="ignore"):
        mean = float(array.mean(dtype=np.float64))
    return f"min {_number(array.min().item())}  max {_number(array.max().item())}  mean {_number(mean)}"


def _number(number: Any) -> str:
    return f"{number:.4g}" if isinstance(number, float | complex) else shorten(repr(number))
