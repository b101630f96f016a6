"""Rewrites in torch-mlir's programs. The ONNX ops that it imports have ONNX's, which `from_onnx` writes as text."""
