"""What goes into a new environment, and having pip put it there."""

from __future__ import annotations

import importlib.metadata
import mmap
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._support.errors import IrrunError
from .._support.guarded import KILLED
from .._support.scratch import scratch_folder
from . import process, retries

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
            status, log = process.run_once(argv, {**environ, "TMPDIR": str(scratch)})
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
