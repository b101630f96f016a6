"""A trace as a file: a ZIP of a JSON manifest, raw storages and patches. `docs/stored-formats.md` specifies it."""

from __future__ import annotations

import contextlib
import json
import math
import weakref
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from .._formats.archive import Archive, Damaged
from .._formats.npz import numeric_dtype
from .._graph import storage
from .._graph.memory import require_room
from .._graph.model import Node, Origin
from .._graph.types import TensorType
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .._support.limits import MAX_RANK
from .devices.transfer import Transfer
from .evaluator import Check, How, Step
from .store import Stored, bytes_of, offset_of, restored
from .versions import Bytes, History, Version, unpacked

FORMAT, VERSION = "irrun-trace", 2
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Contents:
    """What a file holds of a run. As read, each tensor is a `Stored`."""

    values: Mapping[str, Any]
    outputs: Sequence[Any]
    steps: Sequence[Step]
    checks: Sequence[Check]
    missing: list[str]
    inputs_generated: bool


def write_trace(trace: Contents, path: Path) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        writer, values = _Writer(archive), {}
        for name in trace.values:
            with contextlib.suppress(IrrunError):  # A constant with bad data, which no op has read.
                values[name] = trace.values[name]
        manifest = {
            "format": FORMAT,
            "version": 1,
            "inputs_generated": trace.inputs_generated,
            "missing": trace.missing,
            "values": {name: writer.value(value) for name, value in values.items()},
            "outputs": list(map(writer.value, trace.outputs)),
            "steps": list(map(writer.step, trace.steps)),
            "checks": [
                {
                    **_entry_of(check.node),
                    "passed": bool(check.passed),
                    "message": check.message,
                    "actual": writer.value(check.actual),
                    "expected": writer.value(check.expected),
                }
                for check in trace.checks
            ],
        }
        if writer.patches:  # Earlier releases can read any other.
            manifest |= {"version": VERSION, "patches": writer.patches}
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._transfer = archive, Transfer(None, whole=True)
        self._numbers: dict[int, tuple[int, Any]] = {}  # With each owner, so that no other gets its id.
        self.patches: list[tuple[int, int]] = []

    def step(self, step: Step) -> dict[str, Any]:
        facts = {**_entry_of(step.node), "how": step.how, "seconds": step.seconds}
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
        owner = tensor.block if isinstance(tensor, Stored) else storage.root(tensor)
        number = self._version(owner) if isinstance(owner, Version) else self._member("storage", owner)
        offset = tensor.offset if isinstance(tensor, Stored) else offset_of(tensor)
        return {**entry, "storage": number, "strides": tensor.strides, "offset": offset}

    def _version(self, version: Version) -> int:
        """Write the patches that lead to it from one that the file has, and give its number there."""
        history, at, pending = version.history, version.number, []
        while at and id(history.patches[at - 1][1]) not in self._numbers:
            at, patch = history.patches[at - 1]
            pending.append(patch)
        number = self._member("patch", history.patches[at - 1][1]) if at else self._member("storage", history.first)
        for patch in reversed(pending):
            parent, number = number, self._member("patch", patch)
            self.patches.append((number, parent))
        return number

    def _member(self, folder: str, owner: np.ndarray | Bytes) -> int:
        if id(owner) not in self._numbers:
            member = zipfile.ZipInfo(f"{folder}/{len(self._numbers)}")
            self._numbers[id(owner)] = len(self._numbers), owner
            memory = bytes_of(owner) if isinstance(owner, np.ndarray) else owner.read()
            member.file_size = memory.nbytes  # From which `zipfile` knows whether it needs 64 bits.
            with self._archive.open(member, "w") as stream:
                stream.write(memory.data)
        return self._numbers[id(owner)][0]


def _entry_of(node: Node) -> dict[str, Any]:
    return {"name": node.name, "op": node.op, "origin": {k: v for k, v in asdict(node.origin).items() if v}}


