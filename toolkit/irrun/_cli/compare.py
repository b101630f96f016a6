"""Compare a backend with the reference, or the engine with eager PyTorch, and name the op at fault."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, backend_of
from .report import Report, Status, describe_node, records
from .sources import add_inputs, add_source, loading


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--rtol", type=float, help="replaces the relative tolerance of each dtype")
    parser.add_argument("--atol", type=float, help="replaces the absolute tolerance of each dtype")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    program = irrun.load(**loading(options))
    found = irrun.compare(program, backend=backend_of(options, program.format), rtol=options.rtol, atol=options.atol)
    rows = records(found.table)
    lines = ["  {name} ({op}): {verdict}. {note}".format(**row).rstrip() for row in rows if row["note"]]
    data = {
        "ok": found.ok,
        "summary": found.summary,
        "first_mismatch": describe_node(found.first_mismatch),
        "inputs_generated": found.inputs_generated,
        "table": rows,
    }
    return Report(data, [*lines, found.summary], Status.WELL if found.ok else Status.FAILURE)
