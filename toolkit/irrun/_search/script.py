"""`repro.py`: it needs only the compiler, and exits non-zero while the bug is there."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import numpy as np

from .._compilers.backend import Backend
from .._formats.aten.source import comment
from .._formats.hollow import CONSTANTS
from .._judge.reference import Reference, Wrong
from .._runner.custom_ops import definitions
from .._runner.outcome import Outcome
from .._runner.standalone import NotStandalone, factory
from .._support.files import replacing
from .._support.redact import without_directories
from . import literals, stand_ins
from .values import Values

_PATCHED = """\
def patched(tensor, positions, values):
    tensor.reshape(-1)[positions] = values
    return tensor"""


class Script(ABC):
    """`obstacle` says why the script cannot run by itself, where it cannot. The `reference` is that of the `values`."""

    _loader: str  # A function that reads a tensor from beside the script.

    def __init__(self, reference: Reference, backend: Backend, outcome: Outcome, values: Values) -> None:
        self._program = reference.program
        self._reference, self._backend, self._outcome, self._values = reference, portable(backend), outcome, values
        self.obstacle, self._function = "", ""
        # A function draws from torch's generator, as the script's eager run does. Anything else has one of its own.
        draws_alike = backend._function is not None and self._program.format == "aten"
        differing = (each.position for each in outcome._wrong[:1] if each.difference.kind == "values")
        if not draws_alike and reference.random.intersection(differing):
            self.obstacle = "the right results hang on the backend's own random numbers"
        if backend._function is not None:
            try:
                self._function = factory("make_backend", backend._function)
            except NotStandalone as error:
                self.obstacle = f"it needs the backend {backend.name}, and {error}"
                advice = f"This script cannot stand alone: {self.obstacle}. Have make_backend return that backend."
                self._function = f"def make_backend():\n    raise SystemExit({advice!r})"

    @property
    def files(self) -> list[str]:
        """Those that it reads."""
        return self._values.files

    @property
    def names_directories(self) -> bool:
        """Whether the user's backend has a path in it, which it cannot run without."""
        own = "\n".join([self._function, *definitions(self._program), self._here(repr(self._backend.options))])
        return without_directories(own) != own

    def write(self, folder: Path) -> None:
        self.write_data(folder)
        self._values.write_constants(folder)
        self.write_alone(folder)

    def write_alone(self, folder: Path) -> None:
        with replacing(folder / "repro.py") as file:
            file.write(self.text().encode(errors="backslashreplace"))

    @abstractmethod
    def write_data(self, folder: Path) -> None:
        """The inputs, and what else goes with this kind of program."""

    def text(self) -> str:
        own_imports, first, rest = self._parts()
        helpers = {
            stand_ins.SOURCE: any(map(self._is_generated, self._values.stand_ins)),
            self._loader: bool(self.files),
            _PATCHED: any(self._is_patched(number) for number in self._values.kept),
        }
        blocks = [*first, self._function, *(text for text, is_used in helpers.items() if is_used), *rest]
        body = "\n\n\n".join(filter(None, blocks))
        code = re.sub(r'^model = """\\\n.*?^"""$|^#[^\n]*', "", body, flags=re.MULTILINE | re.DOTALL)
        used = re.findall(r"(?<![\w.])(base64|copy|faulthandler|ml_dtypes|numpy|pathlib|signal|sys)\.\w", code)
        imports = {*own_imports, *self._backend._recipe.imports.splitlines(), *(f"import {name}" for name in used)}
        # Torch is first, as in the worker: another library may load a C++ runtime that is too old for it.
        ordered = sorted(imports, key=lambda line: (line != "import torch", line[0] == "f", line))
        return "\n".join([*self._header(), *ordered, "", body, ""])

    @abstractmethod
    def _parts(self) -> tuple[list[str], list[str], list[str]]:
        """Lines of imports, and the blocks of code that come before and after the helpers."""

    @abstractmethod
    def _literal(self, array: np.ndarray) -> str:
        """An expression that holds the values."""

    @abstractmethod
    def _loaded(self, file: str, member: str, like: np.ndarray) -> str:
        """An expression that reads them."""

    @abstractmethod
    def _converted(self, source: str, dtype: np.dtype) -> str:
        """An expression for what `stand_in` gave, as the compiler takes it."""

    def _tensor(self, number: int, member: str = "") -> str:
        """An expression for one of the program's tensors. An input is that `member` of `inputs.npz`."""
        values, tensor = self._values, self._values.parts.tensors[number]
        if number in values.kept and not self._is_patched(number):
            place = ("inputs.npz", member) if tensor.is_input else (CONSTANTS, f"real_{number}")
            return self._loaded(*place, tensor.array)
        if number not in values.stand_ins:
            return self._literal(tensor.array)
        stand_in = values.stand_ins[number]
        is_generated = self._is_generated(number)
        made = self._converted(stand_in.source, tensor.array.dtype) if is_generated else self._literal(stand_in.array)
        if (at := values.kept.get(number)) is None:
            return made
        positions = self._loaded(CONSTANTS, f"at_{number}", at.astype(np.int64))
        real = self._loaded(CONSTANTS, f"real_{number}", values.real_values(number))
        return f"patched(\n    {made},\n    {positions},\n    {real},\n)"

    def _is_patched(self, number: int) -> bool:
        """Whether it is a constant of which only some values are real. An input's file has its stand-ins too."""
        return self._values.kept.get(number) is not None and not self._values.parts.tensors[number].is_input

    def _is_generated(self, number: int) -> bool:
        stand_in = self._values.stand_ins[number]
        is_loaded = number in self._values.kept and not self._is_patched(number)
        return not is_loaded and stand_in.number is None and stand_in.like.size > stand_ins.SHORT

    def _here(self, code: str) -> str:
        is_same_python = not (self._backend.python or self._backend.requires)
        return code.replace(repr(sys.executable), "sys.executable") if is_same_python else code

    def _header(self) -> list[str]:
        outcome, values = self._outcome, self._values
        versions = ", ".join(f"{name} {version}" for name, version in outcome.versions.items())
        sentences = (
            *[f"Reads real values from {' and '.join(values.files)}, which save() writes beside it."]
            * bool(values.kept),
            f"Stage {outcome.stage} on {self._backend.name}: {outcome._headline()}",
            f"Seen with {versions}.",
            "Exits non-zero while the bug is there.",
            *["Its weights and inputs are seeded stand-ins."] * bool(values.stand_ins and not values.kept),
        )
        # The first two lines are ours alone: there, Python would take a message's `coding: x` for an encoding.
        lines = [line for sentence in sentences for line in textwrap.wrap(comment(sentence), literals.WIDTH)]
        return ["# A reproducer made by irrun.", "#", *(f"# {line}" for line in lines)]

    def _steps(self) -> list[str]:
        """The backend's own lines, after those that make a crash or a hang say where it happened."""
        backend = self._backend
        lines = ["backend = make_backend()"] * (backend._function is not None)
        steps = [self._here(code) for _, code in backend._recipe.steps(self._program, **backend.options)]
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


def portable(backend: Backend) -> Backend:
    """With a command's tool under its bare name, if that finds the same one."""
    tool, *rest = backend.options["argv"] if backend._recipe.name == "command" else ("",)
    name = os.path.basename(tool)
    found = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
    if found != tool or tool == sys.executable:
        return backend
    return replace(backend, options={**backend.options, "argv": [name, *rest]})


def comparison(wrong: Wrong, expected: str, actual: str) -> str:
    tolerance = f"rtol={wrong.difference.rtol:.3g}, atol={wrong.difference.atol:.3g}"
    return f"compare({wrong.label!r}, {expected}, {actual}, {tolerance})"


ALL_WELL = 'print("No failure: the bug is gone.")'
