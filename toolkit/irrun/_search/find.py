"""`find_culprits`: its arguments, checked before any compile."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._compilers.registry import resolve
from .._formats.load import load
from .._runner.executors import width_of
from .._support.errors import IrrunError
from .culprits import Culprits
from .progress import Printer


def find_culprits(
    source: Any,
    args: Any = None,
    max_granularity: int | None = None,
    runtime_errors: bool = True,
    *,
    backend: Any = None,
    workers: int | None = None,
    budget: float | None = None,
    progress: bool | Callable[[Any], None] = True,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Culprits:
    """Yield, lazily, the smallest program for each distinct way in which `backend` fails on `source`.

    `workers` is how many candidates may be compiled at once. `budget` is in seconds; when it runs out, or on an
    interrupt, the best result so far is yielded. `progress` is True to print, False not to, or a function to call.
    Candidates are compiled on `executor`, a Dask `Client` or `concurrent.futures` executor, if there is one. Each
    answer is appended to the file `checkpoint`, from which the same search goes on without asking again.
    `max_granularity` caps the run of ops that one deletion takes out, and `runtime_errors=False` looks only for
    failures to convert or compile; both are named as in LiteRT. `options` are those of `load`.
    """
    for name, value in (("workers", workers), ("max_granularity", max_granularity)):
        if value is not None and not (isinstance(value, int) and value >= 1):
            raise IrrunError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
        raise IrrunError(f"budget is a number of seconds, not {budget!r}.")
    if not (executor is None or hasattr(executor, "submit")):
        raise IrrunError(f"executor is a concurrent.futures executor or a Dask Client; not {repr(executor)[:80]}.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise IrrunError(f"checkpoint is the path of a file; not {checkpoint!r}.")
    program = load(source, args, **options)
    listener = Printer() if progress is True else progress or None
    chosen, workers = resolve(backend, program), workers or (1 if executor is None else width_of(executor))
    path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
    return Culprits(program, chosen, workers, budget, listener, max_granularity, runtime_errors, executor, path)
