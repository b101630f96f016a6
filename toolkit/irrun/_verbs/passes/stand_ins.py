"""Dumps leave large constants out. Two dumps can be compared only if the same stand-ins play the same parts in both."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from ..._graph.constant import Constant
from ..._graph.model import Node
from ..._graph.program import Program

_NAMELESS = "nameless "


def align(program: Program) -> Program:
    """MLIR's elided constants are seeded by their place in the text, which every pass moves. Seed them by type."""
    for _, constant in _missing(program):
        if constant._seed.isdecimal() and program.format != "hlo":
            constant._seed = f"{_NAMELESS}{constant.type}"
    return program


def parts_played(program: Program) -> Counter[Hashable]:
    """A constant that a pass folds into another loses its name, or if it has none, the ops that read it."""
    readers = defaultdict(list)
    for node in program.entry.walk():
        for position, value in enumerate(node.inputs):
            readers[value.name].append((node.op, position))
    return Counter(
        (constant._seed, str(constant.type), reader)
        for node, constant in _missing(program)
        for reader in (readers[node.outputs[0].name] if constant._seed.startswith(_NAMELESS) and node.outputs else [()])
    )


def _missing(program: Program) -> Iterator[tuple[Node, Constant]]:
    for node in program.entry.walk():
        for attribute in node.attrs.values():
            if isinstance(attribute, Constant) and attribute.missing:
                yield node, attribute
