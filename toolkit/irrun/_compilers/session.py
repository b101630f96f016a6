"""One use of a backend, for a single check or all the candidates of a search: run its steps, and judge the results."""

from __future__ import annotations

import os
import re
import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from .._dialects.registered.table import credit
from .._engine.evaluator import Evaluator
from .._engine.executors import engine_for
from .._engine.load import read
from .._engine.store import Restoring, Store
from .._graph.model import Value
from .._graph.program import (
    Program,
    arguments_of,
    as_forward,
    as_only_call,
    derive,
    format_of,
    signature_of,
    trained_in,
    with_fixed_arguments,
)
from .._graph.types import ScalarType
from .._judge.effects import Effects
from .._judge.exposure import exposed, flattened
from .._judge.failure import Failure, Raised
from .._judge.opinions import tensors_in
from .._judge.outcome import Outcome, failed, failure_of, first_line, noted, unknown
from .._judge.reference import Reference
from .._judge.tolerance import Tolerance
from .._judge.verdict import Verdict, not_compared
from .._runner import diagnostics
from .._runner.payload import NO_PROGRAM, compilable, written
from .._runner.process import TRIES, plain
from .._runner.runner import ExecutorRunner, Job, Runner, Setup, Watch
from .._runner.worker import SETUP, Reply
from .._support.cancel import Token
from .._support.errors import IrrunError, Unprepared, Unusable
from .._support.files import NoRoom
from .backend import Backend, compiler_of, function_of, sent_to, shipped_function, steps_of, tolerance_of, torch_device
from .compiler import Step
from .covered import tried
from .devices import uncompiled
from .references import CallReference, reference_of, sent_for
from .second_call import first_call
from .steps import dtypes_at_the_ends
from .successive import Caller, carried, first_alike, unless_fixed


@dataclass
class Watched:
    """`runs` has the values of each call; or there are none, and `obstacle` says why.

    `programs` has each call as the backend made it: on its arguments, and with the buffers that the last one left.
    """

    runs: list[Mapping[str, Any]]
    obstacle: str = ""
    programs: Sequence[Program] = ()


