"""The engine's way with an ATen node: our kernel, else torch's decomposition into ops that have one, else eager."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._formats.aten import schema
from ..._graph.model import Node, Operand, Token, map_attribute
from ..._graph.types import dtype_named
from ..evaluator import Context, How
from ..kernels import aten as _registered  # noqa: F401
from ..kernels.registry import KERNELS, Kernel, Unsupported, Updated
from ..results import conform, widen
from . import control
from .eager import Eager


class AtenEngine:
    name = "irrun's engine"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results = control.evaluate(node, operands, context)
        if results is not None:
            return results, "kernel"
        op = functional_op(node.op)
        if op is not None:
            with contextlib.suppress(Unsupported):
                return _apply(KERNELS[op], op, node, operands, context), "kernel"
        return Eager().call(node, operands, context), "delegated"


def functional_op(op: str) -> str | None:
    """The op whose kernel serves `op`: itself, or for `add_` and `add.out` the `add` with the same arguments."""
    return op if op in KERNELS else next((twin for twin in _twins(op) if twin in KERNELS), None)


@cache
def _twins(op: str) -> list[str]:
    import torch

    ours = schema.schema_of(op)
    if ours is None or not ours.is_mutable:
        return []
    namespace, name, _ = op.split(".")
    name = name.replace("__i", "__", 1) if name.endswith("__") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, namespace), name, None)

    def arguments(of: Any) -> list[tuple[str, bool]]:
        return [(str(argument.type), argument.kwarg_only) for argument in of.arguments if not argument.is_out]

    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [str(o) for o in overloads if not o._schema.is_mutable and arguments(o._schema) == arguments(ours)]


def _apply(kernel: Kernel, op: str, node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
    given = [widen(operand) for operand in operands] if kernel.widen else operands

    def leaf(item: Any) -> Any:
        if isinstance(item, Operand):
            return given[item.index]
        if isinstance(item, Token):
            return dtype_named(item.name) if item.kind == "dtype" else item.name
        return item

    args, kwargs = [], {}
    for name, kwarg_only, default in _parameters(node.op):
        value = map_attribute(node.attrs.get(name, default), leaf)
        if kwarg_only:
            kwargs[name] = value
        else:
            args.append(value)
    if kernel.random:
        kwargs["rng"] = np.random.default_rng(context.path)
    with np.errstate(all="ignore"):
        result = kernel.function(np, *args, **kwargs)
        if isinstance(result, Updated):
            for name, value in result.operands.items():
                operands[node.attrs[name].index][...] = value
            result = result.results
        results = list(result) if schema.is_packed(node) else [result][: len(node.outputs)]
        for index, operand in node.aliases:
            if operand in node.writes:
                operands[operand][...] = results[index]
                results[index] = operands[operand]
        return conform(node, results, operands)


@cache
def _parameters(op: str) -> list[tuple[str, bool, Any]]:
    """The name, kind and default of each of the schema's arguments, but for `out`."""
    return [(a.name, a.kwarg_only, _default(a)) for a in schema.schema_of(op).arguments if not a.is_out]


def _default(argument: Any) -> Any:
    """Schemas give enumerations as their C++ numbers."""
    default, kind = argument.default_value, str(argument.real_type)
    if isinstance(default, int) and "ScalarType" in kind:
        return Token("dtype", {4: "int64", 6: "float32"}[default])
    if isinstance(default, int) and "MemoryFormat" in kind:
        return Token("memory_format", ("contiguous_format", "preserve_format")[default])
    if isinstance(default, int) and "Layout" in kind:
        return Token("layout", "strided")
    return tuple(default) if isinstance(default, list) else default
