"""What a model does only for ONNX: its code under `is_in_onnx_export()`, and the ops of `torch.onnx.ops.symbolic`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from ..._graph.model import Node

NO_VALUES = "torch.onnx.ops.symbolic stands for an ONNX op, and in PyTorch gives only zeros."


def is_symbolic(node: Node) -> bool:
    """Whether the node, or one in its regions, only marks the place of an ONNX op."""
    inner = (each for region in node.regions for each in region.walk())
    return any(each.op.startswith("onnx_symbolic.") for each in (node, *inner))


@contextlib.contextmanager
def noting_symbolic() -> Iterator[list[str]]:
    """Gives a list, which gains the ONNX op's name for each symbolic op that is called in the block."""
    from torch.onnx.ops import _symbolic_impl

    called: list[str] = []

    def noting(name: str) -> contextlib.AbstractContextManager[Any]:
        def call(inputs: Any, op_type: str, *args: Any, **kwargs: Any) -> Any:
            called.append(op_type)
            return original(inputs, op_type, *args, **kwargs)

        original = getattr(_symbolic_impl, name)
        return mock.patch.object(_symbolic_impl, name, call)

    with noting("_symbolic"), noting("_symbolic_multi_out"):
        yield called


def in_onnx_export() -> contextlib.AbstractContextManager[Any]:
    """In this block `torch.onnx.is_in_onnx_export()` is true, so a model takes the path that the exporter sees."""
    from torch.onnx._internal.exporter import _flags

    return mock.patch.object(_flags, "_is_onnx_exporting", True)
