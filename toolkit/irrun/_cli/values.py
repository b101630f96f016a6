"""A run's outputs: printed, as JSON, saved, and compared with what a test case expects."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._formats.npz import write_npz
from .._graph.types import ordinary, type_of
from .._judge.tolerance import judge
from .._support.errors import IrrunError
from .report import strict

_MOST_VALUES = 100_000  # Of one output in JSON.


def shown(output: Any) -> str:
    if isinstance(output, list):
        return "\n".join([f"a sequence of {len(output)}", *map(shown, output)])
    if not isinstance(output, np.ndarray):
        return str(output)
    text = np.array2string(ordinary(output), separator=", ", threshold=200, max_line_width=120)
    return str(type_of(output)) + ("\n" if "\n" in text else " ") + text


def described(output: Any) -> Any:
    if isinstance(output, list):
        return list(map(described, output))
    if not isinstance(output, np.ndarray):
        return strict(output)
    values = strict(ordinary(output).tolist()) if np.prod([n or 1 for n in output.shape]) <= _MOST_VALUES else None
    return {"dtype": output.dtype.name, "shape": list(output.shape), "values": values}


def save(path: Path, outputs: Sequence[Any]) -> None:
    for position, output in enumerate(outputs):
        if not isinstance(output, np.ndarray) or output.dtype.hasobject:
            raise IrrunError(f"Cannot write {path}: it holds tensors of numbers, and output {position} is not one.")
    write_npz(path, [f"output_{position}" for position in range(len(outputs))], outputs)


def compared(outputs: Sequence[Any], expected: Sequence[Any]) -> list[dict[str, Any]]:
    """A check for each output."""
    if len(outputs) != len(expected):
        raise IrrunError(f"The test case expects {len(expected)} output(s), but the program has {len(outputs)}.")
    return [
        {"name": f"output {position}", "op": "expected output", "passed": not message, "message": message}
        for position, message in enumerate(map(_difference, outputs, expected))
    ]


def _difference(actual: Any, expected: Any) -> str:
    if isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            return f"expected a sequence of {len(expected)}, actual {len(actual)}"
        return next(filter(None, map(_difference, actual, expected)), "")
    if all(isinstance(each, np.ndarray) and each.dtype.kind not in "OSU" for each in (actual, expected)):
        return str(judge(actual, expected) or "")
    return "" if np.array_equal(actual, expected) else f"expected {shown(expected)}, actual {shown(actual)}"
