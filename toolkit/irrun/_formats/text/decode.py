"""From bytes to plain text: encodings, line ends, and what terminals and web pages add. Lines keep their numbers."""

from __future__ import annotations

import html
import json
import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"?'  # It may be left open, so that a match never fails after a long scan.

_ESCAPES = ("^[", "\\033", "\\x1b", "\\u001b", "\\e", "\u241b", "\ufffd")
_SPACES = "\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_LOOK_ALIKES = str.maketrans({**dict.fromkeys(_SPACES, " "), **dict.fromkeys(_INVISIBLE), "\u2212": "-"})
_ODD = "".join(map(chr, _LOOK_ALIKES))
_ENTITY = r"&(?:lt|gt|quot|nbsp|#\d+|#x[0-9a-fA-F]+);"
_TAG = r"</?(?:pre|code|span|div|p|br|html|body)(?: [^<>\n]*+)?/?>"
_BACKSLASHED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"', "/": "/"}


def decode(data: bytes) -> str:
    """The text of UTF-8, UTF-16 or UTF-32. Invalid bytes become U+FFFD, which does no harm in a comment."""
    return data.decode(json.detect_encoding(data), "replace")


def plain(text: str) -> str:
    """Take out carriage returns, colours, HTML and look-alike characters. String literals keep theirs."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = re.sub(r"\x1b(?:\[[0-9;?]*+[A-Za-z]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\(B)", "", text)
    if spelled := [re.escape(escape) for escape in _ESCAPES if escape[0] in text and escape + "[" in text]:
        text = re.sub(rf"({STRING})|(?:{'|'.join(spelled)})\[[0-9;]*+[mK]", r"\1", text)
    if _is_html(text):
        text = re.sub(r"&(?:\w{2,6}|#\w{1,7});", lambda entity: html.unescape(entity[0]), re.sub(_TAG, "", text))
    if not text.isascii():
        if '"' not in text:  # A word processor has been at every one of them.
            text = text.replace("\u201c", '"').replace("\u201d", '"')
        if any(each in text for each in _ODD):
            text = re.sub(rf"{STRING}|([{_ODD}]+)", lambda m: m[1].translate(_LOOK_ALIKES) if m[1] else m[0], text)
    return text.rstrip("\0\x1a")


def unescaped(literal: str) -> str:
    """The text that the inside of a Python or JSON string stands for."""
    return re.sub(
        r"\\(?:(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4})|(.))",
        lambda escape: chr(int(escape[1][1:], 16)) if escape[1] else _BACKSLASHED.get(escape[2], escape[0]),
        literal,
    )


def _is_html(text: str) -> bool:
    """Whether it has entities outside strings and comments, and no `<` that was left as it is."""
    if "&" not in text or (re.search(rf"(?!{_TAG})<", text) and "&nbsp;" not in text):
        return False
    return any(match[1] for match in re.finditer(rf"{STRING}|//.*|({_ENTITY})", text))
