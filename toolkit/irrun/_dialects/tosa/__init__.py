"""TOSA, as of version 1.0 and of the releases before it, which had attributes where that has operands."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("tosa",), ops.OPS.get, __name__)
