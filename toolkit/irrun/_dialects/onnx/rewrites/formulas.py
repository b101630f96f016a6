"""Declare a function of a builder's tensors as a rewrite, and make a program of what it writes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from ...._formats.onnx.reader import from_proto
from ...._formats.onnx.schemas import NEWEST, float_defaults, split_op
from ...._formats.onnx.types import code_of
from ...._formats.onnx.walk import free_names, subgraphs
from ...._graph.constant import Constant
from ...._graph.model import Value, map_attribute
from ...._graph.program import in_place_of
from ...._graph.types import TensorType, dtype_named, finfo, iinfo
from ...rewrites import Site, rewrite
from ...torch_mlir.rewrites.from_onnx import as_torch_mlir
from .builder import Builder, Declined, Shape, Size, Tensor, require

_F = TypeVar("_F", bound=Callable[..., Any])

NARROW_FLOATS = {"float16": "float32", "bfloat16": "float32"}
NARROW_INTEGERS = {"int8": "int32", "uint8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}


class Op(Builder):
    """The op that is rewritten, and the builder of what replaces it. An operand that was left out is None."""

    def __init__(self, site: Site) -> None:
        self.site, self.node = site, site.node
        require(not self.node.regions and not self.node.refusal)
        standard = (each for each in (self.node, *site.program.entry.walk()) if each.op.startswith("onnx."))
        super().__init__(next((each.opset for each in standard if each.opset), 0) or _imported_opset(site))
        self.name = split_op(self.node.op)[1]
        self.operands = [
            self.tensor("operand", *_type_of(value), content if isinstance(content, np.ndarray) else None)
            if value.name
            else None
            for value, content in zip(self.node.inputs, site.constants, strict=True)
        ]
        self.result_types = [_type_of(value) for value in self.node.outputs]

    def declared(self, axis: int, otherwise: Size = None, result: int = 0) -> Size:
        """A size of a result, if the model itself states it. That holds whatever the operands' values are."""
        type = self.node.outputs[result].type
        assert isinstance(type, TensorType)
        if type.binding and isinstance(size := type.shape[axis], int):
            return size
        require(otherwise is not None)
        return otherwise

    def declared_shape(self, result: int = 0) -> list[int]:
        return [self.declared(axis, result=result) for axis in range(len(self.result_types[result][1]))]

    def stated(self, sizes: Sequence[Size]) -> list[Size]:
        """The sizes of the result, as plain numbers where the model states them."""
        return [self.declared(axis, size) for axis, size in enumerate(sizes)]

    def new_result(self, index: int, dtype: str) -> Tensor:
        """A name for one of the op's results in some dtype, with the sizes that the model states."""
        shape = self.result_types[index][1]
        is_stated = getattr(self.node.outputs[index].type, "binding", False)
        return self.tensor("result", dtype, shape if is_stated else (None,) * len(shape))

    def itself(self, operands: Sequence[Tensor | None], dtypes: Sequence[str] = ()) -> list[Tensor]:
        """The op on other operands. `dtypes` are those of its results, where they change."""
        dtypes = dtypes or [dtype for dtype, _ in self.result_types]
        results = [self.new_result(index, dtype) for index, dtype in enumerate(dtypes)]
        self.write(self.node, operands, results)
        return results


def on_op(title: str, *ops: str, **facts: Any) -> Callable[[_F], _F]:
    """Declare a function from an `Op` to its results as a rewrite. They are cast to the op's dtypes.

    The name of an op may lack its `onnx.`, and one string may hold several.
    """

    def declare(function: _F) -> _F:
        @wraps(function)
        def at(site: Site) -> Any:
            try:
                op = Op(site)
                return _program(op, function(op))
            except Declined:
                return NotImplemented

        names = [name if "." in name else f"onnx.{name}" for each in ops for name in each.split()]
        rewrite(title, *names, **facts)(at)
        return function

    return declare


