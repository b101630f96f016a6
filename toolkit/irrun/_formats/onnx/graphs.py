"""Transcribe a model's graphs and functions."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, helper

from ..._graph.constant import Constant
from ..._graph.model import ABSENT, Function, Node, Origin, Region, Value
from ..._graph.types import OpaqueType, TensorType, Type, UnrankedType
from ..._support.errors import IrrunError
from ..._support.limits import MAX_NESTING, MAX_OPS, MAX_RESULTS
from ..scopes import is_torchs, module_in
from ..source import Names
from .schemas import is_variadic, op_name, schema_of
from .tensors import Tensors
from .types import read_type, text
from .walk import in_order, nested_nodes

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")

_FRAME = re.compile(r'^ *File "([^"\n]*)", line (\d{1,9}), in .*(?:\n(?! *File ") *(.*))?', re.MULTILINE)
_SCRIPT_FRAME = re.compile(r"^(\S[^()\n]*)\((\d{1,9})\): \S+$", re.MULTILINE)
_QUOTED = re.compile(r"'([^']*)'")
_FX_NODE = re.compile(r"%(\w+) : .{0,40}?call_function\[target=(?:torch\.ops\.)?([\w.]+)")
_SCOPED = re.compile(r"/(?:.*/)?([A-Za-z]+)(?:_\d+)?")


@dataclass(frozen=True)
class Findings:
    """What the onnx package made of a model: types by the value's name in the program, problems by the node's."""

    types: Mapping[str, TypeProto] = field(default_factory=dict)
    problems: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Value]
    declared: Mapping[str, TypeProto]
    opsets: Mapping[str, int]
    prefix: str = ""
    depth: int = 0


class Transcriber:
    """Turns a model's graphs and functions into `Function`s.

    `constants` collects the initializers of every graph, and `opaque` the types that irrun holds only as text.
    """

    def __init__(self, model: ModelProto, tensors: Tensors, findings: Findings) -> None:
        self.constants: dict[str, Constant] = {}
        self.opaque: dict[Type, TypeProto] = {}
        self._model, self._tensors, self._findings = model, tensors, findings
        self._values, self._nodes = Names(), Names()
        self._definitions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._called: dict[tuple[Any, ...], tuple[Function, int, int]] = {}
        self._open: set[tuple[str, str, str]] = set()
        self._count = self._deepest = 0
        # The main graph's names are the ones that users ask for, so no subgraph may take them first.
        self._reserved = {name for node in model.graph.node for name in node.output}

    def entry(self) -> Function:
        return self._graph(self._model.graph, _Scope(ChainMap(), {}, opsets_of(self._model)), 0)

    def _graph(self, graph: GraphProto, outer: _Scope, depth: int) -> Function:
        declared = {each.name: each.type for each in (*graph.value_info, *graph.output, *graph.input)}
        declared = {name: proto for name, proto in declared.items() if proto.WhichOneof("value")}
        scope = _Scope(outer.values.new_child(), declared, outer.opsets, outer.prefix, depth)
        constants = {each.name: self._tensors.dense(each) for each in graph.initializer}
        constants.update((each.values.name, self._tensors.sparse(each)) for each in graph.sparse_initializer)
        inputs = tuple(self._define(each.name, scope) for each in graph.input if each.name not in constants)
        for name, constant in constants.items():
            self.constants[self._define(name, scope, constant.type).name] = constant
        nodes = self._body(graph.node, scope)
        outputs = self._outputs([each.name for each in graph.output], scope, graph.name)
        return Function(text(graph.name) or "main", inputs, nodes, outputs, graph)

    def _function(self, call: NodeProto, outer: _Scope) -> Function:
        """Callers share a function if they agree on the attributes that it refers to."""
        identity = call.domain, call.op_type, call.overload
        if identity in self._open:
            raise IrrunError(f"Function {call.op_type} calls itself, which ONNX does not allow.")
        proto = self._definitions[identity]
        given = {each.name: each for each in (*proto.attribute_proto, *call.attribute)}
        key = (identity, *(given[name].SerializeToString() for name in sorted(given)))
        if key not in self._called:
            self._open.add(identity)
            count, deepest, self._deepest = self._count, self._deepest, 0
            declared = {each.name: each.type for each in proto.value_info}
            opsets = {**outer.opsets, **opsets_of(proto)}
            scope = _Scope(ChainMap(), declared, opsets, f"{text(proto.name)}/", outer.depth + 1)
            inputs = tuple(self._define(name, scope) for name in proto.input)
            nodes = self._body(bound(proto, given).node, scope)
            function = Function(proto.name, inputs, nodes, self._outputs(proto.output, scope, proto.name), proto)
            self._called[key] = function, self._deepest - outer.depth, self._count - count
            self._count, self._deepest = count, max(self._deepest, deepest)
            self._open.remove(identity)
        function, height, size = self._called[key]
        self._reach(outer.depth + height, size)
        return function

    def _reach(self, depth: int, ops: int) -> None:
        """A function counts at every call: forty that each call the next twice would never end."""
        self._count += ops
        if self._count > MAX_OPS:
            raise IrrunError(f"The model has more ops than the limit of {MAX_OPS:,}.")
        if depth > MAX_NESTING:
            raise IrrunError(f"Subgraphs and calls are nested past the limit of {MAX_NESTING}.")
        self._deepest = max(self._deepest, depth)

    def _body(self, nodes: Sequence[NodeProto], scope: _Scope) -> tuple[Node, ...]:
        self._reach(scope.depth, len(nodes))
        return tuple(self._node(node, scope) for node in in_order(nodes, scope.values))

    def _outputs(self, names: Sequence[str], scope: _Scope, owner: str) -> tuple[Value, ...]:
        if undefined := [name for name in names if name not in scope.values]:
            raise IrrunError(f"Nothing defines {undefined[0]!r}, an output of {owner or 'the graph'}.")
        return tuple(scope.values[name] for name in names)

    def _node(self, proto: NodeProto, scope: _Scope) -> Node:
        op = op_name(text(proto.domain), text(proto.op_type))
        opset = scope.opsets.get(op.removesuffix(proto.op_type))
        schema = schema_of(op, opset)
        inputs = tuple(scope.values.get(name, ABSENT) if name else ABSENT for name in proto.input)
        faults = [f"Nothing defines its operand {name}." for name in proto.input if name and name not in scope.values]
        if opset is None:
            faults.append(f"The model imports no opset for the domain of {op}.")
        regions: list[Function] = []
        is_call = (proto.domain, proto.op_type, proto.overload) in self._definitions
        is_call = is_call and not (schema and op.startswith("onnx."))
        if is_call:
            regions.append(self._function(proto, scope))
        attrs = {text(each.name): self._attribute(each, scope, regions) for each in proto.attribute}

        names = list(proto.output)
        if len(names) > MAX_RESULTS:
            raise IrrunError(f"A {op} has more results than the limit of {MAX_RESULTS:,}.")
        while names and not names[-1] and not (schema and schema.outputs and is_variadic(schema.outputs[-1])):
            names.pop()
        problems = [f"{name} is defined twice." for name in names if name and name in scope.values.maps[0]]
        outputs = tuple(self._define(name, scope) for name in names)
        first = next((value.name for value, name in zip(outputs, names, strict=True) if name), proto.op_type)
        name = self._nodes.fresh(scope.prefix + text(proto.name) if proto.name else first)
        is_training = op == "onnx.Dropout" and len(inputs) > 2 and inputs[2] is not ABSENT
        return Node(
            op,
            name,
            inputs,
            outputs,
            attrs,
            tuple(regions),
            unstable="random" if is_training or (schema and proto.op_type in _RANDOM) else None,
            role="wrapper" if is_call else "constant" if op == "onnx.Constant" else "op",
            origin=origin_of(proto),
            problems=(*problems, *(faults or self._findings.problems.get(name, ()))),
            refusal=" ".join(faults),
            opset=opset,
            _native=proto,
        )

    def _attribute(self, proto: AttributeProto, scope: _Scope, regions: list[Function]) -> Any:
        def item(value: Any) -> Any:
            if isinstance(value, GraphProto):
                regions.append(self._graph(value, scope, scope.depth + 1))
                return Region(len(regions) - 1)
            if proto.type in (AttributeProto.TENSOR, AttributeProto.TENSORS):
                return self._tensors.dense(value)
            if proto.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
                return self._tensors.sparse(value)
            if isinstance(value, TypeProto):
                return str(read_type(value))
            return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value

        if proto.ref_attr_name:
            raise IrrunError(f"Attribute {proto.name} refers to @{proto.ref_attr_name} outside any function.")
        if not proto.type:
            raise IrrunError(f"Attribute {proto.name} has no type.")
        value = helper.get_attribute_value(proto)
        return tuple(map(item, value)) if isinstance(value, list) else item(value)

    def _define(self, name: str, scope: _Scope, known: Type | None = None) -> Value:
        wanted = scope.prefix + (text(name) or "omitted")
        if (scope.depth or not name) and wanted in self._reserved:
            wanted += "~2"
        unique = self._values.fresh(wanted)
        value = scope.values[name] = Value(unique, known or self._type(name, unique, scope))
        return value

    def _type(self, name: str, unique: str, scope: _Scope) -> Type:
        """Only the main graph's own word binds: a body's shapes are often those of one iteration or one caller."""
        proto = scope.declared.get(name, TypeProto())
        found = read_type(proto, binding=not scope.depth)
        if isinstance(found, UnrankedType) and (inferred := self._findings.types.get(unique)):
            guess = read_type(inferred, binding=False)
            if found.dtype is None or (isinstance(guess, TensorType) and guess.dtype == found.dtype):
                proto, found = inferred, guess
        if isinstance(found, OpaqueType):
            self.opaque[found] = proto
        return found


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    """The version of each imported domain, by the prefix of its ops."""
    return {op_name(each.domain, ""): each.version for each in proto.opset_import}


def bound(function: FunctionProto, given: Mapping[str, AttributeProto]) -> FunctionProto:
    """A copy whose references to attributes hold the given values. One to an attribute that is not given goes."""
    copy = deepcopy(function)
    for node in list(nested_nodes(copy.node)):
        for position, attribute in reversed(list(enumerate(node.attribute))):
            name, target = attribute.name, attribute.ref_attr_name
            if target in given and target:
                attribute.CopyFrom(given[target])
                attribute.name = name
            elif target:
                del node.attribute[position]
    return copy


def origin_of(node: NodeProto) -> Origin:
    notes = {entry.key: entry.value for entry in node.metadata_props if isinstance(entry.value, str)}
    # The last entry of each list is the op itself.
    scopes = _QUOTED.findall(notes.get("pkg.torch.onnx.name_scopes", ""))[:-1]
    classes = _QUOTED.findall(notes.get("pkg.torch.onnx.class_hierarchy", ""))[:-1]
    module = scopes[-1] if scopes else module_in(node.name)
    frames = _FRAME.findall(notes.get("pkg.torch.onnx.stack_trace", ""))[::-1]
    if not frames and isinstance(node.doc_string, str):  # The TorchScript exporter's, innermost first.
        frames = [(file, line, "") for file, line in _SCRIPT_FRAME.findall(node.doc_string)]
    file, line, code = next((frame for frame in frames if not is_torchs(frame[0])), ("", "", ""))
    return Origin(module, classes[-1].rpartition(".")[2] if classes else "", file, int(line) if line else None, code)


def exported_from(node: NodeProto) -> tuple[str, str | None] | None:
    """The op that PyTorch's exporter made this node for, and the name of its fx node.

    The TorchScript exporter gives only the op, in a name such as `/layer1/Conv_1`.
    """
    notes = (entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.fx_node")
    if found := _FX_NODE.match(next((note for note in notes if isinstance(note, str)), "")):
        return found[2], found[1]
    found = _SCOPED.fullmatch(node.name) if isinstance(node.name, str) else None
    return (f"onnx.{found[1]}", None) if found else None
