"""Run one node of linalg, tosa or IREE's dialects. A kernel gets the op's clauses as keywords."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.model import Node, Operand, map_attribute
from ..._graph.storage import NeedsHost
from ..executor import Context, How
from ..registry import KERNELS, NAMESPACE, Kernel, NoKernel, NotCovered
from ..stablehlo.executor import call
from . import kernels as _kernels  # noqa: F401  Importing them registers them.
from .ops import WINDOWED

# StableHLO computes its sizes with these, and they are written for any device.
_ANYWHERE = ("arith.", "tensor.dim", "tensor.rank", "tensor.cast", "tensor.from_elements", "util.unfoldable_constant")
_ON_ELEMENTS = ("tensor.extract", "tensor.insert")


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    if (kernel := _kernel_for(node.op)) is None:
        raise NoKernel(f"It has no kernel for {node.op}.")
    if NAMESPACE.get() is not np and not (node.op.startswith(_ANYWHERE) or node.op in _ON_ELEMENTS):
        raise NeedsHost("Its dialect runs on the host.")
    if node.op.startswith(("linalg.", "iree_linalg_ext.")) and not node.outputs:
        raise NotCovered("irrun runs it on tensors, and not on buffers.")

    def resolved(item: Any) -> Any:
        return operands[item.index] if isinstance(item, Operand) else item

    attrs = {name: map_attribute(each, resolved) for name, each in node.attrs.items()}
    return call(kernel, node, attrs.get("operands", operands), attrs, context), "kernel"


def has_kernel(op: str) -> bool:
    return _kernel_for(op) is not None


def _kernel_for(op: str) -> Kernel | None:
    return KERNELS.get("linalg.windowed" if WINDOWED.fullmatch(op) else op)
