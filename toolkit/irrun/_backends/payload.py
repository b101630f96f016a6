"""A program and its tensors, as a worker takes them."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.checks import observable
from .._graph.program import Program
from .._graph.types import TensorType, leaves


def compilable(program: Program) -> Program:
    """Without `check` ops, and for PyTorch without outputs that are plain numbers, which exporters drop or refuse."""
    if program.format != "aten":
        return observable(program)
    outputs = tuple(value for value in program.entry.outputs if isinstance(value.type, TensorType))
    return (
        program if outputs == program.entry.outputs else replace(program, entry=replace(program.entry, outputs=outputs))
    )


class Packer:
    """Names each storage by its content, and hashes it once however many candidates use it."""

    def __init__(self) -> None:
        self._digests: dict[int, tuple[weakref.ref[np.ndarray], str]] = {}

    def pack(self, program: Program) -> tuple[dict[str, Any], dict[str, Any]]:
        """The program's part of a request, and the blobs that it refers to."""
        if program.format != "aten":
            return _pack_ir(program)
        description = program._format.describe(program)
        constants = [program.constants[value["name"]] for value in description["constants"]]
        entries: list[dict[str, Any]] = []
        blobs: dict[str, Any] = {}
        storages: dict[int, int] = {}
        for value in (*arguments_of(program), *constants):
            if not isinstance(value, np.ndarray):
                entries.append({"scalar": value})
                continue
            owner = storage.root(value)
            digest = self._digest(owner)
            blobs[digest] = storage.storage(owner)
            entries.append(
                {
                    "digest": digest,
                    "storage": storages.setdefault(id(owner), len(storages)),
                    "dtype": value.dtype.name,
                    "shape": value.shape,
                    "strides": storage.strides(value),
                    "offset": storage.offset(value),
                }
            )
        return {"format": program.format, "program": description, "tensors": entries}, blobs

    def _digest(self, owner: np.ndarray) -> str:
        known = self._digests.get(id(owner))
        if known is None or known[0]() is not owner:
            known = self._digests[id(owner)] = (
                weakref.ref(owner),
                hashlib.sha256(storage.storage(owner).data).hexdigest(),
            )
        return known[1]


def flat_inputs(program: Program) -> list[Any]:
    """As a compiler takes them: a tuple gives its tensors one by one, and a sequence stays a list."""
    return list(leaves(arguments_of(program)))


def _pack_ir(program: Program) -> tuple[dict[str, Any], dict[str, Any]]:
    blobs: dict[str, Any] = {}

    def stored(data: bytes) -> str:
        blobs[digest := hashlib.sha256(data).hexdigest()] = data
        return digest

    def entry(value: Any) -> dict[str, Any]:
        if isinstance(value, list):
            return {"sequence": list(map(entry, value))}
        if not isinstance(value, np.ndarray):
            return {"scalar": value}
        if value.dtype.hasobject:
            return {"strings": list(map(str, value.flat)), "shape": value.shape}
        return {"digest": stored(value.tobytes()), "dtype": value.dtype.name, "shape": value.shape}

    is_binary = program.format in ("onnx", "tflite")
    source = {"digest": stored(program._format.for_compiler(program)), "is_binary": is_binary}
    return {"format": "ir", "program": source, "tensors": list(map(entry, flat_inputs(program)))}, blobs
