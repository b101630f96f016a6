"""The listing of a program's own text, for each format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._formats.load import load_all
from ..._graph.model import COPY, Function, Node, Region, Value
from ..._graph.program import Program
from ..._support.errors import IrrunError
from ..drawing.facts import attributes
from .listing import Listing, Text

_PLAIN = re.compile(r"[A-Za-z_]\w*")


def listing_of(program: Program) -> Listing:
    """Where the format cannot write the program, it is listed in the way that ONNX is."""
    try:
        return _LISTERS.get(program.format, _mlir)(program)
    except IrrunError as error:
        return _outline(program, f"An outline, since the program has no text: {str(error).splitlines()[0]}")


def _mlir(program: Program) -> Listing:
    """The user's text as it was read, which `to_text` may repair or cut down."""
    body = program.entry._native
    if body.whole is not program.entry or body.is_region:
        return _rewritten(program, _mlir_as_read)
    return _mlir_as_read(program, program._format)


def _mlir_as_read(program: Program, format: Any) -> Listing:
    source = format.module.source
    return _by_offsets(program, source.text, source.first_line)


def _hlo(program: Program) -> Listing:
    format: Any = program._format
    return _hlo_as_read(program, format) if program.entry is format._verbatim else _rewritten(program, _hlo_as_read)


def _hlo_as_read(program: Program, format: Any) -> Listing:
    return _by_offsets(program, format._transcript.text, 1)


def _by_offsets(program: Program, whole: str, first_line: int) -> Listing:
    text = Text(whole)
    nodes = [node for node in program.entry.walk() if node._native is not None]
    firsts = text.rows_at([node._native.start for node in nodes])
    lasts = text.rows_at([_last_character(whole, node._native.start, node._native.end) for node in nodes])
    spans = {node: range(first, last + 1) for node, first, last in zip(nodes, firsts, lasts, strict=True)}
    return Listing(_TITLES[program.format], text, spans, range(first_line, first_line + len(text)))


def _last_character(text: str, start: int, end: int) -> int:
    end = min(end, len(text))
    while end > start and text[end - 1].isspace():
        end -= 1
    return max(start, end - 1)


def _rewritten(program: Program, as_read: Callable[[Program, Any], Listing]) -> Listing:
    """Its nodes point into the text that it was cut from, so its own text is read again. A writer keeps their order."""
    again, *_ = load_all(program.to_text() + "\n")
    listing = as_read(again, again._format)
    spans = {
        ours: listing.spans[theirs] for ours, theirs in _pairs(program.entry, again.entry) if theirs in listing.spans
    }
    return Listing(listing.title, listing.text, spans)


def _pairs(ours: Function, theirs: Function, seen: set[Function] | None = None) -> Iterator[tuple[Node, Node]]:
    """A writer adds ops, such as constants, so where the counts differ only an op of the same name will do."""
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


def _aten(program: Program) -> Listing:
    def written(function: Function) -> Iterator[Node]:
        for node in function.nodes:
            for region in node.regions:
                yield from written(region)
            yield node

    lines = program.to_text().split("\n")
    start = next(row for row, line in enumerate(lines) if line.startswith("    def forward("))
    rows = [row for row in range(start, len(lines)) if not re.match(r" *(?:#|def |return |$)", lines[row])]
    spans = {node: range(row, row + 1) for node, row in zip(written(program.entry), rows, strict=True)}
    return Listing("ATen", Text("\n".join(lines)), spans)


def _tflite(program: Program) -> Listing:
    functions = dict.fromkeys((program.entry, *(region for node in program.entry.walk() for region in node.regions)))
    nodes = (node for function in functions for node in function.nodes)
    lines = program.to_text().split("\n")
    return Listing.of_lines("TFLite", ((line, next(nodes) if line.startswith("  #") else None) for line in lines))


def _outline(program: Program, note: str = "") -> Listing:
    """ONNX's own printer would spell out every weight."""
    called = (region for node in program.entry.walk() if node.role == "wrapper" for region in node.regions)
    lines: list[tuple[str, Node | None]] = []
    for function in dict.fromkeys((program.entry, *called)):
        lines.append((f"{_signature(function)} {{", None))
        constants = function.captures if function is program.entry else ()
        lines += [(f"  // initializer {_typed([value])}", None) for value in constants]
        lines += [*_body(function, "  "), ("}", None), ("", None)]
    return Listing.of_lines(_TITLES[program.format], lines[:-1], note)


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


_LISTERS: dict[str, Callable[[Program], Listing]] = {"aten": _aten, "onnx": _outline, "hlo": _hlo, "tflite": _tflite}
_TITLES = {
    "aten": "ATen",
    "onnx": "ONNX",
    "stablehlo": "StableHLO",
    "hlo": "HLO",
    "torch-mlir": "Torch-MLIR",
    "tflite": "TFLite",
    "mlir": "MLIR",
}
