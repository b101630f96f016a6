"""A user's function or custom op as source text that needs nothing from where it was defined."""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import copy
import functools
import inspect
import linecache
import pathlib
import symtable
import sys
import textwrap
from collections.abc import Container, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy

from .._graph.program import Program, format_of, signature_of
from .._support.code import is_installed, op_path
from .._support.errors import IrrunError
from .sending import is_adapter

LONGEST_LITERAL = 20_000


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
    drop_docstrings(function)
    return ast.unparse(function)


def written_out(values: Iterable[Any]) -> tuple[str, list[str]]:
    """The text of a module that defines all that `values` need, also of irrun's own; and an expression for each."""
    writer = _Writer("irrun")
    expressions = list(map(writer.expression, values))
    statements = _WithoutAnnotations().visit(ast.parse("\n".join(writer.lines))).body
    aliases = [each for each in statements if isinstance(each, ast.Assign) and isinstance(each.value, ast.Attribute)]
    head = "\n".join([*sorted(writer.imports), *[""] * bool(aliases), *map(ast.unparse, aliases)])
    return "\n\n\n".join([head, *(ast.unparse(each) for each in statements if each not in aliases)]), expressions


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        for each in ast.walk(node):
            if isinstance(each, ast.arg):
                each.annotation = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value), node) if node.value else node


def drop_docstrings(tree: ast.AST) -> None:
    """Parsing has dropped the comments, and docstrings are no more for others to read."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            node.body = [each for each in node.body if not _is_docstring(each)] or [ast.Pass()]


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class _Writer:
    """What is of the module or package `copied` is written out even though that is installed."""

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
        return is_installed(module) and not f"{module.__name__}.".startswith(f"{self._copied}.")

    def _imported(self, module: ModuleType) -> str:
        if not self._is_library(module) or module.__name__.partition(".")[0] == "irrun":
            raise NotStandalone(f"it uses the module {module.__name__}")
        self.imports.add(f"import {module.__name__}")
        return module.__name__

    def _library_object(self, value: Any) -> str | None:
        torch = sys.modules.get("torch")
        if isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc" and value.size * 20 < LONGEST_LITERAL:
            items = self.expression(value.ravel().tolist())
            return f"{self._imported(numpy)}.array({items}, {value.dtype.name!r}).reshape({value.shape})"
        if torch and isinstance(value, torch.dtype):
            return f"{self._imported(torch)}.{str(value).removeprefix('torch.')}"
        if torch and isinstance(value, torch.Tensor) and value.numel() * 20 < LONGEST_LITERAL:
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
        functions = [value] if isinstance(value, FunctionType) else list(_methods(value))
        tree = syntax_of(value) if isinstance(value, FunctionType) else _class_syntax(value, functions)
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
        scope.update({new: scope[old] for new, old in _rename_shadowed(tree, scope).items()} | closure)
        for used in _free_names(tree, closure):
            if used in scope and used != "__name__":
                self._bind(used, scope[used])
        text = ast.unparse(_WithoutGlobals().visit(tree))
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
            if getattr(function, "_dynamo_marked_constant", False):  # That decorator only marks the function.
                mark = f"{self._imported(sys.modules['torch'])}.compiler.assume_constant_result"
                tree.decorator_list = [ast.parse(mark, mode="eval").body]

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
        if len(expression) > LONGEST_LITERAL:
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


def syntax_of(function: FunctionType) -> Any:
    """A tree of its own for a function's `def` or lambda, or None."""
    code = function.__code__
    found = [node for node in _nodes_in_file(function) if _is_source_of(node, code)]
    if len(found) > 1:  # Lambdas on one line.
        spans = [each for each in code.co_positions() if None not in each and each[2:] != (0, 0)]
        found = [node for node in found if any(_starts_in(node.body, line, column) for line, _, column, _ in spans)][:1]
    return copy.deepcopy(found[0]) if found else None


def _starts_in(node: Any, line: Any, column: Any) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) < (node.end_lineno, node.end_col_offset)


