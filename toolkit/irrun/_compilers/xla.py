"""XLA, through jaxlib. That takes only StableHLO, so HLO is translated first.

XLA runs a function named `main` on arrays of static shape, so the steps make such a one of the entry. They also give
it what it needs around it: several devices, or Python's callbacks. The search for a bad pass reads the passes' dumps
on the engine, and compiles with one of them disabled.
"""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._formats.dumps.model import Snapshot
from .._formats.dumps.xla import Module, modules_in
from .._formats.jit.call import call_of
from .._formats.jit.callbacks import TARGET, is_callback
from .._formats.mlir.types import spell
from .._formats.mlir.writer import placements
from .._formats.source import listed
from .._graph.model import Node
from .._graph.ops import call_target
from .._graph.program import Program, arguments_of, format_of
from .._graph.roles import kind, letters
from .._graph.types import Dim, OpaqueType, TensorType, TupleType, Type, UnrankedType, leaves
from .._judge.outcome import failure_of
from .._support.errors import IrrunError, Unprepared
from .._support.files import remove
from . import xla_callbacks as callbacks
from .compiler import Compiler, Step, Switch
from .passes.found import FoundPass
from .passes.history import first_wrong, names
from .passes.live import Live
from .steps import flag_name, keywords, strings, with_flag

DISABLE = "xla_disable_hlo_passes"
# These can be set for one compile. XLA reads any other flag once, from the environment.
_PER_COMPILE = (DISABLE, "xla_enable_hlo_passes_only", "xla_dump_to", "xla_dump_hlo_pass_re")

# By platform, what a product of float32 is computed in, unless the op asks for more.
_PRECISIONS = {"cpu": "", "cuda": "tfloat32", "rocm": "tfloat32", "tpu": "bfloat16"}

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


def steps(
    program: Program,
    *,
    xla_flags: Sequence[str] = (),
    compiler_options: Mapping[str, Any] | None = None,
    device: str = "cpu",
) -> list[Step]:
    found = [Step("prepare", start(program, xla_flags, compiler_options, _platform(device)))]
    if program.format == "hlo":
        found.append(Step("convert", translation(program)))
    source = "stablehlo" if program.format == "hlo" else "model"
    if adapting := as_main(program) + for_arrays(program):
        found += [Step("compile", f"module = ir.Module.parse({source}, mlir.make_ir_context())"), *adapting]
        source = "str(module)"
    return [*found, *execute(program, source)]


def start(
    program: Program,
    flags: Sequence[str] = (),
    compiler_options: Mapping[str, Any] | None = None,
    platform: str = "cpu",
) -> str:
    lasting = _lasting_flags(flags)
    lines = [f"os.environ['XLA_FLAGS'] = {lasting!r}"] * bool(lasting)
    options, given = _options(program, compiler_options), {flag_name(flag): flag for flag in _flags(flags)}
    if DISABLE in given:  # It adds to the passes that are off anyway.
        others = disabled_passes([f"--{DISABLE}={options[DISABLE]}"] if DISABLE in options else _own_flags())
        given[DISABLE] = f"--{DISABLE}={','.join(dict.fromkeys([*others, *disabled_passes(flags)]))}"
    options = {name: value for name, value in options.items() if name not in given}
    made = "xla_client.CompileOptions()"
    if options or call_of(program):
        made = f"jax.extend.backend.get_compile_options(1, 1{keywords({'env_options_overrides': options or None})})"
    lines += [
        'jax.config.update("jax_enable_x64", True)',
        f'client = jax.extend.backend.get_backend("{platform}")',
        f"options = {made}",
    ]
    for name in (each for each in given if each in _PER_COMPILE):
        lines.append(f"options.executable_build_options.debug_options.{name} = {given[name].partition('=')[2]!r}")
    return "\n".join([*lines, *_device_setup(program, platform), *callbacks.setup(program)])


