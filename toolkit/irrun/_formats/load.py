"""`load`: recognise a source and hand it to its reader."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._graph.program import Program
from .._support.errors import IrrunError
from . import confined, entries, folders, jax, parts
from .hollow import with_real_constants
from .inputs import normalize_args, with_args
from .notes import Partial

_SOURCES = (
    "an nn.Module, an ExportedProgram, an fx.GraphModule, an onnx.ModelProto, a jitted or lowered JAX function, "
    "an irrun Program, IR text or a path"
)


def load(
    source: Any,
    args: Any = None,
    *,
    entry: str | int | None = None,
    device: str = "cpu",
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trusted: bool = False,
) -> Program:
    """Read `source` into a `Program` that holds its own copy of the weights and inputs.

    `source` is an `nn.Module`, `ExportedProgram`, `fx.GraphModule`, `onnx.ModelProto`, JAX function, `Program`, IR
    text, or the path of a model, a log or a test-case folder. `args` is a tuple of tensors or arrays, a dict by input
    name, or files of inputs (`.npz`, `.npy`, `.pb`, `.safetensors`, `.pt`, Polygraphy's JSON, IREE's flags and values);
    without it, the source's own example inputs are used, or else seeded ones.
    `kwargs` and `dynamic_shapes` are those of `torch.export`. `entry` names a method or submodule to use in place of
    `forward`, or one of the programs in a file: by function, by pass, or by its position in `load_all`.
    `trusted=True` opens a `.pt2` file even if that may run code in it. `device` is "cpu", "cuda" or "cuda:N".
    """
    options = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes, "trusted": trusted}
    return _with_warning(source, read(source, args, entry=entry, device=device, **options))


def borrow(source: Any, args: Any = None, **options: Any) -> Program:
    """`load` with no copy of a module's weights, for a verb that keeps nothing of the program once it returns."""
    return _with_warning(source, read(source, args, copy=False, **options))


def read(
    source: Any, args: Any = None, *, entry: str | int | None = None, device: str = "cpu", **options: Any
) -> Program:
    """`load` with no warning of a damaged text, which the program's `notes` describe."""
    place = _placing(device)
    opened = _open(source, args, entry=entry, **options)
    return place(opened if isinstance(opened, Program) else opened.bind(entries.choose(opened.parts, entry)))


def _with_warning(source: Any, program: Program) -> Program:
    damage = [note for note in program.notes if isinstance(note, Partial)]
    if damage and not isinstance(source, Program):
        warnings.warn(" ".join(damage), stacklevel=3)
    return program


def load_all(source: Any, args: Any = None, **options: Any) -> list[Program]:
    """Every program in `source`, in order: its `// -----` sections, its pass dumps, and the functions of each.

    A section that cannot be read is left out with a warning. `args` go to the programs that they fit.
    """
    if options.get("entry") is not None:
        return [load(source, args, **options)]
    place = _placing(options.pop("device", "cpu"))
    opened = _open(source, args, **options)
    if isinstance(opened, Program):
        return [place(opened)]
    programs = entries.every(opened.parts)
    bound = {}
    for program in programs:
        with contextlib.suppress(IrrunError):
            bound[program] = opened.bind(program)
    if not bound:
        opened.bind(programs[0])  # Arguments that fit nothing are a mistake, and this says which.
    return [place(bound.get(program) or with_args(program, None, None)) for program in programs]


def is_module(value: Any) -> bool:
    """Whether it is an `nn.Module` or an `ExportedProgram`. Whoever holds one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


def needs_export(value: Any) -> bool:
    """Whether it is an `nn.Module`, which `load` exports."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def _placing(device: Any) -> Callable[[Program], Program]:
    """A GPU that is not there is reported at once, since an export can take minutes."""
    if str(device) == "cpu":
        return lambda program: program if program._placement is None else replace(program, _placement=None)
    from .._engine.devices import placement

    return partial(placement.placed, placement.device_named(device))


