"""Find the first pass that breaks a program: on a backend, in a log of pass dumps, or in an XLA dump folder."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, backend_of
from .report import Report, Status, describe_outcome, reworded
from .sources import add_inputs, add_source, loading


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    from .._compilers.passes.found import title_of
    from .._judge.outcome import failure_of

    found = irrun.find_pass(**loading(options), backend=backend_of(options))
    outcome, ok = describe_outcome(found.outcome), found.outcome.ok and not found
    reason = reworded(found.reason)
    data = {"ok": ok, "name": found.name, "reason": reason, "suspects": list(found.suspects), "outcome": outcome.data}
    lines = [f"{title_of(found)}. {reason}", *(outcome.lines if failure_of(found.outcome) else ())]
    return Report(data, lines, Status.FAILURE if found else outcome.status)
