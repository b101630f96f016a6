"""Models and their arguments as exporters take them: a function as a module, and objects as pytrees."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree

_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_WRAPPED_INT = getattr(torch.export.dynamic_shapes, "_IntWrapper", int)  # What export puts in place of each int.
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_DEPTH = 4  # How far into lists, dicts and attributes a function's modules are looked for.


def as_module(model: Any, args: Any = (), kwargs: Any = None) -> torch.nn.Module:
    """A module that calls `model`, and has its signature and the weights that it uses. A module is its own.

    The weights of a module's method keep their names. Those of a function are named after its variables, or after
    the parameters for which `args` and `kwargs` give it a module.
    """
    if isinstance(model, torch.nn.Module):
        return model

    owner = getattr(model, "__self__", None)
    if isinstance(owner, torch.nn.Module):
        return _sharing(owner, model, signature_of(model))
    module = _calling(model, signature_of(model))
    given = signature_of(model).bind_partial(*args, **(kwargs or {})).arguments.items()
    passed = [(name, value) for name, value in given if isinstance(value, torch.nn.Module)]
    for path, found in _weights(passed + variables(model)):
        name = re.sub(r"\W", "_", path)
        while hasattr(module, name):
            name += "_"
        (module._modules if isinstance(found, torch.nn.Module) else module._parameters)[name] = found
    module.training = bool(module._parameters) or any(child.training for child in module.children())
    return module


def with_keywords(module: torch.nn.Module, kwargs: Mapping[str, Any]) -> torch.nn.Module:
    """The module with a parameter for each of these that `**kwargs` would take. Export makes none of those dynamic."""
    signature = signature_of(module)
    known = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    names = {each.name for each in known}
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in kwargs if name not in names]
    return _sharing(module, module, signature.replace(parameters=known + added)) if added else module


def _calling(function: Any, signature: inspect.Signature) -> torch.nn.Module:
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    this = inspect.Parameter("self_" if "self" in signature.parameters else "self", inspect.Parameter.POSITIONAL_ONLY)
    vars(forward)["__signature__"] = signature.replace(parameters=[this, *signature.parameters.values()])
    return type(name_of(function), (torch.nn.Module,), {"forward": forward})()


def _sharing(owner: torch.nn.Module, function: Any, signature: inspect.Signature) -> torch.nn.Module:
    """A module with the very dicts of `owner`, so that the weights which an exporter swaps in reach `function`."""
    module = _calling(function, signature)
    shared = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules", "training")
    vars(module).update({key: vars(owner)[key] for key in shared})
    return module


def name_of(model: Any) -> str:
    """What to call a model: a function by its name, and a module or its method by the class."""
    while isinstance(model, functools.partial):
        model = model.func
    if isinstance(getattr(model, "__self__", None), torch.nn.Module):
        model = model.__self__
    return re.sub(r"\W", "", model.__name__) if inspect.isroutine(model) else type(model).__name__


def signature_of(model: Any) -> inspect.Signature:
    """The parameters that a call of `model` takes. Those of a builtin, such as `torch.relu`, may be anything."""
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


def variables(model: Any) -> list[tuple[str, Any]]:
    """What a callable can reach other than its arguments, by name, also through the user's functions that it calls."""
    found: list[tuple[str, Any]] = []
    seen: set[int] = set()

    def visit(name: str, value: Any) -> None:
        if id(value) in seen:
            return
        seen.add(id(value))
        found.append((name, value))
        if isinstance(value, functools.partial):
            names = [*signature_of(value.func).parameters, *["argument"] * len(value.args)]
            inner = [("", value.func), *zip(names, value.args), *value.keywords.items()]  # noqa: B905
        elif inspect.ismethod(value):
            inner = [(name, value.__self__), ("", value.__func__)]
        elif inspect.isfunction(value):
            inner = _named_by(value)
        else:
            inner = [("", type(value).__call__)] if callable(value) and _is_plain(type(value)) else []
        for pair in inner:
            visit(*pair)

    visit("", model)
    return found


def _named_by(function: types.FunctionType) -> list[tuple[str, Any]]:
    """The values of a function's closure, defaults and globals. A library's globals are none of the user's."""
    code, named = function.__code__, []
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):  # noqa: B905
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            named.append((name, cell.cell_contents))
    named += zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))  # noqa: B905
    named += (function.__kwdefaults__ or {}).items()
    if not (_is_library(function.__globals__.get("__name__")) or _INSTALLED.search(code.co_filename)):
        scope = function.__globals__
        named += [(name, scope[name]) for name in names_in(code, "LOAD_GLOBAL") if name in scope]
    return named


def names_in(code: types.CodeType, opname: str) -> list[str]:
    """The variables that this code, or code nested in it, has such an instruction for."""
    names = [each.argval for each in dis.get_instructions(code) if each.opname == opname]
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in names_in(each, opname)]
    return list(dict.fromkeys(names + inner))


