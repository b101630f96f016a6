"""Transcribe an fx graph of ATen ops into a `Function`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Node, Operand, Origin, Region, Token, Value
from ..._graph.torch_tensors import Bridge, dtype_name
from ..._graph.types import Dim, OpaqueType, ScalarType, TensorType, Type, type_of
from ..._guest.fx import PYTHON_OPS
from ..._support.errors import IrrunError
from . import schema
from .origins import origin_of

_PYTHON_NAMES = {target: name for name, target in PYTHON_OPS.items()}
_SCALARS = ((torch.SymBool | bool, "bool"), (torch.SymInt | int, "int"), (torch.SymFloat | float, "float"))

# The enabled autocast block that a node is in: one that stays a block, or one that is read as the casts that it made.
Autocast = Literal["block", "casts", None]

_ELIGIBLE = ("float16", "bfloat16", "float32")

NONE = OpaqueType("None")


class Reader:
    """Reads one program. `getitem` nodes become the results of the op that they unpack."""

    def __init__(self, module: torch.fx.GraphModule, bridge: Bridge | None = None) -> None:
        self.constants: dict[str, Any] = {}
        self._bridge = bridge or Bridge()
        self._taken: set[str] = set()
        # Names in a region give way to those of the outermost graph, which are the ones that users see printed.
        self._outermost = module.graph
        self._reserved = {node.name for node in module.graph.nodes if not _is_transparent(node)}

    def value(self, node: torch.fx.Node) -> Value:
        return Value(self._name(node), declared_type(node.meta.get("val")))

    def constant(self, name: str, content: Any) -> Value:
        content = self._bridge.to_numpy(content)
        value = Value(self._fresh(name, name not in self._taken), type_of(content))
        self.constants[value.name] = content
        return value

    def body(
        self,
        module: torch.fx.GraphModule,
        inputs: Sequence[Any],
        nodes: list[Node],
        outer: Origin,
        autocast: Autocast = None,
    ) -> Any:
        """Append the graph's nodes to `nodes` and return its result, in which values stand for fx nodes."""
        scope: dict[torch.fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), scope.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                found = functools.reduce(getattr, node.target.split("."), module)
                scope[node] = self.constant(node.name, found) if isinstance(found, torch.Tensor) else found
            elif node.target is operator.getitem and isinstance(args[0], tuple | list):
                scope[node] = args[0][args[1]]
            elif _is_transparent(node) and not (autocast == "block" and _is_cpu_autocast(node)):
                start = next(i for i, arg in enumerate(args) if isinstance(arg, torch.fx.GraphModule))
                scope[node] = self.body(
                    args[start], args[start + 1 :], nodes, origin_of(node, outer), _inside(node, autocast)
                )
            elif node.op == "call_function":
                made = self._node(node, args, kwargs, origin_of(node, outer), autocast)
                nodes += self._with_casts(made, node) if autocast == "casts" else [made]
                scope[node] = made.outputs if schema.is_packed(made) else next(iter(made.outputs), None)
            elif node.op != "placeholder":
                raise IrrunError(
                    f"Node {node.name} is a {node.op} of {node.target}, not an op. Export the module again."
                )
        raise IrrunError("The fx graph has no output node.")

    def results(self, result: Any) -> tuple[Value, ...]:
        """A graph's result as flat values. Literal numbers become constants; None and strings are no outputs."""
        leaves = result if isinstance(result, tuple | list) else [result]
        return tuple(
            leaf if isinstance(leaf, Value) else self.constant("literal", leaf)
            for leaf in leaves
            if isinstance(leaf, Value | int | float)
        )

    def _node(
        self, node: torch.fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any], origin: Origin, autocast: Autocast
    ) -> Node:
        target, name = node.target, self._name(node)
        inputs: list[Value] = []
        regions: list[Function] = []

        def attribute(arg: Any) -> Any:
            if isinstance(arg, torch.Tensor):
                arg = self.constant(f"{name}_constant", arg)
            if isinstance(arg, Value):
                inputs.append(arg)
                return Operand(len(inputs) - 1)
            if isinstance(arg, torch.fx.GraphModule):
                regions.append(self._region(arg, f"{name}_region{len(regions)}", origin, _inside(node, autocast)))
                return Region(len(regions) - 1)
            return tuple(map(attribute, arg)) if isinstance(arg, tuple | list) else literal(arg, node.name, target)

        is_overload = isinstance(target, torch._ops.OpOverload)
        given = (
            dict(zip((a.name for a in target._schema.arguments), args, strict=False)) if is_overload else {"args": args}
        )
        attrs = {key: attribute(arg) for key, arg in {**given, **kwargs}.items()}
        if regions and regions[0].nodes and not origin.file:
            origin = regions[0].nodes[0].origin
        made = Node(
            _op_name(target), name, tuple(inputs), self._outputs(node, name), attrs, tuple(regions), origin=origin
        )
        return with_effects(made, target, _observed_aliases(made, node)) if is_overload else _with_region_effects(made)

    def _with_casts(self, made: Node, node: torch.fx.Node) -> list[Node]:
        inputs, nodes = list(made.inputs), []
        for index, declared in _autocast_types(made, node.target).items():
            source = inputs[index]
            cast = inputs[index] = Value(self._fresh(f"{source.name}_{declared.dtype}"), declared)
            attrs = {"self": Operand(0), "dtype": Token("dtype", declared.dtype)}
            nodes.append(Node("aten._to_copy.default", cast.name, (source,), (cast,), attrs, origin=made.origin))
        return [*nodes, replace(made, inputs=tuple(inputs))]

    def _region(self, module: torch.fx.GraphModule, name: str, origin: Origin, autocast: Autocast) -> Function:
        inputs = tuple(map(self.value, module.graph.find_nodes(op="placeholder")))
        nodes: list[Node] = []
        outputs = self.results(self.body(module, inputs, nodes, origin, autocast))
        return Function(self._fresh(name), inputs, tuple(nodes), outputs)

    def _outputs(self, node: torch.fx.Node, name: str) -> tuple[Value, ...]:
        example = node.meta.get("val")
        picks = {user.args[1]: user for user in node.users if user.target is operator.getitem}
        if example is None and picks:
            example = [picks[i].meta.get("val") if i in picks else None for i in range(max(picks) + 1)]
        if isinstance(example, tuple | list):
            return tuple(
                Value(self._name(picks[i]) if i in picks else self._fresh(f"{name}_{i}"), declared_type(item))
                for i, item in enumerate(example)
            )
        declares_none = isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns
        return () if declares_none else (Value(name, declared_type(example)),)

    def _name(self, node: torch.fx.Node) -> str:
        return self._fresh(node.name, node.graph is self._outermost)

    def _fresh(self, name: str, outermost: bool = False) -> str:
        found, count = name, 0
        while found in self._taken or (found in self._reserved and not (outermost and not count)):
            count += 1
            found = f"{name}_{count}"
        self._taken.add(found)
        return found


