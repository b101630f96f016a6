"""Tensors in an `.npz` file.

Tensor i is the member `arr_i`, so that any NumPy reads its values. What a bare `.npz` would lose is in the member
`manifest`, a JSON text: `{"version": 1, "tensors": [{"name", "dtype", "storage", "strides", "offset"}]}`. A dtype that
NumPy lacks is stored as unsigned integers of its width. `storage`, where present, names a member of raw bytes that the
tensor is a view of. A plain number has `"scalar": true`, and strings have dtype `object`. Where some values are
sequences or absent, `"layout"` gives each value as the number of its tensor, a list of such, or null.
"""

from __future__ import annotations

import json
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import IrrunError, summarize
from .._files import replacing
from .._graph import storage
from .._graph.types import dtype_named

VERSION = 1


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
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise IrrunError(f"{path} is not an .npz file. Save inputs with numpy.savez.")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                members = {key: archive[key] for key in archive.files}
        if foreign := [key for key, member in members.items() if not isinstance(member, np.ndarray)]:
            raise IrrunError(f"{path} is not an .npz file: its member {foreign[0]!r} is not an array.")
        if "manifest" in members and members["manifest"].dtype.kind == "U":
            return _unpack(json.loads(members["manifest"].item()), members, path)
    except OSError as error:
        raise IrrunError(f"Cannot read inputs from {path}: {error.strerror or error}.") from error
    except IrrunError:
        raise
    except Exception as error:  # NumPy, zipfile, zlib and json each have their own ways to fail.
        raise IrrunError(f"{path} is damaged or holds something other than arrays: {summarize(error)}") from error
    members = {key: array if raw else _without_void(array, key, path) for key, array in members.items()}
    ordered = [f"arr_{index}" for index in range(len(members))]
    return tuple(members[key] for key in ordered) if set(ordered) == set(members) else members


def _unpack(manifest: Mapping[str, Any], members: Mapping[str, np.ndarray], path: Path) -> tuple[Any, ...]:
    if manifest["version"] > VERSION:
        raise IrrunError(
            f"{path} has format version {manifest['version']}; this irrun reads up to {VERSION}. Upgrade it."
        )
    values = []
    for index, entry in enumerate(manifest["tensors"]):
        dtype = dtype_named(entry["dtype"])
        if dtype.hasobject and members[f"arr_{index}"].dtype.kind == "U":
            values.append(members[f"arr_{index}"].astype(object))
            continue
        if dtype.hasobject or dtype.itemsize != members[f"arr_{index}"].itemsize:
            raise ValueError(f"{entry['dtype']} is not the dtype of tensor {index}")
        array = members[f"arr_{index}"].view(dtype)
        if "storage" in entry:
            memory = members[entry["storage"]]
            array = storage.view(memory, dtype, array.shape, entry["strides"], entry["offset"])
        values.append(array.item() if entry.get("scalar") else array)

    def placed(place: Any) -> Any:
        return list(map(placed, place)) if isinstance(place, list) else None if place is None else values[place]

    return tuple(map(placed, manifest.get("layout", range(len(values)))))


def _without_void(array: np.ndarray, name: str, path: Path) -> np.ndarray:
    """`numpy.savez` writes ml_dtypes' types as raw bytes. Of those, only bfloat16 has two."""
    if array.dtype.kind != "V":
        return array
    if array.dtype != np.dtype("V2"):
        raise IrrunError(f"{path} does not say what dtype {name} has. Pass the arrays themselves as args.")
    return array.view(dtype_named("bfloat16"))


def _bits(array: np.ndarray) -> np.ndarray:
    if array.dtype.hasobject:
        return array.astype(str)
    return array if array.dtype.isbuiltin == 1 else array.view(f"u{array.itemsize}")