def execute(program: Program, source: str) -> list[Step]:
    compiling = Step("compile", f"executable = client.compile_and_load({_compile_arguments(program, source)})")
    return [compiling, Step("run", _call(program))] if _can_run(program) else [compiling]


def environ(*, xla_flags: Sequence[str] = (), device: str = "cpu", **_: Any) -> dict[str, str]:
    """On a GPU each process would take three quarters of the memory, and the user's own JAX has done so already."""
    variables = {"XLA_FLAGS": lasting} if (lasting := _lasting_flags(xla_flags)) else {}
    if _platform(device) == "cpu":
        return variables
    return {**variables, "JAX_PLATFORMS": f"{device},cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def _platform(device: Any = "cpu", **_: Any) -> str:
    if not (isinstance(device, str) and device in _PRECISIONS):
        raise IrrunError(f"device is one of JAX's platforms, {listed(list(_PRECISIONS))}; not {device!r}.")
    return device


def _precision(**options: Any) -> str:
    name = _PRECISIONS[_platform(**options)]
    return name and f"precision = {name!r}"


def covers(
    program: Program, *, compiler_options: Mapping[str, Any] | None = None, device: str = "cpu", **_: Any
) -> Iterator[str]:
    """What `Outcome.covered` has to say of the route, beyond the format."""
    call = call_of(program)
    if call and program.format == "hlo":
        yield "XLA's optimized HLO compiled anew, not the executable itself"
    elif call:
        yield "as jax.jit lowered it, with its shardings and donations"
    if call and device not in call.platforms:
        yield f"on {'the CPU' if device == 'cpu' else device}, though it is for {' or '.join(call.platforms)}"
    if options := _options(program, compiler_options):
        yield f"the compiler options {', '.join(f'{name}={value!r}' for name, value in options.items())}"
    if flags := _own_flags():
        yield f"XLA_FLAGS {' '.join(flags)}"
    if (devices := math.prod(_grid(program))) > 1:
        yield f"{devices} {'host' if device == 'cpu' else device} devices"
    if callbacks.needed(program):
        yield "copies of its Python callbacks"


def _options(program: Program, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """A JAX function's own options, and those `given` to the backend. One that is given as None is left out."""
    if not isinstance(given, dict | None) or not all(isinstance(name, str) for name in given or ()):
        raise IrrunError(f"compiler_options is a dict such as {{'xla_cpu_enable_fast_math': True}}, not {given!r}.")
    call = call_of(program)
    options = {**(call.options if call else {}), **(given or {})}
    return {name: value for name, value in options.items() if value is not None}


def _own_flags() -> list[str]:
    """This process's `XLA_FLAGS`, but for those that ask for dumps."""
    return [flag for flag in os.environ.get("XLA_FLAGS", "").split() if not flag_name(flag).startswith("xla_dump_")]


def _lasting_flags(given: Sequence[str]) -> str:
    lasting = (flag for flag in _flags(given) if flag_name(flag) not in _PER_COMPILE)
    return " ".join(functools.reduce(with_flag, lasting, _own_flags()))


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


_RENAME = """\
function = ir.SymbolTable(module.operation)[{old!r}]
ir.SymbolTable.replace_all_symbol_uses({old!r}, {new!r}, module.operation)
ir.SymbolTable.set_symbol_name(function, {new!r})"""

_ADD_CALLER = '''\
function.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
caller = ir.Module.parse("""
{text}
""", module.context)
module.body.append(caller.body.operations[0])'''

_REFINE = """\
refined = jaxlib._jax.mlir.refine_polymorphic_shapes(str(module).encode(), validate_static_shapes=False)
module = ir.Module.parse(refined, module.context)"""


def as_main(program: Program) -> list[Step]:
    name = program.entry.name.partition("~")[0]
    if program.format == "hlo" or name == "main":
        return []
    calls_main = any(region.name == "main" for node in program.entry.walk() for region in node.regions)
    renames = [("main", "called.main")] * calls_main + [(name, "main")]
    return [Step("prepare", _RENAME.format(old=old, new=new)) for old, new in renames]


def for_arrays(program: Program) -> list[Step]:
    """A new `main` builds the tuples and the dynamic tensors that the program takes, and calls it."""
    entry = program.entry
    inputs, outputs = ([value.type for value in values] for values in (entry.inputs, entry.outputs))
    has_tuples = program.format != "hlo" and any(isinstance(type, TupleType) for type in (*inputs, *outputs))
    steps: list[Step] = []
    if has_tuples or any(map(_is_dynamic, leaves(inputs))) or any(map(_bounded_axes, leaves(outputs))):
        text = _Caller(program).text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
        steps.append(
            Step("prepare", f"{_RENAME.format(old='main', new='program.main')}\n{_ADD_CALLER.format(text=text)}")
        )
    values = (*entry.inputs, *(value for node in entry.walk() for value in node.outputs))
    if any(map(_is_unbounded, leaves(value.type for value in values))):
        steps.append(Step("compile", _REFINE))
    return steps


def _call(program: Program) -> str:
    """A token is no data: it goes in as an empty array, and is left out of the results."""
    inputs, outputs = (list(leaves(v.type for v in each)) for each in (program.entry.inputs, program.entry.outputs))
    given = "numpy.zeros(0, bool) if x is None else x" if any(map(_is_token, inputs)) else "x"
    lines = [
        "\n".join([*callbacks.renewal(program), _execution(program, given)]),
        "outputs = [numpy.asarray(result) for result in results]",
    ]
    data = [index for index, type in enumerate(outputs) if not _is_token(type)]
    if len(data) < len(outputs) or any(map(_bounded_axes, outputs)):
        lines[1] = f"outputs = [numpy.asarray(results[index]) for index in {data}]"
    sizes = itertools.count(len(outputs))
    for position, index in enumerate(data):
        for axis in _bounded_axes(outputs[index]):
            window = f"{':, ' * axis}: int(results[{next(sizes)}])"
            lines.append(f"outputs[{position}] = outputs[{position}][{window}]  # Without the padding up to its bound.")
    return "\n".join(lines)


class _Caller:
    def __init__(self, program: Program) -> None:
        self._is_hlo = program.format == "hlo"
        self._parameters: list[str] = []
        self._lines: list[str] = []
        inputs, outputs = ([v.type for v in each] for each in (program.entry.inputs, program.entry.outputs))
        values = list(arguments_of(program))
        if self._is_hlo:  # The translation has taken tuples apart.
            inputs, outputs, values = list(leaves(inputs)), list(leaves(outputs)), list(leaves(values))
        # A shape-polymorphic function from JAX takes its sizes as leading scalars, and refinement must see them.
        is_size = any(map(_is_unbounded, leaves(inputs)))
        operands = []
        for type, value in zip(inputs, values, strict=True):
            is_size = is_size and type in (TensorType("int32", ()), TensorType("int64", ()))
            operand = self._argument(type, value)
            operands.append(self._size(int(value), self._spell(type)) if is_size else operand)
        signature = f"({self._types(inputs)}) -> ({self._types(outputs)})"
        self._lines.append(
            f"{f'%r:{len(outputs)} = ' * bool(outputs)}call @program.main({', '.join(operands)}) : {signature}"
        )
        parts = [part for index, type in enumerate(outputs) for part in self._parts(f"%r#{index}", type)]
        results = [self._padded(*part) for part in parts]
        for name, type in parts:
            for axis in _bounded_axes(type):
                size = self._op(f"get_dimension_size {name}, dim = {axis} : ({spell(type)}) -> tensor<i32>")
                results.append((size, TensorType("int32", ())))
        types = self._types(type for _, type in results)
        self._lines.append(f"return {', '.join(name for name, _ in results)} : {types}" if results else "return")
        body = "".join(f"  {line}\n" for line in self._lines)
        main = f"func.func @main({', '.join(self._parameters)}) -> ({types}) {{\n{body}}}"
        self.text = f"{main}\nfunc.func private @program.main{signature}"

    def _argument(self, type: Type, value: Any) -> str:
        if isinstance(type, TupleType):
            items = [self._argument(*pair) for pair in zip(type.items, value, strict=True)]
            return self._op(f"tuple {', '.join(items)} : {self._spell(type)}")
        name, static = f"%arg{len(self._parameters)}", type
        if isinstance(type, TensorType | UnrankedType):
            static = (
                replace(type, shape=value.shape)
                if isinstance(type, TensorType)
                else TensorType(value.dtype.name, value.shape)
            )
        self._parameters.append(f"{name}: {self._spell(static)}")
        if _is_unbounded(type):
            return self._op(f"convert {name} : ({spell(static)}) -> {spell(type)}")
        return self._bounded(name, static, type) if isinstance(type, TensorType) and type.is_dynamic else name

    def _bounded(self, name: str, static: Any, type: TensorType) -> str:
        """XLA's CPU backend takes no bounded argument, so the tensor is padded and then told its sizes."""
        full, scalar = _at_bounds(type), spell(TensorType(type.dtype, ()))
        missing = [bound - size for bound, size in zip(full.shape, static.shape, strict=True)]
        zeros = [0] * len(missing)
        zero = self._op(f"convert {self._size(0)} : (tensor<i32>) -> {scalar}")
        padding = f"low = {zeros}, high = {missing}, interior = {zeros}"
        name = self._op(f"pad {name}, {zero}, {padding} : ({spell(static)}, {scalar}) -> {spell(full)}")
        return self._resized(name, full, type, static.shape)

    def _padded(self, name: str, type: Any) -> tuple[str, Type]:
        """A result comes back without its sizes, so those are returned beside it."""
        if not _bounded_axes(type):
            return name, type
        full = _at_bounds(type)
        return self._resized(name, type, full, full.shape), full

    def _resized(self, name: str, type: TensorType, wanted: TensorType, sizes: Any) -> str:
        for axis, size in enumerate(wanted.shape):
            if size != type.shape[axis]:
                before, type = type, replace(type, shape=(*type.shape[:axis], size, *type.shape[axis + 1 :]))
                operands = f"{name}, {self._size(sizes[axis])}, dim = {axis}"
                name = self._op(f"set_dimension_size {operands} : ({spell(before)}, tensor<i32>) -> {spell(type)}")
        return name

    def _parts(self, name: str, type: Type) -> Iterator[tuple[str, Type]]:
        if not isinstance(type, TupleType):
            yield name, type
            return
        for index, item in enumerate(type.items):
            part = self._op(f"get_tuple_element {name}[{index}] : ({self._spell(type)}) -> {self._spell(item)}")
            yield from self._parts(part, item)

    def _size(self, size: int, type: str = "tensor<i32>") -> str:
        return self._op(f"constant dense<{size}> : {type}")

    def _op(self, text: str) -> str:
        self._lines.append(f"%{len(self._lines)} = stablehlo.{text}")
        return f"%{len(self._lines) - 1}"

    def _types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self._spell, types))

    def _spell(self, type: Type) -> str:
        return "!stablehlo.token" if self._is_hlo and _is_token(type) else spell(type)


