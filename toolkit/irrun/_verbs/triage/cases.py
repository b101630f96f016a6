"""Finding the cases of a suite, and packing each so that it can be checked on another machine."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._formats import entries, folders, parts
from ..._graph.program import format_of
from ..._support.errors import IrrunError
from ..._support.files import explained
from ..._support.scratch import ADVICE

_SUFFIXES = (*folders.SUFFIXES, ".pt2")


@dataclass(frozen=True, eq=False)
class Parcel:
    """All that loading a case reads, by relative name. `source` is what to load: one of the files, or their folder."""

    files: Mapping[str, bytes]
    source: str

    @cached_property
    def digest(self) -> str:
        listing = [(name, hashlib.sha256(data).hexdigest()) for name, data in sorted(self.files.items())]
        return hashlib.sha256(ascii((self.source, listing)).encode()).hexdigest()

    def unpack(self, folder: Path) -> Path:
        with explained(f"Cannot copy a case to {folder.parent}", ADVICE):
            for name, data in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
        return folder / self.source


def find(paths: Any) -> dict[str, Path]:
    """The cases in order, each named by its path from the folder that holds them all."""
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    found = list(dict.fromkeys(case for each in given for path in _expanded(each) for case in _cases_in(path)))
    if not found:
        raise IrrunError(
            f"No case was found in {', '.join(map(str, given[:5])) or 'an empty list'}. "
            f"A case is a test-case folder, or a file that ends in {', '.join(_SUFFIXES)}."
        )
    root = os.path.commonpath([case.parent for case in found])
    return {os.path.relpath(case, root): case for case in found}


def pack(case: Path) -> Parcel:
    try:
        files = [Path(os.path.abspath(file)) for file in _files_of(case)]
        root = os.path.commonpath([case if case.is_dir() else case.parent, *(file.parent for file in files)])
        if special := next((file for file in files if file.exists() and not file.is_file()), None):
            raise IrrunError(f"Cannot read {special}: it is not a regular file.")
        return Parcel({os.path.relpath(file, root): file.read_bytes() for file in files}, os.path.relpath(case, root))
    except OSError as error:
        raise IrrunError(f"Cannot read {error.filename or case}: {error.strerror or error}.") from error


def _expanded(given: Any) -> list[Path]:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise IrrunError(f"triage takes a folder, a glob or a list of paths; not {repr(given)[:80]}.")
    text = os.path.expanduser(given)
    if os.path.lexists(text):
        return [Path(os.path.abspath(text))]
    if not (matches := sorted(glob.glob(text, recursive=True))):
        raise IrrunError(f"There is no file or folder {text[:300]}.")
    paths = [Path(os.path.abspath(match)) for match in matches]
    # `*/model.onnx` means the cases, with their inputs.
    paths = [path.parent if _model_of(path.parent) == path else path for path in paths]
    if Path(text).name.strip("*"):  # The pattern picks files by name, so they may have any suffix that it spells out.
        return [path for path in paths if os.path.isdir(path) or path.suffix in _SUFFIXES or text.endswith(path.suffix)]
    return [path for path in paths if os.path.isdir(path) or path.suffix in _SUFFIXES]


def _cases_in(path: Path, above: frozenset[str] = frozenset()) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
        return
    if (real := os.path.realpath(path)) in above:  # A link that leads back up.
        return
    try:
        children = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    except OSError:
        yield path  # Its row will say why it cannot be read.
        return
    models = [child for child in children if child.suffix in _SUFFIXES and not os.path.isdir(child)]
    if _model_of(path) or (not models and (path / folders.FLAGS).exists()):
        yield path
    else:
        yield from models
    for child in children:
        if os.path.isdir(child) and not (child / "pyvenv.cfg").exists():
            yield from _cases_in(child, above | {real})


def _model_of(folder: Path) -> Path | None:
    """The model, if the folder is one test case and not a collection of files."""
    try:
        model = folders.model_in(folder)
        others = [path for path in folder.iterdir() if path.suffix in _SUFFIXES and path.stem != model.stem]
        is_alone = model.stem in ("model", "program") and model.suffix in _SUFFIXES and not others
        is_whole = model.suffix == ".pt2"  # It holds its own inputs.
        return model if not (model.is_dir() or is_whole) and (is_alone or folders.data_files(folder)) else None
    except (IrrunError, OSError):
        return None


def _files_of(case: Path) -> list[Path]:
    model = folders.model_in(case) if case.is_dir() else case
    return [model, *_external_data(model), *(folders.data_files(case) if case.is_dir() else ())]


def _external_data(model: Path) -> list[Path]:
    """The files that an ONNX model keeps weights in. Most have none, and a search for the key spares parsing them."""
    if model.suffix not in (".onnx", ".onnxtxt") or not model.is_file() or b"location" not in model.read_bytes():
        return []
    return [model.parent / name for name in format_of(entries.choose(parts.of_file(model), None)).data_files]
