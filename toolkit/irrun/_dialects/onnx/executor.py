"""Run one ONNX node: by our kernel, else by the op's own definition on our kernels, else by onnx.reference."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._formats.onnx.schemas import NEWEST, float_defaults, schema_of
from ..._graph.constant import Constant
from ..._graph.model import Node, map_attribute
from ..._graph.storage import as_tensor
from ..._support.errors import IrrunError
from ..executor import Context, How
from ..registry import KERNELS, NAMESPACE, Delegate, Kernel, NoKernel, Unsupported
from ..results import widen
from . import control, fallback
from . import kernels as _kernels  # noqa: F401
from .constraints import result_dtypes

_RESERVED = ("opset", "n_outputs", "rng")


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    if node.role == "wrapper" or node.op in control.OPS:
        return control.evaluate(node, operands, context)[: len(node.outputs)], "kernel"
    dtypes = result_dtypes(node, operands)
    results, how = _compute(node, operands, context)
    return [_as_dtype(result, dtype) for result, dtype in zip(results, dtypes, strict=False)], how


def has_kernel(op: str) -> bool:
    return op in KERNELS or op in control.OPS


def _compute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    try:
        if node.op in KERNELS:
            return _apply(KERNELS[node.op], node, operands, context), "kernel"
    except Delegate:
        return fallback.delegate(node, operands), "delegated"
    except Unsupported:
        pass
    if schema_of(node.op, node.opset) is None and node.op not in KERNELS:
        raise NoKernel(f"It has no kernel for {node.op}.")
    return fallback.decompose(node, operands, context) or (fallback.delegate(node, operands), "delegated")


def _apply(kernel: Kernel, node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any]:
    names, takes_any = _parameters(kernel.function)
    keywords: dict[str, Any] = {name: each for name, each in float_defaults(node.op, node.opset) if name in names}
    for name, value in node.attrs.items():
        if name == "consumed_inputs" or name.startswith("__"):  # A hint about memory, and tools' own notes.
            continue
        is_reserved = name in _RESERVED and (node.op, name) != ("com.microsoft.QLinearSoftmax", "opset")
        if is_reserved or not (takes_any or name in names):
            schema = schema_of(node.op, node.opset)
            if schema and name not in schema.attributes:
                raise IrrunError(f"{node.op} has no attribute {name} in opset {node.opset}.")
            raise Unsupported(name)
        keywords[name] = map_attribute(value, lambda item: item.array if isinstance(item, Constant) else item)
    if "opset" in names:
        keywords.setdefault("opset", node.opset or NEWEST)
    if "n_outputs" in names:
        keywords["n_outputs"] = len(node.outputs)
    if kernel.random or "rng" in names:
        keywords["rng"] = np.random.default_rng(context.path)
    given = list(map(widen, operands) if kernel.widen else operands)
    while given and given[-1] is None and len(given) > _required(kernel.function):
        given.pop()
    result = kernel.function(NAMESPACE.get(), *given, **keywords)
    return result if isinstance(result, tuple) else (result,)


@cache
def _parameters(function: Callable[..., Any]) -> tuple[frozenset[str], bool]:
    """The names that a kernel takes, and whether it takes any other too."""
    parameters = inspect.signature(function).parameters
    return frozenset(parameters), any(each.kind == each.VAR_KEYWORD for each in parameters.values())


@cache
def _required(function: Callable[..., Any]) -> int:
    """How many operands a kernel has no default for."""
    parameters = inspect.signature(function).parameters.values()
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters) - 1


def _as_dtype(result: Any, dtype: np.dtype | None) -> Any:
    """NumPy hands out a result of rank 0 as a scalar, and a string as a plain `str`."""
    if result is None or isinstance(result, (list, dict)):
        return result
    array = as_tensor(result, dtype)
    return array.astype(object) if array.dtype.kind == "U" else array
