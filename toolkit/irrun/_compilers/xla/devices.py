"""What a program needs around it to run on XLA: several devices, Python's callbacks, or the code of a custom call."""

from __future__ import annotations

import math
import re
import sys

import numpy as np

from ..._graph.model import Node
from ..._graph.ops import call_target
from ..._graph.program import Program, format_of
from ..._graph.roles import kind, letters
from ..._graph.types import OpaqueType, leaves
from ..._support.errors import Unprepared

_MOST_DEVICES = 256  # Each is a thread.
_REPLICAS = r"(?:mhlo\.num_replicas = |, replica_count=)(\d{1,9})"
_PARTITIONS = r"(?:mhlo\.num_partitions = |, num_partitions=)(\d{1,9})"
_COLLECTIVE = re.compile(r"all(gather|reduce|toall).*|raggedalltoall|reducescatter|collective.*|crossreplicasum")
_MANUAL = re.compile(r"SPMDFullToShardShape|SPMDShardToFullShape|xla\.sdy\.(GlobalToLocal|LocalToGlobal)Shape")
_CALLBACK = re.compile(r"xla_(ffi_)?(partitioned_)?python_cpu_callback|xla_buffer_python_cpu_callback")
_ACCELERATOR = re.compile(
    r"(cu|hip)(solver|blas|sparse|dnn)?_|__cu(blas|dnn|solver)\$|__gpu\$|tpu_|mosaic_gpu|triton_|xla_\w*python_gpu_"
)

_SEVERAL = """\
client = xla_client.make_cpu_client(num_devices={count})
options.num_replicas, options.num_partitions = {replicas}, {partitions}
options.executable_build_options.use_spmd_partitioning = True
options.executable_build_options.use_shardy_partitioner = {is_shardy}
assignment = numpy.arange({count}).reshape({replicas}, {partitions})
options.device_assignment = xla_client.DeviceAssignment.create(assignment)"""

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


def grid(program: Program) -> tuple[int, int]:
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


def setup(program: Program) -> list[str]:
    """Lines for after `client` and `options` are made. Raises `Unprepared` for a program that is not for the CPU."""
    nodes = list(program.entry.walk())
    if node := next((each for each in nodes if _ACCELERATOR.match(call_target(each))), None):
        raise Unprepared(
            f"{node.describe()} calls {call_target(node)}, so the program was lowered for a GPU or TPU, and the "
            "backend xla has only the CPU. Lower it for the CPU."
        )
    lines = [_handler(name) for name in dict.fromkeys(map(call_target, nodes)) if _is_registered_here(name)]
    if any(call_target(node).startswith(("lapack_", "blas_")) for node in nodes):
        lines.append("jaxlib.lapack._lapack.initialize()  # JAX does this while it lowers.")
    replicas, partitions = grid(program)
    if replicas * partitions > 1:
        counts = {"count": replicas * partitions, "replicas": replicas, "partitions": partitions}
        lines.append(_SEVERAL.format(**counts, is_shardy="sdy." in format_of(program).source_text))
    return lines


def arguments(program: Program, source: str) -> str:
    """Those of `compile_and_load`. A function that does nothing stands in for `jax.debug.print` and its like."""
    devices = "client.local_devices()" + "[:1]" * (grid(program) == (1, 1))
    if not (any(_CALLBACK.fullmatch(call_target(node)) for node in program.entry.walk()) and can_run(program)):
        return f"{source}, {devices}, options"
    count = 1 + max(map(int, re.findall(r"\bindex = (\d+) : ui64", format_of(program).source_text)), default=0)
    only_tokens = "lambda *args: tuple(token for token in args if token is None)"
    module = f"ir.Module.parse({source}, mlir.make_ir_context())"
    return (
        f"\n    {module},\n    xla_client.DeviceList(tuple({devices})),\n    options,\n    [{only_tokens}] * {count},\n"
    )


def execution(program: Program, given: str) -> str:
    """Lines that leave the `results`. `given` is the array for each `x` of the `inputs`."""
    if grid(program) == (1, 1):
        return f"results = executable.execute([jax.device_put({given}) for x in inputs])"
    return (_SHARDED if grid(program)[1] > 1 else _ON_EACH).format(given=given)


def can_run(program: Program) -> bool:
    """Not so where it waits for the host, or for the results of a Python function, which the text does not hold."""
    for node in program.entry.walk():
        is_transfer = kind(node) in ("infeed", "outfeed") or bool(node.attrs.get("is_host_transfer"))
        has_results = not all(isinstance(each, OpaqueType) for each in leaves(value.type for value in node.outputs))
        if is_transfer or (_CALLBACK.fullmatch(call_target(node)) and has_results):
            return False
    return True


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
    is_jaxs_own = not name or name.startswith(("lapack_", "blas_")) or _CALLBACK.fullmatch(name)
    return client is not None and not is_jaxs_own and name in client.custom_call_targets("cpu")


def _handler(name: str) -> str:
    message = f"The code of the custom call {name} is registered in your process, and not in the one that compiles."
    return _HANDLER.format(target=name, message=message)
