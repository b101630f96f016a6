"""The user's functions and classes as the definitions in one function, `make`, with only the members that are reached.

Globals stay global and closures stay closures, since tracers treat them differently.
"""

from __future__ import annotations

import abc
import ast
import builtins
import dataclasses
import enum
import functools
import importlib.util
import keyword
import re
import sys
import textwrap
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import torch
from torch.utils import _pytree

from ..._formats.aten.pickling import compiled_with, disabled, installed_as, is_allowed_in_graph, is_library, is_users
from ..._formats.aten.source import literal
from ..._runner.standalone import LONGEST_LITERAL, NotStandalone, drop_docstrings, quote_annotations, syntax_of
from ..._support.code import nested_code, op_path
from . import scopes

_NOTHING: Any = object()
_WIDTH = 100
_UNNEEDED = ("__init_subclass__", "__class_getitem__", "__deepcopy__", "__repr__", "__del__")
_CONSTRUCTORS = ("__init__", "__post_init__")
_COME_WITH_TORCH = [f"torch.{name}" for name in ("nn", "nn.functional", "optim", "autograd", "export", "jit", "_C")]
_GRAD_MODES = (torch.no_grad, torch.enable_grad)
_TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)


@dataclass(frozen=True)
class Variable:
    """One that the code uses. `key` tells it from others of its name."""

    key: Any
    name: str
    is_global: bool
    is_fixed: bool  # Whether it holds a function, class or module, and is never assigned.


