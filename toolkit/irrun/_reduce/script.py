"""`repro.py`: it needs only the compiler, and exits non-zero while the bug is there."""

from __future__ import annotations

import re
import textwrap
from abc import ABC, abstractmethod
from pathlib import Path

from .._backends.outcome import Outcome
from .._backends.spec import Backend
from .._backends.standalone import NotStandalone, factory
from .._files import replacing
from .._formats.aten.source import comment
from .._judge.reference import Reference, Wrong
from . import literals

MOST_INLINE = 600  # With no more numbers than this, a script holds them itself.


class Script(ABC):
    """`obstacle` says why the script cannot run by itself, where it cannot. One that `is_inline` reads no files."""

    is_inline: bool

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome) -> None:
        self._program = reference.program
        self._reference, self._backend, self._outcome = reference, backend, outcome
        self.obstacle, self._function = "", ""
        if backend._function is not None:
            try:
                self._function = factory("make_backend", backend._function)
            except NotStandalone as error:
                self.obstacle = f"it needs the backend {backend.name}, and {error}"
                advice = f"This script cannot stand alone: {self.obstacle}. Have make_backend return that backend."
                self._function = f"def make_backend():\n    raise SystemExit({advice!r})"

    def write(self, folder: Path) -> None:
        self.write_data(folder)
        with replacing(folder / "repro.py") as file:
            file.write(self.text().encode(errors="backslashreplace"))

    @abstractmethod
    def write_data(self, folder: Path) -> None:
        """The files that the script reads, unless it is inline."""

    def text(self, folder: Path | None = None) -> str:
        """What is too large to hold is read from `folder`, or else from beside the script."""
        place = "pathlib.Path(__file__).parent" if folder is None else f"pathlib.Path({str(folder)!r})"
        own_imports, blocks = self._parts(place)
        body = "\n\n\n".join(filter(None, blocks))
        code = re.sub(r'^model = """\\\n.*?^"""$|^#[^\n]*', "", body, flags=re.MULTILINE | re.DOTALL)
        used = re.findall(r"(?<![\w.])(base64|copy|faulthandler|ml_dtypes|numpy|pathlib|signal|sys)\.\w", code)
        imports = {*own_imports, *self._backend._recipe.imports.splitlines(), *(f"import {name}" for name in used)}
        # Torch is first, as in the worker: another library may load a C++ runtime that is too old for it.
        ordered = sorted(imports, key=lambda line: (line != "import torch", line[0] == "f", line))
        return "\n".join([*self._header(), *ordered, "", body, ""])

    @abstractmethod
    def _parts(self, place: str) -> tuple[list[str], list[str]]:
        """Lines of imports, and blocks of code. `place` is an expression for the folder of the data."""

    def _header(self) -> list[str]:
        outcome = self._outcome
        versions = ", ".join(f"{name} {version}" for name, version in outcome.versions.items())
        sentences = (
            f"Stage {outcome.stage} on {self._backend.name}: {outcome._headline()}",
            f"Seen with {versions}.",
            "Exits non-zero while the bug is there.",
        )
        # The first two lines are ours alone: there, Python would take a message's `coding: x` for an encoding.
        lines = [line for sentence in sentences for line in textwrap.wrap(comment(sentence), literals.WIDTH)]
        return ["# A reproducer made by irrun.", "#", *(f"# {line}" for line in lines)]

    def _steps(self) -> list[str]:
        """The backend's own lines, after those that make a crash or a hang say where it happened."""
        backend = self._backend
        lines = ["backend = make_backend()"] * (backend._function is not None)
        steps = [code for _, code in backend._recipe.steps(self._program, **backend.options)]
        if self._outcome.stage == "timeout":
            limit = backend.timeout or 0
            if any("subprocess.run(" in code for code in steps):  # Only an exception takes the tool down too.
                lines.append(f'signal.signal(signal.SIGALRM, lambda *_: sys.exit("Timeout ({limit:g} s)"))')
                lines.append(f"signal.setitimer(signal.ITIMER_REAL, {limit})")
                limit += 1
            lines.append(f"faulthandler.dump_traceback_later({limit}, exit=True)")
        elif self._outcome.stage == "crash":
            lines.append("faulthandler.enable()")
        return lines + steps


def comparison(wrong: Wrong, expected: str, actual: str) -> str:
    tolerance = f"rtol={wrong.difference.rtol:.3g}, atol={wrong.difference.atol:.3g}"
    return f"compare({wrong.label!r}, {expected}, {actual}, {tolerance})"


ALL_WELL = 'print("No failure: the bug is gone.")'
