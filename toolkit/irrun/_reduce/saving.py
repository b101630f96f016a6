"""A culprit as a folder of files, none of which takes the place of one of the user's."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from .._backends.command import SUFFIXES
from .._errors import IrrunError
from .._files import replacing
from . import report

if TYPE_CHECKING:
    from .culprit import Culprit

_PROGRAMS = tuple(f"program{suffix}" for suffix in (*SUFFIXES.values(), ".mlir", ".onnxtxt"))
_TENSORS = ("inputs.npz", "constants.npz", "expected.npz", "expected-in-part.npz")
_FILES = ("repro.py", "report.md", *_PROGRAMS, report.LOWERED_FILE, *_TENSORS)


def save(culprit: Culprit, folder: Path, overwrite: bool) -> None:
    script = culprit._script
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [name for name in _FILES if (folder / name).exists()]
        is_ours = _holds(folder / "repro.py", script.text())
        if taken and not (overwrite or is_ours):
            raise IrrunError(
                f"{folder} already holds {', '.join(taken)}. Choose another folder, or pass overwrite=True."
            )
        # The user may have added to it.
        may_report = (
            overwrite or "report.md" not in taken or _holds(folder / "report.md", report.markdown(culprit, None))
        )
    except OSError as error:
        raise IrrunError(f"Cannot save into {folder}: {error.strerror}.") from error
    script.write(folder)
    if may_report:
        with replacing(folder / "report.md") as file:
            file.write(report.markdown(culprit, culprit._explanation).encode())
    try:
        if other := {"aten": "program.pt2", "onnx": "program.onnxtxt"}.get(culprit.program.format):
            culprit.program.save(folder / other)
        if report.compiles_lowered(culprit) and (lowered := culprit._lowered_content) is not None:
            with replacing(folder / report.LOWERED_FILE) as file:
                file.write(lowered)
    except IrrunError as error:
        warnings.warn(f"{error} The other files were saved, and repro.py has the program.", stacklevel=3)


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()
