"""Parse the command line, perform the verb, and print its report or why there is none."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn, TextIO

from .. import __version__
from .._support.errors import IrrunError, summarize
from . import check, compare, culprits, diff, envs, nan, passes, precision, release, run, show, triage, work_around
from .report import Report, Status, describe_error, reworded
from .sources import Once

_VERBS = {
    "show": show,
    "run": run,
    "compare": compare,
    "nan": nan,
    "precision": precision,
    "check": check,
    "culprits": culprits,
    "work-around": work_around,
    "diff": diff,
    "pass": passes,
    "release": release,
    "triage": triage,
    "envs": envs,
}
_WITHOUT_BACKEND = ("show", "run", "diff", "envs", "precision")
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, Once)

    def error(self, message: str) -> NoReturn:
        raise IrrunError(f"{message}\n{self.format_usage().rstrip()}")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours. Looking for cycles among torch's modules would take a third of it.
        gc.set_threshold(10_000)
        atexit.register(gc.freeze)
    argv, tool = _split(sys.argv[1:] if argv is None else list(argv))
    try:
        with warnings.catch_warnings(record=True) as caught:
            report = _report(argv, tool)
        said = list(dict.fromkeys(reworded(str(each.message)) for each in caught))
        if "--json" in argv:
            _write(sys.stdout, [json.dumps({**report.data, "warnings": said}, allow_nan=False)])
        else:
            _write(sys.stdout, report.lines)
            _write(sys.stderr, [f"irrun: warning: {each}" for each in said if each not in report.data.get("notes", ())])
            _write(sys.stderr, [f"irrun: error: {report.data['error']}"] if "error" in report.data else [])
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        with contextlib.suppress(OSError):
            _write(sys.stderr, [f"irrun: error: Cannot write the report: {error.strerror}."])
        return Status.UNABLE
    return int(report.status)


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and those of the `command` backend's tool. To a verb without backends, `--` is argparse's."""
    if "--" not in argv or argv[0] in _WITHOUT_BACKEND:
        return argv, []
    return argv[: argv.index("--")], argv[argv.index("--") + 1 :]


def _report(argv: Sequence[str], tool: list[str]) -> Report:
    try:
        options = _parser().parse_args(argv)
        options.tool = tool
        with contextlib.redirect_stdout(sys.stderr):  # What a library prints must not end up in the JSON.
            return _VERBS[options.verb].perform(options)
    except IrrunError as error:
        return Report(describe_error(error), [], Status.UNABLE)
    except MemoryError:
        return Report(describe_error(IrrunError("Out of memory.")), [], Status.UNABLE)
    except Exception as error:
        return Report(describe_error(IrrunError(f"This is a bug in irrun: {summarize(error)}")), [], Status.UNABLE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="irrun",
        description="Draw, run and compare models and compilers' IR, and find the op, pass or release at fault.",
        epilog="Exits 0 when all is well, 1 when it found a failure, and 2 when it could not do the job.",
    )
    parser.add_argument("--version", action="version", version=f"irrun {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, module in _VERBS.items():
        verb = verbs.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_options(verb)
        verb.add_argument("--json", action="store_true", help="print one JSON object, also for an error")
    return parser


def _write(stream: TextIO | None, lines: Sequence[str]) -> None:
    """Print lines without control characters: names come from the file, and must not steer the terminal."""
    if stream is None:
        return
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    try:
        for line in "\n".join(lines).split("\n") if lines else ():
            print(line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line), file=stream)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Python flushes once more as it exits.
        if not isinstance(error, BrokenPipeError):  # Whoever closed the pipe has read enough.
            raise
