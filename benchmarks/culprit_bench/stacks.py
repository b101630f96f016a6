"""The model that faults are planted in: identical residual layers of eight small ops, in PyTorch or in ONNX."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from .planted import FAULTS, OUTLIER

SHAPE = (4, 16)
# Each op with its operands, counted back from itself.
_LAYER = (
    ("layer_norm", (1,)),
    ("linear", (1,)),
    ("relu", (1,)),
    ("linear", (1,)),
    ("sigmoid", (1,)),
    ("mul", (2, 1)),
    ("tanh", (1,)),
    ("add", (8, 1)),
)


class Op(NamedTuple):
    kind: str
    back: tuple[int, ...]
    weight: np.ndarray | None = None


def stack(fault: str, size: int, place: float) -> list[Op]:
    """Exactly `size` ops, with the fault's at the share `place` of the depth."""
    return list(islice(_endless(fault, int(size // len(_LAYER) * place)), size))


def _endless(fault: str, faulty: int) -> Iterator[Op]:
    random, kinds = np.random.default_rng(0), FAULTS[fault][0]
    extra = {faulty // 3: kinds[:1], faulty: kinds[1:]} if fault == "apart" else {faulty: kinds}
    for layer in count():
        if layer in extra and kinds != ("outlier",):
            # Deep in the stack the values are large. They would saturate these ops, and leave only zeros after them.
            yield from (Op(kind, (1,)) for kind in ("layer_norm", *extra[layer]))
        for index, (kind, back) in enumerate(_LAYER):
            weight = random.normal(0, 0.25, (SHAPE[1], SHAPE[1])).astype(np.float32) if kind == "linear" else None
            if weight is not None and (kinds, layer, index) == (("outlier",), faulty, 3):
                weight[0, 0] = OUTLIER
            yield Op(kind, back, weight)


def example() -> np.ndarray:
    return np.random.default_rng(1).standard_normal(SHAPE, np.float32)


def as_module(ops: list[Op]) -> tuple[Any, tuple[Any, ...]]:
    import torch

    class Stack(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            for index, op in enumerate(ops):
                if op.weight is not None:
                    self.register_buffer(f"weight{index}", torch.from_numpy(op.weight))

        def forward(self, x: Any) -> Any:
            values = [x]
            for index, op in enumerate(ops):
                operands = [values[-back] for back in op.back]
                if op.kind == "linear":
                    operands.append(getattr(self, f"weight{index}"))
                elif op.kind == "layer_norm":
                    operands.append(SHAPE[1:])
                values.append(getattr(torch.ops.aten, op.kind)(*operands))
            return values[-1]

    return Stack().eval(), (torch.from_numpy(example()),)


def as_onnx(ops: list[Op]) -> Any:
    from onnx import TensorProto, helper, numpy_helper

    names = ["x", *(f"n{index}" for index in range(len(ops)))]
    nodes, weights = [], [numpy_helper.from_array(np.ones(SHAPE[1:], np.float32), "scale")]
    for index, op in enumerate(ops, 1):
        operands = [names[index - back] for back in op.back]
        if op.weight is not None:
            weights.append(numpy_helper.from_array(op.weight.T, f"weight{index}"))
            operands.append(weights[-1].name)
        elif op.kind == "layer_norm":
            operands.append("scale")
        kind = {"linear": "MatMul", "layer_norm": "LayerNormalization"}.get(op.kind, op.kind.title())
        nodes.append(helper.make_node(kind, operands, [names[index]], names[index]))
    first, *inner, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in names)
    graph = helper.make_graph(nodes, "stack", [first], [last], weights, value_info=inner)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
