"""XLA on the CPU, through jaxlib. That takes only StableHLO, so HLO is translated first."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.program import Program
from ..compiler import Recipe, Steps, strings
from . import devices as xla_devices
from . import entry as xla_entry
from . import hlo as xla_hlo

# These can be set for one compile. XLA reads any other flag once, from the environment.
_PER_COMPILE = ("xla_disable_hlo_passes", "xla_enable_hlo_passes_only", "xla_dump_to", "xla_dump_hlo_pass_re")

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


def steps(program: Program, *, xla_flags: Sequence[str] = ()) -> Steps:
    found = [("prepare", start(program, xla_flags))]
    if program.format == "hlo":
        found.append(("convert", xla_hlo.translation(program)))
    source = "stablehlo" if program.format == "hlo" else "model"
    if adapting := xla_entry.as_main(program) + xla_entry.for_arrays(program):
        found += [("compile", f"module = ir.Module.parse({source}, mlir.make_ir_context())"), *adapting]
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


def execute(program: Program, source: str) -> Steps:
    compiling = ("compile", f"executable = client.compile_and_load({xla_devices.arguments(program, source)})")
    return [compiling, ("run", xla_entry.call(program))] if xla_devices.can_run(program) else [compiling]


def environ(*, xla_flags: Sequence[str] = ()) -> dict[str, str]:
    lasting = [flag for flag in _flags(xla_flags) if flag.lstrip("-").partition("=")[0] not in _PER_COMPILE]
    return {"XLA_FLAGS": " ".join(lasting)} if lasting else {}


def _flags(given: Sequence[str]) -> list[str]:
    return strings("xla_flags", given, "--xla_disable_hlo_passes=algsimp")


def _recipe(format: str, lowered: str = "", note: str = "") -> Recipe:
    return Recipe(
        "xla",
        steps,
        (format,),
        IMPORTS,
        probe="xla_client.Client.compile_and_load",
        packages=("jaxlib", "jax"),
        install="pip install jax jaxlib",
        environ=environ,
        lowered=lowered,
        note=note,
    )


RECIPES = (
    _recipe("stablehlo"),
    _recipe("hlo", "stablehlo", "jaxlib runs HLO only by translating it to StableHLO, so that translation took part."),
)
