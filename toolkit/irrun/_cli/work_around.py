"""Change a program, or a setting of its backend, so that the backend gets it right."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import irrun

from .._support.errors import IrrunError
from .backends import add_backend, source_and_backend
from .report import Report, Status, describe_outcome, reworded
from .sources import add_inputs, add_source


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--no-settings", action="store_true", help="change only the program, never the backend")
    parser.add_argument(
        "--save", type=Path, metavar="DIR", help="write the changed program, its code and a report to DIR"
    )
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="then give the changes so far")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    fixed = irrun.work_around(**source_and_backend(options), settings=not options.no_settings, budget=options.budget)
    outcome = describe_outcome(fixed.outcome)
    data: dict[str, Any] = {
        "ok": fixed.ok,
        "summary": reworded(fixed.summary),
        "changes": list(fixed.changes),
        "tried": list(fixed.tried),
        "changed": list(fixed.changed),
        "outcome": outcome.data,
        "code": fixed.code,
        "saved": None,
    }
    status = Status.WELL if fixed.ok else outcome.status or Status.UNABLE
    if options.save:
        try:
            data["saved"] = str(fixed.save(options.save))
        except IrrunError as error:  # What was found is still worth printing.
            data["error"], status = reworded(str(error)), status or Status.UNABLE
            data["ok"] = False
    return Report(data, _lines(data), status)


def _lines(data: dict[str, Any]) -> list[str]:
    lines = [f"changed: {each}" for each in data["changes"]]
    lines += [f"tried: {each}" for each in data["tried"]]
    if data["saved"]:
        lines.append(f"saved to {data['saved']}")
    elif data["changes"] and "error" not in data:
        lines.append("--save DIR writes the result.")
    return [*lines, data["summary"]]
