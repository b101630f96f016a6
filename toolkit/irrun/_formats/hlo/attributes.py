"""Attributes as plain values. One whose form is not known here stays the text that it is."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import Any

from .scanner import NAME, STRING

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_FLOAT = re.compile(r"-?(?:[0-9]++\.?[0-9]*+(?:[eE][+-]?[0-9]++)?|inf|nan)")
_LIST = re.compile(r"\{([\w\s,.%\-]*+)\}")
_COMMENT = re.compile(r"/\*[^*]*+\*/")
_STRING = re.compile(STRING)
_SLICE = re.compile(r"\[([^\[\]]*+)\]")


def decode(key: str, text: str) -> Any:
    """An attribute's value, from its text. Raises `ValueError`, with a sentence for the user."""
    if _STRING.fullmatch(text):
        return unquote(text)
    if key in _FORMS and not (key == "padding" and text.isalpha()):
        read, example = _FORMS[key]
        try:
            return read(text)
        except ValueError:
            raise ValueError(f"expected a value such as {key}={example}") from None
    if items := _LIST.fullmatch(_COMMENT.sub("", text)):
        return tuple(map(_word, items[1].replace(",", " ").split()))
    return _word(text)


def names(text: str) -> list[str]:
    """The computations or instructions that an attribute lists."""
    return re.findall(NAME, _COMMENT.sub("", text))


def unquote(text: str) -> str:
    """The content of a string, which has C's escapes, with the bytes of UTF-8 in octal."""
    if "\\" not in text:
        return text[1:-1]
    valid = re.sub(r"""\\([0-3][0-7]{2}|x[0-9a-fA-F]{2}|[abfnrtv\\'"])|\\""", lambda m: m[0] * bool(m[1]), text[1:-1])
    return codecs.escape_decode(valid.encode(errors="replace"))[0].decode(errors="replace")


def _word(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text, text.removeprefix("%"))


def _numbers(text: str, separator: str, least: int, defaults: tuple[int, ...]) -> tuple[int, ...]:
    numbers = tuple(map(int, text.split(separator)))
    if not least <= len(numbers) <= least + len(defaults):
        raise ValueError
    return numbers + defaults[len(numbers) - least :]


def _window(text: str) -> dict[str, tuple[Any, ...]]:
    if not (text.startswith("{") and text.endswith("}")):
        raise ValueError
    window: dict[str, tuple[Any, ...]] = {}
    for key, value in (entry.split("=") for entry in text[1:-1].split()):
        if key not in ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal"):
            raise ValueError
        window[key] = tuple(_numbers(each, "_", 2, ()) if key == "pad" else int(each) for each in value.split("x"))
    return window


def _padding(text: str) -> tuple[tuple[int, ...], ...]:
    """(low, high, interior) for each dimension."""
    return tuple(_numbers(each, "_", 2, (0,)) for each in text.split("x"))


def _slice(text: str) -> tuple[tuple[int, ...], ...]:
    """(start, limit, stride) for each dimension."""
    if _SLICE.sub("", text).strip("{}, \n"):
        raise ValueError
    return tuple(_numbers(each, ":", 2, (1,)) for each in _SLICE.findall(text))


_FORMS: dict[str, tuple[Callable[[str], Any], str]] = {
    "window": (_window, "{size=3x3 stride=2x2 pad=1_1x1_1}"),
    "padding": (_padding, "0_1x2_2_1"),
    "slice": (_slice, "{[0:4], [1:5:2]}"),
}
