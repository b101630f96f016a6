"""The Python environments that workers run in: finding them, and building and caching new ones with pip."""

from __future__ import annotations

import contextlib
import gc
import hashlib
import importlib.metadata
import json
import mmap
import os
import re
import shutil
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import filelock
import numpy as np

from .._support import quota
from .._support.cancel import checkpoint
from .._support.errors import IrrunError
from .._support.files import cache_folder, explained, replacing
from .._support.guarded import GUEST, KILLED
from .._support.scratch import scratch_folder
from . import pool, process, retries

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


def _limits_of_dask(environ: Mapping[str, str]) -> list[str]:
    """The variables with which a cluster has held this process to one thread. That hides some of inductor's bugs."""
    config = sys.modules.get("dask.config") if "distributed" in sys.modules else None
    given = config.get("distributed.nanny.pre-spawn-environ", {}) if config else {}
    is_applied = all(environ.get(name) == str(value) for name, value in given.items())
    return [name for name in given if is_applied and name.endswith("_NUM_THREADS") and environ[name] == "1"]


def variables(python: str) -> dict[str, str]:
    """The environment variables for a process of `python`."""
    environ = dict(os.environ)
    environ.pop("MPLBACKEND", None)  # Jupyter's choice, which needs a kernel.
    for name in _limits_of_dask(environ):
        del environ[name]
    if python != sys.executable:
        for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
            environ.pop(name, None)
        environ["PATH"] = os.pathsep.join((os.path.dirname(python), environ.get("PATH", os.defpath)))
    # Inductor's pool of processes is for Triton alone, and is slow to start. Its threads go by the machine's cores.
    defaults = {"TORCH_WARM_POOL": "0", "TORCHINDUCTOR_COMPILE_THREADS": str(quota.workers()), "JAX_PLATFORMS": "cpu"}
    defaults["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Or an import that looks for a GPU leaves forks unable to use it.
    defaults["ORT_DISABLE_TELEMETRY"] = "1"  # Or importing ONNX Runtime starts a thread that reports to its makers.
    # Inductor's cache leaves these out of its keys, and code for one vector width gives garbage when built for another.
    unkeyed = [f"{name}={environ[name]}" for name in ("ATEN_CPU_CAPABILITY", "OMP_NUM_THREADS") if name in environ]
    unkeyed += np.show_config("dicts")["SIMD Extensions"].get("found", [])  # Machines with other CPUs may share it.
    defaults["TORCH_COMPILE_CACHE_KEY_TAG"] = ",".join(unkeyed)
    return {**defaults, **environ, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}


def build(base: str, requires: Sequence[str], needs: Sequence[str]) -> str:
    """The interpreter of a cached environment that holds `requires`, and those of `needs` that they leave unnamed."""
    requirements = completed(requires, needs)
    identity, folder = _place(base, requirements)
    lock, has_waited = filelock.FileLock(folder.with_suffix(".lock")), False
    with explained(f"Cannot build an environment in {folder}", "IRRUN_CACHE sets the place."):
        while (held := _held(folder)) is None:
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                if not _acquired(lock):
                    if not has_waited:
                        print(f"irrun: waiting for another process, which is building {folder}.", file=sys.stderr)
                    has_waited = True
                    checkpoint()
                    continue
                if not ((folder / _READY).exists() and (folder / "bin" / "python").exists()):
                    (folder / _READY).unlink(missing_ok=True)
                    install(base, folder, requirements, variables(str(folder / "bin" / "python")))
                    with replacing(folder / _READY) as file:
                        file.write(identity.encode())
                if (held := _held(folder)) is None:
                    raise OSError("it cannot be locked, or has no interpreter")
                break
            finally:
                lock.release()
    return held


def is_built(base: str, requires: Sequence[str], needs: Sequence[str]) -> bool:
    """Whether `build` would return at once."""
    return (_place(base, completed(requires, needs))[1] / _READY).exists()


def _place(base: str, requirements: Sequence[str]) -> tuple[str, Path]:
    """What an environment is, as text, and its folder."""
    identity = json.dumps([os.path.realpath(base), requirements])
    return identity, _root() / hashlib.sha256(identity.encode()).hexdigest()[:16]


def installed(python: str) -> dict[str, list[str]]:
    """The version of each package that `python` has, and a digest of its files."""
    status, log = process.run([python, str(GUEST / "inventory.py")], variables(python))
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
    pool.clear()  # This process's own idle workers and finished sessions are no reason to keep one.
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
        with explained(f"Cannot remove {each.path}"), contextlib.ExitStack() as stack:
            if _claim(each.path, stack) in ("in use", "building"):
                kept.append(each)
                continue
            (each.path / _READY).unlink(missing_ok=True)  # First, so that half of one is never taken for ready.
            if each.path.exists():
                shutil.rmtree(each.path)
            removed.append(each)
    return removed, kept


def _root() -> Path:
    return (cache_folder() / "environments").resolve()


def _held(folder: Path) -> _Held | None:
    """None unless it is ready. This writes nothing that matters, so a read-only cache serves too."""
    held, ready = _Held(folder / "bin" / "python"), folder / _READY
    with contextlib.suppress(OSError):
        weakref.finalize(held, os.close, descriptor := _locked(ready, exclusive=False))
        if os.path.samestat(os.fstat(descriptor), ready.stat()) and os.path.exists(held):  # Not cleared meanwhile.
            with contextlib.suppress(OSError):
                os.utime(ready)
            return held
    return None


def _locked(ready: Path, *, exclusive: bool) -> int:
    """A descriptor that holds the lock until it is closed. Raises `BlockingIOError` rather than wait."""
    import fcntl  # Windows has none, and builds no environments.

    # NFS locks a file exclusively only if it is open for writing.
    descriptor = os.open(ready, os.O_RDWR if exclusive and os.access(ready, os.W_OK) else os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _claim(folder: Path, stack: contextlib.ExitStack) -> str:
    """The environment's state. If nobody builds or uses it, nobody can until `stack` closes."""
    lock = filelock.FileLock(folder.with_suffix(".lock"))
    stack.callback(lock.release)
    with contextlib.suppress(OSError):  # A read-only cache, in which we cannot remove anything either.
        if not _acquired(lock):
            return "building"
    try:
        stack.callback(os.close, _locked(folder / _READY, exclusive=True))
    except BlockingIOError:
        return "in use"
    except FileNotFoundError:
        return "incomplete"
    return "ready"


def _requirements(folder: Path) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads((folder / _READY).read_bytes())[1]))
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


