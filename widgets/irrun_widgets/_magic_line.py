"""Split the line of `%irrun`. A shell's rules will not do: its words are Python expressions."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, field

from IPython.core.error import UsageError

USAGE = "%irrun SOURCE [ARG ...] [NAME=ARG ...] [--backend NAME] [--wait] [-o NAME]"
_FLAGS = ("--wait", "--trusted")
_INPUTS = ("--inputs", "-i", "--input", "--flagfile")
_OPTIONS = ("--backend", *_INPUTS, "--device", "--entry", "--reference", "--rtol", "--atol", "--dynamic-shapes", "-o")
_IREE_VALUE = re.compile(r"(?:\S*=)?&?(?:\d+x)+\w+=")
_PIECE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|.""", re.DOTALL)
_KEYWORD = re.compile(r"([^\W\d]\w*)=(?!=)(.*)", re.DOTALL)


@dataclass
class MagicLine:
    """The source and the arguments are still text. A flag's value is empty."""

    positional: list[str] = field(default_factory=list)
    keywords: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


def parse(line: str) -> MagicLine:
    parsed, words = MagicLine(), iter(_words(line))
    for word in words:
        name, equals, value = word.partition("=")
        if word in _FLAGS:
            parsed.options[word] = ""
        elif name in _OPTIONS:
            value = value if equals else next(words, "")
            if not value or value.startswith("--") or value in _OPTIONS:
                raise UsageError(f"{name} needs a value.")
            if name in _INPUTS:
                parsed.inputs.append(value)
            else:
                _set_once(parsed.options, name, value)
        elif name in _FLAGS:
            raise UsageError(f"{name} takes no value.")
        elif word.startswith("--"):
            close = difflib.get_close_matches(name, _FLAGS + _OPTIONS, 1, 0.7)
            raise UsageError(f"There is no option {word}. " + (f"Did you mean {close[0]}?" if close else "See %irrun?"))
        elif keyword := _KEYWORD.fullmatch(word):
            _set_once(parsed.keywords, *keyword.groups())
        else:
            parsed.positional.append(word)
    return parsed


def _set_once(given: dict[str, str], name: str, value: str) -> None:
    if name in given:
        raise UsageError(f"{name} is given twice.")
    given[name] = value


def _words(line: str) -> list[str]:
    """Spaces and commas separate words, except inside brackets and quotes. Commas also stay in `2xf32=1,2`."""
    words, depth = [""], 0
    for piece in _PIECE.findall(line):
        if piece == "#" and not words[-1]:
            break
        if piece in ("'", '"'):
            raise UsageError(f"The quote in {words[-1]}{piece} is never closed.")
        depth += (piece in "([{") - (piece in ")]}")
        if depth <= 0 and (piece.isspace() or (piece == "," and not _IREE_VALUE.match(words[-1]))):
            words.append("")
        else:
            words[-1] += piece
    if depth > 0:
        raise UsageError(f"The bracket in {words[-1]} is never closed.")
    return [word for word in words if word]