def _bounded_axes(type: Type) -> list[int]:
    sizes = type.shape if isinstance(type, TensorType) and not _is_unbounded(type) else ()
    return [axis for axis, size in enumerate(sizes) if isinstance(size, Dim)]


def _at_bounds(type: TensorType) -> Any:
    return replace(type, shape=tuple(size.upper or 0 if isinstance(size, Dim) else size for size in type.shape))


def _is_token(type: Type) -> bool:
    return isinstance(type, OpaqueType)


def _is_dynamic(type: Type) -> bool:
    return isinstance(type, UnrankedType) or (isinstance(type, TensorType) and type.is_dynamic)


def _is_unbounded(type: Type) -> bool:
    sizes = type.shape if isinstance(type, TensorType) else ()
    return isinstance(type, UnrankedType) or any(isinstance(size, Dim) and size.upper is None for size in sizes)


_MOST_DEVICES = 256  # Each is a thread.
_REPLICAS = r"(?:mhlo\.num_replicas = |, replica_count=)(\d{1,9})"
_PARTITIONS = r"(?:mhlo\.num_partitions = |, num_partitions=)(\d{1,9})"
_COLLECTIVE = re.compile(r"all(gather|reduce|toall).*|raggedalltoall|reducescatter|collective.*|crossreplicasum")
_MANUAL = re.compile(r"SPMDFullToShardShape|SPMDShardToFullShape|xla\.sdy\.(GlobalToLocal|LocalToGlobal)Shape")
_ACCELERATOR = re.compile(
    r"(cu|hip)(solver|blas|sparse|dnn)?_|__cu(blas|dnn|solver)\$|__gpu\$|tpu_|mosaic_gpu|triton_|xla_\w*python_gpu_"
)

