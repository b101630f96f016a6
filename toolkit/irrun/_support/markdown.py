"""Text from a model or a compiler, quoted in Markdown so that it stays text."""

from __future__ import annotations

import html
import re


def fenced(text: str, language: str = "text") -> str:
    fence = _ticks(text, 3)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def inline(text: str) -> str:
    ticks, text = _ticks(text, 1), " ".join(text.split())
    space = " " * (not text or "`" in (text[0], text[-1]))
    return f"{ticks}{space}{text}{space}{ticks}"


def spans(text: str) -> list[str]:
    """A line taken apart again: plain text and what `inline` quoted, by turns."""
    parts = re.split(r"(?<!`)(`+)(?!`) ?(.*?) ?(?<!`)\1(?!`)", text)
    return [part for index, part in enumerate(parts) if index % 3 != 1]


def as_html(sentence: str) -> str:
    """A sentence with its code spans as elements, and all else as text."""
    escaped = enumerate(map(html.escape, spans(sentence)))
    return "".join(f"<code>{text}</code>" if index % 2 else text for index, text in escaped)


def _ticks(text: str, least: int) -> str:
    """More backticks than any run in `text`, so that it cannot end its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
