"""IREE: `iree-compile`, then its runtime. ONNX and PyTorch go through IREE's own importers.

The flags decide whether what is compiled can run here. The search for a bad pass reads the compiler's dumps.
"""

from __future__ import annotations

import platform
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._dialects.dispatch import has_kernels
from .._formats.dumps.mlir import Entry, entries_of, snapshots_of, unfinished
from .._graph.model import Value
from .._graph.program import Program, format_of
from .._graph.types import OpaqueType, dtype_named, leaves
from .._judge.outcome import failure_of
from .._support.errors import IrrunError
from .._support.scratch import require_room
from .compiler import Compiler, Step, Switch
from .passes.dispatches import wrong_dispatch
from .passes.found import FoundPass
from .passes.history import first_wrong, holding
from .passes.live import Live
from .steps import dynamic_shapes, flag_name, list_literal, strings, with_flag, with_grad

_IMPORT_ONNX = """\
with tempfile.TemporaryDirectory() as scratch:
    pathlib.Path(scratch, "model.onnx").write_bytes(model)
    import_onnx.main(import_onnx.parse_arguments([f"{{scratch}}/model.onnx", "-o", f"{{scratch}}/model.mlir"{flags}]))
    imported = pathlib.Path(scratch, "model.mlir").read_text("utf-8")"""

# Past protobuf's limit, the main graph's weights become parameters. The importer reads no other tensor from a file.
_FIND_PARAMETERS = """\
import onnx, os
proto = onnx.load_from_string(model)
tensors = {each.name: each for each in proto.graph.initializer}
constants = (node for node in proto.graph.node if node.op_type == "Constant")
tensors.update((node.output[0], each.t) for node in constants for each in node.attribute)
weights = {name: each for name, each in tensors.items() if each.data_location == onnx.TensorProto.EXTERNAL}
parameters = iree.runtime.ParameterIndex()
for name, each in weights.items():
    parameters.add_buffer(name.replace(":", "_"), numpy.memmap(each.external_data[0].value, mode="c"))
    each.data_location = onnx.TensorProto.DEFAULT
onnx.load_external_data_for_model(proto, ".")
for each in weights.values():
    each.data_location = onnx.TensorProto.EXTERNAL
model = proto.SerializeToString()
os.chdir(working_folder)"""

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

_DRIVER = "local-task"  # The default of `iree-run-module` and of the Python runtime.
_CPU_DRIVERS = (_DRIVER, "local-sync")
# The runtime's drivers for GPUs, each with the target backend that makes its code.
_GPU_TARGETS = {"cuda": "cuda", "hip": "rocm", "vulkan": "vulkan-spirv", "metal": "metal-spirv"}

_OPEN = """\
device = iree.runtime.get_device({driver!r})
context = iree.runtime.SystemContext(config=iree.runtime.Config(device=device))"""

_LOAD = """\
module = iree.runtime.VmModule.copy_buffer(context.instance, binary)
{parameters}context.add_vm_module(module)
function = context.modules[module.name][{name}]"""

_PROVIDE_PARAMETERS = """\
provider = parameters.create_provider(scope="model")
context.add_vm_module(iree.runtime.create_io_parameters_module(context.instance, provider))
"""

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

# The bindings' own `to_host` lends NumPy's memory to the device, which Vulkan refuses unless it starts a page.
_TO_HOST = """\
def to_host(x):
    runtime, view = iree.runtime, x._buffer_view
    memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
    usage = runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED
    copy, done = device.allocator.allocate_buffer(int(memory), int(usage), view.byte_length), device.create_semaphore(0)
    device.queue_copy(view.get_buffer(), copy, [(done, 0)], [(done, 1)])
    runtime.HalFence.create_at(done, 1).wait()
    return runtime.DeviceArray(device, runtime.HalBufferView(copy, view.shape, view.element_type))
results = [to_host(x) if hasattr(x, "to_host") else x for x in results]"""

_CALL = """\
results = function(*{arguments})
results = results if isinstance(results, tuple) else [] if results is None else [results]"""

