"""Bisect a package's releases for the one in which a failure came or went."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, backend_of
from .report import Report, Status, describe_outcome, records, reworded
from .sources import add_inputs, add_source, loading

_KEYS = ("package", "last_good", "first_bad", "last_bad", "first_good", "skipped")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--package", required=True, help="the package whose releases are installed and tried")
    parser.add_argument(
        "--versions", metavar="A,B,...", help="the releases to consider; without it, all that pip lists"
    )
    parser.add_argument("--fingerprint", help="which failure to follow, where releases fail in several ways")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    from .._verbs.releases.verb import is_judged

    program = irrun.load(**loading(options))
    found = irrun.find_release(
        program,
        backend=backend_of(options, program.format),
        package=options.package,
        versions=None if options.versions is None else options.versions.replace(",", " ").split(),
        fingerprint=options.fingerprint,
    )
    status = Status.FAILURE if found.outcome is not None else Status.WELL if is_judged(found) else Status.UNABLE
    data = {
        "ok": not status,
        "summary": reworded(found.summary),
        **{key: getattr(found, key) for key in _KEYS},
        "outcome": None if found.outcome is None else describe_outcome(found.outcome).data,
        "table": records(found.table),
    }
    return Report(data, [reworded(repr(found))], status)
