"""List a program's ops and what is amiss with it, or draw it."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import irrun

from .._support.errors import IrrunError
from .._support.files import replacing
from .report import Report, describe_program
from .sources import add_inputs, add_source, source_of, spare_sources

if TYPE_CHECKING:
    from .._graph.model import Function
    from .._graph.program import Program

_LISTED_UNASKED = 1 << 20  # Bytes. Listing a file's programs means parsing them all.


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser, "list the programs of the file")
    parser.add_argument("-o", "--output", type=Path, help="write a drawing (.svg), or else the program in its format")
    parser.add_argument(
        "--html", type=Path, help="run it, and write the graph, table and findings as one file to share"
    )
    add_inputs(parser)


def perform(options: argparse.Namespace) -> Report:
    from .._formats.source import has_others

    spare_sources(options, options.output, options.html)
    source = source_of(options.source)
    if options.all:
        if options.output or options.html:
            raise IrrunError(f"--{'output' if options.output else 'html'} takes one program: choose it with --entry.")
        return _listing(irrun.load_all(source, trusted=options.trusted))
    program = irrun.load(source, options.inputs, entry=options.entry, trusted=options.trusted)
    if options.output:
        _write(program, options.output)
    if options.html:
        with contextlib.closing(irrun.debug(program)) as debugger:
            debugger.save_html(options.html, overwrite=True)
    written = [f"wrote {path}" for path in (options.output, options.html) if path]
    lists_others = options.entry is None and has_others(program) and _is_small(source)
    others = _listing(irrun.load_all(source)) if lists_others else Report({}, [])
    summary, ops = describe_program(program), _ops(program.entry)
    lines = [*summary.lines, *others.lines, *(written or ops.lines)]
    return Report({"ok": True, **summary.data, **ops.data, **others.data}, lines)


def _is_small(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return len(source) < _LISTED_UNASKED
    return source.is_file() and source.stat().st_size < _LISTED_UNASKED


def _write(program: Program, path: Path) -> None:
    if path.suffix.lower() == ".html":
        raise IrrunError(f"Cannot write {path}: drawings are SVG. For a page to share, use --html {path}.")
    if path.suffix.lower() in (".png", ".pdf", ".jpg", ".jpeg", ".dot"):
        raise IrrunError(f"Cannot write {path}: drawings are SVG, so name it {path.with_suffix('.svg')}.")
    if path.suffix.lower() != ".svg":
        program.save(path, overwrite=True)
        return
    drawing = program.to_svg()
    with replacing(path) as file:
        file.write(drawing.encode())


def _listing(programs: list[Program]) -> Report:
    rows = [
        {
            "position": position,
            "format": each.format,
            "entry": each.entry.name,
            "title": each.title,
            "ops": len(each.nodes),
        }
        for position, each in enumerate(programs)
    ]
    lines = ["{position:>4}  {format} {entry}, {ops} op(s)  {title}".format(**row).rstrip() for row in rows]
    return Report({"ok": True, "programs": rows}, [f"{len(rows)} program(s):", *lines])


def _ops(function: Function) -> Report:
    rows, lines = [], [f"{len(function.nodes)} op(s):"]
    for node in function.nodes:
        operands, types = [value.name for value in node.inputs], [str(value.type) for value in node.outputs]
        rows.append({"name": node.name, "op": node.op, "inputs": operands, "types": types, "origin": str(node.origin)})
        call = f"{node.op}({', '.join(operands)})"
        lines.append(f"  {node.name} = {call} : {', '.join(types)}" if types else f"  {call}")
    signature = {
        key: [{"name": value.name, "type": str(value.type)} for value in values]
        for key, values in (("inputs", function.inputs), ("outputs", function.outputs))
    }
    return Report({**signature, "ops": rows}, lines)
