"""All that one call of a user's model leaves behind, by label.

The eager reference, the worker and a reproducer all use these functions, and the last quotes them.
"""

from __future__ import annotations

import collections
import functools
import inspect
import os
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from .gradients import backward
from .modules import leaves


def seed(number: int) -> None:
    """Put the generators into the state in which call `number` starts."""
    for generator in (torch.default_generator, *torch.cuda.default_generators):
        generator.manual_seed(number)
    numpy.random.seed(number)
    random.seed(number)


def results(model: Any, inputs: Any, kwargs: Any, outputs: Any, differentiates: bool) -> dict[str, Any]:
    """The outputs and their memory, the gradients if it `differentiates`, and the state. Nothing is copied."""
    flat = numeric_leaves(outputs)
    found: dict[str, Any] = {"the number of outputs": len(flat)}
    found.update((f"output {index}", each) for index, each in enumerate(flat))
    held = state(model, inputs, kwargs)
    bare = set(map(id, torch.utils._pytree.tree_leaves(outputs)))  # How a cache lays out its tensors is its own affair.
    found.update(layouts([each if id(each) in bare else None for each in flat], held))
    if differentiates:
        found.update(gradients([each for each in flat if isinstance(each, torch.Tensor)], held))
        held = state(model, inputs, kwargs)  # Hooks have run.
    return {**found, **held}


def numeric_leaves(outputs: Any) -> list[Any]:
    numeric = (torch.Tensor, numpy.ndarray, numpy.number, int, float, complex)
    return [each for each in leaves(outputs) if isinstance(each, numeric)]


def gradients(outputs: list[Any], held: dict[str, Any]) -> dict[str, Any]:
    """Run a backward pass, and leave each `.grad` as it was."""
    tensors = {id(each): (label, each) for label, each in reversed(held.items()) if isinstance(each, torch.Tensor)}
    trained = [(label, each, each.grad) for label, each in tensors.values() if each.is_leaf and each.requires_grad]
    for _, tensor, _ in trained:
        tensor.grad = None
    has_run, found = backward(outputs), {}
    for label, tensor, before in reversed(trained):
        if has_run:
            gradient = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
            found[f"the gradient of {label}"] = gradient.to_dense()
        tensor.grad = before
    return found


def layouts(outputs: list[Any], held: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each output's strides, and the input, weight or earlier output in whose memory it lies."""

    def is_dense(value: Any) -> bool:
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        return is_plain and value.layout == torch.strided and not value.is_nested and value.numel() > 0

    owners = {each.untyped_storage().data_ptr(): label for label, each in reversed(held.items()) if is_dense(each)}
    starts: dict[int, str] = {}  # Outputs may be different parts of one storage of the compiler's own.
    for index, each in enumerate(outputs):
        if is_dense(each):
            strides = [each.stride(axis) for axis in range(each.dim()) if each.size(axis) > 1]
            owner = owners.get(each.untyped_storage().data_ptr()) or starts.get(each.data_ptr(), "")
            starts.setdefault(each.data_ptr(), f"output {index}")
            yield f"the strides of output {index}", str(strides)
            yield f"the memory of output {index}", owner


def state(model: Any, inputs: Any, kwargs: Any) -> dict[str, Any]:
    """The tensors and plain values that the model and its arguments lead to, each under its shortest path."""
    pending = collections.deque([("model", model), *((f"inputs[{at}]", each) for at, each in enumerate(inputs))])
    pending.extend((f"kwargs[{name!r}]", each) for name, each in kwargs.items())
    found: dict[str, Any] = {}
    seen = {}
    while pending:
        label, value = pending.popleft()
        if value is None or isinstance(value, (torch.Tensor, numpy.ndarray, numpy.number, int, float, complex, str)):
            found.setdefault(label, value)
        elif id(value) not in seen:
            seen[id(value)] = value
            pending.extend(parts(label, value))
    return found


def parts(label: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds: its items, its attributes, and the variables that the user's own functions read."""

    def is_users(file: str) -> bool:
        return not ("site-packages" in file or "dist-packages" in file or file.startswith(os.path.dirname(os.__file__)))

    def is_local(kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        is_standard = kind.__module__.split(".")[0] in ("builtins", "torch", "collections", "_thread")
        return not is_standard and is_users(str(getattr(module, "__file__", None) or ""))

    if isinstance(value, (dict, list, tuple, collections.deque, set)):
        yield f"len({label})", len(value)
        if isinstance(value, (dict, set)) and len(value) <= 1000:
            keys = [repr(key) for key in value if isinstance(key, (str, int))]
            yield f"the keys of {label}", ", ".join(keys if isinstance(value, dict) else sorted(keys))
        if isinstance(value, dict) and len(value) <= 1000:
            for at, (key, item) in enumerate(value.items()):
                yield f"{label}[{key!r}]" if isinstance(key, (str, int)) else f"{label}[key {at}]", item
        elif not isinstance(value, (dict, set)) and len(value) <= 1000:
            yield from ((f"{label}[{at}]", item) for at, item in enumerate(value))
    elif inspect.ismethod(value):
        yield from ((label, value.__self__), (label, value.__func__))
    elif isinstance(value, functools.partial):
        yield from ((label, value.func), (f"{label}.args", value.args), (f"{label}.keywords", value.keywords))
    elif inspect.isfunction(value):
        codes = [value.__code__] if is_users(value.__code__.co_filename) else []
        for code in codes:
            codes.extend(each for each in code.co_consts if inspect.iscode(each))
            yield from ((name, value.__globals__[name]) for name in code.co_names if name in value.__globals__)
        for at, name in enumerate(value.__code__.co_freevars if codes else ()):
            try:
                yield name, value.__closure__[at].cell_contents  # type: ignore[index]
            except ValueError:  # It has no value yet.
                continue
        yield label, getattr(value, "__wrapped__", ...)
    elif inspect.isclass(value):
        for kind in filter(is_local, value.__mro__):
            for name, member in vars(kind).items():
                member = getattr(member, "__func__", member)
                if inspect.isfunction(member) or not name.startswith("_"):
                    yield f"{kind.__name__}.{name}", member
    elif isinstance(getattr(value, "__dict__", None), dict) and not inspect.ismodule(value):
        attributes, is_own = dict(vars(value)), is_local(type(value))
        if isinstance(value, torch.nn.Module):
            attributes.update({**value._parameters, **value._buffers, **value._modules})
            for name in ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks"):
                yield from ((f"{label}.hook", hook) for hook in attributes[name].values())
            attributes = {name: each for name, each in attributes.items() if name not in module_fields()}
        elif type(value).__module__.split(".")[0] in ("logging", "threading", "queue"):
            return
        for name, each in attributes.items():  # What a library keeps private is its own bookkeeping.
            if is_own or not name.startswith("_") or isinstance(each, (torch.Tensor, torch.nn.Module)):
                yield f"{label}.{name}", each
        yield label, type(value)


@functools.cache
def module_fields() -> frozenset[str]:
    """The attributes in which every module keeps its children and hooks."""
    return frozenset(name for name in vars(torch.nn.Module()) if name.startswith("_"))
