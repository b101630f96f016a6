"""Take out of a text what others should not see: directories, comments, metadata and exact values."""

from __future__ import annotations

import os
import re
from collections.abc import Container

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_NAME = r"""[^\s/\\"'`<>|:;,=()\[\]{}]++"""
_SUFFIXES = "py|pyi|ipynb|so|c|cc|cpp|cu|h|hpp|inc|rs|mlir|mlirbc|hlo|onnx|onnxtxt|pt2?|pth|tflite|np[yz]|bin|data|txt"
_FILE = re.compile(rf"\.(?:{_SUFFIXES}|log|json|pb|vmfb|safetensors)(?![a-z\d_])")
_ROOTS = re.compile(r"~|[A-Z]:|\.\.?/|/(?:home|Users|root|mnt|media|tmp|var|opt|usr|srv|data|scratch|content|work\w*)/")
_QUOTED_PATH = re.compile(r"""(["'])((?:/|~/|[A-Z]:[\\/])[^"'\n]*)\1""")
_PATH = re.compile(
    rf"\b[a-z]++://(?!/)\S++|(?<![\w.+@~-])(?:[A-Z]:(?:\\++{_NAME}){{2,}}+|/?+(?:{_NAME}/++)++(?:{_NAME})?+)"
)
_FOLDER = re.compile(r"(?<![\w./])(?:/[^/\n\0]{1,255}+(?=/))++")
_PACKAGES = re.compile(r"[/\\](?:site|dist)-packages[/\\]+")

_LOCATION = re.compile(rf"{_STRING}|(^[ \t]*+#[\w$.-]++\s*+=|=)?[ \t]*+(?<![\w.#%@$-])loc\(", re.MULTILINE)
_BRACKET = re.compile(rf"{_STRING}|[()]")
_METADATA = re.compile(
    rf"({_STRING})|,\s*+(?:metadata|statistics)=\{{(?:{_STRING}|[^{{}}\"]++|\{{[^{{}}]*+\}})*+\}}", re.MULTILINE
)
_COMMENT = re.compile(rf"({_STRING})|(?<![^\s)>}}\]])//.*|/\*(?!index=).*?\*/|(?:[ \t]{{2,}}+#|[ \t]#[ \t])(?!\d).*")
_LITERAL = re.compile(r"(dense|sparse)<[\[\"(][^<>\n]{24,}+|constant\(\(?\{[^()\n]{24,}+")
_BLOB = re.compile(r"0x[0-9A-Fa-f]{17,}+")
_NUMBER = r"-?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+"
_FLOAT = re.compile(r"(?<![\w.])(?!20\d{6}\.)\d++\.\d++(?:[eE][-+]?\d++)?+(?!\w|\.\d)")
_INTEGER = re.compile(r"(?<![\w.])-?\d{2,20}+(?!\w|\.\d)")
_PAIR = re.compile(rf"expected ({_NUMBER}), actual ({_NUMBER})")
_DIGITS = 3


def without_directories(text: str) -> str:
    """Each path becomes its file's name, or its place in an installed package. ONNX's `/layer/Conv` is no path."""

    def shortened(path: str) -> str:
        first = "/".join(path.split("/")[:2])
        is_rooted = _ROOTS.match(path) or (path.startswith("/") and len(first) > 1 and os.path.isdir(first))
        name = re.split(r"[/\\]", path)[-1]
        if "://" in path or not (is_rooted or _FILE.search(name)):
            return path
        if len(parts := _PACKAGES.split(path)) > 1:
            return parts[-1]
        return name if "." in name.strip(".") or os.path.isfile(path) else "<path>"

    def spaceless(found: re.Match[str]) -> str:
        """Only the disk tells where a path with spaces or brackets in it ends."""
        path = found[0]
        while path and not os.path.isdir(path):
            path = path.rpartition("/")[0]
        return re.sub(r"[^\w/.-]", "_", path) + found[0][len(path) :]

    text = _QUOTED_PATH.sub(lambda found: f"{found[1]}{shortened(found[2])}{found[1]}", text)
    return _PATH.sub(lambda found: shortened(found[0]), _FOLDER.sub(spaceless, text))


def without_locations(text: str) -> str:
    """MLIR less its `loc(...)`s and their aliases. One that is cut short goes up to the end of its line."""
    parts, done, at = [], 0, 0
    while found := _LOCATION.search(text, at):
        at = found.end()
        if found[0].endswith('"'):
            continue
        depth = 1
        for bracket in _BRACKET.finditer(text, at):
            if not (depth := depth + (bracket[0] == "(") - (bracket[0] == ")")):
                at = bracket.end()
                break
        else:
            at = text.find("\n", at) % (len(text) + 1)
        parts += [text[done : found.start()], "= loc(unknown)" if found[1] == "=" else ""]
        done = at
    return "".join([*parts, text[done:]])


def without_metadata(text: str) -> str:
    """HLO less its instructions' `metadata={...}`."""
    return _METADATA.sub(lambda found: found[1] or "", text)


def redacted(text: str) -> str:
    """A message, a log or some quoted source, less its directories, comments, metadata and long constants."""
    text = without_metadata(without_locations(text)) if "loc(" in text or "metadata={" in text else text
    text = re.sub(r",\s*+metadata=\{.*", "", _COMMENT.sub(lambda found: found[1] or "", text))
    text = _LITERAL.sub(lambda found: f"{found[1]}<..." if found[1] else "constant(...", text)
    return without_directories(_BLOB.sub("0x...", text))


def rounded(text: str) -> str:
    """Numbers keep their scale and lose their exact value. Two that are compared become one and their distance."""

    def is_long(number: str) -> bool:
        return len(re.sub(r"\D", "", number.lower().partition("e")[0]).strip("0")) > _DIGITS

    def pair(found: re.Match[str]) -> str:
        if not any(map(is_long, found.groups())):
            return found[0]
        expected, actual = map(float, found.groups())
        return f"expected about {expected:.2g}, actual off by {abs(actual - expected):.2g}"

    def single(found: re.Match[str]) -> str:
        return f"{float(found[0]):.{_DIGITS}g}…" if is_long(found[0]) else found[0]

    return _FLOAT.sub(single, _PAIR.sub(pair, text))


def without_values(text: str, integers: Container[int]) -> str:
    """Less every fraction, every value that is compared, and the given `integers` of two digits or more."""
    text = _FLOAT.sub("<value>", _PAIR.sub("expected <value>, actual <value>", text))
    return _INTEGER.sub(lambda found: "<value>" if int(found[0]) in integers else found[0], text)
