"""From bytes to plain text: encodings, line ends, and what terminals and web pages add. Lines keep their numbers."""

from __future__ import annotations

import codecs
import re

STRING = r'"(?:[^"\\\n]++|\\.)*+"'

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ESCAPES = ("\x1b", "^[", "\\033", "\\x1b", "\\u001b", "\\e", "\u241b", "\ufffd")
_SPACES = "\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
_LOOK_ALIKES = str.maketrans({**dict.fromkeys(_SPACES, " "), **dict.fromkeys(_INVISIBLE), "\u2212": "-"})
_ODD = "".join(map(chr, _LOOK_ALIKES))


def decode(data: bytes) -> str:
    """Bytes that are not valid become U+FFFD, so that they do no harm in a comment and are pointed at elsewhere."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    head = data[:256]
    if encoding == "utf-8-sig" and head.count(0) > len(head) // 3:  # UTF-16 without a mark.
        encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return data.decode(encoding, "replace")


def plain(text: str) -> str:
    """`text` itself where it is plain already. String literals keep their characters."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = re.sub(r"\x1b(?:\[[0-9;?]*+[A-Za-z]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\(B)", "", text)
    if spelled := [re.escape(escape) for escape in _ESCAPES[1:] if escape + "[" in text]:
        text = re.sub(rf"({STRING})|(?:{'|'.join(spelled)})\[[0-9;]*+[mK]", r"\1", text)
    if not text.isascii():
        if '"' not in text:  # A word processor has been at every one of them.
            text = text.replace("\u201c", '"').replace("\u201d", '"')
        if any(each in text for each in _ODD):
            text = re.sub(rf"{STRING}|([{_ODD}]+)", lambda m: m[1].translate(_LOOK_ALIKES) if m[1] else m[0], text)
    return text.rstrip("\0\x1a")
