"""A program and its tensors, as a worker takes them."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._formats.jit.call import call_of
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.checks import observable
from .._graph.data_files import ArrayCache, DataFile
from .._graph.model import Value
from .._graph.program import Program, arguments_of, derive, format_of, signature_of, trained_in
from .._graph.sizes import traced_shape
from .._graph.types import ScalarType, TensorType, leaves
from .._guest.wire import decode_path, encode_path
from .._support.files import replacing
from .._support.scratch import scratch_folder, spill_folder

# The part of a request for lines that need no program.
NO_PROGRAM = {"format": "ir", "program": {"pieces": [], "is_binary": True}, "runs": [[]]}


def compilable(program: Program, numbers: str = "all") -> Program:
    """Without `check` ops, and for PyTorch without the plain numbers that a backend does not give."""
    if not format_of(program).is_module:
        return observable(program)

    def is_given(value: Value) -> bool:
        if not isinstance(value.type, ScalarType) or value.type.kind not in ("int", "float", "bool"):
            return isinstance(value.type, TensorType)
        return numbers == "all" or (numbers == "computed" and value.name not in program.constants)

    outputs = tuple(filter(is_given, program.entry.outputs))
    if outputs == program.entry.outputs:
        return program
    return derive(program, entry=replace(program.entry, outputs=outputs))


class Packer:
    """Names each storage by its content, and hashes it once however many candidates use it.

    Weights that go in data files are neither hashed nor sent. The compiler may be one that `prefers_data_files`.
    """

    def __init__(self) -> None:
        self.prefers_data_files = False
        self._digests = ArrayCache[str]()

    def pack(self, program: Program, runs: Sequence[Sequence[Any]] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
        """The program's part of a request, and the blobs that it refers to. `runs` replace its own arguments."""
        blobs: dict[str, Any] = {}
        runs = runs or [arguments_of(program)]
        if found := format_of(program).with_data_files(program, prefers=self.prefers_data_files):
            request = self._ir(program, [found[0]], runs, blobs)
            return {**request, "data_files": list(map(_PathOf, found[1]))}, blobs
        return self._whole(program, runs, blobs), blobs

    def digest(self, program: Program, *, inputs: bool = True) -> str:
        """A digest of what a worker is sent, less addresses and source lines, which differ between processes."""
        sent = compilable(program)
        request = self._whole(sent, [arguments_of(sent)], {})
        storages: dict[int, int] = {}

        def lasting(entry: dict[str, Any]) -> dict[str, Any]:
            entry.pop("origin", None)
            if "storage" in entry:
                entry["storage"] = storages.setdefault(entry["storage"], len(storages))
            return entry

        signature = signature_of(program)
        if signature.is_second_call:
            request["first_call"] = list(map(traced_shape, program.entry.inputs, arguments_of(program)))
        if signature.trainable is not None:
            request["trained"] = [value.name for value in trained_in(program)]
        if (call := call_of(program)) and call.options:
            request["options"] = repr(call.options)
        plain = json.loads(json.dumps(request if inputs else {**request, "runs": []}), object_hook=lasting)
        return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()

    def _whole(self, program: Program, runs: Sequence[Sequence[Any]], blobs: dict[str, Any]) -> dict[str, Any]:
        if format_of(program).is_module:
            return self._module(program, runs, blobs)
        return self._ir(program, format_of(program).pieces(program), runs, blobs)

    def _module(self, program: Program, runs: Sequence[Sequence[Any]], blobs: dict[str, Any]) -> dict[str, Any]:
        description = format_of(program).describe(program)
        constants = {value["name"]: program.constants[value["name"]] for value in description["constants"]}
        names = [value.name for value in program.entry.inputs]
        named = [*constants.items(), *(pair for args in runs for pair in zip(names, args, strict=True))]
        changed = {value.name for value in written(program, (*program.entry.inputs, *program.entry.captures))}
        roots = {id(storage.root(value)) for name, value in named if name in changed and isinstance(value, np.ndarray)}

        def entry(value: Any) -> dict[str, Any]:
            if not isinstance(value, np.ndarray):
                return {"scalar": value}
            return {
                "digest": self.stored(storage.storage(value), blobs),
                "storage": id(storage.root(value)),
                "is_written": id(storage.root(value)) in roots,
                "dtype": value.dtype.name,
                "shape": value.shape,
                "strides": storage.strides(value),
                "offset": storage.offset(value),
            }

        return {
            "format": "aten",
            "program": description,
            "constants": list(map(entry, constants.values())),
            "runs": [list(map(entry, args)) for args in runs],
        }

    def _ir(
        self, program: Program, pieces: Sequence[Any], runs: Sequence[Sequence[Any]], blobs: dict[str, Any]
    ) -> dict[str, Any]:
        def entry(value: Any) -> dict[str, Any]:
            if isinstance(value, list):
                return {"sequence": list(map(entry, value))}
            if not isinstance(value, np.ndarray):
                return {"scalar": value}
            if value.dtype.hasobject:
                return {"strings": list(map(str, value.flat)), "shape": value.shape}
            return {"digest": self.stored(value, blobs), "dtype": value.dtype.name, "shape": value.shape}

        source = {"pieces": [self.stored(piece, blobs) for piece in pieces], "is_binary": format_of(program).is_binary}
        return {"format": "ir", "program": source, "runs": [list(map(entry, leaves(args))) for args in runs]}

    def stored(self, data: Any, blobs: dict[str, Any]) -> str:
        """The digest of bytes, or of an array's in row-major order."""
        if not isinstance(data, np.ndarray):
            digest = hashlib.sha256(data).hexdigest()
        else:
            data = data.ravel().view(np.uint8)
            digest = self._digests.get(data, lambda: hashlib.sha256(data.data).hexdigest())
        blobs[digest] = data
        return digest


class _PathOf(str):
    """A data file's path in a request. It keeps the file in being, but only the path goes to another process."""

    file: DataFile

    def __new__(cls, file: DataFile) -> _PathOf:
        path = super().__new__(cls, encode_path(file.path))
        path.file = file
        return path

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def with_data(packed: Mapping[str, Any]) -> dict[str, Any]:
    """A packed program with the content of its data files, for a machine that `lacks_data`."""
    return {**packed, "data": {each.file.path.name: each.file.array for each in packed["data_files"]}}


def lacks_data(packed: Mapping[str, Any]) -> bool:
    """Whether the data files of a packed program are out of this machine's reach."""
    paths = map(decode_path, packed.get("data_files", ()))
    return "data" not in packed and not all(os.access(path, os.R_OK) for path in paths)


@contextlib.contextmanager
def data_written(packed: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The packed program, with any content that came along in data files of this machine."""
    if "data" not in packed:
        yield packed
        return
    with scratch_folder(spill_folder()) as folder:
        for name, data in packed["data"].items():
            with replacing(folder / name) as file:
                file.write(data.data)
        paths = [encode_path(folder / name) for name in packed["data"]]
        yield {**{key: each for key, each in packed.items() if key != "data"}, "data_files": paths}


def written(program: Program, values: Sequence[Value]) -> list[Value]:
    """Those of `values` whose storage the program writes."""
    if not any(node.writes for node in program.nodes):
        return []
    dependencies = Dependencies(program.entry)
    return [value for value in values if dependencies.base(value.name) in dependencies.writers]
