"""Opening a snapshot: a copy of the user's objects and code that shares nothing with them, or with another copy.

The pickle calls the public methods of `Reader`. It has three parts, each of which may refer to the earlier ones: the
value; what its code reaches by name; and what the user changed in installed packages, which only another process needs.
"""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import ctypes
import enum
import functools
import importlib
import importlib.util
import io
import itertools
import linecache
import os
import pickle
import platform
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from . import fx, settings
from .devices import keeping_draws, moved, require_device

SUFFIX = re.compile(r"__copy\d+\b")  # What the name of a copy's module has beyond the original's.
_INTERPRETER = uuid.uuid4().hex
_NUMBERS = itertools.count(1)
_ORIGIN = contextvars.ContextVar("origin", default="")


def _process() -> str:
    return f"{_INTERPRETER}-{os.getpid()}"


def users_process() -> str:
    """The process that has the originals: this one, or that of the snapshot whose copy is open."""
    return _ORIGIN.get() or _process()


@contextlib.contextmanager
def opened(description: Mapping[str, Any], blobs: Sequence[Any], compiles: bool = True) -> Iterator[Any]:
    """In a worker: the value, under its settings. A blob that is not `bytes` must be this copy's alone."""
    with Reader(description, blobs, shares="parameters", compiles=compiles).opened() as value:
        yield value


