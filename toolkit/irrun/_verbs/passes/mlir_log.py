"""Moved to `_formats.dumps.mlir`."""

from functools import partial

from ..._engine.dialects import has_kernels
from ..._formats.dumps import mlir
from ..._formats.dumps.mlir import Entry, entries_of, unfinished

__all__ = ["Entry", "entries_of", "snapshots_of", "unfinished"]
snapshots_of = partial(mlir.snapshots_of, runs=has_kernels)
