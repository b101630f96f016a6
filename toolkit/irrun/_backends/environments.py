"""The Python environments that workers run in."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock

from .._errors import IrrunError
from .._files import cache_folder
from . import process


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
    folder = (cache_folder() / "environments").resolve() / hashlib.sha256(identity.encode()).hexdigest()[:16]
    python, ready = folder / "bin" / "python", folder / "ready.json"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.with_suffix(".lock"))
        while not _acquired(lock):
            poll()
        try:
            if not (ready.exists() and python.exists()):
                _install(base, folder, requirements, poll)
                ready.write_text(identity)
        finally:
            lock.release()
    except OSError as error:
        raise IrrunError(f"Cannot build an environment in {folder}: {error}. IRRUN_CACHE sets the place.") from error
    return str(python)


def completed(requires: Sequence[str], needs: Sequence[str]) -> list[str]:
    """IREE's compiler and runtime work only within one release, and both were named otherwise before 2.9."""
    given = {_project(requirement): requirement for requirement in requires}
    for pair in (("iree-compiler", "iree-runtime"), ("iree-base-compiler", "iree-base-runtime")):
        for one, other in (pair, pair[::-1]):
            if one in given:
                release = re.search(r"(?<=[\w\]\s])[=<>~!]=?\s*\d[^;]*", given[one])
                needs = [
                    *(need for need in needs if not need.startswith("iree-")),
                    other + (release[0] if release else ""),
                ]
    return sorted({*requires, *(_pinned(need) for need in needs if _project(need) not in given)})


def _install(base: str, folder: Path, requirements: Sequence[str], poll: process.Poll) -> None:
    print(f"irrun: installing {' '.join(requirements)} into {folder}; this happens once.", file=sys.stderr)
    python = str(folder / "bin" / "python")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        for argv in ([base, "-m", "venv", str(folder)], [python, "-m", "pip", "install", "--no-input", *requirements]):
            status, log = process.run(argv, variables(python), poll)
            if status:
                ending = "\n".join(log.strip().splitlines()[-15:])
                raise IrrunError(f"Cannot build an environment with {' '.join(requirements)}:\n{ending}")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _acquired(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire(timeout=process.TICK)
    except filelock.Timeout:
        return False
    return True


def _project(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _pinned(need: str) -> str:
    """The worker's torch must know the ops that ours exported, so it is the same release unless the user names one."""
    return f"torch=={importlib.metadata.version('torch').partition('+')[0]}" if need == "torch" else need
