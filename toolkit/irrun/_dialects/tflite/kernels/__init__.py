"""Importing this package registers every kernel.

A kernel gets real numbers where a tensor is quantized, and the op's options as keywords. The executor applies a fused
activation.
"""

from . import control, elementwise, layers, movement

__all__ = ["control", "elementwise", "layers", "movement"]
