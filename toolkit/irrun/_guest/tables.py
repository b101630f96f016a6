"""In a worker: keep the tables that torch's exporters would work out anew for every program.

Only what depends on nothing but a function's arguments is remembered. A reproducer runs without any of this.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any


def fill() -> None:
    """Work them out in a launcher, for all its forks, as far as it has imported the exporters."""
    remember()
    if registration := sys.modules.get("torch.onnx._internal.exporter._registration"):
        registration.ONNXRegistry.from_torchlib()


def remember() -> None:
    """Call it before each program. A release that lacks one of these names is only slower."""
    with contextlib.suppress(KeyError, AttributeError):  # The ONNX exporter parses the source of each translation.
        traced = sys.modules["onnxscript"].TracedOnnxFunction
        traced.function_ir = property(_cached(traced.function_ir.fget))
    with contextlib.suppress(KeyError, AttributeError):
        schemas: Any = sys.modules["torch.onnx._internal.exporter._schemas"]
        schemas.op_signature_from_function = _cached(schemas.op_signature_from_function)
    with contextlib.suppress(KeyError, AttributeError):
        # Decomposing lists the dispatcher's ops again for each namespace. A program may bring ops of its own.
        utils: Any = sys.modules["torch._export.utils"]
        utils._materialize_cpp_cia_ops = _cached(utils._materialize_cpp_cia_ops)
        utils._materialize_cpp_cia_ops.cache_clear()


def _cached(function: Any) -> Any:
    return function if hasattr(function, "cache_clear") else functools.cache(function)
