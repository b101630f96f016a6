"""A model's subgraphs, as functions."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import ABSENT, Function, Node, Origin, Region, Value
from ..._graph.types import TensorType
from ..._support.errors import IrrunError
from ..._support.limits import MAX_NESTING, MAX_OPS
from ..names import Names
from .flat import Flat, members
from .options import read_options
from .tensors import read_constant, read_type, unreadable

_OMITTED = -1
_CALLS = ("CALL", "STABLEHLO_COMPOSITE")
_TORCH_SCOPE = re.compile(r".*\.(_*[A-Za-z0-9]+)_(.+)")  # litert-torch's `torch.nn.modules.fold.Fold_fold`.


class Subgraphs:
    """Turns a model's subgraphs into `Function`s.

    `indices` has each value's number among the tensors of its subgraph, which is how LiteRT's messages name it.
    """

    def __init__(self, flat: Flat, model: Any) -> None:
        self.flat, self.value_names = flat, Names()
        self.constants: dict[str, Constant] = {}
        self.indices: dict[str, int] = {}
        self.buffers = [
            flat.span(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())
            for buffer in flat.tables(model.BuffersLength(), model.Buffers)
        ]
        self._ops = [self._op(code) for code in flat.tables(model.OperatorCodesLength(), model.OperatorCodes)]
        self._tables = list(flat.tables(model.SubgraphsLength(), model.Subgraphs))
        if sum(table.OperatorsLength() for table in self._tables) > MAX_OPS:
            raise ValueError(f"it claims more than the limit of {MAX_OPS:,} ops")
        names = Names()
        self.names = [names.fresh(flat.text(each.Name()) or f"subgraph{i}") for i, each in enumerate(self._tables)]
        self._functions: dict[int, Function] = {}
        self._heights: dict[Function, int] = {}

    def function(self, index: int, callers: tuple[int, ...] = ()) -> Function:
        table = entry_of(self._tables, index, "subgraph")
        if index in callers:
            raise IrrunError(f"the subgraph {self.names[index]} calls itself, and irrun does not read recursion")
        if index not in self._functions and len(callers) <= MAX_NESTING:
            function = self._functions[index] = self._read(table, (*callers, index))
            below = (self._heights[region] + 1 for node in function.nodes for region in node.regions)
            self._heights[function] = max(below, default=0)
        if len(callers) > MAX_NESTING or self._heights[self._functions[index]] > MAX_NESTING:
            raise IrrunError(f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
        return self._functions[index]

    def _op(self, code: Any) -> tuple[str, int]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())  # Old files have only the second.
        name = members("BuiltinOperator").get(number, f"BUILTIN_{number}")
        return (self.flat.text(code.CustomCode()) or name) if name == "CUSTOM" else name, code.Version()

    def _read(self, table: Any, stack: tuple[int, ...]) -> Function:
        flat, name = self.flat, self.names[stack[-1]]
        scope = _Scope(self, table)
        inputs = tuple(map(scope.define, flat.numbers(table.InputsAsNumpy())))
        prefix = f"{name}/" if stack[-1] else ""
        operators = flat.tables(table.OperatorsLength(), table.Operators)
        nodes = tuple(self._node(each, f"{prefix}#{number}", scope, stack) for number, each in enumerate(operators))
        outputs = tuple(map(scope.use, flat.numbers(table.OutputsAsNumpy())))
        return Function(name, inputs, nodes, outputs, _native=stack[-1])

    def _node(self, operator: Any, name: str, scope: _Scope, stack: tuple[int, ...]) -> Node:
        self.flat.charge(len(name))
        op, version = entry_of(self._ops, operator.OpcodeIndex(), "operator code")
        regions: list[Function] = []

        def region_for(index: int) -> Region:
            regions.append(self.function(index, stack))
            return Region(len(regions) - 1)

        attrs = read_options(self.flat, operator, region_for)
        operands, results = self.flat.numbers(operator.InputsAsNumpy()), self.flat.numbers(operator.OutputsAsNumpy())
        inputs = tuple(map(scope.use, operands))
        undefined = [index for index, value in zip(operands, inputs, strict=True) if value.name in scope.undefined]
        outputs = tuple(scope.define(index) for index in results if index != _OMITTED)
        return Node(
            f"tflite.{op}",
            name,
            inputs,
            outputs,
            attrs,
            tuple(regions),
            role="wrapper" if op in _CALLS and regions else "op",
            origin=_origin(outputs[0].name) if outputs else Origin(),
            problems=tuple(f"Tensor {index} has no data, and no earlier op writes it." for index in undefined),
            opset=version,
        )


class _Scope:
    """The value that each tensor of one subgraph holds so far."""

    def __init__(self, owner: Subgraphs, table: Any) -> None:
        self._owner, flat = owner, owner.flat
        # All are named before any region is read, so that it is the inner names that give way.
        self._tensors = [
            (tensor, owner.value_names.fresh(flat.text(tensor.Name()) or f"tensor{index}"), read_type(flat, tensor))
            for index, tensor in enumerate(flat.tables(table.TensorsLength(), table.Tensors))
        ]
        self._values = {_OMITTED: ABSENT}
        self.undefined: set[str] = set()

    def define(self, index: int) -> Value:
        _, name, declared = entry_of(self._tensors, index, "tensor")
        if index in self._values:  # It is written again.
            self._owner.flat.charge(len(name))
            name = self._owner.value_names.fresh(name)
        value = self._values[index] = Value(name, declared)
        self._owner.indices[value.name] = index
        return value

    def use(self, index: int) -> Value:
        if index not in self._values:
            value, tensor = self.define(index), self._tensors[index][0]
            declared = value.type if isinstance(value.type, TensorType) else TensorType("object", ())
            number = tensor.Buffer()  # 0 stands for none.
            stored = entry_of(self._owner.buffers, number, "buffer") if number else np.empty(0, np.uint8)
            constant = read_constant(value.name, declared, tensor, stored) if declared is value.type else None
            if constant is None:
                self.undefined.add(value.name)
            self._owner.constants[value.name] = constant or unreadable(value.name, declared, "it has no data")
        return self._values[index]


def entry_of(entries: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(entries):
        raise ValueError(f"it refers to {kind} {index}, and has {len(entries)}")
    return entries[index]


def _origin(tensor_name: str) -> Origin:
    """Converters name a tensor by the scopes of the ops that were fused into its own, separated by `;`."""
    scopes = tensor_name.partition(";")[0][:1000].split("/")
    modules = [_TORCH_SCOPE.fullmatch(scope) for scope in scopes[1:]]
    if matched := [module for module in modules if module]:
        return Origin(".".join(module[2] for module in matched), matched[-1][1])
    return Origin(".".join(scopes[:-1]))  # TensorFlow's last scope is the op itself.
