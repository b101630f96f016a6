"""The pickle of a snapshot, in which all code that is not installed goes by value. `_guest/snapshot.py` reads it.

Cloudpickle's own functions and classes will not do here: they lose their files and the cells that closures share, and
a class that is loaded where it was pickled is the original.
"""

from __future__ import annotations

import contextvars
import dis
import enum
import functools
import importlib.util
import inspect
import io
import linecache
import marshal
import operator
import os
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import torch
from torch.utils import _pytree

from ..._guest.snapshot import SUFFIX, NodeName, Reader
from ..._support.code import global_names, is_installed, is_library_path, nested_code, op_path
from ..._support.errors import IrrunError, summarize
from . import custom_ops
from .callables import unwrapped
from .storages import Storages, is_wrapper

_HEAP_TYPE = 1 << 9
_LOCKS = {type(threading.Lock()): ("threading", ("Lock",)), type(threading.RLock()): ("threading", ("RLock",))}
_CACHED = type(functools.cache(len))
_FUNCTION_SLOTS = ("__name__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__")
_REMADE = ("__dict__", "__weakref__", "__module__", "__slots__", "__slotnames__", "_abc_impl", "_backward_cls")
_PROTOCOL = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_GLOBAL_HOOKS = ("forward_pre_hooks", "forward_hooks", "forward_hooks_with_kwargs", "forward_hooks_always_called")


def is_library(module: Any) -> bool:
    """Whether a module is imported, not copied. Torch, irrun and compiled modules are, wherever they lie."""
    if not isinstance(module, ModuleType) or SUFFIX.search(module.__name__):
        return False
    file = vars(module).get("__file__")
    if module.__name__.partition(".")[0] in ("torch", "irrun") or (file and file.endswith((".so", ".pyd"))):
        return True
    if file is None and (folders := list(vars(module).get("__path__", ()))):
        return all(map(is_library_path, folders))
    return is_installed(module)


def is_users(value: Any) -> bool:
    """Whether a function, or that of a method, property or partial, is the user's own code."""
    if isinstance(value, staticmethod | classmethod | MethodType):
        return is_users(value.__func__)
    if isinstance(value, property | functools.partial):
        return is_users(value.fget if isinstance(value, property) else value.func)
    if type(value) is not FunctionType:
        return False
    name = value.__globals__.get("__name__") or ""
    return not value.__code__.co_filename.startswith("<string>") and not is_library(sys.modules.get(name))


def compiled_with(value: Any) -> tuple[Any, dict[str, Any]] | None:
    """What `torch.compile` wrapped to make `value`, and its keywords."""
    if type(value) is FunctionType:
        if "_uncompiled" in (value.__kwdefaults__ or ()):
            return value.__kwdefaults__["_uncompiled"]  # type: ignore[index]
        if value.__code__.co_name != "compile_wrapper" or not hasattr(value, "_torchdynamo_orig_callable"):
            return None
        return value._torchdynamo_orig_callable, unwrapped(value)[1] or {}
    if _is_optimized(value) and disabled(value) is None:
        return value._orig_mod, unwrapped(value)[1] or {}
    return None


def disabled(value: Any) -> tuple[Any, bool] | None:
    """What `torch.compiler.disable` wrapped to make `value`, and whether recursively."""
    if _is_optimized(value):
        return (value._orig_mod, True) if type(value.dynamo_ctx).__name__ == "DisableContext" else None
    is_dynamos = type(value) is FunctionType and value.__globals__.get("__name__", "").startswith("torch._dynamo")
    if is_dynamos and value.__code__.co_name in ("_fn", "nonrecursive_disable_wrapper"):
        return value._torchdynamo_orig_callable, value.__code__.co_name == "_fn"
    return None


def is_allowed_in_graph(value: Any) -> bool:
    rules = sys.modules.get("torch._dynamo.trace_rules")
    return rules is not None and id(value) in (rules._allowed_callable_ids.function_ids or ())


def _is_optimized(value: Any) -> bool:
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames is not None and issubclass(type(value), frames.OptimizedModule)


