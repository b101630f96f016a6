"""Record the ops that a function calls on tensors without data, as an fx graph.

`make_fx` and `FakeTensorMode` do this by patching `nn.Module` and setting modes for the whole process, which breaks the
user's own `torch.export` and `torch.compile` on another thread. All of this one's state belongs to its thread.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from ..._formats.aten.modes import ThreadMode

_aten = torch.ops.aten


class _Traced(torch.Tensor):
    """A meta tensor that says it is on the CPU, since formulas branch on the device. `node` gave it last."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    meta: torch.Tensor
    node: torch.fx.Node

    @staticmethod
    def __new__(cls: type[_Traced], meta: torch.Tensor, node: torch.fx.Node) -> _Traced:
        layout = {"strides": meta.stride(), "storage_offset": meta.storage_offset()}
        traced = torch.Tensor._make_wrapper_subclass(cls, meta.shape, **layout, dtype=meta.dtype, device="cpu")
        traced.meta, traced.node = meta, node
        return traced

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{func} was called outside the recording")


class _Recorder(ThreadMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C._DisableTorchDispatch():  # The caller's own modes have no part in it.
            return self._call(func, args, kwargs or {})

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is _aten.lift_fresh.default:  # What `torch.tensor` made may be written, so each run needs its own.
            func = _aten.lift_fresh_copy.default
        meta_args, meta_kwargs = _pytree.tree_map(_on_meta, (args, kwargs))
        if any(argument.name == "device" and argument.kwarg_only for argument in func._schema.arguments):
            meta_kwargs["device"] = "meta"
        result = func(*meta_args, **meta_kwargs)
        if result is not None and not _pytree.tree_any(torch.is_tensor, result):
            return result  # A fact of the shapes. One of the values, such as `item`, has raised.
        node = self.graph.call_function(func, *_pytree.tree_map_only(_Traced, lambda t: t.node, (args, kwargs)))
        operands = _pytree.tree_leaves((args, kwargs)) if func._schema.is_mutable else ()
        written = {id(each.meta): each for each in operands if isinstance(each, _Traced)}
        if not isinstance(result, tuple | list):
            return _result(result, node, written)
        node.meta["val"] = result
        picks = [self.graph.call_function(operator.getitem, (node, index)) for index in range(len(result))]
        return type(result)([_result(each, pick, written) for each, pick in zip(result, picks, strict=True)])


def record(function: Callable[..., Sequence[Any]], metas: Iterable[torch.Tensor]) -> torch.fx.Graph:
    """Composite ops stay whole. Raises if the function, or the shape of a result, depends on values."""
    recorder = _Recorder()
    with torch._C._DisableTorchDispatch():
        inputs = [_result(meta, recorder.graph.placeholder(f"arg{index}"), {}) for index, meta in enumerate(metas)]
    with torch._C._AutoDispatchBelowAutograd(), recorder.active():
        results = [_aten.lift_fresh.default(each) if type(each) is torch.Tensor else each for each in function(*inputs)]
    recorder.graph.output([each.node if isinstance(each, _Traced) else each for each in results])
    return recorder.graph


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.meta if isinstance(value, _Traced) else value.to("meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _result(meta: Any, node: torch.fx.Node, written: dict[int, _Traced]) -> Any:
    """An op in place gives its operand back, perhaps with another shape."""
    if not isinstance(meta, torch.Tensor):
        node.meta["val"] = meta
        return meta
    node.meta["val"] = meta.detach()  # As it is now.
    traced = _Traced(meta, node)
    if (operand := written.get(id(meta))) is None:
        return traced
    operand.data, operand.node = traced, node
    return operand