def _class_syntax(kind: type, methods: list[FunctionType]) -> Any:
    if not methods:
        with contextlib.suppress(OSError, TypeError, SyntaxError):
            return ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
        return None
    line = methods[0].__code__.co_firstlineno
    classes = (node for node in _nodes_in_file(methods[0]) if isinstance(node, ast.ClassDef))
    found = [node for node in classes if node.name == kind.__name__ and node.lineno <= line <= (node.end_lineno or 0)]
    return copy.deepcopy(found[0]) if len(found) == 1 else None


def _nodes_in_file(function: FunctionType) -> list[Any]:
    """The definitions in the code's own file, which may be a notebook's cell."""
    return _definitions_in("".join(linecache.getlines(function.__code__.co_filename, function.__globals__)))


@functools.lru_cache(maxsize=32)
def _definitions_in(text: str) -> list[Any]:
    try:
        return [
            node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef)
        ]
    except SyntaxError:
        return []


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


def quote_annotations(tree: ast.AST) -> None:
    """As `from __future__ import annotations` does, which a function cannot say for itself."""
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if (annotation := getattr(node, field, None)) and not isinstance(annotation, ast.Constant):
                setattr(node, field, ast.Constant(ast.unparse(annotation)))


def _rename_shadowed(tree: ast.AST, outer: Container[str]) -> dict[str, str]:
    """Where a class body says `size = size`, Python reads a global, and in a factory there are none.

    Such reads get a name of their own. Gives the old name for each new one.
    """
    renamed = {}
    for body in (node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        local = {name for statement in body for name in _bound_by(statement)}
        unset = {name for name in local if name in outer}
        for statement in body:
            for node in in_same_scope(statement):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in unset:
                    renamed[f"global_{node.id}"], node.id = node.id, f"global_{node.id}"
            if not isinstance(statement, ast.AnnAssign) or statement.value:
                unset -= set(_bound_by(statement))
    return renamed


def _bound_by(statement: ast.AST) -> Iterator[str]:
    for node in in_same_scope(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def in_same_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.FunctionDef | ast.Lambda | ast.ClassDef):
        inner = node.body if isinstance(node.body, list) else [node.body]
        children = [child for child in children if child not in inner]
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        children = [node.generators[0].iter]
    for child in children:
        yield from in_same_scope(child)


def definitions(program: Program) -> list[str]:
    """Source that registers each of the program's custom ops, with its kernel for the program's device."""
    if not format_of(program).is_module:
        return []
    from .._formats.aten.custom_ops import BUILT_IN

    ops = {tuple(node.op.split(".")[:2]) for node in program.entry.walk() if node.op.split(".")[0] not in BUILT_IN}
    place = signature_of(program).device.partition(":")[0]
    return [
        text for text in dict.fromkeys(_definition(namespace, name, place) for namespace, name in sorted(ops)) if text
    ]


def _definition(namespace: str, name: str, place: str) -> str:
    from .._formats.aten import custom_ops

    qualified = f"{namespace}::{name}"
    defined, home = custom_ops.definition_of(qualified), custom_ops.home_of(qualified)
    if home and is_installed(home):
        return f"import {home.__name__}"
    if defined is None:
        return ""  # Torch's own C++ may define it. If not, the worker says that it has no such op.
    functions = {"implementation": defined._init_fn, "fake": defined._abstract_fn}
    keywords = f"mutates_args={custom_ops.written_arguments(defined)!r}, schema={defined._schema!r}"
    lines = [f"{name}_op = torch.library.custom_op({qualified!r}, implementation, {keywords})"]
    if (kernel := custom_ops.kernels_of(defined).get(place, defined._init_fn)) is not defined._init_fn:
        functions["kernel"] = kernel
        lines.append(f"{name}_op.register_kernel({place!r}, kernel)")
    if defined._abstract_fn:
        lines.append(f"{name}_op.register_fake(fake)")
    if defined._backward_fn:
        functions |= {"gradient": defined._backward_fn, "setup_context": defined._setup_context_fn}
        lines.append(f"{name}_op.register_autograd(gradient, setup_context=setup_context)")
    try:
        source = factory(f"{name}_functions", list(functions.values()))
    except NotStandalone as error:
        raise IrrunError(f"The custom op {qualified} cannot be sent to a worker process: {error}.") from None
    return "\n".join([source, "", "", f"{', '.join(functions)} = {name}_functions()", *lines])
