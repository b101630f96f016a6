"""A program as pure dataflow: calls and fusions inlined, tuples taken apart, and writes made edges."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._support.errors import IrrunError
from .._support.limits import MAX_OPS
from .analysis import Dependencies
from .checks import is_check
from .constant import Constant, Constants
from .model import ABSENT, Function, Node, Value, native
from .ops import info
from .program import Program, format_of
from .roles import is_call
from .types import TupleType, Type

Path = tuple[int, ...]  # The position of a node, after those of the calls that it is in.
Tree = Any  # A slot, None for an operand that was left out, or a tuple of trees.

_PACKS = ("tuple", "list")
_PICK = "get_tuple_element"
_NOTES = ("annotation", "check_type")


@dataclass(frozen=True)
class Mark:
    """What a node says of the module's op that it was made for. `call` is shared by all the nodes made for that op."""

    kind: str
    module: str | None = None
    line: str | None = None
    call: str | None = None


@dataclass(eq=False, slots=True)
class Slot:
    """One tensor or number. A value of a function has a slot for each call. An input has no `op`.

    `spelled` is its type with all that the format says of it, such as a layout or an encoding. A value that is read
    after a write has a new slot, among the outputs of the writer; `earlier` is the slot that it had before.
    """

    name: str
    type: Type
    op: Op | None = field(default=None, repr=False)
    index: int = 0
    spelled: str = ""
    earlier: Slot | None = field(default=None, repr=False)

    @property
    def place(self) -> Hashable:
        """What tells it from the program's other slots, in any graph of that program."""
        return (self.op.path, self.index) if self.op and self.op.path else self.name

    @property
    def is_literal(self) -> bool:
        return self.op is not None and self.op.is_literal

    @property
    def position(self) -> int:
        return self.op.position if self.op else -1


Pair = tuple[Slot, Slot]  # That of the earlier program comes first.


@dataclass(eq=False)
class Op:
    """One use of a node. `operands` and `results` go with the node's; `inputs` and `outputs` are their slots.

    `kind` and `attrs` say what it does in the words of its `family` of dialects, if it has one. A named constant has no
    `path`. The rest counts only between programs in one language: `hints` are attributes that leave its results alone,
    and `details` is whatever may also be left unsaid.
    """

    node: Node
    path: Path | None
    position: int
    operands: tuple[Tree, ...] = ()
    results: tuple[Tree, ...] = ()
    inputs: list[Slot] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    regions: tuple[Graph, ...] = ()
    family: str = ""
    kind: str = ""
    attrs: dict[str, Any] = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    is_literal: bool = False
    mark: Mark = Mark("")

    @property
    def place(self) -> Hashable:
        """What tells it from the program's other ops, in any graph of that program."""
        return self.outputs[0].place if self.outputs else self.path

    @property
    def is_loose(self) -> bool:
        """Whether its syntax is unknown, so that the types of its results are guesses."""
        return getattr(native(self.node), "form", "") == "loose"

    @property
    def variables(self) -> list[Slot]:
        """The inputs that are no constants."""
        return [slot for slot in self.inputs if not slot.is_literal]

    def __str__(self) -> str:
        return f"{self.node.name} ({self.node.op})" if self.node.name else self.node.op


@dataclass(eq=False)
class Graph:
    """The dataflow of a function. In a region, `inputs` ends with the values that it captures.

    `final` has the inputs after all writes. `ending` describes the op that hands on the results, if there is one.
    """

    function: Function
    inputs: list[Slot] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: list[Slot] = field(default_factory=list)
    parameters: tuple[Tree, ...] = ()
    results: tuple[Tree, ...] = ()
    final: tuple[Tree, ...] = ()
    ending: Mapping[str, str] = field(default_factory=dict)

    @property
    def checks(self) -> list[Op]:
        return [op for op in self.ops if is_check(op.node)]

    @cached_property
    def readers(self) -> dict[Slot, list[Op]]:
        """The ops that read each slot. Ask only once the graph will not be edited any more."""
        found = defaultdict(list)
        for op in self.ops:
            for slot in op.inputs:
                found[slot].append(op)
        return dict(found)

    @cached_property
    def named(self) -> dict[str, Slot]:
        """The last slot of each name."""
        return {slot.name: slot for slot in (*self.inputs, *(each for op in self.ops for each in op.outputs))}

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


