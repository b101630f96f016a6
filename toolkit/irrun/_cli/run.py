"""Run a program on irrun's engine, and report its outputs and its checks."""

from __future__ import annotations

import argparse
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import irrun

from .._support.errors import IrrunError
from .report import Report, Status, describe_error, describe_program
from .sources import add_device, add_inputs, add_source, source_of, spare_sources

if TYPE_CHECKING:
    from .._engine.trace import Trace
    from .._graph.program import Program


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser, "run every program of the file")
    add_inputs(parser)
    add_device(parser)
    parser.add_argument("-o", "--output", type=Path, help="write the outputs to this .npz file")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the whole trace, for irrun.load_trace")
    parser.add_argument("--memory", metavar="SIZE", help="keep intermediates past this size on disk, as in 2GB")


def perform(options: argparse.Namespace) -> Report:
    from .._engine.store import parse_size
    from .._formats.folders import read_case
    from . import values

    spare_sources(options, options.output, options.save)
    source = source_of(options.source)
    parse_size(options.memory)  # So that a mistake in it is not reported for each program.
    if options.all:
        if options.output:
            raise IrrunError("--output takes the outputs of one program: choose it with --entry.")
        if options.save:
            raise IrrunError("--save takes the trace of one program: choose it with --entry.")
        if not (isinstance(source, Path) and source.is_dir()):
            return _run_all(source, options)
    program = irrun.load(source, options.inputs, entry=options.entry, device=options.device, trusted=options.trusted)
    is_case = isinstance(source, Path) and source.is_dir() and not options.inputs and not program.inputs_generated
    expected = read_case(Path(options.source), program).expected if is_case else None
    trace = irrun.run(program, device=options.device, memory=options.memory)
    if options.save:
        trace.save(options.save, overwrite=True)
    if options.output:
        values.save(options.output, trace.outputs)
    return _findings(trace, expected)


def _run_all(source: Path | bytes, options: argparse.Namespace) -> Report:
    from .._formats.entries import LeftOut

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LeftOut)
        programs = irrun.load_all(source, options.inputs, device=options.device, trusted=options.trusted)
    unread = [error for each in caught if isinstance(each.message, LeftOut) for error in each.message.errors]
    reports = [_attempt(program, options) for program in programs]
    reports += [Report(describe_error(error), [f"cannot read: {error}"], Status.UNABLE) for error in unread]
    counts = Counter(report.status for report in reports)
    status = next((each for each in (Status.FAILURE, Status.UNABLE) if counts[each]), Status.WELL)
    total = f"{counts[Status.WELL]} ran well, {counts[Status.FAILURE]} failed, {counts[Status.UNABLE]} could not run"
    lines = [line for report in reports for line in (*report.lines, "")]
    return Report({"ok": not status, "programs": [report.data for report in reports]}, [*lines, total], status)


def _attempt(program: Program, options: argparse.Namespace) -> Report:
    try:
        return _findings(irrun.run(program, device=options.device, memory=options.memory), None)
    except IrrunError as error:
        summary, failure = describe_program(program), describe_error(error)
        return Report({**summary.data, **failure}, [*summary.lines, f"cannot run: {failure['error']}"], Status.UNABLE)


def _findings(trace: Trace, expected: Sequence[Any] | None) -> Report:
    from .._engine.trace import fallbacks_in, steps_of
    from . import values

    summary, fallbacks = describe_program(trace.program), fallbacks_in(trace)
    checks = [
        {"name": check.node.name, "op": check.node.op, "passed": bool(check.passed), "message": check.message}
        for check in trace.checks
    ]
    checks += [] if expected is None else values.compared(trace.outputs, expected)
    failed = [check for check in checks if not check["passed"]]
    delegated = Counter(step.op for outer in steps_of(trace) for step in outer.walk() if step.how == "delegated")

    lines = summary.lines + ["note: The inputs were generated; pass --inputs for your own."] * trace.inputs_generated
    lines += [f"output {position}: {values.shown(output)}" for position, output in enumerate(trace.outputs)]
    lines += [f"delegated: {', '.join(f'{op} ({count})' for op, count in delegated.items())}"] * bool(delegated)
    on_host = list((fallbacks or {}).values())
    lines += [f"on the host: {reason}" for reason in dict.fromkeys(on_host)]
    lines += ["FAILED {name} ({op}): {message}".format(**check) for check in failed]
    lines += [f"{len(checks) - len(failed)} of {len(checks)} check(s) passed"] * bool(checks)
    data = {
        "ok": not failed,
        **summary.data,
        "inputs_generated": trace.inputs_generated,
        "outputs": list(map(values.described, trace.outputs)),
        "checks": checks,
        "delegated": dict(delegated),
        **({} if fallbacks is None else {"host": on_host}),
    }
    return Report(data, lines, Status.FAILURE if failed else Status.WELL)