@dataclass(frozen=True)
class _Opened:
    """A source of IR, not parsed yet, and the arguments for it. `folder` is the test case that it belongs to."""

    parts: list[parts.Part]
    args: Any
    kwargs: Mapping[str, Any] | None
    folder: Path | None = None

    def bind(self, program: Program) -> Program:
        if self.folder:
            program = with_real_constants(program, self.folder)
        if self.folder and self.args is None and not self.kwargs:
            return with_args(program, folders.read_case(self.folder, program).inputs, None)
        return with_args(program, self.args, self.kwargs)


def _open(
    source: Any,
    args: Any,
    *,
    entry: str | int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    trusted: bool = False,
    copy: bool = True,
) -> Program | _Opened:
    """A finished program, where the source holds just one."""
    if not isinstance(kwargs, Mapping | None):
        raise IrrunError(f"kwargs= takes a dict of keyword arguments, not a {type(kwargs).__name__}.")
    name = None if entry in (None, 0) else str(entry)
    if needs_export(source):
        from .aten.export import from_module

        return with_args(from_module(source, normalize_args(args), kwargs, dynamic_shapes, name, copy), None, None)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not parts.is_text(source)):
        source = Path(os.path.expanduser(source))
        if os.path.isdir(source) and os.path.isfile(saved := source / "program.pt2"):  # A saved culprit.
            confined.inside(source, saved.name)
            if args is None and not kwargs and os.path.exists(source / "inputs.npz"):
                args = confined.inside(source, "inputs.npz")
            source = with_real_constants(read(saved, entry=entry, trusted=trusted), source)
    program = _single_program(source, trusted, name, copy)
    if dynamic_shapes is not None:
        raise IrrunError("dynamic_shapes= applies when a module is exported; this source has its shapes already.")
    args = normalize_args(args, raw=not jax.is_jax_source(source) if program is None else program.format != "aten")
    if program is None:
        return _open_ir(source, args, kwargs)
    if name is not None and name.removeprefix("@") not in ("forward", program.entry.name):
        raise IrrunError(f"The program has no function {entry!r}; its one function is {program.entry.name!r}.")
    return with_args(program, args, kwargs)


def _single_program(source: Any, trusted: bool, entry: str | None, copy: bool) -> Program | None:
    if isinstance(source, Program):
        return source
    if isinstance(source, Path) and parts.is_archive(source):
        from .aten.pt2 import read_pt2

        return read_pt2(source, trusted, entry)
    if (torch := sys.modules.get("torch")) and isinstance(source, torch.export.ExportedProgram):
        from .aten.export import from_exported

        return from_exported(source, copy=copy)
    return None


def _open_ir(source: Any, args: Any, kwargs: Mapping[str, Any] | None) -> _Opened:
    if isinstance(source, Path):
        if os.path.isdir(source):
            return _Opened(folders.parts_in(source), args, kwargs, source)
        return _Opened(parts.of_file(source), args, kwargs)
    if isinstance(source, str):
        return _Opened(parts.of_text(source), args, kwargs)
    if isinstance(source, bytes | bytearray | memoryview):
        return _Opened(parts.of_bytes(bytes(source)), args, kwargs)
    if (onnx := sys.modules.get("onnx")) and isinstance(source, onnx.ModelProto):
        return _Opened(parts.of_proto(source), args, kwargs)
    if jax.is_jax_source(source):
        text, flat = jax.text_of(source, args, kwargs)
        if not hasattr(source, "operation"):  # Arguments for a module of MLIR's own bindings are the IR's.
            args, kwargs = flat, None
        return _Opened(parts.of_text(text, f"<{type(source).__name__}>"), args, kwargs)
    advice = f" Pass an instance: {source.__name__}(...)." if isinstance(source, type) else ""
    raise IrrunError(f"Cannot load a {type(source).__name__}: the source must be {_SOURCES}.{advice}")
