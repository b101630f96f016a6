"""IREE: `iree-compile`, then its runtime on the CPU. ONNX and PyTorch go through IREE's own importers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._graph.program import Program
from ..compiler import Compiler, Switch
from ..steps import flag_name, with_flag
from . import passes, steps

_PACKAGES = ("iree-base-compiler", "iree-base-runtime", "ml_dtypes")
_NOT_BUGS = {
    r"Unknown command line argument|: for the -+[\w-]+ option: |unknown custom value for --iree-input-type": (
        "iree-compile refuses a flag."
    ),
    r"target backend '.*' not registered|unregistered device alias|does not provide any executable targets"
    r"|ROCM target not set|Unknown CPU for target architecture|createTargetMachine\(.*\) failed": (
        "iree-compile does not know this target, or needs more flags for it."
    ),
    r"required module '\w+' not registered": "The program needs a module that irrun does not load, such as parameters.",
}
_IMPORTS = """\
import iree.runtime
import numpy
import re
import subprocess
from iree.compiler.tools.binaries import find_tool"""

_ONNX_IMPORTS = "import pathlib\nimport tempfile\nfrom iree.compiler.tools.import_onnx import __main__ as import_onnx"


def _switches(program: Program, options: Mapping[str, Any]) -> Iterator[Switch]:
    given, entry = list(options.get("flags", ())), program.entry
    plain = [flag for flag in given if not flag_name(flag).startswith("iree-opt-")]
    off = [f"--iree-opt-{name}=false" for name in ("const-eval", "const-expr-hoisting", "data-tiling")]
    yield Switch("global optimizations off", flags=[*plain, *off])
    values = (*entry.inputs, *entry.captures, *(value for node in entry.walk() for value in node.outputs))
    if any(getattr(value.type, "dtype", None) == "float64" for value in values):
        yield Switch("the demotion of f64 to f32 off", flags=with_flag(given, "--iree-input-demote-f64-to-f32=false"))


IREE = Compiler(
    "iree",
    steps.steps,
    formats=("stablehlo", "torch-mlir", "mlir", "onnx", "aten"),
    packages=_PACKAGES,
    versions=("iree-compiler", "iree-runtime"),
    imports=_IMPORTS,
    self_contained=True,
    runs_tools=True,
    reruns=True,
    switches=_switches,
    passes=passes.search,
    not_bugs=_NOT_BUGS,
    command=steps.command,
    narrows=True,
    by_format={
        "onnx": {
            "packages": ("onnx", *_PACKAGES),
            "imports": f"{_IMPORTS}\n{_ONNX_IMPORTS}",
            "makes_files": True,
            "lowered": "imported",
            "importer": lambda file, imported: ["iree-import-onnx", file, "-o", imported],
        },
        "aten": {
            "steps": steps.aten_steps,
            "imports": f"{_IMPORTS}\nfrom iree.compiler.extras.fx_importer import FxImporter",
            "lowered": "imported",
        },
    },
)