def installed_as(value: Any, aliases: dict[str, dict[int, str]] | None = None) -> tuple[str, tuple[str, ...]] | None:
    """The installed module, and the attributes from there, that lead to a function, class or global object.

    `aliases` remembers each module's names by the ids of their values.
    """
    is_named = isinstance(value, type) or type(value) in (FunctionType, _CACHED)
    name = getattr(value if is_named else type(value), "__module__", None)
    module: Any = sys.modules.get(name) if isinstance(name, str) else None
    if not is_library(module) or is_users(value):
        return None
    if is_named:
        path, found = value.__qualname__.split("."), module
        for part in path:
            found = getattr(found, "__dict__", {}).get(part)
        if found is value or (isinstance(found, staticmethod) and found.__func__ is value):
            return module.__name__, tuple(path)
        for kind, attribute in ((classmethod, "__func__"), (property, "fget")):
            if isinstance(found, kind) and getattr(found, attribute) is value:
                return module.__name__, (*path, attribute)
    elif name == "builtins":
        return None
    aliases = {} if aliases is None else aliases
    if module.__name__ not in aliases:
        aliases[module.__name__] = {id(each): key for key, each in list(vars(module).items())}
    alias = aliases[module.__name__].get(id(value))
    return None if alias is None else (module.__name__, (alias,))


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __call__(self) -> None:
        """Pickle asks that a result which is called in turn be callable already."""


