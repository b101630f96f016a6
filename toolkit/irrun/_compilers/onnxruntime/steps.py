"""The lines that export a module to ONNX, and that load and run an ONNX Runtime session."""

from __future__ import annotations

from collections.abc import Sequence

from ..._graph.model import Value
from ..._graph.program import Program
from ..._graph.types import dtype_named
from ..._support.errors import IrrunError
from ..compiler import Step
from ..steps import dynamic_shapes, keywords, listed, strings, with_grad

_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL")

_RAW = """\
# The bindings convert no dtype that NumPy lacks, so tensors go as packed bits.
import ctypes
import ml_dtypes
def width(dtype):
    limits = ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo
    return 8 * dtype.itemsize if dtype.isbuiltin == 1 else limits(dtype).bits
def to_ort(x, onnx_type):
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(x.shape), onnx_type)
    elements = x.reshape(-1, 1).view(numpy.uint8)
    bits = numpy.unpackbits(elements, axis=1, count=width(x.dtype), bitorder="little")
    data = numpy.packbits(bits, bitorder="little").tobytes()
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value
def to_numpy(value, name):
    if not hasattr(ml_dtypes, name):
        return value.numpy()
    dtype, count = numpy.dtype(getattr(ml_dtypes, name)), int(numpy.prod(value.shape()))
    data = numpy.frombuffer(ctypes.string_at(value.data_ptr(), -(-count * width(dtype) // 8)), numpy.uint8)
    bits = numpy.unpackbits(data, count=count * width(dtype), bitorder="little").reshape(count, width(dtype))
    return numpy.packbits(bits, axis=1, bitorder="little").view(dtype).reshape(value.shape())
feeds = dict(zip({names}, map(to_ort, inputs, {onnx_types})))
outputs = list(map(to_numpy, session.run_with_ort_values(None, feeds), {dtypes}))"""


def aten_steps(
    program: Program,
    *,
    graph_optimization_level: str | None = None,
    disabled_optimizers: Sequence[str] | None = None,
    opset_version: int | None = None,
    optimize: bool | None = None,
    grad: bool = False,
) -> list[Step]:
    options, session = _session(graph_optimization_level, disabled_optimizers)
    start = f"lambda onnx: onnxruntime.InferenceSession(onnx, options{session})"
    run = ["outputs = list(onnx_program(*inputs))"]
    for index, value in enumerate(program.entry.outputs):
        if getattr(value.type, "dtype", "").startswith("complex"):  # The exporter makes it a pair of reals.
            run.append(f"outputs[{index}] = torch.view_as_complex(outputs[{index}])")
    export = keywords({"opset_version": opset_version, "optimize": optimize})
    return [
        *with_grad(program, grad),
        Step("prepare", f"exported = torch.export.export(model, inputs{dynamic_shapes(program)})"),
        Step("convert", f"onnx_program = torch.onnx.export(exported, dynamo=True, verbose=False{export})"),
        options,
        Step("load", f"onnx_program.initialize_inference_session(\n    {start}\n)"),
        Step("run", "\n".join(run)),
    ]


def onnx_steps(
    program: Program, *, graph_optimization_level: str | None = None, disabled_optimizers: Sequence[str] | None = None
) -> list[Step]:
    options, session = _session(graph_optimization_level, disabled_optimizers)
    load = Step("load", f"session = onnxruntime.InferenceSession(model, options{session})")
    run = _call(program)
    return [options, load, *([Step("run", run)] if run else [])]


def _session(level: str | None, disabled: Sequence[str] | None) -> tuple[Step, str]:
    """The step that makes `options`, and the session's other arguments."""
    lines = ["options = onnxruntime.SessionOptions()"]
    if level is not None:
        if level not in _LEVELS:
            raise IrrunError(f"graph_optimization_level is one of {', '.join(_LEVELS)}, not {level!r}.")
        lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}")
    names = None if disabled is None else strings("disabled_optimizers", disabled, "ConstantFolding")
    return Step("load", "\n".join(lines)), keywords(
        {"providers": ["CPUExecutionProvider"], "disabled_optimizers": names}
    )


def _call(program: Program) -> str | None:
    """None where the bindings cannot do it: those dtypes together with strings or sequences."""
    from onnx.helper import np_dtype_to_tensor_dtype

    names = listed([value.name for value in program.entry.inputs])
    inputs, outputs = (list(map(_dtype, values)) for values in (program.entry.inputs, program.entry.outputs))
    if all(name == "object" or dtype_named(name).isbuiltin == 1 for name in (*inputs, *outputs)):
        return f"feeds = dict(zip({names}, inputs))\noutputs = session.run(None, feeds)"
    if "object" in (*inputs, *outputs):
        return None
    onnx_types = [np_dtype_to_tensor_dtype(dtype_named(name)) for name in inputs]
    return _RAW.format(names=names, onnx_types=onnx_types, dtypes=outputs)


def _dtype(value: Value) -> str:
    return getattr(value.type, "dtype", None) or "object"