class Session:
    """Puts `original`, and programs cut from it, to a backend. It may be called from several threads.

    Its workers run on `executor`, if there is one, and `token` ends a wait for them. Without `runs`, programs are only
    compiled. `tag` is that of the runner's `Setup`.
    """

    def __init__(
        self,
        backend: Backend,
        original: Program | None,
        token: Token | None = None,
        *,
        runs: bool = True,
        executor: Any = None,
        tag: str = "",
    ) -> None:
        self.backend, self.compiler = backend, compiler_of(backend)
        self.token = token or Token()
        self.runs = runs
        # A cut may write to an input that was an intermediate. That no backend shows such a write is not its fault.
        inputs = original.entry.inputs if original and self.compiler.sees_inputs else ()
        outputs = self.compilable(original).entry.outputs if original and format_of(original).is_module else ()
        self.watched = {value.name for value in (*inputs, *(v for v in outputs if isinstance(v.type, ScalarType)))}
        self._original, self._executor = original, executor
        self._lock = threading.RLock()  # Eager runs change torch's global state for a while.
        self._latest: tuple[Program, Reference] | None = None  # A proof asks about one program again and again.
        self._precisions: dict[str, str] = {}  # By the lines that ask. Variants on the same machine share it.

        setup = replace(setup_of(backend), function=shipped_function(backend), tag=tag)
        self.runner = Runner(setup, self.token) if executor is None else ExecutorRunner(setup, self.token, executor)
        self.runner.packer.prefers_data_files = self.compiler.prefers_data_files

    @cached_property
    def tolerance(self) -> Tolerance:
        """The backend's, at the precision that its compiler says it has on the workers' machine."""
        tolerance, asking = tolerance_of(self.backend), self.compiler.precision
        if not (lines := asking and asking(**self.backend.options)):
            return tolerance
        if lines not in self._precisions:
            reply = self.runner.send(self.job([Step("prepare", lines)], "precision"), NO_PROGRAM, {}, False, Store())
            if (failure := self.failure_in(reply)) is not None:
                raise Unusable(f"{self.backend.name} does not say what precision it has: {first_line(failure)}")
            self._precisions[lines] = reply.value
        return tolerance.at_precision(self._precisions[lines])

    def precision_note(self, program: Program | None) -> str:
        """A sentence, if the program's floats are judged at less than their own precision."""
        narrow, ends = self.tolerance.narrow, dtypes_at_the_ends(program) if program else ()
        if narrow is None or self.tolerance.is_own or (narrow == np.float32 and "float64" not in ends):
            return ""
        if self.tolerance.is_tf32:
            return "Products may be computed in TF32 here, so floats are judged as float16, which has as many bits."
        return f"{self.backend.name} computes in {narrow.name} here, so floats are judged at that width."

    def variant(
        self,
        backend: Backend | None = None,
        original: Program | None = None,
        token: Token | None = None,
        *,
        here: bool = False,
    ) -> Session:
        """A session like this one, in the same environment, but for what is given. With `here`, on no executor."""
        executor = None if here else self._executor
        other = Session(
            backend or self.backend, original or self._original, token or self.token, runs=self.runs, executor=executor
        )
        if executor is self._executor:
            other._precisions = self._precisions
        if executor is self._executor and "python" in vars(self.runner):
            other.runner.python = self.runner.python
        return other

    def compilable(self, program: Program) -> Program:
        """The program as this backend is given it."""
        return sent_to(self.backend, program)

    def steps(self, program: Program) -> list[Step]:
        return steps_of(self.backend, self.compilable(program))

    def reference(self, program: Program) -> Reference:
        """What the results are held to. Raises `RunError` where the program itself is not valid."""
        with self._lock:
            if self._latest is None or self._latest[0] is not program:
                self._latest, sent = None, self.compilable(program)
                self._latest = program, reference_of(sent, {value.name for value in self._state(sent)})
            return self._latest[1]

    def check(
        self, program: Program, *, fresh: bool = False, is_valid: bool = False, reference: Reference | None = None
    ) -> Outcome:
        """Compile, run and judge it, against `reference` if given. A `fresh` worker has compiled nothing yet.

        Where the caller knows that the program `is_valid`, the reference runs only if there are results to judge.
        That says nothing of its backward pass.
        """
        if reference is None and (not is_valid or trained_in(program)):
            reference = self.reference(program)
        sent = self._sent(program, reference)
        reply = self.runner.run(self._judged_job(sent, steps_of(self.backend, sent)), sent, fresh=fresh)
        outcome = self._outcome(reply, 0, program, unless_fixed(self.failure_in(reply), sent), reference)
        calls = [first_call(sent).program, sent] if signature_of(sent).is_second_call else [sent]
        return self._covering(outcome, reply, calls, 1)

    def check_calls(self, programs: Sequence[Program], *, is_valid: bool = False) -> list[Outcome]:
        """`check`, for programs that differ only in their arguments, as successive calls of one compiled artifact.

        Where the backend shows its buffers, each call starts from those that the last one left. The outcomes end
        with the first call that fails to run. Each says what was covered up to its own call. `is_valid` is said of
        the first program alone.
        """
        if len(programs) == 1 or signature_of(programs[0]).is_second_call:  # Each of those has a first call of its own.
            first = self.check(programs[0], is_valid=is_valid)
            return [first, *(() if failure_of(first) else map(self.check, programs[1:]))]
        programs = [with_fixed_arguments(program) for program in programs]
        sent = self.compilable(programs[0])
        known = None if is_valid and not trained_in(programs[0]) else self.reference(programs[0])
        references = {0: known}  # Only the latest is kept.
        caller = Caller(self.backend, self.runner, self._judged_job, self.failure_in)
        calls = caller.calls(sent, list(map(arguments_of, programs)), Store())
        judged: list[Outcome] = []
        outcomes = []
        for at, call in enumerate(calls):
            program = derive(programs[at], constants=call.program.constants)
            twin = at if carried(self.backend, sent) else first_alike(programs, at)
            if twin != at and call.repeats(calls[twin]):
                judged.append(judged[twin])
            else:
                if twin not in references:  # Also where the call failed: the compiler may be right to refuse it.
                    references = {twin: self.reference(program)}
                judged.append(self._outcome(call.reply, call.run, program, call.failure, references[twin]))
            made, compiles = (
                [each.program for each in calls[: at + 1]],
                len({each.artifact for each in calls[: at + 1]}),
            )
            outcomes.append(self._covering(judged[at], call.reply, made, compiles))
        return outcomes

    def watch(self, program: Program, arguments: Sequence[Sequence[Any]], memory: Any = None) -> Watched:
        """Every value of `program` as the backend computes it. Where it cannot return them all, the plain floats."""
        obstacle, asked = "", None
        for is_plain in (False, True):
            exposure = exposed(program, plain=is_plain)
            if exposure.keys == asked or not exposure.keys:
                break
            asked = exposure.keys
            try:
                outcome, runs, made = self._unjudged(exposure.program, arguments, memory)
            except NoRoom:
                raise
            except IrrunError as error:
                self.token.check()
                obstacle = str(error).partition("\n")[0]
                continue
            values = [exposure.values(results) for results in runs]
            if outcome.ok and all(each is not None for each in values):
                programs = [derive(program, constants=each.constants, args=arguments_of(each)) for each in made]
                return Watched([each for each in values if each is not None], programs=programs)
            obstacle = (
                "it returned too few or too many" if outcome.ok else f"stage {outcome.stage}: {first_line(outcome)}"
            )
            if outcome.stage == "timeout":
                break
        return Watched([], obstacle)

    def outputs(
        self, program: Program, arguments: Sequence[Sequence[Any]], memory: int | str | None = None
    ) -> tuple[Outcome, list[Sequence[np.ndarray]]]:
        """The program's outputs, not judged, on each of `arguments`; no run at all where the outcome is a failure.

        The calls are made as by `check_calls`, but forward only. Past `memory` bytes the results wait on disk, and
        each is read when it is asked for. A backend that only compiles gives no runs either.
        """
        return self._unjudged(program, arguments, memory)[:2]

    def evaluate(self, program: Program, steps: Sequence[Step], value: str = "result") -> tuple[Any, Outcome]:
        """Run other lines than the compiler's, with its imports, `model` and `inputs`; then evaluate `value`.

        That is bytes or JSON data, and None if a step failed, which the outcome describes. `outputs` are not judged.
        """
        reply = self.runner.run(self.job(steps, value), self.compilable(program))
        failed = self.failure_in(reply)
        outcome = Outcome("ok", log=reply.log) if failed is None else failed
        return reply.value, self.signed(outcome, reply.versions, program)

    def lowered(self, program: Program) -> bytes | None:
        """What stage `convert` makes of the program. None if there is no such stage, or if it fails."""
        steps = self.steps(program) if self.compiler.lowered else []
        ends = [index + 1 for index, step in enumerate(steps) if step.stage == "convert"]
        value = self.evaluate(program, steps[: ends[-1]], self.compiler.lowered)[0] if ends else None
        return value.encode() if isinstance(value, str) else value

    def release(self) -> None:
        """Leave the workers warm for the next call. The session stays usable."""
        self.runner.release()

    def kill(self) -> None:
        """Leave no process of this backend behind."""
        self.runner.kill()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.release()
        else:
            self.kill()

    # What to ask of the runner.

    def job(self, steps: Sequence[Step], value: str = "") -> Job:
        """A job for the runner: `steps` after the compiler's imports, and then the expression `value`."""
        compiler = self.compiler
        return Job(
            steps,
            imports=f"{compiler.imports}\n{compiler.probe}",
            value=value,
            versions=[*compiler.packages, *compiler.versions],
            on_error=compiler.traces,
            makes_files=compiler.makes_files,
            timeout=self.backend.timeout,
            uses_device=compiler.device != "cpu",
        )

    def _sent(self, program: Program, reference: Reference | None) -> Program:
        return sent_for(reference) if reference else self.compilable(program)

    def _judged_job(self, program: Program, steps: Sequence[Step]) -> Job:
        """One whose results are to be judged, and so with all that can be seen of its effects."""
        compiler = self.compiler
        if compiler.marks:
            steps = [Step("prepare", compiler.marks), *steps]
        if compiler.rewritten or not (self.runs or compiler.error_stages):
            steps = until(steps, "load", "run")
        inputs = program.entry.inputs
        own = {value.name for value in self._original.entry.inputs} if self._original else set()
        own -= {value.name for value in written(program, inputs)}
        names = [
            value.name for value, given in zip(inputs, arguments_of(program), strict=True) for _ in tensors_in(given)
        ]
        watch = Watch(
            state=[value.name for value in self._state(program)],
            guarded=[index for index, name in enumerate(names) if name in own],
            shared=compiler.sees_inputs,
            strides=bool(compiler.keeps_strides and compiler.keeps_strides(**self.backend.options)),
        )
        return replace(self.job(steps, compiler.rewritten), watch=watch)

    def _unjudged(
        self, program: Program, arguments: Sequence[Sequence[Any]], memory: int | str | None
    ) -> tuple[Outcome, list[Sequence[np.ndarray]], list[Program]]:
        """`outputs`, and the program of each call."""
        rewritten, store = self.compiler.rewritten, Store(memory)
        program = self.compilable(as_forward(program if len(arguments) == 1 else as_only_call(program)))
        buffers = [value.name for value in carried(self.backend, program) if len(arguments) > 1]

        def job(_: Program, steps: Sequence[Step]) -> Job:
            return replace(
                self.job(until(steps, "load", "run") if rewritten else steps, rewritten), watch=Watch(buffers)
            )

        calls = Caller(self.backend, self.runner, job, self.failure_in).calls(program, arguments, store)
        last = calls[-1]
        if last.failure is not None:
            return self.signed(last.failure, last.reply.versions, program), [], []
        if rewritten:
            runs = [_rewritten_results(each.reply, self.backend, arguments_of(each.program), store) for each in calls]
        else:
            every = (each.reply.runs[each.run] for each in calls if each.reply.runs)
            runs = [results[: len(results) - len(buffers)] for results in every]
        outcome = self.signed(Outcome("ok", log=last.reply.log), last.reply.versions, program)
        return outcome, list(map(Restoring, runs)), [each.program for each in calls]

    def _state(self, program: Program) -> list[Value]:
        """The inputs and buffers whose writes are results."""
        if not self.compiler.sees_inputs:
            return []
        inputs = [value for value in program.entry.inputs if value.name in self.watched]
        return [*written(program, inputs), *carried(self.backend, program)]

    # What to make of its reply.

    def failure_in(self, reply: Reply) -> Outcome | None:
        """The failure that a reply tells of, or None if all steps ran. Raises where that is not the compiler's."""
        return _failure_in(reply, self.backend, self.runner.python)

    def _outcome(
        self, reply: Reply, run: int, program: Program, failure: Outcome | None, reference: Reference | None
    ) -> Outcome:
        """What came of one run. Without a `reference`, one is made if there are results to judge.

        A graph's reference runs on the host, so a failure on another device counts only if eager is right there.
        """
        outcome = self._outcome_by_host(reply, run, program, failure, reference)
        if (device := torch_device(self.backend)) == "cpu" or not failure_of(outcome):
            return outcome
        sent = self._sent(program, reference)
        eager = self.runner.run(self._judged_job(sent, steps_of(uncompiled(self.backend), sent)), sent)
        if not failure_of(other := self._outcome_by_host(eager, 0, program, self.failure_in(eager), reference)):
            return outcome
        return unknown(
            f"It is not known whether {self.backend.name} is right, as this graph fails on {device} in eager PyTorch "
            f"too, and not on the CPU: {first_line(other)}"
        )

    def _outcome_by_host(
        self, reply: Reply, run: int, program: Program, failure: Outcome | None, reference: Reference | None
    ) -> Outcome:
        if failure is not None:
            return failure
        if self.runs and (reply.runs or (self.compiler.rewritten and reply.value)):
            return self._judged(reply, run, program, reference or self.reference(program))
        gap = "no result was judged" if reply.runs else "it was not run"
        message = f"{self.backend.name} compiled the program; {gap}."
        outcome = unknown(message) if self.runs and not self.compiler.may_only_compile else Outcome("ok", message)
        return replace(outcome, _is_only_compiled=not reply.runs)

    def _covering(self, outcome: Outcome, reply: Reply, calls: Sequence[Program], compiles: int) -> Outcome:
        """The outcome of the last of some `calls`, with what they covered, and signed."""
        has_run = bool(outcome.covered or (self.runs and reply.runs)) or reply.stage == "run"
        covered = (*tried(self.backend, calls, compiles, has_run=has_run), *outcome.covered)
        return self.signed(replace(outcome, log=reply.log, covered=covered), reply.versions, calls[-1])

    def _judged(self, reply: Reply, run: int, program: Program, reference: Reference) -> Outcome:
        sent, trained, effects = reference.program, trained_in(sent_for(reference)), Effects()
        if self.compiler.rewritten:
            after = _rewritten_reference(reply, self.backend, arguments_of(sent))
            if after.unknown - reference.unknown:
                return unknown(f"{self.backend.name} rewrote the program. {not_compared(after, 'Its results')}")
            results = [np.asarray(each) for each in after.expected]
        else:
            results, seen = list(Restoring(reply.runs[run])), reply.effects[run]
            overwritten = {index: results.pop() for index in reversed(seen["overwritten"])}
            # It is autograd that lays the gradients out, and not the compiler.
            count = len(seen.get("shared", ())) - len(trained) if trained else None
            effects = Effects(overwritten, seen.get("shared", ())[:count], seen.get("strides", ())[:count])
            results = _in_order_of(reference, results, self._state(sent_for(reference)))

        def watch() -> Mapping[str, Any] | None:
            if trained and reference.random:  # As one graph, it would draw other numbers.
                return None
            return next(iter(self.watch(flattened(sent)[0], [arguments_of(sent)]).runs), None)

        rules = self.backend.name, self.tolerance, self.compiler.narrows
        return Verdict(program, reference, *rules, watch, self._unseen(program)).on(results, effects)

    def _unseen(self, program: Program) -> list[str]:
        """Sentences on the results of the user's own program that this backend does not give."""
        if not format_of(program).is_module or self._original is None or program.entry is not self._original.entry:
            return []
        given, name = self.compilable(program).entry.outputs, self.backend.name
        numbers = [each for each in compilable(program, "computed").entry.outputs if each not in given]
        buffers = [] if self.compiler.sees_inputs else written(program, program.entry.captures)
        return [
            *(f"It is not asked for the plain number {value.name}." for value in numbers[:1]),
            *(
                f"The write to the buffer {value.name} could not be compared, as {name} shows none."
                for value in buffers[:1]
            ),
        ]

    def signed(self, outcome: Outcome, versions: Mapping[str, str], program: Program | None = None) -> Outcome:
        """The outcome with the compiler's versions and notes, and with what the program has to add."""
        notes = [self.compiler.note, credit(program) if program and outcome.stage == "mismatch" else ""]
        if outcome.covered and outcome.stage in ("ok", "mismatch") and self.runs:
            notes.append(self.precision_note(program))
        outcome = noted(outcome, " ".join(filter(None, notes)))
        return replace(outcome, versions=versions, inputs_generated=bool(program and program.inputs_generated))


