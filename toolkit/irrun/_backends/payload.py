"""A program and its tensors, as a worker takes them."""

from __future__ import annotations

import hashlib
import weakref
from dataclasses import replace
from typing import Any

import numpy as np

from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.program import Program
from .._graph.types import TensorType


def compilable(program: Program) -> Program:
    """Without outputs that are plain numbers, which exporters drop or refuse."""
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
