"""The Python environments that workers run in."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import filelock

from .._errors import IrrunError
from .._files import cache_folder
from . import process
from .worker import POOL

_READY = "ready.json"  # Written last. Whoever uses the environment holds a shared lock on it, and touches it.
_NAME = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True)
class Environment:
    """A cached environment. `size` is in bytes. `state` is "ready", "in use", "building" or "incomplete"."""

    name: str
    path: Path
    requirements: tuple[str, ...]
    size: int
    last_used: datetime
    state: str


class _Held(str):
    """An interpreter's path. As long as anything refers to it, its environment cannot be cleared."""


def find_python(python: str | os.PathLike[str]) -> str:
    """An interpreter, from its path, its name, or the folder of its environment."""
    path = Path(python).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    if found is None:
        raise IrrunError(f"python={os.fspath(python)!r} is not a Python interpreter or the folder of an environment.")
    return os.path.abspath(found)  # Not resolved: a virtual environment is known by the link's own place.


def variables(python: str) -> dict[str, str]:
    """The environment variables for a process of `python`."""
    environ = dict(os.environ)
    environ.pop("MPLBACKEND", None)  # Jupyter's choice, which needs a kernel.
    if python != sys.executable:
        for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
            environ.pop(name, None)
        environ["PATH"] = os.pathsep.join((os.path.dirname(python), environ.get("PATH", os.defpath)))
    # A pool of compile processes would hide a crash, and takes longer to start than a small graph takes to compile.
    return {"TORCHINDUCTOR_COMPILE_THREADS": "1", "JAX_PLATFORMS": "cpu", **environ, "PYTHONUNBUFFERED": "1"}


def build(base: str, requires: Sequence[str], needs: Sequence[str], poll: process.Poll) -> str:
    """The interpreter of a cached environment that holds `requires`, and those of `needs` that they leave unnamed."""
    requirements = completed(requires, needs)
    identity = json.dumps([os.path.realpath(base), requirements])
    folder = _root() / hashlib.sha256(identity.encode()).hexdigest()[:16]
    python, ready = folder / "bin" / "python", folder / _READY
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.with_suffix(".lock"))
        while not _acquired(lock):
            poll()
        try:
            if not (ready.exists() and python.exists()):
                _install(base, folder, requirements, poll)
                ready.write_text(identity)
            held = _Held(python)
            weakref.finalize(held, os.close, _locked(ready, exclusive=False))
            os.utime(ready)
        finally:
            lock.release()
    except OSError as error:
        raise IrrunError(f"Cannot build an environment in {folder}: {error}. IRRUN_CACHE sets the place.") from error
    return held


def installed(python: str, poll: process.Poll) -> dict[str, list[str]]:
    """The version of each package that `python` has, and a digest of its files."""
    status, log = process.run([python, str(process.GUEST / "inventory.py")], variables(python), poll)
    with contextlib.suppress(ValueError, IndexError, AttributeError):
        if not status:
            return {project(name): facts for name, facts in json.loads(log.strip().splitlines()[-1]).items()}
    raise IrrunError(f"Cannot list the packages of {python}:\n{log.strip()[-1000:]}")


def list_environments() -> list[Environment]:
    """The cached environments, the one last used first."""
    found = []
    for folder in _root().iterdir() if _root().is_dir() else ():
        if _NAME.fullmatch(folder.name) and folder.is_dir() and not folder.is_symlink():
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
                state = _claim(folder, stack)
                stack.close()  # Measuring takes a while, and nobody should wait for it.
                used = (folder / _READY if (folder / _READY).exists() else folder).stat().st_mtime
                facts = _requirements(folder), _size(folder), datetime.fromtimestamp(int(used))
                found.append(Environment(folder.name, folder, *facts, state))
    return sorted(found, key=lambda each: each.last_used, reverse=True)


