"""Write an edit of a TFLite model. Each op keeps the options that it has in the file."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._graph.model import ABSENT, Function, Node, Region, Value, map_attribute, native
from ..._graph.program import Program
from ..._graph.types import Dim, TensorType
from ..._support.errors import IrrunError
from .schema import OMITTED, PACKED_BITS, option_name, schema

QUANTIZE, DEQUANTIZE = "tflite.QUANTIZE", "tflite.DEQUANTIZE"  # The only ops that an edit may add.
_ALIGNMENT = 16

Span = tuple[int, int, str]  # Where a constant starts and ends, and its name.


def write(program: Program, source: Any, contents: Mapping[str, bytes] = {}) -> tuple[bytes, list[Span]]:
    """The file, and where its constants are. The entry becomes the first subgraph, and there are no signatures.

    `source` is the `Model` that was read. `contents` replace the values of some constants.
    """
    import flatbuffers

    writer = _Writer(program, source, contents)
    writer.subgraph(program.entry)
    builder = flatbuffers.Builder(sum(len(each.data) for each in writer.model.buffers) + 1024)
    builder.Finish(writer.model.Pack(builder), b"TFL3")
    data = bytes(builder.Output())
    starts = [(len(data) - each.from_end, each) for each in writer.model.buffers if each.data]
    return data, sorted((start, start + len(each.data), each.name) for start, each in starts)


class _Buffer:
    """The schema's own class does not align its data, which kernels read in place."""

    def __init__(self, name: str = "", data: bytes = b"") -> None:
        self.name, self.data, self.from_end = name, data, 0

    def Pack(self, builder: Any) -> int:
        builder.Prep(_ALIGNMENT, len(self.data))
        vector = builder.CreateByteVector(self.data)
        self.from_end = vector - 4  # Its length comes first.
        schema().BufferStart(builder)
        if self.data:
            schema().BufferAddData(builder, vector)
        return int(schema().BufferEnd(builder))


class _Writer:
    def __init__(self, program: Program, source: Any, contents: Mapping[str, bytes]) -> None:
        self._program, self._source, self._contents = program, source, contents
        self.model = schema().ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[_Buffer()])
        self._subgraphs: dict[Function, int] = {}
        self._codes: dict[int, int] = {}

    def subgraph(self, function: Function) -> int:
        if function in self._subgraphs:
            return self._subgraphs[function]
        graph = schema().SubGraphT(name=function.name, tensors=[])
        self._subgraphs[function] = len(self.model.subgraphs)
        self.model.subgraphs.append(graph)
        numbers = {ABSENT.name: OMITTED}

        def define(value: Value, content: Any = None) -> int:
            numbers[value.name] = len(graph.tensors)
            graph.tensors.append(self._tensor(value, content))
            return numbers[value.name]

        def use(value: Value) -> int:
            if value.name not in numbers and value.name not in self._program.constants:
                raise IrrunError(f"A TFLite subgraph cannot read {value.name}, which is outside it.")
            return numbers[value.name] if value.name in numbers else define(value, self._program.constants[value.name])

        graph.inputs = list(map(define, function.inputs))
        graph.operators = [
            self._operator(node, list(map(use, node.inputs)), list(map(define, node.outputs)))
            for node in function.nodes
        ]
        graph.outputs = list(map(use, function.outputs))
        return self._subgraphs[function]

    def _operator(self, node: Node, inputs: list[int], outputs: list[int]) -> Any:
        if native(node) is None and node.op in (QUANTIZE, DEQUANTIZE):
            code = getattr(schema().BuiltinOperator, node.op.removeprefix("tflite."))
            self.model.operatorCodes.append(schema().OperatorCodeT(code, None, 2, code))
            return schema().OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        if native(node) is None:
            raise IrrunError(f"irrun cannot write {node.describe()}, which is not an op of the TFLite file.")
        operator = schema().OperatorT.InitFromObj(native(node))
        if (operator.intermediates is not None and len(operator.intermediates)) or operator.largeCustomOptionsSize:
            raise IrrunError(f"irrun cannot write {node.describe()}, which has data of its own in the file.")
        if operator.opcodeIndex not in self._codes:
            self._codes[operator.opcodeIndex] = len(self.model.operatorCodes)
            code = self._source.OperatorCodes(operator.opcodeIndex)
            self.model.operatorCodes.append(schema().OperatorCodeT.InitFromObj(code))
        operator.opcodeIndex, operator.inputs, operator.outputs = self._codes[operator.opcodeIndex], inputs, outputs
        operator.debugMetadataIndex = -1

        def number(item: Any) -> Any:
            return self.subgraph(node.regions[item.index]) if isinstance(item, Region) else item

        for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)) if node.regions else ():
            for field in list(vars(options)):
                given = node.attrs.get(option_name(field))
                if (numbered := map_attribute(given, number)) != given:
                    setattr(options, field, numbered)
        return operator

    def _tensor(self, value: Value, content: np.ndarray | None) -> Any:
        declared = value.type
        kind = "STRING" if getattr(declared, "dtype", "") == "object" else getattr(declared, "dtype", "").upper()
        if not isinstance(declared, TensorType) or not hasattr(schema().TensorType, kind):
            raise IrrunError(f"irrun cannot write {value.name}, which is {declared}, as a TFLite tensor.")
        shape = [each.hint or 1 if isinstance(each, Dim) else each for each in declared.shape]
        tensor = schema().TensorT(shape, getattr(schema().TensorType, kind), name=value.name, hasRank=True)
        if content is not None:
            tensor.shape, tensor.buffer = list(content.shape), len(self.model.buffers)
            self.model.buffers.append(_Buffer(value.name, self._contents.get(value.name) or encoded(content)))
        elif any(isinstance(each, Dim) for each in declared.shape):
            tensor.shapeSignature = [-1 if isinstance(each, Dim) else each for each in declared.shape]
        if how := declared.quantization:
            tensor.quantization = schema().QuantizationParametersT(
                scale=list(how.scales), zeroPoint=list(how.zero_points), quantizedDimension=how.axis or 0
            )
        return tensor


def encoded(content: np.ndarray) -> bytes:
    if content.dtype == object:
        strings = [each.encode() for each in content.flat]
        bounds = itertools.accumulate(map(len, strings), initial=4 * len(strings) + 8)
        return np.array([len(strings), *bounds], "<u4").tobytes() + b"".join(strings)
    if bits := PACKED_BITS.get(content.dtype.name):
        fields = content.astype(np.int8).reshape(-1, 1).view(np.uint8)
        return np.packbits(np.unpackbits(fields, 1, bits, "little"), bitorder="little").tobytes()
    return content.tobytes()
