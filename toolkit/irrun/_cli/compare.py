"""Compare a backend with the reference, or the engine with eager PyTorch, and name the op at fault."""

from __future__ import annotations

import argparse

import irrun

from .._support.errors import IrrunError
from .backends import add_backend, source_and_backend
from .report import Report, describe_node, records, status_of
from .sources import add_device, add_inputs, add_source


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    add_device(parser)
    parser.add_argument("--reference", metavar="NAME", help="another backend to compare with")
    parser.add_argument("--rtol", type=float, help="a relative tolerance, in place of each op's budget")
    parser.add_argument("--atol", type=float, help="an absolute tolerance, in place of each op's budget")
    parser.add_argument(
        "--tolerance",
        action="append",
        default=[],
        type=_tolerance,
        metavar="NAME=RTOL[,ATOL]",
        help="the same for one node, op or module; it may be repeated",
    )
    parser.add_argument("--memory", metavar="SIZE", help="past this, such as 2GB, intermediates wait on disk")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    if len(dict(options.tolerance)) < len(options.tolerance):
        raise IrrunError("--tolerance is given twice for one name.")
    given = {name: getattr(options, name) for name in ("reference", "rtol", "atol", "memory", "device")}
    found = irrun.compare(**source_and_backend(options), tolerances=dict(options.tolerance), **given)
    rows = records(found.table)
    noted = (row for row in rows if row["note"] and row["verdict"] not in ("agrees", "rounding"))
    lines = ["  {name} ({op}): {verdict}. {note}".format(**row).rstrip() for row in noted]
    data = {
        "ok": found.ok,
        "summary": found.summary,
        "first_mismatch": describe_node(found.first_mismatch),
        "inputs_generated": found.inputs_generated,
        "table": rows,
    }
    return Report(data, [*lines, found.summary], status_of(found))


def _tolerance(text: str) -> tuple[str, dict[str, float]]:
    name, _, numbers = text.rpartition("=")
    try:
        if name and numbers.count(",") < 2:
            return name, dict(zip(("rtol", "atol"), map(float, numbers.split(",")), strict=False))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"write it as aten.gelu=1e-3 or aten.gelu=1e-3,1e-5; not {text!r}")
