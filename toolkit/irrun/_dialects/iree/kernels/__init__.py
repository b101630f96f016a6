"""Importing this package registers every kernel. Those that are `tensor`'s under another name are among linalg's."""

from . import attention, flow, indexing, ordering, transforms

__all__ = ["attention", "flow", "indexing", "ordering", "transforms"]