_WITHOUT_WRITES = """\
specs = decomposed.graph_signature.output_specs
results = [result for result, spec in zip(results, specs) if spec.kind.name == "USER_OUTPUT"]"""


def steps(
    program: Program,
    *,
    input_type: str | None = None,
    flags: Sequence[str] = (),
    target: str | None = None,
    driver: str = _DRIVER,
) -> list[Step]:
    found: list[Step] = []
    name = repr(program.entry.name.partition("~")[0])
    has_parameters = format_of(program).needs_data_files(program)
    if has_parameters:
        from .._formats.onnx.tensors import SMALL

        given = ["--large-model", "--externalize-params", "--no-save-params", f"--num-elements-threshold={SMALL + 1}"]
        found = [Step("prepare", _FIND_PARAMETERS), Step("convert", _IMPORT_ONNX.format(flags=f", *{given}"))]
    elif program.format == "onnx":
        found = [Step("convert", _IMPORT_ONNX.format(flags=""))]
    elif program.format == "aten":
        export = f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"
        found = [Step("prepare", export), Step("convert", _IMPORT_FX)]
    if found:  # The importer chooses the name.
        name = 'next(name for name in module.function_names if not name.startswith("__") and "$" not in name)'
    source = "imported" if found else "model"
    flags, device = _flags(input_type, flags, target, driver), _device(driver)
    found.append(Step("compile", _COMPILE.format(flags=list_literal(flags), source=source)))
    if not _can_run(program, flags, device):
        return found
    found.append(Step("prepare", _OPEN.format(driver=driver)))
    running = [Step("load", _LOAD.format(name=name, parameters=_PROVIDE_PARAMETERS * has_parameters))]
    running += [Step("run", _call(program, device))] if _is_callable(program) else []
    if test := _feature_test(flags):
        found.append(Step("prepare", test))
        running = [Step(stage, f"if runs_here:\n{textwrap.indent(code, '    ')}") for stage, code in running]
    return found + running


def aten_steps(
    program: Program,
    *,
    input_type: str | None = None,
    flags: Sequence[str] = (),
    target: str | None = None,
    driver: str = _DRIVER,
    grad: bool = False,
) -> list[Step]:
    compiling = steps(program, input_type=input_type, flags=flags, target=target, driver=driver)
    return [*with_grad(program, grad), *compiling]


def command(program: Program, file: str, *, grad: bool = False, **options: Any) -> list[str]:
    """For ONNX and PyTorch, `file` holds what the importer made."""
    return ["iree-compile", file, *_flags(**options), "-o", "model.vmfb"]


def _device(driver: Any = _DRIVER, **_: Any) -> str:
    """ "cpu", or the driver's name without its choice of a card."""
    if driver in _CPU_DRIVERS:
        return "cpu"
    if not isinstance(driver, str) or (name := driver.partition("://")[0]) not in _GPU_TARGETS:
        names = ", ".join(map(repr, (*_CPU_DRIVERS, *_GPU_TARGETS)))
        raise IrrunError(f"driver is one of IREE's {names}, or a device such as 'cuda://1'; not {driver!r}.")
    return name


def _flags(
    input_type: str | None = None, flags: Sequence[str] = (), target: Any = None, driver: str = _DRIVER
) -> list[str]:
    target = _GPU_TARGETS.get(_device(driver), "llvm-cpu") if target is None else target
    if not (isinstance(target, str) and re.fullmatch(r"[\w-]+", target)):
        raise IrrunError(f"target is the name of one of IREE's target backends, such as 'llvm-cpu'; not {target!r}.")
    given = strings("flags", flags, "--iree-opt-level=O2")
    is_typed = not input_type or any(flag_name(flag) == "iree-input-type" for flag in given)
    return [*[f"--iree-input-type={input_type}"] * (not is_typed), *_with_defaults(given, target)]


def _is_callable(program: Program) -> bool:
    """The runtime's bindings take only numbers, and tensors whose elements fill whole bytes."""
    types = list(leaves(value.type for value in (*program.entry.inputs, *program.entry.outputs)))
    dtypes = {getattr(type, "dtype", None) or "float32" for type in types}
    is_known = all(name in _AS_BITS or (dtype_named(name).isbuiltin == 1 and name != "object") for name in dtypes)
    return is_known and not any(isinstance(type, OpaqueType) for type in types)


