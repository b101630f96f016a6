"""A workload's first run on a backend, by each route that its user may take. Every verb starts with it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from ..._graph.program import Program, as_training, format_of, with_fixed_arguments
from ..._graph.types import TensorType
from ..._judge.outcome import UNKNOWN, Outcome, at_call, call_of, failure_of, first_line, merged, right_in
from ..._runner.payload import written
from ..._runner.worker import Reply
from ..._support import quota
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.threads import on_threads
from ..backend import Backend, takes_option, with_options
from ..session import Session
from ..steps import parameters
from .workload import Workload

if TYPE_CHECKING:
    from ..._formats.aten.snapshot import Snapshot
    from .run import OwnRun

_MANY_TENSORS = 40  # A model with fewer compiles a second time before another worker has compiled at all.
_COPIES = 32  # Of a model's weights, that memory must have room for: each compiler makes several, and so does eager.

# Makes one compile and its calls. It is given the graph that is compiled, or None for the user's own model.
Ask = Callable[[Program | None, Callable[[], Outcome]], Outcome]


def directly(program: Program | None, make: Callable[[], Outcome]) -> Outcome:
    """An `Ask` outside a search. A search runs the reference itself, if the compile fails."""
    return make()


@dataclass(frozen=True)
class FirstRun:
    """The `outcome` of all routes. Where that is a failure, `backend` has the options of the route that showed it.

    It was then the user's `own` run that failed, or else a `program`, as the call of that number.
    """

    outcome: Outcome
    backend: Backend
    own: OwnRun | None = None
    program: Program | None = None
    passes_without_grad: bool = False

    @property
    def number(self) -> int:
        """Which call failed, counting those of all compiled artifacts. Those that irrun adds come after the user's."""
        return call_of(self.outcome) + (self.own.start if self.own else 0)


def first_run(workload: Workload, session: Session, ask: Ask = directly) -> FirstRun:
    """Run the user's own model where the backend takes one and it can be sent there, and otherwise its graph."""
    model, why = workload.model, ""
    if model is not None and session.compiler.own_steps and (workload.trains(session.backend) or not workload.backward):
        try:
            with contextlib.ExitStack() as stack:
                return _until_failure(_own_routes(workload, session, ask, stack))
        except NoRoom:
            raise
        except IrrunError as error:
            why = str(error).partition("\n")[0].rstrip(".")
    found = _until_failure(_graph_routes(workload, session, ask))
    outcome = found.outcome
    if why:
        outcome = replace(outcome, covered=(f"the graph in place of your own model ({why})", *outcome.covered))
    is_judged = outcome.ok and session.runs and bool(right_in(outcome))
    if is_judged and (doubt := workload.unfaithful(session.backend.name, carries_state=session.compiler.sees_inputs)):
        outcome = replace(outcome, stage=UNKNOWN, message=doubt)
    return replace(found, outcome=outcome)


def _until_failure(runs: Iterator[FirstRun]) -> FirstRun:
    outcomes, passes = [], False
    for run in runs:
        outcomes.append(run.outcome)
        if failure_of(run.outcome):
            break
        passes |= run.own is not None and not run.own.grad
    return replace(run, outcome=merged(outcomes), passes_without_grad=passes and bool(run.own and run.own.grad))


def _begun(
    workload: Workload, session: Session, ask: Ask, stack: contextlib.ExitStack
) -> Iterable[tuple[Session, OwnRun, Callable[[], Outcome]]]:
    """Each run with its session, and a function that gives its outcome. Those of a large model begin side by side.

    Not so in a search, which expects the first to fail, and has other work for the spare core.
    """
    from .routes import own_runs

    assert workload.model is not None
    runs = ((session.variant(backend), run) for backend, run in own_runs(workload, session.backend))
    if ask is not directly or session.compiler.exclusive or not _is_worth_two_workers(workload.model.snapshot):
        return ((route, run, partial(run.check, route)) for route, run in runs)
    session.release()
    start = stack.enter_context(on_threads(2))

    def judged(route: Session, run: OwnRun, sent: Future[Reply]) -> Outcome:
        return run.check(route, sent.result())

    return [(route, run, partial(judged, route, run, start(run.sending(route)))) for route, run in runs]


def _is_worth_two_workers(snapshot: Snapshot | None) -> bool:
    sizes = [memoryview(each).nbytes for each in snapshot.blobs] if snapshot else []
    return len(sizes) > _MANY_TENSORS and quota.workers() > 1 and sum(sizes) * _COPIES < quota.memory()