def setup_of(backend: Backend) -> Setup:
    """What its launchers are started with. Its workers may need a function too."""
    compiler = compiler_of(backend)
    variables = dict(compiler.environ(**backend.options)) if compiler.environ else {}
    is_torch = compiler.formats == ("aten",)
    return Setup(
        backend.name,
        backend.python,
        backend.requires,
        tuple(compiler.packages),
        variables,
        imports=f"import {'torch' if is_torch else 'numpy'}\n{compiler.imports}",
        modules=(*compiler.lazy_imports, ".own" if is_torch else ".ir"),
        warm_ups=("from irrun_guest import tables; tables.fill()", compiler.warm_up),
    )


def until(steps: Sequence[Step], *stages: str) -> list[Step]:
    """The steps before the first of one of these stages."""
    return list(takewhile(lambda step: step.stage not in stages, steps))


def _in_order_of(reference: Reference, results: list[Any], state: Sequence[Value]) -> list[Any]:
    """Results that end in `state`, as the reference has them: with a backward pass, its graph is another."""
    if not isinstance(reference, CallReference):
        return results
    start = len(results) - len(state)
    written = dict(zip((value.name for value in state), results[start:], strict=True))
    return [*results[:start], *(written[value.name] for value in reference.state)]


_DOING = {"convert": "converting", "compile": "compiling", "load": "loading", "run": "running"}
_KILLED = f"That happened {TRIES} times in a row, as when a program takes all memory."