def _call(program: Program, device: str) -> str:
    entry, is_torch = program.entry, program.format == "aten"
    inputs = [(type, _is_scalar(program, value)) for value in entry.inputs for type in leaves([value.type])]
    arguments = [_argument(f"inputs[{index}]", *each, is_torch) for index, each in enumerate(inputs)]
    is_plain = all(each.endswith("]") for each in arguments)
    lines = [_TO_DEVICE] * any(each.startswith("to_device") for each in arguments)
    lines.append(_CALL.format(arguments="inputs" if is_plain else f"[{', '.join(arguments)}]"))
    lines += [_TO_HOST] * (device != "cpu")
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


_CPU, _FEATURES, _TRIPLE = (f"iree-llvmcpu-target-{name}" for name in ("cpu", "cpu-features", "triple"))
_BACKENDS, _DEVICE = "iree-hal-target-backends", "iree-hal-target-device"
_MACHINES = {"arm64": "aarch64", "arm_64": "aarch64", "amd64": "x86_64"}
# For each flag that says what is made, the values with which that is a module that the runtime's bindings can call.
_RUNNABLE = {
    _BACKENDS: "llvm-cpu|vmvx",
    _DEVICE: r"(\w+=)?local\b.*",
    "iree-hal-local-target-device-backends": "((llvm-cpu|vmvx),?)+",
    "iree-llvmcpu-link-static": "false|0",
    "iree-execution-model": "async-internal",
    "iree-vm-bytecode-module-output-format": "flatbuffer-binary",
    "output-format": "vm-bytecode",
    "compile-mode": "std",
    "compile-to": "end",
    "o": "-",
}
# Flags that change this type, in the function's signature too.
_RETYPED = {
    "iree-input-demote-f32-to-f16": "float32",
    "iree-input-demote-i64-to-i32": "int64",
    "iree-input-promote-f16-to-f32": "float16",
    "iree-input-promote-bf16-to-f32": "bfloat16",
}

_HAS_FEATURES = """\
def cpu_features(*flags):
    argv = [find_tool("iree-compile"), "-", "--iree-hal-target-backends=llvm-cpu", "--compile-to=preprocessing", *flags]
    described = subprocess.run(argv, input="module {{}}", capture_output=True, text=True).stdout
    return set(re.findall(r"[+][\\w.-]+", described))
runs_here = cpu_features(*{flags}) <= cpu_features("--iree-llvmcpu-target-cpu=host")"""


def _with_defaults(flags: Sequence[str], target: str) -> list[str]:
    """The flags, after those that choose `target` and a generic CPU where they leave the choice open."""
    given = _values(flags)
    backends = [] if given.keys() & {_BACKENDS, _DEVICE} else [f"--{_BACKENDS}={target}"]
    # IREE warns unless it is told a CPU or features, and crashes if it is told `generic` with the features `host`.
    is_open = not given.keys() & {_CPU, _FEATURES} and any("llvm-cpu" in each for each in (*backends, *flags))
    return [*backends, *[f"--{_CPU}=generic"] * (is_open and _is_native(given.get(_TRIPLE, []))), *flags]


def _can_run(program: Program, flags: Sequence[str], device: str) -> bool:
    """Not so for another device or architecture, be it named by the flags or, midway through IREE, by the program.

    Nor where the flags ask for a function of other types than the program's.
    """
    given, runnable, kinds = _values(flags), _RUNNABLE, {"local", "llvm-cpu", "vmvx"}
    if device != "cpu":
        kinds = {device, _GPU_TARGETS[device]}
        runnable = {**_RUNNABLE, _BACKENDS: _GPU_TARGETS[device], _DEVICE: rf"(\w+=)?{device}\b.*"}
    if not all(re.fullmatch(runnable.get(name, ".*"), value) for name, values in given.items() for value in values):
        return False
    types = leaves(value.type for value in (*program.entry.inputs, *program.entry.outputs))
    retyped = {dtype for name, dtype in _RETYPED.items() if given.get(name, ["false"])[-1] not in ("false", "0")}
    if any(getattr(each, "dtype", None) in retyped for each in types):
        return False
    text = format_of(program).source_text
    is_for_it = set(re.findall(r'#hal\.device\.(?:target|alias)<"([\w-]+)', text)) <= kinds
    return is_for_it and _is_native([*given.get(_TRIPLE, []), *re.findall(r'"embedded-elf-(\w+)"', text)])


