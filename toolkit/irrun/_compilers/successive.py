"""Successive calls of a compiled program: which of them share one artifact, and what each leaves for the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._engine.store import Restoring, Store, restored
from .._graph.equality import are_same, layout_of
from .._graph.model import Value
from .._graph.program import Program, arguments_of, derive, format_of, with_signature
from .._judge.outcome import Outcome, first_line
from .._runner.payload import written
from .._runner.runner import Job, Runner, Watch
from .._runner.worker import Reply
from .._support.errors import Unprepared
from .backend import Backend, can_rerun, compiler_of, steps_of
from .compiler import Step
from .references import with_state
from .steps import varying_axes
from .training import repeatable

Arguments = Sequence[Sequence[Any]]  # Those of each call.


@dataclass(frozen=True)
class Call:
    """One of several calls. Its results are run number `run` of the `reply`, unless it ended in a `failure`.

    `program` has its arguments, and the buffers that it started from. `artifact` is the position of the call for which
    what it ran was compiled.
    """

    program: Program
    reply: Reply
    run: int
    artifact: int
    failure: Outcome | None

    def repeats(self, other: Call) -> bool:
        """Whether it gave what the other did, to the bit."""
        ours, theirs = self.reply, other.reply
        if self.failure is not None or not (ours.runs and theirs.runs):
            return False
        results = Restoring(ours.runs[self.run]), Restoring(theirs.runs[other.run])
        return ours.effects[self.run] == theirs.effects[other.run] and all(map(are_same, *results))


@dataclass(frozen=True)
class Caller:
    """Makes calls of a `backend`. The `job` for a program and its steps must watch the buffers that are `carried`."""

    backend: Backend
    runner: Runner
    job: Callable[[Program, Sequence[Step]], Job]
    failure_in: Callable[[Reply], Outcome | None]

    def calls(self, program: Program, arguments: Arguments, store: Store) -> list[Call]:
        """Call the program on each of `arguments` in turn, up to the first that fails to run."""
        found: dict[int, Call] = {}
        pending, end = self._artifacts(program, arguments), len(arguments)
        while pending and (positions := pending.pop(0))[0] < end:
            runs = [arguments[at] for at in positions]
            varying = frozenset((program.entry.inputs[index].name, axis) for index, axis in _differing(runs))
            first = with_signature(derive(program, args=runs[0]), varying=varying)
            job = self.job(first, repeatable(first, steps_of(self.backend, first)))
            reply = self.runner.run(job, first, runs, store=store)
            try:
                failure = unless_fixed(self.failure_in(reply), first)
            except Unprepared:
                if not varying:
                    raise
                pending = sorted([*pending, *([at] for at in positions)])  # Each then shows what it does alone.
                continue
            complete = sum(len(run) == seen["count"] for run, seen in zip(reply.runs, reply.effects, strict=True))
            if failure is not None:
                positions = positions[: complete + 1]
                end = min(end, positions[-1] + 1)
            for run, at in enumerate(positions):
                ending = failure if at == positions[-1] else None
                found[at] = Call(derive(program, args=arguments[at]), reply, run, positions[0], ending)
                if run < complete and at + 1 < end:
                    program = with_state(program, _buffers_after(reply, run, job.watch, program))
        return [found[at] for at in range(end)]

    def _artifacts(self, program: Program, arguments: Arguments) -> list[list[int]]:
        """The positions of the calls that share each compile: all of them, wherever the backend allows."""
        if len(arguments) == 1 or not can_rerun(self.backend, program):
            return [[at] for at in range(len(arguments))]
        # A function's code has no guards, which in `torch.compile` would have it compile again for another layout.
        minds_layout = self.runner.setup.function is not None and format_of(program).has_strides
        is_in_order = bool(carried(self.backend, program))
        found: list[tuple[Any, list[int]]] = []

        for at, args in enumerate(arguments):
            key = steps_of(self.backend, derive(program, args=args)), minds_layout and layout_of(args)
            usable = found[-1:] if is_in_order else found
            fitting = (calls for its, calls in usable if its == key)
            if (calls := next(fitting, None)) is None:
                found.append((key, calls := []))
            calls.append(at)
        return [calls for _, calls in found]


def carried(backend: Backend, program: Program) -> list[Value]:
    """The constants that one call leaves changed for the next."""
    return written(program, program.entry.captures) if compiler_of(backend).sees_inputs else []


def unless_fixed(failure: Outcome | None, program: Program) -> Outcome | None:
    """The failure. Raises `Unprepared` if it may only be that export fixes a size which irrun asked it to keep dynamic.

    It does so with a size of 1, and with the length of an RNN. Any other failure to convert needs no second size.
    """
    if failure is not None and failure.stage == "convert" and format_of(program).is_module and varying_axes(program):
        raise Unprepared(f"It cannot be converted for more than one size: {first_line(failure)}")
    return failure


def first_alike(programs: Sequence[Program], at: int) -> int:
    """The position of the first of `programs` that has the same arguments as the one `at` this position."""
    args = arguments_of(programs[at])
    return next((each for each in range(at) if are_same(arguments_of(programs[each]), args)), at)


def _differing(runs: Arguments) -> Iterator[tuple[int, int]]:
    """The positions and axes of the tensors whose sizes are not the same in all runs."""
    for index, values in enumerate(zip(*runs, strict=True)):
        shapes = (getattr(each, "shape", ()) for each in values)
        yield from ((index, axis) for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1)


def _buffers_after(reply: Reply, run: int, watch: Watch, program: Program) -> dict[str, Any]:
    """What a run left in the constants that were watched. So no rounding builds up between it and the reference."""
    results, end = reply.runs[run], len(reply.runs[run]) - len(reply.effects[run]["overwritten"])
    state = zip(watch.state, results[end - len(watch.state) : end], strict=True)
    return {name: restored(content) for name, content in state if name in program.constants}
