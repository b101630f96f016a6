"""What each quantized op computes on real numbers, and where it keeps its scales and zero points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph.model import ABSENT, Node, Operand, Value
from .._graph.ops import info
from .._graph.types import Quantization, TensorType, finfo, iinfo, is_integer

# The position of an operand, the name of an attribute, the numbers themselves where a type holds them, or nowhere.
Place = int | str | tuple[float, ...] | None


@dataclass(frozen=True)
class Coded:
    """One of the float op's operands, or its result. It has no `scale` if it is a float, or is scaled by other ops."""

    index: int
    scale: Place = None
    zero_point: Place = None


@dataclass(frozen=True)
class Form:
    """`name` is the canonical op that it stands for, and `operands` are that op's, without a bias.

    `result` is None unless that is quantized. `integer_bias` is the operand that holds a bias in units of the
    product of the operands' scales.
    """

    name: str
    operands: tuple[Coded, ...]
    result: Coded | None = None
    integer_bias: int | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    """The numbers `(stored - zero_point) * scale`, for stored ones from `least` to `most`."""

    scale: np.ndarray
    zero_point: np.ndarray
    least: float
    most: float

    @property
    def step(self) -> float:
        """The widest, if there are several scales. So are `low` and `high`."""
        return float(self.scale.max())

    @property
    def low(self) -> float:
        return float(((self.least - self.zero_point) * self.scale).min())

    @property
    def high(self) -> float:
        return float(((self.most - self.zero_point) * self.scale).max())


def _scaled(index: int) -> Coded:
    """An operand that is followed by its scale and its zero point."""
    return Coded(index, index + 1, index + 2)


def _result(scale: int) -> Coded:
    return Coded(0, scale, scale + 1)


def _unary(name: str) -> Form:
    return Form(name, (_scaled(0),), _result(3))


def _binary(name: str, integer_bias: int | None = None) -> Form:
    return Form(name, (_scaled(0), _scaled(3)), _result(6), integer_bias)


_FLOAT, _PACKED = Coded(0), Coded(1)
_UNSCALED = Coded(0, None, 2), Coded(1, None, 3)
_FORMS = {
    "QuantizeLinear": Form("quantize", (_FLOAT,), _result(1)),
    "DynamicQuantizeLinear": Form("quantize", (_FLOAT,), Coded(0)),
    "DequantizeLinear": Form("dequantize", (_scaled(0),)),
    "QLinearConv": _binary("conv", integer_bias=8),
    "QLinearMatMul": _binary("matmul"),
    "QGemm": Form("linear", (_scaled(0), _scaled(3)), _result(7), integer_bias=6),
    "QLinearAdd": _binary("add"),
    "QLinearMul": _binary("mul"),
    "QLinearSigmoid": _unary("sigmoid"),
    "QLinearLeakyRelu": _unary("leaky_relu"),
    "QLinearSoftmax": _unary("softmax"),
    "QLinearAveragePool": _unary("avg_pool"),
    "QLinearGlobalAveragePool": _unary("adaptive_avg_pool"),
    "QLinearReduceMean": _unary("mean"),
    "QLinearWhere": Form("where", (Coded(0), _scaled(1), _scaled(4)), _result(7)),
    "ConvInteger": Form("conv", _UNSCALED),
    "MatMulInteger": Form("matmul", _UNSCALED),
    "MatMulIntegerToFloat": Form("matmul", (Coded(0, 2, 4), Coded(1, 3, 5))),
    "DynamicQuantizeMatMul": Form("matmul", (_FLOAT, _scaled(1))),
    "MatMulNBits": Form("matmul", (_FLOAT, _PACKED)),
    "MatMulBnb4": Form("matmul", (_FLOAT, _PACKED)),
    "GatherBlockQuantized": Form("gather", (Coded(0, 2, 3), Coded(1))),
    "QAttention": Form("attention", (Coded(0, 3, 6), Coded(1, 4, 7))),
    "QEmbedLayerNormalization": Form("layer_norm", (Coded(0), Coded(1), Coded(2, 8, 13))),
    "DynamicQuantizeLSTM": Form("rnn", (_FLOAT, Coded(1, 8, 9), Coded(2, 10, 11))),
}


def form_of(node: Node) -> Form | None:
    """The form of an op that reads or makes quantized tensors. Any other has none."""
    namespace, _, name = node.op.rpartition(".")
    if namespace in ("onnx", "com.microsoft"):
        if name == "QLinearConcat":
            return Form("cat", tuple(map(_scaled, range(2, len(node.inputs), 3))), _result(0))
        return _FORMS.get(name)
    if namespace == "tflite":
        return _form_by_types(node)
    if not node.op.startswith("quantized_decomposed.") or "fake" in node.op:
        return None
    coded = Coded(0, "scale", "zero_point") if "scale" in node.attrs else Coded(0, "scales", "zero_points")
    if info(node).name == "quantize":
        return Form("quantize", (_FLOAT,), coded)
    return Form("dequantize", (coded,)) if info(node).name == "dequantize" else None


def quantization_of(value: Value) -> Quantization | None:
    return value.type.quantization if isinstance(value.type, TensorType) else None


def rounds_operand(node: Node) -> bool:
    """Whether it is a product of floats and integer weights, for which the runtime quantizes those floats."""
    if not node.op.startswith("tflite.") or info(node).family != "product":
        return False
    return [bool(quantization_of(value)) for value in node.inputs[:2]] == [False, True]


def _form_by_types(node: Node) -> Form | None:
    def coded(index: int, value: Value) -> Coded:
        how = quantization_of(value)
        return Coded(index, how.scales, how.zero_points) if how else Coded(index)

    if node.regions or not node.outputs or not any(map(quantization_of, (*node.inputs, *node.outputs))):
        return None
    result = coded(0, node.outputs[0]) if quantization_of(node.outputs[0]) else None
    operands = (coded(index, value) for index, value in enumerate(node.inputs) if value is not ABSENT)
    return Form(info(node).name, tuple(operands), result)


def argument(node: Node, place: Place, operands: Sequence[Any]) -> Any:
    """What the node is given in that place, if anything."""
    if isinstance(place, tuple):
        return place
    if isinstance(place, int):
        return operands[place] if place < len(operands) else None
    given = node.attrs.get(place or "")
    return operands[given.index] if isinstance(given, Operand) else given


def grid_of(node: Node, coded: Coded, operands: Sequence[Any], dtype: np.dtype) -> Grid | None:
    """The grid of an operand or result that is stored as `dtype`, or None if `operands` do not give its scale."""
    scale, zero_point = (argument(node, place, operands) for place in (coded.scale, coded.zero_point))
    if scale is None:
        return None
    limits = iinfo(dtype) if is_integer(dtype) else finfo(dtype)
    least, most = argument(node, "quant_min", operands), argument(node, "quant_max", operands)
    return Grid(
        np.asarray(scale).astype(np.float64),
        np.asarray(0 if zero_point is None else zero_point).astype(np.float64),
        float(limits.min if least is None else least),
        float(limits.max if most is None else most),
    )
