"""Each backend's own ways to optimize less."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._graph.program import Program
from .dtypes import dtypes_in

Options = Mapping[str, Any]
# What is turned off, and the options that do it.
Switches = Iterator[tuple[str, Options]]


def switches(backend: str, program: Program, options: Options) -> Switches:
    """Without those that are off already."""
    for what, changes in _SWITCHES[backend](program, options) if backend in _SWITCHES else ():
        if any(options.get(name) != value for name, value in changes.items()):
            yield what, changes


def _onnxruntime(program: Program, options: Options) -> Switches:
    yield "graph optimizations", {"graph_optimization_level": "ORT_DISABLE_ALL"}
    if program.format == "aten":
        yield "the ONNX exporter's optimizations", {"optimize": False}


def _inductor(program: Program, options: Options) -> Switches:
    for what, config in (
        ("pattern-matching optimizations", {"pattern_matcher": False}),
        ("fusion optimizations", {"max_fusion_size": 1, "realize_opcount_threshold": 0}),
        ("vectorizing optimizations", {"cpp.simdlen": 1}),
    ):
        yield what, {"config": {**(options.get("config") or {}), **config}}


def _xla(program: Program, options: Options) -> Switches:
    """XLA cannot do without all of its passes: some make the program fit to be emitted."""
    given = list(options.get("xla_flags", ()))
    disabled = [
        name for flag in given if "xla_disable_hlo_passes" in flag for name in flag.partition("=")[2].split(",")
    ]
    for what, name in (("algebraic optimizations", "algsimp"), ("fusion optimizations", "fusion")):
        if name not in disabled:
            yield what, {"xla_flags": _with(given, f"--xla_disable_hlo_passes={','.join([*disabled, name])}")}
    yield "YNNPACK optimizations", {"xla_flags": _with(given, "--xla_cpu_experimental_ynn_fusion_type=")}
    yield "LLVM's optimizations", {"xla_flags": _with(given, "--xla_backend_optimization_level=0")}


def _iree(program: Program, options: Options) -> Switches:
    given = list(options.get("flags", ()))
    plain = [flag for flag in given if not flag.lstrip("-").startswith("iree-opt-")]
    off = [f"--iree-opt-{name}=false" for name in ("const-eval", "const-expr-hoisting", "data-tiling")]
    yield "global optimizations", {"flags": [*plain, *off]}
    if "float64" in dtypes_in(program):
        yield "the demotion of f64 to f32", {"flags": _with(given, "--iree-input-demote-f64-to-f32=false")}


def _with(flags: list[str], flag: str) -> list[str]:
    """`flag` in place of any other setting of it."""
    name = flag.lstrip("-").partition("=")[0]
    return [*(each for each in flags if each.lstrip("-").partition("=")[0] != name), flag]


_SWITCHES: dict[str, Callable[[Program, Options], Switches]] = {
    "onnxruntime": _onnxruntime,
    "inductor": _inductor,
    "xla": _xla,
    "iree": _iree,
}
