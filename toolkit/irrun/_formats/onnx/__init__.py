"""ONNX models, binary and textual."""
