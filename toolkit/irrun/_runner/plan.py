"""A backend in a form that travels to an executor's processes, and what its results depend on there."""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle

from .. import __version__
from .._compilers import backend as spec
from .._compilers.backend import Backend
from .._support.errors import IrrunError
from . import environments, sending
from .process import Poll
from .sent_kernels import SentKernels

# They change all the time and mean nothing to a compiler, so they are no reason to start another worker.
VOLATILE = ("PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_SETTINGS = ("XLA_", "JAX_", "IREE_", "ORT_", "TORCH", "ATEN_")  # Environment variables that steer a compiler.


class Unusable(IrrunError):
    """The backend can check no case at all, so the run ends."""


@dataclass(frozen=True)
class Plan:
    """`digest` covers the backend as it was asked for. `run` tells one triage or search from the next."""

    name: str | None  # None for each format's default.
    arguments: Mapping[str, Any]
    shipped: tuple[dict[str, Any], bytes] | None  # A function, which only the compiler's own process unpickles.
    digest: str
    compiler: str = ""  # The built-in backend behind a name, which the executor's processes need not know.
    formats: tuple[str, ...] = ()
    kernels: SentKernels = field(default_factory=SentKernels)
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, choice: Any) -> Plan:
        if choice is None:
            return cls(None, {}, None, _digest(None))
        chosen = spec.backend(choice)
        arguments = {"python": chosen.python, "requires": chosen.requires, "timeout": chosen.timeout, **chosen.options}
        arguments.update(rtol=chosen._tolerance.rtol, atol=chosen._tolerance.atol)
        shipped = None
        code: Any = None
        if chosen._function:
            shipped = sending.ship(chosen._function, chosen.name)
            code = sending.lasting_digest(chosen._function), sending.helper_digests(chosen._function)
        compiler = chosen._recipe.name
        if not chosen._function and compiler != chosen.name:
            code = compiler
        digest = _digest((chosen.name, sorted(arguments.items()), code))
        return cls(chosen.name, arguments, shipped, digest, compiler, chosen._formats)

    def backend(self, format: str) -> Backend:
        if self.name is None:
            return spec.for_format(None, format)
        try:
            chosen = spec.backend(_sent_apart if self.shipped else self.compiler, **self.arguments)
        except IrrunError as error:  # Its interpreter is not on this machine.
            raise Unusable(str(error)) from error
        return spec.for_format(replace(chosen, name=self.name, _formats=self.formats), format)

    def function(self) -> tuple[dict[str, Any], bytes] | None:
        return self.shipped and ({**self.shipped[0], "cloudpickle": cloudpickle.__file__}, self.shipped[1])

    def setup(self, format: str, poll: Poll = lambda: None) -> str:
        """A digest of all that a result depends on beside the case, on the machine that this is called on."""
        chosen, known = self.backend(format), _setups(self.run)
        if format not in known:
            try:
                kernels = self.kernels.digests if format != "aten" else ()  # PyTorch is judged by eager.
                known[format] = _digest((self.digest, __version__, _installation(chosen, poll), *kernels))
            except IrrunError as error:
                raise Unusable(str(error)) from error
        return known[format]


@functools.lru_cache(maxsize=16)
def _setups(run: str) -> dict[str, str]:
    """Looked up once a run in each process: between runs, the user may install another release."""
    return {}


def _installation(chosen: Backend, poll: Poll) -> Any:
    recipe, python = chosen._recipe, chosen.python or sys.executable
    if chosen.requires:
        python = environments.build(python, chosen.requires, recipe.packages, poll)
    packages = environments.installed(python, poll)
    if recipe.name not in ("command", "function"):  # Those two may import anything.
        used = {environments.project(each) for each in (*recipe.packages, *recipe.reported, *chosen.requires, "numpy")}
        packages = {name: each for name, each in packages.items() if name in used}
    settings = [item for item in os.environ.items() if item[0].startswith(_SETTINGS) and item[0] not in VOLATILE]
    return sorted(packages.items()), sorted(settings), _tool(chosen.options.get("argv"), python)


def _tool(argv: Any, python: str) -> list[str]:
    """A command's executable and the files that it names, such as a script, have no version to go by."""
    if not isinstance(argv, list | tuple) or not argv or not all(isinstance(each, str) for each in argv):
        return []
    tool = shutil.which(argv[0], path=environments.variables(python).get("PATH"))
    if (tool := tool or shutil.which(argv[0], path=os.path.dirname(python))) is None:
        raise IrrunError(f"{argv[0]} is not an executable file, nor a command on the PATH.")
    return [sending.file_digest(each) for each in (tool, *argv[1:]) if os.path.isfile(each)]


def _digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


def _sent_apart(program: Any, example_inputs: Any, /, **options: Any) -> Any:
    """Holds the place of the user's function in a `Backend`; the session is given the real one's pickle."""