def read_trace(path: Path) -> Contents:
    """Open a saved trace. Nothing in the file is trusted, and a tensor is read only when it is asked for."""
    with _naming_errors(path):
        reader = _Reader(path)
        manifest = reader.manifest()
        reader.note_patches(manifest["patches"] if manifest["version"] > 1 else [])
        return Contents(
            {name: reader.value(value) for name, value in manifest["values"].items()},
            reader.values(manifest["outputs"]),
            reader.steps(manifest["steps"], ()),
            list(map(reader.check, _typed(manifest["checks"], list))),
            [_typed(name, str) for name in _typed(manifest["missing"], list)],
            _typed(manifest["inputs_generated"], bool),
        )


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists() and not path.is_file():  # A pipe would never answer.
            raise IrrunError(f"{path} is not a saved trace: it is not a file.")
        try:
            self._archive = Archive(path)
        except zipfile.BadZipFile:
            raise IrrunError(f"{path} is not a saved trace, or it is cut short or damaged.") from None
        self._size = path.stat().st_size
        self._storages: dict[int, Bytes] = {}

    def manifest(self) -> dict[str, Any]:
        manifest = json.loads(self._member(MANIFEST).read().tobytes()) if MANIFEST in self._archive.members else None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise IrrunError(f"{self._path} is not a saved trace. Those are written by trace.save(path).")
        if _count(manifest["version"]) > VERSION:
            raise IrrunError(
                f"{self._path} has format version {manifest['version']}; this irrun reads up to {VERSION}. Upgrade it."
            )
        return manifest

    def note_patches(self, entries: Any) -> None:
        for entry in _typed(entries, list):
            number, parent = map(_count, _typed(entry, list))
            if not isinstance(old := self._storage(parent), Version):
                old = self._storages[parent] = Version(History(old))
            if number in self._storages:
                raise ValueError(f"storage {number} is given twice")
            self._storages[number] = old.history.add(old.number, _Patch(self._member(f"patch/{number}"), old.size))

    def steps(self, entries: Any, parent: tuple[int, ...]) -> tuple[Step, ...]:
        steps = []
        for position, entry in enumerate(_typed(entries, list)):
            if entry["how"] not in get_args(How):
                raise ValueError(f"{entry['how']!r} is no way to run an op")
            path, outputs = (*parent, position), tuple(self.values(entry["outputs"]))
            inner = self.steps(entry["inner"], path)
            steps.append(Step(_node(entry), path, (), outputs, entry["how"], float(entry["seconds"]), inner))
        return tuple(steps)

    def check(self, entry: Any) -> Check:
        verdict = _typed(entry["passed"], bool), _typed(entry["message"], str)
        return Check(_node(entry), *verdict, self.value(entry["actual"]), self.value(entry["expected"]))

    def values(self, entries: Any) -> list[Any]:
        return list(map(self.value, _typed(entries, list)))

    def value(self, entry: Any) -> Any:
        if isinstance(entry, bool | int | str | None):
            return entry
        ((kind, content),) = _typed(entry, dict).items()
        match kind:
            case "tensor":
                return self._tensor(content)
            case "element":
                return restored(self._tensor({**content, "shape": [], "strides": []}))[()]
            case "objects" | "texts":
                items = map(restored, self.values(content["items"]))
                array = np.fromiter(items, object).reshape(_shape(content["shape"]))
                return array if kind == "objects" else array.astype(_text_type(array))
            case "tuple" | "list":
                return tuple(self.values(content)) if kind == "tuple" else self.values(content)
            case "dict":
                return dict(restored(self.values(pair)) for pair in _typed(content, list))
            case "float" | "complex":
                return float(content) if kind == "float" else complex(content)
            case "bytes":
                return bytes.fromhex(content)
        raise ValueError(f"{kind!r} is no kind of value")

    def _tensor(self, entry: Any) -> Any:
        dtype, shape = numeric_dtype(entry["dtype"]), _shape(entry["shape"])
        if 0 in shape:
            return np.empty(shape, dtype)
        member, offset = self._storage(_count(entry["storage"])), _count(entry["offset"])
        strides = tuple(_typed(stride, int) for stride in entry["strides"])
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        low, high = offset + sum(min(each, 0) for each in reaches), offset + sum(max(each, 0) for each in reaches)
        if low < 0 or high + dtype.itemsize > member.size or max(map(abs, (*strides, math.prod(shape)))) >= 1 << 58:
            raise ValueError(f"shape {shape}, strides {strides} and offset {offset} reach outside the storage")
        return _Tensor(member, dtype, shape, strides, offset)

    def _storage(self, number: int) -> Bytes:
        if number not in self._storages:
            self._storages[number] = self._member(f"storage/{number}")
        return self._storages[number]

    def _member(self, name: str) -> _Member:
        info = self._archive.member(name)
        # Or a small file could unpack into any size.
        if info.compress_type != zipfile.ZIP_STORED or not info.file_size == info.compress_size <= self._size:
            raise ValueError(f"{name} is compressed, or larger than the file")
        return _Member(self._path, self._archive, name)


