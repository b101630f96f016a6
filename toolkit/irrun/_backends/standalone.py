"""A user's function as source text that needs nothing from where it was defined."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import linecache
import pathlib
import symtable
import sys
import textwrap
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy

from .sending import is_installed, op_path

_LONGEST_LITERAL = 20_000


class NotStandalone(Exception):
    """The object hangs on something that has no source."""


def factory(name: str, value: Any) -> str:
    """A function `name` that rebuilds `value`. All that the value needs is local to it, so no names can clash."""
    writer = _Writer()
    expression = writer.expression(value)
    lines = [*sorted(writer.imports), *writer.lines, f"return {expression}"]
    # Joined as syntax: indenting the text would change what multi-line strings hold.
    function = ast.parse(f"def {name}(): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = ast.parse("\n".join(lines)).body
    return ast.unparse(function)


class _Writer:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.lines: list[str] = []
        self._bound: dict[str, Any] = {}
        self._definitions: dict[int, str] = {}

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

    def _imported(self, module: ModuleType) -> str:
        if not is_installed(module) or module.__name__.partition(".")[0] == "irrun":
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
        if module is not None and is_installed(module) and getattr(module, name, None) is value:
            return f"{self._imported(module)}.{name}"
        return None

    def _users_object(self, value: Any) -> str:
        if isinstance(value, FunctionType | type):
            return self._definitions.get(id(value)) or self._define(value)
        if is_installed(sys.modules.get(type(value).__module__)) or not hasattr(value, "__dict__"):
            raise NotStandalone(f"it uses a {type(value).__name__} that was made elsewhere")
        name = self._definitions.get(id(value))
        if name is None:
            name = self._definitions[id(value)] = f"instance_{len(self._definitions)}"
            kind = self.expression(type(value))
            self.lines.append(f"{name} = {kind}.__new__({kind})")
            self.lines.append(f"vars({name}).update({self.expression(vars(value))})")
        return name

    def _define(self, value: Any) -> str:
        functions = [value] if isinstance(value, FunctionType) else list(_methods(value))
        tree: Any = _syntax(value, functions)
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
        scope.update(closure)
        if isinstance(value, FunctionType):
            self._flatten(tree, value)
        for used in _free_names(tree, closure):
            if used in scope and used != "__name__":
                self._bind(used, scope[used])
        text = ast.unparse(_WithoutGlobals().visit(tree))
        self.lines.append(f"{name} = {text}" if isinstance(tree, ast.Lambda) else text)
        return name

    def _flatten(self, tree: Any, function: FunctionType) -> None:
        """Defaults, annotations and decorators were evaluated long ago, in a scope that is gone."""

        def parsed(value: Any) -> ast.expr:
            return ast.parse(self.expression(value), mode="eval").body

        defaults = function.__kwdefaults__ or {}
        tree.args.defaults = list(map(parsed, function.__defaults__ or ()))
        tree.args.kw_defaults = [parsed(defaults[a.arg]) if a.arg in defaults else None for a in tree.args.kwonlyargs]
        for argument in ast.walk(tree.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        if isinstance(tree, ast.FunctionDef):
            tree.decorator_list, tree.returns = [], None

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


class _WithoutGlobals(ast.NodeTransformer):
    def visit_Global(self, node: ast.Global) -> ast.Nonlocal:
        return ast.Nonlocal(node.names)


def _methods(kind: type) -> Iterator[FunctionType]:
    for member in vars(kind).values():
        member = inspect.unwrap(getattr(member, "__func__", member))
        # Not those that a decorator such as `dataclass` adds.
        if isinstance(member, FunctionType) and member.__code__.co_qualname.startswith(f"{kind.__qualname__}."):
            yield member


def _syntax(value: Any, functions: list[FunctionType]) -> ast.AST:
    """Found through the code's own file and line, which also works for a notebook's cells."""
    try:
        if not functions:
            return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
        code = functions[0].__code__
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename, functions[0].__globals__)))))
    except (OSError, TypeError, SyntaxError):
        nodes = []
    if isinstance(value, type):
        classes = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name == value.__name__]
        found: list[Any] = [node for node in classes if node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)]
    else:
        found = [node for node in nodes if _is_source_of(node, code)]
    if len(found) != 1:
        raise NotStandalone(f"the source of {value.__name__} cannot be found")
    return found[0]


def _is_source_of(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.Lambda) or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    parameters = tuple(argument.arg for argument in (*node.args.posonlyargs, *node.args.args))
    return first == code.co_firstlineno and parameters == code.co_varnames[: code.co_argcount]


def _free_names(tree: ast.AST, closure: Iterable[str]) -> list[str]:
    """The names that the definition takes from outside. The compiler knows the scoping rules, so it is asked."""
    outer = ast.parse(f"def outer({', '.join(closure)}): pass")
    outer.body[0].body = [tree if isinstance(tree, ast.stmt) else ast.Expr(tree)]  # type: ignore[attr-defined, arg-type]
    tables, found = symtable.symtable(ast.unparse(outer), "<source>", "exec").get_children(), dict.fromkeys(closure)
    for table in tables:
        tables += table.get_children()
        found.update((symbol.get_name(), None) for symbol in table.get_symbols() if symbol.is_global())
    return list(found)
