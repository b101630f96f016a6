"""`load`: recognise a source and hand it to its reader."""

from __future__ import annotations

import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import IrrunError
from .._graph.program import Program
from .inputs import normalize_args, with_args

_SOURCES = "an nn.Module, an ExportedProgram, an fx.GraphModule, an irrun Program or the path of a .pt2 file"


def load(
    source: Any,
    args: Any = None,
    *,
    entry: str | None = None,
    device: str = "cpu",
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trusted: bool = False,
) -> Program:
    """Read `source` into a `Program` that remembers its inputs.

    `source` is an `nn.Module`, `ExportedProgram`, `fx.GraphModule`, `Program` or the path of a `.pt2` file. `args` is a
    tuple of tensors or arrays, a dict by input name, or the path of an `.npz` file; without it, the source's own
    example inputs are used, or else seeded ones. `kwargs` and `dynamic_shapes` are those of `torch.export`. `entry`
    names a method or submodule to use in place of `forward`, or one of the programs in a file. `trusted=True` opens a
    `.pt2` file even if that may run code in it.
    """
    if str(device) != "cpu":
        raise IrrunError(f"device={device!r} is not available: irrun's engine runs on 'cpu' only.")
    if not isinstance(kwargs, Mapping | None):
        raise IrrunError(f"kwargs= takes a dict of keyword arguments, not a {type(kwargs).__name__}.")
    args = normalize_args(args)
    torch = sys.modules.get("torch")  # Whoever holds a module has imported torch.
    if torch is not None and isinstance(source, torch.nn.Module):
        from .aten.export import from_module

        return with_args(from_module(source, args, kwargs, dynamic_shapes, entry), None, None)
    if isinstance(source, Program):
        program = source
    elif isinstance(source, str | os.PathLike):
        program = _read_file(source, trusted, entry)
    elif torch is not None and isinstance(source, torch.export.ExportedProgram):
        from .aten.export import from_exported

        program = from_exported(source)
    else:
        advice = f" Pass an instance: {source.__name__}(...)." if isinstance(source, type) else ""
        raise IrrunError(f"Cannot load a {type(source).__name__}: the source must be {_SOURCES}.{advice}")
    if dynamic_shapes is not None:
        raise IrrunError("dynamic_shapes= applies when a module is exported; this source has its shapes already.")
    if entry not in (None, "forward", program.entry.name):
        raise IrrunError(f"The program has no function {entry!r}; its one function is {program.entry.name!r}.")
    return with_args(program, args, kwargs)


def load_all(source: Any, args: Any = None, **options: Any) -> list[Program]:
    """Every program in `source`. A PyTorch source holds one."""
    return [load(source, args, **options)]


def _read_file(source: str | os.PathLike[str], trusted: bool, entry: str | None) -> Program:
    if "\n" in os.fspath(source):
        raise IrrunError(f"Cannot load IR text: the source must be {_SOURCES}.")
    path = Path(source).expanduser()
    try:
        with path.open("rb") as file:
            is_archive = zipfile.is_zipfile(file)
            file.seek(0)
            starts_as_archive = file.read(2) == b"PK"
    except (OSError, ValueError) as error:
        raise IrrunError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if not is_archive:
        cause = "it is a zip archive that was cut short" if starts_as_archive else "it is not a .pt2 archive"
        raise IrrunError(f"Cannot load {path}: {cause}. The source must be {_SOURCES}.")
    from .aten.pt2 import read_pt2

    return read_pt2(path, trusted, entry)
