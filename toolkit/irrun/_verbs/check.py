"""`check`: the user's own run of a model, or a program's, on a backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from .._compilers.own.first import first_run
from .._compilers.own.workload import Workload
from .._compilers.session import Session
from .._judge.outcome import Outcome, failure_of

if TYPE_CHECKING:
    from .checks import Checks


@overload
def check(source: Any, args: Any = ..., *, backend: list[Any] | tuple[Any, ...], **options: Any) -> Checks: ...
@overload
def check(source: Any, args: Any = ..., *, backend: object = ..., **options: Any) -> Outcome: ...
def check(
    source: Any,
    args: Any = None,
    *,
    backend: Any = None,
    inputs: Sequence[Any] | None = None,
    backward: bool | None = None,
    **options: Any,
) -> Outcome | Checks:
    """Compile and run `source` on a backend, in a worker process, and say how far it got. `options` are `load`'s.

    `inputs` is a list of several `args`: successive calls of one compiled artifact. `backward` says whether each is
    followed by a backward pass; by default it is on inductor, for a module that trains.
    With a list of backends it gives a table of them, with the op at which each stops.
    """
    if isinstance(backend, list | tuple):
        from .checks import check_each

        return check_each(Workload(source, args, inputs, backward, options, backends=backend[:1]), backend)
    workload = Workload(source, args, inputs, backward, options, copy=False, backends=[backend])
    with Session(workload.backend(backend), None) as session:
        outcome = first_run(workload, session).outcome
        if failure_of(outcome):  # A search is likely to follow.
            session.runner.start(confirms=True)
        return outcome
