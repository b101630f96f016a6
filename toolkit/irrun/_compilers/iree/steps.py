"""The lines that import a program into IREE, compile it and load it, and the command line that does the same."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ..._graph.program import Program
from ..._support.errors import IrrunError
from ..compiler import Step
from ..steps import dynamic_shapes, flag_name, listed, strings, with_grad
from . import call as iree_call
from . import target as iree_target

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
) -> list[Step]:
    found: list[Step] = []
    name = repr(program.entry.name.partition("~")[0])
    if program.format == "onnx":
        found = [Step("convert", _IMPORT_ONNX)]
    elif program.format == "aten":
        export = f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"
        found = [Step("prepare", export), Step("convert", _IMPORT_FX)]
    if found:  # The importer chooses the name.
        name = 'next(name for name in module.function_names if not name.startswith("__") and "$" not in name)'
    source = "imported" if found else "model"
    flags = _flags(input_type, flags, target)
    found.append(Step("compile", _COMPILE.format(flags=listed(flags), source=source)))
    if not iree_target.can_run(program, flags):
        return found
    running = [Step("load", _LOAD.format(name=name))]
    running += [Step("run", iree_call.call(program))] if iree_call.is_callable(program) else []
    if test := iree_target.feature_test(flags):
        found.append(Step("prepare", test))
        running = [Step(stage, f"if runs_here:\n{textwrap.indent(code, '    ')}") for stage, code in running]
    return found + running


def aten_steps(
    program: Program,
    *,
    input_type: str | None = None,
    flags: Sequence[str] = (),
    target: str = "llvm-cpu",
    grad: bool = False,
) -> list[Step]:
    return [*with_grad(program, grad), *steps(program, input_type=input_type, flags=flags, target=target)]


def command(program: Program, file: str, *, grad: bool = False, **options: Any) -> list[str]:
    """For ONNX and PyTorch, `file` holds what the importer made."""
    return ["iree-compile", file, *_flags(**options), "-o", "model.vmfb"]


def _flags(input_type: str | None = None, flags: Sequence[str] = (), target: str = "llvm-cpu") -> list[str]:
    if not (isinstance(target, str) and re.fullmatch(r"[\w-]+", target)):
        raise IrrunError(f"target is the name of one of IREE's target backends, such as 'llvm-cpu'; not {target!r}.")
    given = strings("flags", flags, "--iree-opt-level=O2")
    is_typed = not input_type or any(flag_name(flag) == "iree-input-type" for flag in given)
    return [*[f"--iree-input-type={input_type}"] * (not is_typed), *iree_target.with_defaults(given, target)]
