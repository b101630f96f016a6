"""Find a node again in another graph of the same model: its export, a recording of it, or one of a submodule."""

from __future__ import annotations

from collections.abc import Iterable

from .model import Node, original_name


class Counterparts:
    """Among `nodes`, those that stand for the nodes of other graphs."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._alike: dict[tuple[object, ...], list[Node]] = {}
        for node in nodes:
            self._alike.setdefault(_place(node, node.name), []).append(node)

    def of(self, node: Node) -> Node | None:
        """The node itself, or else the likeliest of those that come from the same line of the same module."""
        name = original_name(node.name)

        def distance(each: Node) -> tuple[bool, ...]:
            return each.origin.backward != node.origin.backward, each.op != node.op, each.name != name, each.is_view

        return min(self._alike.get(_place(node, name), ()), key=distance, default=None)


def _place(node: Node, name: str) -> tuple[object, ...]:
    origin = node.origin
    return (origin.module, origin.file, origin.line) if origin.file else (name, node.op)
