"""`Model`: the user's module or function with its calls, and what can be made of copies of it."""

from __future__ import annotations

import contextlib
import copy as copying
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ..._engine.load import follow, load
from ..._formats.aten import recording
from ..._formats.aten.callables import bound_calls
from ..._formats.aten.sizes import all_resized
from ..._formats.aten.snapshot import Snapshot, Unsendable
from ..._graph import storage
from ..._graph.program import Program
from ..._graph.torch_tensors import device_of
from ..._guest import calls
from ..._guest.modules import as_module, containers, leaves, with_keywords
from ..._judge.eager import Mode, copy_of
from ..._support.errors import IrrunError, RunError, summarize
from ..backend import Backend
from ..inductor import as_compiled
from .run import Axes

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Shapes = Sequence[tuple[int, ...]]  # One for each tensor among a call's arguments.

_HEAD = 64  # Bytes, by which a storage is looked up.


@dataclass(frozen=True, eq=False)
class Model:
    """`snapshot` holds the model, its calls and its dynamic shapes; or it is None, and `obstacle` says why.

    `dynamic_shapes` are the user's, or else make the axes dynamic that are `marked` or that `vary` between calls.
    `keywords` are those of `torch.compile`, if that made the source.
    """

    snapshot: Snapshot | None
    obstacle: str
    keywords: Mapping[str, Any] | None
    grad: bool  # Whether the caller had gradients enabled.
    is_training: bool  # Whether a module is in training mode, or an input requires a gradient.
    is_trainable: bool  # Whether anything requires one.
    shapes: Sequence[Shapes]
    requires_grad: Sequence[bool]  # For each tensor of the first call.
    frozen: Collection[str]  # The parameters that require none, by the names that a graph gives them.
    marked: Axes
    varying: Axes
    dynamic_shapes: Any
    has_dynamic_shapes: bool
    device: str  # The accelerator that it has tensors on, or else "cpu".

    @classmethod
    def of(cls, source: Any, given: Sequence[Any], options: Mapping[str, Any], *, is_numbered: bool) -> Model | None:
        """It shares the user's tensors. None for a graph module without arguments, whose own types serve."""
        entry, kwargs = options.get("entry"), options.get("kwargs")
        if isinstance(source, torch.fx.GraphModule) and given[0] is None and not kwargs:
            return None
        model, keywords, bound = bound_calls(source, given, kwargs, entry, is_numbered=is_numbered)
        tensors, own = list(map(_tensors, bound)), options.get("dynamic_shapes")
        shapes = [[tuple(each.shape) for each in call if not each.is_nested] for call in tensors]
        marked, varying = list(map(_marked, tensors[0])), _varying(shapes)
        if own is not None and hasattr(own, "dynamic_shapes"):  # A collection goes by ids, which copies do not have.
            with containers(*bound[0]):
                own = own.dynamic_shapes(as_module(model, *bound[0]), *bound[0])
        try:
            snapshot, obstacle = Snapshot.of((model, bound, own), copy=False), ""
        except Unsendable as error:
            snapshot, obstacle = None, str(error)
        takes_gradient = any(each.requires_grad for call in tensors for each in call)
        module, state = as_module(model, *bound[0]), calls.state(model, (), {}).values()
        return cls(
            snapshot,
            obstacle,
            keywords,
            torch.is_grad_enabled(),
            takes_gradient or module.training,
            takes_gradient or any(isinstance(each, torch.Tensor) and each.requires_grad for each in state),
            shapes,
            [each.requires_grad for each in tensors[0]],
            {re.sub(r"\W", "_", path).lower() for path, each in module.named_parameters() if not each.requires_grad},
            marked,
            varying,
            dynamic_shapes_for(model, bound[0], _united(marked, varying)) if own is None else own,
            own is not None,
            snapshot.device if snapshot else device_of([*tensors[0], *state]),
        )

    def detached(self, copies: Iterable[Any]) -> Model:
        """With tensors of its own. A storage that one of the arrays in `copies` has too is not copied again."""
        if self.snapshot is None:
            return self
        memories = (storage.storage(each) for each in copies if isinstance(each, np.ndarray) and each.size)
        known = {(each.size, each[:_HEAD].tobytes()): each for each in memories}

        def own(blob: Any) -> Any:
            if isinstance(blob, bytes):
                return blob
            twin = known.pop((blob.size, blob[:_HEAD].tobytes()), None)
            return twin if twin is not None and np.array_equal(twin, blob) else blob.copy()

        return replace(self, snapshot=replace(self.snapshot, blobs=list(map(own, self.snapshot.blobs))))

    @property
    def axes(self) -> Axes:
        """Those that are dynamic without the user's `dynamic_shapes`."""
        return () if self.has_dynamic_shapes else _united(self.marked, self.varying)

    def graph(self, number: int, *, backward: bool) -> Program:
        """One call of a copy of the model."""
        assert self.snapshot is not None
        return graph_of(self.snapshot, number, "joint" if backward else "export", self.axes)

    def with_own_options(self, backend: Backend | None) -> Backend:
        return as_compiled(backend, self.keywords, self.snapshot.inductor_config if self.snapshot else {})


