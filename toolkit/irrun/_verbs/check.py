"""`check`: one run of a program on a backend."""

from __future__ import annotations

from typing import Any

from .._compilers.registry import resolve
from .._compilers.session import Session
from .._engine.load import borrow
from .._judge.outcome import Outcome


def check(source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> Outcome:
    """Compile and run `source` on a backend, in a worker process, and say how far it got. `options` are `load`'s."""
    program = borrow(source, args, **options)
    with Session(resolve(backend, program), program) as session:
        return session.check(program)
