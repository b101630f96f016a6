"""PyTorch's ops. A node is evaluated by our kernel, by its decomposition, or by eager PyTorch."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(ops.NAMESPACES, ops.info, __name__)
