"""Where in a run a step lies: in which call and iteration. And where in the program a node does."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from .._formats.inputs import spelled
from .._graph.model import Function, Node
from .._graph.program import Program
from .._graph.roles import is_loop
from .._support.errors import IrrunError
from .evaluator import Step
from .trace import UnknownName


@dataclass(frozen=True)
class Level:
    """A call, branch or loop that the current op is inside, and which of its functions that op belongs to.

    Iterations count from 1, and are None outside a loop. The test that ends a `while` is iteration `iterations + 1`.
    """

    node: Node
    function: str
    iteration: int | None = None
    iterations: int | None = None


@dataclass(frozen=True)
class Iterations:
    """`starts` has the position of each one's first step among the loop's children. Empty for what is no loop."""

    starts: list[int]
    count: int

    @classmethod
    def of(cls, holder: Step) -> Iterations:
        children, regions = holder.children, holder.node.regions
        starts = [position for position, child in enumerate(children) if child.node is children[0].node]
        if len(starts) < 2 and not is_loop(holder.node):
            return cls([], 0)
        ends_on_test = bool(starts) and holder.finished and "while" in holder.op and bool(regions[0].nodes)
        return cls(starts, len(starts) - ends_on_test)

    def number(self, position: int) -> int:
        return bisect.bisect_right(self.starts, position)

    def steps(self, holder: Step, number: int) -> tuple[Step, ...]:
        return holder.children[self.starts[number - 1] : self.starts[number] if number < len(self.starts) else None]


def names_of(node: Node) -> list[str]:
    """What it answers to: its own name, its op's, its results' and those of the functions that it calls."""
    callees = [region.name.removeprefix("@") for region in node.regions if node.role == "wrapper"]
    return [node.name, node.op, *(value.name for value in node.outputs), *(f"@{each}" for each in callees)]


class Directory:
    """A program's nodes, by name and by what holds them."""

    def __init__(self, program: Program) -> None:
        self._program = program

    @cached_property
    def _homes(self) -> dict[Node, Function]:
        entry = self._program.entry
        functions = {entry, *(region for node in entry.walk() for region in node.regions)}
        return {node: function for function in functions for node in function.nodes}

    @cached_property
    def _callers(self) -> dict[Function, list[Node]]:
        callers: dict[Function, list[Node]] = {}
        for node in self._homes:
            for region in node.regions:
                callers.setdefault(region, []).append(node)
        return callers

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self._program.nodes)}

    @cached_property
    def _names(self) -> dict[str, Node]:
        nodes = list(self._program.entry.walk())[::-1]
        return {name: node for node in nodes for name in names_of(node)} | {node.name: node for node in nodes}

    @cached_property
    def ops(self) -> list[str]:
        return sorted({node.op for node in self._homes})

    def known(self, name: str, what: str = "node, value or op") -> str:
        """`name` as the program spells it."""
        found = spelled(name, self._names)
        if found not in self._names:
            raise UnknownName.among(found, list(self._names), what)
        return found

    def node(self, target: Node | str) -> Node:
        """For a name that several answer to, the first."""
        if isinstance(target, str):
            return self._names[self.known(target)]
        if not isinstance(target, Node):
            raise IrrunError(f"A node is given as a Node or by its name, not as a {type(target).__name__}.")
        if target not in self._homes:
            raise IrrunError(f"{target.describe()} belongs to another program. Give its name instead.")
        return target

    def home(self, node: Node) -> Function:
        return self._homes[node]

    def holders(self, node: Node) -> set[Node]:
        """It, and all the nodes that it may run inside."""
        found, pending = {node}, [node]
        while pending:
            callers = set(self._callers.get(self._homes[pending.pop()], ())) - found
            found |= callers
            pending += callers
        return found

    def positions(self, nodes: set[Node]) -> list[int]:
        """Of those that are the entry function's."""
        return sorted(self._positions[node] for node in nodes if node in self._positions)


def executions(node: Node, steps: tuple[Step, ...], holders: set[Node]) -> Iterator[Step]:
    for step in steps:
        if step.node is node:
            yield step
        elif step.node in holders:
            yield from executions(node, step.children, holders)