@dataclass
class Facts:
    """What one pass over a model learns for the next. Objects are known by their ids, and `kept` alive."""

    names: set[str] = field(default_factory=set)  # Every name and string that could choose an attribute.
    variables: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    homes: dict[int, Variable] = field(default_factory=dict)  # The first variable that holds each object.
    called: set[type] = field(default_factory=set)  # The classes whose constructors are needed.
    shared: set[int] = field(default_factory=set)
    cyclic: set[int] = field(default_factory=set)
    storages: dict[int, dict[int, Any]] = field(default_factory=dict)  # The tensors in each.
    kept: dict[Any, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        sets = self.names, self.variables, self.packages, self.homes, self.called, self.shared, self.cyclic
        return sum(map(len, (*sets, *self.storages.values())))


class Definitions(abc.ABC):
    """Writes code. `definitions` come first in `make`, and depend on no data; `statements` follow."""

    def __init__(self, facts: Facts, reserved: Iterable[str]) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self.statements: list[str] = []
        self.globals: dict[str, None] = {}
        self.renamed: dict[str, str] = {}  # Variables that could not keep their names.
        self.installed: list[Any] = []  # The libraries' modules and classes that are used.
        self._facts = facts
        self._taken = {*reserved, *facts.packages, *vars(builtins), *keyword.kwlist}
        self._names: dict[Any, str] = {}
        self._references: dict[int, str] = {}  # An expression for each object that has been made.
        self._unfinished: set[int] = set()
        self._bound: set[Any] = set()
        self._later: deque[Callable[[], Any]] = deque()

    @abc.abstractmethod
    def expression(self, value: Any, hint: str) -> str:
        """An expression for any value, after the statements that it needs. `hint` is what the user calls it."""

    @abc.abstractmethod
    def assign(self, target: str, value: Any) -> None: ...

    def finish(self) -> None:
        """Give the variables their values."""
        while self._later:
            self._later.popleft()()

    # Names

    def _name(self, wanted: str, key: Any, avoided: Container[str] = ()) -> str:
        if key not in self._names:
            name, number = wanted, 1
            while name in self._taken or (name in avoided and number > 1):
                name = f"{wanted}_{(number := number + 1)}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]

    def _temporary(self, hint: str) -> str:
        """A new name, which no variable of the user's wants."""
        words = re.findall(r"\w+", hint, re.ASCII)
        last = max((at for at, word in enumerate(words) if not word[0].isdigit()), default=None)
        name = "value" if last is None else "_".join(words[last:]).lstrip("_")
        name = name if name.isidentifier() else "value"
        return self._name(f"the_{name}" if name in self._facts.variables else name, object(), self._facts.variables)

    def _variable(self, variable: Variable, avoided: Container[str] = ()) -> str:
        name = self._name(variable.name, variable.key, avoided)
        if variable.is_global:
            self.globals[name] = None
        return name

    def module(self, name: str) -> str:
        """An expression for an installed module."""
        root = name.partition(".")[0]
        if root == "irrun":
            raise NotStandalone("it uses irrun itself")
        self.installed.append(sys.modules.get(name))
        self._facts.packages.add(root)
        if name not in _COME_WITH_TORCH:
            self.imports.add(f"import {name}")
        return name

    # Values that need no statement

    def constant(self, value: Any) -> str | None:
        """An expression that a definition may hold, if there is one."""
        kind = type(value)
        if value is None or value is ... or kind in (bool, int, float, complex, str, bytes, range):
            if kind is str and value.isidentifier():
                self._facts.names.add(value)
            if len(text := literal(value)) > LONGEST_LITERAL:
                raise NotStandalone("it uses a text that is too long to write out")
            return text
        if kind in (tuple, torch.Size):
            items: list[Any] = list(map(self.constant, value))
            if None in items:
                return None
            return tupled(items) if kind is tuple else f"torch.Size({tupled(items)})"
        if kind in _TORCH_CONSTANTS:
            return str(value)
        if kind is torch.device:
            return f"torch.device({str(value)!r})"
        if isinstance(value, enum.Enum) and value.name in kind.__members__ and (owner := self.constant(kind)):
            return f"{owner}.{value.name}" if value.name.isidentifier() else f"{owner}[{value.name!r}]"
        if id(value) in self._unfinished or op_path(value):
            return None
        if found := self._installed(value):
            return found
        if issubclass(kind, type):
            return self._references.get(id(value)) or self._class(value)
        if _is_plain_function(value):
            return self._references.get(id(value)) or self._function(value)
        return None

    def _installed(self, value: Any) -> str | None:
        """By the shortest path that leads to it."""
        if isinstance(value, ModuleType):
            return self.module(value.__name__) if is_library(value) else None
        if isinstance(value, torch.Tensor):
            return None
        place = installed_as(value)
        if place is None and callable(value) and not isinstance(value, FunctionType | type | torch.nn.Module):
            owner: Any = sys.modules.get(getattr(value, "__module__", None) or "")  # A compiled function, or a ufunc.
            if is_library(owner) and getattr(owner, called := getattr(value, "__name__", ""), None) is value:
                place = owner.__name__, (called,)
        if place is None:
            return None
        name, (first, *rest) = place
        self.installed += [value] * isinstance(value, type)
        if name == "builtins":
            return ".".join([first, *rest])
        held, packages = getattr(sys.modules[name], first), _packages(name)
        home = next((each for each in packages if vars(sys.modules.get(each, builtins)).get(first) is held), name)
        if not _is_hidden(home):
            return ".".join([self.module(home), first, *rest])
        return ".".join([self._imported_from(home, first, ("value", id(held), first)), *rest])

    def _imported_from(self, module: str, name: str, key: Any, avoided: Container[str] = ()) -> str:
        alias = self._name(name, key, avoided)
        self.imports.add(f"from {module} import {name}" + f" as {alias}" * (alias != name))
        return alias

    # Functions

    def _function(self, function: FunctionType) -> str:
        wanted = function.__code__.co_name.replace("<lambda>", "function")
        name = self._references[id(function)] = self._name(wanted, ("value", id(function), wanted))
        self._unfinished.add(id(function))
        self.definitions.append(self._function_text(function, name, name))
        self._unfinished.remove(id(function))
        if "__wrapped__" in vars(function):
            self._later.append(lambda: self._call("functools", "update_wrapper", name, function.__wrapped__))  # type: ignore[attr-defined]
        self._marks(function, name)
        return name

    def _marks(self, function: Any, reference: str) -> None:
        for key, value in vars(function).items():
            if key != "__wrapped__" and (
                key in self._facts.names or key.startswith(("_dynamo", "_torchdynamo_disable"))
            ):
                self._later.append(functools.partial(self.assign, f"{reference}.{key}", value))
        if is_allowed_in_graph(function):
            self.statements.append(f"torch.compiler.allow_in_graph({reference})")

    def _call(self, module: str, function: str, first: str, second: Any) -> None:
        argument = self.expression(second, "wrapped")
        self.statements.append(f"{self.module(module)}.{function}({first}, {argument})")

    def _function_text(self, function: FunctionType, name: str, reference: str, owner: type | None = None) -> str:
        """Its `def`, for the body of `owner` or of `make`. Decorators, annotations and defaults are long evaluated."""
        code, tree = function.__code__, syntax_of(function)
        if tree is None:
            raise NotStandalone(f"the source of {function.__qualname__} cannot be found")
        for inner in nested_code(code):
            strings = (each for each in inner.co_consts if isinstance(each, str) and each.isidentifier())
            self._facts.names.update(inner.co_names, strings)
        body = [ast.Return(tree.body)] if isinstance(tree, ast.Lambda) else tree.body
        defined: Any = ast.parse(f"def {name}(): pass").body[0]
        defined.args, defined.body = tree.args, body
        arguments = defined.args
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        for argument in ast.walk(arguments):
            argument.annotation = None  # type: ignore[attr-defined]
        drop_docstrings(defined)
        quote_annotations(defined)
        if owner is None or owner.__name__ != self._references[id(owner)]:
            scopes.take_from_class(defined, code.co_qualname.rpartition(".")[0].rpartition(".")[2])
        imported = _WithoutOwnImports(function)
        imported.visit(defined)
        assigned, used = scopes.assigned_outer(defined), scopes.identifiers(defined)
        scopes.rename_outer(defined, functools.partial(self._outer, function, imported.values, assigned, used, owner))
        self._defaults(function, arguments, reference)
        return ast.unparse(ast.fix_missing_locations(defined))

    def _defaults(self, function: FunctionType, arguments: ast.arguments, reference: str) -> None:
        def parsed(attribute: str, value: Any) -> ast.expr:
            if (text := self.constant(value)) is None:
                later[attribute] = getattr(function, attribute)
            return ast.parse(text or "None", mode="eval").body

        later: dict[str, Any] = {}
        keywords = function.__kwdefaults__ or {}
        arguments.defaults = [parsed("__defaults__", each) for each in function.__defaults__ or ()]
        arguments.kw_defaults = [
            parsed("__kwdefaults__", keywords[each.arg]) if each.arg in keywords else None
            for each in arguments.kwonlyargs
        ]
        self._later += (functools.partial(self.assign, f"{reference}.{key}", value) for key, value in later.items())

    def _outer(
        self,
        function: FunctionType,
        imported: dict[str, Any],
        assigned: set[str],
        used: set[str],
        owner: type | None,
        name: str,
        attributes: Sequence[str],
    ) -> tuple[str, int]:
        """The script's name for a variable that a function takes from outside, and for how many `attributes` too.

        What it reads from a module of the user's is a global like any other.
        """
        scope, taken = function.__globals__, 0
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        key: Any = (id(scope), name)
        value = imported.get(name, scope.get(name, _NOTHING))
        if name in cells:
            key, value = id(cells[name]), _NOTHING if cells[name] == CellType() else cells[name].cell_contents
        elif name in imported:
            key = id(value), name
        elif value is _NOTHING and name not in assigned:
            self._facts.names.add(f"{name}()")  # A builtin.
            return name, 0
        if name == "__class__":
            return name if value is owner else self.expression(value, "kind"), 0
        is_global = name not in cells
        home = sys.modules.get(scope.get("__name__", ""))
        if is_global and name not in assigned and is_library(home) and not isinstance(value, ModuleType):
            return self._imported_from(scope["__name__"], name, key, used), 0  # The library's own state stays its own.
        if is_global and name not in assigned and isinstance(value, dict) and (library := _library_with(name, value)):
            return self._imported_from(library, name, key, used), 0
        for attribute in attributes:
            if not isinstance(value, ModuleType) or is_library(value) or attribute in used:
                break
            if attribute in vars(value):
                name, key, value = attribute, (id(vars(value)), attribute), vars(value)[attribute]
                taken, is_global = taken + 1, True
        if isinstance(value, ModuleType) and is_library(value) and not op_path(value):
            self._note_submodules(value.__name__, attributes[taken:])
            if name not in assigned and value.__name__ == name and self.module(name):
                return name, taken
        if isinstance(value, type):
            self._facts.called.update(value.__mro__)
        is_fixed = name not in assigned and (isinstance(value, FunctionType | type | ModuleType))
        variable = Variable(("value", id(value), name) if is_fixed else key, name, is_global, is_fixed)
        return self._bind(variable, value, used), taken

    def _note_submodules(self, name: str, attributes: Sequence[str]) -> None:
        for attribute in attributes:
            name = f"{name}.{attribute}"
            if getattr(sys.modules.get(name), "__spec__", None):
                self.module(name)

    def _bind(self, variable: Variable, value: Any, used: set[str]) -> str:
        self._facts.variables.add(variable.name)
        name = self._name(variable.name, variable.key, used)
        if name != variable.name:
            self.renamed[variable.name] = name
        if isinstance(value, ModuleType) and is_library(value) and not op_path(value) and variable.is_fixed:
            self.installed.append(value)
            if value.__name__.partition(".")[0] == "irrun":
                raise NotStandalone("it uses irrun itself")
            self.imports.add(f"import {value.__name__} as {name}")
            return name
        self._variable(variable)
        if variable.key not in self._bound:
            self._bound.add(variable.key)
            if value is not _NOTHING:
                self._facts.homes.setdefault(id(value), variable)
            self._later.append(functools.partial(self.assign, name, None if value is _NOTHING else value))
        return name

    # Classes

    def _class(self, kind: Any) -> str:
        if not kind.__name__.isidentifier():
            raise NotStandalone(f"it uses a class named {kind.__name__!r}")
        is_graph = issubclass(kind, torch.fx.GraphModule)
        bases = ["torch.nn.Module"] if is_graph else self._bases(kind)
        name = self._references[id(kind)] = self._name(kind.__name__, ("value", id(kind), kind.__name__))
        self._unfinished.add(id(kind))
        decorators, body = self._fields(kind)
        afterwards = []
        for key, member in [("forward", kind.forward)] if is_graph else self._members(kind):
            if (text := self._member(kind, key, member)) is None:
                afterwards.append((f"{name}.{key}", member))
            else:
                body.append(text)
        self._unfinished.remove(id(kind))
        head = f"class {name}({', '.join(bases)}):" if bases else f"class {name}:"
        inside = "\n".join(f"\n{each}" if at and "\n" in each else each for at, each in enumerate(body or ["pass"]))
        self.definitions.append("\n".join([*decorators, head, textwrap.indent(inside, "    ")]))
        for target, member in afterwards:
            self.assign(target, member)
        if is_allowed_in_graph(kind):
            self.statements.append(f"torch.compiler.allow_in_graph({name})")
        if (node := _pytree.SUPPORTED_NODES.get(kind)) and not hasattr(kind, "to_tuple"):  # A `ModelOutput` does it.
            self._later.append(lambda: self._register_pytree(name, node))
        return name

    def _bases(self, kind: Any) -> list[str]:
        if type(kind) not in (abc.ABCMeta, *map(type, kind.__bases__)) and "__call__" in vars(type(kind)):
            raise NotStandalone(f"{kind.__name__} has a metaclass of its own")
        if "_fields" in vars(kind) and issubclass(kind, tuple):
            defaults = self._needed_constant(tuple(kind._field_defaults.values()), kind)
            return [f"{self.module('collections')}.namedtuple({kind.__name__!r}, {kind._fields}, defaults={defaults})"]
        bases = [each for each in kind.__bases__ if each.__module__ not in ("abc", "typing") and each is not object]
        return [self._needed_constant(each, kind) for each in bases]

    def _needed_constant(self, value: Any, kind: type) -> str:
        if (text := self.constant(value)) is None:
            raise NotStandalone(f"the definition of {kind.__name__} holds a {type(value).__name__}")
        return text

    def _fields(self, kind: Any) -> tuple[list[str], list[str]]:
        """The decorators and first lines of an enum or a dataclass."""
        if issubclass(kind, enum.Enum):
            return [], [f"{key} = {self._needed_constant(each.value, kind)}" for key, each in kind.__members__.items()]
        if "__dataclass_params__" not in vars(kind):
            return [], []
        module, lines, params = self.module("dataclasses"), [], kind.__dataclass_params__
        for each in dataclasses.fields(kind):
            options = {key: getattr(each, key) for key in ("default", "default_factory")}
            given = [
                f"{k}={self._needed_constant(v, kind)}" for k, v in options.items() if v is not dataclasses.MISSING
            ]
            given += ["init=False"] * (not each.init) + ["kw_only=True"] * (each.kw_only is True)
            lines.append(f"{each.name}: object" + f" = {module}.field({', '.join(given)})" * bool(given))
        options = {"frozen": params.frozen, "eq": params.eq, "unsafe_hash": params.unsafe_hash}
        changed = ", ".join(f"{key}={each}" for key, each in options.items() if each != (key == "eq"))
        return [f"@{module}.dataclass({changed})" if changed else f"@{module}.dataclass"], lines

    def _members(self, kind: Any) -> Iterator[tuple[str, Any]]:
        """Those that the code names, that Python calls, or that a library's base class may."""
        inherited = (
            {"forward"} if issubclass(kind, torch.nn.Module) else {"symbolic"}
        )  # The older exporter looks for it.
        for base in filter(installed_as, kind.__mro__):
            if base is not torch.nn.Module and base.__module__ not in ("builtins", "enum", "abc"):
                inherited.update(key for key in vars(base) if not key.startswith("__"))
        made = {"_backward_cls", "_abc_impl", *getattr(kind, "__dataclass_fields__", ()), *getattr(kind, "_fields", ())}
        made.update(getattr(kind, "__members__", ()), _UNNEEDED, ("_fields", "_field_defaults"))
        for key, member in vars(kind).items():
            function = getattr(member, "__func__", member)
            if key in made or isinstance(member, MemberDescriptorType) or _is_generated(function):
                continue
            if key in _CONSTRUCTORS:
                is_needed = self.is_constructed(kind)
            elif key.startswith("__") and key.endswith("__"):
                is_needed = callable(function)
            else:
                is_needed = key in self._facts.names or key in inherited
            if is_needed and key.isidentifier():
                yield key, function.__wrapped__ if key == "step" and hasattr(function, "hooked") else member

    def is_constructed(self, kind: type) -> bool:
        """Whether the script may call a class, and so has the user's constructor."""
        return kind in self._facts.called or not self._facts.names.isdisjoint(("type()", "__class__"))

    def _member(self, kind: type, key: str, member: Any) -> str | None:
        """Its lines in the class, or None if it has to be set afterwards."""
        function, decorators = member, []
        reference = f"{self._references[id(kind)]}.{key}"
        if type(member) in (staticmethod, classmethod):
            function, decorators = member.__func__, [f"@{type(member).__name__}"]
            reference += ".__func__" * (type(member) is classmethod)
        elif type(member) is property and member.fset is None:
            function, decorators, reference = member.fget, ["@property"], f"{reference}.fget"
        elif type(member) is functools.cached_property:
            function, reference = member.func, f"{reference}.func"
            decorators = [f"@{self.module('functools')}.cached_property"]
        if mode := grad_mode(function):
            function, reference = function.__wrapped__, f"{reference}.__wrapped__"
            decorators.append(f"@torch.{mode}()")
        if not _is_plain_function(function) or installed_as(function) or "__wrapped__" in vars(function):
            text = None if callable(member) else self.constant(member)
            return text and f"{key} = {text}"
        if id(function) in self._references or _owner(function) not in (None, kind):
            return None
        self._references[id(function)] = reference
        self._later.append(lambda: self._marks(function, reference))
        return "\n".join([*decorators, self._function_text(function, key, reference, kind)])

    def _register_pytree(self, name: str, node: Any) -> None:
        parts = [name, self.expression(node.flatten_fn, "flatten"), self.expression(node.unflatten_fn, "unflatten")]
        if node.flatten_with_keys_fn:
            parts.append(f"flatten_with_keys_fn={self.expression(node.flatten_with_keys_fn, 'flatten')}")
        self.statements.append(bracketed("torch.utils._pytree.register_pytree_node(", parts, ")"))


class _WithoutOwnImports(ast.NodeTransformer):
    """Drops a function's imports from the user's own modules, and notes the `values` that they gave."""

    def __init__(self, function: Any) -> None:
        self.values: dict[str, Any] = {}
        self._package = function.__globals__.get("__package__")
        self._modules = getattr(getattr(function.__builtins__["__import__"], "__self__", None), "imports", {})

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        for each in [each for each in node.names if each.name in self._modules]:
            root = each.name.partition(".")[0]
            self.values[each.asname or root] = self._modules[each.name if each.asname else root]
            node.names.remove(each)
        return node if node.names else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        name = importlib.util.resolve_name("." * node.level + (node.module or ""), self._package)
        if name not in self._modules:
            return ast.ImportFrom(name, node.names, 0)
        held = vars(self._modules[name])
        self.values.update((each.asname or each.name, held.get(each.name)) for each in node.names)
        return ast.Pass()


def bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    """On one line if that is short. Otherwise an item to a line, but for short items, which fill their lines."""
    text = ", ".join(items)
    if len(items) < 2 or (len(opening) + len(text) < _WIDTH and "\n" not in text):
        return f"{opening}{text}{closing}"
    if all(len(each) < 24 and " " not in each for each in items):
        lines = textwrap.wrap(f"{text},", _WIDTH, break_long_words=False, break_on_hyphens=False)
    else:
        lines = [f"{each}," for each in items]
    return "\n".join([opening, textwrap.indent("\n".join(lines), "    "), closing])


def tupled(items: Sequence[str]) -> str:
    return bracketed("(", items, ",)" if len(items) == 1 else ")")


def _library_with(name: str, value: Any) -> str | None:
    """The installed module from which the user may have imported a table."""
    modules = [
        each for each in list(sys.modules.values()) if type(each) is ModuleType and vars(each).get(name) is value
    ]
    return min((each.__name__ for each in modules if is_library(each)), key=len, default=None)


def _packages(module: str) -> list[str]:
    """Those above a module, outermost first, and the module."""
    parts = module.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def _is_hidden(module: str) -> bool:
    """Whether its package has something else under its name, as with the function `torch.nn.utils.weight_norm`."""
    places = (each.rpartition(".") for each in _packages(module)[1:])
    return any(not isinstance(getattr(sys.modules.get(parent), name, None), ModuleType) for parent, _, name in places)


def _is_plain_function(value: Any) -> bool:
    return type(value) is FunctionType and not (compiled_with(value) or disabled(value) or grad_mode(value))


def grad_mode(function: Any) -> str | None:
    """The name of `torch.no_grad` or its like, if that decorates the function."""
    if type(function) is not FunctionType or function.__code__.co_name != "decorate_context":
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    manager = type(getattr(cells["ctx_factory"].cell_contents, "__self__", None))
    return manager.__name__ if manager in _GRAD_MODES and hasattr(function, "__wrapped__") else None


def _owner(function: FunctionType) -> type | None:
    """The class that `super()` means in it."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells["__class__"].cell_contents if "__class__" in cells else None


def _is_generated(function: Any) -> bool:
    """Whether the standard library made it, for a dataclass, a named tuple or an enum."""
    if type(function) is not FunctionType:
        return type(function) is BuiltinFunctionType and function.__name__ == "__new__"
    if "__wrapped__" in vars(function) and not is_users(function) and _is_generated(vars(function)["__wrapped__"]):
        return True
    home = function.__globals__.get("__name__", "")
    is_ours = not is_users(function) and home in ("dataclasses", "collections", "enum", "typing")
    return is_ours or function.__code__.co_filename == "<string>"
