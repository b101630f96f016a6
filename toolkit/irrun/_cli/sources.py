"""The options that name a source, which every verb has."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from itertools import product
from pathlib import Path
from typing import Any

from .._support.errors import IrrunError
from .._support.limits import MAX_TEXT_BYTES


class Once(argparse.Action):
    """Stores an option's value, as argparse does by default, but refuses a second one that would replace it."""

    def __call__(self, parser: argparse.ArgumentParser, options: Any, value: Any, name: str | None = None) -> None:
        first = vars(options).setdefault("_given", {}).setdefault(self.dest, value)
        if first is not value and first != value:
            raise argparse.ArgumentError(self, f"it takes one value, but was given {first} and {value}")
        setattr(options, self.dest, value)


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
    parser.add_argument(
        *("-i", "--inputs", "--input", "--flagfile"),
        action="append",
        type=_word,
        metavar="[NAME=]VALUE",
        help="an .npz, .npy, .pb, .safetensors or .pt file, Polygraphy's JSON, or IREE's 2x3xf32=... or file of flags; "
        "repeat it for more; without it, seeded inputs are generated",
    )


def add_samples(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--samples",
        action="extend",
        nargs="+",
        type=_word,
        metavar="FILE",
        help="in place of --inputs: several files, each with all the inputs of one call",
    )


def _word(text: str) -> str:
    from .._formats.input_files import Word

    return Word(text)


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
    """Refuse an output that the command also reads. Any other is replaced, as by any tool."""
    from .._formats.input_files import files_named

    for output, given in product(filter(None, outputs), (options.source, *files_named(options.inputs or ()))):
        with contextlib.suppress(OSError):
            if output.expanduser().samefile(os.path.expanduser(given)):
                raise IrrunError(f"Cannot write {output}: this command reads it. Choose another name.")


def source_of(name: str) -> Path | bytes:
    if name != "-":
        return Path(name)
    if sys.stdin is None:
        raise IrrunError("Standard input is closed.")
    return sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
