"""`find_culprits`: the smallest program, or part of the user's source, for each way in which a backend fails."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._compilers.own.workload import Workload
from .._graph.model import Node
from .._graph.program import Program
from .._judge.tolerance import Tolerance
from .._runner.runner import width_of
from .._search.culprits import Culprits
from .._search.progress import Printer
from .._support.errors import IrrunError

if TYPE_CHECKING:
    from .._formats.aten.snapshot import Snapshot
    from .compare.findings import Bound


def find_culprits(
    source: Any,
    args: Any = None,
    max_granularity: int | None = None,
    runtime_errors: bool = True,
    *,
    backend: Any = None,
    inputs: Sequence[Any] | None = None,
    backward: bool | None = None,
    workers: int | None = None,
    budget: float | None = None,
    progress: bool | Callable[[Any], None] = True,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Culprits:
    """Yield, lazily, the smallest program for each distinct way in which `backend` fails on `source`.

    `workers` is how many candidates may be compiled at once: by default one, and for the proof one for each spare core.
    `budget` is in seconds; when it runs out, or on an interrupt, the best result so far is yielded.
    `progress` is True to print, False not to, or a function to call.
    Candidates are compiled on `executor`, a Dask `Client` or `concurrent.futures` executor, if there is one. Each
    answer is appended to the file `checkpoint`, from which the same search goes on without asking again.
    `max_granularity` caps the run of ops that one deletion takes out, and `runtime_errors=False` looks only for
    failures to convert or compile; both are named as in LiteRT. `inputs` and `backward` are as for `check`, and
    `options` are those of `load`.
    """
    for name, value in (("workers", workers), ("max_granularity", max_granularity)):
        if value is not None and not (isinstance(value, int) and value >= 1):
            raise IrrunError(f"{name} must be a whole number of at least 1, not {value!r}.")
    check_budget(budget)
    if not (executor is None or hasattr(executor, "submit")):
        raise IrrunError(f"executor is a concurrent.futures executor or a Dask Client; not {repr(executor)[:80]}.")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise IrrunError(f"checkpoint is the path of a file; not {checkpoint!r}.")
    workload = source
    if not isinstance(source, Workload):
        workload = Workload(source, args, inputs, backward, options, backends=[backend] * (executor is None))
    listener = Printer() if progress is True else progress or None
    chosen, workers = workload.backend(backend), workers or (None if executor is None else width_of(executor))
    path = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
    settings = workers, budget, listener, max_granularity, runtime_errors, executor, path
    return Culprits(workload, chosen, *settings, blame=blame_in_file)


def check_budget(budget: Any) -> None:
    if budget is not None and not (isinstance(budget, int | float) and budget >= 0):
        raise IrrunError(f"budget is a number of seconds, not {budget!r}.")


def blame_in_file(file: Program, snapshot: Snapshot, number: int) -> Node | None:
    """The op of a converted file that does otherwise than the model in that call, with the line that it came from."""
    from .compare.provenance import compare_with_module

    bound = snapshot.call(_bound, file, number)
    findings = compare_with_module(bound, None, Tolerance(), None, None)
    if (node := findings.first_mismatch) is None:
        return None
    name = (findings.counterparts or {}).get(node.name)
    return next((replace(node, origin=each.origin) for each in bound.module.nodes if each.name == name), node)


def _bound(snapshot: Snapshot, file: Program, number: int) -> Bound:
    from .._guest.modules import as_module
    from .._judge.eager import copy_of
    from .compare.provenance import bind

    with copy_of(snapshot, share=True) as (model, calls, _):
        return bind(file, as_module(model, *calls[number]), *calls[number])
