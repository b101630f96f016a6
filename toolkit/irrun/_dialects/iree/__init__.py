"""IREE's own dialects, as far as its `flow` phase."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("util", "flow", "hal", "iree_linalg_ext", "iree_tensor_ext"), ops.OPS.get, __name__)
