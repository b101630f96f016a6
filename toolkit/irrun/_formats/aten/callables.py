"""The user's own module or function inside a source, and the arguments of a call of it."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ..._graph import storage
from ..._graph.torch_tensors import Bridge
from ..._guest.modules import name_of, signature_of
from ..._support.errors import IrrunError
from ..input_files import ordered_for
from ..inputs import normalize_args

DYNAMO_OPTIONS = ("backend", "rtol", "atol", "budget")  # What `torch.compile(backend="irrun")` takes for itself.


def unwrapped(source: Any, entry: str | None = None) -> tuple[Any, dict[str, Any] | None]:
    """The module or function that `source` runs, and the keywords of `torch.compile` if that made it.

    `entry` picks a submodule or a method. A module that was compiled in place gives a shallow copy that is not.
    Inductor keeps no record of a `mode`, which is therefore given as the `options` that it stands for.
    """
    model, context = _uncompiled(source)
    if entry not in (None, "forward"):
        model, inner = _uncompiled(_entry_of(model, entry))
        context = context or inner
    return model, context and _keywords(context)


def _uncompiled(source: Any) -> tuple[Any, Any]:
    """What Dynamo was given, and the context that it compiles it in, if any."""
    if isinstance(source, torch.nn.Module):
        return _uncompiled_module(source)
    if isinstance(source, functools.partial):
        function, context = _uncompiled(source.func)
        return functools.partial(function, *source.args, **source.keywords) if context else source, context
    if inspect.ismethod(source):
        owner, is_call = source.__self__, source.__name__ in ("__call__", "_call_impl", "_wrapped_call_impl")
        if is_call and isinstance(owner, torch.nn.Module):
            return _uncompiled_module(owner)
        function, context = _uncompiled(source.__func__)
        return types.MethodType(function, owner) if context else source, context
    if not inspect.isfunction(source):
        return source, None
    # `functools.wraps` hands Dynamo's marks on to a function of the user's, so they are checked against the id.
    if getattr(source, "_torchdynamo_wrapper_id", None) != id(source) or not hasattr(source, "get_compiler_config"):
        return source, None
    return _uncompiled(_inlined(source.__wrapped__))[0], _closure(source)["self"]  # type: ignore[attr-defined]


def _uncompiled_module(module: torch.nn.Module) -> tuple[Any, Any]:
    if "_orig_mod" in module._modules and (context := vars(module).get("dynamo_ctx")):
        return _uncompiled(module._orig_mod)[0], context if context.callback else None
    if module._compiled_call_impl is not None:
        return _uncompiled(copy.copy(module))[0], _closure(module._compiled_call_impl)["self"]  # Copies are eager.
    forward, context = _uncompiled(getattr(module, "forward", None))
    if context is None:
        return module, None
    twin = copy.copy(module)
    is_method = getattr(forward, "__self__", None) is module
    vars(twin)["forward"] = types.MethodType(forward.__func__, twin) if is_method else forward
    return twin, context


def _inlined(function: Any) -> Any:
    """Dynamo puts a frame of its own around a callable that has none for it to take, such as a builtin."""
    is_frame = inspect.isfunction(function) and function.__globals__["__name__"] == "torch._dynamo.external_utils"
    return _closure(function).get("fn", function) if is_frame else function


def _closure(function: Any) -> Mapping[str, Any]:
    return inspect.getclosurevars(function).nonlocals


def _keywords(context: Any) -> dict[str, Any]:
    from torch._dynamo.eval_frame import innermost_backend

    backend = innermost_backend(context.callback)
    keywords = {"mode": None, "options": None, "dynamic": context._dynamic, "fullgraph": context.fullgraph}
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        return {"backend": "inductor", **keywords, "options": dict(backend.config) or None}
    if isinstance(backend, torch._TorchCompileWrapper):
        keywords |= backend.kwargs
        backend = backend.compiler_fn
    names = [name for name, each in torch._dynamo.backends.registry._COMPILER_FNS.items() if each is backend]
    if names == ["irrun"]:  # It stands in for the compiler, whose own options it hands on.
        options = {key: value for key, value in (keywords["options"] or {}).items() if key not in DYNAMO_OPTIONS}
        return {"backend": "inductor", **keywords, "options": options or None}
    return {"backend": names[0] if names else backend, **keywords}


def _entry_of(model: Any, entry: str) -> Any:
    if isinstance(model, torch.nn.Module):
        if found := [each for path, each in model.named_modules(remove_duplicate=False) if path == entry]:
            return found[0]
    elif entry == name_of(model):
        return model
    if not inspect.isfunction(getattr(type(model), entry, None)):
        raise IrrunError(f"{name_of(model)} has no method or submodule {entry!r} to use as the entry.")
    return getattr(model, entry)


def bound_calls(
    source: Any, given: Sequence[Any], kwargs: Any, entry: str | int | None, *, is_numbered: bool
) -> tuple[Any, dict[str, Any] | None, list[tuple[tuple, dict]]]:
    """`unwrapped`, and `bound_arguments` for each of `given`. If `is_numbered`, an error says which of them it is."""
    if not isinstance(kwargs, Mapping | None):
        raise IrrunError(f"kwargs= takes a dict of keyword arguments, not a {type(kwargs).__name__}.")
    model, keywords = unwrapped(source, None if entry in (None, 0) else str(entry))
    calls = []
    for number, args in enumerate(given):
        try:
            calls.append(bound_arguments(model, args, kwargs))
        except IrrunError as error:
            raise IrrunError(f"inputs[{number}]: " * is_numbered + str(error)) from None
    return model, keywords, calls


def bound_arguments(model: Any, args: Any, kwargs: Mapping[str, Any] | None) -> tuple[tuple, dict]:
    """The positional and keyword arguments of a call of `model`, from any way that `args` may be written.

    NumPy's arrays become tensors. Everything else is the user's own object.
    """
    is_module = isinstance(model, torch.nn.Module)
    args, signature = ordered_for(model.forward if is_module else model, normalize_args(args)), signature_of(model)
    if isinstance(args, Mapping):
        positional, keywords = (), {**args, **(kwargs or {})}
    else:
        positional, keywords = tuple(args or ()), dict(kwargs or {})
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        parameters = ", ".join(str(each.replace(annotation=each.empty)) for each in signature.parameters.values())
        hint = ""
        if args is None and not kwargs:
            hint = " Pass example inputs, as in irrun.load(model, (x,))."
        elif len(signature.parameters) == 1 and args:
            hint = " To pass a list or a dict as one argument, put it in a tuple: (argument,)."
        raise IrrunError(f"The arguments do not fit {_title(model)}({parameters}): {error}.{hint}") from None
    if not isinstance(model, torch.fx.GraphModule):  # So that the inputs are in the order of the parameters.
        keywords = {**{key: keywords[key] for key in signature.parameters if key in keywords}, **keywords}
    return tuple(map(_in_torch, positional)), {key: _in_torch(value) for key, value in keywords.items()}


def _title(model: Any) -> str:
    if isinstance(model, torch.nn.Module):
        return f"{type(model).__name__}.forward"
    return f"{type(model.__self__).__name__}.{model.__name__}" if inspect.ismethod(model) else name_of(model)


def _in_torch(argument: Any) -> Any:
    def converted(value: np.ndarray | np.generic) -> Any:
        return Bridge().to_torch(storage.adopt(value)) if isinstance(value, np.ndarray) else value.item()

    if not _pytree.tree_any(lambda leaf: isinstance(leaf, np.ndarray | np.generic), argument):
        return argument
    return _pytree.tree_map_only(np.ndarray | np.generic, converted, argument)
