"""StableHLO, and the dialects that its checks, shardings and shape computations are written in."""

from ..._graph.ops import Dialect
from . import ops

_OWN = ("stablehlo", "chlo", "mhlo", "custom_call", "check", "interpreter", "sdy")
DIALECT = Dialect((*_OWN, "shape", "builtin"), ops.OPS.get, __name__)
