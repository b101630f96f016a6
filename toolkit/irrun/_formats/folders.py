"""Test-case folders: a model with its inputs and expected outputs, as ONNX's and IREE's suites lay them out."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import IrrunError, summarize
from .._graph.model import Value
from .._graph.program import Program
from .._graph.room import require_room
from .._graph.types import TensorType, dtype_named
from . import entries, parts
from .coerce import as_stored
from .npz import read_npz
from .text.decode import decode

SUFFIXES = (".onnx", ".mlir", ".hlo", ".mlirbc", ".onnxtxt", ".tflite")
FLAGS = "run_module_io_flags.txt"
_FLAG = re.compile(r"""^\s*["']?--(input|expected_output)=(.*)""", re.MULTILINE)
_BUFFER = re.compile(r"((?:\d+x)*)([a-z][\w<>]*)(?:=(.*))?")
_ELEMENTS = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_KINDS = {"i": "int", "si": "int", "ui": "uint", "f": "float"}


@dataclass(frozen=True)
class Case:
    """`inputs` are in order or by name, `expected` in order. Either is None where the folder has none."""

    model: Path
    inputs: tuple[Any, ...] | Mapping[str, Any] | None
    expected: tuple[Any, ...] | None


def model_in(folder: Path) -> Path:
    """`model.*`, a saved culprit's `program.*`, or else the folder's only model."""
    files = sorted(path for path in folder.glob("*") if path.suffix in SUFFIXES or path.stem == "model")
    named = [path for path in files if path.stem == "model"] or [path for path in files if path.stem == "program"]
    named.sort(key=lambda path: (*SUFFIXES, path.suffix).index(path.suffix))
    if named or len(files) == 1:
        return (named or files)[0]
    found = f"several models ({', '.join(path.name for path in files[:10])}); name one" if files else "no model file"
    raise IrrunError(f"Cannot load {folder}: it is a directory that holds {found}.")


def read_case(folder: Path, program: Program | None = None) -> Case:
    """The types come from the model's signature, so pass its `program` if it is loaded already."""
    model = model_in(folder)
    function = (program or entries.choose(parts.of_file(model), None)).entry
    inputs: Any
    expected: Any
    if (folder / FLAGS).exists():
        inputs, expected = _iree_values(folder / FLAGS)
    elif data_sets := sorted(folder.glob("test_data_set_*")):
        inputs = _onnx_values(data_sets[0], "input", function.inputs)
        expected = _onnx_values(data_sets[0], "output", function.outputs)
    else:
        paths = folder / "inputs.npz", folder / "expected.npz"
        inputs, expected = (read_npz(path, raw=True) if path.exists() else None for path in paths)
    if isinstance(expected, Mapping):
        names = [value.name for value in function.outputs]
        expected = [expected[name] for name in (names if set(names) == set(expected) else expected)]
    inputs = inputs if isinstance(inputs, Mapping) else _typed(inputs, function.inputs)
    return Case(model, inputs, _typed(expected, function.outputs))


def data_files(folder: Path) -> list[Path]:
    """The files that `read_case` takes values from."""
    if (folder / FLAGS).is_file():
        values = (text.strip().strip("\"'") for _, text in _FLAG.findall(decode((folder / FLAGS).read_bytes())))
        return [folder / FLAGS, *(folder / text.partition("@")[2] for text in values if "@" in text)]
    if data_sets := sorted(folder.glob("test_data_set_*")):
        return [path for path in data_sets[0].rglob("*") if path.is_file()]
    return [path for path in (folder / "inputs.npz", folder / "expected.npz") if path.exists()]


def _typed(arrays: Sequence[Any] | None, values: Sequence[Value]) -> tuple[Any, ...] | None:
    if not arrays:
        return None
    if len(arrays) != len(values):
        return tuple(arrays)
    return tuple(
        as_stored(array, dtype_named(value.type.dtype), signless=True)
        if isinstance(array, np.ndarray) and isinstance(value.type, TensorType)
        else array
        for array, value in zip(arrays, values, strict=True)
    )


def _onnx_values(folder: Path, prefix: str, values: Sequence[Value]) -> list[Any]:
    import onnx
    from onnx import numpy_helper

    found: list[Any] = []
    while (path := folder / f"{prefix}_{len(found)}.pb").exists():
        declared = str(values[len(found)].type) if len(found) < len(values) else ""
        try:  # The three messages cannot be told apart by their bytes.
            if declared.startswith("seq"):
                found.append(numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes())))
            elif declared.startswith("optional"):
                found.append(numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes())))
            else:
                found.append(numpy_helper.to_array(onnx.TensorProto.FromString(path.read_bytes()), str(folder)))
        except Exception as error:  # Protobuf, onnx and NumPy each have their own ways to fail.
            raise IrrunError(f"Cannot read {path}: {summarize(error)}") from error
    return found


def _iree_values(path: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    found: dict[str, list[np.ndarray]] = {"input": [], "expected_output": []}
    text = ""
    try:
        for flag, text in _FLAG.findall(decode(path.read_bytes())):
            found[flag].append(_iree_value(text.strip().strip("\"'"), path.parent))
    except (OSError, ValueError, TypeError, OverflowError, EOFError, MemoryError) as error:
        raise IrrunError(f"Cannot read {text[:80]!r} of {path}: {summarize(error)}") from error
    return found["input"], found["expected_output"]


def _iree_value(text: str, folder: Path) -> np.ndarray:
    """`@file.npy`, `2x3xf32=@file.bin`, `2x3xf32=[1 2 3][4 5 6]`, one number for all elements, or none for zeros."""
    if text.startswith("@"):
        return np.load(folder / text[1:], allow_pickle=False)
    if not (match := _BUFFER.fullmatch(text)):
        raise ValueError("expected a value such as 2x3xf32=@input.bin")
    shape, dtype, content = tuple(map(int, match[1].split("x")[:-1])), _iree_dtype(match[2]), match[3] or "0"
    require_room(TensorType(dtype.name, shape))
    if content.startswith("@") and content.endswith(".npy"):
        return as_stored(np.load(folder / content[1:], allow_pickle=False), dtype, signless=True).reshape(shape)
    if content.startswith("@"):
        size = (folder / content[1:]).stat().st_size
        if size != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the file has {size} bytes, not {math.prod(shape) * dtype.itemsize}")
        return np.frombuffer((folder / content[1:]).read_bytes(), dtype).reshape(shape)
    number = int if "int" in dtype.name or dtype.kind == "b" else float
    numbers = np.array([number(word) for word in re.findall(r"[^\s,\[\]]+", content)]).astype(dtype)
    return np.full(shape, numbers[0], dtype) if numbers.size == 1 else numbers.reshape(shape)


def _iree_dtype(element: str) -> np.dtype:
    if element in _ELEMENTS:
        return dtype_named(_ELEMENTS[element])
    if not (match := re.fullmatch(r"(i|si|ui|f)(\d+)(E\w+)?", element)):
        raise ValueError(f"unknown element type {element}")
    return dtype_named(_KINDS[match[1]] + match[2] + (f"_{match[3].lower()}" if match[3] else ""))
