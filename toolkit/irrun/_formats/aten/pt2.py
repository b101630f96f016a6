"""Read a `.pt2` archive without running anything that is in it.

`torch.export.load` unpickles, evaluates strings, imports modules and loads shared libraries, all as the file says. So
it sees the file only with `trusted=True`, and only if the file needs that. Otherwise each member is read and checked
here, and torch's deserializer gets the checked objects, never the bytes.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch._export.serde import schema, serialize

from ..._graph import storage
from ..._graph.program import Program
from ..._graph.types import dtype_named
from ..._support.errors import IrrunError, summarize
from ..archive import Archive, Damaged, Unsafe
from ..source import quote
from . import apart
from .export import from_exported
from .pt2_json import parse
from .pt2_zip import TorchArchive, unpickle
from .tensors import Bridge, dtype_name
from .tracing import quietly

_COMPILED = "data/aotinductor/"
_BEFORE_2_8 = "serialized_exported_program.json"


def read_pt2(path: Path, trusted: bool, entry: str | None = None) -> Program:
    """Read the program in a `.pt2` archive. `entry` chooses, if it holds several."""
    return apart.call(_read_file, path, trusted, entry)


def _read_file(path: Path, trusted: bool, entry: str | None) -> Program:
    try:
        with path.open("rb") as file, quietly():
            try:
                return _read(TorchArchive(file), trusted, entry)
            except Unsafe:
                if not trusted:
                    raise
            return _read_with_torch(file, entry)
    except Unsafe as error:
        raise IrrunError(
            f"Refusing to load {path}: {error}. If you trust the file's author, pass trusted=True, "
            "which lets the file run code on this machine."
        ) from None
    except (Damaged, IrrunError) as error:
        raise IrrunError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise IrrunError(f"Cannot load {path}: it is damaged, or torch cannot read it: {_cause(error)}") from error


def _read(archive: Archive, trusted: bool, entry: str | None) -> Program:
    names = [match[1] for name in archive.members if (match := re.fullmatch(r"models/(.+)\.json", name))]
    if not names and _BEFORE_2_8 not in archive.members:
        raise Damaged(_what_else(archive))
    compiled = [name for name in archive.members if name.startswith(_COMPILED)]
    if compiled and not trusted:
        raise Unsafe(f"member {quote(compiled[0])} belongs to a compiled AOTInductor library")
    if "byteorder" in archive.members and archive.read("byteorder").tobytes() != b"little":
        raise Damaged("it was written on a big-endian machine")

    if names:
        model = _choose(names, entry)
        graph, examples = f"models/{model}.json", f"data/sample_inputs/{model}.pt"
        weights, constants = _tensors(archive, "weights", model), _tensors(archive, "constants", model)
    else:
        graph, examples = _BEFORE_2_8, "serialized_example_inputs.pt"
        weights, constants = (_pickled(archive, f"serialized_{part}.pt") for part in ("state_dict", "constants"))
    inputs = _pickled(archive, examples) if examples in archive.members else None
    with _reading(graph):
        checked = parse(schema.ExportedProgram, archive.read(graph).tobytes())
        # Given bytes, the deserializer would unpickle them.
        state = dict(weights or {}), dict(constants or {}), tuple(inputs) if inputs else None
        exported = serialize.ExportedProgramDeserializer().deserialize(checked, *state)
    return from_exported(exported, entry if entry and entry in names else "main")


def _read_with_torch(file: BinaryIO, entry: str | None) -> Program:
    from torch.export.pt2_archive._package import load_pt2

    file.seek(0)
    if entry in (None, "forward", "main"):
        return from_exported(torch.export.load(file))
    programs = load_pt2(file).exported_programs
    return from_exported(programs[_choose(list(programs), entry)], entry if entry and entry in programs else "main")


def _choose(names: list[str], entry: str | None) -> str:
    if entry in names:
        return entry
    if len(names) == 1 or ("model" in names and entry is None):
        return "model" if "model" in names else names[0]
    raise Damaged(f"it holds the programs {quote(names)}. Choose one with entry=")


def _what_else(archive: Archive) -> str:
    if any(name.startswith(_COMPILED) for name in archive.members):
        return "it holds a compiled AOTInductor model and no graph. Save the ExportedProgram with torch.export.save"
    if "constants.pkl" in archive.members:
        return "it is a TorchScript archive. Pass the nn.Module that it was made from"
    if "data.pkl" in archive.members:
        return "it is a torch.save checkpoint, which holds no graph. Load it into its nn.Module and pass that"
    if archive.members and all(name.endswith(".npy") for name in archive.members):
        return "it is an .npz file of arrays. Pass it as args, after the model"
    return "it is a zip archive with no exported program in it"


def _tensors(archive: Archive, part: str, model: str) -> Any:
    """The weights or the constants, by name."""
    folder = f"data/{part}"
    if f"{folder}/{model}.pt" in archive.members:  # Torch 2.8.
        return _pickled(archive, f"{folder}/{model}.pt")
    with _reading(index := f"{folder}/{model}_{part}_config.json"):
        payloads = parse(schema.PayloadConfig, archive.read(index).tobytes()).config
    bridge, tensors = Bridge(), {}
    contents: dict[tuple[str, bool], Any] = {}  # Tied weights name the same member.
    for name, payload in payloads.items():
        member, meta = f"{folder}/{payload.path_name}", payload.tensor_meta
        with _reading(member):
            if meta is None or (part == "constants" and not payload.path_name.startswith("tensor_")):
                raise Unsafe("it is a pickled object")
            if (key := (member, payload.use_pickle)) not in contents:
                content = archive.read(member)
                contents[key] = unpickle(content.tobytes()) if payload.use_pickle else content
            tensor = contents[key] if payload.use_pickle else bridge.to_torch(_view(contents[key], meta))
            tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if payload.is_param else tensor
    return tensors


def _view(memory: Any, meta: Any) -> Any:
    shape = serialize.deserialize_size(meta.sizes)
    if not memory.size and 0 not in shape:
        raise Damaged("it holds no data, as when a model is exported with fake or meta weights")
    dtype = dtype_named(dtype_name(serialize.deserialize_scalar_type(meta.dtype)))
    return storage.view(memory, dtype, shape, serialize.deserialize_stride(meta.strides), meta.storage_offset.as_int)


def _pickled(archive: Archive, member: str) -> Any:
    with _reading(member):
        return unpickle(archive.read(member).tobytes())


@contextlib.contextmanager
def _reading(member: str) -> Iterator[None]:
    """Name the member in whatever goes wrong."""
    try:
        yield
    except (Unsafe, Damaged) as error:
        if quote(member) in str(error):
            raise
        raise type(error)(f"in member {quote(member)}, {error}") from error
    except Exception as error:
        raise Damaged(f"member {quote(member)} is damaged, or torch cannot read it: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    while isinstance(error, serialize.SerializeError) and error.__cause__:  # Its own message is a dump of the node.
        error = error.__cause__
    return summarize(error)[:300]
