"""Tensors as Python source, with their real values, strides and shared storage."""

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
    numbers = [_number(element) for element in value.reshape(-1)]
    if len(set(numbers)) == 1:
        return f"torch.full({value.shape}, {numbers[0]}, dtype=torch.{value.dtype.name})"
    text = ", ".join(numbers)
    if len(text) > 60:
        lines = textwrap.wrap(text, WIDTH - 12, break_on_hyphens=False, break_long_words=False)
        text = "".join(f"\n    {line}" for line in lines) + "\n"
    return f"torch.tensor([{text}], dtype=torch.{value.dtype.name}){_shaped(value)}"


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
