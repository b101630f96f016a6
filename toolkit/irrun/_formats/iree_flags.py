"""Values as `iree-run-module` takes them: one `--input=` at a time, or a file of such flags."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.memory import require_room
from .._graph.types import TensorType, dtype_named, iinfo, is_integer
from .._support.errors import IrrunError, summarize
from .._support.files import explained
from .coerce import Signless, as_stored
from .confined import inside
from .mlir.types import DTYPES
from .npz import read_npy
from .source import quote
from .text.decode import decode, plain

FLAGS = "run_module_io_flags.txt"
_FLAG = re.compile(r"""\s*["']?--(input|expected_output)=(.*)""")
_BUFFER = re.compile(r"&?((?:\d+x)*)([a-zA-Z][\w<>]*)\s*(?:=\s*(.*))?", re.DOTALL)
_SIZED = re.compile(r"(i|si|ui|f)(\d+)(E\w+)?")
_VALUE = re.compile(
    rf"&?(\d+x)+[a-zA-Z][\w<>]*\s*(=.*)?|&?({_SIZED.pattern}|bf16)\s*=.*|[@+*].+\.npy|\(null\)", re.DOTALL
)
_INTEGER = re.compile(r"[+-]?(?:(0[xX][0-9a-fA-F]+)|(0[0-7]*)|[1-9][0-9]*)")
_ELEMENTS = {name: dtype for name, dtype in DTYPES.items() if name not in ("index", "tf32", "ui1")}
_ELEMENTS |= {"cf64": "complex64", "cf128": "complex128"}


def is_value(text: str) -> bool:
    """Whether `text` has one of IREE's forms, other than a bare number or a bare element type."""
    return bool(_VALUE.fullmatch(text))


def file_in(text: str) -> str | None:
    """The name of the file that a value is read from."""
    match = re.fullmatch(r"(?:[^=@*]+=\s*)?(?:[@*]|\+(?![\d.]+(?:[eE\s,\]]|$)|(?i:inf)\b))(.+)", text)
    return match[1] if match else None


class Values:
    """Reads successive values, of which `+file` and `*file` go on where the last one stopped in that file."""

    def __init__(self, locate: Callable[[str], Path]) -> None:
        self._locate = locate
        self._arrays: dict[Path, list[np.ndarray]] = {}  # Those of each `.npy` file that are still to come.
        self._offsets: dict[Path, int] = {}  # Into each raw file.

    def read(self, text: str, place: str = "") -> list[Any]:
        """One value, or several for `*file.npy`. `place` says in an error where the text stands."""
        try:
            return self._read(text)
        except (IrrunError, ValueError, TypeError, OverflowError, OSError) as error:
            cause = str(error) if isinstance(error, IrrunError | ValueError) else summarize(error)
            raise IrrunError(f"Cannot read {quote(text)}{place}: {cause.rstrip('.')}.") from error

    def finish(self, place: str = "") -> None:
        """Raise if bytes are left over in a raw file: a shape or a type was wrong."""
        for file, offset in self._offsets.items():
            if (size := file.stat().st_size) != offset:
                raise IrrunError(f"Cannot read the values{place}: {file} has {size} bytes, not {offset}.")

    def _read(self, text: str) -> list[Any]:
        name = file_in(text)
        if name and text[0] in "@+*":
            return self._next_arrays(text[0], self._locate(name))
        if text == "(null)":
            return [None]
        if re.fullmatch(r"[+-]?(\.?\d.*|inf|nan)", text, re.IGNORECASE) and not is_value(text):
            return [_integer(text) if _INTEGER.fullmatch(text) else _float(text)]
        if not (match := _BUFFER.fullmatch(text)):
            raise ValueError("expected a value such as 2x3xf32=@input.bin")
        if match[2] not in _ELEMENTS:
            raise ValueError(f"unknown element type {match[2]}")
        shape = tuple(map(int, match[1].split("x")[:-1]))
        dtype, content = dtype_named(_ELEMENTS[match[2]]), match[3] or "0"
        require_room(TensorType(dtype.name, shape))
        is_signless = match[2].startswith("i") and is_integer(dtype)
        if not name:
            array = _spelled_out(content, shape, dtype, is_signless)
        elif name.endswith(".npy"):
            array = as_stored(self._next_arrays(content[0], self._locate(name))[0], dtype, signless=True)
            if array.dtype.name != dtype.name or array.shape not in (shape, (math.prod(shape),)):
                raise ValueError(f"the file holds a {TensorType(array.dtype.name, array.shape)}")
        else:
            array = self._next_bytes(content[0], self._locate(name), math.prod(shape) * dtype.itemsize).view(dtype)
        return [array.reshape(shape).view(Signless if is_signless else np.ndarray)]

    def _next_arrays(self, mode: str, file: Path) -> list[np.ndarray]:
        if mode == "@" or file not in self._arrays:
            self._arrays[file] = read_npy(file)
        if not (rest := self._arrays[file]):
            raise ValueError("the file has no more arrays")
        count = len(rest) if mode == "*" else 1
        self._arrays[file] = rest[count:]
        return rest[:count]

    def _next_bytes(self, mode: str, file: Path, count: int) -> np.ndarray:
        start = 0 if mode == "@" else self._offsets.get(file, 0)
        with explained(str(file)):
            if (size := file.stat().st_size) < start + count:
                raise ValueError(f"the file has {size} bytes, not {start + count}")
            self._offsets[file] = start + count
            return np.fromfile(file, np.uint8, count, offset=start)