def slots_in(tree: Tree) -> Iterator[Slot]:
    if isinstance(tree, tuple):
        for item in tree:
            yield from slots_in(item)
    elif tree is not None:
        yield tree


def contents_of(tree: Tree, value: Any) -> Iterator[tuple[Slot, Any]]:
    """Each slot of a tree, with its part of a value of the same structure."""
    if isinstance(tree, tuple):
        for item, part in zip(tree, value, strict=True):
            yield from contents_of(item, part)
    else:
        yield tree, value


def upstream(slots: Iterable[Slot], stop: Any = ()) -> list[Op]:
    """In order, the ops that compute `slots` from those in `stop`."""
    found: set[Op] = set()
    pending = list(slots)
    while pending:
        slot = pending.pop()
        if slot.op and slot.op not in found and slot not in stop:
            found.add(slot.op)
            pending += slot.op.inputs
    return sorted(found, key=lambda op: op.position)


def downstream(graph: Graph, slots: Iterable[Slot]) -> set[Slot]:
    """`slots`, and the slots of the graph that are computed from them."""
    found = set(slots)
    for op in graph.ops:
        if not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def grouped(
    olds: Iterable[Any], news: Iterable[Any], key: Callable[[Any], Hashable | None]
) -> list[tuple[list[Any], list[Any]]]:
    """The items of both sides that have one key, for each key but None."""
    groups: dict[Hashable, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((olds, news)):
        for item in items:
            if (found := key(item)) is not None:
                groups[found][side].append(item)
    return list(groups.values())


def is_dissolved(node: Node) -> bool:
    """Whether a graph may have no op for it."""
    return node.role == "wrapper" or info(node).name in (*_NOTES, *_PACKS, _PICK)


def flatten(program: Program) -> Graph:
    """The dataflow of a program's entry function."""
    return _Builder(program, program.entry, iter(range(MAX_OPS))).build({})


class _Builder:
    """Builds the graph of one function, or of one region."""

    def __init__(self, program: Program, function: Function, allowance: Iterator[int]) -> None:
        self.program, self.graph = program, Graph(function)
        self._allowance = allowance
        self._named: dict[str, Slot] = {}
        self._imports: dict[Slot, Slot] = {}
        self._base: Any = None
        self._writers: dict[str, Op] = {}

    def build(self, outer: Mapping[str, Tree], given: Sequence[Tree] | None = None) -> Graph:
        """Build the graph within the `outer` scope.

        `given` are outer values that stand for the function's parameters.
        """
        graph, function = self.graph, self.graph.function
        scope = {each.name: self._imported(outer[each.name]) for each in function.captures if each.name in outer}
        if given is None:
            graph.parameters = tuple(_tree(value.name, value.type, None, graph.inputs) for value in function.inputs)
        parameters = graph.parameters if given is None else map(self._imported, given)
        scope.update(zip((value.name for value in function.inputs), parameters, strict=False))
        if any(node.writes for node in function.nodes):
            self._base = Dependencies(function).base
        graph.results = self._inline(function, scope, ())
        graph.final = tuple(self._read(value, scope) for value in function.inputs)
        graph.outputs = list(slots_in(graph.results))
        return graph

    def _inline(self, function: Function, scope: MutableMapping[str, Tree], parent: Path) -> tuple[Tree, ...]:
        for position, node in enumerate(function.nodes):
            if next(self._allowance, None) is None:
                raise IrrunError(f"With its calls inlined, the program has more ops than the limit of {MAX_OPS:,}.")
            operands = tuple(self._read(value, scope) for value in node.inputs)
            results = self._results(node, operands, scope, (*parent, position))
            if len(results) != len(node.outputs):  # An HLO entry's ROOT has a result for each leaf of its tuple.
                results = tuple(slots_in(results))
            scope.update(zip((value.name for value in node.outputs), results, strict=False))
        return tuple(self._read(value, scope) for value in function.outputs)

    def _results(self, node: Node, operands: tuple[Tree, ...], scope: Any, path: Path) -> tuple[Tree, ...]:
        name, spreads = info(node).name, format_of(self.program).spreads_result
        if name in _NOTES:
            return ()
        if name in _PACKS:
            is_spread = spreads and not any(isinstance(each.type, TupleType) for each in node.outputs)
            return tuple(slots_in(operands)) if is_spread else (operands,)
        if name == _PICK and operands and isinstance(operands[0], tuple):
            index = node.attrs.get("index")
            if isinstance(index, int) and 0 <= index < len(operands[0]):
                return (operands[0][index],)
        if node.role == "wrapper" and is_call(node) and not node.refusal:
            (callee,) = node.regions
            bound = dict(zip((value.name for value in callee.inputs), operands, strict=False))
            results = self._inline(callee, ChainMap(bound, scope), path)
            is_spread = spreads and not isinstance(node.outputs[0].type, TupleType)
            return tuple(slots_in(results)) if is_spread else results[: len(node.outputs)]
        return self._op(node, operands, scope, path).results

    def _op(self, node: Node, operands: tuple[Tree, ...], scope: Any, path: Path | None) -> Op:
        # HLO hands each branch an operand, where every other dialect lets it capture.
        arities = [len(region.inputs) for region in node.regions]
        is_branching = info(node).structure == "branch" and arities == [1] * (len(operands) - 1)
        inputs, regions = list(slots_in(operands[:1] if is_branching else operands)), []
        for index, region in enumerate(node.regions):
            builder = _Builder(self.program, region, self._allowance)
            regions.append(builder.build(scope, operands[index + 1 :][:1] if is_branching else None))
            inputs += builder._captured()
        op = Op(node, path, len(self.graph.ops), operands, inputs=inputs, regions=tuple(regions))
        op.results = tuple(_tree(value.name, value.type, op, op.outputs) for value in node.outputs)
        op.is_literal = node.role == "constant"
        self.graph.ops.append(op)
        if self._base:
            self._writers.update((self._base(node.inputs[index].name), op) for index in node.writes)
        return op

    def _read(self, value: Value, scope: MutableMapping[str, Tree]) -> Tree:
        if value.name == ABSENT.name:
            return None
        tree = scope[value.name] if value.name in scope else self._constant(value)
        writer = self._writers.get(self._base(value.name)) if self._base else None
        if writer and isinstance(tree, Slot) and tree.position < writer.position:
            writer.inputs += [tree] * (tree not in writer.inputs)
            tree = scope[value.name] = Slot(value.name, value.type, writer, len(writer.outputs), earlier=tree)
            writer.outputs.append(tree)
        return tree

    def _constant(self, value: Value) -> Slot | None:
        constants = self.program.constants
        if value.name not in self._named and value.name in constants:
            content: Constant | Any = (constants.entries if isinstance(constants, Constants) else constants)[value.name]
            node = Node("constant", value.name, (), (value,), {"value": content}, role="constant")
            self._named[value.name] = self._op(node, (), {}, None).results[0]
        return self._named.get(value.name)

    def _imported(self, tree: Tree) -> Tree:
        """An outer value as the region sees it. A constant is copied, since passes move those in and out freely."""
        if not isinstance(tree, Slot):
            return tree and tuple(map(self._imported, tree))
        if tree.op and tree.is_literal and len(tree.op.outputs) == 1:
            return self._op(tree.op.node, (), {}, tree.op.path).results[0]
        return self._imports.setdefault(tree, Slot(tree.name, tree.type))

    def _captured(self) -> list[Slot]:
        """Makes inputs of the outer slots that are used, in an order that does not depend on the order of the ops."""
        outer = {inner: slot for slot, inner in self._imports.items()}
        found: dict[Slot, Slot] = {}
        read = {slot.op for op in self.graph.ops for slot in op.inputs}
        effects = (slot for op in self.graph.ops if op not in read for slot in op.inputs)  # Such as a store's operands.
        seen, pending = set(), [*self.graph.outputs, *effects][::-1]
        while outer and pending:
            slot = pending.pop()
            if slot in outer:
                found[slot] = outer[slot]
            elif slot.op and slot.op not in seen:
                seen.add(slot.op)
                pending += slot.op.inputs[::-1]
        self.graph.inputs += found
        return list(found.values())


def _tree(name: str, type: Type, op: Op | None, slots: list[Slot]) -> Tree:
    if isinstance(type, TupleType):
        return tuple(_tree(f"{name}#{index}", item, op, slots) for index, item in enumerate(type.items))
    slots.append(Slot(name, type, op, len(slots)))
    return slots[-1]
