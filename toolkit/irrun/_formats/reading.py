"""Recognise a source and hand it to its reader."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._graph.program import Program, format_of
from .._support.errors import IrrunError, NotCaptured
from . import confined, entries, folders, jax, parts
from .hollow import with_real_constants
from .inputs import normalize_args, with_args

_SOURCES = (
    "an nn.Module, a function of tensors, an ExportedProgram, an fx.GraphModule, an onnx.ModelProto, a JAX function, "
    "an irrun Program, IR text or a path"
)


def read_program(source: Any, args: Any = None, *, entry: str | int | None = None, **options: Any) -> Program:
    """The program that `entry` picks, with its arguments. `irrun.load` describes the sources and the options."""
    opened = _open(source, args, entry=entry, **options)
    return opened if isinstance(opened, Program) else opened.bind(entries.choose(opened.parts, entry))


def read_programs(source: Any, args: Any = None, **options: Any) -> list[Program]:
    """Every program in `source`, in order. `args` go to those that they fit."""
    opened = _open(source, args, **options)
    if isinstance(opened, Program):
        return [opened]
    programs = entries.every(opened.parts)
    bound = {}
    for program in programs:
        with contextlib.suppress(IrrunError):
            bound[program] = opened.bind(program)
    if not bound:
        opened.bind(programs[0])  # Arguments that fit nothing are a mistake, and this says which.
    return [bound.get(program) or with_args(program, None, None) for program in programs]


def needs_export(value: Any, args: Any = None, kwargs: Mapping[str, Any] | None = None) -> bool:
    """Whether it is PyTorch code, which `load` exports: a module, or any other callable that is not JAX's.

    For a plain function, the arguments tell which it is.
    """
    torch = sys.modules.get("torch")
    if torch is None or not callable(value) or isinstance(value, type | torch.export.ExportedProgram):
        return False
    if _is_onnx_program(value):
        return False
    return isinstance(value, torch.nn.Module) or not jax.is_jax_source(value, args, kwargs)


def _is_onnx_program(value: Any) -> bool:
    """Whether it is what `torch.onnx.export` returned."""
    exporter = sys.modules.get("torch.onnx")
    return exporter is not None and isinstance(value, exporter.ONNXProgram)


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
    backward: bool = False,
    or_recorded: bool = False,
) -> Program | _Opened:
    """A finished program, where the source holds just one. `or_recorded` takes the eager run where export refuses."""
    if not isinstance(kwargs, Mapping | None):
        raise IrrunError(f"kwargs= takes a dict of keyword arguments, not a {type(kwargs).__name__}.")
    name = None if entry in (None, 0) else str(entry)
    if needs_export(source, args, kwargs):
        from .aten.export import from_module, from_run

        args = normalize_args(args)
        if backward:
            return from_run(source, args, kwargs, name, backward=True)
        try:
            return with_args(from_module(source, args, kwargs, dynamic_shapes, name, copy), None, None)
        except NotCaptured:
            if not or_recorded:
                raise
        return from_run(source, args, kwargs, name, backward=False)
    if _is_onnx_program(source):
        source = source.model_proto
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not parts.is_text(source)):
        source = Path(os.path.expanduser(source))
        if os.path.isdir(source) and os.path.isfile(saved := source / "program.pt2"):  # A saved culprit.
            confined.inside(source, saved.name)
            if args is None and not kwargs and os.path.exists(source / "inputs.npz"):
                args = confined.inside(source, "inputs.npz")
            source = with_real_constants(read_program(saved, entry=entry, trusted=trusted), source)
    program = _single_program(source, trusted, name, copy)
    if dynamic_shapes is not None:
        raise IrrunError("dynamic_shapes= applies when a module is exported; this source has its shapes already.")
    is_typed = jax.is_jax_source(source, args, kwargs) if program is None else format_of(program).is_module
    args = normalize_args(args, raw=not is_typed)
    if backward and not (program and is_typed):
        raise IrrunError("backward=True takes a PyTorch source. For JAX, pass jax.grad of the function.")
    if program is None:
        opened = _open_ir(source, args, kwargs)
        typed = [each.for_arguments(kwargs or args) if each.for_arguments else each for each in opened.parts]
        return replace(opened, parts=typed)
    if name is not None and name.removeprefix("@") not in ("forward", program.entry.name):
        raise IrrunError(f"The program has no function {entry!r}; its one function is {program.entry.name!r}.")
    if backward:
        from .aten.export import differentiated

        return differentiated(with_args(program, args, kwargs), source, args, kwargs)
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
    if jax.is_jax_source(source, args, kwargs):
        return _Opened(*jax.opened(source, args, kwargs))
    advice = f" Pass an instance: {source.__name__}(...)." if isinstance(source, type) else ""
    raise IrrunError(f"Cannot load a {type(source).__name__}: the source must be {_SOURCES}.{advice}")
