"""A backend and the registered kernels in a form that travels to an executor, and digests of what results depend on."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle

from .._dialects.registered import table
from .._graph.program import Program
from .._runner import environments, sending
from .._support.cancel import Token
from .._support.errors import IrrunError, Unusable, summarize
from . import registry
from .backend import Backend, for_format, function_of
from .compiler import Compiler
from .devices import placed_for
from .session import Session

_INTERPRETER = uuid.uuid4().hex  # With the process id, which tells a fork, this tells a process from every other.

_SALT = "0.1.0"  # Stored files hold digests that were made with it.


class SentKernels:
    """Those in force when it is made. `digests` change when they do; without kernels there are none."""

    def __init__(self) -> None:
        self._home = _INTERPRETER, os.getpid()
        self._pickles: dict[str, bytes | str] = {}  # Or why there is none.
        points = table.TABLE.entry_points()
        self.digests = [f"{point.dist.name} {point.dist.version}" for point in points if point.dist]
        for name, kernel in sorted(table.TABLE.everything().items()):
            try:
                self._pickles[name] = sending.pickle_of(kernel)
                self.digests += [name, sending.lasting_digest(kernel), *sending.helper_digests(kernel)]
            except Exception as error:  # It still serves threads, but nothing shows that it is the same next time.
                self._pickles[name] = summarize(error)
                self.digests.append(uuid.uuid4().hex)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """For this thread alone: an executor's process serves many callers."""
        is_home = self._home == (_INTERPRETER, os.getpid())
        token = table.SENT.set(None if is_home else {name: _rebuilt(each) for name, each in self._pickles.items()})
        try:
            yield
        finally:
            table.SENT.reset(token)


def _rebuilt(pickled: bytes | str) -> table.Function:
    """One that did not arrive fails only the ops that need it."""
    try:
        if isinstance(pickled, bytes):
            return pickle.loads(pickled)
        cause = pickled
    except Exception as error:
        cause = summarize(error)

    def not_sent(xp: Any, /, *operands: Any, **attributes: Any) -> Any:
        raise RuntimeError(f"the registered kernel cannot be sent to the executor's process ({cause})")

    return not_sent


@dataclass(frozen=True)
class Plan:
    """`digest` covers the backend as it was asked for. `run` tells one triage or search from the next."""

    sent: Backend | None  # With its function as a pickle. None for each format's default.
    digest: str
    kernels: SentKernels = field(default_factory=SentKernels)
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, choice: Any) -> Plan:
        if choice is None:
            return cls(None, _digest(None))
        chosen = registry.backend(choice)
        compiler, tolerance = chosen._compiler, chosen._tolerance
        arguments = {"python": chosen.python, "requires": chosen.requires, "timeout": chosen.timeout, **chosen.options}
        arguments.update(rtol=tolerance.rtol, atol=tolerance.atol)
        arguments.update({} if chosen._device == "cpu" else {"model's device": chosen._device})
        code: Any = None if compiler.name == chosen.name else compiler.name
        if function := function_of(chosen):
            chosen = replace(chosen, _function=sending.ship(function, chosen.name))
            code = sending.lasting_digest(function), sending.helper_digests(function)
        elif not _is_ours(compiler):
            try:
                code = (
                    sending.lasting_digest(compiler, compiler.steps),
                    sending.helper_digests(compiler, compiler.steps),
                )
            except Exception as error:
                raise IrrunError(f"The compiler {chosen.name} cannot be pickled: {summarize(error)}.") from error
        return cls(chosen, _digest((chosen.name, sorted(arguments.items()), code)))

    @property
    def name(self) -> str | None:
        return self.sent.name if self.sent else None

    def backend(self, format: str) -> Backend:
        chosen = self.sent or registry.backend(registry.default_for(format))
        try:
            if chosen.python:
                environments.find_python(chosen.python)
        except IrrunError as error:  # It is not on this machine.
            raise Unusable(str(error)) from error
        return for_format(chosen, format)

    def session(self, program: Program, token: Token | None = None) -> Session:
        """One on this machine. It takes no worker that is warm from before an upgrade, and holds the old compiler."""
        chosen = placed_for(self.backend(program.format), program)
        return Session(chosen, program, token, tag=self.setup(program.format, token))

    def setup(self, format: str, token: Token | None = None) -> str:
        """The `installation` on this machine. It is looked up once a run, as the user may install another release."""
        known = _setups(self.run)
        if format not in known:
            known[format] = self.installation(Session(self.backend(format), None, token))
        return known[format]

    def installation(self, session: Session) -> str:
        """A digest of all that a result depends on beside the program and irrun, where the session's workers run."""
        compiler, backend = session.compiler, session.backend
        named = {*map(environments.project, (*compiler.packages, *compiler.versions, *backend.requires, "numpy"))}
        argv = backend.options.get("argv")
        is_command = isinstance(argv, list | tuple) and all(isinstance(each, str) for each in argv)
        try:
            found = session.runner.inventory(
                named if compiler.self_contained else None, list(argv or ()) if is_command else ()
            )
        except IrrunError as error:
            raise Unusable(str(error)) from error
        kernels = () if "aten" in compiler.formats else self.kernels.digests  # PyTorch is judged by eager.
        return _digest((self.digest, _SALT, found, *kernels))

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiler holds lambdas, which an executor's own pickle may not take."""
        compiler = self.sent and self.sent._compiler
        author = compiler.steps if compiler and not _is_ours(compiler) else None
        pickled = sending.pickle_of(self.sent, author) if author else cloudpickle.dumps(self.sent)
        return _rebuilt_plan, (pickled, self.digest, self.kernels, self.run)


def installation_of(session: Session) -> str:
    """A digest of the backend, its options, and the releases that are installed for it."""
    return Plan.of(session.backend).installation(session)


def _is_ours(compiler: Compiler) -> bool:
    return compiler is registry.FUNCTION or registry.BUILT_IN.get(compiler.name) is compiler


def _rebuilt_plan(sent: bytes, *rest: Any) -> Plan:
    return Plan(pickle.loads(sent), *rest)


@functools.lru_cache(maxsize=16)
def _setups(run: str) -> dict[str, str]:
    return {}


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
