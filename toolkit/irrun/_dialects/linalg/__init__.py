"""MLIR's own dialects on tensors: linalg, and those that its bodies and its surroundings are written in."""

from ..._graph.ops import Dialect
from . import ops

DIALECT = Dialect(("linalg", "tensor", "arith", "math", "complex", "scf", "cf", "affine"), ops.info, __name__)
