"""ONNX's textual syntax. The onnx package prints it, once the model holds only what the syntax can spell."""

from __future__ import annotations

import re
import uuid

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

from ..._support.errors import IrrunError
from . import native
from .tensors import Tensors
from .types import dtype_of
from .walk import graphs_in, nodes_in, tensors_in

_UNPRINTED = ("int2", "int4", "uint2", "uint4", "float4", "float6", "complex")


def to_text(model: ModelProto) -> str:
    """The model in ONNX's textual syntax. This changes `model`."""
    _densify(model)
    for graph in graphs_in(model):
        graph.name = graph.name or "main"
    for node in nodes_in(model):
        for attribute in node.attribute:
            for tensor in (attribute.t,) if attribute.HasField("t") else attribute.tensors:
                if tensor.data_location != TensorProto.EXTERNAL:
                    tensor.ClearField("name")  # The parser takes no quoted name here.
    mark = f"{uuid.uuid4().hex}/"
    for tensor in tensors_in(model):
        if dtype_of(tensor.data_type).name.startswith(_UNPRINTED):
            _disguise(tensor, mark)
    if model.ByteSize() >= 1 << 31:
        raise IrrunError("The model is too large for text. Save it as .onnx.")
    try:
        text = native.call("print", model.SerializeToString())
    except native.Failure as error:
        raise IrrunError(f"Cannot print the model: {error}") from error
    disguised = re.compile(rf'\b(?:int32|float|double)(\[[\d,]*\])? "{mark}(\w+)/(")?')
    return disguised.sub(lambda match: f"{match[2]}{match[1] or ''} " + ("" if match[3] else '"'), text)


def _disguise(tensor: TensorProto, mark: str) -> None:
    """The printer gives `...` for types that the parser reads. It is shown their storage, with the type in the name."""
    name = f"{mark}{TensorProto.DataType.Name(tensor.data_type).lower()}/{tensor.name}"
    if tensor.HasField("raw_data"):
        array = Tensors(None).dense(tensor).array
        tensor.CopyFrom(helper.make_tensor(name, tensor.data_type, array.shape, np.ravel(array)))
    tensor.name, tensor.data_type = name, helper.tensor_dtype_to_storage_tensor_dtype(tensor.data_type)


def _densify(model: ModelProto) -> None:
    """The syntax has no sparse tensors."""
    for graph in graphs_in(model):
        for sparse in graph.sparse_initializer:
            graph.initializer.append(numpy_helper.from_array(Tensors(None).sparse(sparse).array, sparse.values.name))
        del graph.sparse_initializer[:]
    for node in nodes_in(model):
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.type == AttributeProto.SPARSE_TENSOR:
                dense = numpy_helper.from_array(Tensors(None).sparse(attribute.sparse_tensor).array)
                attribute.CopyFrom(helper.make_attribute("value", dense))
