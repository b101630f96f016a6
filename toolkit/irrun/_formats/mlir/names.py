"""The names that values are written under, once an edit has moved them into one function."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..._graph.model import Node, Value
from .tree import UNKNOWN, Op


def plain(name: str) -> str:
    """A value's name as the text has it."""
    return name[name.rfind("%") :].partition("~")[0]


def renamed(given: Sequence[Value], nodes: Sequence[Node]) -> dict[str, str]:
    """The new names of those that cannot keep their own, among the results of `nodes` and the values `given` to them.

    One result of several cannot be an argument by its name, and no region may define a name that is in use around it.
    """
    inner = {name: position for position, node in enumerate(nodes) if node._native for name in inside(node._native)}
    results = {_group(value) for node in nodes for value in node.outputs}
    taken = {*inner, *results, *(plain(value.name) for value in given)}
    names: dict[str, str] = {}
    defined: set[str] = set()

    def fresh(name: str) -> str:
        name = re.sub(r"^%(?=\d)", "%v", name.replace("#", "_"))
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    for value in given:
        name = plain(value.name)
        if "#" in name or name in inner or name in results or name in defined:
            names[value.name] = fresh(name)
        defined.add(names.get(value.name, name))
    for position, node in enumerate(nodes):
        for group in dict.fromkeys(map(_group, node.outputs)):
            if group in defined or inner.get(group, -1) > position:
                new = fresh(group)
                members = (value for value in node.outputs if _group(value) == group)
                names.update((value.name, new + plain(value.name).removeprefix(group)) for value in members)
            defined.add(group)
    return names


def _group(value: Value) -> str:
    return plain(value.name).partition("#")[0]


def inside(op: Op) -> Iterator[str]:
    """The names that its regions define."""
    for block in (block for each in op.walk() for region in each.regions for block in region):
        yield from (argument.name for argument in block.arguments if argument.type is not UNKNOWN)
        yield from (name.partition("#")[0] for each in block.ops for name in each.results)
