from ..onnx.hollow import FLOAT_TAG as FLOAT_TAG
