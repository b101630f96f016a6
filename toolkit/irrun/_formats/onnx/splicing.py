"""Put other programs in place of some of a model's nodes. The model itself is edited, so all else in it stays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ..._graph.model import Function, Node, Region, native
from ..._graph.program import Program
from ..._support.errors import IrrunError
from .graphs import bound, opsets_of
from .schemas import op_name, schema_of
from .walk import graphs_in, nested_nodes, nodes_in, subgraphs
from .weights import copy_of
from .writer import to_proto

Holder: TypeAlias = GraphProto | FunctionProto


def splice(model: ModelProto, entry: Function, replacements: Mapping[str, Program], *, is_as_read: bool) -> None:
    """Edit `model`, which `entry` was read from or else written as. `replacements` go by the names of its nodes."""
    splicer = _Splicer(model, replacements)
    splicer.edit(model.graph, entry, is_as_read)
    splicer.drop_unused()
    splicer.settle_functions()


class _Splicer:
    def __init__(self, model: ModelProto, replacements: Mapping[str, Program]) -> None:
        self._model, self._replacements = model, replacements
        self._taken = {name for holder in (model.graph, *model.functions) for name in names_in(holder)}
        self._taken.update(each.name for each in (*nodes_in(model), *model.functions))
        self._copies: dict[Function, tuple[FunctionProto, FunctionProto]] = {}  # Each original with its edited copy.
        self._operands: set[str] = set()  # Of the nodes that were replaced.

    def edit(self, holder: Holder, function: Function, is_as_read: bool) -> None:
        positions = {name: index for index, proto in enumerate(holder.node) for name in proto.output if name}
        constants: dict[bytes, str] = {}
        new: dict[int, list[NodeProto]] = {}
        for node in filter(self._is_touched, function.nodes):
            names = native(node).output if is_as_read else [value.name for value in node.outputs]
            position = next(positions[name] for name in names if name in positions)
            proto = holder.node[position]
            if node.name in self._replacements:
                new[position] = self._nodes_for(proto, self._replacements[node.name], holder, constants)
            elif node.role == "wrapper":
                proto.op_type = self._edited_callee(proto, node.regions[0]).name
            else:
                for attribute in proto.attribute:
                    if isinstance(region := node.attrs[attribute.name], Region):
                        self.edit(attribute.g, node.regions[region.index], is_as_read)
        for position in sorted(new, reverse=True):
            del holder.node[position]
            for proto in reversed(new[position]):
                holder.node.insert(position, proto)

    def drop_unused(self) -> None:
        """Take out the constants that only the replaced nodes read."""
        graphs = graphs_in(self._model)
        used = {name for node in nodes_in(self._model) for name in node.input}
        used.update(info.name for graph in graphs for info in (*graph.input, *graph.output))
        unused = self._operands - used
        for graph in graphs:
            gone = unused & {tensor.name for tensor in graph.initializer}
            for node in [each for each in graph.node if each.op_type == "Constant" and unused & set(each.output)]:
                gone.update(node.output)
                graph.node.remove(node)
            for field in (graph.initializer, graph.value_info):
                for position in reversed(range(len(field))):
                    if field[position].name in gone:
                        del field[position]

    def settle_functions(self) -> None:
        """An edited function takes its original's place and name, unless some caller still needs that."""
        functions = self._model.functions
        for original, edited in reversed(self._copies.values()):  # Callers come before what they call.
            position = next(index for index, each in enumerate(functions) if _identity(each) == _identity(original))
            functions.insert(position + 1, edited)
        for original, edited in reversed(self._copies.values()):
            nodes = nodes_in(self._model)
            if any(_callee(node) == _identity(original) for node in nodes):
                continue
            for node in nodes:
                if _callee(node) == _identity(edited):
                    node.op_type = original.name
            identities = list(map(_identity, functions))
            functions[identities.index(_identity(edited))].name = original.name
            del functions[identities.index(_identity(original))]

    def _is_touched(self, node: Node) -> bool:
        inner = (each for region in node.regions for each in region.walk())
        return any(each.name in self._replacements for each in (node, *inner))

    def _edited_callee(self, call: NodeProto, callee: Function) -> FunctionProto:
        """A copy of the function with this caller's attributes, for which the replacements were made."""
        if callee not in self._copies:
            original = copy_of(next(each for each in self._model.functions if _identity(each) == _callee(call)))
            edited = bound(original, {each.name: each for each in (*original.attribute_proto, *call.attribute)})
            self.edit(edited, callee, original.name == callee.name)  # The writer renames one that it writes anew.
            edited.name = self._fresh(original.name)
            imported = opsets_of(edited)
            used = {node.domain for node in nested_nodes(edited.node) if op_name(node.domain, "") not in imported}
            edited.opset_import.extend(each for each in self._model.opset_import if each.domain in used)
            self._copies[callee] = original, edited
        return self._copies[callee][1]

    def _nodes_for(
        self, old: NodeProto, program: Program, holder: Holder, constants: dict[bytes, str]
    ) -> list[NodeProto]:
        """The program's nodes, on the old node's operands and results. `constants` are those that `holder` has got."""
        model = to_proto(program)
        graph, label = model.graph, old.name or next(filter(None, old.output))
        self._import(model, holder, label)
        self._operands.update(old.input)
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [info.name for info in graph.input if info.name not in weights]
        names = {"": "", **dict(zip(inputs, filter(None, old.input), strict=True))}
        computed = {name for node in graph.node for name in node.output}
        for info, result in zip(graph.output, old.output, strict=False):
            if not result:
                continue
            if info.name in names or info.name not in computed:
                graph.node.append(helper.make_node("Identity", [info.name], [name := self._fresh("copy")]))
                names[name] = result
            else:
                names[info.name] = result
        nodes = []
        for tensor in graph.initializer:
            name, tensor.name = tensor.name, ""
            if (content := tensor.SerializeToString()) not in constants:
                tensor.name = constants[content] = self._fresh(f"{label}_{name}")
                nodes += self._define(tensor, holder)
            names[name] = constants[content]
        if holder is self._model.graph:
            typed = [info for info in graph.value_info if info.name in computed and info.name not in names]
        else:
            typed = []  # A body may run on other shapes at each call.
        for name in names_in(graph):
            if name not in names:
                names[name] = self._fresh(f"{label}_{name}")
        rename(graph, names)
        holder.value_info.extend(map(_without_symbols, typed))
        kept = next((node for node in graph.node if _callee(node) == _callee(old)), None)
        for node in nested_nodes(graph.node):
            node.name = self._fresh(f"{label}_{node.op_type}_op") if node is not kept else old.name
            node.doc_string = old.doc_string
            node.metadata_props.extend(old.metadata_props if not node.metadata_props else ())
        return [*nodes, *graph.node]

    def _define(self, tensor: TensorProto, holder: Holder) -> list[NodeProto]:
        """Make the tensor an initializer where there can be one, or else give the node that holds it."""
        if isinstance(holder, GraphProto) and self._model.ir_version >= 4:
            holder.initializer.append(tensor)
        elif isinstance(holder, GraphProto) and opsets_of(self._model).get("onnx.", 0) < 9:
            # A Constant held only floats then, and an initializer had to be an input too.
            self._model.graph.initializer.append(tensor)
            self._model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        else:
            return [helper.make_node("Constant", [], [tensor.name], value=tensor)]
        return []

    def _import(self, other: ModelProto, holder: Holder, label: str) -> None:
        """Add the domains and functions that `other` needs. Its ops must mean the same in the model's opsets."""
        ours, theirs = opsets_of(self._model), opsets_of(other)
        ours |= opsets_of(holder) if isinstance(holder, FunctionProto) else {}
        for node in nodes_in(other):
            op, prefix = op_name(node.domain, node.op_type), op_name(node.domain, "")
            if prefix not in ours:
                ours[prefix] = theirs.get(prefix, 1)
                self._model.opset_import.append(helper.make_opsetid(node.domain, ours[prefix]))
            versions = {getattr(schema_of(op, each.get(prefix)), "since_version", None) for each in (ours, theirs)}
            if len(versions) > 1:
                raise IrrunError(
                    f"What replaces {label} has opset {theirs.get(prefix)}, and {op} is not the same in the model's "
                    f"opset {ours[prefix]}. Write it for that one."
                )
        known = {_identity(each): each for each in self._model.functions}
        for function in other.functions:
            if _identity(function) not in known:
                self._model.functions.append(function)
            elif known[_identity(function)] != function:
                raise IrrunError(f"What replaces {label} defines {function.name}, and the model has another.")

    def _fresh(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        name = next(each for each in numbered if each not in self._taken)
        self._taken.add(name)
        return name


def _identity(function: FunctionProto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _declarations(holder: Holder) -> Iterator[ValueInfoProto | TensorProto]:
    """All that names a value but nodes, in the holder and its subgraphs."""
    inner = [graph for node in nested_nodes(holder.node) for graph in subgraphs(node)]
    graphs: Sequence[GraphProto] = [holder, *inner] if isinstance(holder, GraphProto) else inner
    for graph in graphs:
        yield from (*graph.input, *graph.output, *graph.initializer, *graph.value_info)


def names_in(holder: Holder) -> list[str]:
    names = [name for node in nested_nodes(holder.node) for name in (*node.input, *node.output)]
    names += [each.name for each in _declarations(holder)]
    return names + list(holder.input) if isinstance(holder, FunctionProto) else names


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for node in nested_nodes(graph.node):
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
    for each in _declarations(graph):
        each.name = names[each.name]


def _without_symbols(info: ValueInfoProto) -> ValueInfoProto:
    """The name of a size may mean another in the model."""
    for dim in info.type.tensor_type.shape.dim:
        if dim.HasField("dim_param"):
            dim.Clear()
    return info
