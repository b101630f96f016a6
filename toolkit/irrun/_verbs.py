"""`check` and `compare`, which join the engine, the backends and the search."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._backends.outcome import Outcome
from ._backends.session import Session
from ._backends.spec import resolve
from ._compare import engine
from ._compare.judge import Tolerance
from ._engine.executors import reference_name
from ._errors import IrrunError
from ._formats.load import load

if TYPE_CHECKING:
    from ._compare.comparison import Comparison


def check(source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> Outcome:
    """Compile and run `source` on a backend, in a worker process, and say how far it got. `options` are `load`'s."""
    program = load(source, args, **options)
    with Session(resolve(backend, program), program) as session:
        return session.check(program)


def compare(
    source: Any,
    args: Any = None,
    *,
    backend: Any = None,
    reference: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Comparison:
    """Compare irrun's engine with eager PyTorch, op by op. `options` are those of `load`.

    With `backend`, that backend's final outputs are compared instead; if they are wrong, a search finds the op to
    blame. `rtol` and `atol` replace the tolerances that go by dtype.
    """
    from ._compare.comparison import Comparison

    program = load(source, args, **options)
    if reference is not None:
        raise IrrunError("reference= is not available: the reference is eager PyTorch, or for IR the engine.")
    tolerance = Tolerance(rtol, atol)
    if backend is None and program.format == "aten":
        return Comparison(program, engine.rows(program, tolerance), "the engine against eager PyTorch")

    from ._reduce.blame import backend_rows

    chosen = resolve(backend, program)._with_tolerance(tolerance)
    rows, failure = backend_rows(program, chosen)
    return Comparison(program, rows, f"{chosen.name} against {reference_name(program)}", failure)
