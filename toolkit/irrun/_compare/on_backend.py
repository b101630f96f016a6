"""A backend op by op, from two compiles: the program untouched, and the program with every value exposed.

The second says which op is wrong. The first says whether the user's program is, since watching changes fusion.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from .. import _quota
from .._backends.outcome import UNKNOWN
from .._backends.payload import compilable
from .._backends.process import Poll
from .._backends.session import Session
from .._backends.spec import Backend
from .._engine.added.table import credit
from .._engine.executors import reference_name
from .._errors import IrrunError
from .._files import NoRoom
from .._formats.inputs import arguments_of
from .._graph.program import Program
from .._judge.exposure import exposed, flattened
from .conclusion import Conclusion, Sought
from .findings import Findings, Sides
from .overrides import Tolerances

_WORTH_A_WORKER = 100  # Ops. A smaller program compiles twice before a second worker has started.


@dataclass
class Watched:
    """`runs` has the values for each of the inputs; or there are none, and `obstacle` says why."""

    runs: list[Mapping[str, Any]]
    obstacle: str = ""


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

    visible = compilable(programs[0])
    flat, owners = flattened(visible)
    arguments = [arguments_of(program) for program in programs]
    with Session(backend, visible, polled) as session, ThreadPoolExecutor(1) as other:
        _ = session.python
        at_once = not backend._is_exclusive and len(flat.nodes) > _WORTH_A_WORKER and _quota.workers() > 1
        try:
            pending = other.submit(watch, session, flat, arguments, memory) if at_once else None
            outcomes = session.check_each(programs)
            runs = any(outcome.stage == "mismatch" or not outcome._failed for outcome in outcomes)
            watched = pending.result() if pending else watch(session, flat, arguments, memory) if runs else Watched([])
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


def watch(session: Session, program: Program, arguments: Sequence[Sequence[Any]], memory: Any = None) -> Watched:
    """Every value of `program` as the backend computes it. Where it cannot return them all, then the plain floats."""
    obstacle, tried = "", None
    for plain in (False, True):
        exposure = exposed(program, plain=plain)
        if exposure.keys == tried or not exposure.keys:
            break
        tried = exposure.keys
        try:
            outcome, runs = session.outputs(exposure.program, arguments, memory)
        except NoRoom:
            raise
        except IrrunError as error:
            session.poll()
            obstacle = str(error).partition("\n")[0]
            continue
        values = [exposure.values(results) for results in runs]
        if outcome.ok and all(each is not None for each in values):
            return Watched([each for each in values if each is not None])
        obstacle = "it returned too few or too many" if outcome.ok else f"stage {outcome.stage}: {outcome._headline()}"
        if outcome.stage == "timeout":
            break
    return Watched([], obstacle)
