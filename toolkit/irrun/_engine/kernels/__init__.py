"""Kernels by dialect, with the maths that dialects share beside them."""