_ON_THE_HOST = "client = xla_client.make_cpu_client(num_devices={count})"
_ON_CARDS = """\
assert client.device_count() == {count}, f"it is for {count} devices, and {{client.device_count()}} are visible\""""

_SEVERAL = """\
options.num_replicas, options.num_partitions = {replicas}, {partitions}
options.executable_build_options.use_spmd_partitioning = True
options.executable_build_options.use_shardy_partitioner = {is_shardy}
assignment = numpy.arange({count}).reshape({replicas}, {partitions})
options.device_assignment = xla_client.DeviceAssignment.create(assignment)"""

_PROPAGATION = """\
options.executable_build_options.allow_spmd_sharding_propagation_to_parameters = {}
options.executable_build_options.allow_spmd_sharding_propagation_to_output = {}"""

_SHARDED = """\
from jax.extend.sharding import GSPMDSharding
def joined(shards, how):
    tiles = [*how.tile_assignment_dimensions, *[1] * shards[0].ndim]
    shape = tuple(size * count for size, count in zip(shards[0].shape, tiles))
    return jax.make_array_from_single_device_arrays(shape, GSPMDSharding(client.local_devices(), how), shards)
ways = [GSPMDSharding(client.local_devices(), how) for how in executable.get_parameter_shardings() or ()]
parts = executable.execute_sharded([jax.device_put({given}, way) for x, way in zip(inputs, ways)])
results = list(map(joined, parts.disassemble_into_single_device_arrays(), executable.get_output_shardings() or ()))"""

