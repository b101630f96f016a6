"""Results: a JSON line each in a file, and a Markdown table."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .cases import Case, rows

VERSION = 1
HEADER = (
    "| Case | Ops | Tool | Candidates | Repeats | Nodes | First failure s | Whole wait s "
    "| Of own run | Result | Peak MB | Note |\n"
    "| --- | --: | --- | --: | --: | --: | --: | --: | --: | --: | --: | --- |"
)

Result = dict[str, Any]


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        file.write(json.dumps({"version": VERSION, **result}) + "\n")


def read(path: Path) -> list[Result]:
    """The last result of each row, in the order of the rows. One with times is not replaced by one without."""
    found: dict[tuple[Case, str], Result] = {}
    try:
        for text in path.read_text().splitlines():
            result = json.loads(text)
            if result["version"] != VERSION:
                raise ValueError(f"a line has version {result['version']}, not {VERSION}")
            row = Case(**result["case"]), result["tool"]
            if result["timed"] or not found.get(row, result)["timed"]:
                found[row] = result
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"Cannot read results from {path}: {error!r}") from error
    order = dict.fromkeys(row for place in sorted({case.place for case, _ in found}) for row in reversed(rows(place)))
    return [found[row] for row in reversed(order) if row in found]


def wait(result: Result) -> float | None:
    """The seconds from the call to the end."""
    return sum(result.get(key) or 0 for key in ("first", "search", "confirming")) if result["timed"] else None


def line(result: Result) -> str:
    """A result's `own` is the wait for the user's own failing run, if that was timed beside it."""
    case, more = Case(**result["case"]), "" if result["finished"] else "> "
    where = f"{case.place:.0%} in" if case.planted else case.model + ", second search" * case.is_second
    whole, own, is_tool = wait(result), result.get("own"), result["tool"] != "own"
    cells = (
        f"{case.fault} ({case.format}, {where})",
        _number(result["ops"]),
        result["tool"],
        is_tool and more + _number(result["calls"] - (result.get("repeats") or 0)),
        _number(result.get("repeats")),
        is_tool and more + _number(result["nodes"]),
        result["timed"] and _seconds(result.get("first")),
        whole and more + _seconds(whole),
        whole and own and f"{more}{whole / own:.1f}",
        _number(result.get("result")) + (" (wrong ops)" if result.get("holds") is False else ""),
        _number(round(result["peak"] / 1e6)),
        result["note"].replace("|", "\\|").replace("\n", " "),
    )
    return "| " + " | ".join(cell or "" for cell in cells) + " |"


def table(results: Iterable[Result]) -> str:
    return "\n".join([HEADER, *map(line, results)])


def _number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def _seconds(value: float | None) -> str:
    return "" if not value else f"{value:.2f}" if value < 10 else f"{value:.1f}"
