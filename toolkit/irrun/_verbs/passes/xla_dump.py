"""Moved to `_formats.dumps.xla`."""

from ..._formats.dumps.xla import Module, modules_in

__all__ = ["Module", "modules_in"]
