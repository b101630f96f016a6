"""Tensors and text as Python source. Torch's tensors keep their strides and shared storage."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._formats.aten.source import comment, literal
from .._formats.npz import pack
from .._graph.types import is_inexact

WIDTH = 116

LOADER = """\
def load(file, key, dtype):
    with numpy.load({folder} / file) as archive:
        return torch.from_numpy(archive[key].reshape(-1).view("uint8")).view(dtype).clone()"""


def assignment(opening: str, group: str, names: Sequence[str], values: Sequence[Any], *, inline: bool) -> str:
    """`opening`, the tensors, and a closing bracket. Unless `inline`, they are read from the file `<group>.npz`."""

    def tensor(value: Any, key: str) -> str:
        if not isinstance(value, np.ndarray):
            return literal(value)
        if not value.size:
            return f"torch.empty({value.shape}, dtype=torch.{value.dtype.name})"
        return (
            _written_out(value) if inline else f'load("{group}.npz", "{key}", torch.{value.dtype.name}){_shaped(value)}'
        )

    entries, members = pack(names, values)
    storages: dict[str, np.dtype] = {}
    lines, items = [], []
    for index, (entry, value) in enumerate(zip(entries, values, strict=True)):
        if (key := entry.get("storage")) is None:
            item = tensor(value, f"arr_{index}")
        else:
            if key not in storages:
                storages[key] = value.dtype
                lines.append(f"{group}_{key} = {tensor(members[key].view(value.dtype), key)}")
            retyped = f".view(torch.{value.dtype.name})" * (storages[key] != value.dtype)
            item = f"{group}_{key}{retyped}.as_strided({value.shape}, {entry['strides']}, {entry['offset']})"
        items.append(textwrap.indent(f"{item},  # {comment(entry['name'])}", "    "))
    return "\n".join([*lines, opening, *items, ")"] if items else [f"{opening})"])


def _written_out(value: np.ndarray) -> str:
    if count(value) == 1:
        return f"torch.full({value.shape}, {_number(value.flat[0])}, dtype=torch.{value.dtype.name})"
    numbers = list(map(_number, value.flat))
    return f"torch.tensor({_listed(numbers)}, dtype=torch.{value.dtype.name}){_shaped(value)}"


def array(value: np.ndarray) -> str:
    """As a NumPy array."""
    dtype = _numpy_dtype(value.dtype)
    if not value.size:
        return f"numpy.empty({value.shape}, {dtype})"
    if value.dtype.hasobject:
        return f"numpy.array([{', '.join(ascii(str(item)) for item in value.flat)}], object){_shaped(value)}"
    if count(value) == 1:
        return f"numpy.full({value.shape}, {_number(value.flat[0])}, {dtype})"
    return f"numpy.array({_listed(list(map(_number, value.flat)))}, {dtype}){_shaped(value)}"


def stored(value: np.ndarray, member: str) -> str:
    """The array again, from an expression for its member of an `.npz`."""
    if value.dtype.hasobject:
        return f"{member}.astype(object)"
    return member if hasattr(np, value.dtype.name) else f"{member}.view({_numpy_dtype(value.dtype)})"


def count(value: Any) -> int:
    """How many numbers it takes to write it."""
    if not isinstance(value, np.ndarray):
        return 1
    if value.dtype.hasobject or not value.size:
        return value.size
    return 1 if value.tobytes() == value.reshape(-1)[:1].tobytes() * value.size else value.size


def block(text: str) -> str:
    """A string of several lines, which nothing in `text` can end."""
    escaped = "".join(c if c == "\n" or (c.isprintable() and c != "\\") else ascii(c)[1:-1] for c in text)
    escaped = escaped.replace('"""', r"\"\"\"")
    return '"""\\\n' + escaped + ("" if escaped.endswith("\n") else "\\\n") + '"""'


def _numpy_dtype(dtype: np.dtype) -> str:
    if dtype.kind in "bO":
        return dtype.name
    return f"{'numpy' if hasattr(np, dtype.name) else 'ml_dtypes'}.{dtype.name}"


def _listed(numbers: Sequence[str]) -> str:
    text = ", ".join(numbers)
    if len(text) > 60:
        lines = textwrap.wrap(text, WIDTH - 12, break_on_hyphens=False, break_long_words=False)
        text = "".join(f"\n    {line}" for line in lines) + "\n"
    return f"[{text}]"


def _shaped(value: np.ndarray) -> str:
    return f".reshape({value.shape})" if value.ndim != 1 else ""


def _number(element: Any) -> str:
    """The shortest text that gives exactly this element again."""
    if element.dtype.kind == "c":
        return literal(complex(element))
    if not is_inexact(element.dtype):
        return repr(element.item())
    short = float(str(element))
    return literal(short if element.dtype.type(short) == element else float(element))