def _failure_in(reply: Reply, backend: Backend, python: str) -> Outcome | None:
    """None if all steps ran. Raises where the fault is not the compiler's."""
    if reply.stage in SETUP and (reply.header is None or "errors" in reply.header):
        raise _setup_error(reply, backend, python)
    if reply.header is None:
        doing = "compiling or running" if compiler_of(backend).error_stages else _DOING[reply.stage]
        if reply.status is None:
            message = f"{backend.name} was still {doing} after {backend.timeout:g} s."
            return failed(Failure("timeout", during=reply.stage), message, reply.log)
        ending = _ending(reply.status)
        why = diagnostics.failed_check(reply.log) or _KILLED * (reply.status == -signal.SIGKILL)
        message = f"{backend.name} ended its process with {ending} while {doing}. {why}"
        return failed(diagnostics.of_crash(ending, reply.stage, reply.log, reply.status), message.strip(), reply.log)
    if "tool" in reply.header:
        return _tool_failure(reply, reply.header["tool"], reply.header["status"], backend)
    return _error_failure(reply, reply.header["errors"], backend) if "errors" in reply.header else None


def _rewritten_reference(reply: Reply, backend: Backend, args: Sequence[Any]) -> Reference:
    """The engine's run of a rewritten program, whose text is the reply's value."""
    try:
        return Reference(read(reply.value, tuple(args), entry="main"), ())
    except IrrunError as error:
        raise Unprepared(f"irrun cannot run what {backend.name} made of this program: {error}") from error


