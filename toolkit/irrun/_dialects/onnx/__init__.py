"""ONNX's ops, and those that ONNX Runtime adds."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("onnx", "ai.onnx", "com.microsoft"), ops.OPS.get, __name__)
