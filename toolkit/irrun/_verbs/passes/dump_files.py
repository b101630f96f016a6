"""Moved to `_formats.dumps.read`."""

from ..._formats.dumps.read import saved_dumps

__all__ = ["saved_dumps"]
