"""The engine for compilers' IRs: each node goes to the executor of its dialect, so dialects may be mixed."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._dialects.registry import NoKernel
from .._dialects.torch_mlir.declared import as_meant
from .._graph.model import Node
from .._graph.program import Program
from .._graph.room import require_room
from .._support.errors import IrrunError, RunError
from .added import arguments, table
from .added.call import call
from .evaluator import Context, How
from .results import as_declared

# The package whose `executor.execute` serves a dialect, or one op of it. It is imported when the first such op runs.
_PACKAGES = {
    **dict.fromkeys(("stablehlo", "chlo", "mhlo", "check", "interpreter", "sdy"), "stablehlo"),
    **dict.fromkeys(("arith", "shape", "tensor", "builtin"), "stablehlo"),  # What shape computations are written in.
    **dict.fromkeys(("torch", "torch_c"), "torch_mlir"),
    "util.unfoldable_constant": "stablehlo",
    "hlo": "hlo",
    "onnx": "onnx",
}
_CALLS = ("func.call", "util.call")
_LOOSE = "irrun cannot tell its operands in this syntax, so its kernel is not called. Use --mlir-print-op-generic."


class DialectEngine:
    name = "irrun's engine"

    def __init__(self, program: Program | None = None) -> None:
        # An ONNX domain may have any name.
        self._is_torch_mlir = program is not None and program.format == "torch-mlir"
        self._default = "onnx" if program is not None and program.format == "onnx" else None

    @np.errstate(all="ignore")
    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        for value in node.outputs:
            require_room(value.type)
        kernel = table.kernel_for(node)
        if node.refusal:
            is_loose = kernel is not None and getattr(node._native, "form", "") == "loose"
            raise IrrunError(_LOOSE if is_loose else node.refusal)
        if kernel is not None:
            return call(kernel, arguments.of_ir(node, operands), node, operands, context), "kernel"
        try:
            results, how = self._execute(node, operands, context)
        except NoKernel as error:
            raise IrrunError(f"{error} {table.advice(node)}") from None
        return as_declared(as_meant(node, results) if self._is_torch_mlir else node, results), how

    def _execute(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.op in _CALLS and context.regions:
            return context.regions[0](*operands), "kernel"
        package = self._default or _package_of(node)
        if package is None:
            raise NoKernel(f"It has no kernel for {node.op}.")
        return _executor(package)(node, operands, context)


def refuse_other_dialects(program: Program) -> None:
    """Before a run that is bound to fail. What would stop it first is often an input's type, which tells less."""

    def is_foreign(node: Node) -> bool:
        return node.op not in _CALLS and _package_of(node) is None and not table.serves_any([node])

    if program.format == "mlir" and (first := next(filter(is_foreign, program.nodes), None)):
        ops = list(dict.fromkeys(node.op for node in program.entry.walk() if is_foreign(node)))
        raise RunError(
            f"{DialectEngine.name} cannot run {first.describe()}\n"
            f"It has no kernel for {', '.join(ops[:8])}{', ...' * (len(ops) > 8)}. {table.advice(first)}"
        )


def _package_of(node: Node) -> str | None:
    return _PACKAGES.get(node.op) or _PACKAGES.get(node.op.partition(".")[0])


@cache
def _executor(package: str) -> Any:
    return importlib.import_module(f"irrun._dialects.{package}.executor").execute


def has_kernels(dialect: str) -> bool:
    return dialect in _PACKAGES or any(op.startswith(f"{dialect}.") for op in _CALLS) or table.has_dialect(dialect)