_ON_EACH = """\
# Each device gets the same inputs, and the results are the first one's.
everywhere = jax.NamedSharding(jax.sharding.Mesh(client.local_devices(), "all"), jax.sharding.PartitionSpec())
parts = executable.execute_sharded([jax.device_put({given}, everywhere) for x in inputs])
results = [copies[0] for copies in parts.disassemble_into_single_device_arrays()]"""

_HANDLER = """\
if {target!r} not in xla_client.custom_call_targets("cpu"):
    raise LookupError({message!r})"""


def _grid(program: Program) -> tuple[int, int]:
    """How many replicas and partitions it is to run as. Raises `Unprepared` where irrun cannot provide them."""
    nodes = list(program.entry.walk())
    collectives, is_manual = list(filter(_is_collective, nodes)), any(map(_is_manual, nodes))
    replicas, partitions = _declared(program)
    if replicas * partitions == 1:  # An excerpt has lost its module's attributes.
        named = max(map(_devices_named, collectives), default=1)
        has_channel = any(node.attrs.get("channel_handle") or node.attrs.get("channel_id") for node in collectives)
        replicas, partitions = (1, named) if has_channel or is_manual else (named, 1)
    is_part = program.format == "hlo" and program.entry.name.endswith("_spmd")
    if partitions > 1 and collectives and not is_manual:
        raise Unprepared(
            f"{collectives[0].describe()} makes this one device's part of a program for {partitions}, and jaxlib "
            "compiles only whole ones. Give the program from before partitioning, as `jit(f).lower(...)` has it."
        )
    if replicas * partitions <= _MOST_DEVICES and not is_part:
        return replicas, partitions
    if collectives or is_manual:
        raise Unprepared(
            f"The program needs {replicas * partitions} devices, and irrun starts {_MOST_DEVICES} at most."
        )
    return 1, 1  # Its shardings do not change what it computes.


