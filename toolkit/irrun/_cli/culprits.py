"""Reduce each way in which a backend fails to the smallest program that still fails so."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import irrun

from .._support.errors import IrrunError
from .backends import add_backend, source_and_backend
from .report import Report, Status, describe_node, describe_outcome, reworded
from .sources import add_inputs, add_source

if TYPE_CHECKING:
    from .._search.culprit import Culprit

_MOST_LINES = 60  # Of a culprit's program.


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    parser.add_argument("--save", type=Path, metavar="DIR", help="write reproducers to DIR, DIR/2, DIR/3 and so on")
    parser.add_argument("--real-values", action="store_true", help="save your own weights and inputs, not stand-ins")
    parser.add_argument("--explain", action="store_true", help="also find what each failure depends on")
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="then give the best result so far")
    parser.add_argument("--workers", type=int, metavar="N", help="how many candidates to compile at once")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="keep each answer in FILE, and go on from it")
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    if options.real_values and not options.save:
        raise IrrunError("--real-values applies to what --save writes. Add --save DIR.")
    search = irrun.find_culprits(
        **source_and_backend(options), workers=options.workers, budget=options.budget, checkpoint=options.checkpoint
    )
    found: list[dict[str, Any]] = []
    errors: list[str] = []
    with contextlib.closing(search):
        try:
            for culprit in search:
                found.append(_described(culprit))
                errors += _follow_up(culprit, options, found[-1], len(found))
        except (KeyboardInterrupt, IrrunError) as error:
            if not found:
                raise
            errors.append(str(error) or "Interrupted.")
    from .._judge.outcome import failure_of
    from .._search.culprits import first_outcome

    first = first_outcome(search)
    status = Status.FAILURE if found or search.flaky or failure_of(first) else Status.WELL
    if not status and (first is None or not first.ok):  # The budget ran out first, or results were not judged.
        status, errors = Status.UNABLE, [search.summary]
    data: dict[str, Any] = {
        "ok": not status,
        "summary": reworded(search.summary),
        "culprits": found,
        "flaky": [describe_outcome(each).data for each in search.flaky],
        "other_failures": [describe_outcome(each).data for each in search.other_failures],
        **({"error": reworded(" ".join(errors))} if errors else {}),
    }
    return Report(data, [*(line for each in found for line in _lines(each)), data["summary"]], status)


def _described(culprit: Culprit) -> dict[str, Any]:
    return {
        **{key: getattr(culprit, key) for key in ("ops", "minimal", "confirmed", "note", "attempts", "repeats")},
        "nodes": list(map(describe_node, culprit.nodes)),
        "outcome": describe_outcome(culprit.outcome).data,
        "program": culprit.program.to_text(),
        "saved": None,
        "private": "",
        "explanation": None,
    }


def _follow_up(culprit: Culprit, options: argparse.Namespace, data: dict[str, Any], number: int) -> list[str]:
    """Save first, so that an interrupted explanation loses nothing. Gives what went wrong."""
    from .._search.culprit import reduction_of

    reduction = reduction_of(culprit)
    folder = options.save and (options.save if number == 1 else options.save / str(number))
    errors = []
    try:
        if folder:
            data["saved"] = str(culprit.save(folder, options.real_values))
            reproducer = reduction.reproducer_with_real_values if options.real_values else reduction.reproducer
            data["private"] = reproducer.plain_disclosure
    except IrrunError as error:
        errors.append(str(error))
    if options.explain and reduction.is_finished:
        data["explanation"] = str(culprit.explain()).splitlines()
        if data["saved"]:  # The report now holds the explanation.
            culprit.save(folder, options.real_values)
    return errors


def _lines(culprit: dict[str, Any]) -> list[str]:
    outcome, text = culprit["outcome"], culprit["program"].rstrip().splitlines()
    lines = [f"{', '.join(culprit['ops']) or 'A program with no op'} fails at stage {outcome['stage']}"]
    lines += [f"  {line[:400]}" for line in outcome["message"].strip().splitlines()[:5]]
    lines += ["  at {name} ({op}) {origin}".format(**node).rstrip() for node in culprit["nodes"][:_MOST_LINES]]
    lines += [f"  {line}" for line in filter(None, (culprit["note"], *(culprit["explanation"] or ())))]
    shown = text if len(text) <= _MOST_LINES else [*text[:_MOST_LINES], "..."]
    lines += ["", *(f"    {line[:400]}" for line in shown), ""]
    return lines + list(filter(None, (culprit["private"], culprit["saved"] and f"saved to {culprit['saved']}")))
