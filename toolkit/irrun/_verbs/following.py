"""`follow_value`: what one value has become at each later dump of a lowering."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dialects.dispatch import has_kernels
from .._engine.load import follow
from .._formats.dumps.mlir import shows_every_pass, snapshots_of
from .._formats.dumps.model import Snapshot
from .._formats.dumps.read import saved_dumps
from .._formats.source import Document, listed
from .._graph.program import Program, arguments_of, with_fixed_arguments
from .._judge.tolerance import largest_error
from .._support.errors import IrrunError
from .diff.verb import Counterpart, counterpart_in

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["pass", "name", "op", "shape", "verdict", "error", "note"]


def follow_value(dumps: Any, name: str, args: Any = None, *, entry: str | None = None) -> pd.DataFrame:
    """A row for each dump, with what the value or node `name` of the first has become there, and its error.

    `dumps` is a log of MLIR's pass dumps, an XLA dump folder of one module, or a list of programs in order.
    """
    import pandas as pd

    snapshots = _snapshots(dumps)
    first = with_fixed_arguments(follow(snapshots[0].program(entry), args))
    values = [(node, value) for node in first.nodes for value in node.outputs]
    names = (
        value.name for node, value in values if name.lstrip("%") in (value.name.lstrip("%"), node.name.lstrip("%"))
    )
    if (wanted := next(names, None)) is None:
        raise IrrunError(f"The first dump has no value {name!r}. It has {listed([each.name for _, each in values])}.")
    return pd.DataFrame(list(_rows(first, wanted, snapshots)), columns=_COLUMNS)


def _snapshots(dumps: Any) -> Sequence[Snapshot]:
    if isinstance(dumps, list | tuple) and dumps:
        return [Snapshot(str(at), partial(_document, each), is_source=True) for at, each in enumerate(dumps)]
    modules, entries = saved_dumps(dumps)
    if len(modules) > 1:
        raise IrrunError(f"The folder has several modules: {listed([each.label for each in modules])}. Dump only one.")
    if modules:
        return modules[0].snapshots()
    if len(entries) < 2 or not (found := snapshots_of(entries, complete=shows_every_pass(entries), runs=has_kernels)):
        raise IrrunError("follow_value takes a log of pass dumps, an XLA dump folder, or a list of programs.")
    return found


def _document(source: Any) -> Document:
    return Document.of(follow(source, None))


def _rows(first: Program, name: str, snapshots: Sequence[Snapshot]) -> Iterator[dict[str, Any]]:
    """Each dump is aligned with the last that had the value, so that no step is longer than it must be."""
    start = counterpart_in(first, first, name)
    if start is None or start.content is None:
        raise IrrunError(f"The engine cannot compute {name} in the first dump.")
    yield _row(snapshots[0].by or "The input", start, "agrees", 0.0)
    last, is_wrong = first, False
    for snapshot in snapshots[1:]:
        try:
            entry = first.entry.name if first.entry.name in snapshot.document.functions else None
            program = follow(snapshot.program(entry), arguments_of(first))
            found = counterpart_in(last, program, name)
        except IrrunError as error:
            yield {"pass": snapshot.by, "verdict": "not run", "note": str(error).partition("\n")[0]}
            continue
        if found is None:
            yield {"pass": snapshot.by, "verdict": "not aligned", "note": "It is fused, dropped or laid out otherwise."}
        elif found.content is None:
            yield _row(snapshot.by, found, "not run", None)
        else:
            distance = _error(found.content, start.content)
            verdict = "differs" if found.difference else "inherited" if is_wrong and distance != 0 else "agrees"
            yield _row(snapshot.by, found, verdict, distance)
            last, name, is_wrong = program, found.name, verdict != "agrees"


def _row(by: str, found: Counterpart, verdict: str, error: float | None) -> dict[str, Any]:
    cells = by, found.name, found.op, getattr(found.content, "shape", None), verdict, error, found.difference
    return dict(zip(_COLUMNS, cells, strict=True))


def _error(actual: Any, expected: Any) -> float | None:
    are_alike = all(isinstance(each, np.ndarray) and not each.dtype.hasobject for each in (actual, expected))
    return (
        largest_error(actual.reshape(expected.shape), expected) if are_alike and actual.size == expected.size else None
    )
