"""A program as the ops of the module that it came from: which values each made, where, and from what."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from ...._graph.analysis import Dependencies
from ...._graph.model import Node, Value
from ...._graph.program import Program
from ...._graph.roles import is_packer, is_unpacker
from ...._graph.types import TensorType, dtype_named, is_float
from .kinds import operands_read
from .marks import Mark


@dataclass(frozen=True, eq=False)
class Result:
    """A tensor that an op of the module may have made. `operands` are those that depend on the program's inputs.

    The results of one op have one `maker`.
    """

    name: str
    type: TensorType
    mark: Mark
    operands: tuple[str, ...]
    maker: int


@dataclass
class Flow:
    """`sources` has, for each value in order, those that its contents come from, through writes too.

    A `stale` value is read after something wrote to its storage, so its readers see more than its op made.
    """

    results: dict[str, Result] = field(default_factory=dict)
    sources: dict[str, tuple[str, ...]] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    users: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    varying: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)


def flow_of(
    program: Program, inputs: Collection[str], marks: Mapping[Node, Mark], type_of: Callable[[Value], object]
) -> Flow:
    flow = Flow(sources=dict.fromkeys(inputs, ()), varying=set(inputs))
    dependencies = Dependencies(program.entry)
    needed = dependencies.ancestors(value.name for value in program.entry.outputs)
    order = dict.fromkeys(inputs, -1)
    written: dict[str, tuple[int, tuple[str, ...]]] = {}
    types: dict[str, object] = {}
    makers: dict[str, int] = {}
    packed: dict[str, tuple[str, ...]] = {}

    def read(value: Value) -> tuple[str, ...]:
        position, writers = written.get(dependencies.base(value.name), (-2, ()))
        if position > order.get(value.name, -1):
            flow.stale.add(value.name)
            return value.name, *writers
        return packed.get(value.name, (value.name,))

    for position in sorted(needed):
        node = program.nodes[position]
        mark, sources = marks[node], tuple(name for each in node.reads[operands_read(node.op)] for name in read(each))
        if is_packer(node):
            packed.update((value.name, sources) for value in node.outputs)
            continue
        maker = position
        if is_unpacker(node) and len(sources) == 1 and sources[0] in flow.marks:
            mark, sources, maker = flow.marks[sources[0]], flow.sources[sources[0]], makers[sources[0]]
        for value in node.outputs:
            flow.sources[value.name], flow.marks[value.name], order[value.name] = sources, mark, position
            makers[value.name] = maker
            if node.role != "constant":
                types[value.name] = type_of(value)
            if flow.varying.intersection(sources):
                flow.varying.add(value.name)
            for source in sources:
                flow.users[source].append(value.name)
        for operand in node.writes:
            written[dependencies.base(node.inputs[operand].name)] = position, tuple(v.name for v in node.outputs)

    returned = {name for value in program.entry.outputs for name in read(value)}
    for name, type in types.items():
        mark = flow.marks[name]
        leaves = any(mark.call is None or flow.marks[user].call != mark.call for user in flow.users[name])
        if isinstance(type, TensorType) and (leaves or name in returned):
            plain = TensorType(type.dtype, type.shape)
            flow.results[name] = Result(name, plain, mark, _operands(flow, name), makers[name])
    return flow


def widen(file: Flow, module: Flow) -> str:
    """Where a converter has narrowed the floats of the whole file, align them with the module's, and name the dtype."""
    ours, theirs = _usual_float(file), _usual_float(module)
    if not ours or not theirs or dtype_named(ours).itemsize >= dtype_named(theirs).itemsize:
        return ""
    for flow in (file, module):
        for name, result in flow.results.items():
            if result.type.dtype == ours:
                flow.results[name] = replace(result, type=TensorType(theirs, result.type.shape))
    return ours


def _usual_float(flow: Flow) -> str:
    made = (result.type.dtype for result in flow.results.values() if result.operands and result.mark.kind != "cast")
    counts = Counter(name for name in made if is_float(dtype_named(name)))
    return max(counts, key=counts.__getitem__, default="")


def _operands(flow: Flow, name: str) -> tuple[str, ...]:
    call, pending, found = flow.marks[name].call, list(flow.sources[name])[::-1], {}
    while pending:
        source = pending.pop()
        if source in flow.varying and source not in found:
            found[source] = is_inner = call is not None and source in flow.marks and flow.marks[source].call == call
            pending += flow.sources[source][::-1] if is_inner else ()
    return tuple(source for source, is_inner in found.items() if not is_inner)
