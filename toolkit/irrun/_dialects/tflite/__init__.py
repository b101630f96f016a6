"""TFLite's built-in ops, in float and quantized."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("tflite",), ops.info, __name__)
