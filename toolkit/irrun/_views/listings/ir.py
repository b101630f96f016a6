"""The listing of a program's own text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..._graph.format import Located
from ..._graph.model import Function, Node, Region, Value
from ..._graph.program import Program, format_of
from ..._support.errors import IrrunError
from ..drawing.facts import attributes
from .listing import Listing, Text

_PLAIN = re.compile(r"[A-Za-z_]\w*")


def listing_of(program: Program) -> Listing:
    """The program's text with the lines of each node, or an outline where it has no text that is fit for reading."""
    format, note = format_of(program), ""
    try:
        located = format.locate(program) or _outline(program)
    except IrrunError as error:
        located, note = _outline(program), f"An outline, since the program has no text: {str(error).splitlines()[0]}"
    text = Text(located.text)
    firsts = text.rows_at([span.start for span in located.spans.values()])
    lasts = text.rows_at([span.stop - 1 for span in located.spans.values()])
    spans = {node: range(first, last + 1) for node, first, last in zip(located.spans, firsts, lasts, strict=True)}
    return Listing(format.title, text, spans, range(located.first_line, located.first_line + len(text)), note)


def _outline(program: Program) -> Located:
    """A line for each node, much as in ONNX's text, but without the values of the weights."""
    called = (region for node in program.entry.walk() if node.role == "wrapper" for region in node.regions)
    lines: list[tuple[str, Node | None]] = []
    for function in dict.fromkeys((program.entry, *called)):
        lines.append((f"{_signature(function)} {{", None))
        constants = function.captures if function is program.entry else ()
        lines += [(f"  // initializer {_typed([value])}", None) for value in constants]
        lines += [*_body(function, "  "), ("}", None), ("", None)]
    return Located.of_lines((line.replace("\n", "\\n"), node) for line, node in lines[:-1])


def _body(function: Function, margin: str) -> Iterator[tuple[str, Node | None]]:
    for node in function.nodes:
        label = f"  // {node.name}" if not node.outputs or node.name != node.outputs[0].name else ""
        attrs = f" <{', '.join(listed)}>" if (listed := attributes(node)) else ""
        operands = ", ".join(_name(value.name) if value.name else "" for value in node.inputs)
        yield f"{margin}{_typed(node.outputs)} = {node.op.removeprefix('onnx.')}{attrs} ({operands}){label}", node
        keys = {value.index: key for key, value in node.attrs.items() if isinstance(value, Region)}
        for index, region in enumerate(node.regions if node.role != "wrapper" else ()):
            yield f"{margin}  {keys.get(index, 'region')} = {_signature(region)} {{", node
            yield from _body(region, f"{margin}    ")
            yield f"{margin}  }}", node


def _signature(function: Function) -> str:
    return f"{_name(function.name)} ({_typed(function.inputs)}) => ({_typed(function.outputs)})"


def _typed(values: Sequence[Value]) -> str:
    return ", ".join(f"{value.type} {_name(value.name)}" for value in values)


def _name(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else f'"{name}"'
