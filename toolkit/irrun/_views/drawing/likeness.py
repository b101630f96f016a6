"""When two stretches of ops count as the same layer: the same ops, types and wiring. Weights and names may differ."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..._graph.model import Function, Node
from ..._graph.types import Dim, TensorType, Type
from .facts import headline


class Likeness:
    """The `nodes` at the positions `hidden` are constants, which layers may share, so they do not count."""

    def __init__(self, nodes: Sequence[Node], hidden: frozenset[int]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._types: dict[int, int] = {}  # By `id`, since hashing a type is slow. The nodes keep them alive.
        self._functions: dict[Function, int] = {}
        self._constants = {nodes[position] for position in hidden}

    def number(self, key: Hashable) -> int:
        """Equal for equal keys."""
        return self._numbers.setdefault(key, len(self._numbers))

    def op(self, node: Node) -> int:
        types = tuple([self._type(value.type) for value in node.inputs + node.outputs])
        return self.number((headline(node), types, tuple(map(self._function, node.regions))))

    def wiring(self, nodes: Sequence[Node]) -> int:
        """Which of their own results the ops read."""
        own: dict[str, int] = {}
        sources = []
        for node in nodes:
            sources += [own.get(value.name, -1) for value in node.inputs]
            for value in node.outputs:
                own[value.name] = len(own)
        return self.number(tuple(sources))

    def _function(self, function: Function) -> int:
        if function not in self._functions:
            ops = [node for node in function.nodes if node not in self._constants]
            self._functions[function] = self.number((tuple(map(self.op, ops)), self.wiring(ops)))
        return self._functions[function]

    def _type(self, declared: Type) -> int:
        """Shape inference makes up a new symbol for each dynamic size, so those all count as one."""
        if (number := self._types.get(id(declared))) is None:
            key: Hashable = declared
            if isinstance(declared, TensorType):
                key = declared.dtype, tuple(None if isinstance(size, Dim) else size for size in declared.shape)
            number = self._types[id(declared)] = self.number(key)
        return number
