"""The lines that compile and run a program through jaxlib, and the flags that they take."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.program import Program
from ..compiler import Step
from ..steps import flag_name, strings, with_flag
from . import devices as xla_devices
from . import entry as xla_entry
from . import hlo as xla_hlo

DISABLE = "xla_disable_hlo_passes"
# These can be set for one compile. XLA reads any other flag once, from the environment.
_PER_COMPILE = (DISABLE, "xla_enable_hlo_passes_only", "xla_dump_to", "xla_dump_hlo_pass_re")

IMPORTS = """\
import jax
import jax.extend.backend
import jaxlib
import numpy
import os
import re
from jax.interpreters import mlir
from jaxlib import xla_client
from jaxlib.mlir import ir, passmanager"""


def steps(program: Program, *, xla_flags: Sequence[str] = ()) -> list[Step]:
    found = [Step("prepare", start(program, xla_flags))]
    if program.format == "hlo":
        found.append(Step("convert", xla_hlo.translation(program)))
    source = "stablehlo" if program.format == "hlo" else "model"
    if adapting := xla_entry.as_main(program) + xla_entry.for_arrays(program):
        found += [Step("compile", f"module = ir.Module.parse({source}, mlir.make_ir_context())"), *adapting]
        source = "str(module)"
    return [*found, *execute(program, source)]


def start(program: Program, flags: Sequence[str] = ()) -> str:
    lines = [f"os.environ[{name!r}] = {value!r}" for name, value in environ(xla_flags=flags).items()]
    lines += [
        'jax.config.update("jax_enable_x64", True)',
        'client = jax.extend.backend.get_backend("cpu")',
        "options = xla_client.CompileOptions()",
    ]
    for name, _, value in (flag.lstrip("-").partition("=") for flag in _flags(flags)):
        if name in _PER_COMPILE:
            lines.append(f"options.executable_build_options.debug_options.{name} = {value!r}")
    return "\n".join([*lines, *xla_devices.setup(program)])


def execute(program: Program, source: str) -> list[Step]:
    compiling = Step("compile", f"executable = client.compile_and_load({xla_devices.arguments(program, source)})")
    return [compiling, Step("run", xla_entry.call(program))] if xla_devices.can_run(program) else [compiling]


def environ(*, xla_flags: Sequence[str] = ()) -> dict[str, str]:
    lasting = [flag for flag in _flags(xla_flags) if flag_name(flag) not in _PER_COMPILE]
    return {"XLA_FLAGS": " ".join(lasting)} if lasting else {}


def disabled_passes(flags: Sequence[str]) -> list[str]:
    """The last setting counts."""
    settings = [flag.partition("=")[2] for flag in flags if flag_name(flag) == DISABLE]
    return list(filter(None, settings[-1].split(","))) if settings else []


def without_pass(flags: Sequence[str], name: str) -> list[str]:
    return with_flag(flags, f"--{DISABLE}={','.join([*disabled_passes(flags), name])}")


def _flags(given: Sequence[str]) -> list[str]:
    return strings("xla_flags", given, "--xla_disable_hlo_passes=algsimp")
