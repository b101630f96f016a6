"""Importing this package registers every kernel. A scalar is a tensor of rank 0, and `index` is int64."""

from . import affine, arith, control, generic, maths, named, packing, tensor

__all__ = ["affine", "arith", "control", "generic", "maths", "named", "packing", "tensor"]
