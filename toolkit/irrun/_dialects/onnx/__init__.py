"""Runs ONNX nodes, whether they were read from a model or from torch-mlir."""