def _device_setup(program: Program, platform: str) -> list[str]:
    """Lines for after `client` and `options` are made. Raises `Unprepared` for a program that is for another kind."""
    nodes = list(program.entry.walk())
    if platform != "cpu" and (node := next(filter(_is_for_the_cpu, nodes), None)):
        raise Unprepared(f"{node.describe()} calls {call_target(node)}, which the backend xla runs only on the CPU.")
    if platform == "cpu" and (node := next((each for each in nodes if _ACCELERATOR.match(call_target(each))), None)):
        raise Unprepared(
            f"{node.describe()} calls {call_target(node)}, so the program was lowered for a GPU or TPU. "
            "Give the backend xla that device=, or lower it for the CPU."
        )
    lines = [_handler(name) for name in dict.fromkeys(map(call_target, nodes)) if _is_registered_here(name)]
    if any(call_target(node).startswith(("lapack_", "blas_")) for node in nodes):
        lines.append("jaxlib.lapack._lapack.initialize()  # JAX does this while it lowers.")
    replicas, partitions = _grid(program)
    if replicas * partitions > 1:
        counts = {"count": replicas * partitions, "replicas": replicas, "partitions": partitions}
        lines.append((_ON_THE_HOST if platform == "cpu" else _ON_CARDS).format(**counts))
        lines.append(_SEVERAL.format(**counts, is_shardy="sdy." in format_of(program).source_text))
        if partitions > 1 and call_of(program) and program.format != "hlo":
            lines.append(_PROPAGATION.format(*_left_to_xla(program)))
    return lines


def _is_for_the_cpu(node: Node) -> bool:
    """Callbacks count, since irrun has only the CPU's way of calling them."""
    return call_target(node).startswith(("lapack_", "blas_")) or is_callback(node)


def _left_to_xla(program: Program) -> tuple[list[bool], list[bool]]:
    """For each input, and each output, whether JAX would let XLA choose its sharding."""
    entry = program.entry
    sides = zip((entry.inputs, entry.outputs), placements(entry), strict=True)
    inputs, outputs = (
        [not _is_token(v.type) and not re.search(r"sharding = [^?]*$", known.get(v, "")) for v in values]
        for values, known in sides
    )
    return inputs or [False], outputs or [False]


def _compile_arguments(program: Program, source: str) -> str:
    """Those of `compile_and_load`."""
    devices = "client.local_devices()" + "[:1]" * (_grid(program) == (1, 1))
    if not (any(map(is_callback, program.entry.walk())) and _can_run(program)):
        return f"{source}, {devices}, options"
    module = f"ir.Module.parse({source}, mlir.make_ir_context())"
    return f"\n    {module},\n    xla_client.DeviceList(tuple({devices})),\n    options,\n    host_callbacks,\n"


def _execution(program: Program, given: str) -> str:
    """Lines that leave the `results`. `given` is the array for each `x` of the `inputs`."""
    if _grid(program) == (1, 1):
        return f"results = executable.execute([jax.device_put({given}, client.local_devices()[0]) for x in inputs])"
    return (_SHARDED if _grid(program)[1] > 1 else _ON_EACH).format(given=given)


def _can_run(program: Program) -> bool:
    """Not so where it waits for the host, or for the results of a Python function that irrun does not have."""
    nodes = program.entry.walk()
    waits = any(kind(node) in ("infeed", "outfeed") or node.attrs.get("is_host_transfer") for node in nodes)
    return not waits and callbacks.are_at_hand(program)


