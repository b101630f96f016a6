"""`find_release`: the release of a package in which a failure came or went."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version

from ..._compilers.backend import Backend, function_of
from ..._compilers.registry import resolve
from ..._compilers.session import Session
from ..._formats.load import load
from ..._graph.program import Program
from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN, Outcome, failure_of, first_line
from ..._runner import environments, process
from ..._runner.diagnostics import headline
from ..._search.progress import Printer, Progress
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from . import versions as releases
from .gallop import Gallop
from .result import Attempt, ReleaseFinding


def find_release(
    source: Any,
    args: Any = None,
    *,
    backend: Any,
    package: str,
    versions: Sequence[str] | None = None,
    fingerprint: str | None = None,
    progress: bool | Callable[[Progress], None] = True,
    **options: Any,
) -> ReleaseFinding:
    """Bisect the releases of `package`, each in a cached environment, for where `source` starts or stops failing.

    `versions` are the releases to consider; without it, all that pip lists. Where releases fail in several ways,
    `fingerprint` says which failure to follow. `options` are those of `load`.
    """
    package = releases.name_of(package)
    given = None if versions is None else releases.checked(versions)
    if not isinstance(fingerprint, str | None) or fingerprint in ("ok", UNKNOWN):
        raise IrrunError(f"fingerprint is that of a failure, as in `outcome.fingerprint`; not {fingerprint!r}.")
    program = load(source, args, **options)
    chosen = resolve(backend, program)
    probe = Session(chosen, program)  # What is wrong whatever the release should not cost an install.
    probe.steps(probe.reference(program).program)

    python = chosen.python or sys.executable
    installed = None if chosen.requires else _installed(package, python)
    own = installed or releases.pinned(package, chosen.requires)
    listed = releases.in_order(package, given or [*releases.published(package, python), *filter(None, [own])])
    start = listed.index(own) if own in listed else len(listed) - 1
    search = Gallop(len(listed), start, bool(given), Failure.read(fingerprint) if fingerprint else None)

    tell = progress if callable(progress) else Printer() if progress else lambda _: None
    started = time.monotonic()
    attempts: dict[int, Attempt] = {}
    for position in search:
        version = listed[position]
        name = releases.name_at(package, version)
        tell(Progress(f"trying {name} {version}", len(attempts), time.monotonic() - started))
        requires = () if version == installed else releases.requirements(package, version, chosen.requires)
        attempts[position] = attempt = _attempt(program, replace(chosen, requires=requires), name)
        search.seen[position] = (
            None if attempt.outcome is None else failure_of(attempt.outcome) or attempt.outcome.stage
        )
    finding = ReleaseFinding(package, list(map(str, listed)), search, attempts)
    tell(Progress(finding.summary, len(attempts), time.monotonic() - started, final=True))
    return finding


def _installed(package: str, python: str) -> Version | None:
    """A pre-release or a build of one's own counts too, but `2.13.0+cpu` is the release 2.13.0."""
    present = environments.installed(python)
    facts = next(filter(None, map(present.get, releases.names_of(package)[::-1])), None)
    version = releases.parsed(facts[0]) if facts else None
    return version and Version(version.public)


def _attempt(program: Program, backend: Backend, package: str) -> Attempt:
    started = time.monotonic()
    outcome, reason, python = None, "", ""
    with Session(backend, program) as session:
        try:
            python = str(session.runner.python)
            outcome = session.check(program)
        except NoRoom:
            raise
        except IrrunError as error:
            reason = f"{'cannot be used' if python else 'does not install'}: {_cause(str(error))}"
        if outcome is not None and _is_other_interface(outcome, backend):
            reason = f"has an interface that irrun does not know: {first_line(outcome)}"
        elif outcome is not None and failure_of(outcome) and (cause := _import_failure(outcome, package, python)):
            reason = f"cannot be imported: {cause}"
        if backend.requires:
            session.kill()  # No release is tried twice, and a warm worker would keep its environment in use.
    return Attempt(None if reason else outcome, reason, python, time.monotonic() - started)


def _is_other_interface(outcome: Outcome, backend: Backend) -> bool:
    """Whether irrun's own lines called something that this release lacks."""
    cause = failure.cause if (failure := failure_of(outcome)) else None
    if cause is None or function_of(backend):
        return False
    return cause.file == "<backend>" and cause.types[0] in ("AttributeError", "TypeError")


def _import_failure(outcome: Outcome, package: str, python: str) -> str:
    """A function or a command imports the package only as it compiles, where that would pass for the bug."""
    failure = failure_of(outcome)
    if failure and failure.cause and "ImportError" in failure.cause.types:
        return first_line(outcome)
    argv = [python, "-c", _IMPORT, package]
    status, log = process.run(argv, environments.variables(python), timeout=300)
    return (log.strip().splitlines() or [f"exit status {status}"])[-1][:400] if status else ""


# The module of the package's own name, or else its only one. A stray egg-info lists files that were never installed.
_IMPORT = """\
import importlib, importlib.metadata, sys
del sys.path[0]
files = [file for file in importlib.metadata.files(sys.argv[1]) or [] if file.locate().exists()]
tops = {file.parts[0].removesuffix(".py") for file in files if file.suffix == ".py"} - {".."}
names = [top for top in tops if top.lower() == sys.argv[1].replace("-", "_")] or list(tops)
if len(names) == 1:
    importlib.import_module(names[0])
"""


def _cause(message: str) -> str:
    """pip says why last."""
    errors = [line for line in message.splitlines() if line.lower().startswith("error")]
    return errors[-1][:400] if errors else headline(message)[:400]
