"""Make text fit to show. That of a model may hold markup, control characters or a page of noise."""

from __future__ import annotations

import html
import math
import textwrap
import unicodedata

from .errors import IrrunError, summarize


def printable(text: str) -> str:
    """One line, with what cannot be printed spelled as Python would. XML has no way to hold most of that."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    """`text` for SVG or HTML, in an element or an attribute. Line breaks are kept."""
    return html.escape("\n".join(map(printable, text.split("\n"))))


def shorten(text: str, limit: int = 52) -> str:
    """One line of at most `limit`. It keeps both ends, since a module's path differs from others at the end."""
    text = printable(text if len(text) <= 2 * limit else text[:limit] + text[-limit:])
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit - limit // 2 - 1) :]}"


def wrap(text: str, width: int, most: int) -> list[str]:
    """`text` in at most `most` lines."""
    return textwrap.wrap(printable(" ".join(text[: 2 * width * most].split())), width, max_lines=most, placeholder=" …")


def columns(text: str) -> int:
    """The width of `text` in a monospaced font."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def in_decibels(snr: float, digits: int = 1) -> str:
    if math.isinf(snr):
        return "∞ dB" if snr > 0 else "-∞ dB"
    return f"{snr:z.{digits}f} dB"


def one_line(error: BaseException) -> str:
    """An error on one line. irrun's own keep all their words, since the later lines say where and what to try."""
    if not isinstance(error, IrrunError):
        return summarize(error)
    return " · ".join(line.strip() for line in str(error).splitlines() if line.strip())


def rows_left_out(shown: int, total: int, *holders: str) -> str:
    """HTML that names the attributes which hold a whole table, if only a part is shown."""
    names = " and ".join(f"<code>{holder}</code>" for holder in holders)
    return f"<p>{shown} of {total} rows; {names} hold{'s' * (len(holders) == 1)} all.</p>" * (shown < total)
