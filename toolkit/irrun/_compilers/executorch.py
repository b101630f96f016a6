"""ExecuTorch's runtime, with the XNNPACK delegate or with its portable kernels alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph.program import Program, arguments_of
from .._runner.payload import written
from .._support.errors import IrrunError
from .compiler import Compiler, Step, Switch
from .steps import EXPORT_IMPORTS, EXPORT_WARM_UP, LISTING, OWN_EXPORT, OWN_INPUTS, export_steps, strings

_IMPORTS = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime"""

_LOAD = """\
loaded = Runtime.get().load_program(program.buffer)
method = loaded.load_method("forward")"""

_DENSE = """\
def dense(x):
    # The runtime takes only these two layouts.
    is_taken = not isinstance(x, torch.Tensor) or x.is_contiguous(memory_format=torch.channels_last)
    return x if is_taken else x.contiguous()
inputs = tuple(map(dense, inputs))"""

# The inputs that the model writes come back ahead of its outputs.
_WITHOUT_INPUTS = """\
kinds = [spec.kind.name for spec in program.exported_program().graph_signature.output_specs]
outputs = outputs[kinds.count("USER_INPUT_MUTATION") :]"""

# The ops of a partition are listed in its place, under the name of their delegate.
_LISTED = f"""\
{LISTING}
def listed(program):
    def walk(program, dialect, given):
        values, inputs = {{}}, list(program.graph_signature.user_inputs)
        for node in program.graph.nodes:
            operands = [key for each in node.all_input_nodes for key in values[each]]
            examples = torch.utils._pytree.tree_leaves(node.meta.get("val", []))
            results = [((node, n), getattr(x, "dtype", ""), getattr(x, "shape", ())) for n, x in enumerate(examples)]
            values[node], name = [key for key, *_ in results], getattr(node.target, "__name__", "constant")
            if node.op == "output":
                return [key for each in node.args[0] for key in values.get(each, ())]
            if node.name in inputs and given:
                values[node] = [given[inputs.index(node.name)]]
            elif node.name in inputs:
                listing.input(*results[0])
            elif name == "getitem":
                values[node] = [operands[node.args[1]]]
            elif name == "executorch_call_delegate":
                partition = getattr(program.graph_module, node.args[0].target).original_module
                values[node] = walk(partition, "xnnpack", operands)
            elif node.op != "get_attr":
                listing.op(f"{{dialect}}.{{name.removeprefix('aten.').removesuffix('.default')}}", operands, results)
    listing = Listing("edge")
    return listing.text(walk(program, "edge", []))"""

_CODE = re.compile(r"error:? 0x:?[0-9a-f]+")
_LOGGED = re.compile(r"^\[(?!cpuinfo)\w+\.(?:cpp|h):\d+\] (.*\S)", re.MULTILINE)
_KERNEL = re.compile(r"KernelCall failed .* in operator (\S+):")
_CHECK = re.compile(r"^Check failed \(.*?\): (?=\S)")


def steps(
    program: Program, *, partitioner: Sequence[str] = ("xnnpack",), per_op_mode: bool = False, grad: bool = False
) -> list[Step]:
    """A cut may begin at a view, which within a model ExecuTorch would have copied."""
    lowering = _from_export("inputs", partitioner, per_op_mode, bool(written(program, program.entry.inputs)))
    if all(each.flags.c_contiguous for each in arguments_of(program) if isinstance(each, np.ndarray)):
        return [*export_steps(program, grad), *lowering]
    run = Step("run", f"inputs = tuple(map(dense, inputs))\n{lowering[-1].code}")
    return [Step("prepare", _DENSE), *export_steps(program, grad), *lowering[:-1], run]


def own_steps(program: Program, *, grad: bool = False, **options: Any) -> list[Step]:
    return [OWN_EXPORT, *_from_export(OWN_INPUTS, **options)]


def _from_export(
    given: str, partitioner: Any = ("xnnpack",), per_op_mode: bool = False, may_write: bool = True
) -> list[Step]:
    if set(strings("partitioner", partitioner, "xnnpack")) - {"xnnpack"}:
        raise IrrunError(f"partitioner is ['xnnpack'], or [] for the portable kernels alone; not {partitioner!r}.")
    partitioners = f"XnnpackPartitioner({'per_op_mode=True' * bool(per_op_mode)})" if partitioner else ""
    return [
        Step("convert", f"edge = to_edge_transform_and_lower(exported, partitioner=[{partitioners}])"),
        Step("compile", "program = edge.to_executorch()"),
        Step("load", _LOAD),
        Step("run", "\n".join([f"outputs = method.execute(list({given}))", *[_WITHOUT_INPUTS] * may_write])),
    ]


def _reason(message: str, log: str) -> str:
    """The runtime raises a bare code. Its first line in the log says why, and a later one in which kernel."""
    if not (_CODE.search(message) and (first := _LOGGED.search(log))):
        return ""
    kernel = _KERNEL.search(log)
    return f"{f'{kernel[1]}: ' if kernel else ''}{_CHECK.sub('', first[1])}"


def _switches(program: Program, options: Any) -> list[Switch]:
    if not options.get("partitioner", True):
        return [Switch("XNNPACK on", partitioner=["xnnpack"])]
    return [Switch("a partition for each op", per_op_mode=True), Switch("XNNPACK off", partitioner=[])]


EXECUTORCH = Compiler(
    "executorch",
    steps,
    own_steps=own_steps,
    packages=("executorch",),
    imports=_IMPORTS,
    probe=_LISTED,
    lowered="listed(edge.exported_program())",
    lazy_imports=EXPORT_IMPORTS,
    warm_up=EXPORT_WARM_UP,
    self_contained=True,
    makes_files=True,
    reruns=True,
    switches=_switches,
    reason=_reason,
)
