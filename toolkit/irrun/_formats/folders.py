"""Test-case folders: a model with its inputs and expected outputs, as ONNX's and IREE's suites lay them out."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import TensorType, dtype_named
from .._support.errors import IrrunError
from . import entries, iree_flags, parts
from .coerce import as_stored
from .confined import inside
from .iree_flags import FLAGS
from .npz import read_npz

SUFFIXES = (".onnx", ".mlir", ".hlo", ".mlirbc", ".onnxtxt", ".tflite")
_PLAIN = ("inputs.npz", "expected.npz")


@dataclass(frozen=True)
class Case:
    """A model with its inputs and expected outputs.

    `inputs` are in order or by name, `expected` in order. Either is None where the folder has none.
    """

    model: Path
    inputs: tuple[Any, ...] | Mapping[str, Any] | None
    expected: tuple[Any, ...] | None


def model_in(folder: Path) -> Path:
    """`model.*`, a saved culprit's `program.*`, or else the folder's only model."""
    models = _models(folder)
    if len(models) == 1:
        return models[0]
    found = f"several models ({', '.join(path.name for path in models[:10])}); name one" if models else "no model file"
    raise IrrunError(f"Cannot load {folder}: it is a directory that holds {found}.")


def parts_in(folder: Path) -> list[parts.Part]:
    model = model_in(folder)
    inside(folder, model.name)
    return parts.of_file(model)


def read_case(folder: Path, program: Program | None = None) -> Case:
    """Read a test case's values in its model's types. Pass the model's `program` if it is loaded already."""
    function = (program or entries.choose(parts_in(folder), None)).entry
    inputs: Any
    expected: Any
    if (folder / FLAGS).exists():
        inside(folder, FLAGS)
        inputs, expected = (iree_flags.values_in(folder / FLAGS, flag) for flag in ("input", "expected_output"))
    elif data_sets := sorted(folder.glob("test_data_set_*")):
        inputs = _onnx_values(folder, f"{data_sets[0].name}/input", function.inputs)
        expected = _onnx_values(folder, f"{data_sets[0].name}/output", function.outputs)
    else:
        paths = (inside(folder, name) for name in _PLAIN)
        inputs, expected = (read_npz(path, raw=True) if path.exists() else None for path in paths)
    if isinstance(expected, Mapping):
        names = [value.name for value in function.outputs]
        expected = [expected[name] for name in (names if set(names) == set(expected) else expected)]
    inputs = inputs if isinstance(inputs, Mapping) else _typed(inputs, function.inputs)
    return Case(model_in(folder), inputs, _typed(expected, function.outputs))


def data_files(folder: Path) -> list[Path]:
    """The files that `read_case` takes values from. Raises if one of them, or the model, is not the folder's own."""
    if (folder / FLAGS).exists():
        inside(folder, FLAGS)
        names = iree_flags.files_in(folder / FLAGS)
    elif data_sets := sorted(folder.glob("test_data_set_*")):
        names = [str(path.relative_to(folder)) for path in data_sets[0].rglob("*") if not path.is_dir()]
    else:
        names = [name for name in _PLAIN if (folder / name).exists()]
    models = _models(folder)
    for name in (*names, *(path.name for path in models if len(models) == 1)):
        inside(folder, name)
    return [folder / name for name in names]


def _models(folder: Path) -> list[Path]:
    """One, if its name marks it out."""
    files = sorted(path for path in folder.glob("*") if path.suffix.lower() in SUFFIXES or path.stem == "model")
    named = [path for path in files if path.stem == "model"] or [path for path in files if path.stem == "program"]
    named.sort(key=lambda path: (*SUFFIXES, path.suffix.lower()).index(path.suffix.lower()))
    return named[:1] or files


def _typed(arrays: Sequence[Any] | None, values: Sequence[Value]) -> tuple[Any, ...] | None:
    if not arrays:
        return None
    if len(arrays) != len(values):
        return tuple(arrays)
    return tuple(
        as_stored(np.asarray(array), dtype_named(value.type.dtype), signless=True)
        if isinstance(array, np.ndarray) and isinstance(value.type, TensorType)
        else array
        for array, value in zip(arrays, values, strict=True)
    )


def _onnx_values(folder: Path, prefix: str, values: Sequence[Value]) -> list[Any]:
    from .onnx.tensors import read_value

    found: list[Any] = []
    while os.path.exists(inside(folder, name := f"{prefix}_{len(found)}.pb")):
        found.append(read_value(folder / name, str(values[len(found)].type) if len(found) < len(values) else ""))
    return found
