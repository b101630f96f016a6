"""A program taken apart into its tensors and the rest, so that it can be written with other values in them.

The rest has no directories, comments or metadata. `docs/stored-formats.md` specifies the file of real constants.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ..._graph.program import Program, derive, format_of
from ..._support.errors import IrrunError
from ..confined import inside
from ..npz import read_npz
from .base import Hollow

if TYPE_CHECKING:
    from ..base import BaseFormat

CONSTANTS = "constants.npz"
VERSION = 2


def hollow(program: Program, *, clean: bool = True) -> Hollow:
    """The program taken apart into its tensors and the rest. Unless `clean`, IR keeps its comments and metadata."""
    return cast("BaseFormat", format_of(program)).hollow(program, clean=clean)


def with_real_constants(program: Program, folder: Path) -> Program:
    """The program of a saved culprit, with the real values that its folder holds in place of their stand-ins."""
    path = folder / CONSTANTS
    members = read_npz(inside(folder, CONSTANTS), raw=True) if path.exists() and (folder / "repro.py").exists() else ()
    if not isinstance(members, dict) or "version" not in members:  # Version 1 only repeats what the program has.
        return program
    parts, arrays = hollow(program, clean=False), {}
    try:
        if (version := int(members["version"])) > VERSION:
            raise ValueError(f"it has format version {version}; this irrun reads up to {VERSION}. Upgrade it")
        for number in (int(name.removeprefix("real_")) for name in members if name.startswith("real_")):
            tensor = [each for each in parts.tensors if not each.is_input][number]
            array = arrays[number] = np.array(tensor.array, order="C")
            real = members[f"real_{number}"].reshape(-1).view(array.dtype)
            array.reshape(-1)[members.get(f"at_{number}", slice(None))] = real
    except (ValueError, TypeError, IndexError) as error:
        raise IrrunError(f"Cannot load {path}: it does not fit the program beside it: {error}.") from error
    real = parts.filled(arrays)
    return derive(program, entry=real.entry, constants=real.constants, format=format_of(real))
