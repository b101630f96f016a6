"""The functions with which a worker runs and observes a model, as text for a script."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Container, Iterable
from typing import Any

from ..._guest import calls, dynamic_shapes, gradients, modules
from ..._runner.standalone import drop_docstrings
from .scopes import identifiers

_MODULES = (gradients, modules, dynamic_shapes, calls)


def quoted(names: Iterable[str], own: Container[str] = ()) -> tuple[list[str], list[str]]:
    """The imports and the definitions that these names need, but for those that the script has of its `own`."""
    statements, needed = _statements(), list(dict.fromkeys(names))
    for name in needed:
        used = identifiers(statements[name]) & statements.keys() if name in statements and name not in own else ()
        needed += [each for each in used if each not in needed]
    chosen = [each for name, each in statements.items() if name in needed and name not in own]
    imports = [each for each in chosen if isinstance(each, ast.Import | ast.ImportFrom)]
    return list(map(ast.unparse, imports)), [ast.unparse(each) for each in chosen if each not in imports]


@functools.cache
def _statements() -> dict[str, ast.stmt]:
    """Each top-level statement by the name that it defines, without docstrings and annotations."""
    found: dict[str, ast.stmt] = {}
    for module in _MODULES:
        tree: Any = ast.parse(inspect.getsource(module))
        drop_docstrings(tree)
        for statement in _WithoutAnnotations().visit(tree).body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                found[statement.name] = statement
            elif isinstance(statement, ast.Assign):
                found[ast.unparse(statement.targets[0])] = statement
            elif isinstance(statement, ast.Import):
                found.update((each.asname or each.name, ast.Import([each])) for each in statement.names)
            elif isinstance(statement, ast.ImportFrom) and not statement.level:
                for each in statement.names:
                    found[each.asname or each.name] = ast.ImportFrom(statement.module, [each], 0)
    return found


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if node.value is None:  # A dataclass's field.
            return ast.AnnAssign(node.target, ast.Name("object", ast.Load()), None, 1)
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)
