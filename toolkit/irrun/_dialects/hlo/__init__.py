"""XLA's HLO."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("hlo",), ops.info, __name__)
