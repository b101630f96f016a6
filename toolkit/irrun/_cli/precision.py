"""Rank the ops by the error that each adds in float16 or bfloat16, or once it is quantized."""

from __future__ import annotations

import argparse
import math
from typing import Any

import irrun

from .._support.errors import IrrunError
from .._support.text import count, in_decibels
from .report import Report, Status, describe_node, records, reworded, strict
from .sources import add_inputs, add_samples, add_source, loading, source_of


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    add_samples(parser)
    against = parser.add_mutually_exclusive_group()
    against.add_argument("--dtype", help="float16, the default, or bfloat16")
    against.add_argument("--quantized", metavar="FILE", help="the quantized form of the source, to rank its layers")
    parser.add_argument("--keep", type=float, metavar="DB", help="name the fewest ops to leave in float for this SNR")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many ops to print; --json has all")


def perform(options: argparse.Namespace) -> Report:
    if options.top < 0:
        raise IrrunError(f"--top takes a number of ops, not {options.top}.")
    if options.keep is not None and not math.isfinite(options.keep):
        raise IrrunError(f"--keep takes a signal-to-noise ratio in dB, such as 30; not {options.keep}.")
    if options.samples and options.inputs:
        raise IrrunError("--inputs gives the arguments of one call, and --samples those of several. Use one of them.")
    given = {**loading(options), "inputs": options.samples}
    found: Any
    if options.quantized is None:
        found = irrun.rank_precision(**given, dtype=options.dtype or "float16")
        keys, line = ["dtype", "output_errors"], _error_line
    else:
        found = irrun.rank_precision(**given, quantized=source_of(options.quantized))
        keys, line = ["output_snrs"], _noise_line
    data = strict({key: getattr(found, key) for key in ("ok", "summary", *keys, "notes", "inputs_generated")})
    data |= {"worst": describe_node(found.worst), "table": records(found.table)}
    lines = [*map(line, found.table[: options.top].to_dict("records")), found.summary]
    status = Status.WELL if found.ok else Status.FAILURE
    if options.keep is not None:
        try:
            names = data["keep"] = found.keep(snr=options.keep)
        except IrrunError as error:  # The ranking is still worth printing.
            data |= {"ok": False, "keep": None, "error": reworded(str(error))}
            return Report(data, lines, status or Status.UNABLE)
        lines.append(f"For {options.keep:g} dB, leave {count(len(names), 'op')} in float{':' if names else '.'}")
        lines += [f"  {name}" for name in names]
    return Report(data, lines, status)


def _error_line(row: dict[str, Any]) -> str:
    return f"  {row['error']:7.1e}  {row['name']} ({row['op']})  {row['note']}".rstrip()


def _noise_line(row: dict[str, Any]) -> str:
    snr = "" if math.isnan(row["snr"]) else in_decibels(row["snr"])
    remarks = [row["cause"], f"{row['clipped']:.2%} clipped" if row["clipped"] > 0 else "", row["note"]]
    return f"  {snr:>7}  {row['name']} ({row['op']})  {'; '.join(filter(None, remarks))}".rstrip()
