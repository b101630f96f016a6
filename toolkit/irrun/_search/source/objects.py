"""A model's data as the statements that make it again: containers, tensors, modules, and whatever can be pickled."""

from __future__ import annotations

import contextvars
import copyreg
import dataclasses
import functools
import inspect
import keyword
import textwrap
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize

from ..._formats.aten import custom_ops
from ..._formats.aten.pickling import (
    compiled_with,
    disabled,
    installed_as,
    is_its_attributes,
    is_library,
    is_users,
    lowerings,
    onnx_symbolics,
    patches,
    registered_by_name,
)
from ..._formats.aten.storages import is_wrapper
from ..._formats.hollow import Tensor
from ..._graph.torch_tensors import Bridge
from ..._guest.calls import module_fields
from ..._guest.snapshot import Uncopied
from ..._runner.standalone import LONGEST_LITERAL, NotStandalone
from ..._support.code import op_path
from ..._support.errors import IrrunError, summarize
from ..literals import moving
from .definitions import Definitions, Facts, bracketed, grad_mode, tupled

# The expression that creates an object, and what then fills it, given a reference to it.
Made = tuple[str, Callable[[str], Any] | None]

BLANK = """\
def blank(kind):
    module = kind.__new__(kind)
    torch.nn.Module.__init__(module)
    return module"""

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_CACHED = type(functools.cache(len))
_REFLECTION = ("vars()", "getattr()", "dir()", "__dict__")
_TABLES = ("_parameters", "_buffers", "_modules")
# What the constructors of RNNs, lazy layers and transformers' layers derive by themselves.
_CONSTRUCTORS_OWN = {"_flat_weights", "_flat_weight_refs", "_initialize_hook", "_load_hook", "_kernel_funcs"}
_MOST_ITEMS = LONGEST_LITERAL // 10
# Each kind of hook: the method that registers it, and the tables that hold its flags.
_HOOKS = {
    "_forward_pre_hooks": ("register_forward_pre_hook", {"with_kwargs": "_forward_pre_hooks_with_kwargs"}),
    "_forward_hooks": (
        "register_forward_hook",
        {"with_kwargs": "_forward_hooks_with_kwargs", "always_call": "_forward_hooks_always_called"},
    ),
    "_backward_pre_hooks": ("register_full_backward_pre_hook", {}),
    "_backward_hooks": ("register_full_backward_hook", {}),
}


def maker(
    value: Any,
    configs: Mapping[str, Mapping[str, Any]],
    *,
    names: Iterable[str],
    reserved: Iterable[str],
    tensor_source: Callable[[Tensor], str],
) -> Objects:
    """The writer that has written `(model, calls, dynamic_shapes)`, and torch's `configs`.

    Attributes with those `names` are kept though no code reads them. No variable gets a `reserved` name.
    """
    facts, size = Facts(names=set(names)), -1
    while size != facts.size:  # What is reached, or shared, is known only after a pass.
        size = facts.size
        Objects(facts, reserved, None).write(value, configs)
    return Objects(facts, reserved, tensor_source).write(value, configs)


