"""Arguments that stand for values: files of inputs as other tools write them, and IREE's `--input=` forms.

No reader runs code from its file.
"""

from __future__ import annotations

import base64
import contextlib
import inspect
import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.memory import require_room
from .._graph.types import TensorType, dtype_named
from .._support.errors import IrrunError
from .._support.limits import MAX_TEXT_BYTES
from . import iree_flags
from .archive import Damaged
from .coerce import Signless
from .confined import inside
from .npz import npy_arrays, read_npy, read_npz, reading_tensors, without_void
from .source import listed, quote

_FLAG = re.compile(r"--(?:input|flagfile)=")
_NUMBER = re.compile(r"[+-]?(0x[0-9a-f]+|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|nan)", re.IGNORECASE)

Contents = tuple[Any, ...] | dict[str, Any]  # Values in order, or by name.

_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}
_SAFETENSORS_DTYPES = {"BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E8M0": "float8_e8m0fnu"}


class Word(str):
    """Text that stands for inputs whatever it looks like, as the value of `--inputs` does."""


def is_word(given: Any) -> bool:
    """Whether one of several arguments stands for values. Any other string is an argument in its own right."""
    if isinstance(given, Word | os.PathLike):
        return True
    return isinstance(given, str) and bool(_FILE.fullmatch(given) or _FLAG.match(given) or iree_flags.is_value(given))


def read_words(args: Sequence[Any] | Mapping[str, Any], raw: bool) -> Contents:
    """`args`, with the values in place of each word. `raw` keeps open the dtypes that only a program of IR can tell."""
    values = iree_flags.Values(lambda name: Path(os.path.expanduser(name)))
    parts: list[tuple[str, Contents]] = []
    for name, given in args.items() if isinstance(args, Mapping) else ((None, each) for each in args):
        contents: Contents = (given,)
        if is_word(given):
            name, word = (name, given) if name is not None else _named(given)
            contents = _contents(word, values)
            contents = contents if raw else _typed(contents, str(word))
        label = str(given) if is_word(given) else f"a {type(given).__name__}"
        parts.append((label, contents if name is None else {name: _only(contents)}))
    values.finish()
    return _joined(parts)


def ordered(args: Any, names: Container[str]) -> Any:
    """`args`, but in order if their files named them and the program has none of those `names`."""
    if isinstance(args, Labelled) and not any(each in names for name in args for each in (name, f"%{name}")):
        return tuple(args.values())
    return args


def ordered_for(function: Callable[..., Any], args: Any) -> Any:
    """As `ordered`, for a call of a Python function."""
    if not isinstance(args, Labelled):
        return args
    signature = inspect.signature(function)
    with contextlib.suppress(TypeError):
        signature.bind(**args)  # It may take any keywords.
        return args
    return ordered(args, signature.parameters)


def files_named(words: Iterable[str]) -> list[str]:
    """The files that these words have read."""
    bare = [_bare(_named(word)[1]) for word in words]
    return [iree_flags.file_in(word) or word if _is_iree(word) else _with_key(word)[0] for word in bare]


def _named(given: Any) -> tuple[str | None, Any]:
    """`NAME=WORD` is for the input of that name."""
    if isinstance(given, str) and not (_FLAG.match(given) or _is_iree(_bare(given)) or os.path.exists(given)):
        name, _, word = given.partition("=")
        if name and word and not os.path.exists(_with_key(given)[0]):
            return name, word
    return None, given


def _bare(word: str) -> str:
    """Without the flag in front, and the quotes that IREE also takes off."""
    word = _FLAG.sub("", word, count=1) if _FLAG.match(word) else word
    return word[1:-1] if len(word) > 2 and word[0] == word[-1] in "\"'" else word


def _is_iree(word: str) -> bool:
    return bool(iree_flags.is_value(word) or _NUMBER.fullmatch(word)) and not os.path.exists(word)


def _with_key(word: str) -> tuple[str, str | None]:
    """`FILE:KEY` is one item of the file."""
    path, (folder, _, number) = os.path.expanduser(word), os.path.expanduser(word).rpartition(":")
    if os.path.exists(path):
        return path, None
    if os.path.isdir(folder):
        return folder, number
    return (match[1], match[2]) if (match := _FILE.fullmatch(path)) else (path, None)


def _contents(word: Any, values: iree_flags.Values) -> Contents:
    if isinstance(word, os.PathLike):
        return read_file(Path(word).expanduser())
    if _is_iree(word := _bare(word)):
        return tuple(values.read(word))
    path, key = _with_key(word)
    return read_file(Path(path if os.path.exists(path) else path.removeprefix("@")), key)


def _typed(contents: Contents, place: str) -> Contents:
    def typed(name: object, value: Any) -> Any:
        if isinstance(value, Signless):
            return np.array(value)
        return without_void(value, str(name), place) if isinstance(value, np.ndarray) else value

    if isinstance(contents, dict):
        return type(contents)({name: typed(name, value) for name, value in contents.items()})
    return tuple(typed(f"array {index}", value) for index, value in enumerate(contents))


def _only(contents: Contents) -> Any:
    """A file's one value; several make one argument, a tuple or a dict."""
    if len(contents) == 1:
        return next(iter(contents.values() if isinstance(contents, dict) else contents))
    return dict(contents) if isinstance(contents, dict) else contents


def _joined(parts: list[tuple[str, Contents]]) -> Contents:
    """All in order or all by name. Names that files gave in passing yield to an order."""
    by_name = [label for label, part in parts if type(part) is dict]
    in_order = [label for label, part in parts if isinstance(part, tuple)]
    if by_name and in_order:
        raise IrrunError(
            f"{by_name[0]} gives inputs by name, and {in_order[0]} in order. Give all one way: "
            "NAME=FILE names an input, and FILE:NAME takes one tensor from a file."
        )
    names = [name for _, part in parts if isinstance(part, dict) for name in part]
    twice = sorted({name for name in names if names.count(name) > 1})
    if by_name and twice:
        raise IrrunError(f"Input {listed(twice)} is given twice.")
    values = [value for _, part in parts for value in (part.values() if isinstance(part, dict) else part)]
    if in_order or twice:
        return tuple(values)
    return (dict if by_name else Labelled)(zip(names, values, strict=True))


class Labelled(dict[str, Any]):
    """Values by the names that their files give them, in an order that serves a program which has other names."""


def read_file(path: Path, key: str | None = None) -> Contents:
    """What the file holds, or only its item `key`. Arrays of a dtype that it does not name are left as raw bytes."""
    if path.is_dir():
        return _folder(path, key)
    with reading_tensors(path):
        require_room(TensorType("uint8", (path.stat().st_size,)))
        contents = _READERS.get(path.suffix.lower(), _other)(path)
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


def _proto(path: Path) -> tuple[str, Any]:
    from .onnx.tensors import read_undeclared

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
    from .._graph.torch_tensors import Bridge
    from .aten.pt2_zip import unpickle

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
    ".npy": lambda path: tuple(read_npy(path)),
    ".pb": _pb,
    ".safetensors": _safetensors,
    ".pt": _torch,
    ".pth": _torch,
    ".json": _polygraphy,
}
SUFFIXES = tuple(_READERS)
_FILE = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))(?::(.+))?", re.IGNORECASE)
