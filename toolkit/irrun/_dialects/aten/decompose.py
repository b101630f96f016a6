"""Turn one call of an ATen op into a small program of simpler ops, by tracing torch's decomposition of it.

The trace runs on tensors without data, so torch supplies the formula and computes no value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table

from ..._formats.aten import helper, schema
from ..._formats.aten.format import AtenFormat
from ..._formats.aten.reader import Reader
from ..._graph import storage
from ..._graph.model import Function, Node, Operand, Origin, Token, map_attribute
from ..._graph.program import Program
from ..._graph.storage import Tensor
from ..._graph.types import TensorType, dtype_named, is_narrow
from ..._guest.fx import resolve, resolve_token
from .recorder import record

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# These read the storage around their operand, or take a default tolerance from its dtype.
_NEED_TRUE_OPERANDS = ("as_strided", "rms_norm", "pinv", "lstsq")


@dataclass(frozen=True)
class _Tensor:
    """All that a decomposition can ask of a tensor."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    capacity: int

    @classmethod
    def of(cls, array: np.ndarray) -> _Tensor:
        capacity = storage.root(array).nbytes // array.itemsize
        return cls(array.dtype.name, array.shape, storage.strides(array), storage.offset(array), capacity)

    def meta(self) -> torch.Tensor:
        memory = torch.empty(self.capacity, dtype=getattr(torch, self.dtype), device="meta")
        if 0 in self.shape:
            return memory.new_empty(self.shape)
        return memory.as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True)
class _Call:
    """A call's signature. Arguments are compared as text, since 1, 1.0 and True are equal and promote differently."""

    op: str
    tensors: tuple[_Tensor, ...]
    text: str
    args: tuple[Any, ...] = field(compare=False)
    kwargs: dict[str, Any] = field(compare=False)


def computes_wide(node: Node) -> bool:
    """Whether to decompose on float32 copies of narrow operands, so that the op as a whole rounds once."""
    types = [value.type for value in node.outputs if isinstance(value.type, TensorType)]
    return (
        any(is_narrow(dtype_named(each.dtype)) for each in types)
        and all(operand in node.writes for _, operand in node.aliases)  # A view of a copy is no view.
        and node.unstable is None  # Rounding would take a uniform number up to its excluded bound.
        and not any(word in node.op for word in _NEED_TRUE_OPERANDS)
    )


def programs(node: Node, operands: Sequence[Any]) -> Iterator[Program]:
    """Each way to compute the node. A program's inputs are the arrays among `operands`; numbers are built in."""
    if schema.schema_of(node.op) is None:
        return
    positions = [index for index, operand in enumerate(operands) if isinstance(operand, Tensor)]
    tensors = tuple(_Tensor.of(operands[index]) for index in positions)

    def leaf(item: Any) -> Any:
        if not isinstance(item, Operand):
            return item
        return Operand(positions.index(item.index)) if item.index in positions else operands[item.index]

    parameters = schema.parameters(node.op)
    args = tuple(map_attribute(node.attrs.get(p.name, p.default), leaf) for p in parameters if not p.kwarg_only)
    for op in (*schema.functional_twins(node.op), node.op):
        names = [p.name for p in parameters if p.kwarg_only] + schema.out_names(op)
        kwargs = {name: map_attribute(node.attrs[name], leaf) for name in names if name in node.attrs}
        for index in range(len(_formulas(op))):
            program = _trace(index, _Call(op, tensors, repr((args, kwargs)), args, kwargs))
            if program is not None:
                yield program


def has_decomposition(op: str) -> bool:
    return bool(_formulas(op))


def _formulas(op: str) -> list[Callable[..., Any]]:
    """The composite definition comes first, as it is the one that eager runs."""
    target = resolve(op)
    is_composite = _COMPOSITE in target.py_kernels or (
        torch._C._dispatch_has_kernel(target.name()) and target.has_kernel_for_dispatch_key(_COMPOSITE)
    )
    return list(filter(None, (target.decompose if is_composite else None, decomposition_table.get(target))))


def torch_argument(tensors: Sequence[torch.Tensor], item: Any) -> Any:
    """An attribute as torch takes it, with `tensors` for the operands."""
    if isinstance(item, tuple):
        return [torch_argument(tensors, each) for each in item]
    if isinstance(item, Token):
        return resolve_token(item.kind, item.name)
    return tensors[item.index] if isinstance(item, Operand) else item


@lru_cache(maxsize=2048)
def _trace(index: int, call: _Call) -> Program | None:
    """The program of one of the op's formulas. Only this process has the user's own ops."""
    return helper.call(_traced, index, call) if call.op.startswith(("aten.", "prims.")) else _traced(index, call)


def _traced(index: int, call: _Call) -> Program | None:
    formula = _formulas(call.op)[index]

    def function(*tensors: torch.Tensor) -> Any:
        argument = partial(torch_argument, tensors)
        result = formula(*map(argument, call.args), **{name: argument(arg) for name, arg in call.kwargs.items()})
        if result is NotImplemented:
            raise NotImplementedError
        return list(result) if isinstance(result, tuple | list) else [result]

    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch._C.DisableTorchFunction():
            return _read(record(function, map(_Tensor.meta, call.tensors)), call.op)
    except Exception:  # Formulas that branch on values, or do not cover these arguments, fail in many ways.
        return None


def _read(graph: torch.fx.Graph, name: str) -> Program:
    module: Any = SimpleNamespace(graph=graph)  # While the user exports, every real module is patched.
    reader = Reader(module)
    inputs = tuple(map(reader.value, module.graph.find_nodes(op="placeholder")))
    nodes: list[Node] = []
    results = reader.body(module, inputs, nodes, Origin())
    # Backward ops give None for a gradient that is not wanted, and it must keep its place.
    outputs = reader.results([reader.constant("absent", None) if each is None else each for each in results])
    return Program(Function(name, inputs, tuple(nodes), outputs), reader.constants, AtenFormat())