def _is_collective(node: Node) -> bool:
    """Narrower than `OpInfo`'s family, which has the ops that only ask for a device's number too."""
    return _COLLECTIVE.fullmatch(letters(kind(node))) is not None


def _is_manual(node: Node) -> bool:
    return node.op == "sdy.manual_computation" or _MANUAL.fullmatch(call_target(node)) is not None


def _devices_named(node: Node) -> int:
    groups = node.attrs.get("replica_groups", node.attrs.get("source_target_pairs"))
    rows = groups if isinstance(groups, np.ndarray | tuple | list) else ()
    return 1 + max((int(np.max(row, initial=0)) for row in rows if not isinstance(row, str)), default=0)


def _declared(program: Program) -> tuple[int, int]:
    """The replicas and partitions that its module names, or the devices of its largest mesh if those are more."""
    text = format_of(program).source_text
    replicas, partitions = (re.search(pattern, text) for pattern in (_REPLICAS, _PARTITIONS))
    meshes = re.findall(r"sdy\.mesh(?: @\S+ = )?<\[([^\]]*)\]", text)
    sizes = [math.prod(map(int, re.findall(r'"=(\d+)', each))) for each in meshes]
    return max(int(replicas[1]) if replicas else 1, 1), max(int(partitions[1]) if partitions else 1, 1, *sizes)


def _is_registered_here(name: str) -> bool:
    """Whether this process has code for the custom call, as after `jax.ffi.register_ffi_target`."""
    client = sys.modules.get("jaxlib.xla_client")
    is_jaxs_own = not name or name.startswith(("lapack_", "blas_")) or TARGET.fullmatch(name)
    return client is not None and not is_jaxs_own and name in client.custom_call_targets("cpu")


def _handler(name: str) -> str:
    message = f"The code of the custom call {name} is registered in your process, and not in the one that compiles."
    return _HANDLER.format(target=name, message=message)


_VERIFIER = re.compile(r"(?:Failed after |during context \[)([\w-]+)")
_LONGEST_WITH_CONSTANTS = 5_000_000  # Characters of the program. Every dump repeats its constants.


def search(live: Live) -> FoundPass:
    # With `.*` XLA dumps only what changed. With any other pattern, it dumps after every pass that matches.
    is_wrong = live.outcome.stage in ("mismatch", "run")
    module = _dumped(live, ".*" if is_wrong else ".+")
    if module is None or not module.passes:
        return live.unnamed("XLA stops before its first HLO pass, while it reads the program or translates it to HLO.")
    if not module.last:
        return _stopped(live, module)

    snapshots = module.snapshots()
    if _has_holes(live, snapshots) and len(live.program.to_text()) < _LONGEST_WITH_CONSTANTS:
        snapshots = (_dumped(live, ".*", "--xla_dump_large_constants=true") or module).snapshots()
    snapshots = [live.source, *snapshots]
    narrowed = first_wrong(snapshots, live.judge)
    found = narrowed.found
    if found and live.is_explained_by(found):
        return replace(found, outcome=live.outcome)
    if failure_of(found.outcome) and narrowed.right == 0 and not found.suspects:
        reason = "The program is already wrong before the first pass, as it was translated to HLO."
        return replace(found, reason=reason, outcome=live.outcome)

    # A pass may leave right HLO that XLA then makes wrong code for. Those before it may only prepare the ground.
    suspects = found.suspects if failure_of(found.outcome) else names(each.by for each in snapshots)
    cures = [name for name in suspects if _is_cured(live, name)]
    is_cleared = found.outcome.ok and not narrowed.open and not live.judge.blind
    seen = (
        "The engine finds every dump right, so the fault is in the code made from them." if is_cleared else found.reason
    )
    if not cures:
        return live.unnamed(f"Disabling no single pass cures it. {seen}", narrowed.open)
    position = max(index for index, each in enumerate(snapshots) if each.by == cures[-1])
    before, after = (live.judge.shown(each) for each in snapshots[position - 1 : position + 1])
    also = f" So does disabling {listed(cures[:-1])}, earlier in the pipeline." * (len(cures) > 1)
    return FoundPass(cures[-1], f"--{DISABLE}={cures[-1]} cures it.{also} {seen}", live.outcome, before, after)


