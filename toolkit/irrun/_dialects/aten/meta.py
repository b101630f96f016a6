"""PyTorch's own check of an op's shapes, which reads no value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher

from ..._formats.aten import schema
from ..._graph import storage
from ..._graph.model import Node, Operand, Token, map_attribute
from ..._guest.fx import resolve, resolve_token


def admits_shapes(node: Node, operands: Sequence[Any]) -> bool:
    """Whether the op runs on meta tensors like its operands. One that needs their values never does.

    Some CPU kernels, such as that of `lstm`, do not check their shapes, and read past the end of a tensor instead.
    """

    def leaf(item: Any) -> Any:
        if isinstance(item, Token):
            return torch.device("meta") if item.kind == "device" else resolve_token(item.kind, item.name)
        given = operands[item.index] if isinstance(item, Operand) else item
        if not isinstance(given, np.ndarray):
            return given
        dtype = resolve_token("dtype", given.dtype.name)
        return torch.empty_strided(given.shape, storage.strides(given), dtype=dtype, device="meta")

    args, kwargs = schema.call_arguments(node)
    try:
        with enable_python_dispatcher():  # As in tracing. The C++ composites can crash on shapes that do not fit.
            keywords = {key: map_attribute(each, leaf) for key, each in kwargs.items()}
            resolve(node.op)(*map_attribute(tuple(args), leaf), **keywords)
    except Exception:  # Meta kernels refuse with all kinds.
        return False
    return True
