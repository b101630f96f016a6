"""Rewrites of StableHLO's ops, with CHLO's and MHLO's. Importing this package declares those of every module in it.

Each is an `equivalence`: a formula over `Tensor`s, which a `Language` writes as StableHLO or as HLO.
"""

import importlib
import pkgutil

from .equivalence import declare_all
from .mlir import MLIR

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

declare_all(MLIR)
