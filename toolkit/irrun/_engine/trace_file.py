"""A trace as a file: a ZIP of a JSON manifest and raw storages. `docs/stored-formats.md` specifies it."""

from __future__ import annotations

import contextlib
import json
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._graph import storage
from .._graph.model import Node
from .._support.errors import IrrunError
from .._support.files import replacing
from .devices.transfer import Transfer
from .evaluator import Step
from .store import Stored, bytes_of, offset_of

if TYPE_CHECKING:
    from .trace import Trace

FORMAT, VERSION = "irrun-trace", 1
MANIFEST = "manifest.json"


def write_trace(trace: Trace, path: Path) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        writer, values = _Writer(archive), {}
        for name in trace._values:
            with contextlib.suppress(IrrunError):  # A constant with bad data, which no op has read.
                values[name] = trace._values[name]
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "inputs_generated": trace.inputs_generated,
            "missing": trace.missing,
            "values": {name: writer.value(value) for name, value in values.items()},
            "outputs": list(map(writer.value, trace._results)),
            "steps": list(map(writer.step, trace._steps)),
            "checks": [
                {
                    **_node(check.node),
                    "passed": bool(check.passed),
                    "message": check.message,
                    "actual": writer.value(check.actual),
                    "expected": writer.value(check.expected),
                }
                for check in trace.checks
            ],
        }
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._transfer = archive, Transfer(None, whole=True)
        self._numbers: dict[int, tuple[int, Any]] = {}  # With each owner, so that no other gets its id.

    def step(self, step: Step) -> dict[str, Any]:
        facts = {**_node(step.node), "how": step.how, "seconds": step.seconds}
        return {**facts, "outputs": list(map(self.value, step.outputs)), "inner": list(map(self.step, step.children))}

    def value(self, value: Any) -> Any:
        value = self._transfer.to_host(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            items = list(map(self.value, value.ravel().tolist()))
            return {"objects" if value.dtype.hasobject else "texts": {"shape": value.shape, "items": items}}
        if isinstance(value, np.ndarray | Stored):
            return {"tensor": self._tensor(value)}
        if isinstance(value, np.generic) and not isinstance(value, str | bytes):
            return {"element": self._tensor(np.asarray(value))}
        if isinstance(value, tuple | list):
            return {"list" if isinstance(value, list) else "tuple": list(map(self.value, value))}
        if isinstance(value, dict):
            return {"dict": [list(map(self.value, pair)) for pair in value.items()]}
        if isinstance(value, float | complex):
            return {"float" if isinstance(value, float) else "complex": repr(value)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        return value if isinstance(value, bool | int | str | None) else repr(value)

    def _tensor(self, tensor: np.ndarray | Stored) -> dict[str, Any]:
        entry = {"dtype": tensor.dtype.name, "shape": tensor.shape}
        if 0 in tensor.shape:
            return entry
        owner: Any = tensor.block if isinstance(tensor, Stored) else storage.root(tensor)
        if id(owner) not in self._numbers:
            member = zipfile.ZipInfo(f"storage/{len(self._numbers)}")
            self._numbers[id(owner)] = len(self._numbers), owner
            memory = owner.read() if isinstance(tensor, Stored) else bytes_of(owner)
            member.file_size = memory.nbytes  # From which `zipfile` knows whether it needs 64 bits.
            with self._archive.open(member, "w") as stream:
                stream.write(memory.data)
        offset = tensor.offset if isinstance(tensor, Stored) else offset_of(tensor)
        return {**entry, "storage": self._numbers[id(owner)][0], "strides": tensor.strides, "offset": offset}


def _node(node: Node) -> dict[str, Any]:
    return {"name": node.name, "op": node.op, "origin": {k: v for k, v in asdict(node.origin).items() if v}}
