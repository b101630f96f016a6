"""The lines that compile and run a program through jaxlib, and the flags that they take."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.errors import Unprepared
from ..compiler import Step
from ..steps import flag_name, strings, with_flag
from . import devices, entry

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

_PRINT = """\
printing = xla_client.hlo.HloPrintOptions()
printing.print_large_constants = printing.print_operand_shape = True
hlo = xla_client.hlo.hlo_module_from_text(model).to_string(printing)"""

_FUSIONS = r"""# StableHLO has no fusions, so they become calls.
hlo = re.sub(r" fusion\((.*?)\), kind=k\w+, calls=", r" call(\1), to_apply=", hlo)"""

_BITCASTS = r"""# A bitcast is a reshape of the axes as they lie in memory.
def without_layouts(match):
    root, name, dtype, sizes, layout, their_sizes, their_layout, operand = match.groups("")
    def in_memory(sizes, layout):
        axes = [int(axis) for axis in re.findall(r"\d+", layout)][::-1]
        return axes, f"{dtype}[{','.join(sizes.split(',')[axis] for axis in axes)}]"
    (before, flat), (after, reshaped) = in_memory(their_sizes, their_layout), in_memory(sizes, layout)
    back = [after.index(axis) for axis in range(len(after))]
    return (
        f"{name}.memory = {flat} transpose({operand}), dimensions={{{str(before)[1:-1]}}}\n"
        f"{name}.reshaped = {reshaped} reshape({name}.memory)\n"
        f"{root}{name} = {dtype}[{sizes}] transpose({name}.reshaped), dimensions={{{str(back)[1:-1]}}}"
    )
shape = r"\[([\d,]*)\](?:\{([\d,]*)[^}]*\})?"
hlo = re.sub(rf"(ROOT )?(\S+) = (\w+){shape} bitcast\(\w+{shape} (\S+)\)", without_layouts, hlo)"""

_TRANSLATE = """\
proto = xla_client.hlo.hlo_module_from_text({text}).as_serialized_hlo_module_proto()
stablehlo = str(ir.Module.parse(jaxlib._jax.mlir.hlo_to_stablehlo(proto), mlir.make_ir_context()))"""


def steps(program: Program, *, xla_flags: Sequence[str] = ()) -> list[Step]:
    found = [Step("prepare", start(program, xla_flags))]
    if program.format == "hlo":
        found.append(Step("convert", translation(program)))
    source = "stablehlo" if program.format == "hlo" else "model"
    if adapting := entry.as_main(program) + entry.for_arrays(program):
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
    return "\n".join([*lines, *devices.setup(program)])


def execute(program: Program, source: str) -> list[Step]:
    compiling = Step("compile", f"executable = client.compile_and_load({devices.arguments(program, source)})")
    return [compiling, Step("run", entry.call(program))] if devices.can_run(program) else [compiling]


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


def translation(program: Program) -> str:
    """Lines that leave HLO as text in `stablehlo`. What XLA added must go first: that has no fusions or bitcasts."""
    nodes = list(program.entry.walk())
    for node in nodes:
        if node.op == "hlo.bitcast" and not _only_moves_axes(node):
            raise Unprepared(f"irrun cannot hand {node.describe()} to xla: StableHLO has no tiles, nor such a bitcast.")
    ops = {node.op for node in nodes}
    undoing = [code for op, code in (("hlo.fusion", _FUSIONS), ("hlo.bitcast", _BITCASTS)) if op in ops]
    return "\n".join([_PRINT, *undoing, _TRANSLATE.format(text="hlo")]) if undoing else _TRANSLATE.format(text="model")


def _only_moves_axes(node: Node) -> bool:
    dtypes = {getattr(value.type, "dtype", None) for value in (*node.inputs, *node.outputs)}
    layouts = (node.attrs.get(name, {}) for name in ("operand_layout", "result_layout"))
    return len(dtypes) == 1 and not any(layout.get("tiles") for layout in layouts)