def declared_type(example: Any) -> Type:
    """The type of the fake tensor or symbolic number that export left on a node."""
    if isinstance(example, torch.Tensor):
        return TensorType(dtype_name(example.dtype), tuple(map(_size, example.shape)), _layout(example))
    for kinds, name in _SCALARS:
        if isinstance(example, kinds):
            return ScalarType(name)
    return NONE if example is None else OpaqueType(type(example).__name__)


def _size(size: Any) -> int | Dim:
    if isinstance(size, int):
        return size
    expression = size.node.expr
    if expression.is_number:
        return int(expression)
    bounds = size.node.shape_env.bound_sympy(expression)
    lower = int(bounds.lower) if bounds.lower.is_Integer else 0
    # Export reasons as if no dimension were 0 or 1, but its programs take both.
    return Dim(
        str(expression), lower if lower > 2 else 0, int(bounds.upper) if bounds.upper.is_Integer else None, hint(size)
    )


def hint(size: Any) -> int | None:
    return size if isinstance(size, int) else size.node.hint


def _layout(example: torch.Tensor) -> tuple[int, ...] | None:
    """The order of the axes in memory, or None where the tensor has gaps or overlaps."""
    if example.layout != torch.strided:
        return None
    sizes, strides = [hint(size) for size in example.shape], [hint(stride) for stride in example.stride()]
    if None in sizes or None in strides:
        return _symbolic_layout(example)
    if 0 in sizes:
        return tuple(range(example.dim()))
    order = sorted(range(example.dim()), key=lambda axis: (-strides[axis], sizes[axis] == 1))  # type: ignore[operator]
    expected = 1
    for axis in reversed(order):
        if sizes[axis] != 1 and strides[axis] != expected:
            return None
        expected *= sizes[axis]  # type: ignore[operator]
    return tuple(order)