class Reader(pickle.Unpickler):
    """Makes one copy.

    It `shares` the memory of "all" blobs, of "none", or of "parameters", which nothing resizes. Unless it `compiles`,
    what `torch.compile` had wrapped runs eagerly.
    """

    def __init__(self, description: Mapping[str, Any], blobs: Sequence[Any], *, shares: str, compiles: bool) -> None:
        super().__init__(io.BytesIO(blobs[-1]))
        self.imports: dict[str, types.ModuleType] = {}  # The modules that functions import, by their original names.
        self.misses: list[str] = []  # The cause for each use of something that could not be copied.
        self._description, self._blobs, self._shares, self._compiles = description, blobs, shares, compiles
        self._is_home = description["process"] == _process()
        self._storages: dict[int, Any] = {}
        self._subclass_hooks: list[tuple[type, Any]] = []
        self._undo = contextlib.ExitStack()

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        description = self._description
        if list(sys.version_info[:2]) != description["python"]:
            wanted = ".".join(map(str, description["python"]))
            raise RuntimeError(f"a model from Python {wanted} cannot run on Python {platform.python_version()}")
        autocast = description["autocast"], description["autocast_device"]
        require_device(description["device"])
        with self._undo, keeping_draws(description["device"]), settings.switched(description["switches"], *autocast):
            self._undo.callback(_ORIGIN.reset, _ORIGIN.set(description["process"]))
            if not self._is_home:
                self._prepare_process()
            with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
                value = self.load()
                configs = self.load()[-1]
                if not self._is_home:
                    self.load()
            for kind, hook in self._subclass_hooks:
                type.__setattr__(kind, "__init_subclass__", hook)
            with settings.configured(configs):
                yield value

    def find_class(self, module: str, name: str) -> Any:
        if module == "irrun._guest.snapshot" and name.startswith("Reader."):
            return getattr(self, name.partition(".")[2])
        return super().find_class(re.sub(r"^irrun\._guest\b", str(__package__), module), name)

    def _prepare_process(self) -> None:
        """Give this process what the user's has."""
        description, path, loaded = self._description, list(sys.path), set(sys.modules)
        sys.path += [entry for entry in description["path"] if entry not in path]
        self._undo.callback(self._forget_imports, path, loaded)
        load_cloudpickle(description["cloudpickle"])
        for library in description["libraries"]:
            torch.ops.load_library(library)
        for name in description["modules"]:
            importlib.import_module(name)
        for file, lines in description["sources"].items():  # They stay, for a traceback that leaves the block.
            linecache.cache[file] = sum(map(len, lines)), None, lines, file
        handles = torch.utils.hooks.RemovableHandle  # Or a new hook could take the key of one that was copied.
        handles.next_id = max(handles.next_id, description["hooks"])

    def _forget_imports(self, path: list[str], loaded: set[str]) -> None:
        """The user's files may have changed by the next time that a function imports them."""
        folders = tuple(os.path.join(entry, "") for entry in self._description["path"])
        sys.path[:] = path
        for name in set(sys.modules) - loaded:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            is_users = file.startswith(folders) and file.endswith(".py") and "-packages" not in file
            if is_users and name.partition(".")[0] not in ("irrun", "torch", __package__):
                _forget_module(name)

    def replace_item(self, mapping: Any, key: Any, value: Any) -> None:
        """Until the copy is closed."""
        if key in mapping:
            self._undo.callback(mapping.__setitem__, key, mapping[key])
        else:
            self._undo.callback(mapping.pop, key, None)
        mapping[key] = value

    def replace_attribute(self, owner: Any, name: str, value: Any) -> None:
        """Until the copy is closed."""
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, value)

    def onnx_symbolic(self, name: str, function: Any, opset: int) -> None:
        registry = importlib.import_module("torch.onnx._internal.torchscript_exporter.registration").registry
        group = registry.get_function_group(name)
        if group is None or not group._functions.overridden(opset):  # Else an installed package has done it.
            self._undo.callback(registry.unregister, name, opset)
        registry.register(name, opset, function, custom=True)

    def lowerings(self, table: Mapping[Any, Any]) -> None:
        """Inductor's caches do not know them, and would answer for another model, or keep their code for one."""
        for op, function in table.items():
            self.replace_item(importlib.import_module("torch._inductor.lowering").lowerings, op, function)
        self._undo.enter_context(settings.configured({"torch._inductor.config": {"fx_graph_cache": False}}))
        self._undo.enter_context(settings.configured({"torch._functorch.config": {"enable_autograd_cache": False}}))

    def uncopied(self, cause: str) -> Uncopied:
        return Uncopied(cause, self.misses)

    # Code

    def installed(self, module: str, path: Sequence[str]) -> Any:
        return functools.reduce(getattr, path, self.installed_module(module))

    def installed_module(self, name: str) -> types.ModuleType:
        return importlib.import_module(re.sub(r"^irrun\._guest\b", str(__package__), name))

    def module(self, name: str, attributes: Mapping[str, Any]) -> types.ModuleType:
        """Dynamo imports a function's module by name, and remembers it, so each copy has a name of its own."""
        module = types.ModuleType(re.sub(r"[^\w.]", "_", name) + f"__copy{next(_NUMBERS)}")
        vars(module).update(attributes, __builtins__=vars(builtins))
        sys.modules[module.__name__] = module
        self._undo.callback(_forget_module, module.__name__)
        return module

    def importable(self, name: str, module: types.ModuleType) -> None:
        """Have an `import` statement in a function give the copy."""
        self.imports[name] = module
        if not self._is_home:  # Dynamo imports by itself.
            self._undo.callback(_forget_module, name)
            sys.modules[name] = module

    def _import(self, name: str, scope: Any = None, _: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        absolute = importlib.util.resolve_name("." * level + name, scope and scope.get("__package__"))
        if absolute in self.imports:
            return self.imports[absolute if fromlist else absolute.partition(".")[0]]
        return builtins.__import__(name, scope, None, fromlist, level)

    def function(self, code: types.CodeType, module: types.ModuleType, cells: Any, imports: bool) -> Any:
        if imports:
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        return types.FunctionType(code, vars(module), None, None, cells)

    def fill_function(self, function: Any, state: Any) -> None:
        slots, attributes, variables, cells, is_allowed_in_graph = state
        function.__globals__.update(variables)
        for cell, contents in cells:
            cell.cell_contents = contents
        for name, value in slots.items():
            setattr(function, name, value)
        vars(function).update(attributes)
        if is_allowed_in_graph:
            torch.compiler.allow_in_graph(function)

    def cell(self) -> Any:
        return types.CellType()

    def new_class(self, meta: Any, name: str, bases: tuple[Any, ...], body: dict[str, Any]) -> Any:
        """Without the user's own metaclass and `__init_subclass__`: the copy gets what they did, and not twice."""
        installed: Any = next(each for each in meta.__mro__ if not SUFFIX.search(each.__module__))
        resolved = types.resolve_bases(bases)
        namespace = installed.__prepare__(name, resolved)
        for key, value in {**body, **({} if resolved is bases else {"__orig_bases__": bases})}.items():
            namespace[key] = value
        kind = installed.__new__(meta, name, resolved, namespace)
        installed.__init__(kind, name, resolved, namespace)
        self._undo.callback(_forget_pytree, kind)
        return kind

    def fill_class(self, kind: Any, state: Any) -> None:
        attributes, members, is_allowed_in_graph = state
        for name, value in attributes.items():
            if name == "__init_subclass__":
                self._subclass_hooks.append((kind, value))
            else:
                type.__setattr__(kind, name, value)
        if issubclass(kind, enum.Enum):
            for name, held in members.items():
                vars(kind[name]).update(held)
        if is_allowed_in_graph:
            torch.compiler.allow_in_graph(kind)

    def pytree(self, kind: type, flatten: Any, unflatten: Any, options: dict[str, Any], is_constant: bool) -> None:
        if kind not in _pytree.SUPPORTED_NODES:
            name = f"{kind.__module__}.{kind.__qualname__}.{next(_NUMBERS)}"
            _pytree._private_register_pytree_node(kind, flatten, unflatten, serialized_type_name=name, **options)
            if is_constant:
                _pytree.CONSTANT_NODES.add(kind)
            self._undo.callback(_forget_pytree, kind)

    # Tensors

    def device(self, name: str) -> Any:
        """Where the copy has what the original had on the device of that name."""
        return torch.device(self._description["device"] if self._description["is_moved"] and name != "meta" else name)

    def storage(self, index: int) -> Any:
        if index not in self._storages:
            blob, facts = self._blobs[index], self._description["storages"][index]
            is_shared = self._shares == "all" or (self._shares == "parameters" and facts["is_parameter"])
            if is_shared and len(blob) and not isinstance(blob, bytes):
                memory = torch.frombuffer(blob, dtype=torch.uint8).untyped_storage()
            else:
                memory = torch.empty(len(blob), dtype=torch.uint8).untyped_storage()
                ctypes.memmove(memory.data_ptr(), getattr(blob, "ctypes", blob), len(blob))
            self._storages[index] = moved(memory, self.device(facts["device"]))
        return self._storages[index]

    def tensor(self, index: int, dtype: Any, offset: int, shape: Any, strides: Any, is_conj: bool, is_neg: bool) -> Any:
        offset = max(offset - self._description["storages"][index]["start"] // dtype.itemsize, 0)
        memory = self.storage(index)
        tensor = torch.empty(0, dtype=dtype, device=memory.device).set_(memory, offset, shape, strides)
        torch._C._set_conj(tensor, is_conj)
        torch._C._set_neg(tensor, is_neg)
        return tensor

    def leaf(self, kind: Any, data: Any, requires_grad: bool) -> Any:
        if kind is torch.Tensor:
            return data.requires_grad_(requires_grad)
        return torch.Tensor._make_subclass(kind, data, requires_grad)

    def fill_tensor(self, tensor: Any, state: Any) -> None:
        attributes, gradient, hooks, later_hooks = state
        vars(tensor).update(attributes)
        if gradient is not None:
            tensor.grad = gradient
        for hook in hooks:
            tensor.register_hook(hook)
        for hook in later_hooks:
            tensor.register_post_accumulate_grad_hook(hook)

    # Torch's other objects

    def scripted(self, saved: bytes) -> Any:
        return torch.jit.load(io.BytesIO(saved), self.device("cpu") if self._description["is_moved"] else None)

    def instance(self, kind: Any) -> Any:
        made = object.__new__(kind)
        if isinstance(made, torch.optim.Optimizer):
            made._patch_step_function()  # The first optimizer of a class adds the hooks to its `step`.
        return made

    def fill_instance(self, instance: Any, attributes: Mapping[str, Any]) -> None:
        vars(instance).update(attributes)
        capturing = sys.modules.get("transformers.utils.output_capturing")
        if capturing and isinstance(instance, torch.nn.Module) and hasattr(type(instance), "_can_record_outputs"):
            # Transformers' constructors note this outside the model. Without it there are no `hidden_states`.
            registry = capturing._CAN_RECORD_REGISTRY
            registry[str(type(instance)) if type(registry) is dict else instance] = instance._can_record_outputs

    def graph_module(self, kind: Any, name: str) -> Any:
        module = kind.__new__(kind)
        type(module).__name__ = name
        return module

    def fill_graph_module(self, module: Any, state: Any) -> None:
        attributes, nodes, codegen = state
        vars(module).update(attributes)
        graph = torch.fx.Graph()
        graph._codegen = codegen
        made: dict[str, Any] = {}
        for name, op, target, arguments, meta in nodes:
            args, kwargs = torch.fx.node.map_aggregate(arguments, lambda a: made[a] if isinstance(a, NodeName) else a)
            made[name] = graph.create_node(op, target, args, kwargs, name)
            made[name].meta.update(meta)
        module.graph = graph

    def compiled(self, inner: Any, keywords: Mapping[str, Any]) -> Any:
        if not self._compiles and not isinstance(inner, torch.nn.Module):
            return _uncompiled(inner, keywords)
        made = torch.compile(inner, **keywords)
        if not self._compiles:
            made.forward = inner.__call__
        return made

    def custom_op(self, name: str, schema: str, tags: Any) -> Any:
        """An op has one definition in a process, so in the user's it stays theirs."""
        if self._is_home:
            return torch._library.custom_ops.OPDEFS[name]
        fx.resolve.cache_clear()
        return torch._library.custom_ops.CustomOpDef(*name.split("::"), schema, None, tags)

    def fill_custom_op(self, op: Any, state: Any) -> None:
        if not self._is_home:
            op._init_fn, registrations = state
            for method, args, kwargs in registrations:
                getattr(op, method)(*args, **kwargs)

    def op(self, path: str, definition: Any) -> Any:
        """The pickle has made the `definition` by now."""
        return functools.reduce(getattr, path.split("."), torch)


class Uncopied:
    """Stands for an object that cannot be pickled, and that the model may never use. `uses` notes each use."""

    __slots__ = ("_cause", "_uses")

    def __init__(self, cause: str, uses: list[str]) -> None:
        self._cause, self._uses = cause, uses

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader.uncopied, (self._cause,)

    def __deepcopy__(self, memo: Any) -> Uncopied:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Asked by whatever looks through a model.
            raise AttributeError(name)
        return self._used()

    def _used(self, *args: Any, **kwargs: Any) -> Any:
        self._uses.append(self._cause)
        raise RuntimeError(self._cause)

    __call__ = __bool__ = __len__ = __next__ = __getitem__ = __setitem__ = __enter__ = __exit__ = __index__ = _used


class NodeName(str):
    """Stands for a node among the arguments of another. A graph's links are too deep to pickle."""


def _uncompiled(inner: Callable[..., Any], keywords: Mapping[str, Any]) -> Callable[..., Any]:
    """Calls `inner`, and keeps the keywords for a snapshot of the copy."""

    def call(*args: Any, _uncompiled: Any = (inner, keywords), **kwargs: Any) -> Any:
        return _uncompiled[0](*args, **kwargs)

    return functools.wraps(inner)(call)


def load_cloudpickle(file: str) -> None:
    """A pickle needs the release that made it, which this environment may lack."""
    if "cloudpickle" not in sys.modules:
        spec = importlib.util.spec_from_file_location("cloudpickle", file)
        assert spec is not None and spec.loader is not None
        sys.modules["cloudpickle"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["cloudpickle"])


def _forget_module(name: str) -> None:
    """Dynamo remembers what it imported, also among the globals of torch's own frames that it started from."""
    sys.modules.pop(name, None)
    if converter := sys.modules.get("torch._dynamo.symbolic_convert"):
        converter._import_module.cache_clear()
        for module in list(sys.modules.values()):
            if type(module) is types.ModuleType:
                vars(module).pop(f"__import_{name.replace('.', '_dot_')}", None)


def _forget_pytree(kind: type) -> None:
    if kind in _pytree.SUPPORTED_NODES:
        _pytree._deregister_pytree_node(kind)
