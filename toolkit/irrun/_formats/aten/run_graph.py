"""Build a graph from the ops that an eager run dispatches, without keeping their results alive.

A tensor is known by its storage and its place in it, not by its Python object: autograd, `.data` and `torch.func` all
make new objects for the same tensor without dispatching anything.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Node, Operand, Origin, Value
from ..._graph.signature import Role
from ..._graph.torch_tensors import Bridge
from ..._support.errors import IrrunError
from .reader import declared_type, literal, with_effects
from .storages import address_of, is_wrapper

_aten = torch.ops.aten


class _Window(NamedTuple):
    """How a tensor lies in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conj: bool
    is_neg: bool

    @classmethod
    def of(cls, tensor: torch.Tensor) -> _Window:
        offset = int(tensor.storage_offset())
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), offset, tensor.is_conj(), tensor.is_neg())


@dataclass
class _Storage:
    """The values that live in one storage. `bridge` holds its contents, if it is a constant's."""

    reference: StorageWeakRef  # It keeps another storage from taking the address.
    is_outer: bool  # It was there before the run.
    bridge: Bridge | None = None
    by_tensor: dict[tuple[int, _Window], Value] = field(default_factory=dict)
    by_window: dict[_Window, Value] = field(default_factory=dict)


class Operands(NamedTuple):
    """The arguments of one call as a node has them, and the tensor that each of its inputs stands for."""

    inputs: tuple[Value, ...]
    attrs: dict[str, Any]
    tensors: list[torch.Tensor]


