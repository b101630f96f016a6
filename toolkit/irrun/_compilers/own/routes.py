"""Which runs of the user's own model a backend has to get right: with gradients off and on, and through which calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, product

import numpy as np

from ..._formats.aten.format import AtenFormat
from ..._formats.aten.sizes import other_shapes
from ..._formats.aten.snapshot import Snapshot
from ..._graph.model import Function, Value
from ..._graph.program import Program, derive
from ..._graph.types import TensorType
from ..._judge.eager import OUTPUT
from ..._support.errors import IrrunError, RunError
from ..backend import Backend, compiler_of, torch_device, with_options
from ..steps import dynamic_axes
from .model import Model, Shapes, graph_of, with_calls
from .run import Axes, OwnRun, with_axes
from .workload import Workload


def own_runs(workload: Workload, backend: Backend) -> Iterator[tuple[Backend, OwnRun]]:
    """Each run, with the backend's options for it. Raises `IrrunError` if eager PyTorch takes none."""
    model, refusals = workload.model, list[RunError]()
    assert model is not None
    if model.snapshot is None:
        raise IrrunError(model.obstacle)
    modes = _modes(workload, model, backend)
    axes, snapshots = declared_axes(workload, backend), _snapshots(workload, model, backend)
    for grad, backward in modes:
        try:
            runs = [_valid(OwnRun(each, grad, backward, axes, start), workload, backend) for start, each in snapshots]
        except RunError as error:  # A model may write its parameters in place, or differentiate.
            refusals.append(error)
            continue
        yield from ((with_options(backend, grad=True) if grad and model.is_trainable else backend, run) for run in runs)
    if len(refusals) == len(modes):
        raise refusals[0]


def declared_axes(workload: Workload, backend: Backend) -> Axes:
    """The axes that the user has made dynamic for this backend, or that one file needs to take all the calls."""
    model, compiler = workload.model, compiler_of(backend)
    assert model is not None
    if model.has_dynamic_shapes:
        program = workload.program
        pairs = zip(program.entry.inputs, dynamic_axes(program), strict=True)
        return [axes for value, axes in pairs if isinstance(value.type, TensorType)]
    if compiler.recompiles:
        return model.marked
    return _by_options(model, backend) or model.varying


def symbolic_axes(workload: Workload, backend: Backend) -> Axes:
    """The axes that the backend's options make dynamic, though the workload's own export has them static."""
    return _by_options(workload.model, backend) if workload.model and not workload.model.has_dynamic_shapes else ()


def evaluates(backend: Backend) -> bool:
    """Whether it switches a module to evaluation by itself, so that the reference has to be."""
    asked = compiler_of(backend).evaluates
    return bool(asked and asked(**backend.options))


def has_numbers(run: OwnRun) -> bool:
    """Whether some of its outputs are Python's own numbers."""
    call = run.eager.calls[0]
    return any(label in call.numbers or isinstance(call.results[label], int) for label in call.labels(OUTPUT))


def _modes(workload: Workload, model: Model, backend: Backend) -> list[tuple[bool, bool]]:
    """Whether gradients are enabled, and whether a backward pass follows. Models are deployed without, as a rule."""
    given, trains = backend.options.get("grad"), workload.trains(backend)
    if not isinstance(given, bool | None):
        raise IrrunError(f"grad is True or False, not {given!r}.")
    if workload.backward or given is not None or not (model.grad and model.is_trainable):
        return [(bool(workload.backward or (model.grad if given is None else given)), trains)]
    return [(True, True), (False, False)] if trains else [(False, False), (True, False)]


def _valid(run: OwnRun, workload: Workload, backend: Backend) -> OwnRun:
    """The run, less what irrun has added to the user's and eager PyTorch or the backend cannot be held to."""
    once = cache(lambda: with_calls(run.snapshot, [0]))  # It pickles the model again, and is seldom needed.
    passes = [True, False] if run.backward and not workload.backward else [run.backward]
    *others, last = product(passes, [False] if workload.has_inputs else [False, True])

    def made(backward: bool, is_once: bool) -> OwnRun:
        each = replace(run, snapshot=once() if is_once else run.snapshot, backward=backward)
        _ = each.eager
        return each

    for backward, is_once in others:
        with contextlib.suppress(RunError):
            each = made(backward, is_once)
            if is_once or workload.has_inputs or not each.eager.writes or compiler_of(backend).sees_inputs:
                return each
    return made(*last)


def _snapshots(workload: Workload, model: Model, backend: Backend) -> list[tuple[int, Snapshot]]:
    """The calls of each compiled artifact, with the first one's number.

    A file takes only those that one export does, unless the user has said what is dynamic.
    """
    compiler, snapshot = compiler_of(backend), model.snapshot
    assert snapshot is not None
    snapshot = snapshot.on(torch_device(backend))
    is_declared = model.has_dynamic_shapes or any(_by_options(model, backend))
    groups = [list(range(len(model.shapes)))]
    if not workload.has_inputs:
        groups = [[0, 0]]
    elif not (compiler.recompiles or is_declared):
        entries = [each.entry for each in workload.programs()]
        groups = [list(numbers) for _, numbers in groupby(groups[0], key=entries.__getitem__)]
    sizes = [] if workload.has_inputs else _other_sizes(workload, model, backend)
    return [
        (
            numbers[0],
            with_calls(
                snapshot,
                numbers,
                sizes=sizes,
                axes=() if compiler.recompiles or is_declared or len(numbers) == 1 else model.varying,
                evaluated=evaluates(backend),
                trainable=backend.options.get("grad") is True and not model.is_trainable,
            ),
        )
        for numbers in groups
    ]


def _by_options(model: Model, backend: Backend) -> Axes:
    declared = compiler_of(backend).dynamic_axes
    return declared([len(shape) for shape in model.shapes[0]], **backend.options) if declared else ()


def _other_sizes(workload: Workload, model: Model, backend: Backend) -> Sequence[Shapes]:
    """Shapes for the first call's tensors, with their dynamic axes at other sizes."""
    assert model.snapshot is not None
    axes = symbolic_axes(workload, backend)
    if not any(axes):
        if model.dynamic_shapes is None:
            return []
        program = workload.program
    elif compiler_of(backend).recompiles:  # Export tells which of those axes the model's weights fix.
        program = graph_of(model.snapshot, 0, axes=axes)
    else:
        values = [Value(f"input_{at}", TensorType("float32", shape)) for at, shape in enumerate(model.shapes[0])]
        shell = Program(Function("main", with_axes(values, axes), (), ()), {}, AtenFormat())
        program = derive(shell, args=[np.broadcast_to(np.float32(0), shape) for shape in model.shapes[0]])
    return [[shape for shape in shapes if shape is not None] for shapes in other_shapes(program)]