def _rewritten_results(reply: Reply, backend: Backend, args: Sequence[Any], store: Store) -> list[Any]:
    """The engine's results for a rewritten program, each stored as soon as it is made."""
    try:
        program = read(reply.value, tuple(args), entry="main")
        entry, args = program.entry, arguments_of(program)
        wanted = {value.name for value in entry.outputs}
        found = {value.name: content for value, content in zip(entry.inputs, args, strict=True)}
        # The evaluator would keep its outputs in memory until the end.
        evaluator = Evaluator(derive(program, entry=replace(entry, outputs=())), engine_for(program), record=False)
        for step in evaluator.steps(args):
            made = zip(step.node.outputs, step.outputs, strict=True)
            found.update((value.name, store.put(content)) for value, content in made if value.name in wanted)
    except IrrunError as error:
        raise Unprepared(f"irrun cannot run what {backend.name} made of this program: {error}") from error
    results = [found[value.name] if value.name in found else program.constants[value.name] for value in entry.outputs]
    return list(tensors_in(results))


def _error_failure(reply: Reply, errors: Sequence[Mapping[str, Any]], backend: Backend) -> Outcome:
    errors = [{**error, "message": plain(error["message"])} for error in errors]
    message = _message(errors)
    stages = compiler_of(backend).error_stages
    _refuse_bad_setup(message, backend)
    stage = next((stages[kind] for kind in errors[0]["types"] if kind in stages), reply.stage)
    cause = Raised(tuple(errors[-1]["types"]), errors[-1]["message"], *errors[-1]["frame"])
    explain = compiler_of(backend).reason
    reason = explain(cause.message, reply.log)[:2000] if explain else ""
    if reason not in message.partition("\n")[0]:
        message = f"{reason}\n{message}"
    clues = tuple((reply.header or {}).get("clues", ()))
    return failed(diagnostics.of_error(stage, cause, clues, reason), message, reply.log)


