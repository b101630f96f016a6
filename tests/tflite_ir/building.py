"""TFLite models, built through LiteRT's schema, and its interpreter as the oracle."""

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")
flatbuffers = pytest.importorskip("flatbuffers")


class Builder:
    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])

    def subgraph(self, name, inputs, outputs):
        self.graph = schema.SubGraphT(name=name, inputs=inputs, outputs=outputs, tensors=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, shape, type="FLOAT32", data=None, **fields):
        if data is not None:
            fields["buffer"] = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(bytes(data), np.uint8)))
        self.graph.tensors.append(schema.TensorT(shape, getattr(schema.TensorType, type), name=name, **fields))

    def op(self, name, inputs, outputs, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), custom, 1 + (name == "BROADCAST_TO"), code)
        )
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            fields[f"builtinOptions{union}"] = options
            fields[f"builtinOptions{union}Type"] = getattr(getattr(schema, f"BuiltinOptions{union}"), kind)
        self.graph.operators.append(schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs, **fields))

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def interpreted(data, args, xnnpack=False):
    plain = (
        {} if xnnpack else {"experimental_op_resolver_type": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
    )
    interpreter = litert.Interpreter(model_content=data, **plain)
    interpreter.allocate_tensors()
    for port, given in zip(interpreter.get_input_details(), args, strict=True):
        interpreter.set_tensor(port["index"], given)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
