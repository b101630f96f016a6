"""The lines that import a program into IREE, compile it, load it and call it; and the command line for that."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from ..._graph.model import Value
from ..._graph.program import Program, format_of
from ..._graph.types import OpaqueType, dtype_named, leaves
from ..._support.errors import IrrunError
from ..compiler import Step
from ..steps import dynamic_shapes, flag_name, list_literal, strings, with_grad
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

# The types that NumPy lacks and IREE's runtime has. Not every release's bindings convert them, so they go as bits.
_AS_BITS = {
    "bfloat16": "BFLOAT_16",
    "float8_e4m3fn": "FLOAT_8_E4M3_FN",
    "float8_e4m3fnuz": "FLOAT_8_E4M3_FNUZ",
    "float8_e5m2": "FLOAT_8_E5M2",
    "float8_e5m2fnuz": "FLOAT_8_E5M2_FNUZ",
    "float8_e8m0fnu": "FLOAT_8_E8M0_FNU",
}

_TO_DEVICE = """\
def to_device(bits, element_type):
    device, memory, usage = context.config.device, iree.runtime.MemoryType, iree.runtime.BufferUsage
    return device.allocator.allocate_buffer_copy(memory.DEVICE_LOCAL, usage.DEFAULT, device, bits, element_type)"""

_CALL = """\
results = function(*{arguments})
results = results if isinstance(results, tuple) else [] if results is None else [results]"""

_WITHOUT_WRITES = """\
specs = decomposed.graph_signature.output_specs
results = [result for result, spec in zip(results, specs) if spec.kind.name == "USER_OUTPUT"]"""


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
    found.append(Step("compile", _COMPILE.format(flags=list_literal(flags), source=source)))
    if not iree_target.can_run(program, flags):
        return found
    running = [Step("load", _LOAD.format(name=name))]
    running += [Step("run", call(program))] if is_callable(program) else []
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


def is_callable(program: Program) -> bool:
    """The runtime's bindings take only numbers, and tensors whose elements fill whole bytes."""
    types = list(leaves(value.type for value in (*program.entry.inputs, *program.entry.outputs)))
    dtypes = {getattr(type, "dtype", None) or "float32" for type in types}
    is_known = all(name in _AS_BITS or (dtype_named(name).isbuiltin == 1 and name != "object") for name in dtypes)
    return is_known and not any(isinstance(type, OpaqueType) for type in types)


def call(program: Program) -> str:
    entry, is_torch = program.entry, program.format == "aten"
    inputs = [(type, _is_scalar(program, value)) for value in entry.inputs for type in leaves([value.type])]
    arguments = [_argument(f"inputs[{index}]", *each, is_torch) for index, each in enumerate(inputs)]
    is_plain = all(each.endswith("]") for each in arguments)
    lines = [_TO_DEVICE] * any(each.startswith("to_device") for each in arguments)
    lines.append(_CALL.format(arguments="inputs" if is_plain else f"[{', '.join(arguments)}]"))
    if is_torch and any(node.writes for node in entry.walk()):
        lines.append(_WITHOUT_WRITES)
    dtypes = [getattr(type, "dtype", None) or "float32" for type in leaves(value.type for value in entry.outputs)]
    if not _AS_BITS.keys() & dtypes:
        lines.append('outputs = [numpy.array(x.to_host() if hasattr(x, "to_host") else x) for x in results]')
    else:
        results = (_result(f"results[{index}]", dtype, is_torch) for index, dtype in enumerate(dtypes))
        lines.append("outputs = [\n" + "".join(f"    {each},\n" for each in results) + "]")
    for index, dtype in enumerate(dtypes):
        if dtype_named(dtype).kind in "ub":  # Integers have no sign inside IREE, and may come back as signed ones.
            lines.append(f"outputs[{index}] = outputs[{index}].astype({dtype!r})")
    return "\n".join(lines)


def _is_scalar(program: Program, value: Value) -> bool:
    """irrun holds MLIR's `i32` as it does `tensor<i32>`."""
    spelled = getattr(format_of(program), "types", {}).get(value.name)
    return getattr(value.type, "shape", None) == () and spelled is not None and spelled.text.isalnum()


def _argument(name: str, type: Any, is_scalar: bool, is_torch: bool) -> str:
    dtype = getattr(type, "dtype", None)
    if is_scalar:
        return f"{name}.item()"
    if dtype not in _AS_BITS:
        return f"{name}.contiguous().numpy()" if is_torch and dtype else name
    bits = f"int{8 * dtype_named(dtype).itemsize}"
    array = f"{name}.contiguous().view(torch.{bits}).numpy()" if is_torch else f"{name}.view({bits!r})"
    element = f"iree.runtime.HalElementType.{_AS_BITS[dtype]}"
    return f"to_device({array}, {element})"


def _result(name: str, dtype: str, is_torch: bool) -> str:
    if dtype not in _AS_BITS:
        return f'numpy.array({name}.to_host() if hasattr({name}, "to_host") else {name})'
    bits = f"numpy.dtype('int{8 * dtype_named(dtype).itemsize}')"
    array = f"numpy.array({name}._buffer_view.map().asarray({name}.shape, {bits}))"
    if is_torch:
        return f"torch.from_numpy({array}).view(torch.{dtype})"
    return f"{array}.view(__import__('ml_dtypes').{dtype})"
