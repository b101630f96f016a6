"""Kernels that are not irrun's own: `table` holds them, and `call` runs one on a node of any dialect."""
