"""`OwnRun`: one copy of the user's model through its calls on a compiler, judged by eager calls of another."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._engine.store import Restoring, Store
from ..._formats.aten.format import AtenFormat
from ..._formats.aten.snapshot import Snapshot, with_original_names
from ..._formats.source import listed
from ..._graph.model import Function, Value
from ..._graph.program import Program
from ..._graph.types import Dim, TensorType, type_of
from ..._judge.eager import COUNT, GRADIENT, MEMORY, NAME, OUTPUT, STRIDES, Call, Eager, Mode, described, fault
from ..._judge.failure import Failure
from ..._judge.outcome import Outcome, at_call, failed, unknown
from ..._judge.tolerance import Tolerance
from ..._runner.worker import Reply
from ..._support.errors import RunError
from ..._support.text import count
from ..backend import steps_of, switched, with_options
from ..compiler import Step
from ..covered import route
from ..session import Session, until

Axes = Sequence[Sequence[int]]  # The dynamic axes of each tensor among a call's arguments.

_EAGERLY = [Step("run", "outputs = model(*inputs, **kwargs)")]
_MOST_LISTED = 6


@dataclass(frozen=True, eq=False)
class OwnRun:
    """The calls of `snapshot`, with gradients enabled if `grad`, each followed by a backward pass if `backward`."""

    snapshot: Snapshot
    grad: bool
    backward: bool
    axes: Axes = ()
    start: int = 0  # How many of the user's calls went to other artifacts before these.
    patched: Snapshot | None = None  # The same calls of another model, which the compiler gets in this one's place.

    @cached_property
    def eager(self) -> Eager:
        """Raises `RunError` if eager PyTorch does not take the calls."""
        return Eager.of(self.snapshot, self.grad, self.backward)

    @property
    def differentiates(self) -> bool:
        """Whether any backward pass is run: it may be that no output requires a gradient."""
        return any(call.labels(GRADIENT) for call in self.eager.calls)

    @cached_property
    def signature(self) -> Program:
        """A program with no ops, which has the types of the first call's leaves and outputs."""
        call = self.eager.calls[0]
        outputs = tuple(Value(label, type_of(call.results[label])) for label in call.labels(OUTPUT))
        return Program(Function(self.eager.name, with_axes(call.arguments, self.axes), (), outputs), {}, AtenFormat())

    def steps(self, session: Session, **options: Any) -> list[Step]:
        """The compiler's own, with some `options` changed."""
        steps = steps_of(with_options(session.backend, **options), self.signature, own=True)
        return steps if session.runs or session.compiler.error_stages else until(steps, "load", "run")

    def sending(self, session: Session) -> Callable[[], Reply]:
        """A function that makes the calls, on any thread. `check` takes its reply."""
        return partial(self._send, session, self.steps(session), self._all_wanted(session))

    def check(self, session: Session, reply: Reply | None = None, *, fresh: bool = False, **options: Any) -> Outcome:
        """Make the calls with the session's compiler, and judge each. A `fresh` worker has compiled nothing yet."""
        outcome = self._check(session, self.steps(session, **options), reply, fresh=fresh)
        switch = session.compiler.same_draws
        if not (switch and self.eager.has_drawn and outcome.stage == "unknown"):
            return outcome
        again = self._check(
            session, self.steps(session, **options | switched(session.backend, switch)), same_draws=True
        )
        if again.ok:
            return replace(again, covered=(*again.covered, f"random results with {switch.name}"))
        # The draws may be in another order after all, so that a difference shows nothing.
        return replace(outcome, message=f"{outcome.message} With {switch.name} it is no nearer to {NAME}.")

    def check_eagerly(self, session: Session) -> Outcome:
        """The same with no compiler. It shows whether the worker's copy does what ours does."""
        return self._check(session, _EAGERLY, same_draws=True)

    def differs_in(self, mode: Mode) -> bool:
        """Whether eager PyTorch itself gives other outputs in that mode."""
        try:
            others = Eager.of(self.snapshot, self.grad, self.backward, mode).calls
        except RunError:
            return False
        given = (
            {label: call.results.get(label) for label in (COUNT, *ours.labels(OUTPUT))}
            for call, ours in zip(others, self.eager.calls, strict=True)
        )
        return any(self.eager.judge(number, each, Tolerance(), False)[0] for number, each in enumerate(given))

    def _check(
        self,
        session: Session,
        steps: Sequence[Step],
        reply: Reply | None = None,
        *,
        fresh: bool = False,
        same_draws: bool = False,
    ) -> Outcome:
        wanted = self._all_wanted(session)
        reply = reply or self._send(session, steps, wanted, fresh=fresh)
        failure = session.failure_in(reply)
        outcome = self._judged(session, reply, wanted, same_draws) if session.runs else None
        if failure is not None and (outcome is None or outcome.stage != "mismatch"):
            outcome = at_call(failure, min(len(reply.runs), len(wanted) - 1), len(wanted))
        elif outcome is None:
            outcome = Outcome("ok", f"{session.backend.name} compiled the model; no result was judged.")
        made = min(len(reply.runs) + (failure is not None and reply.stage == "run"), len(wanted))
        covered = (*self._tried(session, made), *outcome.covered)
        return session.signed(replace(outcome, log=reply.log, covered=covered), reply.versions)

    def lowered(self, session: Session) -> bytes | None:
        """What stage `convert` makes of the model. None if there is no such stage, or if it fails."""
        if not session.compiler.lowered:
            return None
        return self._send(session, until(self.steps(session), "load", "run"), [[]], session.compiler.lowered).value

    def _send(
        self,
        session: Session,
        steps: Sequence[Step],
        wanted: Sequence[Sequence[str]],
        value: str = "",
        fresh: bool = False,
    ) -> Reply:
        compiles = steps is not _EAGERLY  # The model may have compiled parts of its own.
        if session.compiler.marks:
            steps = [Step("prepare", session.compiler.marks), *steps]
        blobs: dict[str, Any] = {}
        snapshot = self.patched or self.snapshot
        request = {
            "format": "own",
            "snapshot": snapshot.description,
            "blobs": [session.runner.packer.stored(each, blobs) for each in snapshot.blobs],
            "runs": wanted,
            "compiles": compiles,
            "grad": self.grad,
            "backward": self.backward,
            "exports": not session.compiler.recompiles,
            "sees_state": session.compiler.sees_inputs and session.compiler.recompiles,
        }
        reply = session.runner.send(session.job(steps, value), request, blobs, fresh, Store())
        for error in (reply.header or {}).get("errors", ()):
            error["message"] = with_original_names(error["message"])
        return replace(reply, log=with_original_names(reply.log))

    def _all_wanted(self, session: Session) -> list[list[str]]:
        return [self._wanted(session, call) for call in self.eager.calls]

    def _wanted(self, session: Session, call: Call) -> list[str]:
        """The labels of the results that this compiler has to get right."""
        compiler = session.compiler
        if not compiler.recompiles:  # An exported model has no Python left to change.
            writes = [label for label in self.eager.writes if compiler.sees_inputs and label in call.results]
            return [COUNT, *call.labels(OUTPUT), *call.labels(GRADIENT), *writes]
        has_strides = compiler.keeps_strides and compiler.keeps_strides(**session.backend.options)
        return [label for label in call.results if has_strides or not label.startswith(STRIDES)]

    def _judged(self, session: Session, reply: Reply, wanted: Sequence[Sequence[str]], same_draws: bool) -> Outcome:
        """The outcome of the calls that came to an end."""
        name, gaps, before = session.backend.name, dict[str, str](), dict[str, Any]()
        for number, (tensors, seen) in enumerate(zip(reply.runs, reply.effects, strict=True)):
            given = {**seen["plain"], **dict(zip(seen["labels"], Restoring(tensors), strict=True))}
            call, labels = self.eager.calls[number], wanted[number]
            actual = {label: given.get(label) for label in (labels if given[COUNT] == call.results[COUNT] else [COUNT])}
            news = {label: each for label, each in actual.items() if not self._repeats(number, label, each, before)}
            rules = session.tolerance, session.compiler.narrows
            wrong, unjudged = self.eager.judge(number, news, *rules, same_draws=same_draws)
            for label in seen["overwritten"]:
                wrong.append(fault(call, label, described("overwritten", f"{NAME} leaves it alone, but it changed")))
            if wrong:
                outcome = at_call(failed(Failure.of_wrong(*wrong)), number, len(wanted))
                return replace(outcome, covered=tuple(self._compared(wanted[: number + 1], unjudged)))
            gaps, before = unjudged | gaps, actual
        covered = tuple(self._compared(wanted[: len(reply.runs)], gaps))
        sentences = [
            f"{listed(list(gaps), _MOST_LISTED)} could not be compared, as {why}." for why in [*gaps.values()][:1]
        ]
        if self.eager.writes and not session.compiler.sees_inputs:
            sentences.append(f"The write to {self.eager.writes[0]} could not be compared, as {name} shows none.")
        if sentences:
            return replace(unknown(" ".join([f"{name} ran the model.", *sentences])), covered=covered)
        return Outcome("ok", f"{name} agrees with {NAME}.", covered=covered)

    def _repeats(self, number: int, label: str, actual: Any, before: Mapping[str, Any]) -> bool:
        """Whether both sides gave this same tensor in the call before, where it has been judged."""
        if not isinstance(actual, np.ndarray) or label not in before:
            return False
        ours, earlier = (call.results[label] for call in self.eager.calls[number - 1 : number + 1])
        return np.array_equal(actual, before[label]) and np.array_equal(ours, earlier)

    def _tried(self, session: Session, made: int) -> Iterator[str]:
        """The route and the calls, for `Outcome.covered`."""
        yield route(f"your own {self.eager.name}", session.backend)
        sizes = dict.fromkeys(_sizes(call) for call in self.eager.calls[: made or 1])
        inputs = ", then ".join(sizes)
        yield f"{count(made, 'call')} on {inputs}" if made else f"no call, only a compile for {inputs}"
        if self.differentiates:
            yield "gradients enabled, forward and backward"
        else:
            yield f"gradients {'enabled' if self.grad else 'off'}, no backward pass"
        if autocast := self.snapshot.autocast:
            yield f"autocast to {autocast}"

    def _compared(self, wanted: Sequence[Sequence[str]], unjudged: Mapping[str, str]) -> Iterator[str]:
        labels = list(dict.fromkeys(label for each in wanted for label in each))
        for start, noun in ((OUTPUT, "output"), (GRADIENT, "gradient")):
            if found := [label for label in labels if label.startswith(start)]:
                judged = sum(label not in unjudged for label in found)
                yield f"{f'{judged} of ' * (judged < len(found))}{count(len(found), noun)} against {NAME}"
        changed = {label for call in self.eager.calls for label in call.changed}
        if state := [label for label in labels if label in changed and label not in unjudged]:
            yield f"the writes to {listed(state, _MOST_LISTED)}"
        if any(label.startswith(MEMORY) for label in labels):
            yield "shared memory" + " and strides" * any(label.startswith(STRIDES) for label in labels)


def with_axes(arguments: Sequence[Value], axes: Axes) -> tuple[Value, ...]:
    """The leaves of a call, with those axes of its tensors dynamic. Sizes that are equal have one symbol."""
    found, tensors = list(arguments), [at for at, each in enumerate(arguments) if isinstance(each.type, TensorType)]
    for at, dynamic in zip(tensors, axes, strict=False):
        type: Any = found[at].type
        shape = (Dim(f"n{size}", hint=size) if axis in dynamic else size for axis, size in enumerate(type.shape))
        found[at] = Value(found[at].name, replace(type, shape=tuple(shape)))
    return tuple(found)


def _sizes(call: Call) -> str:
    tensors = [str(each.type) for each in call.arguments if isinstance(each.type, TensorType)]
    return listed(tensors, _MOST_LISTED) or "no tensors"
