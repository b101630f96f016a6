"""Find the op that first makes a NaN, an infinity or an overflow."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, backend_of
from .report import Report, Status, describe_node, records, strict
from .sources import add_inputs, add_source, loading

_FACTS = ("ok", "summary", "name", "kind", "cause", "index", "value", "operands", "within", "reaches_output", "notes")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--dtype", help="run every float op in float16, bfloat16 or float32")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    program = irrun.load(**loading(options))
    found = irrun.find_nan(program, backend=backend_of(options, program.format), dtype=options.dtype)
    table = found.table
    rows = records(table.assign(value=[str(each) if each != each else each for each in table["value"]]))
    data = strict({key: getattr(found, key) for key in (*_FACTS, "inputs_generated")})
    data |= {"node": describe_node(found.node), "table": rows}
    lines = [
        f"  {row['name']} ({row['op']}): {row['cause']}" + "; reaches an output" * bool(row["reaches_output"])
        for row in rows
    ]
    return Report(data, [*lines, found.summary], Status.WELL if found.ok else Status.FAILURE)