class Writer(cloudpickle.Pickler):
    """Writes one snapshot, and notes what has to go with it."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self.storages = Storages()
        self.sources: dict[str, list[str]] = {}
        self.libraries: list[str] = []
        self._names: set[str] = {"__getattr__"}  # Every name in the code and string in the data.
        self._modules: dict[int, _Call] = {}  # The copy of each module, by the id of its globals.
        self._open_scopes: dict[int, tuple[dict[str, Any], set[str]]] = {}  # Those read by name, and what was sent.
        self._imports: dict[str, ModuleType] = {}
        self._installed: dict[str, ModuleType] = {}
        self._classes: dict[type, bool] = {}  # Whether each is copied.
        self._aliases: dict[str, dict[int, str]] = {}
        self._ops: set[str] = set()
        self._done: set[Any] = set()
        self._holders: list[tuple[str, Mapping[str, Any]]] = []
        self._last: Any = None

    def written(self, value: Any, configs: Any) -> bytes:
        """The three parts that a `Reader` loads."""
        self.dump(value)
        self.dump([[configs, self._until_none(self._reached_by_name)], configs])
        self.dump([self._until_none(lambda: [*self._changes(), *self._reached_by_name()])])
        return self._file.getvalue()

    def cause(self, error: Exception) -> str:
        """A sentence on the error in what was pickled last, with the variable that holds it."""
        if isinstance(error, IrrunError):
            return str(error)
        places = (f"{of}{name}" for of, held in self._holders for name, each in held.items() if each is self._last)
        place, kind = next(places, None), type(self._last).__name__
        subject = f"`{place}`, a {kind}," if place else f"A {kind} that the model uses"
        return f"{subject} cannot be copied: {summarize(error)}"

    def modules_to_import(self) -> list[str]:
        """Those that define ops, and submodules that the code reaches as attributes of their packages."""
        found = {home.__name__ for name in self._ops if is_library(home := custom_ops.home_of(name))}
        for name in list(sys.modules):
            parent, _, last = name.rpartition(".")
            while last in self._names and parent and parent not in self._installed:
                parent, _, last = parent.rpartition(".")
            if last in self._names and parent in self._installed and getattr(sys.modules[name], "__spec__", None):
                found.add(name)
        return sorted(name for name in found if not name.startswith("irrun"))

    def persistent_id(self, value: Any) -> None:
        if type(value) is str:
            self._names.add(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _Call:
            return value.function, value.args
        if kind is _Later:
            return list, (value.items(),)
        if kind is FunctionType and vars(Reader).get(value.__name__) is value:
            return NotImplemented
        self._last = value
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, torch.Tensor):
            return self._tensor(value)
        if path := op_path(value):
            return Reader.op, (path, self._op("::".join(path.split(".")[1:3])))
        if issubclass(kind, ModuleType):
            return self._module_object(value)
        if place := installed_as(value, self._aliases):
            return Reader.installed, place
        if wrapped := compiled_with(value):
            return Reader.compiled, wrapped
        if marked := disabled(value):
            return torch.compiler.disable, marked
        if kind is FunctionType:
            return self._function(value)
        return self._torch_object(value) or self._python_object(value) or self._in_its_own_way(value)

    def _in_its_own_way(self, value: Any) -> Any:
        """A model may hold what it never uses in a call, such as a log or a loader, so a refusal is put off."""
        try:
            reducer = self.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(self.proto)
            home = sys.modules.get(getattr(value, "__module__", None) or "builtins") if type(reduced) is str else torch
            if not is_library(home):
                raise TypeError("it is pickled by its name in a module of yours")
            return reduced
        except Exception as error:
            return Reader.uncopied, (self.cause(error),)

    # Code

    def _module(self, scope: dict[str, Any]) -> _Call:
        """The module whose globals stand for `scope` in a copy."""
        if id(scope) not in self._modules:
            name = scope.get("__name__") or "unnamed"
            if is_library(module := sys.modules.get(name)) and vars(module) is scope:
                call = _Call(Reader.installed_module, name)
            else:
                kept = {key: scope[key] and str(scope[key]) for key in ("__file__", "__package__") if key in scope}
                call = _Call(Reader.module, SUFFIX.sub("", name), kept)
            self._modules[id(scope)] = call
            self._holders.append(("", scope))
        return self._modules[id(scope)]

    def _module_name(self, name: Any, scopes: list[dict[str, Any]]) -> Any:
        """What a copy has as `__module__`. A file that `runpy` ran is known only from its functions' globals."""
        module = sys.modules.get(name)
        if not isinstance(name, str) or is_library(module):
            return name
        scope = next((each for each in scopes if each.get("__name__") == name), None)
        return _Call(getattr, self._module(scope or (vars(module) if module else {"__name__": name})), "__name__")

    def _module_object(self, module: ModuleType) -> Any:
        if is_library(module):
            self._installed[module.__name__] = module
            return Reader.installed_module, (module.__name__,)
        self._open_scopes.setdefault(id(vars(module)), (vars(module), set()))
        return operator.getitem, ([self._module(vars(module))], 0)

    def _function(self, function: FunctionType) -> Any:
        code, scope, module = function.__code__, function.__globals__, self._module(function.__globals__)
        variables, imports = {}, False
        if module.function is Reader.module:
            variables = {name: scope[name] for name in global_names(code) if name in scope}
            imports = self._note_code(function)
        cells = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != CellType():
                cells.append((cell, cell.cell_contents))
                self._holders.append(("", {name: cell.cell_contents}))
        slots = {name: getattr(function, name) for name in _FUNCTION_SLOTS}
        slots["__module__"] = self._module_name(function.__module__, [scope])
        attributes = {name: each for name, each in vars(function).items() if name != "__dynamo_disable"}
        state = slots, attributes, variables, cells, is_allowed_in_graph(function)
        return Reader.function, (code, module, function.__closure__, imports), state, None, None, Reader.fill_function

    def _note_code(self, function: Any) -> bool:
        """Note a function's names and source. Whether it imports modules of the user's."""
        code, scope, imports = function.__code__, function.__globals__, False
        if code.co_filename not in self.sources and (lines := linecache.getlines(code.co_filename, scope)):
            self.sources[code.co_filename] = list(lines)
        # In a copy, `import` gives that copy's modules.
        copies = getattr(getattr(function.__builtins__.get("__import__"), "__self__", None), "imports", {})
        for inner in nested_code(code):
            self._names.update(inner.co_names, (each for each in inner.co_consts if isinstance(each, str)))
            for name in _imported_by(inner, scope.get("__package__")):
                module = copies.get(name) or sys.modules.get(name)
                if module is not None and not is_library(module):
                    self._imports[name], imports = module, True
        if {"globals", "eval", "exec"} & set(global_names(code)):
            self._open_scopes.setdefault(id(scope), (scope, set()))
        return imports

    def _class(self, kind: Any) -> Any:
        place = installed_as(kind)
        self._classes[kind] = place is None and _is_pure_python(kind)
        if not self._classes[kind]:
            if place is None:
                return super().reducer_override(kind)
            return NotImplemented if ".".join(place[1]) == kind.__qualname__ else (Reader.installed, place)
        if (
            type(kind).__name__ == "_TypedDictMeta"
        ):  # Calling it gives a plain dict, and nothing else can be done with it.
            return operator.getitem, ([dict], 0)
        functions = (getattr(each, "__func__", each) for each in vars(kind).values())
        scopes = [each.__globals__ for each in functions if type(each) is FunctionType]
        body = {"__module__": self._module_name(kind.__module__, scopes), "__qualname__": kind.__qualname__}
        if "__slots__" in vars(kind):
            body["__slots__"] = kind.__slots__
        attributes = {
            name: each
            for name, each in vars(kind).items()
            if name not in _REMADE and not isinstance(each, types.MemberDescriptorType)
        }
        members = {}
        if issubclass(kind, enum.Enum):
            body.update((name, each.value) for name, each in kind.__members__.items())
            attributes = {name: each for name, each in attributes.items() if name not in body and not _is_enums(name)}
            for each in kind:
                members[each.name] = {name: held for name, held in vars(each).items() if not _is_enums(name)}
        self._holders.append((f"{kind.__name__}.", attributes))
        made = type(kind), kind.__name__, vars(kind).get("__orig_bases__", kind.__bases__), body
        if any(not isinstance(base, type) and not hasattr(base, "__origin__") for base in made[2]):
            made = (*made[:2], kind.__bases__, body)  # `NamedTuple` is a function.
        return Reader.new_class, made, (attributes, members, is_allowed_in_graph(kind)), None, None, Reader.fill_class

    # Objects

    def _tensor(self, tensor: Any) -> Any:
        kind = type(tensor)
        if torch.nn.parameter.is_lazy(tensor):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            if (
                is_wrapper(tensor)
                or tensor.is_quantized
                or tensor.is_nested
                or tensor.is_meta
                or tensor.layout != torch.strided
            ):
                return NotImplemented  # Torch's own way, in which its storages and inner tensors come back here.
            index = self.storages.add(tensor.untyped_storage(), tensor)
            view = tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
            data = _Call(Reader.tensor, index, *view, tensor.is_conj(), tensor.is_neg())
            hooks = [
                list((each or {}).values()) for each in (tensor._backward_hooks, tensor._post_accumulate_grad_hooks)
            ]
            state = dict(vars(tensor)), tensor.grad if tensor.is_leaf else None, *hooks
            return Reader.leaf, (kind, data, tensor.requires_grad), state, None, None, Reader.fill_tensor

    def _torch_object(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.device:
            return Reader.device, (str(value),)
        if kind is torch.UntypedStorage:
            return Reader.storage, (self.storages.add(value),)
        if kind is torch.TypedStorage:
            wrap = functools.partial(kind, wrap_storage=value._untyped_storage, dtype=value.dtype, _internal=True)
            return wrap, ()
        if kind is torch._library.custom_ops.CustomOpDef:
            self._done.add(value._qualname)
            state = value._init_fn, custom_ops.registrations(value)
            made = value._qualname, value._schema, value._tags
            return Reader.custom_op, made, state, None, None, Reader.fill_custom_op
        if kind is torch.Tag:
            return Reader.installed, ("torch", ("Tag", value.name))
        if kind is torch.jit.ScriptFunction and hasattr(value, "_torchdynamo_inline"):
            return torch.jit.script, (value._torchdynamo_inline,)
        if issubclass(kind, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            saved = value._c.save_to_buffer() if isinstance(value, torch.jit.ScriptModule) else value.save_to_buffer()
            return Reader.scripted, (saved,)
        if issubclass(kind, torch.fx.GraphModule):
            return self._graph_module(value)
        if issubclass(kind, torch.nn.Module | torch.optim.Optimizer):
            self._holders.append((f"{kind.__name__}.", vars(value)))
            if is_its_attributes(kind):
                return Reader.instance, (kind,), dict(vars(value)), None, None, Reader.fill_instance
        return None

    def _graph_module(self, module: Any) -> Any:
        """Its own pickle would trace its code again, which patches torch for the whole process."""
        nodes = []
        for node in module.graph.nodes:
            arguments = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: NodeName(each.name))
            meta = {key: node.meta[key] for key in ("stack_trace",) if key in node.meta}
            if stack := node.meta.get("nn_module_stack"):  # Dynamo's has classes, which would bring their code along.
                named = {key: (path, getattr(kind, "__name__", kind)) for key, (path, kind) in stack.items()}
                meta["nn_module_stack"] = named
            nodes.append((node.name, node.op, node.target, arguments, meta))
        kind = next(each for each in type(module).__mro__ if not each.__qualname__.endswith("GraphModuleImpl"))
        state: Any = {**vars(module), "_graph": None, "meta": {}}, nodes, module.graph._codegen
        return Reader.graph_module, (kind, type(module).__name__), state, None, None, Reader.fill_graph_module

    def _python_object(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        if kind in (typing.TypeVar, typing.ParamSpec, typing.TypeVarTuple):
            return kind, (value.__name__,)
        if kind is typing.NewType:
            return kind, (value.__name__, value.__supertype__)
        if kind is CellType:
            return Reader.cell, ()
        if kind is _CACHED:
            return _Call(functools.lru_cache, *value.cache_parameters().values()), (value.__wrapped__,)
        if kind in _LOCKS:
            return _Call(Reader.installed, *_LOCKS[kind]), ()
        if kind is contextvars.ContextVar:
            try:
                return functools.partial(kind, default=value.get()), (value.name,)
            except LookupError:
                return kind, (value.name,)
        if kind is weakref.ref:
            return weakref.ref, (set() if value() is None else value(),)
        if kind in weakref.ProxyTypes:
            return weakref.proxy, (value.__repr__.__self__,)
        if type(getattr(value, "__dict__", None)) is dict:
            self._holders.append((f"{kind.__name__}.", vars(value)))
        return None

    # What the value does not hold

    def _until_none(self, find: Callable[[], Any]) -> _Later:
        """All that `find` gives. What is pickled of it may lead to more."""

        def items() -> list[Any]:
            found = list(find())
            return found and [found, self._until_none(find)]

        return _Later(items)

    def _once(self, key: Any) -> bool:
        is_new = key not in self._done
        self._done.add(key)
        return is_new

    def _reached_by_name(self) -> Iterator[Any]:
        """Attributes of the user's modules, modules that functions import, custom ops, and pytree registrations."""
        for scope, sent in list(self._open_scopes.values()):
            names = sorted(name for name in (scope.keys() & self._names) - sent if not _is_modules_own(name))
            sent.update(names)
            yield from (_Call(setattr, self._module(scope), name, scope[name]) for name in names)
        for name, module in list(self._imports.items()):
            if self._once(("import", name)):
                yield _Call(Reader.importable, name, module)
        for name in torch._C._dispatch_get_all_op_names() if "ops" in self._names else ():
            name = name.partition(".")[0]
            if self._names.issuperset(name.split("::")) and self._once(name):
                yield self._op(name)
        for kind, is_copied in list(self._classes.items()):
            node = _pytree.SUPPORTED_NODES.get(kind)
            if node and (is_copied or is_users(node.flatten_fn)) and self._once(("pytree", kind)):
                saved = _pytree.SUPPORTED_SERIALIZED_TYPES[kind]
                options = {name: getattr(saved, name) for name in ("to_dumpable_context", "from_dumpable_context")}
                options["flatten_with_keys_fn"] = node.flatten_with_keys_fn
                is_constant = kind in _pytree.CONSTANT_NODES
                yield _Call(Reader.pytree, kind, node.flatten_fn, node.unflatten_fn, options, is_constant)

    def _op(self, name: str) -> Any:
        """What has to be unpickled before `namespace::op` can be looked up."""
        if "::" not in name or name.partition("::")[0] in custom_ops.BUILT_IN:
            return None
        home, file = custom_ops.home_of(name), custom_ops.defining_file(name)
        if is_library(home):
            self._ops.add(name)
        elif defined := custom_ops.definition_of(name):
            return defined
        elif file.endswith(".py") or file in linecache.cache:
            if not is_library_path(file):
                raise IrrunError(f"The op {name} cannot be copied: it was defined with a `torch.library.Library`.")
        else:
            self.libraries = sorted(filter(os.path.isfile, torch.ops.loaded_libraries))
        return None

    def _changes(self) -> Iterator[Any]:
        """The user's functions in the installed modules and classes that the value uses, and in their registries."""
        classes = [base for kind in list(self._classes) for base in kind.__mro__ if not self._classes.get(base)]
        for owner, name, value in patches([*classes, *self._installed.values()], self._done):
            yield _Call(Reader.replace_attribute, owner, name, value)
        for name in _GLOBAL_HOOKS:
            hooks = _Call(getattr, torch.nn.modules.module, f"_global_{name}")
            for key, hook in getattr(torch.nn.modules.module, f"_global_{name}").items():
                if self._once((name, key)):
                    yield _Call(Reader.replace_item, hooks, key, hook)
        for name, function, opset in onnx_symbolics():
            if self._once((name, opset)):
                yield _Call(Reader.onnx_symbolic, name, function, opset)
        if self._once(lowerings) and (found := lowerings()):
            yield _Call(Reader.lowerings, found)
        for interface, key, function in registered_by_name(self._names):
            if self._once((interface, key)):
                yield _Call(Reader.replace_item, _Call(getattr, interface, "_global_mapping"), key, function)


class _Later:
    """Unpickles as a list, which is made only when all before it has been pickled."""

    def __init__(self, items: Callable[[], list[Any]]) -> None:
        self.items = items


def patches(used: list[Any], seen: set[Any]) -> Iterator[tuple[Any, str, Any]]:
    """Each function of the user's that was put into one of these installed classes or modules, or a class's module."""
    homes = [sys.modules.get(each.__module__) for each in used if isinstance(each, type)]
    for owner in (*used, *homes, torch, torch.Tensor, torch.nn.functional):
        home: Any = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
        if id(owner) in seen or not is_library(home) or home.__name__.partition(".")[0] in sys.stdlib_module_names:
            continue
        seen.add(id(owner))
        if not isinstance(owner, type) or installed_as(owner):
            kinds = (FunctionType, staticmethod, classmethod, property, functools.partial)
            held = [(name, each) for name, each in list(vars(owner).items()) if type(each) in kinds]
            yield from ((owner, name, each) for name, each in held if is_users(each) and _has_source(each))


def onnx_symbolics() -> list[tuple[str, Any, int]]:
    """The arguments of each `torch.onnx.register_custom_op_symbolic` that is in force."""
    module = sys.modules.get("torch.onnx._internal.torchscript_exporter.registration")
    groups = module.registry._registry.items() if module else ()
    return [(name, each, opset) for name, group in groups for opset, each in group._functions._overrides.items()]


def lowerings() -> dict[Any, Any]:
    """The user's own among inductor's lowerings, by op."""
    table = getattr(sys.modules.get("torch._inductor.lowering"), "lowerings", {})
    return {op: each for op, each in table.items() if is_users(inspect.unwrap(each))}


def registered_by_name(names: set[str]) -> list[tuple[type, str, Any]]:
    """The user's attention functions and the like that transformers has under one of these names, by interface."""
    base = getattr(sys.modules.get("transformers.utils.generic"), "GeneralInterface", None)
    entries = [
        (each, *entry) for each in (base.__subclasses__() if base else ()) for entry in each._global_mapping.items()
    ]
    return [(each, key, function) for each, key, function in entries if key in names and is_users(function)]


def is_its_attributes(kind: type) -> bool:
    """Whether a module or optimizer is pickled in no way of its own. Torch's ways refuse parametrizations, and drop
    hooks and `compile()`."""
    owners = (base for base in kind.__mro__[:-1] if any(name in vars(base) for name in _PROTOCOL))
    return all(base.__module__.startswith(("torch.nn.", "torch.optim.")) for base in owners)


def _has_source(value: Any) -> bool:
    """Not so a function that a library generated."""
    code = getattr(value, "__code__", None)
    return code is None or (not is_library_path(code.co_filename) and bool(linecache.getlines(code.co_filename)))


def _imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """The modules that its `import` statements name, with their packages."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, each in enumerate(instructions):
        if each.opname == "IMPORT_NAME" and (package or not instructions[index - 2].argval):
            parts = importlib.util.resolve_name("." * instructions[index - 2].argval + each.argval, package).split(".")
            yield from (".".join(parts[: end + 1]) for end in range(len(parts)))


def _is_pure_python(kind: type) -> bool:
    """Whether a class can be made again from its bases and attributes."""
    native = (types.WrapperDescriptorType, types.MethodDescriptorType)
    is_native = any(isinstance(each, native) and each.__objclass__ is kind for each in vars(kind).values())
    return bool(kind.__flags__ & _HEAP_TYPE) and not is_native and "pybind11" not in type(kind).__name__


def _is_enums(name: str) -> bool:
    """Whether `Enum` itself sets this attribute."""
    is_sunder = name.startswith("_") and name.endswith("_") and not name.startswith("__") and name != "_missing_"
    return is_sunder or name in ("__new__", "__init__", "__objclass__", "__new_member__")


def _is_modules_own(name: str) -> bool:
    return name.startswith("__") and name not in ("__getattr__", "__version__")
