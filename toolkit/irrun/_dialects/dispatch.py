"""The engine for compilers' IRs: each node goes to the executor of its dialect, so dialects may be mixed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._formats.jit.callbacks import is_callback
from .._graph.memory import require_room
from .._graph.model import Node, native
from .._graph.ops import Dialect, dialect_of
from .._graph.program import Program
from .._support.errors import RunError
from .callbacks import Host
from .executor import Context, Executor, How, executor_of
from .registered import arguments, table
from .registered.call import call
from .registry import NoKernel, NotCovered
from .results import as_declared
from .torch_mlir.declared import as_meant

_CALLS = ("func.call", "util.call")
_LOOSE = "irrun cannot tell its operands in this syntax, so its kernel is not called. Use --mlir-print-op-generic."


class DialectEngine:
    name = "irrun's engine"

    def __init__(self, program: Program | None = None, filling: int = 0) -> None:
        self._filling = filling
        # An ONNX domain may have any name.
        self._is_torch_mlir = program is not None and program.format == "torch-mlir"
        self._host = Host(program)
        self._default = dialect_of("onnx") if program is not None and program.format == "onnx" else None

    @np.errstate(all="ignore")
    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        for value in node.outputs:
            require_room(value.type)
        kernel, context.filling = table.kernel_for(node), self._filling or context.filling
        if node.refusal:
            is_loose = kernel is not None and getattr(native(node), "form", "") == "loose"
            raise NotCovered(_LOOSE if is_loose else node.refusal)
        if kernel is not None:
            return call(kernel, arguments.of_ir(node, operands), node, operands, context), "kernel"
        try:
            results, how = self._execute(node, operands, context)
        except NoKernel as error:
            raise NotCovered(f"{error} {table.advice(node)}") from None
        return as_declared(as_meant(node, results) if self._is_torch_mlir else node, results), how

    def _execute(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.op in _CALLS and context.regions:
            return context.regions[0](*operands), "kernel"
        if is_callback(node):
            return self._host(node, operands, context.device), "kernel"
        dialect = self._default or _dialect_for(node.op)
        if dialect is None:
            raise NoKernel(f"It has no kernel for {node.op}.")
        return executor_of(dialect).execute(node, operands, context)


def refuse_other_dialects(program: Program) -> None:
    """Before a run that is bound to fail. What would stop it first is often an input's type, which tells less."""

    def is_foreign(node: Node) -> bool:
        return node.op not in _CALLS and _dialect_for(node.op) is None and not table.serves_any([node])

    if program.format == "mlir" and (first := next(filter(is_foreign, program.nodes), None)):
        ops = list(dict.fromkeys(node.op for node in program.entry.walk() if is_foreign(node)))
        raise RunError(
            f"{DialectEngine.name} cannot run {first.describe()}\n"
            f"It has no kernel for {', '.join(ops[:8])}{', ...' * (len(ops) > 8)}. {table.advice(first)}"
        )


def has_kernels(dialect: str) -> bool:
    is_built_in = _dialect_for(dialect) is not None or any(op.startswith(f"{dialect}.") for op in _CALLS)
    return is_built_in or table.has_dialect(dialect)


def engine(program: Program, filling: int = 0) -> Executor:
    """irrun's own kernels, for the programs of one format. `filling` varies what `tensor.empty` holds."""
    if program.format == "aten":
        from .aten.executor import AtenEngine

        return AtenEngine()
    return DialectEngine(program, filling)


@cache
def _dialect_for(op: str) -> Dialect | None:
    """The dialect that runs an op of a compiler's IR. There, ATen's ops are those of the torch dialect."""
    dialect = dialect_of(op)
    return dialect if dialect and dialect.package and dialect is not dialect_of("aten") else None
