"""The evaluator, and the kernels that it runs."""
