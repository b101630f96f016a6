"""Importing this package registers every kernel. A `!tosa.shape` is a vector of int64."""

from . import elementwise, layers, movement

__all__ = ["elementwise", "layers", "movement"]
