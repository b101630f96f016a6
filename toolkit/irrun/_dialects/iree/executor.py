"""These ops are read and run as linalg's are, with kernels of their own."""

from ..linalg.executor import execute, has_kernel
from . import kernels as _kernels  # noqa: F401  Importing them registers them.

__all__ = ["execute", "has_kernel"]
