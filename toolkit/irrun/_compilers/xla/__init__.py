"""XLA on the CPU, through jaxlib. That takes only StableHLO, so HLO is translated first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._graph.program import Program
from ..compiler import Compiler, Switch
from ..steps import with_flag
from . import passes, steps


def _switches(program: Program, options: Mapping[str, Any]) -> Iterator[Switch]:
    """XLA cannot do without all of its passes: some make the program fit to be emitted."""
    given = list(options.get("xla_flags", ()))
    for what, name in (("algebraic optimizations", "algsimp"), ("fusion optimizations", "fusion")):
        if name not in steps.disabled_passes(given):
            yield Switch(f"{what} off", xla_flags=steps.without_pass(given, name))
    yield Switch("YNNPACK optimizations off", xla_flags=with_flag(given, "--xla_cpu_experimental_ynn_fusion_type="))
    yield Switch("LLVM's optimizations off", xla_flags=with_flag(given, "--xla_backend_optimization_level=0"))


XLA = Compiler(
    "xla",
    steps.steps,
    formats=("stablehlo", "hlo"),
    packages=("jax", "jaxlib"),
    imports=steps.IMPORTS,
    probe="xla_client.Client.compile_and_load",
    environ=steps.environ,
    self_contained=True,
    reruns=True,
    switches=_switches,
    passes=passes.search,
    by_format={
        "hlo": {
            "lowered": "stablehlo",
            "note": "jaxlib runs HLO only by translating it to StableHLO, so that translation took part.",
        }
    },
)
