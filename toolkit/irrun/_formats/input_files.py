"""Files of inputs, as other tools write them. No reader runs code from its file."""

from __future__ import annotations

import base64
import io
import json
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.room import require_room
from .._graph.types import TensorType, dtype_named
from .._support.errors import IrrunError, summarize
from .._support.files import explained
from .._support.limits import MAX_TEXT_BYTES
from . import iree_flags
from .archive import Damaged, Unsafe
from .confined import inside
from .npz import npy_arrays, read_npz
from .source import listed, quote

Contents = tuple[Any, ...] | dict[str, Any]  # Values in order, or by name.

_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
_SAFETENSORS_DTYPES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}


class Labelled(dict[str, Any]):
    """Values by the names that their files give them, in an order that serves a program which has other names."""


def read_file(path: Path, key: str | None = None) -> Contents:
    """What the file holds, or only its item `key`. Arrays of a dtype that it does not name are left as raw bytes."""
    if path.is_dir():
        return _folder(path, key)
    if path.exists() and not path.is_file():  # A pipe would never answer.
        raise IrrunError(f"Cannot load {path}: it is not a regular file.")
    with explained(f"Cannot read inputs from {path}"):
        require_room(TensorType("uint8", (path.stat().st_size,)))
    try:
        contents = _READERS.get(path.suffix.lower(), _other)(path)
    except IrrunError:
        raise
    except OSError as error:
        raise IrrunError(f"Cannot read inputs from {path}: {error.strerror or error}.") from error
    except Damaged as error:
        raise IrrunError(f"Cannot load {path}: {error}.") from error
    except Unsafe as error:
        raise IrrunError(f"Refusing to load {path}: {error}. Save only tensors, with torch.save.") from error
    except Exception as error:  # Each library has its own ways to fail.
        raise IrrunError(f"{path} is damaged or holds something other than tensors: {summarize(error)}") from error
    return _chosen(contents, key, path)


def _chosen(contents: Contents | list[Contents], key: str | None, path: Path) -> Contents:
    """A list holds the inputs of several calls, and `key` then numbers one of them."""
    if isinstance(contents, list):
        if key is not None and key in map(str, range(len(contents))):
            return _chosen(contents[int(key)], None, path)
        if len(contents) != 1:
            raise IrrunError(
                f"{path} holds the inputs of {len(contents)} iterations. Choose one, as in {path}:0; they count from 0."
            )
        contents = contents[0]
    if key is not None:
        items = contents if isinstance(contents, dict) else {str(index): each for index, each in enumerate(contents)}
        if key not in items:
            raise IrrunError(f"{path} holds {listed(list(map(quote, items)))}, and no {quote(key)}.")
        return (items[key],)
    return _with_order(contents) if isinstance(contents, dict) else contents


def _with_order(named: dict[str, Any]) -> dict[str, Any]:
    """Names imply an order where there is only one, or they count up from 0, as `input_0` and `input_1` do."""
    stem = re.sub(r"\d+$", "", next(iter(named), ""))
    order = list(named) if len(named) == 1 else [f"{stem}{index}" for index in range(len(named))]
    return Labelled({name: named[name] for name in order}) if set(order) == set(named) else named


def _folder(folder: Path, key: str | None) -> Contents:
    """ONNX's `test_data_set_0`, or Polygraphy's folder with a file for each iteration."""
    if iterations := sorted(folder.glob("[0-9]*.json")):
        return _chosen([read_file(inside(folder, path.name)) for path in iterations], key, folder)
    values: list[Any] = []
    while (path := inside(folder, f"input_{len(values)}.pb")).exists():
        values.append(_proto(path)[1])
    if not values:
        raise IrrunError(f"Cannot read inputs from {folder}: it is a folder with no input_0.pb. Name the files in it.")
    return _chosen(tuple(values), key, folder)


def _other(path: Path) -> Contents:
    """By its content: an `.npz` file under another name, or IREE's flags."""
    if zipfile.is_zipfile(path):
        return read_npz(path, raw=True)
    if path.stat().st_size <= MAX_TEXT_BYTES and (values := iree_flags.values_in(path, "input")):
        return tuple(values)
    raise Damaged(
        f"it is not an {', '.join(SUFFIXES)} file, and has no line that starts with --input=. "
        f"For raw bytes, give their shape and type, as in 2x3xf32=@{path}"
    )


def _npy(path: Path) -> Contents:
    with path.open("rb") as file:
        return tuple(npy_arrays(file))


def _proto(path: Path) -> tuple[str, Any]:
    from .onnx.values import read_undeclared

    return read_undeclared(path)


def _pb(path: Path) -> Contents:
    name, value = _proto(path)
    return {name: value} if name else (value,)


def _safetensors(path: Path) -> Contents:
    """Not through `safetensors.numpy`, which lacks the dtypes that NumPy does."""
    from safetensors import deserialize

    arrays = {}
    for name, tensor in sorted(deserialize(path.read_bytes())):
        spelled = re.sub(r"^[A-Z]+(?=\d)", lambda kind: _SAFETENSORS_KINDS[kind[0]], tensor["dtype"]).lower()
        dtype = dtype_named(_SAFETENSORS_DTYPES.get(tensor["dtype"], spelled))
        arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return arrays


def _torch(path: Path) -> Contents:
    saved = _unpickled(path.read_bytes())
    if isinstance(saved, dict):
        return {str(name): value for name, value in saved.items()}
    return tuple(saved) if isinstance(saved, tuple | list) else (saved,)


def _unpickled(content: bytes) -> Any:
    """What `torch.save` wrote, with arrays for its tensors. They keep their strides and shared storage."""
    from .aten.pt2_zip import unpickle
    from .aten.tensors import Bridge

    if not content.startswith((b"PK", b"\x80")):
        raise Damaged("torch.save did not write it")
    bridge = Bridge()

    def converted(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: converted(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return (list if isinstance(value, list) else tuple)(map(converted, value))
        if not isinstance(array := bridge.to_numpy(value), np.ndarray | int | float | None):
            raise Damaged(f"it holds a {type(value).__name__}, and inputs must be tensors or numbers")
        return array

    return converted(unpickle(content))


def _polygraphy(path: Path) -> list[Contents]:
    """The JSON of `--save-inputs`: a dict of tensors for each iteration. Some of Polygraphy's own readers unpickle."""
    saved = json.loads(path.read_bytes())
    if isinstance(saved, dict) and saved.get("polygraphy_class") == "RunResults":
        raise Damaged("it holds Polygraphy's outputs. Its inputs are what --save-inputs writes")
    iterations = saved if isinstance(saved, list) else [saved]
    if not iterations or not all(isinstance(each, dict) for each in iterations):
        raise Damaged("it is not the JSON that Polygraphy's --save-inputs writes")
    return [{name: _polygraphy_tensor(name, value) for name, value in each.items()} for each in iterations]


def _polygraphy_tensor(name: str, value: Any) -> Any:
    match value:
        case {"array": str(text)}:
            (array,) = npy_arrays(io.BytesIO(base64.b64decode(text, validate=True)))
            return array
        case {"tensor": str(text)}:
            return _unpickled(base64.b64decode(text, validate=True))
    raise Damaged(f"{quote(name)} is not a tensor as Polygraphy's --save-inputs writes one")


_READERS: dict[str, Callable[[Path], Contents | list[Contents]]] = {
    ".npz": lambda path: read_npz(path, raw=True),
    ".npy": _npy,
    ".pb": _pb,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
    ".json": _polygraphy,
}
SUFFIXES = tuple(_READERS)
