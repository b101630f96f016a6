"""Run one TFLite op. A quantized one is computed on the real numbers that its integers stand for, and rounded once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.model import Node
from ..._graph.storage import NeedsHost
from ..executor import Context, How
from ..quantization import quantization_of
from ..registry import KERNELS, NAMESPACE, NoKernel, NotCovered
from ..stablehlo.executor import call
from ..stablehlo.quantized import dequantize, quantize
from . import kernels as _kernels  # noqa: F401  Importing them registers them.
from .ops import keeps_integers


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    if (kernel := KERNELS.get(node.op)) is None:
        raise NoKernel(f"It has no kernel for {node.op}.")
    if NAMESPACE.get() is not np:
        raise NeedsHost("Its dialect runs on the host.")
    if keeps_integers(node):
        return call(kernel, node, operands, node.attrs, context), "kernel"
    reals = [dequantize(each, value.type) for each, value in zip(operands, node.inputs, strict=True)]
    if len(reals) > 2 and _is_unscaled_bias(node, operands[-1]):
        raise NotCovered("Its integer bias has no scale.")
    results = call(kernel, node, reals, node.attrs, context)
    if (activation := node.attrs.get("fused_activation_function", "NONE")) != "NONE":
        if (fused := KERNELS.get(f"tflite.{activation}")) is None:
            raise NotCovered(f"irrun does not know its fused activation {activation}.")
        results[0] = fused.function(np, results[0])
    return [quantize(each, value.type) for each, value in zip(results, node.outputs, strict=False)], "kernel"


def has_kernel(op: str) -> bool:
    return op in KERNELS


def _is_unscaled_bias(node: Node, last: Any) -> bool:
    is_layer = "CONV" in node.op or node.op == "tflite.FULLY_CONNECTED"
    return is_layer and last is not None and last.dtype.kind == "i" and not quantization_of(node.inputs[-1])