class _Tensor(Stored):
    def read(self) -> np.ndarray:
        require_room(TensorType(self.dtype.name, self.shape))  # With strides of zero, a few bytes can claim any shape.
        return super().read()


class _Member:
    """Read and not mapped: that checks its CRC, and a file that shrinks under a map would kill the process."""

    def __init__(self, path: Path, archive: Archive, name: str) -> None:
        self.path, self._archive, self.name, self.size = path, archive, name, archive.member(name).file_size
        self._memory: weakref.ref[np.ndarray] | None = None

    def read(self) -> np.ndarray:
        memory = self._memory() if self._memory else None
        if memory is None:
            with _naming_errors(self.path):
                memory = self._archive.read(self.name)
            self._memory = weakref.ref(memory)
        return memory


class _Patch:
    """A member that changes a storage of `whole` bytes."""

    def __init__(self, member: _Member, whole: int) -> None:
        self._member, self._whole, self.size = member, whole, member.size

    def read(self) -> np.ndarray:
        patch = self._member.read()
        with _naming_errors(self._member.path):
            positions, words = unpacked(patch, self._whole)
            if positions.size != words.size or (positions >= self._whole // words.itemsize).any():
                raise ValueError(f"{self._member.name} does not fit the storage that it changes")
        return patch


@contextlib.contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong into an `IrrunError` that names the file."""
    try:
        yield
    except IrrunError:
        raise
    except Damaged as error:
        raise IrrunError(f"The trace in {path} is damaged: {error}.") from error
    except OSError as error:
        raise IrrunError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # zipfile, json and NumPy each have their own ways to fail.
        raise IrrunError(f"The trace in {path} is damaged: {summarize(error)}") from error


def _node(entry: Any) -> Node:
    given = entry["origin"]
    known = (field.name for field in fields(Origin) if field.name in given)
    kinds = {"line": int, "call": int, "backward": bool}
    origin = Origin(**{name: _typed(given[name], kinds.get(name, str)) for name in known})
    return Node(_typed(entry["op"], str), _typed(entry["name"], str), origin=origin)


def _text_type(array: np.ndarray) -> type:
    return bytes if array.size and isinstance(array.flat[0], bytes) else str


def _shape(sizes: Any) -> tuple[int, ...]:
    if len(_typed(sizes, list)) > MAX_RANK:
        raise ValueError(f"a tensor has {len(sizes)} dimensions")
    return tuple(map(_count, sizes))


def _count(value: Any) -> int:
    if _typed(value, int) < 0:
        raise ValueError(f"{value} is negative")
    return int(value)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"a {type(value).__name__} stands where a {kind.__name__} belongs")
    return value
