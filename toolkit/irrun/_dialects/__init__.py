"""A folder for each dialect. Importing this package declares the `DIALECT` of each, for every layer to ask.

A folder's `ops.py` says what its ops are, and must stay quick to import. Its `executor.py` and kernels are imported
when the first of its ops runs: `dispatch` sends each node there, or to a kernel that was `registered`.
"""

import importlib
import pkgutil

from .._graph.ops import declare

for _folder in pkgutil.iter_modules(__path__):
    if _folder.ispkg and _folder.name not in ("maths", "registered"):
        declare(importlib.import_module(f"{__name__}.{_folder.name}").DIALECT)