def _stopped(live: Live, module: Module) -> FoundPass:
    """The verifier runs after a pass's dump is written, and then says which pass that was."""
    snapshots, name = module.snapshots(), module.next_pass
    blamed = _VERIFIER.search(live.outcome.message)
    if blamed and len(snapshots) > 1 and blamed[1] == snapshots[-1].by:
        before, after = (live.judge.shown(each) for each in snapshots[-2:])
        return FoundPass(blamed[1], "XLA's verifier refuses what this pass made.", live.outcome, before, after)
    if blamed or not name:
        return live.unnamed(f"XLA stops outside its HLO passes, after {module.passes[-1].after}.")
    if _is_cured(live, name):
        reason = f"XLA enters this pass and never leaves it, and --{DISABLE}={name} cures that."
    elif live.outcome.stage == "timeout":
        return live.unnamed(f"XLA ran out of time in {name}, but disabling that does not cure it.", [name])
    else:
        reason = "XLA enters this pass and never leaves it. The program fails without the pass too."
    return FoundPass(name, reason, live.outcome, live.judge.shown(snapshots[-1]))


def _dumped(live: Live, pattern: str, *more: str) -> Module | None:
    folder = Path(tempfile.mkdtemp(dir=live.scratch))
    flags = [*live.option("xla_flags"), f"--xla_dump_to={folder}", f"--xla_dump_hlo_pass_re={pattern}", *more]
    live.compile(lambda: remove(folder), xla_flags=flags)
    return next(iter(modules_in(folder)), None)


def _has_holes(live: Live, snapshots: Sequence[Snapshot]) -> bool:
    """XLA leaves constants of more than ten elements out of its dumps."""
    programs = (live.judge.shown(each) for each in (snapshots[0], snapshots[-1]))
    return any(program and program.missing for program in programs)


def _is_cured(live: Live, name: str) -> bool:
    try:
        return live.is_cured(xla_flags=without_pass(live.option("xla_flags"), name))
    except IrrunError:
        return False


def _switches(program: Program, options: Mapping[str, Any]) -> Iterator[Switch]:
    """XLA cannot do without all of its passes: some make the program fit to be emitted."""
    given = list(options.get("xla_flags", ()))
    for what, name in (("algebraic optimizations", "algsimp"), ("fusion optimizations", "fusion")):
        if name not in disabled_passes(given):
            yield Switch(f"{what} off", xla_flags=without_pass(given, name))
    for name in _options(program, options.get("compiler_options")):
        yield Switch(f"the compiler option {name} off", compiler_options={name: None})
    yield Switch("YNNPACK optimizations off", xla_flags=with_flag(given, "--xla_cpu_experimental_ynn_fusion_type="))
    yield Switch("LLVM's optimizations off", xla_flags=with_flag(given, "--xla_backend_optimization_level=0"))


_NOT_BUGS = {
    r"No such compile option|While setting option \w+,": "XLA refuses one of the compiler options.",
    r"CpuCallback error": "A Python callback of the function raised an error.",
}

XLA = Compiler(
    "xla",
    steps,
    formats=("stablehlo", "hlo"),
    packages=("jax", "jaxlib"),
    imports=IMPORTS,
    probe="xla_client.Client.compile_and_load",
    environ=environ,
    device=_platform,
    precision=_precision,
    covers=covers,
    not_bugs=_NOT_BUGS,
    self_contained=True,
    reruns=True,
    switches=_switches,
    passes=search,
    by_format={
        "hlo": {
            "lowered": "stablehlo",
            "note": "jaxlib runs HLO only by translating it to StableHLO, so that translation took part.",
        }
    },
)
