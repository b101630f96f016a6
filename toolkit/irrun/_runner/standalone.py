"""A user's function as source text that needs nothing from where it was defined."""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import functools
import inspect
import pathlib
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy

from .sending import is_adapter, is_installed, op_path
from .syntax import WithoutGlobals, free_names, methods, quote_annotations, rename_shadowed, syntax_of

_LONGEST_LITERAL = 20_000


class NotStandalone(Exception):
    """The object hangs on something that has no source."""


def factory(name: str, value: Any) -> str:
    """A function `name` that rebuilds `value`. All that the value needs is local to it, so no names can clash."""
    lines = _Writer().body(value)
    if is_adapter(value) and value.__qualname__.isidentifier():
        with contextlib.suppress(NotStandalone):  # As in the worker: the package's own where it is installed.
            installed = f"try:\n    from {value.__module__} import {value.__name__} as installed\n    return installed"
            lines = [f"{installed}\nexcept ImportError:\n    pass", *_Writer(value.__module__).body(value)]
    # Joined as syntax: indenting the text would change what multi-line strings hold.
    function = ast.parse(f"def {name}(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = ast.parse("\n".join(lines)).body
    for node in ast.walk(function):  # Comments are gone by now, and docstrings are no more for others to read.
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.body = [each for each in node.body if not _is_docstring(each)] or [ast.Pass()]
    return ast.unparse(function)


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class _Writer:
    """What is of the module `copied` is written out even though that is installed."""

    def __init__(self, copied: str = "") -> None:
        self.imports: set[str] = set()
        self.lines: list[str] = []
        self._copied = copied
        self._bound: dict[str, Any] = {}
        self._definitions: dict[int, str] = {}

    def body(self, value: Any) -> list[str]:
        expression = self.expression(value)
        return [*sorted(self.imports), *self.lines, f"return {expression}"]

    def expression(self, value: Any) -> str:
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if kind in (float, complex):
            return repr(value) if value == value and abs(value) != float("inf") else f"{kind.__name__}({str(value)!r})"
        if kind in (list, tuple, set, frozenset):
            items = ", ".join(map(self.expression, value))
            return f"[{items}]" if kind is list else f"{kind.__name__}([{items}])"
        if kind is dict:
            return f"{{{', '.join(f'{self.expression(k)}: {self.expression(v)}' for k, v in value.items())}}}"
        if isinstance(value, pathlib.PurePath):
            return f"{self._imported(pathlib)}.Path({str(value)!r})"
        if path := op_path(value):
            return f"{self._imported(sys.modules['torch'])}.{path}"
        if isinstance(value, ModuleType):
            return self._imported(value)
        if kind is functools.partial:
            parts = [*map(self.expression, (value.func, *value.args)), f"**{self.expression(value.keywords)}"]
            return f"{self._imported(functools)}.partial({', '.join(parts)})"
        if kind is MethodType:
            return f"{self.expression(value.__self__)}.{value.__name__}"
        return self._library_object(value) or self._users_object(value)

    def _is_library(self, module: Any) -> bool:
        return is_installed(module) and module.__name__ != self._copied

    def _imported(self, module: ModuleType) -> str:
        if not self._is_library(module) or module.__name__.partition(".")[0] == "irrun":
            raise NotStandalone(f"it uses the module {module.__name__}")
        self.imports.add(f"import {module.__name__}")
        return module.__name__

    def _library_object(self, value: Any) -> str | None:
        torch = sys.modules.get("torch")
        if isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc" and value.size * 20 < _LONGEST_LITERAL:
            items = self.expression(value.ravel().tolist())
            return f"{self._imported(numpy)}.array({items}, {value.dtype.name!r}).reshape({value.shape})"
        if torch and isinstance(value, torch.dtype):
            return f"{self._imported(torch)}.{str(value).removeprefix('torch.')}"
        if torch and isinstance(value, torch.Tensor) and value.numel() * 20 < _LONGEST_LITERAL:
            return f"{self._imported(torch)}.tensor({self.expression(value.tolist())}, dtype={value.dtype})"
        name = getattr(value, "__name__", "")
        if getattr(builtins, name, None) is value:
            return name
        module = sys.modules.get(getattr(value, "__module__", None) or "")
        if module is not None and self._is_library(module) and getattr(module, name, None) is value:
            return f"{self._imported(module)}.{name}"
        return None

    def _users_object(self, value: Any) -> str:
        if isinstance(value, FunctionType | type):
            return self._definitions.get(id(value)) or self._define(value)
        if self._is_library(sys.modules.get(type(value).__module__)) or not hasattr(value, "__dict__"):
            raise NotStandalone(f"it uses a {type(value).__name__} that was made elsewhere")
        name = self._definitions.get(id(value))
        if name is None:
            name = self._definitions[id(value)] = f"instance_{len(self._definitions)}"
            kind = self.expression(type(value))
            self.lines.append(f"{name} = {kind}.__new__({kind})")
            self.lines.append(f"vars({name}).update({self.expression(vars(value))})")
        return name

    def _define(self, value: Any) -> str:
        functions = [value] if isinstance(value, FunctionType) else list(methods(value))
        tree: Any = syntax_of(value, functions)
        if tree is None:
            raise NotStandalone(f"the source of {value.__name__} cannot be found")
        name = getattr(tree, "name", "function")
        if isinstance(tree, ast.Lambda) or not self._claim(name, value):  # A decorator's wrapper may have the name.
            name = tree.name = f"{name}_{len(self._definitions)}"
        self._definitions[id(value)] = name
        scope: dict[str, Any] = {**vars(sys.modules.get(value.__module__, builtins))}
        closure: dict[str, Any] = {}
        for function in functions:
            scope.update(function.__globals__)
            closure.update(inspect.getclosurevars(function).nonlocals)
        closure.pop("__class__", None)
        if any(each.__code__.co_flags & __future__.annotations.compiler_flag for each in functions):
            quote_annotations(tree)
        if isinstance(value, FunctionType):
            self._flatten(tree, value)
        elif "<locals>" in value.__qualname__:
            self._freeze(tree, value)
        scope.update({new: scope[old] for new, old in rename_shadowed(tree, scope).items()} | closure)
        for used in free_names(tree, closure):
            if used in scope and used != "__name__":
                self._bind(used, scope[used])
        text = ast.unparse(WithoutGlobals().visit(tree))
        self.lines.append(f"{name} = {text}" if isinstance(tree, ast.Lambda) else text)
        return name

    def _flatten(self, tree: Any, function: FunctionType) -> None:
        """Defaults, annotations and decorators were evaluated long ago, in a scope that is gone."""
        parsed, defaults = self._parsed, function.__kwdefaults__ or {}
        tree.args.defaults = list(map(parsed, function.__defaults__ or ()))
        tree.args.kw_defaults = [parsed(defaults[a.arg]) if a.arg in defaults else None for a in tree.args.kwonlyargs]
        for argument in ast.walk(tree.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list, tree.returns = [], None

    def _freeze(self, tree: ast.ClassDef, kind: type) -> None:
        """The body of a class that a function made has read that function's variables, which are gone."""
        for statement in tree.body if type(kind) is type else ():
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                value = vars(kind).get(getattr(target, "id", ""), property())
                if not hasattr(value, "__get__"):
                    with contextlib.suppress(NotStandalone):
                        statement.value = self._parsed(value)

    def _parsed(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _claim(self, name: str, value: Any) -> bool:
        return self._bound.setdefault(name, value) is value

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if not self._claim(name, value):
                raise NotStandalone(f"it uses two different things named {name}")
            return
        self._claim(name, value)
        expression = self.expression(value)
        if len(expression) > _LONGEST_LITERAL:
            raise NotStandalone(f"it uses {name}, which is too large to write out")
        if expression != name:
            self.lines.append(f"{name} = {expression}")
