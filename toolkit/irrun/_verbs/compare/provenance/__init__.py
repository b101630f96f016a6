"""A file against the module that it was exported from. Importing this imports torch."""

from .binding import bind, bind_each
from .verb import compare_with_module

__all__ = ["bind", "bind_each", "compare_with_module"]
