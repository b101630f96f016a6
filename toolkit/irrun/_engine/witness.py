"""The engine as the reference for an IR program: in float64, or going on past the ops that it cannot run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._dialects.registry import NotCovered, OutOfBounds
from .._graph.memory import zeros
from .._graph.model import Node
from .._graph.ops import info
from .._graph.storage import Tensor
from .._graph.types import TensorType, TupleType, Type, UnrankedType, dtype_named, is_inexact
from .._support.errors import IrrunError, summarize
from .evaluator import Context, Executor, How


@dataclass
class Lenient:
    """Where an op of the entry function fails, zeros of its declared types stand in, and `failed` says why.

    Those of them that are `unsupported` failed for want of a kernel, and say nothing against the program. Those
    that went `outside` a tensor do.
    """

    engine: Executor
    failed: dict[Node, str] = field(default_factory=dict)
    unsupported: set[Node] = field(default_factory=set)
    name: str = "irrun's engine"
    outside: set[Node] = field(default_factory=set)

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        try:
            return self.engine(node, operands, context)
        except Exception as error:
            if len(context.path) > 1:
                raise
            self.failed[node] = str(error) if isinstance(error, IrrunError) else summarize(error)
            if _comes_of(error, NotCovered):
                self.unsupported.add(node)
            elif _comes_of(error, OutOfBounds):
                self.outside.add(node)
            return [zeros(value.type) for value in node.outputs], "delegated"


@dataclass
class Incomplete(Lenient):
    """A framework as the reference, where it `lacks` the values of some ops: their results are stand-ins."""

    lacks: Callable[[Node], bool] = lambda node: False
    reason: str = ""

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if self.lacks(node):
            self.failed[node] = self.reason
            self.unsupported.add(node)
        if not self.failed:
            return self.engine(node, operands, context)
        return super().__call__(node, operands, context)  # A later op may not take the stand-ins.


@dataclass
class Precise:
    """Computes in float64 whatever the declared types. An op that cannot runs as declared."""

    engine: Executor
    name: str = "irrun's engine, in float64"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.role != "constant" and not info(node).tied_to_type:
            with contextlib.suppress(Exception):
                return self.engine(_in_float64(node), operands, context)
        declared = [as_declared_type(operand, value.type) for value, operand in zip(node.inputs, operands, strict=True)]
        results, how = self.engine(node, declared, context)
        return [to_float64(result) for result in results], how


def _comes_of(error: BaseException | None, kind: type[Exception]) -> bool:
    """Also for an op inside a region."""
    return error is not None and (isinstance(error, kind) or _comes_of(error.__cause__, kind))


def to_float64(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(to_float64, value))
    if isinstance(value, Tensor) and is_inexact(value.dtype):
        return value.astype(np.complex128 if value.dtype.kind == "c" else np.float64, copy=False)
    return value


def _in_float64(node: Node) -> Node:
    inputs, outputs = (tuple(replace(v, type=_wide(v.type)) for v in each) for each in (node.inputs, node.outputs))
    regions = tuple(replace(region, nodes=tuple(map(_in_float64, region.nodes))) for region in node.regions)
    return replace(node, inputs=inputs, outputs=outputs, regions=regions) if node.role != "constant" else node


def _wide(type: Type) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(map(_wide, type.items)))
    if isinstance(type, TensorType | UnrankedType) and type.dtype and is_inexact(dtype_named(type.dtype)):
        return replace(type, dtype="complex128" if type.dtype.startswith("complex") else "float64")
    return type


def as_declared_type(value: Any, type: Type) -> Any:
    is_typed = isinstance(value, Tensor) and isinstance(type, TensorType | UnrankedType) and type.dtype
    return value.astype(dtype_named(type.dtype), copy=False) if is_typed else value  # type: ignore[union-attr]
