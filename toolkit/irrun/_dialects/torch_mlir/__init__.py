"""The torch dialect of torch-mlir."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("torch", "torch_c"), ops.info, __name__)