# Packages that work only with a partner of the same release. jax has had releases that came with no new jaxlib.
_PAIRS = (
    ("iree-base-compiler", "iree-base-runtime", "=="),
    ("iree-compiler", "iree-runtime", "=="),
    ("jax", "jaxlib", "<="),
)
PARTNERS = {one: (other, how) for *pair, how in _PAIRS for one, other in (pair, pair[::-1])}
_NUMPY_1 = (b"numpy.core._multiarray_umath\0", b"numpy.core.multiarray\0")  # What its C API and pybind11 import.


def install(base: str, folder: Path, requirements: Sequence[str], environ: Mapping[str, str]) -> None:
    """Unless all goes well, nothing is left in `folder`."""
    wanted = " ".join(requirements)
    print(f"irrun: installing {wanted} into {folder}; this happens once.", file=sys.stderr)
    try:
        for _ in range(process.TRIES):  # Each time afresh: pip takes a package that it half unpacked for installed.
            shutil.rmtree(folder, ignore_errors=True)
            status, log = _attempt(base, folder, requirements, environ)
            if not status and _needs_older_numpy(folder, requirements):
                status, log = _attempt(base, folder, [*requirements, "numpy<2"], environ)
            if not status:
                return
            # `pip --python` runs a second pip, and exits with that one's negative status.
            if not (was_killed := bool({status, status - 256} & KILLED or re.search(r"exit code: -(9|15)\b", log))):
                break
        retries.refuse_signs_of_full_disk(status, log, f"pip, building {folder},")
        ending = "ERROR: pip was killed; the system may be out of memory." if was_killed else log.strip()
        raise IrrunError("\n".join([f"Cannot build an environment with {wanted}:", *ending.splitlines()[-15:]]))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def completed(requires: Sequence[str], needs: Sequence[str]) -> list[str]:
    """`requires`, and the `needs` that they leave unnamed. A partner of the very same release replaces both needs."""
    given = {project(requirement): requirement for requirement in requires}
    tied = {name: partner for name, (partner, how) in PARTNERS.items() if how == "=="}
    for name in [each for each in tied if each in given]:
        release = re.search(r"(?<=[\w\]\s])[=<>~!]=?\s*\d[^;]*", given[name])
        needs = [*(need for need in needs if project(need) not in tied), tied[name] + (release[0] if release else "")]
    return sorted({*requires, *(_pinned(need) for need in needs if project(need) not in given)})


def project(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def has_modern_pip() -> bool:
    """One that can install into another environment. Looking for the module would break later imports of setuptools."""
    try:
        return int(importlib.metadata.version("pip").partition(".")[0]) >= 23
    except importlib.metadata.PackageNotFoundError:
        return False


def _attempt(
    base: str, folder: Path, requirements: Sequence[str], environ: Mapping[str, str]
) -> tuple[int | None, str]:
    python = str(folder / "bin" / "python")
    create, pip = [base, "-m", "venv", str(folder)], [python, "-m", "pip"]
    if base == sys.executable and has_modern_pip():  # Installing pip itself takes longer than most packages do.
        create, pip = [*create, "--without-pip"], [base, "-m", "pip", "--python", python]
    with scratch_folder() as scratch:  # A pip that is killed leaves its downloads behind.
        for argv in (create, [*pip, "install", "--no-input", "--disable-pip-version-check", *requirements]):
            status, log = process.finished(process.spawned(argv, {**environ, "TMPDIR": str(scratch)}))
            if status:
                break
    return status, log


def _needs_older_numpy(folder: Path, requirements: Sequence[str]) -> bool:
    """Whether pip has put NumPy 2 beside a package that was built against NumPy 1, and did not say so.

    Such a package fails to import, or misreads arrays. Its native code knows NumPy's core only by its old name.
    """
    has_chosen = any(project(each) == "numpy" and each.strip().lower() != "numpy" for each in requirements)
    if has_chosen or not any(folder.glob("lib/*/site-packages/numpy-[2-9]*.dist-info")):
        return False
    for package in folder.glob("lib/*/site-packages/*"):
        libraries = [each for each in (package, *package.rglob("*.so")) if each.suffix == ".so" and each.is_file()]
        if _mention(libraries, *_NUMPY_1) and not _mention(libraries, b"numpy._core"):
            return True
    return False


def _mention(files: Sequence[Path], *words: bytes) -> bool:
    for path in (each for each in files if each.stat().st_size):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if any(content.find(word) >= 0 for word in words):
                return True
    return False


def _pinned(need: str) -> str:
    """The worker's torch must know the ops that ours exported, so it is the same release unless the user names one."""
    return f"torch=={importlib.metadata.version('torch').partition('+')[0]}" if need == "torch" else need
