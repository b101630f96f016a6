"""Compile and run a program on a backend, or on several, and say how far it got."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, backend_of, each_backend, source_and_backend
from .report import Report, Status, describe_outcome, records
from .sources import add_inputs, add_source, loading


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    add_backend(parser, several=True)


def perform(options: argparse.Namespace) -> Report:
    each = each_backend(options)
    if len(each) == 1:
        return describe_outcome(irrun.check(**source_and_backend(each[0])))
    found = irrun.check(**loading(options), backend=list(map(backend_of, each)))
    rows, reports = records(found.table), {name: describe_outcome(each) for name, each in found.outcomes.items()}
    outcomes = {name: report.data for name, report in reports.items()}
    width, statuses = max(map(len, outcomes)), {report.status for report in reports.values()}
    lines = [
        f"  {row['backend']:{width}}  {row['stage']:8}  {': '.join(filter(None, (row['ops'], row['message'])))}"
        for row in rows
    ]
    data = {"ok": found.ok, "summary": found.summary, "table": rows, "outcomes": outcomes}
    return Report(data, [*lines, found.summary], Status.FAILURE if Status.FAILURE in statuses else max(statuses))