class Objects(Definitions):
    def __init__(self, facts: Facts, reserved: Iterable[str], tensor_source: Callable[[Tensor], str] | None) -> None:
        super().__init__(facts, reserved)
        self.reads_gradients = False
        self._tensor_source = tensor_source
        self._inlined: set[int] = set()
        self._storages: dict[int, tuple[str, Any]] = {}
        self._evaluated: set[int] = set()  # The modules that an `eval()` of a parent will reach.

    def write(self, value: Any, configs: Mapping[str, Mapping[str, Any]]) -> Objects:
        model, calls, shapes = value
        for interface, key, function in registered_by_name(self._facts.names):
            self.statements.append(
                self._called(f"{self.expression(interface, key)}.register", [key, function], {}, key)
            )
        result = [self._named(model, "model")]
        pairs = [tupled([self.expression(args, "inputs"), self.expression(kwargs, "kwargs")]) for args, kwargs in calls]
        self.statements.append(bracketed(f"{(name := self._temporary('calls'))} = [", pairs, "]"))
        result += [name, self.expression(shapes, "dynamic_shapes")]
        for name, function, opset in onnx_symbolics():
            if is_users(inspect.unwrap(function)):
                register = f"{self.module('torch.onnx')}.register_custom_op_symbolic"
                self.statements.append(self._called(register, [name, function, opset], {}, "symbolic"))
        if table := lowerings():
            self.statements.append(f"{self.module('torch._inductor.config')}.force_disable_caches = True")
            update = f"{self.module('torch._inductor.lowering')}.lowerings.update"
            self.statements.append(
                self._called(update, [self._facts.kept.setdefault(lowerings, table)], {}, "lowering")
            )
        for module, changes in configs.items():
            for key, each in changes.items():
                self.statements.append(f"{self.module(module)}.{key} = {self.expression(each, key)}")
        self.finish()
        used = [base for each in self.installed for base in getattr(each, "__mro__", [each]) if base]
        for owner, key, patch in list(patches(used, set())):
            self.statements.append(f"{self.expression(owner, key)}.{key} = {self.expression(patch, key)}")
        for name in torch._library.custom_ops.OPDEFS.copy() if "ops" in self._facts.names else ():
            if self._facts.names.issuperset(name.split("::")):
                self._define_op(name)
        self.finish()
        self.reads_gradients |= "grad" in self._facts.names
        self.statements.append(f"return {', '.join(result)}")
        return self

    @property
    def text(self) -> str:
        """The function `make`."""
        declared = [f"global {each}" for each in textwrap.wrap(" ".join(self.globals), 90, break_long_words=False)]
        head = "\n".join(line.replace(" ", ", ").replace(",", "", 1) for line in declared)
        blocks = filter(None, [head, *self.definitions, "\n".join(self.statements)])
        return "def make():\n" + textwrap.indent("\n\n".join(blocks), "    ")

    def expression(self, value: Any, hint: str) -> str:
        if found := self._known(value):
            return found
        if type(value) is tuple:
            return tupled(self._items(value, hint))
        if id(value) in self._inlined:
            self._facts.shared.add(id(value))
        creation, fill = self._made(value, hint)
        if found := self._references.get(id(value)):  # What its creation needs has led back to it.
            return found
        if fill is None and id(value) not in self._facts.shared:
            self._inlined.add(id(value))
            return creation
        return self._store(value, self._temporary(hint), creation, fill)

    def assign(self, target: str, value: Any, setter: Callable[[str], str] | None = None) -> None:
        """Put `value` where the expression `target` will find it. `setter` gives the statement, if it is not `=`."""
        found = self._known(value, target) or (self.expression(value, target) if type(value) is tuple else None)
        if not found:
            if id(value) in self._inlined:
                self._facts.shared.add(id(value))
            creation, fill = self._made(value, target)
            if not (found := self._references.get(id(value))):
                self._store(value, target, creation, fill, setter)
                return
        if found != target:
            self.statements.append(setter(found) if setter else f"{target} = {found}")

    def _named(self, value: Any, hint: str) -> str:
        if found := self._known(value):
            return found
        self.assign(name := self._temporary(hint), value)
        return name

    def _known(self, value: Any, target: str = "") -> str | None:
        """An expression that is no new object. One that a variable holds is made there."""
        if found := self._references.get(id(value)) or self.constant(value):
            return found
        self._facts.kept[id(value)] = value
        home = self._facts.homes.get(id(value))
        if home is None or type(value) is tuple or (name := self._variable(home)) == target:
            return None
        self.assign(name, value)
        return name

    def _store(self, value: Any, target: str, creation: str, fill: Any, setter: Any = None) -> str:
        self.statements.append(setter(creation) if setter else f"{target} = {creation}")
        self._references[id(value)] = target
        if fill:
            fill(target)
        return target

    def _items(self, items: Any, hint: str) -> list[str]:
        if len(items) > _MOST_ITEMS:
            raise NotStandalone(f"it uses {hint}, which is too large to write out")
        return [self.expression(each, f"{hint}[{at}]") for at, each in enumerate(items)]

    def _called(self, function: str, args: Iterable[Any], keywords: Mapping[str, Any], hint: str) -> str:
        items = self._items(list(args), hint)
        for key, each in keywords.items():
            text = self.expression(each, key)
            items.append(f"{key}={text}" if _is_name(key) else f"**{{{key!r}: {text}}}")
        return bracketed(f"{function}(", items, ")")

    def _made(self, value: Any, hint: str) -> Made:
        kind = type(value)
        if kind in (list, dict, set, frozenset):
            return self._container(value, hint)
        if isinstance(value, torch.Tensor):
            return self._tensor(value, hint)
        if text := self._wrapper(value, hint) or self._library_value(value, hint):
            return text, None
        if kind is torch._library.custom_ops.CustomOpDef:
            return self._custom_op(value)
        if isinstance(value, torch.nn.Module) and (is_its_attributes(kind) or isinstance(value, torch.fx.GraphModule)):
            return self._module(value)
        if isinstance(value, ModuleType):
            held = {key: each for key, each in vars(value).items() if key in self._facts.names and key[:2] != "__"}
            return f"{self.module('types')}.SimpleNamespace()", lambda at: self._attributes(at, object, held)
        return self._reduced(value, hint)

    def _container(self, value: Any, hint: str) -> Made:
        def text() -> str:
            if type(value) is list:
                return bracketed("[", self._items(value, hint), "]")
            if type(value) is not dict:
                return bracketed(f"{type(value).__name__}([", sorted(self._items(value, hint)), "])")
            keys = self._items(value, f"{hint}.key")
            pairs = zip(keys, value.values(), strict=True)
            return bracketed("{", [f"{key}: {self.expression(each, f'{hint}[{key}]')}" for key, each in pairs], "}")

        if id(value) in self._facts.cyclic:
            empty, method = ("[]", "extend") if type(value) is list else (f"{type(value).__name__}()", "update")
            return empty, lambda at: self.statements.append(f"{at}.{method}({text()})")
        if id(value) in self._unfinished:
            self._facts.cyclic.add(id(value))
            return "...", None
        self._unfinished.add(id(value))
        made = text()
        self._unfinished.remove(id(value))
        return made, None

    def _wrapper(self, value: Any, hint: str) -> str | None:
        """What wraps a function or another object."""
        kind, call = type(value), functools.partial(self._called, hint=hint)
        if compiled := compiled_with(value):
            return call("torch.compile", compiled[:1], _chosen(compiled[1]))
        if marked := disabled(value):
            return call("torch.compiler.disable", marked[:1], {} if marked[1] else {"recursive": False})
        if mode := grad_mode(value):
            return call(f"torch.{mode}()", [value.__wrapped__], {})
        if kind is MethodType:
            owner, name = value.__self__, getattr(value.__func__, "__name__", "")
            member = inspect.getattr_static(owner, name, None)
            if getattr(member, "__func__", member) is not value.__func__ or name in getattr(owner, "__dict__", ()):
                return call(f"{self.module('types')}.MethodType", [value.__func__, owner], {})
            self._facts.names.add(name)
            return f"{self.expression(owner, hint)}.{name}"
        if kind is functools.partial:
            return call(f"{self.module('functools')}.partial", [value.func, *value.args], value.keywords)
        if kind is _CACHED:
            return call(
                call(f"{self.module('functools')}.lru_cache", [], value.cache_parameters()), [value.__wrapped__], {}
            )
        if kind in (staticmethod, classmethod):
            return call(kind.__name__, [value.__func__], {})
        if kind is property:
            return call("property", [value.fget, value.fset], {})
        if kind is weakref.ref:
            return f"{self.module('weakref')}.ref({self._named(value(), hint)})"
        if kind is torch.jit.ScriptFunction or isinstance(value, torch.jit.ScriptModule):
            raise NotStandalone(f"{hint} is TorchScript")
        return None

    def _library_value(self, value: Any, hint: str) -> str | None:
        """Those that are not pickled, or not readably."""
        kind, shapes = type(value), torch.export.dynamic_shapes
        if path := op_path(value):
            self._define_op("::".join(path.split(".")[1:3]))
            return f"torch.{path}"
        if kind is shapes._DimHint:
            limits = _chosen({"min": value.min, "max": value.max}, keeps_zero=True)
            name = f"torch.export.Dim.{value.type.name}"
            return self._called(name, [], limits, hint) if limits else name
        if kind is shapes._DerivedDim:
            scale, shift = value.fn(1) - value.fn(0), value.fn(0)
            return f"{scale} * " * (scale != 1) + self.expression(value.root, hint) + f" + {shift}" * (shift != 0)
        if kind is shapes.Dim:
            limits = _chosen({"min": value.min, "max": type(value.max) is int and value.max})
            return self._called("torch.export.Dim", [value.__name__], limits, hint)
        if kind is torch.Generator:
            return f"torch.Generator().manual_seed({value.initial_seed()})"
        if kind is np.ndarray and value.dtype.kind in "biufc":
            return f"{self._values(torch.from_numpy(value.copy()), hint)}.numpy()"
        if isinstance(value, np.generic) and value.dtype.kind in "biufc":
            return f"{self.module('numpy')}.{value.dtype.name}({self.constant(value.item())})"
        if kind is Uncopied:
            return "object()"
        if kind in _LOCKS:
            return f"{self.module('threading')}.{_LOCKS[kind]}()"
        if kind is contextvars.ContextVar:
            return self._called(
                f"{self.module('contextvars')}.ContextVar", [value.name], {"default": value.get(None)}, hint
            )
        if kind is slice or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            items = (value.start, value.stop, value.step) if kind is slice else value
            return self._called(self.expression(kind, hint), items, {}, hint)
        return None

    def _define_op(self, name: str) -> None:
        if "::" in name and name.partition("::")[0] not in custom_ops.BUILT_IN:
            if is_library(home := custom_ops.home_of(name)):
                self.module(home.__name__)
            elif defined := custom_ops.definition_of(name):
                self._named(defined, f"{name}_op")

    def _custom_op(self, op: Any) -> Made:
        def register(at: str) -> None:
            for method, args, keywords in custom_ops.registrations(op):
                if args != (None, op._init_fn):
                    self.statements.append(self._called(f"{at}.{method}", args, keywords, at))

        keywords = {"mutates_args": custom_ops.written_arguments(op), "schema": op._schema}
        return self._called("torch.library.custom_op", [op._qualname, op._init_fn], keywords, op._name), register

    def _reduced(self, value: Any, hint: str) -> Made:
        """As pickle would make it."""
        kind = type(value)
        if ("reduced", id(value)) not in self._facts.kept:
            self._facts.kept["reduced", id(value)] = _reduction(value, hint)
        function, args, state, items, entries = self._facts.kept["reduced", id(value)]
        if function is copyreg.__newobj__:  # type: ignore[attr-defined]
            creation = self._called(f"{self.expression(args[0], hint)}.__new__", args, {}, hint)
        else:
            self._facts.called.update(getattr(function, "__mro__", ()))
            creation = self._called(self.expression(function, hint), args, {}, hint)

        def fill(at: str) -> None:
            if state is not None and hasattr(kind, "__setstate__"):
                self.statements.append(f"{at}.__setstate__({self.expression(state, at)})")
            elif state is not None:
                attributes, slots = state if type(state) is tuple else (state, {})
                self._attributes(at, kind, {**(attributes or {}), **slots}, slots)
            if items:
                self.statements.append(bracketed(f"{at}.extend([", self._items(items, at), "])"))
            for key, (_, each) in zip(self._items([key for key, _ in entries], at), entries, strict=True):
                self.statements.append(f"{at}[{key}] = {self.expression(each, f'{at}[{key}]')}")
            if isinstance(value, torch.optim.Optimizer):  # Its state leaves out its hooks and a subclass's attributes.
                self.reads_gradients = True
                left_out = (*state, "step", "_zero_grad_profile_name")
                rest = {key: each for key, each in vars(value).items() if key not in left_out and each != {}}
                self._attributes(at, kind, rest)

        return creation, fill if state is not None or items or entries else None

    def _attributes(self, at: str, kind: Any, held: Mapping[str, Any], slots: Iterable[str] = ()) -> None:
        """Set those that may be read."""
        held = {key: each for key, each in held.items() if self._may_be_read(kind, key, each)}
        if "_name_or_path" in held:  # Where a transformers model was loaded from.
            held["_name_or_path"] = ""
        is_plain = kind.__setattr__ in (object.__setattr__, torch.nn.Module.__setattr__)
        together = {}
        for key, each in held.items():
            is_special = inspect.isdatadescriptor(inspect.getattr_static(kind, key, None)) and key not in slots
            is_child = issubclass(kind, torch.nn.Module) and isinstance(each, torch.nn.Module | torch.nn.Parameter)
            if is_plain and _is_name(key) and not (is_special or is_child):
                self.assign(f"{at}.{key}", each)
            elif key in slots:
                self.statements.append(f"object.__setattr__({at}, {key!r}, {self.expression(each, key)})")
            else:
                together[key] = each
        if together:
            self.statements.append(self._called(f"vars({at}).update", [], together, at))

    def _may_be_read(self, kind: type, key: str, value: Any) -> bool:
        """A library may read any attribute of its own classes, and `parameters()` those that hold weights."""
        if issubclass(kind, torch.fx.GraphModule):
            return key in self._facts.names
        bases = [each for each in kind.__mro__[:-1] if each is not torch.nn.Module and each.__module__ != "abc"]
        if not bases or any(map(installed_as, bases)) or dataclasses.is_dataclass(kind):
            return True
        is_weight = isinstance(value, torch.nn.Module | torch.nn.Parameter)
        return is_weight or key in self._facts.names or not self._facts.names.isdisjoint(_REFLECTION)

    # Tensors

    def _tensor(self, tensor: Any, hint: str) -> Made:
        if torch.nn.parameter.is_lazy(tensor):
            return f"{self.expression(type(tensor), hint)}(dtype={tensor.dtype})", None
        kind, data = type(tensor), self._data(tensor, hint)
        if kind is torch.nn.Parameter:
            creation = f"torch.nn.Parameter({data}{'' if tensor.requires_grad else ', requires_grad=False'})"
        elif kind is torch.Tensor:
            creation = data + ".requires_grad_()" * tensor.requires_grad
        else:
            creation = f"torch.Tensor._make_subclass({self.expression(kind, hint)}, {data}, {tensor.requires_grad})"
        return creation, self._tensor_filler(tensor)

    def _tensor_filler(self, tensor: Any) -> Callable[[str], None] | None:
        held = {key: each for key, each in vars(tensor).items() if self._is_needed_of_tensor(key)}
        if tensor.grad is not None:
            held["grad"] = tensor.grad
        tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
        methods = "register_hook", "register_post_accumulate_grad_hook"
        hooks = [
            (method, hook) for method, table in zip(methods, tables, strict=True) for hook in (table or {}).values()
        ]

        def fill(at: str) -> None:
            for key, each in held.items():
                self.assign(f"{at}.{key}", each)
            self.statements += [self._called(f"{at}.{method}", [hook], {}, "hook") for method, hook in hooks]

        return fill if held or hooks else None

    def _is_needed_of_tensor(self, key: str) -> bool:
        is_dynamos = "dynamo" in key or key.startswith("_specialize")
        return _is_name(key) and (is_dynamos or key in self._facts.names)

    def _data(self, tensor: Any, hint: str) -> str:
        """With its strides, in a storage that it shares as the original does."""
        if is_wrapper(tensor):
            raise NotStandalone(f"{hint} is a {type(tensor).__name__}")
        if tensor.is_quantized:
            return self._quantized(tensor, hint)
        plain = tensor.detach().as_subclass(torch.Tensor)
        if plain.layout == torch.sparse_coo:
            return f"{self._values(plain.to_dense(), hint)}.to_sparse({plain.sparse_dim()})"
        if plain.layout != torch.strided or plain.is_nested or plain.is_meta or plain.is_neg():
            raise NotStandalone(f"{hint} is not a dense tensor of plain numbers")
        if not plain.numel():
            return f"torch.empty({tuple(plain.shape)}, dtype={plain.dtype}){moving(plain.device)}"
        conjugated, plain = ".conj()" * plain.is_conj(), plain.conj() if plain.is_conj() else plain
        storage = plain.untyped_storage()
        views = self._facts.storages.setdefault(storage._cdata, {})
        views[id(tensor)] = plain
        usual = torch.empty(plain.shape, device="meta").stride()
        if len(views) == 1 and plain.stride() == usual and plain.nbytes == storage.nbytes():
            return self._values(plain, hint) + conjugated
        if storage._cdata not in self._storages:
            flat = plain.new_empty(0).set_(storage, 0, (storage.nbytes() // plain.itemsize,))
            memory = self._values(flat, hint, views.values())
            if len(views) > 1:
                self.statements.append(f"{(name := self._temporary('memory'))} = {memory}")
                memory = name
            self._storages[storage._cdata] = memory, plain.dtype
        memory, dtype = self._storages[storage._cdata]
        memory += f".view({plain.dtype})" * (dtype != plain.dtype)
        layout = f"{tuple(plain.shape)}, {plain.stride()}, {plain.storage_offset()}"
        return f"{memory}.as_strided({layout}){conjugated}.detach()"

    def _quantized(self, tensor: Any, hint: str) -> str:
        values = self._values(tensor.int_repr().contiguous(), hint)
        if tensor.qscheme() == torch.per_tensor_affine:
            scale = self._values(torch.tensor(tensor.q_scale(), dtype=torch.float64), f"{hint}.scale")
            return f"torch._make_per_tensor_quantized_tensor({values}, {scale}.item(), {tensor.q_zero_point()})"
        parts = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        items = [values, *(self._values(each, f"{hint}.scale") for each in parts), str(tensor.q_per_channel_axis())]
        return bracketed("torch._make_per_channel_quantized_tensor(", items, ")")

    def _values(self, tensor: Any, hint: str, views: Iterable[Any] = ()) -> str:
        """A new contiguous tensor like this one, of which those `views` show a part."""
        if self._tensor_source is None:
            return "..."
        shown = torch.zeros(tensor.numel() if views else 0, dtype=torch.bool)
        for view in views:
            if view.dtype != tensor.dtype:
                shown[:] = True
            else:
                sizes = [size if stride else 1 for size, stride in zip(view.shape, view.stride(), strict=True)]
                shown.as_strided(sizes, view.stride(), view.storage_offset()).numpy()[...] = True
        visible = None if shown.all() else shown.nonzero()[:, 0].numpy()
        try:
            return self._tensor_source(Tensor(hint, Bridge().to_numpy(tensor), visible=visible)) + moving(tensor.device)
        except IrrunError as error:
            raise NotStandalone(f"{hint} cannot be written: {error}") from None

    # Modules

    def _module(self, module: Any) -> Made:
        kind = parametrize.type_before_parametrizations(module)
        name = self.expression(kind, "kind")
        if ("built", id(module)) not in self._facts.kept:
            self._facts.kept["built", id(module)] = _constructed(module)
        if found := self._facts.kept["built", id(module)]:
            args, keywords, built = found
            return self._called(name, args, keywords, "config"), lambda at: self._fill_module(at, module, built)
        libraries = (base for base in kind.__mro__ if "__init__" in vars(base) and installed_as(base))
        has_own = any(self.is_constructed(base) for base in kind.__mro__ if not installed_as(base))
        is_bare = isinstance(module, torch.fx.GraphModule) or (next(libraries) is torch.nn.Module and not has_own)
        return f"{name}()" if is_bare else f"blank({name})", lambda at: self._fill_module(at, module, torch.nn.Module())

    def _fill_module(self, at: str, module: Any, built: Any) -> None:
        """Turn what `at` is now, which is like `built`, into `module`."""
        evaluates = id(module) not in self._evaluated and not any(each.training for each in module.modules())
        if evaluates:
            self._evaluated.update(map(id, module.modules()))
        for key, each in module._parameters.items():
            self._weight(at, "register_parameter", key, each, built._parameters)
        for key, each in module._buffers.items():
            options = ", persistent=False" * (key in module._non_persistent_buffers_set)
            self._weight(at, "register_buffer", key, each, built._buffers, options)
        for key, child in module._modules.items():
            self._child(at, module, key, child, built._modules.get(key))
        if parametrize.is_parametrized(module):
            package = self.module(parametrize.__name__)
            self.statements.append(f"{package}._inject_new_class({at})")
            self.statements += [f"{package}._inject_property({at}, {key!r})" for key in module.parametrizations]
        ignored = {*module_fields(), "training", "_compiled_call_impl", "_is_hf_initialized"}
        ignored |= vars(built).keys() & _CONSTRUCTORS_OWN
        others = {key: each for key, each in vars(module).items() if key not in ignored}
        self._attributes(
            at,
            parametrize.type_before_parametrizations(module),
            {k: v for k, v in others.items() if not _is_set(built, k, v)},
        )
        self._hooks(at, module, built)
        if compiled := compiled_with(module._compiled_call_impl):
            self.statements.append(self._called(f"{at}.compile", [], _chosen(compiled[1]), at))
        if evaluates:
            self.statements.append(f"{at}.eval()")
        elif id(module) not in self._evaluated and module.training != built.training:
            self.statements.append(f"{at}.training = {module.training}")

    def _weight(self, at: str, method: str, key: str, tensor: Any, built: Mapping[str, Any], options: str = "") -> None:
        target = _attribute(at, key)
        made: Any = built.get(key)
        if tensor is None and key in built and made is None:
            return
        is_new = id(tensor) not in self._references and id(tensor) not in self._facts.homes
        is_like = type(tensor) is type(made) is torch.nn.Parameter and tensor.dtype == made.dtype
        if is_new and is_like and id(made) not in self._references:
            # The constructor's own parameter is kept, since a layer may hold it elsewhere too.
            if id(tensor) in self._inlined:
                self._facts.shared.add(id(tensor))
            self._references[id(made)] = self._references[id(tensor)] = target
            self.statements.append(f"{target}.data = {self._data(tensor, target)}")
            if tensor.requires_grad != made.requires_grad:
                self.statements.append(f"{target}.requires_grad = {tensor.requires_grad}")
            if fill := self._tensor_filler(tensor):
                fill(target)
        elif _is_name(key) and (key in built or (method == "register_parameter" and tensor is not None)):
            self.assign(target, tensor)
        else:
            self.assign(target, tensor, lambda text: f"{at}.{method}({key!r}, {text}{options})")

    def _child(self, at: str, module: Any, key: str, child: Any, built: Any) -> None:
        is_listed = type(module) in (torch.nn.Sequential, torch.nn.ModuleList) and key.isdigit()
        target = f"{at}[{list(module._modules).index(key)}]" if is_listed else _attribute(at, key)
        is_new = not any(id(each) in self._references or id(each) in self._facts.homes for each in (child, built))
        if is_new and built is not None and _has_same_parts(child, built):
            self._references[id(child)] = self._references[id(built)] = target
            self._fill_module(target, child, built)
        elif child is not None and target == f"{at}.{key}" and not hasattr(type(module), key):
            self.assign(target, child)
        else:
            self.assign(target, child, lambda text: f"{at}.add_module({key!r}, {text})")

    def _hooks(self, at: str, module: Any, built: Any) -> None:
        for table, (method, flags) in _HOOKS.items():
            if table == "_backward_hooks" and not module._is_full_backward_hook:
                method = "register_backward_hook"
            for key, hook in list(getattr(module, table).items())[len(getattr(built, table)) :]:
                keywords = {flag: True for flag, held in flags.items() if key in getattr(module, held)}
                self.statements.append(self._called(f"{at}.{method}", [hook], keywords, "hook"))


def _constructed(module: Any) -> tuple[list[Any], dict[str, Any], Any] | None:
    """Arguments with which a layer's constructor gives one with the same parts, and that one on the meta device.

    Only torch's and transformers' constructors are tried: another's might download weights.
    """
    kind = type(module)
    if not installed_as(kind) or not kind.__module__.startswith(("torch.nn.", "transformers.")):
        return None
    is_rnn = isinstance(module, torch.nn.RNNBase)
    args, keywords = [], {}
    for name, parameter in inspect.signature(torch.nn.RNNBase if is_rnn else kind).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or (is_rnn and name == "mode"):
            continue
        value = vars(module).get(name, parameter.default)
        if name == "bias" and name in module._parameters:
            value = module.bias is not None
        if value is parameter.empty:
            return None
        if parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
            args.append(value)
        elif not _is_equal(value, parameter.default) and value != (parameter.default,) * len(_as_tuple(value)):
            keywords[name] = value
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            built = kind(*args, **keywords)
    except Exception:
        return None
    return (args, keywords, built) if _has_same_parts(module, built) else None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if type(value) is tuple and value else (None,)


def _has_same_parts(module: Any, built: Any) -> bool:
    """Whether assignments can turn `built` into `module`: its weights and children begin alike."""
    if type(module) is not type(built) or not is_its_attributes(type(module)):
        return False
    pairs = ((list(getattr(module, table)), list(getattr(built, table))) for table in _TABLES)
    return all(ours[: len(theirs)] == theirs for ours, theirs in pairs)


def _is_set(built: Any, key: str, value: Any) -> bool:
    return key in vars(built) and _is_equal(value, vars(built)[key])


def _is_equal(one: Any, other: Any) -> bool:
    if one is other or type(one) is not type(other) or isinstance(one, torch.Tensor | np.ndarray):
        return one is other
    try:
        return (one == other) is True
    except (RuntimeError, ValueError):  # It holds tensors.
        return False


def _reduction(value: Any, hint: str) -> tuple[Any, ...]:
    """The function, its arguments, the state, and the items of a list and of a dict."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            raise TypeError("it is known only by its name")
        function, args, *rest = reduced
        state, items, entries = (*rest, None, None, None)[:3]
        return function, args, state, list(items or ()), list(entries or ())
    except Exception as error:
        raise NotStandalone(f"{hint} is a {type(value).__name__} ({summarize(error)})") from None


def _chosen(keywords: Mapping[str, Any], keeps_zero: bool = False) -> dict[str, Any]:
    """Without those that say what their absence would."""
    kept = {key for key in keywords if keeps_zero or key == "dynamic"}
    return {key: each for key, each in keywords.items() if each or (key in kept and each is not None)}


def _is_name(text: Any) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def _attribute(owner: str, name: str) -> str:
    return f"{owner}.{name}" if _is_name(name) else f"getattr({owner}, {name!r})"
