"""OpenVINO, which takes an exported program by `convert_model` and an ONNX file by `read_model`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._graph.program import Program
from .._support.errors import IrrunError
from .compiler import Compiler, Step, Switch
from .steps import (
    EXPORT_IMPORTS,
    LISTING,
    OWN_EXPORT,
    OWN_INPUTS,
    dtypes_at_the_ends,
    export_steps,
    fixing_shapes,
    input_shapes,
    keywords,
    list_literal,
    settings,
)

_IMPORTS = """\
import sys
import numpy
# Importing OpenVINO reports to its makers, unless this package seems to be missing.
sys.modules["openvino_telemetry"] = None
import openvino"""

# NumPy has no bfloat16, so the bindings take and give its bits.
_TORCH_TENSORS = """\
def to_openvino(x):
    x = torch.as_tensor(x).detach().clone(memory_format=torch.contiguous_format)
    if x.dtype != torch.bfloat16:
        return x.numpy()
    return openvino.Tensor(x.view(torch.float16).numpy(), x.shape, openvino.Type.bf16)
def to_torch(x, port):
    x = torch.from_numpy(x)
    return x.view(torch.bfloat16) if port.element_type == openvino.Type.bf16 else x"""

# The reader drops the inputs that no node reads.
_ONNX_RUN = """\
kept = {{name for port in compiled.inputs for name in port.names}}
feeds = {{name: x for name, x in zip({names}, inputs) if name in kept}}
outputs = list(compiled(feeds).to_tuple())"""

_HAS_DEVICE = """\
devices = openvino.Core().available_devices
assert {device!r} in devices or "{device}.0" in devices, f"there is no such device here, only {{devices}}\""""

_ONE_OP = """\
x = openvino.opset13.parameter([1], numpy.float32)
converted = openvino.Model(openvino.opset13.relu(x), [x])"""

_REPORTED = """\
reported = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
precision = {"bf16": "bfloat16", "f16": "float16"}.get(reported, "float32")"""

_LISTED = f"""\
{LISTING}
def listed(model):
    def described(port):
        shape = port.get_partial_shape()
        sizes = [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else None
        return key(port), port.get_element_type().get_type_name(), sizes
    listing, key = Listing("openvino"), lambda port: (port.get_node().get_name(), port.get_index())
    for port in model.inputs:
        listing.input(*described(port))
    for op in model.get_ordered_ops():
        if op.get_type_name() not in ("Parameter", "Result"):
            listing.op(op.get_type_name(), map(key, op.input_values()), map(described, op.outputs()))
    return listing.text(key(result.input_value(0)) for result in model.get_results())"""

_IN_NUMPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_PLACE = re.compile(r"Exception from \S+:|FrontEnd API failed with \w+:|.* failed at \S+:|While validating .*|Summary:")
_NODE_NAME = re.compile(r"\s*(Operation name: .*|(with name|name:) ?'?[^\s']+'?)")
_FAILED_OP = re.compile(r"^-- (No conversion rule found|Conversion is failed) for.*", re.MULTILINE)


def aten_steps(
    program: Program, *, device: str = "CPU", config: Mapping[str, Any] | None = None, grad: bool = False
) -> list[Step]:
    return [*export_steps(program, grad), *_from_export(program, "inputs", _compiling(device, config))]


def own_steps(program: Program, *, grad: bool = False, **options: Any) -> list[Step]:
    return [OWN_EXPORT, *_from_export(program, OWN_INPUTS, _compiling(**options))]


def _from_export(program: Program, given: str, compiling: list[Step]) -> list[Step]:
    steps = [Step("convert", "converted = openvino.convert_model(exported)"), *compiling]
    if "bfloat16" not in dtypes_at_the_ends(program):
        feeds = f'feeds = [numpy.array(torch.as_tensor(x).detach().numpy(), order="C") for x in {given}]'
        return [*steps, Step("run", f"{feeds}\noutputs = list(compiled(feeds).to_tuple())")]
    call = f"results = compiled([to_openvino(x) for x in {given}]).to_tuple()"
    run = f"{call}\noutputs = list(map(to_torch, results, compiled.outputs))"
    return [*steps, Step("prepare", _TORCH_TENSORS), Step("run", run)]


def onnx_steps(
    program: Program, *, device: str = "CPU", config: Mapping[str, Any] | None = None, static_shapes: bool = False
) -> list[Step]:
    """A model with tensors that NumPy has no dtype for, at its inputs or outputs, is only compiled."""
    steps = [Step("convert", "converted = openvino.Core().read_model(model)")]
    if static_shapes:
        shapes = "{port: shapes[name] for port in converted.inputs for name in port.names & shapes.keys()}"
        steps.append(Step("convert", f"shapes = {input_shapes(program)}\nconverted.reshape({shapes})"))
    steps += _compiling(device, config)
    if not all(map(_IN_NUMPY.fullmatch, dtypes_at_the_ends(program))):
        return steps
    return [*steps, Step("run", _ONNX_RUN.format(names=list_literal([each.name for each in program.entry.inputs])))]


def _compiling(device: Any = "CPU", config: Any = None, **_: Any) -> list[Step]:
    """From `converted` to `compiled`. AUTO and HETERO would fall back to the CPU in silence."""
    if not (isinstance(device, str) and re.fullmatch(r"[CGN]PU(\.\d+)?", device)):
        raise IrrunError(f"device names one device of OpenVINO, such as 'CPU' or 'GPU.1'; not {device!r}.")
    given = settings("config", config, {"INFERENCE_PRECISION_HINT": "f32"})
    call = f"compiled = openvino.Core().compile_model(converted, {device!r}{keywords({'config': given or None})})"
    return [*[Step("prepare", _HAS_DEVICE.format(device=device))] * (device != "CPU"), Step("compile", call)]


def _precision(**options: Any) -> str:
    """It may hang on the device, the CPU and the config, so a model of one op is compiled and asked."""
    return "\n".join([_ONE_OP, *(step.code for step in _compiling(**options)), _REPORTED])


def _reason(message: str, log: str) -> str:
    """An error begins with the places that it passed through, which are the same whatever went wrong."""
    if failed := _FAILED_OP.search(message):
        return failed[0].removeprefix("-- ")
    lines = (line.strip() for line in message.splitlines())
    return _NODE_NAME.sub("", next((line for line in lines if line and not _PLACE.fullmatch(line)), ""))


_SWITCHES = [
    Switch("float32 arithmetic", config={"INFERENCE_PRECISION_HINT": "f32"}),
    Switch("fused subgraphs off", config={"SNIPPETS_MODE": "DISABLE"}),
    Switch("low-precision transformations off", config={"LP_TRANSFORMS_MODE": False}),
    Switch("dynamic quantization off", config={"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}),
]

OPENVINO = Compiler(
    "openvino",
    onnx_steps,
    formats=("aten", "onnx"),
    packages=("openvino", "ml_dtypes"),
    imports=_IMPORTS,
    probe=_LISTED,
    lowered="listed(converted)",
    self_contained=True,
    reruns=True,
    device=lambda device="CPU", **_: "cpu" if device == "CPU" else str(device),
    precision=_precision,
    switches=lambda program, _: [*_SWITCHES, *fixing_shapes(program)],
    reason=_reason,
    not_bugs={
        r"Unsupported property|Wrong value .* for property": "OpenVINO does not take this config.",
    },
    by_format={
        "aten": {
            "steps": aten_steps,
            "own_steps": own_steps,
            "packages": ("openvino",),
            "lazy_imports": (*EXPORT_IMPORTS, "openvino.frontend.pytorch.fx_decoder"),
            "switches": _SWITCHES,
        }
    },
)