def _symbolic_layout(example: torch.Tensor) -> tuple[int, ...]:
    """For sizes that depend on data, and so have no hint: each stride must be the product of the sizes inside it."""

    def expression(size: Any) -> Any:
        if isinstance(size, int):
            return size
        # Strides are written with `Max(1, size)`, in case the size is zero.
        return size.node.expr.replace(lambda e: type(e).__name__ == "Max" and e.args[:-1] == (1,), lambda e: e.args[-1])

    sizes, strides = list(map(expression, example.shape)), list(map(expression, example.stride()))
    rest, order, expected = list(range(example.dim())), [], 1
    while found := [axis for axis in rest if sizes[axis] != 1 and strides[axis] == expected]:
        rest.remove(found[-1])
        order.append(found[-1])
        expected *= sizes[found[-1]]
    return (*rest, *reversed(order)) if all(sizes[axis] == 1 for axis in rest) else tuple(range(example.dim()))


def literal(arg: Any, name: str, target: Any) -> Any:
    """An argument that is no tensor, as an attribute of the node `name`."""
    if isinstance(arg, torch.device):
        return Token("device", "cpu")  # Weights are read onto the host, so the whole program lives there.
    for kind in ("dtype", "layout", "memory_format"):
        if isinstance(arg, getattr(torch, kind)):
            return Token(kind, str(arg).removeprefix("torch."))
    if arg is None or isinstance(arg, bool | str):
        return arg
    number: Any
    for number in (int, float, complex):
        if isinstance(arg, number):
            return number(arg)
    raise IrrunError(f"Node {name} ({target}) takes a {type(arg).__name__}, which irrun cannot represent.")


def _op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return _PYTHON_NAMES.get(target) or f"python.{getattr(target, '__module__', '')}.{getattr(target, '__name__', '')}"


