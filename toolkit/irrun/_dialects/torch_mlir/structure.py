"""The torch dialect's own ops: constants, casts, copies, control flow and assertions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.model import Node, Token
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError
from ..._support.limits import MAX_ITERATIONS
from ..executor import Context
from .enums import token

Rule = Callable[[Node, Sequence[Any], Context], Sequence[Any]]
OPS: dict[str, Rule] = {}


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        OPS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _declared_dtype(node: Node) -> np.dtype | None:
    name = getattr(node.outputs[0].type, "dtype", None)
    return dtype_named(name) if name else None


@_rule(*(f"torch.constant.{kind}" for kind in ("int", "float", "bool", "number", "str", "device")))
def _constant(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [node.attrs["value"]]


@_rule("torch.constant.none")
def _none(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [None]


@_rule("torch.vtensor.literal")
def _literal(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [node.attrs["value"].array]


@_rule("torch.tensor.literal")
def _mutable_literal(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return _copy(node, _literal(node, operands, context), context)


@_rule("torch.prim.NumToTensor.Scalar")
def _number_to_tensor(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    """TorchScript gives 64 bits, but the importers and passes use this op to make one element of any type."""
    (number,) = map(np.asarray, operands)
    dtype = _declared_dtype(node)
    rank = len(getattr(node.outputs[0].type, "shape", ()))
    return [(number if dtype is None else number.astype(dtype)).reshape((1,) * rank)]


@_rule("torch.aten.tensor", "torch.aten.tensor.int", "torch.aten.tensor.float", "torch.aten.tensor.bool")
def _tensor(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    array, number = np.array(operands[0]), operands[1]
    if number is not None:
        array = array.astype(dtype_named(token("dtype", number).name))
    elif array.dtype == np.float64:
        array = array.astype(np.float32)
    is_scalar = node.outputs[0].type == TensorType(array.dtype.name, ())  # How ONNX's OptionalHasElement is lowered.
    return [array.reshape(()) if is_scalar and array.size == 1 else array]


@_rule("torch.derefine", "torch.tensor_static_info_cast", "torch.prim.unchecked_cast")
def _cast(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return operands


@_rule("torch.prim.ListUnpack", "torch.prim.TupleUnpack")
def _unpack(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return list(operands[0])


@_rule("torch.copy.to_tensor", "torch.copy.to_vtensor")
def _copy(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [operands[0].copy()]


@_rule("torch.overwrite.tensor.contents")
def _overwrite(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    value, target = operands
    if not node.writes or (value.shape, value.dtype) != (target.shape, target.dtype):
        raise IrrunError("It overwrites only a !torch.tensor, and only with a value of the same shape and dtype.")
    target[...] = value
    return []


@_rule("torch.prim.If")
def _if(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return context.regions[0 if operands[0] else 1]()


@_rule("torch.prim.Loop")
def _loop(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    trips, proceed, *carried = operands
    index = 0
    while proceed and index < trips:
        if index == MAX_ITERATIONS:
            raise IrrunError(f"The loop did not end within irrun's limit of {MAX_ITERATIONS:,} iterations.")
        proceed, *carried = context.regions[0](index, *carried)
        index += 1
    return carried


@_rule("torch.shape.calculate", "torch.dtype.calculate")
def _calculate(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    """The second region only tells the compiler about the results of the first."""
    return context.regions[0]()


@_rule("torch.runtime.assert")
def _assert(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    if not operands[0]:
        raise IrrunError(f"The program's assertion failed: {node.attrs.get('message', '')}")
    return []


@_rule("torch.symbolic_int")
def _symbol(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    """A name for `bind_symbolic_shape`. It is no number, so an op that computes with it fails."""
    return [Token("symbol", node.attrs["symbol_name"])]


@_rule("torch.bind_symbolic_shape")
def _bind(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    """The reader has put what it says of the inputs into their types."""
    return []


@_rule("torch_c.to_builtin_tensor", "torch_c.from_builtin_tensor")
def _convert_tensor(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    """Builtin integers are signless, and are read as signed: `tensor<4xi8>` may hold the bits of a `ui8` tensor."""
    (array,), dtype = operands, _declared_dtype(node)
    return [
        array.view(dtype) if dtype is not None and dtype.name.lstrip("u") == array.dtype.name.lstrip("u") else array
    ]


@_rule("torch_c.to_i1", "torch_c.to_i64", "torch_c.to_f64")
def _to_builtin(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [np.asarray(operands[0], _declared_dtype(node))]


@_rule("torch_c.from_i1", "torch_c.from_i64", "torch_c.from_f64")
def _from_builtin(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    return [operands[0].item()]
