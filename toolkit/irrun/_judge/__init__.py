"""Judging numbers: how far apart two tensors are, and whether that is more than rounding."""
