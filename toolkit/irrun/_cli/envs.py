"""List the environments that irrun has built and cached, or clear them."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from .report import Report, Status

if TYPE_CHECKING:
    from .._runner.environments import Environment


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear",
        action="extend",
        nargs="*",
        metavar="WHICH",
        help="remove all, or those with this name, package or requirement",
    )


def perform(options: argparse.Namespace) -> Report:
    from .._runner.environments import clear_environments, list_environments

    if options.clear is None:
        found = list_environments()
        total = f"{len(found)} environment(s), {_size(sum(each.size for each in found))}"
        return Report({"ok": True, "environments": list(map(_described, found))}, [*map(_line, found), total])
    removed, kept = clear_environments(options.clear or None)
    lines = [f"removed {_line(each)}" for each in removed] + [f"kept {_line(each)}" for each in kept]
    total = f"{len(removed)} environment(s) removed, {_size(sum(each.size for each in removed))} freed"
    data = {"ok": not kept, "removed": list(map(_described, removed)), "kept": list(map(_described, kept))}
    return Report(data, [*lines, total], Status.UNABLE if kept else Status.WELL)


def _described(environment: Environment) -> dict[str, Any]:
    return {**vars(environment), "path": str(environment.path), "last_used": environment.last_used.isoformat()}


def _line(each: Environment) -> str:
    return (
        f"{each.name}  {_size(each.size):>9}  {each.last_used:%Y-%m-%d}  {each.state:10}  {' '.join(each.requirements)}"
    )


def _size(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
