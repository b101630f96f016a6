"""Tensors and text as Python source, for torch or for NumPy. Torch's tensors keep their strides and shared storage."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._formats.aten.source import comment, literal
from .._formats.npz import pack
from .._graph.types import is_inexact

WIDTH = 116
_PERIOD = 7  # That of the counting which a search puts in place of inputs.


@dataclass(frozen=True)
class Library:
    """How a script writes its tensors."""

    literal: Callable[[np.ndarray], str]  # An expression that holds the values.
    loaded: Callable[[str, str, np.ndarray], str]  # One that reads a file's member, given a tensor like it.
    converted: Callable[[str, np.dtype], str]  # One for what `stand_in` gave, as the compiler takes it.
    loader: str  # The function `load`, which reads from beside the script.


def assignment(
    opening: str, group: str, names: Sequence[str], values: Sequence[Any], made: Callable[[str, str], str], device: str
) -> str:
    """`opening`, the tensors on that `device`, and a closing bracket.

    `made` takes a tensor's name and its member of an `.npz`. It gives an expression for it, or for a view's storage.
    """

    def tensor(value: Any, name: str, key: str) -> str:
        if not isinstance(value, np.ndarray):
            return literal(value)
        empty = f"torch.empty({value.shape}, dtype=torch.{value.dtype.name})"
        return (made(name, key) if value.size else empty) + moving(device)

    entries, _ = pack(names, values)
    storages: dict[str, np.dtype] = {}
    lines, items = [], []
    for index, (entry, value) in enumerate(zip(entries, values, strict=True)):
        if (key := entry.get("storage")) is None:
            item = tensor(value, entry["name"], f"arr_{index}")
        else:
            if key not in storages:
                storages[key] = value.dtype
                lines.append(f"{group}_{key} = {made(entry['name'], key)}{moving(device)}")
            retyped = f".view(torch.{value.dtype.name})" if storages[key] != value.dtype else ""
            item = f"{group}_{key}{retyped}.as_strided({value.shape}, {entry['strides']}, {entry['offset']})"
        items.append(textwrap.indent(f"{item},  # {comment(entry['name'])}", "    "))
    return "\n".join([*lines, opening, *items, ")"] if items else [f"{opening})"])


def moving(device: Any) -> str:
    """The call that takes a new tensor to a device."""
    return "" if str(device) == "cpu" else f".to({str(device)!r})"


def tensor(value: np.ndarray) -> str:
    """As a torch tensor."""
    dtype, pattern = f"dtype=torch.{value.dtype.name}", period(value)
    if pattern.size == 1:
        return f"torch.full({value.shape}, {_number(pattern[0])}, {dtype})"
    repeated = f".repeat({-(-value.size // pattern.size)})[:{value.size}]" if pattern.size < value.size else ""
    return f"torch.tensor({_listed(list(map(_number, pattern)))}, {dtype}){repeated}{shaped(value)}"


def array(value: np.ndarray) -> str:
    """As a NumPy array."""
    dtype = numpy_dtype(value.dtype)
    if not value.size:
        return f"numpy.empty({value.shape}, {dtype})"
    if value.dtype.hasobject:
        return f"numpy.array([{', '.join(ascii(str(item)) for item in value.flat)}], object){shaped(value)}"
    if (pattern := period(value)).size == 1:
        return f"numpy.full({value.shape}, {_number(pattern[0])}, {dtype})"
    listed = f"numpy.array({_listed(list(map(_number, pattern)))}, {dtype})"
    return f"numpy.resize({listed}, {value.shape})" if pattern.size < value.size else listed + shaped(value)


def _loaded_array(file: str, key: str, value: np.ndarray) -> str:
    member = f'load("{file}", "{key}")'
    if value.dtype.hasobject:
        return f"{member}.astype(object)"
    return member if hasattr(np, value.dtype.name) else f"{member}.view({numpy_dtype(value.dtype)})"


def _loaded_tensor(file: str, key: str, value: np.ndarray) -> str:
    return f'load("{file}", "{key}", torch.{value.dtype.name}){shaped(value)}'


def _as_array(source: str, dtype: np.dtype) -> str:
    return source if dtype.isbuiltin == 1 else f"{source}.astype({numpy_dtype(dtype)})"


def _as_tensor(source: str, dtype: np.dtype) -> str:
    return f"torch.tensor({source})" if dtype.isbuiltin == 1 else f"torch.tensor({source}).to(torch.{dtype.name})"


_OPEN = "    with numpy.load(pathlib.Path(__file__).parent / file) as archive:\n        return "
NUMPY = Library(array, _loaded_array, _as_array, f"def load(file, key):\n{_OPEN}archive[key]")
TORCH = Library(
    tensor,
    _loaded_tensor,
    _as_tensor,
    f'def load(file, key, dtype):\n{_OPEN}torch.from_numpy(archive[key].reshape(-1).view("uint8")).view(dtype).clone()',
)


def count(value: Any) -> int:
    """How many numbers it takes to write it."""
    if not isinstance(value, np.ndarray):
        return 1
    return value.size if value.dtype.hasobject or not value.size else period(value).size


def period(value: np.ndarray) -> np.ndarray:
    """The few numbers that it repeats from start to end, or else all of them."""
    if not any(value.strides):  # A broadcast, which may be too large to hold.
        return value.flat[:1]
    flat = np.ascontiguousarray(value).reshape(-1)
    rows = flat.view(np.uint8).reshape(flat.size, -1)
    for length in (1, _PERIOD) if flat.size > 2 * _PERIOD else (1,):
        if all(np.array_equal(some[length:], some[:-length]) for some in (rows[: 3 * _PERIOD], rows)):
            return flat[:length]
    return flat


def block(text: str) -> str:
    """A string of several lines, which nothing in `text` can end."""
    escaped = "".join(c if c == "\n" or (c.isprintable() and c != "\\") else ascii(c)[1:-1] for c in text)
    escaped = escaped.replace('"""', r"\"\"\"")
    return '"""\\\n' + escaped + ("" if escaped.endswith("\n") else "\\\n") + '"""'


def numpy_dtype(dtype: np.dtype) -> str:
    if dtype.kind in "bO":
        return dtype.name
    return f"{'numpy' if hasattr(np, dtype.name) else 'ml_dtypes'}.{dtype.name}"


def _listed(numbers: Sequence[str]) -> str:
    text = ", ".join(numbers)
    if len(text) > 60:
        lines = textwrap.wrap(text, WIDTH - 12, break_on_hyphens=False, break_long_words=False)
        text = "".join(f"\n    {line}" for line in lines) + "\n"
    return f"[{text}]"


def shaped(value: np.ndarray) -> str:
    return f".reshape({value.shape})" if value.ndim != 1 else ""


def _number(element: Any) -> str:
    """The shortest text that gives exactly this element again."""
    if element.dtype.kind == "c":
        return literal(complex(element))
    if not is_inexact(element.dtype):
        return repr(element.item())
    short = float(str(element))
    return literal(short if element.dtype.type(short) == element else float(element))
