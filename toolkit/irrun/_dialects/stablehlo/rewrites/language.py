"""What StableHLO and HLO each have to say for an equivalence to be written in them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...._graph.model import Node
from ...._graph.program import Program
from ...._graph.types import TupleType
from .tensor import MOST_OPS, Body, Op, only_if


class Language(ABC):
    @abstractmethod
    def ops_named(self, name: str) -> Iterable[str]:
        """Its ops that may be what StableHLO calls `name`. `*` stands for all."""

    @abstractmethod
    def restated(self, node: Node) -> tuple[str, Mapping[str, Any]]:
        """A node's op and attributes in StableHLO's words. A custom call goes by its target."""

    @abstractmethod
    def can_spell(self, program: Program, node: Node) -> bool:
        """Whether the types of the node's operands and results say all that its text does."""

    @abstractmethod
    def can_copy(self, program: Program, node: Node) -> bool:
        """Whether the node means the same when it is written in another file, on other operands."""

    def tuple_of(self, node: Node) -> TupleType | None:
        """The type of the node's result, where that is a tuple which stands for several results."""
        return None

    @abstractmethod
    def text(self, function: Body, program: Program) -> str:
        """A file whose entry is the function. Its copies are of nodes of `program`."""


def in_order(body: Body) -> Iterator[Op]:
    """The ops that its outputs depend on, each after its operands."""
    done = {each.op for each in body.inputs}
    pending = [each.op for each in reversed(body.outputs)]
    while pending:
        op = pending[-1]
        if op in done:
            pending.pop()
        elif waiting := [each.op for each in reversed(op.operands) if each.op not in done]:
            pending += waiting
        else:
            assert op.name != "parameter", "A body uses a value from outside."
            done.add(op)
            only_if(len(done) <= 2 * MOST_OPS)  # Equal ops are written once, and about half are such.
            yield op
