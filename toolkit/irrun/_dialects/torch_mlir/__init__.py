"""torch-mlir's `torch` and `torch_c` dialects."""
