"""Inputs and expected outputs as IREE's suites give them: a file of flags for `iree-run-module`."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from .._errors import IrrunError, summarize
from .._graph.room import require_room
from .._graph.types import TensorType, dtype_named
from .coerce import as_stored
from .confined import inside
from .source import quote
from .text.decode import decode, plain

FLAGS = "run_module_io_flags.txt"
_FLAG = re.compile(r"""^\s*["']?--(input|expected_output)=(.*)""", re.MULTILINE)
_BUFFER = re.compile(r"((?:\d+x)*)([a-z][\w<>]*)(?:=(.*))?")
_ELEMENTS = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_KINDS = {"i": "int", "si": "int", "ui": "uint", "f": "float"}


def values_in(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    found: dict[str, list[np.ndarray]] = {"input": [], "expected_output": []}
    for flag, text in _flags(folder):
        try:
            found[flag].append(_value(text, folder))
        except Exception as error:  # NumPy has many ways to fail on a header.
            cause = error if isinstance(error, IrrunError) else summarize(error)
            raise IrrunError(f"Cannot read {quote(text)} of {folder / FLAGS}: {cause}") from error
    return found["input"], found["expected_output"]


def files_in(folder: Path) -> list[str]:
    return [FLAGS, *(text.partition("@")[2] for _, text in _flags(folder) if "@" in text)]


def _flags(folder: Path) -> list[tuple[str, str]]:
    try:
        content = plain(decode(inside(folder, FLAGS).read_bytes()))
    except OSError as error:
        raise IrrunError(f"Cannot read {folder / FLAGS}: {error.strerror or error}.") from error
    return [(flag, text.strip().strip("\"'")) for flag, text in _FLAG.findall(content)]


def _value(text: str, folder: Path) -> np.ndarray:
    """`@file.npy`, `2x3xf32=@file.bin`, `2x3xf32=[1 2 3][4 5 6]`, one number for all elements, or none for zeros."""
    if text.startswith("@"):
        return _npy(inside(folder, text[1:]))
    if not (match := _BUFFER.fullmatch(text)):
        raise ValueError("expected a value such as 2x3xf32=@input.bin")
    shape, dtype, content = tuple(map(int, match[1].split("x")[:-1])), _dtype(match[2]), match[3] or "0"
    require_room(TensorType(dtype.name, shape))
    if content.startswith("@"):
        file = inside(folder, content[1:])
        if content.endswith(".npy"):
            return as_stored(_npy(file), dtype, signless=True).reshape(shape)
        if (size := file.stat().st_size) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the file has {size} bytes, not {math.prod(shape) * dtype.itemsize}")
        return np.frombuffer(file.read_bytes(), dtype).reshape(shape)
    number = int if "int" in dtype.name or dtype.kind == "b" else float
    numbers = np.array([number(word) for word in re.findall(r"[^\s,\[\]]+", content)]).astype(dtype)
    return np.full(shape, numbers[0], dtype) if numbers.size == 1 else numbers.reshape(shape)


def _npy(file: Path) -> np.ndarray:
    with file.open("rb") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _dtype(element: str) -> np.dtype:
    if element in _ELEMENTS:
        return dtype_named(_ELEMENTS[element])
    if not (match := re.fullmatch(r"(i|si|ui|f)(\d+)(E\w+)?", element)):
        raise ValueError(f"unknown element type {element}")
    return dtype_named(_KINDS[match[1]] + match[2] + (f"_{match[3].lower()}" if match[3] else ""))
