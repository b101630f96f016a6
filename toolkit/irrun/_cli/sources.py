"""The options that name a source, which every verb has."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from itertools import product
from pathlib import Path
from typing import Any

from .._errors import IrrunError
from .._limits import MAX_TEXT_BYTES


def add_source(parser: argparse.ArgumentParser, all_help: str = "") -> None:
    parser.add_argument("source", help="a model, IR, a log or a test-case folder; - reads standard input")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--entry", help="which program of the file: a function, a pass, or a position from 0")
    if all_help:
        which.add_argument("--all", action="store_true", help=all_help)
    add_trusted(parser)


def add_trusted(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trusted", action="store_true", help="open a .pt2 file even if that runs code in it")


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--inputs", type=Path, help="an .npz file; without it, seeded inputs are generated")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="where the engine runs: cpu (the default), cuda or cuda:N")


def loading(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that every function takes which loads a source."""
    return {
        "source": source_of(options.source),
        "args": options.inputs,
        "entry": options.entry,
        "trusted": options.trusted,
    }


def spare_sources(options: argparse.Namespace, *outputs: Path | None) -> None:
    """An output that is named on the command line is replaced, as by any tool, unless it is also being read."""
    for output, given in product(filter(None, outputs), filter(None, (options.source, options.inputs))):
        with contextlib.suppress(OSError):
            if output.expanduser().samefile(os.path.expanduser(given)):
                raise IrrunError(f"Cannot write {output}: this command reads it. Choose another name.")


def source_of(name: str) -> Path | bytes:
    if name != "-":
        return Path(name)
    if sys.stdin is None:
        raise IrrunError("Standard input is closed.")
    return sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
