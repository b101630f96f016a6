"""Say what changed between two programs, and the first value that differs when both run."""

from __future__ import annotations

import argparse

import irrun

from .._support.errors import IrrunError
from .report import Report, Status, describe_node, records
from .sources import add_inputs, add_trusted, source_of

_STATUS = {"same": Status.WELL, "different": Status.FAILURE, "unknown": Status.UNABLE}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", help="a model, IR, a log or a test-case folder; - reads standard input")
    parser.add_argument("after", help="another, of any format")
    parser.add_argument("--entry", action="append", help="which program of each file; give it twice if they differ")
    parser.add_argument("--rtol", type=float, help="a relative tolerance for the results, in place of the usual rule")
    parser.add_argument("--atol", type=float, help="an absolute tolerance, likewise")
    add_inputs(parser)
    add_trusted(parser)


def perform(options: argparse.Namespace) -> Report:
    entries = options.entry or [None]
    if len(entries) > 2:
        raise IrrunError("--entry is given once for both programs, or twice: for before, then for after.")
    sources = {name: source_of(name) for name in dict.fromkeys((options.before, options.after))}
    before, after = sources[options.before], sources[options.after]
    given = {name: getattr(options, name) for name in ("rtol", "atol", "trusted")}
    found = irrun.diff(before, after, options.inputs, entry=(entries[0], entries[-1]), **given)
    data = {key: getattr(found, key) for key in ("ok", "verdict", "summary", "changes", "notes", "inputs_generated")}
    data |= {
        "first_mismatch": describe_node(found.first_mismatch),
        "suspects": list(map(describe_node, found.suspects)),
    }
    data |= {"table": records(found.table)} if options.json else {}
    return Report(data, [*found.changes, found.summary], _STATUS[found.verdict])