def _weights(named: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """The outermost modules among these values, and the trainable tensors that belong to none of them."""
    found: dict[int, tuple[str, Any]] = {}
    for _ in range(_DEPTH):
        inner: list[tuple[str, Any]] = []
        for path, value in named:
            if isinstance(value, torch.nn.Module):
                value = value._modules.get("_orig_mod", value)  # What `torch.compile` wraps.
                found.setdefault(id(value), (path or "module", value))
            elif isinstance(value, torch.Tensor):
                if isinstance(value, torch.nn.Parameter) or (value.requires_grad and value.is_leaf):
                    found.setdefault(id(value), (path or "parameter", value))
            else:
                inner += [(f"{path}_{key}" if path else str(key), item) for key, item in _items(value)]
        named = inner
    modules = [value for _, value in found.values() if isinstance(value, torch.nn.Module)]
    owned = {id(each) for module in modules for each in (*module.modules(), *module.parameters()) if each is not module}
    return [pair for key, pair in found.items() if key not in owned]


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, dict):
        return list(value.items())
    return list(_attributes(value).items()) if _is_plain(type(value)) else []


def leaves(value: Any) -> list[Any]:
    """The leaves of a call's arguments or results, in export's order, also of those in caches and other objects."""
    found: list[Any] = []
    for leaf in _pytree.tree_leaves(value):
        found += taken_apart(leaf)[0].values() if is_object(leaf) else [leaf]
    return found


@contextlib.contextmanager
def containers(args: Any, kwargs: Any, module: torch.nn.Module | None = None) -> Iterator[None]:
    """In this block transformers' caches, the objects among the arguments, and those that `module` returns are pytrees.

    A class that is registered already stays as it is. `module` is called with copies of the objects.
    """
    with contextlib.ExitStack() as stack:

        def register(kinds: list[type]) -> None:
            for kind in kinds:
                if kind not in _pytree.SUPPORTED_NODES:
                    stack.enter_context(_registered(kind))

        def register_in(value: Any) -> None:
            register([type(leaf) for leaf in _pytree.tree_leaves(value) if is_object(leaf)])

        def before(_: Any, args: Any, kwargs: Any) -> Any:
            """Export looks at its arguments again afterwards, and must not find that the call has added to them."""
            calls.append(None)
            if len(calls) > 1 or not any(map(is_object, _pytree.tree_leaves((args, kwargs), is_object))):
                return None
            return _pytree.tree_map(lambda leaf: leaf, (args, kwargs))

        def after(_: Any, __: Any, result: Any) -> None:
            calls.pop()
            register_in(result)

        calls: list[None] = []
        register(_cache_classes())
        register_in((args, kwargs))
        if module is not None and not isinstance(module, torch.jit.ScriptModule):
            stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(after, always_call=True))
        yield


@contextlib.contextmanager
def _registered(kind: type) -> Iterator[None]:
    _pytree._private_register_pytree_node(
        kind,
        _flatten,
        _unflatten,
        serialized_type_name=f"{kind.__module__}.{kind.__qualname__}@{id(kind)}",
        flatten_with_keys_fn=_flatten_with_keys,
    )
    fx_pytree.register_pytree_flatten_spec(kind, lambda value, _: _flatten(value)[0])
    try:
        yield
    finally:
        fx_pytree._deregister_pytree_flatten_spec(kind)
        _pytree._deregister_pytree_node(kind)


def _flatten(value: Any) -> tuple[list[Any], Layout]:
    parts, layout = taken_apart(value)
    return list(parts.values()), layout


def _flatten_with_keys(value: Any) -> tuple[list[Any], Layout]:
    parts, layout = taken_apart(value)
    return [(_pytree.MappingKey(name), part) for name, part in parts.items()], layout


def _unflatten(parts: Any, layout: Layout) -> Any:
    return layout.filled(list(parts))


def is_object(value: Any) -> bool:
    """Whether it is an object that irrun takes apart by its attributes: one that the user has not made a pytree."""
    node = _pytree.SUPPORTED_NODES.get(type(value))
    return _is_plain(type(value)) if node is None else node.flatten_fn is _flatten


def _is_plain(kind: type) -> bool:
    """Whether an instance is no more than its attributes, and its items if it is a dict."""
    if kind in _NAMESPACES:
        return True
    if issubclass(kind, (torch.nn.Module, enum.Enum)) or _is_library(kind.__module__):
        return kind.__module__.startswith("torch.distributions")
    native = [base for base in kind.__mro__ if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)]
    return native[0] in (object, dict, types.SimpleNamespace) and not hasattr(kind, "__del__")


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in ("torch", "numpy", "builtins", *getattr(sys, "stdlib_module_names", ()))


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    for base in type(value).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, types.MemberDescriptorType) and "__slots__" in vars(base) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def _cache_classes() -> list[type]:
    found = [sys.modules["transformers.cache_utils"].Cache] if "transformers.cache_utils" in sys.modules else []
    for kind in found:
        found += kind.__subclasses__()
    return found


