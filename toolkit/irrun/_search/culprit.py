"""A small program that fails, and all that a user does with it. Saving it replaces no file of the user's."""

from __future__ import annotations

import contextlib
import filecmp
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._graph import storage
from .._graph.model import Node
from .._graph.program import Program, arguments_of, format_of
from .._support import overwriting as _overwriting
from .._support.errors import IrrunError
from .._support.files import NoRoom, explained, partial_in, replacing
from .._support.redact import without_locations
from . import report
from .explain.explanation import Explanation
from .places import Place
from .reduction import Reduction
from .script import SIGNATURE

if TYPE_CHECKING:
    from .in_source import SourceCulprit


class Culprit:
    """`program` fails on `inputs` as `outcome` says; `nodes` are its nodes in the original program.

    It is `minimal` if no single op can be taken out, and `confirmed` if its reproducer failed in the same way in a
    fresh process; otherwise `note` says why not. `attempts` counts the backend calls that it took, of which `repeats`
    asked about a program again, to prove the failure; the others were distinct candidates.
    """

    def __init__(self, reduction: Reduction | SourceCulprit) -> None:
        self._reduction = reduction
        self.program, self.nodes = reduction.program, reduction.nodes
        self.outcome, self.backend = reduction.outcome, reduction.backend
        self.minimal, self.confirmed, self.note = reduction.minimal, reduction.confirmed, reduction.note
        self.attempts, self.repeats = reduction.attempts, reduction.repeats

    @property
    def ops(self) -> list[str]:
        """The names of the program's ops in order, those in branches, loops and called functions included."""
        return self._reduction.ops

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The program's inputs, as NumPy arrays with the strides that the failure needs."""
        return tuple(storage.copy_all(arguments_of(self.program)))

    @property
    def places(self) -> list[Place]:
        """Where the culprit occurs in the original program. The first use asks the backend about each look-alike."""
        return self._reduction.occurrences()

    def explain(self) -> Explanation:
        """What the failure depends on. The first use puts near neighbours of the culprit to the backend."""
        return self._reduction.explain()

    @property
    def lowered(self) -> Program | None:
        """The ONNX, MLIR or TFLite program that the backend turned the culprit into, if it does and that worked."""
        return self._reduction.lowered

    @property
    def lowered_node(self) -> Node | None:
        """The node of `lowered` that the error names."""
        return self._reduction.lowered_node

    @property
    def code(self) -> str:
        """The reproducer. It makes stand-ins for the user's values, and reads any `real_values` from beside it."""
        return self._reduction.reproducer.script.text()

    @property
    def real_values(self) -> dict[str, int]:
        """How many values of which tensors the failure needs. Only these are the user's own in what `save` writes."""
        return self._reduction.reproducer.real_values

    def print_code(self) -> None:
        """Print a script that needs only the compiler, and exits non-zero while the bug is there."""
        print(self.code)

    def save(self, folder: str | os.PathLike[str], real_values: bool = False, *, overwrite: bool = False) -> Path:
        """Write `repro.py`, `report.md`, the program and its tensors into `folder`, and return its path.

        Weights and inputs are seeded stand-ins wherever the failure survives that; `real_values` keeps them all.
        Files of those names that belong to anything but this same failure are replaced only with `overwrite`.
        """
        folder, reduction = Path(os.path.expanduser(folder)), self._reduction
        reproducer = reduction.reproducer_with_real_values if real_values else reduction.reproducer
        _save(reduction, reproducer, folder, overwrite)
        return folder

    def __repr__(self) -> str:
        return f"<Culprit {self._reduction.title}>"

    def _repr_html_(self) -> str:
        return report.to_html(self._reduction)


def reduction_of(culprit: Culprit) -> Reduction | SourceCulprit:
    """What irrun itself knows of a culprit."""
    return culprit._reduction


_SCRIPT, _REPORT, _KIND = "repro.py", "report.md", "reproducer"
_PROGRAMS = tuple(
    f"program{suffix}" for suffix in (".pt2", ".onnx", ".onnx.data", ".onnxtxt", ".mlir", ".hlo", ".tflite")
)
_TENSORS = ("inputs.npz", "constants.npz", "expected.npz", "expected-in-part.npz", "tensors.npz")
_FILES = (_SCRIPT, _REPORT, *_PROGRAMS, report.LOWERED_FILE, report.LIT_FILE, *_TENSORS)


