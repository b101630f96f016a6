"""Rank the ops by the error that each adds in float16 or bfloat16."""

from __future__ import annotations

import argparse

import irrun

from .._support.errors import IrrunError
from .report import Report, Status, describe_node, records, strict
from .sources import add_inputs, add_source, loading


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--dtype", default="float16", help="float16, the default, or bfloat16")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many ops to print; --json has all")


def perform(options: argparse.Namespace) -> Report:
    if options.top < 0:
        raise IrrunError(f"--top takes a number of ops, not {options.top}.")
    found = irrun.rank_precision(**loading(options), dtype=options.dtype)
    keys = ("ok", "summary", "dtype", "output_errors", "notes", "inputs_generated")
    data = strict({key: getattr(found, key) for key in keys})
    data |= {"worst": describe_node(found.worst), "table": records(found.table)}
    worst = found.table[: options.top].to_dict("records")
    lines = [f"  {row['error']:7.1e}  {row['name']} ({row['op']})  {row['note']}".rstrip() for row in worst]
    return Report(data, [*lines, found.summary], Status.WELL if found.ok else Status.FAILURE)