def _is_autocast(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and _op_name(node.target) == "higher_order.wrap_with_autocast"


def _is_cpu_autocast(node: torch.fx.Node) -> bool:
    """Whether the block does on the CPU what it did at export: it names the CPU, and its tensors were there."""
    if not _is_autocast(node) or node.args[0] != "cpu":
        return False
    examples = (each.meta.get("val") for each in node.all_input_nodes)
    return all(each.device.type == "cpu" for each in examples if isinstance(each, torch.Tensor))


def _inside(node: torch.fx.Node, outer: Autocast) -> Autocast:
    if _is_cpu_autocast(node):
        return "block" if node.args[2] or outer == "block" else outer
    if _is_autocast(node) and outer != "block":
        return "casts" if node.args[2] else outer if node.args[0] == "cpu" else None
    return outer


def _is_transparent(node: torch.fx.Node) -> bool:
    """A block whose ops are read in its place: `no_grad`, or an autocast that is disabled or not the CPU's."""
    if _is_autocast(node):
        return not (node.args[2] and _is_cpu_autocast(node))
    return node.op == "call_function" and _op_name(node.target) == "higher_order.wrap_with_set_grad_enabled"


def with_effects(made: Node, target: Any, observed: Sequence[tuple[int, int]]) -> Node:
    """The node with its writes, aliases and randomness: those that its schema declares, and the `observed` aliases."""

    def operands(names: Sequence[str]) -> list[int]:
        found = (index for name in names for index in schema.operands_in(made.attrs.get(name)))
        return [index for index in found if isinstance(made.inputs[index].type, TensorType)]

    aliases = [
        (result, operand)
        for result, value in enumerate(made.outputs)
        for operand in operands(schema.aliased_arguments(target, result))
        if isinstance(value.type, TensorType) and not _converts(made, value, made.inputs[operand])
    ]
    writes = tuple(operands(schema.written_arguments(target, made.attrs)))
    aliases = list(dict.fromkeys([*aliases, *observed]))
    return replace(made, writes=writes, aliases=tuple(aliases), unstable=schema.instability(target, made.attrs))


def _converts(node: Node, result: Value, operand: Value) -> bool:
    return node.op.startswith("aten.to.") and getattr(result.type, "dtype", None) != getattr(
        operand.type, "dtype", None
    )


def _observed_aliases(made: Node, node: torch.fx.Node) -> list[tuple[int, int]]:
    """Composite ops such as `type_as` and `einsum` can return views without their schemas saying so."""

    def address(example: Any) -> int | None:
        is_dense = isinstance(example, torch.Tensor) and example.layout == torch.strided
        return example.untyped_storage()._cdata if is_dense else None

    operands: list[torch.fx.Node] = []
    torch.fx.node.map_arg((node.args, node.kwargs), operands.append)
    if len(operands) != len(made.inputs):
        return []
    example = node.meta.get("val")
    results = map(address, example if isinstance(example, tuple | list) else [example])
    sources = [address(operand.meta.get("val")) for operand in operands]
    return [(i, sources.index(found)) for i, found in enumerate(results) if found is not None and found in sources]


def _with_region_effects(node: Node) -> Node:
    """A region takes the op's last operands, so what it does to its inputs the op does to those."""
    writes: set[int] = set()
    aliases: set[tuple[int, int]] = set()
    for region in node.regions:
        dependencies = Dependencies(region)
        for value, operand in zip(reversed(region.inputs), reversed(range(len(node.inputs))), strict=False):
            if value.name in dependencies.writers:
                writes.add(operand)
            if node.op == "higher_order.wrap_with_autocast":
                results = enumerate(region.outputs[: len(node.outputs)])
                aliases.update((i, operand) for i, result in results if dependencies.base(result.name) == value.name)
    inner = {each.unstable for region in node.regions for each in region.nodes}
    unstable: Any = next((kind for kind in ("random", "uninitialised") if kind in inner), None)
    role: Any = "wrapper" if node.op == "higher_order.wrap_with_autocast" else "op"
    return replace(node, writes=tuple(sorted(writes)), aliases=tuple(sorted(aliases)), unstable=unstable, role=role)


def _autocast_types(node: Node, target: Any) -> dict[int, TensorType]:
    """The type that each operand is cast to, by position, for a node inside an enabled autocast block.

    That is worked out from the dtype that export declares for the result. Programs are moved to the CPU, whose autocast
    has other rules than CUDA's and ignores a block that names another device.
    """
    if not isinstance(target, torch._ops.OpOverload) or node.writes or node.aliases or node.attrs.get("dtype"):
        return {}
    results, operands = list(_floats(node.outputs).values()), _floats(node.inputs)
    if not results or not operands:
        return {}
    dtype = results[0].dtype
    if not _has_kernel(target, "AutocastCUDA"):
        # An op with no rule may be made of ops that have one. Then its result is not of the type that promotion gives.
        ranked = {each.dtype for each in operands.values() if each.shape} or {each.dtype for each in operands.values()}
        promoted = "float32" if len(ranked) > 1 else ranked.pop()
        if dtype == promoted or not _has_kernel(target, "CompositeImplicitAutograd"):
            return {}
    return {index: replace(each, dtype=dtype) for index, each in operands.items() if each.dtype != dtype}


def _floats(values: tuple[Value, ...]) -> dict[int, TensorType]:
    types = enumerate(value.type for value in values)
    return {index: each for index, each in types if isinstance(each, TensorType) and each.dtype in _ELIGIBLE}


def _has_kernel(target: Any, key: str) -> bool:
    name = target.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
