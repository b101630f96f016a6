"""Take out of a text what others should not see: directories, comments, metadata and exact values."""

from __future__ import annotations

import os
import re
from collections.abc import Container

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_NAME = r"""[^\s/\\"'`<>|:;,=()\[\]{}]{1,255}+"""
_SUFFIXES = "py|pyi|ipynb|so|c|cc|cpp|cu|h|hpp|inc|rs|mlir|mlirbc|hlo|onnx|onnxtxt|pt2?|pth|tflite|np[yz]|bin|data|txt"
_FILE = re.compile(rf"\.(?:{_SUFFIXES}|log|json|pb|vmfb|safetensors)(?![a-z\d_])")
_ROOTS = re.compile(r"~|[A-Z]:|\.\.?/|/(?:home|Users|root|mnt|media|tmp|var|opt|usr|srv|data|scratch|content|work\w*)/")
_QUOTED_PATH = re.compile(r"""(["'])((?:/|~/|[A-Z]:[\\/])[^"'\n]*)\1""")
_PATH = re.compile(
    rf"\b[a-z]++://(?!/)\S++|(?<![\w.+@~-])(?:[A-Z]:(?:\\++{_NAME}){{2,}}+|/?+(?:{_NAME}/++)++(?:{_NAME})?+)"
)
_FOLDER = re.compile(r"(?<![\w./])(?:/[^/\n\0]{1,255}+(?=/))++")
_PACKAGES = re.compile(r"[/\\](?:site|dist)-packages[/\\]+")

_LOCATION = re.compile(
    rf"{_STRING}|(?:(^[ \t]*+#[\w$.-]++\s*+=|=)|(?<![ \t]))[ \t]*+(?<![\w.#%@$-])loc\(", re.MULTILINE
)
_BRACKET = re.compile(rf"{_STRING}|[()]")
_METADATA = re.compile(
    rf"({_STRING})|,\s*+(?:metadata|statistics)=\{{(?:{_STRING}|[^{{}}\"]++|\{{[^{{}}]*+\}})*+\}}", re.MULTILINE
)
_NOTE = re.compile(rf"""(?<![\w.$-])("?)([A-Za-z_][\w$]*+\.[\w.$]++)\1(\s*+=\s*+)(?:{_STRING}|["'].*)|{_STRING}""")
# A string attribute of any other namespace is a note for people, or for the tool that wrote the file.
_READ_BY_COMPILERS = re.compile(
    r"(?:[mv]hlo|stablehlo|chlo|sdy|xla|tf|tosa|iree\w*|hal|flow|stream|util|vm|llvm|spirv|gpu|dlti|torch\.onnx)\."
)
_FRONTEND = re.compile(rf"(frontend_attributes\s*+=\s*+\{{)((?:{_STRING}|[^{{}}\"]++)*+)")
_FRONTEND_NOTE = re.compile(rf"(?<![\w.])(?!_|xla|composite|inlineable|MUST)([\w.]++\s*+=\s*+){_STRING}")
_COMMENT = re.compile(
    rf"({_STRING})|(?<![^\s)>}}\]])//.*|/\*(?!index=).{{,2000}}?\*/|(?<![ \t])(?:[ \t]{{2,}}+#|[ \t]#[ \t])(?!\d).*"
)
_TRACED = re.compile(r'(?<=", line )\d++, in .*\n.*|\(no text\) in .*')  # A frame, and the line that it quotes.
_LITERAL = re.compile(r"(dense|sparse)<[\[\"(][^<>\n]{24,}+|constant\(\(?\{[^()\n]{24,}+")
_BLOB = re.compile(r"0x[0-9A-Fa-f]{17,}+")
_NUMBER = r"-?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+"
_FLOAT = re.compile(r"(?<![\w.])(?!20\d{6}\.)\d++\.\d++(?:[eE][-+]?\d++)?+(?!\w|\.\d)")
_INTEGER = re.compile(r"(?<![\w.%#])-?\d{2,20}+(?!\w|\.\d)")
_PAIR = re.compile(rf"expected ({_NUMBER}), actual ({_NUMBER})")
_DIGITS = 3


def without_directories(text: str, *, keeps_relative: bool = False) -> str:
    """Each path becomes its file's name, or its place in an installed package. ONNX's `/layer/Conv` is no path."""

    def shortened(path: str) -> str:
        first = "/".join(path.split("/")[:2])
        is_rooted = _ROOTS.match(path) or (path.startswith("/") and len(first) > 1 and os.path.isdir(first))
        name = re.split(r"[/\\]", path)[-1]
        names_a_file = _FILE.search(name) and (path.startswith("/") or not keeps_relative)
        if "://" in path or not (is_rooted or names_a_file):
            return path
        if len(parts := _PACKAGES.split(path)) > 1:
            return parts[-1]
        is_file = "." in name.strip(".") or os.path.isfile(path)
        return name if is_file and "…" not in name and not os.path.isdir(path) else "<path>"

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


def without_notes(text: str) -> str:
    """IR with empty strings in the attributes that no compiler reads."""

    def emptied(found: re.Match[str]) -> str:
        is_note = found[2] and not _READ_BY_COMPILERS.match(found[2])
        return f'{found[1]}{found[2]}{found[1]}{found[3]}""' if is_note else found[0]

    return _FRONTEND.sub(lambda found: found[1] + _FRONTEND_NOTE.sub(r'\1""', found[2]), _NOTE.sub(emptied, text))


def redacted(text: str, *, keeps_relative: bool = False) -> str:
    """Quoted source, or a message that may quote some, less directories, comments, metadata and long constants."""
    text = without_metadata(without_locations(text)) if "loc(" in text or "metadata={" in text else text
    text = re.sub(r",\s*+metadata=\{.*", "", _without_comments(text))
    return without_directories(_without_literals(text), keeps_relative=keeps_relative)


def redacted_log(text: str) -> str:
    """What a compiler said of a program that has no comments or metadata. Only its tracebacks quote any source."""
    return without_directories(_without_literals(_TRACED.sub(lambda found: _without_comments(found[0]), text)))


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or "", text)


def _without_literals(text: str) -> str:
    return _BLOB.sub("0x...", _LITERAL.sub(lambda found: f"{found[1]}<..." if found[1] else "constant(...", text))


def rounded(text: str, integers: Container[int]) -> str:
    """Fractions keep their scale and lose their exact value, and the given `integers` of three digits or more go.

    Two numbers that are compared become one and their distance.
    """

    def is_long(number: str) -> bool:
        return len(re.sub(r"\D", "", number.lower().partition("e")[0]).strip("0")) > _DIGITS

    def pair(found: re.Match[str]) -> str:
        if not any(map(is_long, found.groups())):
            return found[0]
        expected, actual = map(float, found.groups())
        return f"expected about {expected:.2g}, actual off by {abs(actual - expected):.2g}"

    def single(found: re.Match[str]) -> str:
        return f"{float(found[0]):.{_DIGITS}g}…" if is_long(found[0]) else found[0]

    return _FLOAT.sub(single, _without_integers(_PAIR.sub(pair, text), integers, 100))


def without_values(text: str, integers: Container[int]) -> str:
    """Less every fraction, every value that is compared, and the given `integers` of two digits or more."""
    text = _FLOAT.sub("<value>", _PAIR.sub("expected <value>, actual <value>", text))
    return _without_integers(text, integers, 10)


def _without_integers(text: str, integers: Container[int], least: int) -> str:
    def hidden(found: re.Match[str]) -> str:
        return "<value>" if abs(number := int(found[0])) >= least and number in integers else found[0]

    return _INTEGER.sub(hidden, text)