def values_in(file: Path, flag: str) -> list[Any]:
    """The value of each `--input` or `--expected_output`. The files that they name must be in this one's folder."""
    values, found = Values(partial(inside, file.parent)), []
    for line, name, text in _flags(file):
        if name == flag:
            found += values.read(text, f" at {file}:{line}")
    values.finish(f" of {file}")
    return found


def files_in(file: Path) -> list[str]:
    return [file.name, *filter(None, (file_in(text) for _, _, text in _flags(file)))]


def _flags(file: Path) -> list[tuple[int, str, str]]:
    with explained(f"Cannot read {file}"):
        lines = plain(decode(file.read_bytes())).split("\n")
    matches = enumerate(map(_FLAG.fullmatch, lines), 1)
    return [(line, match[1], match[2].strip().strip("\"'")) for line, match in matches if match]


def _spelled_out(content: str, shape: tuple[int, ...], dtype: np.dtype, is_signless: bool) -> np.ndarray:
    """`[1 2 3][4 5 6]`, `1,2,3`, or one number for all elements."""
    words, size = re.findall(r"[^\s,\[\]]+", content), math.prod(shape)
    if len(words) not in (1, size):
        raise ValueError(f"it has {len(words)} numbers, and its shape takes {size}, or one for all")
    if is_integer(dtype) or dtype.kind == "b":
        integers = list(map(_integer, words))
        least, most = (0, 1) if dtype.kind == "b" else (iinfo(dtype).min, iinfo(dtype).max)
        if outside := [each for each in integers if not least <= each <= (most - least if is_signless else most)]:
            raise ValueError(f"{dtype} cannot hold {outside[0]}")
        numbers = np.array([each if each <= most else each + 2 * least for each in integers], dtype)
    else:
        with np.errstate(over="ignore"):  # IREE makes it infinite too.
            numbers = np.array(list(map(_float, words))).astype(dtype)
    return np.full(shape, numbers[0], dtype) if numbers.size == 1 else numbers


def _integer(word: str) -> int:
    """As C reads it, and so IREE: a leading zero means octal."""
    if not (match := _INTEGER.fullmatch(word)):
        raise ValueError(f"{quote(word)} is not an integer")
    return int(word, 16 if match[1] else 8 if match[2] else 10)


def _float(word: str) -> float:
    try:
        return float.fromhex(word) if "0x" in word.lower() else float(word)
    except ValueError:
        raise ValueError(f"{quote(word)} is not a number") from None
