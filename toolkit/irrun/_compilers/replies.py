"""From a worker's reply to an `Outcome`, or to an error where the fault is not the compiler's."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._engine.evaluator import Evaluator
from .._engine.executors import engine_for
from .._engine.store import Store
from .._formats.load import read
from .._graph.program import arguments_of, derive
from .._judge.failure import Failure, Raised
from .._judge.opinions import tensors_in
from .._judge.outcome import Outcome, failed
from .._judge.reference import Reference
from .._runner import diagnostics
from .._runner.process import TRIES, plain
from .._runner.worker import SETUP, Reply
from .._support.errors import IrrunError, Unprepared, Unusable
from .backend import Backend, compiler_of, function_of

_DOING = {"convert": "converting", "compile": "compiling", "load": "loading", "run": "running"}
_KILLED = f"That happened {TRIES} times in a row, as when a program takes all memory."


def failure_in(reply: Reply, backend: Backend, python: str) -> Outcome | None:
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
    return _failure(reply, reply.header["errors"], backend) if "errors" in reply.header else None


def rewritten_reference(reply: Reply, backend: Backend, args: Sequence[Any]) -> Reference:
    """The engine's run of a rewritten program, whose text is the reply's value."""
    try:
        return Reference(read(reply.value, tuple(args), entry="main"), ())
    except IrrunError as error:
        raise Unprepared(f"irrun cannot run what {backend.name} made of this program: {error}") from error


def rewritten_results(reply: Reply, backend: Backend, args: Sequence[Any], store: Store) -> list[Any]:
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


def _failure(reply: Reply, errors: Sequence[Mapping[str, Any]], backend: Backend) -> Outcome:
    errors = [{**error, "message": plain(error["message"])} for error in errors]
    message = _message(errors)
    stages = compiler_of(backend).error_stages
    _refuse_bad_setup(message, backend)
    stage = next((stages[kind] for kind in errors[0]["types"] if kind in stages), reply.stage)
    cause = Raised(tuple(errors[-1]["types"]), errors[-1]["message"], *errors[-1]["frame"])
    return failed(diagnostics.of_error(stage, cause, tuple((reply.header or {}).get("clues", ()))), message, reply.log)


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
        text = re.sub(r"\A(.*:)\n(?=error: )", r"\1 ", text)  # MLIR's bindings put a caption before the error.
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
