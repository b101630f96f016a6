"""The graphs in which a failure of the first run may show. One is trusted only once it is seen to fail in that way."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from .._compilers.backend import Backend, compiler_of, without_options
from .._compilers.own.first import FirstRun, for_training
from .._compilers.own.workload import Workload
from .._compilers.second_call import after_call
from .._graph.program import Program, as_second_call
from .._judge.failure import Failure
from .._judge.outcome import Outcome, call_of, failure_of, showing, wrong_in
from .._support.errors import IrrunError


@dataclass(frozen=True)
class Capture:
    """A graph, and the backend as it is to be run. It `is_tried` if the first run was just this."""

    title: str
    program: Program
    backend: Backend
    is_tried: bool = False
    is_likely: bool = False


def captures(workload: Workload, first: FirstRun) -> Iterator[Capture]:
    """The simplest first. Each is made only if those before it have not shown the failure."""
    if first.program is not None and not call_of(first.outcome):
        yield Capture("the program", first.program, first.backend, is_tried=True)
        return
    for number, (title, make, backend) in enumerate(
        _of_graph(workload, first) if first.program else _of_own(workload, first)
    ):
        try:
            program = make()
        except IrrunError:
            continue
        yield Capture(
            title, program, backend, is_likely=first.own is not None and not (number or call_of(first.outcome))
        )


def as_shown(outcome: Outcome | None, failure: Failure) -> Outcome | None:
    """A capture's outcome, if it shows the failure of the first run."""
    theirs = failure_of(outcome)
    if theirs is not None and not failure.wrong and theirs.same_as(failure, any_name=True):
        return outcome
    return showing(outcome, failure)


_Recipe = tuple[str, Callable[[], Program], Backend]


def _of_graph(workload: Workload, first: FirstRun) -> Iterator[_Recipe]:
    program = first.program
    assert program is not None
    yield "that call alone", lambda: program, first.backend
    earliest = next(each for each in workload.programs() if each.entry is program.entry)
    yield "it as a second call", partial(after_call, earliest, program), first.backend


def _of_own(workload: Workload, first: FirstRun) -> Iterator[_Recipe]:
    from .._compilers.own.model import graph_of
    from .._compilers.own.routes import evaluates, symbolic_axes

    run, model, number, backend = first.own, workload.model, call_of(first.outcome), first.backend
    assert run is not None and model is not None
    wrong = {run.eager.calls[number].kind_of(each.label) for each in wrong_in(first.outcome)}
    if wrong == {"plain"}:  # A graph has no Python values.
        return
    plain = without_options(backend, "grad")
    backends = [plain] * (not first.passes_without_grad) + [backend] * ("grad" in backend.options and run.grad)
    is_loaded = not (number or workload.has_inputs or workload.backward or evaluates(backend))
    symbolic = symbolic_axes(workload, backend)
    axes = symbolic if any(symbolic) or model.has_dynamic_shapes else model.varying
    exports = [
        cache(lambda: workload.program if is_loaded else graph_of(run.snapshot, number, axes=axes if number else ()))
    ]
    exports += [cache(partial(graph_of, run.snapshot, 0, axes=axes))] * (any(symbolic) and not number)

    def as_last_call(program: Program) -> Iterator[Callable[[], Program]]:
        yield lambda: program
        if number:
            yield partial(as_second_call, program)

    def forward(title: str, make: Callable[[], Program]) -> Iterator[_Recipe]:
        with contextlib.suppress(IrrunError):
            for variant in as_last_call(make()) if wrong != {"gradient"} else ():
                yield from ((title, variant, each) for each in backends)

    def training(make: Callable[[], Program]) -> Iterator[_Recipe]:
        with contextlib.suppress(IrrunError):
            for variant in as_last_call(for_training(make(), workload)):
                yield "it as a training program", variant, plain

    for export in exports:
        yield from forward("the exported graph", export)
    if mode := compiler_of(backend).tracing_mode:
        yield from forward(
            "the graph that the exporter sees", partial(graph_of, run.snapshot, number, axes=axes, mode=mode)
        )
    if run.differentiates:
        yield "one graph of both passes", partial(graph_of, run.snapshot, number, "joint"), plain
    if run.grad and model.is_trainable and compiler_of(backend).trains:
        for export in exports:
            yield from training(export)
    yield from forward("the ops that eager PyTorch runs", partial(graph_of, run.snapshot, number, "recording"))
