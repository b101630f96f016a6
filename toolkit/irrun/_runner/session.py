"""One use of a backend: a single check, or all the candidates of a search."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from .._compilers.backend import Backend
from .._compilers.compiler import Steps
from .._engine.added.table import credit
from .._engine.store import Restoring, Store
from .._formats.inputs import arguments_of
from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import ScalarType
from .._judge.effects import Effects
from .._judge.exposure import exposed, flattened
from .._judge.opinions import tensors_in
from .._judge.reference import Reference
from .._support.cancel import Token, checkpoint
from .._support.errors import IrrunError
from .._support.files import NoRoom
from . import aliases, environments, mishaps, process, sending
from .batches import batches
from .crew import Crew
from .custom_ops import definitions
from .outcome import Outcome, unknown
from .payload import Packer, compilable, written
from .plan import VOLATILE, Plan
from .process import Poll
from .replies import failure, rewritten_reference, rewritten_results
from .verdict import Verdict, not_compared, tried
from .worker import Reply

_NOTHING = {"state": (), "guarded": (), "shared": False, "strides": False}  # To watch in a run, beyond its outputs.


@dataclass
class Watched:
    """`runs` has the values for each of the inputs; or there are none, and `obstacle` says why."""

    runs: list[Mapping[str, Any]]
    obstacle: str = ""


class Session:
    """`check` may be called from several threads; each call gets a worker to itself.

    `poll` is called while waiting, and raises to abandon the call. Without `runs`, programs are only compiled.
    A call whose worker is killed from outside is made again, after `on_retry` has undone what that one wrote.
    """

    def __init__(
        self, backend: Backend, original: Program | None, token: Token | Poll | None = None, *, runs: bool = True
    ) -> None:
        self.backend = backend
        self.token = token if isinstance(token, Token) else Token(token)
        self.on_retry: Callable[[], object] = lambda: None
        # A cut may write to an input that was an intermediate. That no backend shows such a write is not its fault.
        inputs = original.entry.inputs if original and backend._recipe.sees_inputs else ()
        outputs = self.compilable(original).entry.outputs if original and original.format == "aten" else ()
        self.watched = {value.name for value in (*inputs, *(v for v in outputs if isinstance(v.type, ScalarType)))}
        self._original = original
        self._runs = runs
        self._packer = Packer()
        self._crew: Crew | None = None
        self._lock = threading.Lock()
        self._function = sending.ship(backend._function, backend.name) if backend._function else None

    def poll(self) -> None:
        self.token.check()
        checkpoint()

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

    def compilable(self, program: Program) -> Program:
        """The program as this backend is given it."""
        return compilable(program, self.backend._recipe.numbers)

    def reference(self, program: Program) -> Reference:
        """Raises `RunError` where the program itself is not valid."""
        return Reference(self.compilable(program), {value.name for value in self._state(program)})

    def check(self, program: Program, *, fresh: bool = False, is_valid: bool = False) -> Outcome:
        """With `fresh`, in a process that has compiled nothing yet.

        Where the caller knows that the program `is_valid`, the reference runs only if there are results to judge.
        """
        with self._lock:
            reference = None if is_valid else self.reference(program)
        sent = reference.program if reference else self.compilable(program)
        reply = self._run(sent, self.steps(sent), fresh=fresh)
        return self._outcome(reply, 0, program, reference)

    def check_each(self, programs: Sequence[Program]) -> list[Outcome]:
        """For programs that differ only in their inputs. Those that are alike share a compile."""
        found: dict[int, Outcome] = {}
        arguments = [arguments_of(program) for program in programs]
        for bound, steps, runs in batches(self.compilable(programs[0]), arguments, self.backend, self.steps):
            if len(runs) > 1:
                reply = self._run(bound, steps, runs=list(runs.values()))
                if failure(reply, self.backend, self.python) is None:
                    found.update((at, self._outcome(reply, run, programs[at])) for run, at in enumerate(runs))
        return [found[at] if at in found else self.check(program) for at, program in enumerate(programs)]

    def watch(self, program: Program, arguments: Sequence[Sequence[Any]], memory: Any = None) -> Watched:
        """Every value of `program` as the backend computes it. Where it cannot return them all, the plain floats."""
        obstacle, asked = "", None
        for plain in (False, True):
            exposure = exposed(program, plain=plain)
            if exposure.keys == asked or not exposure.keys:
                break
            asked = exposure.keys
            try:
                outcome, runs = self.outputs(exposure.program, arguments, memory)
            except NoRoom:
                raise
            except IrrunError as error:
                self.poll()
                obstacle = str(error).partition("\n")[0]
                continue
            values = [exposure.values(results) for results in runs]
            if outcome.ok and all(each is not None for each in values):
                return Watched([each for each in values if each is not None])
            obstacle = (
                "it returned too few or too many" if outcome.ok else f"stage {outcome.stage}: {outcome._headline()}"
            )
            if outcome.stage == "timeout":
                break
        return Watched([], obstacle)

    def outputs(
        self, program: Program, arguments: Sequence[Sequence[Any]], memory: int | str | None = None
    ) -> tuple[Outcome, list[Sequence[np.ndarray]]]:
        """The program's results, not judged, on each of `arguments`; no run at all where the outcome is a failure.

        Past `memory` bytes they wait on disk, and each is read when it is asked for. Arguments that are alike share
        one compile. A backend that only compiles gives no runs either.
        """
        recipe, store = self.backend._recipe, Store(memory)
        program, outcome = self.compilable(program), Outcome("ok")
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
        return self.backend._recipe.steps(self.compilable(program), **self.backend.options)

    def evaluate(self, program: Program, steps: Steps, value: str = "result") -> tuple[Any, Outcome]:
        """Run other lines than the recipe's, with its imports, `model` and `inputs`; then evaluate `value`.

        That is bytes or JSON data, and None if a step failed, which the outcome describes. `outputs` are not judged.
        """
        reply = self._send(self.compilable(program), steps, value)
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

    def _state(self, program: Program) -> list[Value]:
        """The inputs and buffers whose writes are results."""
        if not self.backend._recipe.sees_inputs:
            return []
        inputs = [value for value in program.entry.inputs if value.name in self.watched]
        return written(program, [*inputs, *program.entry.captures])

    def _unseen(self, program: Program) -> list[str]:
        """Sentences on the results of the user's own program that this backend does not give."""
        if program.format != "aten" or self._original is None or program.entry is not self._original.entry:
            return []
        given, name = self.compilable(program).entry.outputs, self.backend.name
        numbers = [each for each in compilable(program, "computed").entry.outputs if each not in given]
        buffers = [] if self.backend._recipe.sees_inputs else written(program, program.entry.captures)
        return [
            *(f"It is not asked for the plain number {value.name}." for value in numbers[:1]),
            *(
                f"The write to the buffer {value.name} could not be compared, as {name} shows none."
                for value in buffers[:1]
            ),
        ]

    def _run(self, program: Program, steps: Steps, **options: Any) -> Reply:
        """Send a program whose results are to be judged."""
        recipe = self.backend._recipe
        steps = [("prepare", recipe.marks)] * bool(recipe.marks) + steps
        if recipe.rewritten or not (self._runs or recipe.stages):
            steps = list(takewhile(lambda step: step[0] not in ("load", "run"), steps))
        inputs = program.entry.inputs
        own = {value.name for value in self._original.entry.inputs} if self._original else set()
        own -= {value.name for value in written(program, inputs)}
        names = [
            value.name for value, given in zip(inputs, arguments_of(program), strict=True) for _ in tensors_in(given)
        ]
        watch = {
            "state": [value.name for value in self._state(program)],
            "guarded": [index for index, name in enumerate(names) if name in own],
            "shared": recipe.sees_inputs,
            "strides": bool(recipe.keeps_strides and recipe.keeps_strides(**self.backend.options)),
        }
        return self._send(program, steps, recipe.rewritten, watch, **options)

    def _outcome(self, reply: Reply, run: int, program: Program, reference: Reference | None = None) -> Outcome:
        backend, recipe = self.backend, self.backend._recipe
        has_results = self._runs and bool(reply.runs or (recipe.rewritten and reply.value))
        outcome = failure(reply, backend, self.python)
        if outcome is None and has_results:
            outcome = self._judged(reply, run, program, reference)
        elif outcome is None:
            message = f"{backend.name} compiled the program; " + (
                "no result was judged." if reply.runs else "it was not run."
            )
            outcome = unknown(message) if self._runs and not recipe.may_only_compile else Outcome("ok", message)
        covered = (*tried(program, backend, has_results or reply.stage == "run"), *outcome.covered)
        return self._signed(replace(outcome, log=reply.log, covered=covered), reply.versions, program)

    def _judged(self, reply: Reply, run: int, program: Program, reference: Reference | None) -> Outcome:
        with self._lock:
            reference = reference or self.reference(program)
        sent, effects = reference.program, Effects()
        if self.backend._recipe.rewritten:
            after = rewritten_reference(reply, self.backend, arguments_of(sent))
            if after.unknown - reference.unknown:
                return unknown(f"{self.backend.name} rewrote the program. {not_compared(after, 'Its results')}")
            results = [np.asarray(each) for each in after.expected]
        else:
            results, seen = list(Restoring(reply.runs[run])), reply.effects[run]
            overwritten = {index: results.pop() for index in reversed(seen["overwritten"])}
            effects = Effects(overwritten, seen.get("shared", ()), seen.get("strides", ()))

        def watch() -> Mapping[str, Any] | None:
            return next(iter(self.watch(flattened(sent)[0], [arguments_of(sent)]).runs), None)

        return Verdict(program, reference, self.backend, watch, self._unseen(program)).on(results, effects)

    def _signed(self, outcome: Outcome, versions: Mapping[str, str], program: Program) -> Outcome:
        notes = self.backend._recipe.note, credit(program) if outcome.stage == "mismatch" else ""
        outcome = outcome._noting(" ".join(filter(None, notes)))
        return replace(outcome, versions=versions, inputs_generated=program.inputs_generated)

    def _send(
        self,
        program: Program,
        steps: Steps,
        value: str,
        watch: Mapping[str, Any] = _NOTHING,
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
                watch=watch,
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
