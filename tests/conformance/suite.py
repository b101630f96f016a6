"""What the conformance suites share. Each is a module here with `NAME`, `KNOWN`, `cases()` and `run(case)`.

`cases()` lists names, `run` gives a `Result` for one, and `KNOWN` maps each case that does not pass to its reason.
"""

import atexit
import functools
import os
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest


@dataclass(frozen=True)
class Result:
    """A case is "refused" with an `IrrunError`, "wrong" if a value differs, or "excluded" from the suite's scope."""

    status: Literal["passed", "refused", "wrong", "excluded"]
    detail: str = ""
    ops: int = 0
    delegated: int = 0


@functools.cache
def unpacked(name):
    """The folder of one of the corpus's archives, for as long as this process lives."""
    corpus = Path(os.environ.get("IRRUN_CORPUS") or Path(__file__).parents[3] / "shared" / "corpus")
    if not (archive := corpus / f"{name}.tar.xz").is_file():
        pytest.skip(f"{archive} is missing; IRRUN_CORPUS names the folder of conformance files")
    folder = tempfile.mkdtemp(prefix="irrun-corpus-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    return Path(folder) / name


def counted(trace, status="passed", detail=""):
    """A result with the run's counts of ops, those inside regions and calls included."""
    steps = [inner for step in trace._steps for inner in step.walk() if inner.node.role == "op"]
    return Result(status, detail, len(steps), sum(step.how == "delegated" for step in steps))


def surprises(suite, stride=1):
    """How every `stride`-th case of a suite departs from its list of known failures, in either direction."""
    found = []
    for case in suite.cases()[::stride]:
        result = suite.run(case)
        if (result.status in ("passed", "excluded")) == (case in suite.KNOWN):
            found.append(f"{case}: {result.status} {result.detail}")
    return found
