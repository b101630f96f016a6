"""One use of a backend: a single check, or all the candidates of a search."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .._engine.added.table import credit
from .._engine.store import Restoring, Store
from .._formats.inputs import arguments_of
from .._graph.analysis import Dependencies
from .._graph.program import Program
from .._judge.reference import Reference
from . import aliases, environments, mishaps, process, sending
from .batches import batches
from .crew import Crew
from .custom_ops import definitions
from .outcome import Outcome
from .payload import Packer, compilable, written
from .plan import VOLATILE, Plan
from .process import Poll
from .recipe import Steps
from .replies import failure, interpret, on_engine, rewritten_results, verdict
from .spec import Backend
from .worker import Reply


class Session:
    """`check` may be called from several threads; each call gets a worker to itself.

    `poll` is called while waiting, and raises to abandon the call. Without `runs`, programs are only compiled.
    A call whose worker is killed from outside is made again, after `on_retry` has undone what that one wrote.
    """

    def __init__(
        self, backend: Backend, original: Program | None, poll: Poll = lambda: None, *, runs: bool = True
    ) -> None:
        self.backend = backend
        self.poll = poll
        self.on_retry: Callable[[], object] = lambda: None
        # A cut may write to an input that was an intermediate. That no backend shows such a write is not its fault.
        inputs = original.entry.inputs if original and backend._recipe.sees_inputs else ()
        self.watched = {value.name for value in inputs}
        self._runs = runs
        self._packer = Packer()
        self._crew: Crew | None = None
        self._lock = threading.Lock()
        self._function = sending.ship(backend._function, backend.name) if backend._function else None

    @cached_property
    def python(self) -> str:
        base = self.backend.python or sys.executable
        if not self.backend.requires:
            return base
        return environments.build(base, self.backend.requires, self.backend._recipe.packages, self.poll)

    @cached_property
    def environ(self) -> dict[str, str]:
        own = self.backend._recipe.environ
        return aliases.variables(
            {**environments.variables(self.python), **(own(**self.backend.options) if own else {})}
        )

    def installation(self, format: str) -> str:
        """A digest of the backend, its options, and the releases that are installed for it."""
        return Plan.of(self.backend).setup(format, self.poll)

    def reference(self, program: Program) -> Reference:
        """Raises `RunError` where the program itself is not valid."""
        return Reference(compilable(program), self.watched)

    def check(self, program: Program, *, fresh: bool = False, is_valid: bool = False) -> Outcome:
        """With `fresh`, in a process that has compiled nothing yet.

        Where the caller knows that the program `is_valid`, the reference runs only if there are results to judge.
        """
        backend, recipe = self.backend, self.backend._recipe
        with self._lock:  # The reference seeds torch's one generator.
            reference = None if is_valid else self.reference(program)
        sent = reference.program if reference else compilable(program)
        steps = [("prepare", recipe.marks)] * bool(recipe.marks) + self.steps(sent)
        if recipe.rewritten or not (self._runs or recipe.stages):
            steps = list(takewhile(lambda step: step[0] not in ("load", "run"), steps))
        changed = {value.name for value in written(sent, sent.entry.inputs)} & self.watched
        positions = [position for position, value in enumerate(sent.entry.inputs) if value.name in changed]
        reply = self._send(sent, steps, recipe.rewritten, positions, fresh)
        if (failed := failure(reply, backend, self.python)) is not None:
            return self._signed(failed, reply.versions, program)
        with self._lock:
            reference = reference or self.reference(program)
            if recipe.rewritten and reply.value and self._runs:
                outcome = on_engine(reply, backend, reference)
            else:
                outcome = interpret(reply, backend, self.python, reference, self._runs and not recipe.may_only_compile)
        return self._signed(outcome, reply.versions, program)

    def check_each(self, programs: Sequence[Program]) -> list[Outcome]:
        """For programs that differ only in their inputs. They share a compile, unless they write to those inputs."""
        dependencies = Dependencies(programs[0].entry)
        if len(programs) > 1 and not any(dependencies.base(name) in dependencies.writers for name in self.watched):
            outcome, runs = self.outputs(programs[0], [arguments_of(program) for program in programs])
            if runs:
                with self._lock:
                    pairs = zip(runs, map(self.reference, programs), strict=True)
                    verdicts = [verdict(results, reference, self.backend, outcome.log) for results, reference in pairs]
                return [self._signed(each, outcome.versions, one) for each, one in zip(verdicts, programs, strict=True)]
        return list(map(self.check, programs))

    def outputs(
        self, program: Program, arguments: Sequence[Sequence[Any]], memory: int | str | None = None
    ) -> tuple[Outcome, list[Sequence[np.ndarray]]]:
        """The program's results, not judged, on each of `arguments`; no run at all where the outcome is a failure.

        Past `memory` bytes they wait on disk, and each is read when it is asked for. Arguments that are alike share
        one compile. A backend that only compiles gives no runs either.
        """
        recipe, store = self.backend._recipe, Store(memory)
        program, outcome = compilable(program), Outcome("ok")
        found: dict[int, list[Any]] = {}
        for bound, steps, runs in batches(program, arguments, self.backend, self.steps):
            if recipe.rewritten:
                steps = list(takewhile(lambda step: step[0] not in ("load", "run"), steps))
            reply = self._send(bound, steps, recipe.rewritten, runs=list(runs.values()), store=store)
            if (failed := failure(reply, self.backend, self.python)) is not None:
                return self._signed(failed, reply.versions, program), []
            if recipe.rewritten:
                reply.runs = [rewritten_results(reply, self.backend, args, store) for args in runs.values()]
            found.update(zip(runs, reply.runs, strict=False))
            outcome = self._signed(Outcome("ok", log=reply.log), reply.versions, program)
        return outcome, [Restoring(found[position]) for position in sorted(found)]

    def steps(self, program: Program) -> Steps:
        return self.backend._recipe.steps(compilable(program), **self.backend.options)

    def evaluate(self, program: Program, steps: Steps, value: str = "result") -> tuple[Any, Outcome]:
        """Run other lines than the recipe's, with its imports, `model` and `inputs`; then evaluate `value`.

        That is bytes or JSON data, and None if a step failed, which the outcome describes. `outputs` are not judged.
        """
        reply = self._send(compilable(program), steps, value)
        failed = failure(reply, self.backend, self.python)
        outcome = Outcome("ok", log=reply.log) if failed is None else failed
        return reply.value, self._signed(outcome, reply.versions, program)

    def lowered(self, program: Program) -> bytes | None:
        """What stage `convert` makes of the program. None if there is no such stage, or if it fails."""
        if not self.backend._recipe.lowered:
            return None
        steps = self.steps(program)
        last = max(index for index, (stage, _) in enumerate(steps) if stage == "convert")
        value, _ = self.evaluate(program, steps[: last + 1], self.backend._recipe.lowered)
        return value.encode() if isinstance(value, str) else value

    def run_script(self, script: Path, timeout: float | None) -> tuple[int | None, str]:
        """Its exit status and output, in a fresh process of the backend's environment. It may read its own folder."""
        argv = [self._interpreter, str(script)]
        return mishaps.steady_run(lambda: process.run_once(argv, self.environ, self.poll, timeout), self.backend.name)

    def release(self) -> None:
        """Leave the workers warm for the next call. The session stays usable."""
        if self._crew:
            self._crew.release()

    def kill(self) -> None:
        """Leave no process of this backend behind."""
        if self._crew:
            self._crew.kill()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.release()
        else:
            self.kill()

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """Workers are shared only by the same compiler or function: one may patch what another uses."""
        environ = frozenset(item for item in self.environ.items() if item[0] not in VOLATILE)
        return self.python, environ, self._function[0]["digest"] if self._function else self.backend.name

    @property
    def _interpreter(self) -> str:
        return aliases.interpreter(self.python) if self.backend._recipe.name in ("inductor", "iree") else self.python

    def _signed(self, outcome: Outcome, versions: Mapping[str, str], program: Program) -> Outcome:
        notes = self.backend._recipe.note, credit(program) if outcome.stage == "mismatch" else ""
        outcome = outcome._noting(" ".join(filter(None, notes)))
        return replace(outcome, versions=versions, inputs_generated=program.inputs_generated)

    def _send(
        self,
        program: Program,
        steps: Steps,
        value: str,
        changed: Sequence[int] = (),
        fresh: bool = False,
        runs: Sequence[Sequence[Any]] = (),
        store: Store | None = None,
    ) -> Reply:
        recipe, store = self.backend._recipe, store or Store()
        with self._lock:
            request, blobs = self._packer.pack(program, runs)
            if self._function:
                blobs[self._function[0]["digest"]] = self._function[1]
            request.update(
                steps=steps,
                value=value,
                definitions=definitions(program),
                imports=f"{recipe.imports}\n{recipe.probe}",
                packages=[*recipe.packages, *recipe.reported],
                written=changed,
                traces=recipe.traces,
                callable=self._function and self._function[0],
                cwd=working_folder(),
            )
        return self._exchange(request, blobs, fresh, store)

    def _exchange(self, request: dict[str, Any], blobs: dict[str, Any], fresh: bool, store: Store) -> Reply:
        with self._lock:
            crew = self._crew = self._crew or Crew(self.backend.name, self._interpreter, self.environ, self._key)
        return crew.ask(request, blobs, self.backend.timeout, self.poll, store, fresh=fresh, on_retry=self.on_retry)


def working_folder() -> str:
    """A notebook's may have been deleted under it."""
    try:
        return os.getcwd()
    except OSError:
        return os.sep
