"""A PyTorch model as a subject. It is changed by running the code of a patch on a copy of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree

from ..._compilers.backend import Backend, compiler_of
from ..._compilers.own.model import dynamic_shapes_for
from ..._compilers.own.routes import own_runs
from ..._compilers.own.run import Axes
from ..._compilers.own.workload import Workload
from ..._compilers.session import Session
from ..._compilers.steps import dynamic_axes
from ..._formats.aten.describe import kinds_of, to_module
from ..._formats.aten.snapshot import Snapshot
from ..._formats.aten.tracing import quietly, restoring
from ..._graph import roles, storage
from ..._graph.model import Node, Value
from ..._graph.program import Program, arguments_of
from ..._graph.torch_tensors import Bridge
from ..._graph.types import TensorType
from ..._guest.dynamic_shapes import spelled_out
from ..._guest.modules import as_module, containers, with_keywords
from ..._judge.eager import copy_of
from ..._judge.outcome import Outcome, failure_of, merged
from ..._support.errors import IrrunError, summarize
from ..._support.files import NoRoom
from .code import Entry, entries, imported, name_of, patch_code, swap_code
from .cures import Change
from .layers import Swap, swaps
from .subjects import Subject
from .verify import loosened

_EXPORTED = (
    "The model is replaced by its exported graph. That is exact, at no cost at run time, but it keeps no state of "
    "Python's, and takes only the sizes, the plain arguments and the mode of training that it was exported for."
)


@dataclass(frozen=True, eq=False)
class ModuleSubject(Subject):
    """`tables` are applied to the user's own Python, or to its graph if that `is_exported`; or `swaps` do the same."""

    tables: tuple[Sequence[Entry], ...] = ()
    is_exported: bool = False
    swaps: Sequence[Swap] = ()

    @classmethod
    def of(cls, workload: Workload) -> ModuleSubject:
        """A source that is only a graph, or that cannot be copied, is taken as the module of that graph."""
        if workload.model is None or workload.model.snapshot is None:
            workload = _as_module(workload)
        return cls(workload, workload)

    @property
    def remarks(self) -> list[str]:
        return [_EXPORTED] * (self.is_exported and not self._is_graph)

    def with_changes(self, program: Program, changes: Sequence[Change]) -> Iterator[Subject]:
        rewrites = {node.name: change.rewrite for change in changes for node in change.nodes}
        tables = (*self.tables, entries(program, rewrites))
        changed = replace(self, changes=(*self.changes, *changes), tables=tables, swaps=())
        if changes and not (self.is_exported or self._is_graph):
            layers = [] if self.tables else swaps(self._snapshot, program, rewrites)
            for form in [replace(changed, swaps=layers)] * bool(layers) + [changed]:
                with contextlib.suppress(_NotApplied):
                    applied = form._applied()
                    if _shows(changes, self.workload.program, applied.workload.program):
                        yield applied
        yield replace(changed, is_exported=True)._applied()

    def check(self, backend: Backend) -> Outcome:
        if not compiler_of(backend).own_steps:
            return super().check(backend)
        outcomes: list[Outcome] = []
        for route, run in own_runs(self.original, backend):
            with Session(route, None) as session:
                session.tolerance = loosened(session.tolerance, is_lossy=self.is_lossy)
                outcomes.append(replace(run, patched=self._patched(run.snapshot)).check(session))
            if failure_of(outcomes[-1]):
                break
        return merged(outcomes)

    @cached_property
    def model(self) -> Any:
        """Made of the user's own model, and not of a copy, so that it has their class and shares their weights."""
        model, snapshot = self.original.own_model(), self._snapshot
        with snapshot.opened(share=True) as (_, given, shapes):
            if self.tables:
                with quietly():
                    model = _patched_model(model, given[0], shapes, self._axes, self._code, self.is_exported)
            return as_module(model, *given[0])

    def code(self, backend: Backend) -> str:
        return self._code

    @cached_property
    def _code(self) -> str:
        return swap_code(self.swaps) if self.swaps else patch_code(self.tables, is_exported=self.is_exported)

    @property
    def _is_graph(self) -> bool:
        """A graph module writes its `forward` anew whenever it is copied, which would undo a patch of that."""
        return isinstance(self.original.own_model(), torch.fx.GraphModule)

    @property
    def _snapshot(self) -> Snapshot:
        assert self.original.model is not None and self.original.model.snapshot is not None
        return self.original.model.snapshot

    @property
    def _axes(self) -> Axes:
        assert self.original.model is not None
        return self.original.model.axes

    def _applied(self) -> ModuleSubject:
        try:
            workload = self.original.with_model(self._patched(self._snapshot))
            _ = workload.program
        except NoRoom:
            raise
        except IrrunError as error:
            raise _NotApplied(f"The patch cannot be applied: {error}") from error
        return replace(self, workload=workload)

    def _patched(self, snapshot: Snapshot) -> Snapshot:
        if not self.tables:
            return snapshot
        imported(self._code)
        return snapshot.call(_patched_snapshot, self._axes, self._code, self.is_exported)


