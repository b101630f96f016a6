"""The lines that run an ONNX Runtime session on an ONNX program's inputs."""

from __future__ import annotations

from ..._graph.model import Value
from ..._graph.program import Program
from ..._graph.types import dtype_named
from ..compiler import listed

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


def call(program: Program) -> str | None:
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