def _save(culprit: Reduction | SourceCulprit, reproducer: Any, folder: Path, overwrite: bool) -> None:
    """Write the folder. All files are written aside first, so that a save which fails or is refused changes nothing."""
    with explained(f"Cannot save into {folder}"), contextlib.ExitStack() as on_failure:
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            on_failure.callback(_remove_if_empty, folder)
        with partial_in(folder) as draft:
            draft.mkdir()
            try:
                remarks = _write(culprit, reproducer, draft)
            except IrrunError as error:
                raise type(error)(str(error).replace(str(draft), str(folder))) from error
            kept = [] if overwrite else _to_keep(culprit, reproducer, draft, folder)
            _move(draft, folder, kept, overwrite)
        on_failure.pop_all()
    if changed := [name for name in kept if name != _REPORT]:
        remarks.append(f"Kept {', '.join(changed)} in {folder}, which may hold your changes. overwrite=True would not.")
    for remark in remarks:
        warnings.warn(remark.replace(str(draft), str(folder)), stacklevel=3)


def _write(culprit: Reduction | SourceCulprit, reproducer: Any, folder: Path) -> list[str]:
    """Write all the files, and return what the user should be warned of."""
    reproducer.script.write(folder)
    with replacing(folder / _REPORT) as file:
        file.write(_encoded(report.markdown(culprit, reproducer)))
    if not isinstance(culprit, Reduction):
        return []
    program = reproducer.values.public
    try:
        if suffix := format_of(program).second_suffix:
            format_of(program).save(program, folder / f"program{suffix}")
        if test := report.lit_test(culprit, reproducer):
            with replacing(folder / report.LIT_FILE) as file:
                file.write(_encoded(test))
        if report.compiles_lowered(culprit, reproducer) and (lowered := culprit.lower(program)) is not None:
            with replacing(folder / report.LOWERED_FILE) as file:
                file.write(without_locations(lowered.decode()).encode())
    except IrrunError as error:
        if isinstance(error, NoRoom) and str(folder) in str(error):
            raise
        return [f"{error} The other files were saved, and repro.py has the program."]
    return []


def _to_keep(culprit: Reduction | SourceCulprit, reproducer: Any, draft: Path, folder: Path) -> list[str]:
    """The files of this same failure that the user has changed. Raises if the folder holds another's."""
    taken = [name for name in _FILES if os.path.lexists(folder / name) and not _is_same(draft / name, folder / name)]
    if taken and not _is_same(draft / _SCRIPT, folder / _SCRIPT):
        raise IrrunError(f"{folder} already holds {', '.join(taken)}. Choose another folder, or pass overwrite=True.")

    def may_go(path: Path) -> bool:
        if path.name != _REPORT:
            return _overwriting.is_replaceable(path, _KIND)
        # One with an explanation, which took many compiles, stays.
        return _is_plain(path) and path.read_bytes() == _encoded(report.markdown(culprit, reproducer, explained=False))

    return [name for name in taken if (draft / name).exists() and not may_go(folder / name)]


def _move(draft: Path, folder: Path, kept: list[str], overwrite: bool) -> None:
    """Put the files in place. The old script goes first and the new comes last, so neither has the other's files."""
    names = sorted((path.name for path in draft.iterdir() if path.name not in kept), key=_SCRIPT.__eq__)
    if blocked := [name for name in names if (folder / name).is_dir() and not (folder / name).is_symlink()]:
        raise IrrunError(f"Cannot write {folder / blocked[0]}: it is a folder.")
    if overwrite and _is_plain(folder / _SCRIPT) and (folder / _SCRIPT).read_bytes().startswith(SIGNATURE.encode()):
        for name in _FILES:  # `load` would take what is left of the earlier reproducer for part of this one.
            if name == _SCRIPT or (name not in names and _is_plain(folder / name)):
                (folder / name).unlink()
    for name in names:
        (draft / name).replace(folder / name)
        _overwriting.note(folder / name, _KIND)


def _is_same(ours: Path, theirs: Path) -> bool:
    return ours.exists() and _is_plain(theirs) and filecmp.cmp(ours, theirs, shallow=False)


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _encoded(text: str) -> bytes:
    """As UTF-8, also where a path that is not in the locale's encoding has left surrogates."""
    return text.encode(errors="backslashreplace")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
