"""A backend op by op, from two compiles: the program untouched, and the program with every value exposed.

The second says which op is wrong. The first says whether the user's program is, since watching changes fusion.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ..._compilers.backend import Backend
from ..._engine.added.table import credit
from ..._engine.executors import reference_name
from ..._formats.inputs import arguments_of
from ..._graph.program import Program
from ..._judge.exposure import flattened
from ..._runner.outcome import UNKNOWN
from ..._runner.payload import compilable
from ..._runner.process import Poll
from ..._runner.session import Session, Watched
from ..._support import quota as _quota
from ..._support.errors import IrrunError
from .conclusion import Conclusion, Sought
from .findings import Findings, Sides
from .overrides import Tolerances

_WORTH_A_WORKER = 100  # Ops. A smaller program compiles twice before a second worker has started.


def on_backend(
    programs: Sequence[Program],
    backend: Backend,
    tolerances: Tolerances,
    memory: Any,
    poll: Poll,
    sought: Sought = None,
    lazily: bool = False,
) -> list[Findings]:
    """`programs` differ only in their inputs, which they all hold.

    `lazily` is for a caller that wants the values: where the outputs are right, the ops are left `unjudged`.
    """
    stopped = threading.Event()

    def polled() -> None:
        poll()
        if stopped.is_set():
            raise IrrunError("The comparison was abandoned.")

    visible = compilable(programs[0], backend._recipe.numbers)
    flat, owners = flattened(visible)
    arguments = [arguments_of(program) for program in programs]
    with Session(backend, programs[0], polled) as session, ThreadPoolExecutor(1) as other:
        _ = session.python
        at_once = not backend._is_exclusive and len(flat.nodes) > _WORTH_A_WORKER and _quota.workers() > 1
        try:
            pending = other.submit(session.watch, flat, arguments, memory) if at_once else None
            outcomes = session.check_each(programs)
            runs = any(outcome.stage == "mismatch" or not outcome._failed for outcome in outcomes)
            watched = pending.result() if pending else session.watch(flat, arguments, memory) if runs else Watched([])
        except BaseException:
            stopped.set()
            raise
        found: list[Findings] = []
        for index, (program, outcome) in enumerate(zip(programs, outcomes, strict=True)):
            sides = Sides(backend.name, reference_name(program))
            findings = Findings(program, sides, [], [visible.nodes[owner].name for owner in owners], outcome=outcome)
            findings.unknown = outcome._headline() if outcome.stage == UNKNOWN else ""
            findings.remarks += filter(None, [credit(program)])
            is_first = not any(each.culprit or each.failure for each in found)
            run = Conclusion(findings, session, replace(flat, _args=arguments[index]), tolerances, is_first, sought)
            if lazily and not outcome._failed and watched.runs:
                run.put_off(watched.runs[index])
            else:
                run.conclude(watched.runs[index] if watched.runs else None, watched.obstacle)
            found.append(findings)
        return found
