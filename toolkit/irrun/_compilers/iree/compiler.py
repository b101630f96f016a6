"""IREE: `iree-compile`, then its runtime on the CPU. ONNX and PyTorch go through IREE's own importers."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ..._graph.program import Program
from ..._support.errors import IrrunError
from ..compiler import Recipe, Steps, dynamic_shapes, listed, strings
from ..gradients import with_grad
from . import call as iree_call
from . import target as iree_target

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

_IMPORT_ONNX = """\
with tempfile.TemporaryDirectory() as scratch:
    pathlib.Path(scratch, "model.onnx").write_bytes(model)
    import_onnx.main(import_onnx.parse_arguments([f"{scratch}/model.onnx", "-o", f"{scratch}/model.mlir"]))
    imported = pathlib.Path(scratch, "model.mlir").read_text("utf-8")"""

_IMPORT_FX = """\
decomposed = exported.run_decompositions()
importer = FxImporter()
# The torch dialect lacks even some core ops, such as batch norm in inference, and IREE lowers no bilinear upsampling.
ops = {node.target for node in decomposed.graph.nodes if isinstance(node.target, torch._ops.OpOverload)}
is_known = importer.module.context.is_registered_operation
lacking = [op for op in ops if not is_known(f"torch.{op}".removesuffix(".default")) or "upsample_bilinear" in str(op)]
if torch._decomp.get_decompositions(lacking):
    rules = torch._decomp.get_decompositions([*lacking, torch.ops.aten._native_batch_norm_legit])
    decomposed = decomposed.run_decompositions({**torch.export.default_decompositions(), **rules})
importer.import_frozen_program(decomposed)
importer.module.operation.verify()
imported = str(importer.module)"""

_COMPILE = """\
flags = {flags}
argv = [find_tool("iree-compile"), "-", *flags]
binary = subprocess.run(argv, input={source}.encode(), stdout=subprocess.PIPE, check=True).stdout"""

_LOAD = """\
context = iree.runtime.SystemContext(config=iree.runtime.Config("local-sync"))
module = iree.runtime.VmModule.copy_buffer(context.instance, binary)
context.add_vm_module(module)
function = context.modules[module.name][{name}]"""


def steps(
    program: Program, *, input_type: str | None = None, flags: Sequence[str] = (), target: str = "llvm-cpu"
) -> Steps:
    found: Steps = []
    name = repr(program.entry.name.partition("~")[0])
    if program.format == "onnx":
        found = [("convert", _IMPORT_ONNX)]
    elif program.format == "aten":
        export = f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"
        found = [("prepare", export), ("convert", _IMPORT_FX)]
    if found:  # The importer chooses the name.
        name = 'next(name for name in module.function_names if not name.startswith("__") and "$" not in name)'
    source = "imported" if found else "model"
    flags = _flags(input_type, flags, target)
    found.append(("compile", _COMPILE.format(flags=listed(flags), source=source)))
    if not iree_target.can_run(program, flags):
        return found
    running = [("load", _LOAD.format(name=name))]
    running += [("run", iree_call.call(program))] if iree_call.is_callable(program) else []
    if test := iree_target.feature_test(flags):
        found.append(("prepare", test))
        running = [(stage, f"if runs_here:\n{textwrap.indent(code, '    ')}") for stage, code in running]
    return found + running


def aten_steps(
    program: Program,
    *,
    input_type: str | None = None,
    flags: Sequence[str] = (),
    target: str = "llvm-cpu",
    grad: bool = False,
) -> Steps:
    return [*with_grad(program, grad), *steps(program, input_type=input_type, flags=flags, target=target)]


def command(program: Program, file: str, *, grad: bool = False, **options: Any) -> list[str]:
    """For ONNX and PyTorch, `file` holds what the importer made."""
    return ["iree-compile", file, *_flags(**options), "-o", "model.vmfb"]


def _flags(input_type: str | None = None, flags: Sequence[str] = (), target: str = "llvm-cpu") -> list[str]:
    if not (isinstance(target, str) and re.fullmatch(r"[\w-]+", target)):
        raise IrrunError(f"target is the name of one of IREE's target backends, such as 'llvm-cpu'; not {target!r}.")
    given = strings("flags", flags, "--iree-opt-level=O2")
    is_typed = not input_type or any(flag.lstrip("-").partition("=")[0] == "iree-input-type" for flag in given)
    return [*[f"--iree-input-type={input_type}"] * (not is_typed), *iree_target.with_defaults(given, target)]


def _recipe(formats: Sequence[str], imports: str = "", *packages: str) -> Recipe:
    needs = (*packages, "iree-base-compiler", "iree-base-runtime", "ml_dtypes")
    return Recipe(
        "iree",
        aten_steps if "aten" in formats else steps,
        formats,
        _IMPORTS + imports,
        packages=needs,
        reported=("iree-compiler", "iree-runtime"),
        install=f"pip install {' '.join(needs[:-1])}",
        narrows=True,
        not_bugs=_NOT_BUGS,
        command=command,
        lowered="imported" if imports else "",
    )


RECIPES = (
    _recipe(("stablehlo", "torch-mlir", "mlir")),
    _recipe(
        ("onnx",),
        "\nimport pathlib\nimport tempfile\nfrom iree.compiler.tools.import_onnx import __main__ as import_onnx",
        "onnx",
    ),
    _recipe(("aten",), "\nfrom iree.compiler.extras.fx_importer import FxImporter", "torch"),
)
