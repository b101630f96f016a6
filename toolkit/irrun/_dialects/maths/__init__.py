"""The maths that the dialects' kernels share."""
