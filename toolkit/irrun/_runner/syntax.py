"""Find the source of a live function or class, and what that source takes from around it."""

from __future__ import annotations

import ast
import inspect
import linecache
import symtable
import textwrap
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any


class WithoutGlobals(ast.NodeTransformer):
    def visit_Global(self, node: ast.Global) -> ast.Nonlocal:
        return ast.Nonlocal(node.names)


def methods(kind: type) -> Iterator[FunctionType]:
    for member in vars(kind).values():
        member = inspect.unwrap(getattr(member, "__func__", member))
        # Not those that a decorator such as `dataclass` adds.
        if isinstance(member, FunctionType) and member.__code__.co_qualname.startswith(f"{kind.__qualname__}."):
            yield member


def syntax_of(value: Any, functions: list[FunctionType]) -> ast.AST | None:
    """Found through the code's own file and line, which also works for a notebook's cells."""
    try:
        if not functions:
            return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
        code = functions[0].__code__
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename, functions[0].__globals__)))))
    except (OSError, TypeError, SyntaxError):
        return None
    if isinstance(value, type):
        classes = [node for node in nodes if isinstance(node, ast.ClassDef) and node.name == value.__name__]
        found: list[Any] = [node for node in classes if node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)]
    else:
        found = [node for node in nodes if _is_source_of(node, code)]
    return found[0] if len(found) == 1 else None


def _is_source_of(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.Lambda) or getattr(node, "name", "<lambda>") != code.co_name:
        return False
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    parameters = tuple(argument.arg for argument in (*node.args.posonlyargs, *node.args.args))
    return first == code.co_firstlineno and parameters == code.co_varnames[: code.co_argcount]


def free_names(tree: ast.AST, closure: Iterable[str]) -> list[str]:
    """The names that the definition takes from outside. The compiler knows the scoping rules, so it is asked."""
    outer = ast.parse(f"def outer({', '.join(closure)}): pass")
    outer.body[0].body = [tree if isinstance(tree, ast.stmt) else ast.Expr(tree)]  # type: ignore[attr-defined, arg-type]
    tables, found = symtable.symtable(ast.unparse(outer), "<source>", "exec").get_children(), dict.fromkeys(closure)
    for table in tables:
        tables += table.get_children()
        found.update((symbol.get_name(), None) for symbol in table.get_symbols() if symbol.is_global())
    return list(found)


def quote_annotations(tree: ast.AST) -> None:
    """As `from __future__ import annotations` does, which a function cannot say for itself."""
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if annotation := getattr(node, field, None):
                setattr(node, field, ast.Constant(ast.unparse(annotation)))


def rename_shadowed(tree: ast.AST, outer: Container[str]) -> dict[str, str]:
    """Where a class body says `size = size`, Python reads a global, and in a factory there are none.

    Such reads get a name of their own. Gives the old name for each new one.
    """
    renamed = {}
    for body in (node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        local = {name for statement in body for name in _bound_by(statement)}
        unset = {name for name in local if name in outer}
        for statement in body:
            for node in _in_same_scope(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in unset:
                    renamed[f"global_{node.id}"], node.id = node.id, f"global_{node.id}"
            if not isinstance(statement, ast.AnnAssign) or statement.value:
                unset -= set(_bound_by(statement))
    return renamed


def _bound_by(statement: ast.AST) -> Iterator[str]:
    for node in _in_same_scope(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _in_same_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
        inner = node.body if isinstance(node.body, list) else [node.body]
        children = [child for child in children if child not in inner]
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        children = [node.generators[0].iter]
    for child in children:
        yield from _in_same_scope(child)
