"""Make a program of a printed graph of ATen ops. Only torch's tensor ops are called, and on tensors without data."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._dtype_abbrs import dtype_abbrs

from ..._graph.constant import Constant, Constants
from ..._graph.model import Function, Node, Origin
from ..._graph.program import Program, derive
from ..._graph.signature import Signature
from ..._graph.torch_tensors import dtype_name
from ..._graph.types import TensorType, dtype_named
from ..._guest.fx import PYTHON_OPS, resolve
from ..._support.errors import summarize
from ..archive import Damaged, Unsafe
from ..source import Partial, Source, Truncated, listed, quote
from ..text import fx
from . import helper
from .export import with_generated_tensors
from .expressions import size_of
from .format import AtenFormat
from .pt2 import checked_target
from .reader import Reader
from .tracing import quietly

_TYPE = re.compile(r"(\w+)\[([^\]]*)\](?:\[([^\]]*)\])?[\w:]*|Sym\((.*)\)")
_SYMBOL = re.compile(r"\bs\d+\b")
_DTYPES = {short: dtype for dtype, short in dtype_abbrs.items()}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
}
_NOT_ATEN = (
    "irrun reads printed graphs of ATen ops, and {} is none. Print the program of torch.export, "
    "or the graphs of TORCH_LOGS=aot_graphs."
)


def read(source: Source, start: int, args: Any) -> Program:
    """The graph at offset `start`. `args` say what the text does not: the types of inputs, and dynamic sizes."""
    return helper.call(_read, source, start, args)


def _read(source: Source, start: int, args: Any) -> Program:
    graph = fx.graph_at(source, start)
    builder = _Builder(source, fx.weights_in(source.text) & graph.inputs.keys())
    with quietly(), FakeTensorMode(shape_env=ShapeEnv()):
        try:
            module = builder.module(graph, builder.examples(graph, args))
        except (LookupError, TypeError, ValueError, RuntimeError, SyntaxError) as error:
            raise source.error(start, f"This graph is not as PyTorch prints one: {summarize(error)[:300]}") from error
    reader, nodes = Reader(module), list[Node]()
    placeholders = module.graph.find_nodes(op="placeholder")
    values = list(map(reader.value, placeholders))
    results = reader.results(reader.body(module, values, nodes, Origin()))
    given = {value: node.meta["val"] for value, node in zip(values, placeholders, strict=True)}
    inputs = tuple(value for value in given if value.name not in builder.weights)
    entry = Function(graph.name, inputs, tuple(nodes), results)
    missing = {
        value.name: Constant(value.type, None, value.name)
        for value in entry.captures
        if value.name in builder.weights - builder.spelled.keys() and isinstance(value.type, TensorType)
    }
    notes: list[str] = [*builder.notes]
    if missing:
        notes.append(f"The values of {listed(list(missing))} are missing from the text; a run makes up stand-ins.")
    if builder.sizes:
        sizes = listed([f"{name} = {size}" for name, size in builder.sizes.items()])
        notes.append(Partial(f"Its dynamic sizes are fixed at {sizes}."))
    known = {name: Constant.of(each) for name, each in builder.spelled.items()}
    constants = Constants(missing | known)
    program = Program(
        entry, {**constants, **reader.constants} if reader.constants else constants, AtenFormat(), notes=tuple(notes)
    )
    program = derive(program, signature=Signature(None, dict.fromkeys(missing, "parameter")))
    return with_generated_tensors(derive(program, args=[given[value] for value in inputs]))


class _Builder:
    def __init__(self, source: Source, weights: set[str]) -> None:
        self._source, self.weights = source, weights
        self.sizes: dict[str, int] = {}
        self.notes: list[str] = []
        self.spelled: dict[str, np.ndarray] = {}

    def examples(self, graph: fx.Graph, args: Any) -> dict[str, Any]:
        """A tensor without data, or a number, for each input."""
        names = [name for name in graph.inputs if name not in self.weights]
        given = dict(args) if isinstance(args, Mapping) else dict(zip(names, args or (), strict=False))
        found = self._scripted(graph) | {name: _like(each) for name, each in given.items() if name in names}
        for name, example in found.items():
            if declared := _TYPE.fullmatch(graph.inputs[name]):
                printed = [declared[4]] if declared[4] else (declared[2] or "").split(", ")
                sizes = getattr(example, "shape", [example])
                self.sizes |= {s: n for s, n in zip(printed, sizes, strict=False) if _SYMBOL.fullmatch(s)}
        for name, printed in graph.inputs.items():
            if name not in found or _TYPE.fullmatch(printed):
                found[name] = self._example(name, printed, graph.offset)
        return found

    def _scripted(self, graph: fx.Graph) -> dict[str, Any]:
        """The inputs as the `load_args` of a repro script makes them."""
        found = []
        for _, call in fx.calls_of(self._source, r"reader\.(?:tensor|symint|const)", graph.offset):
            is_tensor = ast.unparse(call.func) == "reader.tensor"
            numbers = [self._literal(each, graph.offset) for each in call.args[is_tensor:]]
            options = {each.arg: self._literal(each.value, graph.offset) for each in call.keywords}
            found.append(_empty(options.get("dtype", torch.float32), *numbers[:2]) if is_tensor else numbers[0])
        return dict(zip(graph.inputs, found, strict=False))

    def _example(self, name: str, printed: str, offset: int) -> Any:
        declared = _TYPE.fullmatch(printed)
        if not declared or not (declared[4] or declared[1] in _DTYPES):
            raise self._source.error(offset, f"The text does not give the type of {name}. Pass args, for every input.")
        for symbol in _SYMBOL.findall(printed):
            if symbol not in self.sizes:
                self.sizes[symbol] = self._size_for(symbol)
        try:
            if declared[4]:
                return size_of(declared[4], self.sizes)
            shape, strides = (size_of(f"[{each}]", self.sizes) if each else None for each in declared.groups()[1:3])
            return _empty(_DTYPES[declared[1]], shape or (), strides)
        except (ValueError, RuntimeError, TypeError) as error:
            raise self._source.error(offset, f"irrun cannot make an example of {name}: {quote(printed)}.") from error

    def _size_for(self, symbol: str) -> int:
        """Small, within its range, and unlike the others, so that no two axes are taken for each other."""
        bounds = re.search(rf"\b{symbol}: VR\[(\d+), (\d+)?", self._source.text)
        size = max(4 + len(self.sizes), int(bounds[1]) if bounds else 0)
        return min(size, int(bounds[2])) if bounds and bounds[2] else size

    def module(self, graph: fx.Graph, examples: Mapping[str, Any] | None = None) -> torch.fx.GraphModule:
        made, holder, scope = torch.fx.Graph(), torch.nn.Module(), dict[str, Any]()

        def take(name: str, example: Any) -> None:
            with made.inserting_before(next((each for each in made.nodes if each.op != "placeholder"), made._root)):
                scope[name] = made.placeholder(name)
            scope[name].name, scope[name].meta["val"] = name, example

        for name, printed in graph.inputs.items():
            take(name, examples[name] if examples else self._example(name, printed, graph.offset))
        for each in graph.body:
            path = ast.unparse(each.value)
            if not each.name:
                made.output(tuple(_flat(self._value(_unwrapped(each.value), scope, each.offset))))
                break
            if path in scope:  # An input that is named as a built-in gets a second name.
                scope[each.name] = scope[path]
            elif path.removeprefix("self.") in graph.inner:
                holder.add_module(each.name, self.module(graph.inner[path.removeprefix("self.")]))
                scope[each.name] = made.get_attr(each.name)
                scope[each.name].meta["val"] = getattr(holder, each.name)
            elif (
                examples is not None and not isinstance(each.value, ast.Call) and re.match(r"(getattr\()*self\b", path)
            ):
                self.weights.add(each.name)
                take(each.name, self._attribute(each, path))
            elif not path.startswith("self._guards_fn("):
                scope[each.name] = self._node(made, each, scope)
        else:
            self.notes.append(Truncated("The text ends before the graph does, so its unused values are its results."))
            unused = (each for each in made.nodes if each.op == "call_function" and not each.users)
            made.output(tuple(each for each in unused if isinstance(each.meta["val"], torch.Tensor)))
        return torch.fx.GraphModule(holder, made)

    def _attribute(self, statement: fx.Statement, path: str) -> Any:
        """A tensor of the module's, typed where it is read, or where a repro script registers it.

        The script spells out the values of a small one.
        """
        for _, call in fx.calls_of(self._source, r"self\.register_buffer"):
            match call.args:
                case [ast.Constant(str(name)), ast.Call() as made] if f"self.{name}" == path:
                    moved = getattr(made.func, "value", None)  # As by `.to("cuda")`.
                    made = moved if isinstance(moved, ast.Call) else made
                    first = self._literal(made.args[0], statement.offset)
                    options = {each.arg: self._literal(each.value, statement.offset) for each in made.keywords}
                    if ast.unparse(made.func) != "tensor":
                        return _empty(options["dtype"], options.get("size", first))
                    example = torch.tensor(first, dtype=options.get("dtype"))
                    self.spelled[statement.name] = np.array(first).astype(dtype_named(dtype_name(example.dtype)))
                    return example
        return self._example(statement.name, statement.type, statement.offset)

    def _node(self, graph: torch.fx.Graph, statement: fx.Statement, scope: Mapping[str, Any]) -> torch.fx.Node:
        offset, keywords = statement.offset, list[ast.keyword]()
        operands: Sequence[ast.expr]
        match statement.value:
            case ast.Call(function, operands, keywords):
                target = self._target(ast.unparse(function), offset)
            case ast.Subscript(owner, index):
                target, operands = operator.getitem, [owner, index]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                target, operands = getattr(operator, _OPERATORS[type(op)]), [left, right]
            case ast.UnaryOp(ast.USub(), operand):
                target, operands = operator.neg, [operand]
            case other:
                raise self._source.error(offset, _NOT_ATEN.format(quote(ast.unparse(other))))
        args = tuple(self._value(each, scope, offset) for each in operands)
        kwargs = {str(each.arg): self._value(each.value, scope, offset) for each in keywords}
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        if target is torch.ops.aten._assert_scalar.default:
            args = args[0], "A condition that the graph asserts does not hold."  # Inductor pastes it into C++.
        node = graph.create_node("call_function", target, args, kwargs, statement.name)
        examples, options = torch.fx.node.map_arg((args, kwargs), lambda each: each.meta["val"])
        if (
            target in PYTHON_OPS.values()
            and target is not operator.getitem
            and not all(map(_is_number, _flat(examples)))
        ):
            raise self._source.error(offset, _NOT_ATEN.format(quote(ast.unparse(statement.value))))
        try:
            node.meta.update(val=target(*examples, **options), stack_trace=statement.trace)
        except Exception as error:
            raise self._source.error(offset, f"PyTorch refuses these operands: {summarize(error)[:300]}") from error
        return node

    def _target(self, name: str, offset: int) -> Any:
        if (plain := name.removeprefix("_")) in PYTHON_OPS and plain not in ("operator.pow", "operator.lshift"):
            return PYTHON_OPS[plain]
        if not name.startswith("torch.ops."):
            raise self._source.error(offset, _NOT_ATEN.format(quote(name)))
        try:
            return resolve(checked_target(name).removeprefix("torch.ops."))
        except (Damaged, Unsafe) as error:
            raise self._source.error(offset, f"irrun does not read this graph: {error}.") from None

    def _value(self, tree: ast.expr, scope: Mapping[str, Any], offset: int) -> Any:
        match tree:
            case ast.Name(name) if name in scope:
                return scope[name]
            case ast.List(items):
                return [self._value(each, scope, offset) for each in items]
            case ast.Tuple(items):
                return tuple(self._value(each, scope, offset) for each in items)
            case ast.Constant(None | bool() | int() | float() | complex() | str() as given):
                return given
            case ast.Name("inf" | "nan" as name):
                return getattr(math, name)
            case ast.UnaryOp(ast.USub(), operand) if _is_number(given := self._literal(operand, offset)):
                return -given
            case ast.Call(ast.Name("device") | ast.Attribute(attr="device")):
                return torch.device("cpu")
            case ast.Attribute(ast.Name("torch"), name):
                if isinstance(given := vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
                    return given
        raise self._source.error(offset, f"{quote(ast.unparse(tree))} is neither a value of the graph nor a literal.")

    def _literal(self, tree: ast.expr, offset: int) -> Any:
        return self._value(tree, {}, offset)


def _unwrapped(result: ast.expr) -> ast.expr:
    """What `pytree.tree_unflatten` is given."""
    is_call = isinstance(result, ast.Call) and result.args and ast.unparse(result.func).endswith("tree_unflatten")
    return result.args[0] if is_call and isinstance(result, ast.Call) else result


def _flat(tree: Any) -> list[Any]:
    return [leaf for each in tree for leaf in _flat(each)] if isinstance(tree, tuple | list) else [tree]


def _is_number(given: Any) -> bool:
    return isinstance(given, int | float | complex | torch.SymInt | torch.SymFloat | torch.SymBool)


def _empty(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int] | None = None) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype) if strides is None else torch.empty_strided(shape, strides, dtype=dtype)


def _like(given: Any) -> Any:
    if isinstance(given, np.ndarray):
        return _empty(getattr(torch, given.dtype.name), given.shape)
    return _empty(given.dtype, given.shape, given.stride()) if isinstance(given, torch.Tensor) else given
