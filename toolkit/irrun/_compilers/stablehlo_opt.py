"""StableHLO's passes, as jaxlib has them. irrun's engine runs their result; a reproducer has XLA run it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._graph.program import Program
from .._support.errors import IrrunError
from .compiler import Recipe, Steps, Unprepared, strings
from .xla import compiler as xla
from .xla import entry as xla_entry

_PIPELINE = """\
stablehlo.register_stablehlo_passes()
mhlo.register_mhlo_passes()
context = mlir.make_ir_context()
manager = passmanager.PassManager("builtin.module", context)
for name in {passes}:
    try:
        manager.add(name)
    except ValueError:  # A pass over functions has to be nested.
        manager.add(f"func.func({{name}})")"""


def steps(program: Program, *, passes: Sequence[str] = ()) -> Steps:
    try:
        on_xla = [("prepare", xla.start(program)), *xla_entry.for_arrays(program), *xla.execute(program, "str(module)")]
    except Unprepared:  # The passes take programs for any device.
        on_xla = []
    return [
        ("prepare", _PIPELINE.format(passes=pipeline(passes))),
        ("compile", "module = ir.Module.parse(model, context)"),
        *xla_entry.as_main(program),
        ("compile", "manager.run(module.operation)"),
        ("run", "\n".join(code for _, code in on_xla)),
    ]


def pipeline(passes: Sequence[str]) -> list[str]:
    """Each pass as a pipeline spells it, also where it was given as a flag: `--name=options`."""
    given = strings("passes", passes, "stablehlo-refine-shapes")
    if not given:
        raise IrrunError(
            "stablehlo-opt needs passes: irrun.backend('stablehlo-opt', passes=['stablehlo-refine-shapes'])"
        )
    return [re.sub(r"^([\w-]+)=(.*)", r"\1{\2}", each.strip().lstrip("-")) for each in given]


def command(program: Program, file: str, *, passes: Sequence[str] = ()) -> list[str]:
    names = pipeline(passes)
    if all(re.fullmatch(r"[\w-]+(\{[^{}]*\})?", name) for name in names):
        return ["stablehlo-opt", file, *("--" + re.sub(r"\{(.*)\}", r"=\1", name) for name in names)]
    return ["stablehlo-opt", file, f"--pass-pipeline=builtin.module({','.join(names)})"]


RECIPE = Recipe(
    "stablehlo-opt",
    steps,
    ("stablehlo",),
    f"{xla.IMPORTS}\nfrom jaxlib.mlir.dialects import mhlo, stablehlo",
    packages=("jaxlib", "jax"),
    install="pip install jax jaxlib",
    not_bugs={
        r"does not refer to a registered pass|no such option": "jaxlib has no such pass, or no such option of it."
    },
    command=command,
    rewritten="str(module)",
)
