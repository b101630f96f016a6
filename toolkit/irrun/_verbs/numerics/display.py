"""What the two results show alike."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from ..._graph.model import Node, location_and_code
from ..._support.text import rows_left_out

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 15


def source_of(node: Node | None) -> str:
    return location_and_code(node.origin) if node else ""


def as_html(summary: str, table: pd.DataFrame) -> str:
    """The first rows, without the columns that are empty in them."""
    shown = table[:_MOST_ROWS]
    shown = shown[[column for column in shown if any(cell != "" for cell in shown[column])]]
    rows = shown.to_html(index=False, na_rep="NaN", float_format="{:.3g}".format, justify="left", border=0)
    more = rows_left_out(len(shown), len(table), ".table")
    return f"<p>{html.escape(summary)}</p>{rows * bool(len(shown))}{more}"
