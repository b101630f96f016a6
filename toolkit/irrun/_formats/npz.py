"""Tensors in an `.npz` file, with a manifest of what a bare one would lose. `docs/stored-formats.md` specifies it."""

from __future__ import annotations

import contextlib
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._graph import storage
from .._graph.memory import require_room
from .._graph.types import TensorType, dtype_named
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .archive import Archive, Damaged, Unsafe
from .source import quote

VERSION = 1
_NUMERIC = re.compile(r"bool|(u?int|b?float|b?complex)\d\w*")


def pack(names: Sequence[str], values: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """The manifest's entries and the members that they refer to."""
    users = Counter(id(storage.root(value)) for value in values if isinstance(value, np.ndarray))
    entries, members = [], {}
    storages: dict[int, str] = {}
    for index, (name, value) in enumerate(zip(names, values, strict=True)):
        array = np.asarray(value)
        entry: dict[str, Any] = {"name": name, "dtype": array.dtype.name}
        members[f"arr_{index}"] = np.asarray(_bits(array), order="C")
        owner = id(storage.root(array))
        if array is not value:
            entry["scalar"] = True
        elif array.size and not array.dtype.hasobject and (users[owner] > 1 or not storage.is_plain(array)):
            key = storages.setdefault(owner, f"storage_{len(storages)}")
            members[key] = storage.storage(array)
            entry.update(storage=key, strides=storage.strides(array), offset=storage.offset(array))
        entries.append(entry)
    return entries, members


def write_npz(path: Path, names: Sequence[str], values: Sequence[Any]) -> None:
    leaves: list[tuple[str, Any]] = []

    def place(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [place(name, item) for item in value]
        if value is None:
            return None
        leaves.append((name, value))
        return len(leaves) - 1

    layout = [place(name, value) for name, value in zip(names, values, strict=True)]
    entries, members = pack([name for name, _ in leaves], [value for _, value in leaves])
    nesting = {} if layout == list(range(len(leaves))) else {"layout": layout}
    with replacing(path) as file:
        manifest = np.array(json.dumps({"version": VERSION, "tensors": entries, **nesting}))
        np.savez(file, allow_pickle=False, manifest=manifest, **members)


def read_npz(path: Path, raw: bool = False) -> tuple[Any, ...] | dict[str, Any]:
    """The tensors in order where the members are `arr_0`, `arr_1`, ...; else by name.

    `raw` leaves arrays of unknown dtype as bytes, for a caller who knows what they should be.
    """
    with reading_tensors(path):
        members = _members(path)
        if "manifest" in members and members["manifest"].dtype.kind == "U":
            return _unpack(json.loads(members["manifest"].item()), members)
    members = {key: array if raw else without_void(array, key, path) for key, array in members.items()}
    ordered = [f"arr_{index}" for index in range(len(members))]
    return tuple(members[key] for key in ordered) if set(ordered) == set(members) else members


def read_npy(path: Path) -> list[np.ndarray]:
    with reading_tensors(path), path.open("rb") as file:
        return npy_arrays(file)


@contextlib.contextmanager
def reading_tensors(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file of tensors into an `IrrunError` that names it."""
    try:
        if path.exists() and not path.is_file():  # A pipe would never answer.
            raise Damaged("it is not a regular file")
        yield
    except OSError as error:
        raise IrrunError(f"Cannot read inputs from {path}: {error.strerror or error}.") from error
    except Unsafe as error:
        raise IrrunError(f"Refusing to load {path}: {error}. Save only tensors, with torch.save.") from error
    except (Damaged, IrrunError) as error:
        if isinstance(error, IrrunError) and str(path) in str(error):
            raise
        raise IrrunError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    except Exception as error:  # Each library has its own ways to fail.
        raise IrrunError(f"{path} is damaged or holds something other than arrays: {summarize(error)}") from error


def npy_arrays(file: BinaryIO) -> list[np.ndarray]:
    """The array of an `.npy` file, and those that were appended to it, as IREE's tools do."""
    arrays: list[np.ndarray] = []
    end = file.seek(0, io.SEEK_END)
    file.seek(0)
    while not arrays or file.tell() < end:
        arrays.append(np.lib.format.read_array(file, allow_pickle=False))
    return arrays


def _members(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise Damaged("it is not an .npz file, or it is cut short. Save inputs with numpy.savez")
        archive = Archive(file)
        if foreign := [name for name in archive.members if not name.endswith(".npy")]:
            raise Damaged(f"it is not an .npz file: its member {quote(foreign[0])} is not an array")
        require_room(TensorType("uint8", (archive.unpacked_size,)))
        return {name.removesuffix(".npy"): _array(archive, name) for name in archive.members}


def _array(archive: Archive, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # `numpy.load` stops where a damaged header says, and so never comes to the checksum.
        if member.read(1) or (array.size and not array.itemsize):
            raise Damaged(f"member {quote(name)} is damaged: its header does not fit its size")
    return array


def _unpack(manifest: Mapping[str, Any], members: Mapping[str, np.ndarray]) -> tuple[Any, ...]:
    if manifest["version"] > VERSION:
        raise Damaged(f"it has format version {manifest['version']}; this irrun reads up to {VERSION}. Upgrade it")
    values = {index: _tensor(entry, index, members) for index, entry in enumerate(manifest["tensors"])}

    def placed(place: Any) -> Any:
        return list(map(placed, place)) if isinstance(place, list) else None if place is None else values[place]

    return tuple(map(placed, manifest.get("layout", values)))


def _tensor(entry: Mapping[str, Any], index: int, members: Mapping[str, np.ndarray]) -> Any:
    stored = members[f"arr_{index}"]
    if entry["dtype"] == "object" and stored.dtype.kind == "U":
        return stored.astype(object)
    dtype = numeric_dtype(entry["dtype"])
    is_bits = stored.dtype.kind in "uV" and stored.dtype.isnative and stored.itemsize == dtype.itemsize
    if stored.dtype != dtype and not is_bits:
        raise ValueError(f"{entry['dtype']} is not the dtype of tensor {index}")
    array = stored.view(dtype)
    if "storage" in entry:
        array = storage.view(members[entry["storage"]], dtype, array.shape, entry["strides"], entry["offset"])
    return array.item() if entry.get("scalar") else array


def numeric_dtype(name: str) -> np.dtype:
    """The dtype that a file names, which must be one of numbers, and never one of pointers."""
    if not _NUMERIC.fullmatch(name):
        raise ValueError(f"{quote(name)} is no dtype of numbers")
    return dtype_named(name)


def without_void(array: np.ndarray, name: str, path: Path | str) -> np.ndarray:
    """The array in its real dtype, where `numpy.savez` wrote raw bytes. Only bfloat16 can be told by its size."""
    if array.dtype.type is not np.void:
        return array
    if array.dtype != np.dtype("V2"):
        raise IrrunError(f"{path} does not say what dtype {name} has. Pass the arrays themselves as args.")
    return array.view(dtype_named("bfloat16"))


def _bits(array: np.ndarray) -> np.ndarray:
    if array.dtype.hasobject:
        return array.astype(str)
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")
