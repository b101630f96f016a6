"""The files that a model or a test case names. None is read unless it is an ordinary file in that folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._support.errors import IrrunError
from .source import quote


def require_relative(name: str) -> None:
    """Raise if `name` leads out of its folder.

    Judged by the name alone, since even a look at a network path can send the user's credentials there.
    """
    path = Path(os.path.normpath(name))
    if path.anchor or path.parts[:1] == (os.pardir,) or "\0" in name:
        raise IrrunError(f"Refusing to read {quote(name)}: it is outside the model's folder.")


def inside(folder: Path, name: str, model: Path | None = None) -> Path:
    """Where `name` really is, if anywhere. If `model` is a link, what lies beside its target counts as inside too."""
    require_relative(name)
    home, file = _real(folder), _real(folder / name)
    is_beside = model is not None and file.parent == _real(model).parent
    if not (is_beside or any(map(file.is_relative_to, (home, *_stores(home))))):
        raise IrrunError(
            f"Refusing to read {folder / name}: it is a link to {file}, outside the model's folder. "
            "If that is meant, put the file itself in the link's place."
        )
    if os.path.exists(file) and not os.path.isfile(file):  # A pipe would never answer, and a device never end.
        raise IrrunError(f"Cannot read {folder / name}: it is not a regular file.")
    return file


def _stores(folder: Path) -> Iterator[Path]:
    """In Hugging Face's cache, a snapshot's files are links into the repository's blobs or the whole cache's."""
    for parent in folder.parents:
        if parent.name == "snapshots":
            yield from (parent.parent / "blobs", parent.parent.parent / "blobs")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