def _feature_test(flags: Sequence[str]) -> str:
    """Lines that set `runs_here`, if the flags may ask for instructions that the worker's CPU lacks."""
    given = _values(flags)
    chosen = {name: given[name][-1] for name in (_CPU, _FEATURES) if name in given}
    if set(chosen.values()) <= {"host", "generic"}:
        return ""
    return _HAS_FEATURES.format(flags=[f"--{name}={value}" for name, value in chosen.items()])


def _values(flags: Sequence[str]) -> dict[str, list[str]]:
    """A flag may be given several times, and its value may be the next word."""
    found: dict[str, list[str]] = {}
    for flag, following in zip(flags, [*flags[1:], "--"], strict=False):
        if flag.startswith("-"):
            name, has_value, value = flag.lstrip("-").partition("=")
            found.setdefault(name, []).append(
                value if has_value else "true" if re.match("-.", following) else following
            )
    return found


def _is_native(triples: Sequence[str]) -> bool:
    machines = (each.partition("-")[0].lower() for each in (platform.machine(), *triples))
    return len({_MACHINES.get(each, each) for each in machines}) == 1


_DUMP = """\
source = {source}
elide = {elide} * (len(source) > {limit})
with open({log!r}, "wb") as log:
    argv = [find_tool("iree-compile"), *{arguments}, *elide]
    status = subprocess.run(argv, input=source.encode(), stdout=subprocess.DEVNULL, stderr=log).returncode
if status in (-9, -15, -2, -1):  # Killed from outside, which is no fault of its last pass.
    raise subprocess.CalledProcessError(status, argv)"""

_ELIDE = ["--mlir-elide-elementsattrs-if-larger=64", "--mlir-elide-resource-strings-if-larger=64"]
_EVERY_PASS = ["--mlir-print-ir-before-all", "--mlir-print-ir-after-all"]
# Characters of source up to which dumps keep their constants. A pass such as `cse` is dumped hundreds of times.
_SHOWN, _JUDGED = 200_000, 20_000_000


def search(live: Live) -> FoundPass:
    if live.outcome.stage in ("compile", "crash", "timeout"):
        # Without their regions, thousands of dumps are a few lines each.
        entries, status = _dumps(live, [*_EVERY_PASS, "--mlir-print-skip-regions"], 0)
        if "Unknown command line argument" in entries[0].text:
            entries, status = _dumps(live, _EVERY_PASS, 0)
        if status != 0:
            return _stopped(live, entries, status)
        if live.outcome.stage == "compile":
            return live.unnamed("The failure goes away once passes are dumped and run on a single thread.")
    return _miscompiled(live)


def _stopped(live: Live, entries: list[Entry], status: int | None) -> FoundPass:
    failed = next((each for each in entries if each.failed), None)
    entry = failed or unfinished(entries)
    if entry is None:
        where = f"after its last pass, {entries[-1].name}" if entries[-1].header else "before its first pass"
        return live.unnamed(f"iree-compile stops {where}.")
    if status is None or live.outcome.stage != ("crash" if status < 0 else "compile"):
        how = "ran out of time in" if status is None else "fails in another way, in"
        return live.unnamed(f"With its passes dumped, iree-compile {how} {entry.name}.", [entry.name])
    flags = [f"--mlir-print-ir-before={entry.name}", "--mlir-print-ir-after-failure", "--mlir-print-ir-module-scope"]
    entries, _ = _dumps(live, flags, _SHOWN)
    if len(entries) == 1:  # A pass that is not registered cannot be asked for by name.
        entries, _ = _dumps(live, ["--mlir-print-ir-before-all", *flags[1:]], 0)
    end = next((index for index, each in enumerate(entries) if each.failed), len(entries))
    started = [each for each in entries[:end] if each.name == entry.name]
    before, after = (_shown(live, each) for each in (started[-1:], entries[end : end + 1]))
    reason = (
        "iree-compile marks this pass as failed." if failed else "iree-compile enters this pass and never leaves it."
    )
    return FoundPass(entry.name, reason, live.outcome, before, after)


