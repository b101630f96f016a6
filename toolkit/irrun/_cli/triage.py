"""Check every case of a suite on a backend, and group the failures."""

from __future__ import annotations

import argparse
from pathlib import Path

import irrun

from .backends import add_backend, backend_of
from .report import Report, Status, records, reworded

_MOST_SKIPPED = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", help="folders, files or globs")
    parser.add_argument("--workers", type=int, metavar="N", help="how many cases run at once")
    parser.add_argument("--journal", type=Path, metavar="FILE", help="where results are kept; without it, the cache")
    parser.add_argument("--restart", action="store_true", help="check again the cases that the journal holds")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    from .._verbs.triage.rows import NO_FAILURE

    found = irrun.triage(
        options.paths,
        backend=backend_of(options),
        workers=options.workers,
        journal=options.journal,
        resume=not options.restart,
    )
    data = {
        "ok": found.ok,
        "summary": reworded(found.summary),
        "groups": records(found.groups),
        "table": (rows := records(found.table)),
        "remaining": found.remaining,
        "journal": str(found.journal),
    }
    skipped = ["{stage} {case}: {message}".format(**row) for row in rows if row["stage"] in NO_FAILURE[1:]]
    status = Status.FAILURE if len(found.groups) else Status.WELL if found.ok else Status.UNABLE
    return Report(data, [reworded(repr(found)), *skipped[:_MOST_SKIPPED]], status)