def _own_routes(workload: Workload, session: Session, ask: Ask, stack: contextlib.ExitStack) -> Iterator[FirstRun]:
    """Raises `IrrunError` where the worker's copy of the model cannot stand for the user's."""
    from .routes import has_numbers

    for route, run, check in _begun(workload, session, ask, stack):
        session.release()
        with route:
            outcome = ask(None, check)
            if (failure := failure_of(outcome)) is not None:
                if failure.kind == "count" and has_numbers(run) and session.compiler.numbers != "all":
                    raise IrrunError("it returns plain numbers, which the converted model may leave out")
                if failure_of(eagerly := run.check_eagerly(route)):
                    raise IrrunError(f"its copy in the worker does otherwise in eager PyTorch: {first_line(eagerly)}")
        found = FirstRun(outcome, route.backend, own=run)
        if outcome.stage == UNKNOWN and run.eager.is_open and not run.eager.writes:
            found = _by_own_choices(found, workload, session, run.differentiates, ask)
        yield found


def _by_own_choices(own: FirstRun, workload: Workload, session: Session, trains: bool, ask: Ask) -> FirstRun:
    """Settle results that hang on the backend's draws or choices by the graph, which can be made to show them.

    A recording has other ops than the compiler is given, so a fault on that says nothing of the user's run.
    """
    from ..._formats.aten.recorded_format import RecordedFormat

    with contextlib.suppress(IrrunError):
        found = _graph_route(workload, session, own.backend, trains, ask)
        is_exported = not isinstance(format_of(workload.program), RecordedFormat)
        if found.outcome.ok or (found.outcome.stage == "mismatch" and is_exported):
            covered = dict.fromkeys((*own.outcome.covered, *found.outcome.covered))
            return replace(found, outcome=replace(found.outcome, covered=tuple(covered)))
    return own


def _graph_routes(workload: Workload, session: Session, ask: Ask) -> Iterator[FirstRun]:
    backend, program, model = session.backend, workload.program, workload.model
    trains = workload.trains(backend) and not workload.backward
    if not (trains and backend.options.get("grad")):
        yield _graph_route(workload, session, backend, False, ask)
    if model is None or workload.backward or not takes_option(backend, "grad") or session.runner.setup.function:
        return
    is_wanted = model.grad and model.is_trainable and "grad" not in backend.options
    if trains or (is_wanted and not written(program, parameters(program))):
        yield _graph_route(workload, session, with_options(backend, grad=True), trains, ask)


def _graph_route(workload: Workload, session: Session, backend: Backend, trains: bool, ask: Ask) -> FirstRun:
    programs = list(map(with_fixed_arguments, workload.programs()))
    if trains:
        programs = [for_training(each, workload) for each in programs]
    if len(programs) == 1 and format_of(programs[0]).is_module and session.compiler.reruns and session.runs:
        programs += _more_calls(programs[0], session.compiler.sees_inputs)

    def check() -> Outcome:
        outcomes: list[Outcome] = []
        session.release()
        for _, alike in groupby(programs, key=lambda each: each.entry):
            group = list(alike)
            with session.variant(backend, group[0]) as route:
                made = route.check_calls(group, is_valid=ask is not directly)
            last = next((at for at, each in enumerate(made) if failure_of(each)), len(made) - 1)
            outcomes += [replace(each, covered=made[last].covered) for each in made[: last + 1]]
            if failure_of(made[last]):
                return merged([*outcomes[:-1], at_call(outcomes[-1], len(outcomes) - 1, len(programs))])
        return merged(outcomes)

    outcome = ask(programs[0], check)
    return FirstRun(outcome, backend, program=programs[call_of(outcome)])


def _more_calls(program: Program, carries_state: bool) -> Sequence[Program]:
    """The same call again, and at other sizes. A file that cannot keep the model's state is right only once."""
    from ..._formats.aten.sizes import other_sizes

    if not carries_state and written(program, program.entry.captures):
        return []
    return [program, *other_sizes(program)]


def for_training(program: Program, workload: Workload) -> Program:
    """A graph of the workload's model, in which those tensors require a gradient that do in the user's call."""
    assert workload.model is not None
    tensors = [value for value in program.entry.inputs if isinstance(value.type, TensorType)]
    inputs = [value.name for value, is_so in zip(tensors, workload.model.requires_grad, strict=False) if is_so]
    frozen = [
        value.name for value in parameters(program) if format_of(program).base_name(value.name) in workload.model.frozen
    ]
    return as_training(program, inputs, frozen)
