"""Run one StableHLO node: find its kernel, and hand that what its signature asks for."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Node
from ..._graph.ops import call_target
from ..._graph.types import TensorType, TupleType
from ..._support.errors import IrrunError
from ..executor import Context, How
from ..registry import KERNELS, NAMESPACE, Kernel, NoKernel, Unsupported
from ..results import widen
from . import kernels as _kernels  # noqa: F401  Importing them registers them.
from . import quantized
from .bodies import Body

_RESERVED: dict[str, Callable[[Node, Context], Any]] = {
    "result_type": lambda node, _: node.outputs[0].type,
    "result_types": lambda node, _: tuple(value.type for value in node.outputs),
    "operand_types": lambda node, _: tuple(value.type for value in node.inputs),
    "regions": lambda node, context: tuple(Body(each, i, context) for i, each in enumerate(node.regions)),
    "config": lambda node, _: config_of(node),
    "node": lambda node, _: node,
    "context": lambda _, context: context,
    "checks": lambda _, context: context.checks,
    "probes": lambda _, context: context.probes,
    # The path tells one turn of a loop from the next.
    "rng": lambda node, context: np.random.default_rng([zlib.crc32(node.name.encode()), *context.path[1:]]),
}


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    for value in node.inputs + node.outputs:
        if isinstance(value.type, TensorType) and value.type.quantization:
            return quantized.execute(node, operands, partial(_apply, context=context)), "kernel"
    return _apply(node, operands, context), "kernel"


def has_kernel(name: str) -> bool:
    """For an op, or a custom call's target."""
    return _in_stablehlo(name) in KERNELS or f"custom_call.{name}" in KERNELS


def _apply(node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
    kernel = _kernel_for(node)
    if shapes := node.attrs.get("indices_of_shape_operands"):  # They only restate the shapes of the results.
        operands = [operand for position, operand in enumerate(operands) if position not in shapes]
    return call(kernel, node, operands, node.attrs, context)


def call(kernel: Kernel, node: Node, operands: Sequence[Any], attrs: Mapping[str, Any], context: Context) -> list[Any]:
    """The kernel's results, one for each of the node's. It gets those of the `attrs` that it has keywords for."""
    keywords = {}
    for name, required in _keywords(kernel.function):
        if name in _RESERVED:
            keywords[name] = _RESERVED[name](node, context)
        elif name in attrs:
            attribute = attrs[name]
            keywords[name] = attribute.array if isinstance(attribute, Constant) else attribute
        elif required:
            raise IrrunError(f"It lacks the attribute {name}.")
    try:
        results = kernel.function(NAMESPACE.get(), *(map(widen, operands) if kernel.widen else operands), **keywords)
    except Unsupported as error:
        raise IrrunError(str(error) or "Its kernel does not cover these arguments.") from error
    if node.op.endswith(".custom_call") and [type(value.type) for value in node.outputs] == [TupleType]:
        return [tuple(results) if isinstance(results, list) else (results,)]  # As older exporters declare its results.
    if isinstance(results, list) or (isinstance(results, tuple) and len(node.outputs) != 1):
        return list(results)
    return [] if results is None and not node.outputs else [results]


def config_of(node: Node) -> dict[str, Any]:
    """A custom call's options, under whichever name its exporter put them."""
    found = (node.attrs.get(name) for name in ("backend_config", "mhlo.backend_config", "mhlo.attributes"))
    return {name: value for options in found if isinstance(options, dict) for name, value in options.items()}


def _in_stablehlo(op: str) -> str:
    return f"stablehlo.{op.removeprefix('mhlo.')}" if op.startswith("mhlo.") else op


def _kernel_for(node: Node) -> Kernel:
    op = _in_stablehlo(node.op)
    if op == "stablehlo.custom_call":
        target = call_target(node)
        if f"custom_call.{target}" not in KERNELS:
            raise NoKernel(f"It has no kernel for the custom call {target!r}, whose code is outside the program.")
        return KERNELS[f"custom_call.{target}"]
    if op not in KERNELS:
        raise NoKernel(f"It has no kernel for {node.op}.")
    return KERNELS[op]


@cache
def _keywords(function: Callable[..., Any]) -> list[tuple[str, bool]]:
    """The keyword-only parameters, each with whether it is required."""
    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.default is each.empty) for each in parameters if each.kind is each.KEYWORD_ONLY]