def with_calls(
    snapshot: Snapshot,
    numbers: Sequence[int],
    *,
    sizes: Sequence[Shapes] = (),
    axes: Axes = (),
    evaluated: bool = False,
    trainable: bool = False,
) -> Snapshot:
    """The snapshot with those of its calls, of which a repeated one is a copy.

    The first then follows at those `sizes` that eager takes. `axes` replace the dynamic shapes. The model is put
    into evaluation mode if `evaluated`, and all its parameters require a gradient if `trainable`.
    """
    return snapshot.call(_with_calls, numbers, sizes, axes, evaluated, trainable)


def _with_calls(
    snapshot: Snapshot, numbers: Sequence[int], sizes: Sequence[Shapes], axes: Axes, evaluated: bool, trainable: bool
) -> Snapshot:
    taken = _taken(snapshot, sizes) if sizes else []
    with copy_of(snapshot, share=True) as (model, given, shapes):
        chosen = [_copied(given[n]) if n in numbers[:at] else given[n] for at, n in enumerate(numbers)]
        chosen += [_resized(given[0], each) for each in taken]
        if evaluated:
            as_module(model, *given[0]).eval()
        for parameter in as_module(model, *given[0]).parameters() if trainable else ():
            parameter.requires_grad_(parameter.is_floating_point() or parameter.is_complex())
        return Snapshot.of((model, chosen, dynamic_shapes_for(model, chosen[0], axes) or shapes), copy=False)


def _taken(snapshot: Snapshot, sizes: Sequence[Shapes]) -> list[Shapes]:
    """Those at which eager PyTorch can make the first call."""
    taken = []
    with copy_of(snapshot) as (model, given, _):
        for shapes in sizes:
            with contextlib.suppress(Exception):
                args, kwargs = _resized(given[0], shapes)
                model(*args, **kwargs)
                taken.append(shapes)
    return taken


def graph_of(
    snapshot: Snapshot, number: int, how: str = "export", axes: Axes = (), mode: Mode = contextlib.nullcontext
) -> Program:
    """One call as a graph: by "export", or as the "recording" of eager's ops, or as the "joint" one of both passes.

    An export is made on the first call, with `axes` dynamic in place of the snapshot's, if that takes this one.
    """
    return (snapshot if how == "export" else snapshot.on("cpu")).call(_graph_of, number, how, axes, mode)


def _graph_of(snapshot: Snapshot, number: int, how: str, axes: Axes, mode: Mode) -> Program:
    with copy_of(snapshot, how == "joint", share=how == "export") as (model, given, shapes), mode():
        args, kwargs = given[number]
        if how != "export":
            for earlier_args, earlier_kwargs in given[:number]:
                model(*earlier_args, **earlier_kwargs)
            return recording.from_call(as_module(model, args, kwargs), args, kwargs, backward=how == "joint")
        shapes = dynamic_shapes_for(model, given[0], axes) or shapes
        with contextlib.suppress(IrrunError):
            first = follow(model, given[0][0], kwargs=given[0][1], dynamic_shapes=shapes)
            return load(first, args, kwargs=kwargs) if number else first
        return follow(model, args, kwargs=kwargs)


