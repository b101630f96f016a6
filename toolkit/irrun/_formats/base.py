"""What all formats do alike: taking arguments, drawing, and finding each node in its program's text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._graph.format import Format, Located
from .._graph.model import COPY, Function, Node, native
from .._graph.program import Program, format_of
from . import entries, parts
from .coerce import coerced, grouped, may_be_left_out
from .entries import reread
from .generate import generate_inputs
from .hollow import Hollow, Opaque
from .inputs import in_order


class BaseFormat(Format):
    """The parts of a `Format` that need the drawing and the handling of arguments."""

    def to_svg(self, program: Program) -> str:
        from .._views.drawing import draw

        return draw(program)

    def read_back(self, program: Program) -> Program:
        return reread(program, self.for_compiler(program))

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        """The program taken apart into its tensors and the rest. If `clean`, the rest has no comments or metadata."""
        return Opaque(program)

    def generate_inputs(self, program: Program) -> tuple[Any, ...]:
        return generate_inputs(program)

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """`args` in the order of the inputs, or by their names, as arrays of the declared types."""
        inputs = program.entry.inputs
        if not isinstance(args, Mapping) and not kwargs:
            args = grouped(inputs, args)
        given = in_order(inputs, args, kwargs, [value.name for value in inputs if may_be_left_out(value.type)])
        pairs = zip(inputs, given, strict=True)
        return [coerced(each, value.type, value.name, self.is_signless) for value, each in pairs]


def as_read(program: Program, first_line: int = 1) -> Located:
    """Locate nodes in the text that was read, by the `start` and `end` of their native records."""
    text, spans = format_of(program).source_text, {}
    for node in program.entry.walk():
        if (op := native(node)) is not None:
            end = min(op.end, len(text))
            while end > op.start and text[end - 1].isspace():
                end -= 1
            spans[node] = range(op.start, max(end, op.start + 1))
    return Located(text, spans, first_line)


def as_written(program: Program) -> Located:
    """Locate nodes in an edited program's text. They point into the original, so the new text is read again."""
    again, *_ = entries.every(parts.of_text(program.to_text() + "\n"))
    text, spans, _ = as_read(again)
    return Located(text, {ours: spans[twin] for ours, twin in _pairs(program.entry, again.entry) if twin in spans})


def _pairs(ours: Function, theirs: Function, seen: set[Function] | None = None) -> Iterator[tuple[Node, Node]]:
    """Each node with its twin in the text as read again.

    A writer keeps their order, but adds ops such as constants. Where the counts differ, only the same name will do.
    """
    seen = set() if seen is None else seen
    seen.add(ours)
    named = {node.name.partition("~")[0]: node for node in theirs.nodes}
    tail = theirs.nodes[len(theirs.nodes) - len(ours.nodes) :]
    in_order = [node.op for node in tail] == [node.op for node in ours.nodes]
    for position, node in enumerate(ours.nodes):
        twin = tail[position] if in_order else None if COPY in node.name else named.get(node.name.partition("~")[0])
        if twin is not None and twin.op == node.op:
            yield node, twin
            for region, other in zip(node.regions, twin.regions, strict=False):
                if region not in seen:
                    yield from _pairs(region, other, seen)
