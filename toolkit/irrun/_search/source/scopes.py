"""Rewriting a function's syntax so that it can stand elsewhere: the names that it takes from outside, and `super()`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._runner.standalone import in_same_scope

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# Takes an outer name and the attributes that are read from it. Gives a name, and how many attributes that stands for.
Resolve = Callable[[str, Sequence[str]], tuple[str, int]]


def rename_outer(function: ast.FunctionDef, resolve: Resolve) -> None:
    """Replace each name that a function takes from outside."""
    _Renamer(resolve).visit(function)


def identifiers(tree: ast.AST) -> set[str]:
    """The names of all variables in it, local or not."""
    return {node.id if isinstance(node, ast.Name) else node.arg for node in ast.walk(tree) if _is_variable(node)}  # type: ignore[attr-defined]


def outer_names(source: str) -> set[str]:
    """The names that some lines take from outside."""
    found: set[str] = set()

    def note(name: str, _: Sequence[str]) -> tuple[str, int]:
        found.add(name)
        return name, 0

    _Renamer(note).visit(ast.parse(source))
    return found


def assigned_in(source: str) -> set[str]:
    """The names that some lines bind in their own scope."""
    return {name for node in in_same_scope(ast.parse(source)) for name in _bound(node)}


def assigned_outer(tree: ast.AST) -> set[str]:
    return {name for node in ast.walk(tree) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}


def take_from_class(function: ast.FunctionDef, owner: str) -> None:
    """Spell out what a method gets from lying in the class `owner`: the arguments of `super`, and private names."""
    first = [ast.Name(each.arg, ast.Load()) for each in (*function.args.posonlyargs, *function.args.args)][:1]
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            node.args = [ast.Name("__class__", ast.Load()), *first]
        elif isinstance(node, ast.Attribute) and node.attr.startswith("__") and not node.attr.endswith("__"):
            node.attr = f"_{owner.lstrip('_')}{node.attr}"


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.arg)


class _Renamer(ast.NodeTransformer):
    def __init__(self, resolve: Resolve) -> None:
        self._resolve = resolve
        self._scopes: list[tuple[Any, set[str], set[str]]] = []  # Each with its local and its global names.

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Attribute | ast.Name):
            return self._reference(node)
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [self._resolve(name, ())[0] if self._is_outer(name) else name for name in node.names]
            return node
        if isinstance(node, _COMPREHENSIONS):
            first = node.generators[0]
            outer, first.iter = self.visit(first.iter), ast.Constant(None)
            self._scopes.append((node, {name for each in node.generators for name in identifiers(each.target)}, set()))
            self.generic_visit(node)
            self._scopes.pop()
            first.iter = outer
            return node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
            return self.generic_visit(node)
        body, node.body = node.body, []
        self.generic_visit(node)  # Defaults, decorators and bases belong to the scope around it.
        self._scopes.append((node, *_declared(node, body if isinstance(body, list) else [body])))
        node.body = [self.visit(each) for each in body] if isinstance(body, list) else self.visit(body)
        self._scopes.pop()
        return node

    def _reference(self, node: Any) -> Any:
        chain = [node]
        while isinstance(chain[0], ast.Attribute):
            chain.insert(0, chain[0].value)
        if not isinstance(chain[0], ast.Name):
            chain[1].value = self.visit(chain[0])
            return node
        if not self._is_outer(chain[0].id):
            return node
        read = [each.attr for each in chain[1:] if isinstance(each.ctx, ast.Load)]
        name, taken = self._resolve(chain[0].id, read)
        replacement = ast.Name(name, chain[taken].ctx)
        if taken == len(chain) - 1:
            return replacement
        chain[taken + 1].value = replacement
        return node

    def _is_outer(self, name: str) -> bool:
        for depth, (node, local, declared_global) in enumerate(reversed(self._scopes)):
            if name in declared_global:
                return True
            if name in local and not (depth and isinstance(node, ast.ClassDef)):
                return False
        return True


def _declared(node: Any, body: list[Any]) -> tuple[set[str], set[str]]:
    """The names that are local to a scope, and those that it declares global."""
    nodes = [each for statement in body for each in in_same_scope(statement)]
    local = {name for each in nodes for name in _bound(each)}
    if not isinstance(node, ast.ClassDef):
        arguments = node.args
        every = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg)
        local |= {each.arg for each in every if each}
    outer = {name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
    return local - outer, {name for each in nodes if isinstance(each, ast.Global) for name in each.names}


def _bound(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, _COMPREHENSIONS):
        yield from (each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr))
    elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
        yield name  # A definition, an exception or a pattern.