def formula(title: str, *ops: str, widen: bool = True, **facts: Any) -> Callable[[_F], _F]:
    """Like `on_op`, for a function that takes the `Op`, then its operands, then its attributes by keyword.

    Operands of narrow dtypes arrive in wide ones, unless `widen` is false. It is not called for an attribute that it
    does not name, nor where a tensor is known to be empty.
    """

    def declare(function: _F) -> _F:
        signature = inspect.signature(function)

        def takes(name: str) -> bool:
            return name in signature.parameters or any(x.kind is x.VAR_KEYWORD for x in signature.parameters.values())

        @wraps(function)
        def called(op: Op) -> Any:
            require(all(each is None or each.value is not None or 0 not in each.shape for each in op.operands))
            require(all(0 not in shape for _, shape in op.result_types))
            operands = [widened(each) if each and widen else each for each in op.operands]
            while operands and operands[-1] is None:
                operands.pop()
            attrs = {name: each for name, each in float_defaults(op.node.op, op.node.opset) if takes(name)}
            attrs |= {name: map_attribute(value, _plain) for name, value in op.node.attrs.items()}
            try:
                given = signature.bind(op, *operands, **attrs)
            except TypeError:
                raise Declined from None
            return function(*given.args, **given.kwargs)

        on_op(title, *ops, **facts)(called)
        return function

    return declare


def widened(x: Tensor) -> Tensor:
    return x.to((NARROW_FLOATS | NARROW_INTEGERS).get(x.dtype, x.dtype))


def limits(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest finite value."""
    if dtype == "bool":
        return 0, 1
    found = (finfo if "float" in dtype else iinfo)(dtype_named(dtype))
    return found.min, found.max


def _plain(attribute: Any) -> Any:
    return attribute.array if isinstance(attribute, Constant) else attribute


def _type_of(value: Value) -> tuple[str, Shape]:
    if not isinstance(value.type, TensorType) or value.type.quantization:
        raise Declined
    return value.type.dtype, tuple(size if isinstance(size, int) else None for size in value.type.shape)


def _imported_opset(site: Site) -> int:
    """For a program with no op of the standard's own."""
    imports = getattr(getattr(site.program._format, "model", None), "opset_import", ())
    return next((each.version for each in imports if each.domain in ("", "ai.onnx")), NEWEST)


def _program(op: Op, results: Tensor | Sequence[Tensor]) -> Any:
    results = [results] if isinstance(results, Tensor) else results
    require(len(results) >= len(op.result_types))
    outputs = [result.to(dtype) for result, (dtype, _) in zip(results, op.result_types, strict=False)]
    program = from_proto(_model(op, outputs))
    require(len(program.problems) <= len(op.node.problems))
    if op.site.program.format == "onnx":
        return in_place_of(op.site.program, program)
    return as_torch_mlir(program, op.node, op.opset) or NotImplemented


def _model(op: Op, outputs: Sequence[Tensor]) -> ModelProto:
    """It holds only what the outputs need."""
    needed, nodes = {each.name for each in outputs}, []
    for node in reversed(op.nodes):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(filter(None, (*node.input, *node.output)), *map(free_names, subgraphs(node)))
    inputs = [each for each in op.operands if each]
    used = [each for name, each in op.tensors.items() if name in needed]
    literals = [numpy_helper.from_array(each.value, each.name) for each in used if each.is_literal]
    ends = {each.name for each in (*inputs, *outputs)}
    inner = [_info(each) for each in used if not each.is_literal and each.name not in ends]
    graph = helper.make_graph(nodes[::-1], "rewritten", [*map(_info, inputs)], [*map(_info, outputs)], literals)
    graph.value_info.extend(inner)
    versions = {split_op(op.node.op)[0]: op.node.opset or 1, "": op.opset}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in versions.items()])


def _info(tensor: Tensor) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, code_of(dtype_named(tensor.dtype)), tensor.shape)