class RunGraph:
    """The nodes, inputs and constants so far. `weights` has the role of each constant that is a module's."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.constants: dict[str, Any] = {}
        self.weights: dict[str, Role] = {}
        self._storages: dict[int, _Storage] = {}
        self._labels: dict[tuple[int, _Window], tuple[str, Role, torch.Tensor]] = {}
        self._counts: dict[str, int] = {}
        self._made: set[str] = set()  # The constants that the run made itself.

    def fresh(self, name: str) -> str:
        """A name that is `name` or like it, and is given only once."""
        base = found = identifier(name)
        while found in self._counts:
            self._counts[base] += 1
            found = f"{base}_{self._counts[base]}"
        self._counts[found] = 0
        return found

    def label(self, tensor: torch.Tensor, name: str, role: Role) -> None:
        """Say what to call a tensor, should it become a constant."""
        if is_dense(tensor):
            self._labels.setdefault((address_of(tensor), _Window.of(tensor)), (name, role, tensor))

    def reserve(self, names: Iterable[str]) -> None:
        self._counts.update(dict.fromkeys(names, 0))

    def add_input(self, value: Value, tensor: torch.Tensor) -> None:
        self.inputs.append(value)
        self._storage(tensor, is_outer=True)
        self.bind(tensor, value)

    def add_constant(self, name: str, given: Any, content: Any, role: Role) -> None:
        """A constant under a reserved name, whose `content` the run will not change."""
        self.constants[name] = content
        if role != "constant":
            self.weights[name] = role
        if isinstance(given, torch.Tensor):
            self.bind(given, Value(name, declared_type(given)))

    def add_made(self, name: str, tensor: torch.Tensor) -> None:
        """Take a tensor that the run made, from Python's data or at random, as a constant."""
        self._made.add(self._constant(name, tensor, Bridge(copy=True)).name)

    def is_outer(self, tensor: torch.Tensor) -> bool:
        return self._storage(tensor, is_outer=True).is_outer

    def bind(self, tensor: torch.Tensor, value: Value) -> None:
        memory, window = self._storage(tensor, is_outer=False), _Window.of(tensor)
        memory.by_tensor[tensor._cdata, window] = memory.by_window[window] = value

    def value_of(self, tensor: torch.Tensor, origin: Origin) -> Value:
        """The value that a tensor stands for. One that is new becomes a constant, with what it holds now."""
        memory, window = self._storage(tensor, is_outer=True), _Window.of(tensor)
        if value := memory.by_tensor.get((tensor._cdata, window)) or memory.by_window.get(window):
            return value
        if memory.by_window and memory.bridge is None:
            return self._view(tensor, memory, window, origin)
        memory.bridge = memory.bridge or Bridge(copy=True)
        name, role, _ = self._labels.get((address_of(tensor), window), ("constant", "constant", None))
        value = self._constant(name, tensor, memory.bridge)
        if role != "constant":
            self.weights[value.name] = role
        return value

    def operands(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], origin: Origin) -> Operands:
        """Call this before the op, which may change its operands."""
        tensors: list[torch.Tensor] = []
        given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False))
        attrs = {key: _attribute(arg, op, tensors) for key, arg in {**given, **kwargs}.items()}
        return Operands(tuple(self.value_of(tensor, origin) for tensor in tensors), attrs, tensors)

    def add(self, op: Any, operands: Operands, results: Sequence[Any], origin: Origin) -> Node:
        """Append a call of `op`. A result that is None, or that its `output_mask` leaves out, keeps its place."""
        name = self.fresh(op._opname)
        mask = operands.attrs.get("output_mask", ())
        results = [None if index < len(mask) and not mask[index] else each for index, each in enumerate(results)]
        names = [name] if len(results) == 1 else [self.fresh(f"{name}_{index}") for index in range(len(results))]
        outputs = tuple(Value(*pair) for pair in zip(names, map(declared_type, results), strict=True))
        addresses = list(map(address_of, operands.tensors))
        aliases = []
        for index, result in enumerate(results):
            if isinstance(result, torch.Tensor):
                self.bind(result, outputs[index])
                if address_of(result) in addresses:
                    aliases.append((index, addresses.index(address_of(result))))
        node = with_effects(Node(str(op), name, operands.inputs, outputs, operands.attrs, origin=origin), op, ())
        declared = {result for result, _ in node.aliases}
        if observed := [pair for pair in aliases if pair[0] not in declared]:
            node = replace(node, aliases=(*node.aliases, *observed))
        self.nodes.append(node)
        return node

    def function(self, name: str, outputs: Iterable[tuple[str | None, Any]]) -> Function:
        """The finished graph. An output is a tensor or a number, and gets the reserved name that it comes with."""
        values = [(wanted, self._output(wanted, result)) for wanted, result in outputs]
        produced = {value.name: node for node in self.nodes for value in node.outputs}
        nodes, renamed, results = list(self.nodes), {}, []
        named: dict[str, Value] = {}
        taken: set[str] = set()
        for wanted, value in values:
            if wanted in named:
                value = named[wanted]
            elif wanted is not None and value.name in produced and value.name not in taken:
                renamed[value.name] = Value(wanted, value.type)
            elif wanted is not None and wanted != value.name:
                origin = produced[value.name].origin if value.name in produced else Origin()
                nodes.append(_unary("aten.alias.default", value, Value(wanted, value.type), origin))
                value = nodes[-1].outputs[0]
            if wanted is not None:
                named[wanted] = value
            taken.add(value.name)
            results.append(value)
        nodes = self._with_copies(Function(name, tuple(self.inputs), tuple(nodes), tuple(results)))
        used = {value.name for values in (results, *(node.inputs for node in nodes)) for value in values}
        kept = (node for node in nodes if node.op != "aten.empty.memory_format" or node.name in used)
        finals = tuple(renamed.get(value.name, value) for value in results)
        return Function(name, tuple(self.inputs), tuple(_renamed(node, renamed) for node in kept), finals)

    def _output(self, name: str | None, result: Any) -> Value:
        if isinstance(result, torch.Tensor):
            return self.value_of(result, Origin())
        value = Value(name or self.fresh("literal"), declared_type(result))
        self.constants[value.name] = result
        return value

    def _with_copies(self, function: Function) -> list[Node]:
        """A constant that is written would be state, so one that the run made itself is copied first."""
        written = self._made & Dependencies(function).writers.keys()
        nodes = []
        for node in function.nodes:
            for value in node.inputs:
                if value.name in written:
                    written.remove(value.name)
                    source = Value(self.fresh(value.name), value.type)
                    self.constants[source.name] = self.constants.pop(value.name)
                    nodes.append(_unary("aten.clone.default", source, value, node.origin))
            nodes.append(node)
        return nodes

    def _storage(self, tensor: torch.Tensor, *, is_outer: bool) -> _Storage:
        if not is_dense(tensor):
            kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else str(tensor.layout)
            kind = type(tensor).__name__ if is_wrapper(tensor) else kind.removeprefix("torch.")
            raise IrrunError(f"irrun records ops on dense tensors, and this run has one that is {kind}.")
        address = address_of(tensor)
        if address not in self._storages:
            self._storages[address] = _Storage(StorageWeakRef(tensor.untyped_storage()), is_outer)
        return self._storages[address]

    def _constant(self, name: str, tensor: torch.Tensor, bridge: Bridge) -> Value:
        value = Value(self.fresh(name), declared_type(tensor))
        self.constants[value.name] = bridge.to_numpy(tensor)
        self.bind(tensor, value)
        return value

    def _view(self, tensor: torch.Tensor, memory: _Storage, window: _Window, origin: Origin) -> Value:
        """A window on a known storage that no op made, as after `set_` or in a parameter that an input overlaps."""
        base = next((value for other, value in memory.by_window.items() if other.dtype == window.dtype), None)
        if base is None or window.is_conj or window.is_neg:
            raise IrrunError(f"irrun cannot tell how a {declared_type(tensor)} of this run was made from another.")
        attrs = {"self": Operand(0), "size": window.shape, "stride": window.strides, "storage_offset": window.offset}
        return self.add(_aten.as_strided.default, Operands((base,), attrs, [tensor]), [tensor], origin).outputs[0]


def identifier(text: str) -> str:
    """A name for a value, from a path or a phrase, as export would spell it."""
    name = re.sub(r"\W+|^(?=\d)", "_", text.lower()) or "value"
    return f"{name}_" if keyword.iskeyword(name) else name


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or is_wrapper(tensor))


def _attribute(arg: Any, op: Any, tensors: list[torch.Tensor]) -> Any:
    if isinstance(arg, torch.Tensor):
        tensors.append(arg)
        return Operand(len(tensors) - 1)
    if isinstance(arg, tuple | list):
        return tuple(_attribute(item, op, tensors) for item in arg)
    return None if isinstance(arg, torch.Generator) else literal(arg, op._opname, op)


def _unary(op: str, operand: Value, result: Value, origin: Origin) -> Node:
    aliases = ((0, 0),) if op == "aten.alias.default" else ()
    return Node(op, result.name, (operand,), (result,), {"self": Operand(0)}, aliases=aliases, origin=origin)


def _renamed(node: Node, renamed: Mapping[str, Value]) -> Node:
    if not any(value.name in renamed for value in (*node.inputs, *node.outputs)):
        return node
    inputs, outputs = (tuple(renamed.get(each.name, each) for each in side) for side in (node.inputs, node.outputs))
    return replace(
        node, name=renamed[node.name].name if node.name in renamed else node.name, inputs=inputs, outputs=outputs
    )
