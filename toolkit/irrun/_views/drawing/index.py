"""What a drawing needs to know of a program, found once. Ops are given by their position in `entry.walk()`."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

from ..._graph.model import Function, Node, Value
from ..._graph.program import Program
from .constants import ConstantLines, inlined
from .groups import Group, Grouper

_in_use: WeakValueDictionary[tuple[int, frozenset[int], bool], Index] = WeakValueDictionary()
_lock = threading.Lock()


@dataclass(frozen=True)
class Summary:
    """A stretch of ops as seen from outside. `ops` counts each kind."""

    reads: Sequence[Value]
    makes: Sequence[Value]
    written: Sequence[Value]
    writers: int
    ops: Counter[str]


def index_of(program: Program, boxed: Collection[str] = (), whole: float = 0) -> Index:
    """The program's index.

    The constants named in `boxed` get a box. Repeats are looked for if more than `whole` ops get one. A debugger draws
    its program for the pane and for the saved notebook at once, so an index that is in use is shared.
    """
    nodes = list(program.entry.walk())
    hidden = inlined(nodes, program.entry.outputs, boxed)
    repeats = len(nodes) - len(hidden) > whole
    with _lock:
        if (index := _in_use.get(key := (id(program), hidden, repeats))) is None:
            index = _in_use[key] = Index(program, nodes, hidden, repeats)
    return index


class Index:
    """A program's ops, groups and uses. The constants at `inlined` are drawn at their users, and get no box."""

    def __init__(self, program: Program, nodes: Sequence[Node], inlined: frozenset[int], repeats: bool) -> None:
        self.program, self.nodes, self.inlined = program, nodes, inlined
        self.positions = {node.name: position for position, node in enumerate(nodes)}
        grouper = Grouper(nodes, inlined, repeats)
        self.root = grouper.region(program.entry, 0)
        self.starts, self.has_repeats = grouper.starts, grouper.has_repeats
        self.constants = ConstantLines(program, nodes, self.inlined)
        self.module_types = {node.origin.module: node.origin.module_type for node in nodes}
        self.first_callers = {region: node for node in reversed(nodes) for region in node.regions}
        self.makers = {v.name: position for position, node in enumerate(nodes) for v in node.outputs if v.name}
        self._summaries: dict[tuple[int, int], Summary] = {}

    @cached_property
    def users(self) -> Mapping[str, list[int]]:
        """For each value that is an operand, of which ops."""
        users = defaultdict(list)
        for position, node in enumerate(self.nodes):
            for name in {value.name for value in node.inputs if value.name}:
                users[name].append(position)
        return dict(users)

    @cached_property
    def returned(self) -> Mapping[str, Function]:
        """For each value that is a result of a function, of which."""
        return {value.name: each for each in (*self.first_callers, self.program.entry) for value in each.outputs}

    @cached_property
    def holders(self) -> Mapping[int, Group]:
        """The ops whose regions follow them."""
        found, queue = {}, [self.root]
        for group in queue:
            queue += group.children
            if group.kind == "holder":
                found[group.start] = group
        return found

    def host(self, position: int) -> int:
        """The op itself, or for a constant without a box the first op at which it is drawn."""
        while position in self.inlined and (users := self.users.get(self.nodes[position].outputs[0].name)):
            position = users[0]
        return position

    def summary(self, group: Group) -> Summary:
        if (key := (group.start, group.stop)) not in self._summaries:
            nodes = self.nodes[group.start : group.stop]
            reads = {value.name: value for node in nodes for value in node.reads}
            made = {value.name: value for node in nodes for value in node.outputs if value.name}
            self._summaries[key] = Summary(
                [value for name, value in reads.items() if name not in made],
                [value for value in made.values() if self._outlives(value, group) and value not in self.constants],
                [node.inputs[index] for node in nodes for index in node.writes],
                sum(bool(node.writes) for node in nodes),
                Counter(node.op for node in nodes if node.role != "constant"),
            )
        return self._summaries[key]

    def _outlives(self, value: Value, group: Group) -> bool:
        return value.name in self.returned or self.users.get(value.name, (0,))[-1] >= group.stop