def submodules(snapshot: Snapshot, grad: bool) -> Iterator[tuple[str, Callable[[], tuple[Snapshot, Axes]]]]:
    """The outermost submodules that the calls reach, by path, each with a function that gives it with its own calls."""
    for path in snapshot.call(_called, grad):
        yield path, lambda path=path: snapshot.call(_submodule, grad, path)  # type: ignore[misc]


def _called(snapshot: Snapshot, grad: bool) -> list[str]:
    with copy_of(snapshot, grad) as (model, given, _):
        found: dict[str, None] = {}
        depth: list[str] = []

        def enter(path: str) -> None:
            found.update({} if depth else {path: None})
            depth.append(path)

        for path, module in list(as_module(model, *given[0]).named_modules())[1:]:
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(lambda *_, path=path: enter(path))
                module.register_forward_hook(lambda *_: depth.__delitem__(-1))
        for args, kwargs in given:
            model(*args, **kwargs)
        return list(found)


def _submodule(snapshot: Snapshot, grad: bool, path: str) -> tuple[Snapshot, Axes]:
    """It gets the arguments that first reach it in each call. Their axes that differ are dynamic."""
    seen: list[Snapshot] = []
    with copy_of(snapshot, grad) as (model, given, _):
        reached: list[Snapshot] = []
        as_module(model, *given[0]).get_submodule(path).register_forward_pre_hook(
            lambda _, args, kwargs: None if reached else reached.append(Snapshot.of((args, kwargs))),
            with_kwargs=True,
            prepend=True,
        )
        for args, kwargs in given:
            try:
                model(*args, **kwargs)
            except Exception as error:
                raise RunError(summarize(error)) from error
            seen += reached
            reached.clear()
    with copy_of(snapshot, share=True) as (model, given, _), contextlib.ExitStack() as stack:
        own = [stack.enter_context(each.opened(share=True)) for each in seen]
        module, shapes = (
            as_module(model, *given[0]).get_submodule(path),
            [[x.shape for x in _tensors(call)] for call in own],
        )
        axes = _varying(shapes)
        return Snapshot.of((module, own, dynamic_shapes_for(module, own[0], axes)), copy=False), axes


def _tensors(call: Arguments) -> list[Any]:
    return [each for each in leaves(call) if isinstance(each, torch.Tensor)]


def _marked(tensor: Any) -> list[int]:
    """The axes that `torch._dynamo.mark_dynamic` and its like have marked."""
    names = ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices")
    return sorted({axis for name in names for axis in getattr(tensor, name, ())})


def _varying(shapes: Sequence[Shapes]) -> Axes:
    """The axes whose sizes differ among the calls that have the first one's ranks."""
    alike = [call for call in shapes if list(map(len, call)) == list(map(len, shapes[0]))]
    return [
        [axis for axis, sizes in enumerate(zip(*tensor, strict=True)) if len(set(sizes)) > 1]
        for tensor in zip(*alike, strict=True)
    ]


def _united(axes: Axes, others: Axes) -> Axes:
    return [sorted({*one, *other}) for one, other in zip(axes, others, strict=False)]


def dynamic_shapes_for(model: Any, call: Arguments, axes: Axes) -> Any:
    """The `dynamic_shapes` of `torch.export` that let it make those axes dynamic; None if there are none."""
    if not any(axes):
        return None
    collection = torch.export.ShapesCollection()
    for tensor, dynamic in {id(x): (x, each) for x, each in zip(_tensors(call), axes, strict=False) if each}.values():
        collection[tensor] = dict.fromkeys(dynamic, torch.export.Dim.AUTO)
    with containers(*call):
        return collection.dynamic_shapes(with_keywords(as_module(model, *call), call[1]), *call)


def _copied(call: Arguments) -> Arguments:
    """A call with arguments of its own. A module among them is a part of the model, and stays."""
    return copying.deepcopy(call, {id(each): each for each in leaves(call) if isinstance(each, torch.nn.Module)})


def _resized(call: Arguments, shapes: Shapes) -> Arguments:
    """A copy of a call, with its tensors at these shapes."""
    with containers(*call):
        left = iter(all_resized(_tensors(call), shapes))
        return _pytree.tree_map_only(torch.Tensor, lambda _: next(left), call)