def _is_cache(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("transformers.cache_utils"), "Cache", ()))


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """All of an object but its parts. Two layouts are equal if the same code would run on both objects.

    `fixed` has each of the object's other values by its path, with the class of each object and container on the way.
    """

    names: tuple[str, ...]
    fixed: Mapping[str, Any]
    filled: Callable[[list[Any]], Any]

    def difference(self, other: Layout) -> str | None:
        """The path of the first thing that is not the same in both."""
        ours, theirs = ({**each.fixed, **dict.fromkeys(each.names, Layout)} for each in (self, other))
        for path in {**ours, **theirs}:
            if path not in ours or path not in theirs or not _is_same(ours[path], theirs[path]):
                return path
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.difference(other) is None

    def __hash__(self) -> int:
        return hash(self.names)

    def __deepcopy__(self, memo: Any) -> Layout:
        return self

    def __repr__(self) -> str:
        return f"{self.fixed[''].__name__}({', '.join(self.names)})"


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def taken_apart(value: Any) -> tuple[dict[str, Any], Layout]:
    """An object's parts by name, and its layout. The parts are its tensors and, outside a cache, its numbers.

    A cache has all its keys and then all its values, under the names that transformers gives them for export.
    """
    parts: dict[str, Any] = {}
    fixed: dict[str, Any] = {}
    met: dict[int, str] = {}

    # Each of these returns what makes its value again, from the parts and the objects that are made so far.
    def visit(item: Any, path: str, in_cache: bool) -> Callable[[dict, dict], Any]:
        if isinstance(item, torch.Tensor) or (isinstance(item, (*_NUMBERS, _WRAPPED_INT)) and not in_cache):
            name = re.sub(r"layers_(\d+)_(key|value)s$", r"\2_cache_\1", path) if in_cache else path
            while name in parts:
                name += "_"
            parts[name] = item
            return lambda given, made: given[name]
        if (identity := id(item)) in met:
            fixed[path] = met[identity]
            return lambda given, made: made[identity]
        if is_object(item):
            return visit_object(item, path, in_cache or _is_cache(item))
        if _pytree.tree_is_leaf(item):
            fixed[path] = item
            return lambda given, made: item
        fixed[path] = type(item)
        node = _pytree.SUPPORTED_NODES[_pytree._get_node_type(item)]
        children, context = node.flatten_fn(item)
        keys = item if isinstance(item, dict) else getattr(item, "_fields", range(len(children)))
        makers = [visit(child, _joined(path, key), in_cache) for key, child in zip(keys, children)]  # noqa: B905
        return lambda given, made: node.unflatten_fn([make(given, made) for make in makers], context)

    def visit_object(item: Any, path: str, in_cache: bool) -> Callable[[dict, dict], Any]:
        kind, identity, before = type(item), id(item), len(parts)
        fixed[path], met[identity] = kind, path
        attributes = _attributes(item)
        counts_keys = in_cache and _counts_keys(attributes)
        if counts_keys:
            del attributes["cumulative_length"]
        items = item.items() if isinstance(item, dict) and getattr(item, "__dict__", None) is not item else ()
        entries = {key: visit(each, _joined(path, key), in_cache) for key, each in items}
        makers = {name: visit(each, _joined(path, name), in_cache) for name, each in attributes.items()}
        if _is_cache(item):
            names = list(parts)[before:]
            for word in ("key_cache_", "value_cache_"):
                for name in [name for name in names if name.startswith(_joined(path, word))]:
                    names.remove(name)
                    parts[name] = parts.pop(name)
            parts.update({name: parts.pop(name) for name in names})

        def make(given: dict, made: dict) -> Any:
            base: Any = next(base for base in (dict, types.SimpleNamespace, object) if issubclass(kind, base))
            copy = made[identity] = base.__new__(kind)
            for key, entry in entries.items():
                copy[key] = entry(given, made)
            for name, maker in makers.items():
                object.__setattr__(copy, name, maker(given, made))
            if counts_keys:
                copy.cumulative_length = copy.keys.shape[-2] if isinstance(copy.keys, torch.Tensor) else 0
            return copy

        return make

    build = visit(value, "", False)
    names = tuple(parts)
    return parts, Layout(names, fixed, lambda given: build(dict(zip(names, given)), {}))  # noqa: B905


def _joined(path: str, key: Any) -> str:
    return f"{path}_{key}" if path else str(key)


def _counts_keys(layer: Mapping[str, Any]) -> bool:
    """Whether a cache's layer counts just the keys that it holds, so that the count can follow a dynamic length."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    count, keys = layer.get("cumulative_length"), layer.get("keys")
    if not isinstance(count, (int, torch.SymInt)) or not isinstance(keys, torch.Tensor) or keys.dim() < 2:
        return False
    return statically_known_true(count == keys.shape[-2])
