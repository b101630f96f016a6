"""Put other programs in place of some of a program's nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from .bodies import rebuilt, substituted
from .model import ABSENT, COPY, Function, Node, Value
from .program import Program, derive


def spliced(program: Program, replacements: Mapping[str, Program]) -> Program:
    """With each node that is named, at any depth, replaced by the nodes of a program from its operands to its results.

    An operand that was left out has no input there. A result keeps its name and its type, and new nodes get the origin
    of the old one.
    """
    constants: dict[str, Any] = {}
    taken = {name.rpartition(COPY)[2] for node in program.entry.walk() for name in _names(node) if COPY in name}
    suffixes = (f"{COPY}{number}" for number in count(2) if str(number) not in taken)

    def edit(function: Function) -> Function:
        if not any(node.name in replacements for node in function.nodes):
            return function
        nodes: list[Node] = []
        moved: dict[str, Value] = {}
        for node in function.nodes:
            if (new := replacements.get(node.name)) is None:
                nodes.append(node)
                continue
            body = _in_place_of(node, new.entry, suffix := next(suffixes))
            constants.update((value.name + suffix, new.constants[value.name]) for value in new.entry.captures)
            nodes += body.nodes
            pairs = zip(node.outputs, body.outputs, strict=True)
            moved.update(
                (old.name, moved.get(made.name, made)) for old, made in pairs if old.name not in ("", made.name)
            )
        return substituted(replace(function, nodes=tuple(nodes)), moved)

    entry = rebuilt(program.entry, edit)
    contents = {v.name: (constants if v.name in constants else program.constants)[v.name] for v in entry.captures}
    return derive(program, entry=entry, constants=contents)


def _names(node: Node) -> list[str]:
    return [node.name, *(value.name for value in node.reads)]


def _in_place_of(old: Node, body: Function, suffix: str) -> Function:
    """The body on the node's operands, with its results as the node's and a suffix on every other name."""
    operands = [value for value in old.inputs if value.name != ABSENT.name]
    known = {ABSENT.name: ABSENT, **dict(zip((value.name for value in body.inputs), operands, strict=True))}
    for made, wanted in zip(body.outputs, old.outputs, strict=True):
        if made.name in body.producers and wanted.name:
            known.setdefault(made.name, wanted)

    def value(each: Value) -> Value:
        return known.get(each.name) or Value(each.name + suffix, each.type)

    def function(each: Function) -> Function:
        inputs, outputs = tuple(map(value, each.inputs)), tuple(map(value, each.outputs))
        return replace(
            each, name=each.name + suffix, inputs=inputs, nodes=tuple(map(node, each.nodes)), outputs=outputs
        )

    def node(each: Node) -> Node:
        inputs, outputs = tuple(map(value, each.inputs)), tuple(map(value, each.outputs))
        regions = tuple(map(function, each.regions))
        return replace(
            each, name=each.name + suffix, inputs=inputs, outputs=outputs, regions=regions, origin=old.origin
        )

    return function(body)