def _tool_failure(reply: Reply, tool: str, status: int, backend: Backend) -> Outcome:
    _refuse_bad_setup(reply.log, backend)
    ending = _ending(status)
    if status < 0:
        frame = diagnostics.top_native_frame(reply.log)
        why = diagnostics.failed_check(reply.log) or (frame and f"It was in {frame}.")
        why = why or _KILLED * (status == -signal.SIGKILL)
        message = f"{tool} ended with {ending} during {reply.stage}. {why}"
        return failed(diagnostics.of_crash(ending, reply.stage, reply.log, status), message.strip(), reply.log)
    message = diagnostics.from_error_line(reply.log) or f"{tool} ended with {ending} and printed nothing."
    return failed(diagnostics.of_tool(reply.stage, ending, reply.log), message, reply.log)


def _refuse_bad_setup(message: str, backend: Backend, kind: type[IrrunError] = IrrunError) -> None:
    for pattern, advice in compiler_of(backend).not_bugs.items():
        if re.search(pattern, message):
            line = next((line for line in message.splitlines() if re.search(pattern, line)), "")
            raise kind(f"{advice}\n{line.strip()[:2000]}")


def _message(errors: Sequence[Mapping[str, Any]]) -> str:
    """The innermost cause first, as it says the most."""
    texts = []
    for error in reversed(errors):
        file, function, code = error["frame"]
        text = error["message"].strip() or f"(no text) in {function} of {os.path.basename(file)}: {code}"
        text = re.sub(r"\A(.*?):?\n(?=(?:fatal )?error: )", r"\1: ", text)  # A caption before a tool's error.
        text = re.sub(r"\s*Python Code Location:\n\s*File: -:\d+: *", "", text)  # XLA's, where there was no Python.
        texts.append(f"{error['types'][0]}: {text}")
    return "\n\nwhich was raised as ".join(texts)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"


