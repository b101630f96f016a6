"""Compile and run a program on a backend, and say how far it got."""

from __future__ import annotations

import argparse

import irrun

from .backends import add_backend, source_and_backend
from .report import Report, describe_outcome
from .sources import add_inputs, add_source


def add_options(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    add_inputs(parser)
    add_backend(parser)


def perform(options: argparse.Namespace) -> Report:
    return describe_outcome(irrun.check(**source_and_backend(options)))
