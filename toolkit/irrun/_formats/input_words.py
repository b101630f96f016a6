"""Arguments that stand for values: the paths of files, and IREE's `--input=` forms."""

from __future__ import annotations

import contextlib
import inspect
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._support.errors import IrrunError
from . import iree_flags
from .coerce import Signless
from .input_files import SUFFIXES, Contents, Labelled, read_file
from .npz import without_void
from .source import listed

_FILE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?::(.+))?", re.IGNORECASE)
_FLAG = re.compile(r"--(?:input|flagfile)=")
_NUMBER = re.compile(r"[+-]?(0x[0-9a-f]+|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)", re.IGNORECASE)


class Word(str):
    """Text that stands for inputs whatever it looks like, as the value of `--inputs` does."""


def is_word(given: Any) -> bool:
    """Whether one of several arguments stands for values. Any other string is an argument in its own right."""
    if isinstance(given, Word | os.PathLike):
        return True
    return isinstance(given, str) and bool(_FILE.fullmatch(given) or _FLAG.match(given) or iree_flags.is_value(given))


def read_words(args: Sequence[Any] | Mapping[str, Any], raw: bool) -> Contents:
    """`args`, with the values in place of each word. `raw` keeps open the dtypes that only a program of IR can tell."""
    values = iree_flags.Values(lambda name: Path(os.path.expanduser(name)))
    parts: list[tuple[str, Contents]] = []
    for name, given in args.items() if isinstance(args, Mapping) else ((None, each) for each in args):
        contents: Contents = (given,)
        if is_word(given):
            name, word = (name, given) if name is not None else _named(given)
            contents = _contents(word, values)
            contents = contents if raw else _typed(contents, str(word))
        label = str(given) if is_word(given) else f"a {type(given).__name__}"
        parts.append((label, contents if name is None else {name: _only(contents)}))
    values.finish()
    return _joined(parts)


def ordered(args: Any, names: Container[str]) -> Any:
    """`args`, but in order if their files named them and the program has none of those `names`."""
    if isinstance(args, Labelled) and not any(each in names for name in args for each in (name, f"%{name}")):
        return tuple(args.values())
    return args


def ordered_for(function: Callable[..., Any], args: Any) -> Any:
    """As `ordered`, for a call of a Python function."""
    if not isinstance(args, Labelled):
        return args
    signature = inspect.signature(function)
    with contextlib.suppress(TypeError):
        signature.bind(**args)  # It may take any keywords.
        return args
    return ordered(args, signature.parameters)


def files_named(words: Iterable[str]) -> list[str]:
    """The files that these words have read."""
    bare = [_bare(_named(word)[1]) for word in words]
    return [iree_flags.file_in(word) or word if _is_iree(word) else _with_key(word)[0] for word in bare]


def _named(given: Any) -> tuple[str | None, Any]:
    """`NAME=WORD` is for the input of that name."""
    if isinstance(given, str) and not (_FLAG.match(given) or _is_iree(_bare(given)) or os.path.exists(given)):
        name, _, word = given.partition("=")
        if name and word and not os.path.exists(_with_key(given)[0]):
            return name, word
    return None, given


def _bare(word: str) -> str:
    """Without the flag in front, and the quotes that IREE also takes off."""
    word = _FLAG.sub("", word, count=1) if _FLAG.match(word) else word
    return word[1:-1] if len(word) > 2 and word[0] == word[-1] in "\"'" else word


def _is_iree(word: str) -> bool:
    return bool(iree_flags.is_value(word) or _NUMBER.fullmatch(word)) and not os.path.exists(word)


def _with_key(word: str) -> tuple[str, str | None]:
    """`FILE:KEY` is one item of the file."""
    path, (folder, _, number) = os.path.expanduser(word), os.path.expanduser(word).rpartition(":")
    if os.path.exists(path):
        return path, None
    if os.path.isdir(folder):
        return folder, number
    return (match[1], match[2]) if (match := _FILE.fullmatch(path)) else (path, None)


def _contents(word: Any, values: iree_flags.Values) -> Contents:
    if isinstance(word, os.PathLike):
        return read_file(Path(word).expanduser())
    if _is_iree(word := _bare(word)):
        return tuple(values.read(word))
    path, key = _with_key(word)
    return read_file(Path(path if os.path.exists(path) else path.removeprefix("@")), key)


def _typed(contents: Contents, place: str) -> Contents:
    def typed(name: object, value: Any) -> Any:
        if isinstance(value, Signless):
            return np.array(value)
        return without_void(value, str(name), place) if isinstance(value, np.ndarray) else value

    if isinstance(contents, dict):
        return type(contents)({name: typed(name, value) for name, value in contents.items()})
    return tuple(typed(f"array {index}", value) for index, value in enumerate(contents))


def _only(contents: Contents) -> Any:
    """A file's one value; several make one argument, a tuple or a dict."""
    if len(contents) == 1:
        return next(iter(contents.values() if isinstance(contents, dict) else contents))
    return dict(contents) if isinstance(contents, dict) else contents


def _joined(parts: list[tuple[str, Contents]]) -> Contents:
    """All in order or all by name. Names that files gave in passing yield to an order."""
    by_name = [label for label, part in parts if type(part) is dict]
    in_order = [label for label, part in parts if isinstance(part, tuple)]
    if by_name and in_order:
        raise IrrunError(
            f"{by_name[0]} gives inputs by name, and {in_order[0]} in order. Give all one way: "
            "NAME=FILE names an input, and FILE:NAME takes one tensor from a file."
        )
    names = [name for _, part in parts if isinstance(part, dict) for name in part]
    twice = sorted({name for name in names if names.count(name) > 1})
    if by_name and twice:
        raise IrrunError(f"Input {listed(twice)} is given twice.")
    values = [value for _, part in parts for value in (part.values() if isinstance(part, dict) else part)]
    if in_order or twice:
        return tuple(values)
    return (dict if by_name else Labelled)(zip(names, values, strict=True))