def _setup_error(reply: Reply, backend: Backend, python: str) -> IrrunError:
    kind = IrrunError if reply.stage == "prepare" else Unusable  # Before that stage, the program plays no part.
    if reply.header is None:
        how = "did not answer" if reply.status is None else f"ended with {_ending(reply.status)}"
        ending = "\n".join(reply.log.strip().splitlines()[-15:])
        return kind(f"The worker for {backend.name} ({python}) {how} before it reached the compiler.\n{ending}")
    _refuse_bad_setup(_message(reply.header["errors"][:1]), backend, kind)
    cause = diagnostics.headline(plain(_message(reply.header["errors"])))
    if reply.stage == "import":
        packages = [each for each in compiler_of(backend).packages if each != "torch"] or ["torch"]
        is_variable = backend.name == getattr(function_of(backend), "__name__", None)
        name = backend.name if is_variable else repr(backend.name)
        return Unusable(
            f"The backend {backend.name} is not installed for {python} ({cause}).\n"
            f"Run `pip install {' '.join(packages)}` there, or have irrun build an environment for it: "
            f"irrun.backend({name}, requires={packages})"
        )
    if reply.stage == "unpickle":
        return Unusable(f"The backend {backend.name} cannot be rebuilt in its worker ({python}): {cause}")
    return Unprepared(f"irrun cannot hand this program to {backend.name}: {cause}")
