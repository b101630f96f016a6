"""MLIR's structured ops. The engine runs none of them, but a drawing must know what their regions are."""

from ..._graph.ops import Dialect
from ..vocabulary import spelled

_OPS = {
    **spelled("linalg.", "map=generic,map reduce"),
    **spelled("iree_linalg_ext.", "sort scatter"),
    **spelled("scf.", "cond=if for_loop=for while_loop=while"),
}

DIALECT = Dialect(("linalg", "iree_linalg_ext", "scf"), _OPS.get)