def clear_environments(which: str | Sequence[str] | None = None) -> tuple[list[Environment], list[Environment]]:
    """Remove all cached environments, or those that `which` picks by name, by package or by requirement.

    Returns those removed, and those kept because they are in use or being built.
    """
    POOL.clear()  # This process's own idle workers and finished sessions are no reason to keep one.
    gc.collect()
    found = list_environments()
    if which is not None:
        picks = [which] if isinstance(which, str) else list(which)
        for pick in picks:
            if not any(_answers_to(each, pick) for each in found):
                raise IrrunError(f"No cached environment is named {pick!r} or holds such a package.")
        found = [each for each in found if any(_answers_to(each, pick) for pick in picks)]
    removed, kept = [], []
    for each in found:
        try:
            with contextlib.ExitStack() as stack:
                if _claim(each.path, stack) in ("in use", "building"):
                    kept.append(each)
                    continue
                (each.path / _READY).unlink(missing_ok=True)  # First, so that half of one is never taken for ready.
                if each.path.exists():
                    shutil.rmtree(each.path)
                removed.append(each)
        except OSError as error:
            raise IrrunError(f"Cannot remove {each.path}: {error}.") from error
    return removed, kept


def completed(requires: Sequence[str], needs: Sequence[str]) -> list[str]:
    """IREE's compiler and runtime work only within one release, and both were named otherwise before 2.9."""
    given = {project(requirement): requirement for requirement in requires}
    for pair in (("iree-compiler", "iree-runtime"), ("iree-base-compiler", "iree-base-runtime")):
        for one, other in (pair, pair[::-1]):
            if one in given:
                release = re.search(r"(?<=[\w\]\s])[=<>~!]=?\s*\d[^;]*", given[one])
                needs = [
                    *(need for need in needs if not need.startswith("iree-")),
                    other + (release[0] if release else ""),
                ]
    return sorted({*requires, *(_pinned(need) for need in needs if project(need) not in given)})


def _install(base: str, folder: Path, requirements: Sequence[str], poll: process.Poll) -> None:
    print(f"irrun: installing {' '.join(requirements)} into {folder}; this happens once.", file=sys.stderr)
    python = str(folder / "bin" / "python")
    shutil.rmtree(folder, ignore_errors=True)
    create, pip = [base, "-m", "venv", str(folder)], [python, "-m", "pip"]
    if base == sys.executable and has_modern_pip():  # Installing pip itself takes longer than most packages do.
        create, pip = [*create, "--without-pip"], [base, "-m", "pip", "--python", python]
    try:
        for argv in (create, [*pip, "install", "--no-input", "--disable-pip-version-check", *requirements]):
            status, log = process.run(argv, variables(python), poll)
            if status:
                ending = "\n".join(log.strip().splitlines()[-15:])
                raise IrrunError(f"Cannot build an environment with {' '.join(requirements)}:\n{ending}")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def has_modern_pip() -> bool:
    """One that can install into another environment. Looking for the module would break later imports of setuptools."""
    try:
        return int(importlib.metadata.version("pip").partition(".")[0]) >= 23
    except importlib.metadata.PackageNotFoundError:
        return False


def _root() -> Path:
    return (cache_folder() / "environments").resolve()


def _locked(ready: Path, *, exclusive: bool) -> int:
    """A descriptor that holds the lock until it is closed. Only taken under the lock for building, so never waits."""
    import fcntl  # Windows has none, and builds no environments.

    descriptor = os.open(ready, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _claim(folder: Path, stack: contextlib.ExitStack) -> str:
    """The environment's state. If nobody builds or uses it, nobody can until `stack` closes."""
    lock = filelock.FileLock(folder.with_suffix(".lock"))
    if not _acquired(lock):
        return "building"
    stack.callback(lock.release)
    try:
        stack.callback(os.close, _locked(folder / _READY, exclusive=True))
    except BlockingIOError:
        return "in use"
    except FileNotFoundError:
        return "incomplete"
    return "ready"


def _requirements(folder: Path) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads((folder / _READY).read_text())[1]))
    except (OSError, ValueError, LookupError, TypeError):
        return ()


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # An install may be under way.
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


def _answers_to(environment: Environment, pick: str) -> bool:
    if pick in (environment.name, *environment.requirements):
        return True
    return bool(re.fullmatch(r"[\w.-]+", pick)) and project(pick) in map(project, environment.requirements)


def _acquired(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=process.TICK)
    except filelock.Timeout:
        return False
    return True


def project(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _pinned(need: str) -> str:
    """The worker's torch must know the ops that ours exported, so it is the same release unless the user names one."""
    return f"torch=={importlib.metadata.version('torch').partition('+')[0]}" if need == "torch" else need