def _miscompiled(live: Live) -> FoundPass:
    """The engine follows the passes as far as `flow`. Most faults are in the input conversion, whose dumps are few."""
    given = live.session.lowered(live.program) or format_of(live.judge.original).for_compiler(live.judge.original)
    is_imported = bool(live.session.compiler.lowered)
    for phase in ("input", "flow"):
        flags = [f"--compile-to={phase}", "--mlir-print-ir-after-all", "--mlir-print-ir-after-change"]
        entries, status = _dumps(live, flags, _JUDGED)
        first = replace(entries[0], text=given.decode(), file="<input>")
        snapshots = [live.source] * is_imported + snapshots_of([first, *entries[1:]], complete=True, runs=has_kernels)
        narrowed = first_wrong(snapshots, live.judge)
        found = narrowed.found
        if (answer := live.concluded(narrowed)) is not None:
            if is_imported and narrowed.right == 0 and not found:
                return replace(answer, reason=f"{answer.reason} That may be the work of IREE's importer.")
            return answer
        if live.judge.blind or status != 0:
            return live.unnamed(f"{found.reason} Passes after the {phase} phase, and the runtime, were not examined.")
    if not narrowed.open:
        return wrong_dispatch(live, live.judge.shown(snapshots[-1]))
    before, after = (live.judge.shown(each) for each in snapshots[narrowed.right : narrowed.right + 2])
    reason = f"{found.reason} The fault is in {narrowed.open[0]}, a later pass or the runtime."
    return FoundPass(None, reason, live.outcome, before, after, narrowed.open)


def _dumps(live: Live, flags: list[str], limit: int) -> tuple[list[Entry], int | None]:
    """What `iree-compile` prints with more flags, and its exit status, unless it ran out of time."""
    backend, log = live.session.backend, live.scratch / "iree-compile.log"
    options = {**backend.options, "flags": [*live.option("flags"), "--mlir-disable-threading", *flags]}
    arguments = command(live.program, "-", **options)[1:-2]
    source = live.session.compiler.lowered or "model"
    code = _DUMP.format(source=source, elide=_ELIDE, limit=limit, log=str(log), arguments=arguments)
    log.touch()
    status, outcome = live.session.evaluate(
        live.program, [*live.steps_until("compile"), Step("compile", code)], "status"
    )
    require_room()
    failure = failure_of(outcome)
    return entries_of(log.read_text("utf-8", "replace"), "<iree-compile>"), failure.status if failure else status


def _shown(live: Live, entries: list[Entry]) -> Program | None:
    program = entries[0].program() if entries else None
    return program and holding(program, live.program)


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
    if _device(**options) == "cpu":
        yield Switch("the runtime's threads off", driver="local-sync")
    values = (*entry.inputs, *entry.captures, *(value for node in entry.walk() for value in node.outputs))
    if any(getattr(value.type, "dtype", None) == "float64" for value in values):
        yield Switch("the demotion of f64 to f32 off", flags=with_flag(given, "--iree-input-demote-f64-to-f32=false"))


IREE = Compiler(
    "iree",
    steps,
    formats=("stablehlo", "torch-mlir", "mlir", "onnx", "aten"),
    packages=_PACKAGES,
    versions=("iree-compiler", "iree-runtime"),
    imports=_IMPORTS,
    self_contained=True,
    device=_device,
    runs_tools=True,
    reruns=True,
    switches=_switches,
    passes=search,
    not_bugs=_NOT_BUGS,
    command=command,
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
            "steps": aten_steps,
            "imports": f"{_IMPORTS}\nfrom iree.compiler.extras.fx_importer import FxImporter",
            "lowered": "imported",
        },
    },
)