class _NotApplied(IrrunError):
    pass


def _patched_snapshot(snapshot: Snapshot, axes: Axes, code: str, is_exported: bool) -> Snapshot:
    with copy_of(snapshot, share=True) as (model, given, shapes):
        return Snapshot.of(
            (_patched_model(model, given[0], shapes, axes, code, is_exported), given, shapes), copy=False
        )


def _patched_model(model: Any, call: Any, shapes: Any, axes: Axes, code: str, is_exported: bool) -> Any:
    patch = imported(code).patch
    if not is_exported:
        return patch(model)
    args, kwargs = call
    module, shapes = as_module(model, args, kwargs), dynamic_shapes_for(model, call, axes) or shapes
    module = with_keywords(module, kwargs) if shapes else module
    try:
        with restoring(module), containers(args, kwargs, module), torch.no_grad():
            return patch(module, args, kwargs, spelled_out(module, args, kwargs, shapes))
    except Exception as error:
        raise IrrunError(f"torch.export cannot capture the model: {summarize(error)}") from error


def _shows(changes: Sequence[Change], before: Program, after: Program) -> bool:
    """Whether a graph has the ops that it should after the changes.

    A patch of the user's Python finds an op by the function of its name, which indexing and some layers never call.
    """
    replacements = {name: made for change in changes for name, made in change.replacements.items()}
    expected: list[Node] = []
    for node in before.entry.walk():
        expected += replacements[node.name].entry.walk() if node.name in replacements else [node]
    telling = {name_of(node.op) for change in changes for node in change.nodes}
    if any(name_of(node.op) in telling for node in expected):  # Only the new ops then show which calls were changed.
        telling |= {name_of(node.op) for made in replacements.values() for node in made.nodes if _counts(node)}
    ours, theirs = (
        [node.op for node in nodes if name_of(node.op) in telling] for nodes in (expected, after.entry.walk())
    )
    return ours == theirs


def _counts(node: Node) -> bool:
    """Whether every export has it. Views and sizes come and go with what is dynamic."""
    return roles.is_op(node) and not node.is_view and any(map(_is_tensor, node.outputs))


def _as_module(workload: Workload) -> Workload:
    """An exported program keeps its signature, unless its calls have keywords that differ. Others take flat inputs."""
    programs = workload.programs()
    first, source, kwargs = programs[0], workload.source, {}
    calls = [tuple(map(Bridge().to_torch, storage.copy_all(arguments_of(each)))) for each in programs]
    nested = [_arguments(source, each) for each in calls] if isinstance(source, torch.export.ExportedProgram) else []
    with quietly():
        if nested and not (nested[0][1] and len(calls) > 1):
            module, calls, kwargs = source.module(), [args for args, _ in nested], nested[0][1]
        else:
            module = to_module(first.entry, first.constants, kinds_of(first))
    axes = [each for value, each in zip(first.entry.inputs, dynamic_axes(first), strict=True) if _is_tensor(value)]
    options = {"kwargs": kwargs, "dynamic_shapes": dynamic_shapes_for(module, (calls[0], kwargs), axes)}
    args, inputs = (None, calls) if workload.has_inputs else (calls[0], None)
    return Workload(module, args, inputs, False, options)


def _arguments(exported: torch.export.ExportedProgram, inputs: Sequence[Any]) -> Any:
    """Flat inputs as the positional and keyword arguments of the program's module."""
    specs = [each for each in exported.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
    given = iter(inputs)
    leaves = [each.arg.value if hasattr(each.arg, "value") else next(given) for each in specs]
    return _pytree.tree_unflatten(leaves, exported.call_spec.in_spec)


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)
