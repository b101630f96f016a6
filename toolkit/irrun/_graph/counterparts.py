"""Find a node again in another graph of the same model: its export, a recording of it, or one of a submodule."""

from __future__ import annotations

from .model import Node, original_name
from .program import Program


def counterpart(node: Node, program: Program) -> Node | None:
    """The node itself, or else the likeliest of those that come from the same line of the same module."""
    name, place = original_name(node.name), _place(node)

    def distance(each: Node) -> tuple[bool, ...]:
        return each.origin.backward != node.origin.backward, each.op != node.op, each.name != name, each.is_view

    alike = (each for each in program.entry.walk() if _place(each) == place)
    return min(
        (each for each in alike if place[1] or (each.name, each.op) == (name, node.op)), key=distance, default=None
    )


def _place(node: Node) -> tuple[str, str, int | None]:
    return node.origin.module, node.origin.file, node.origin.line
