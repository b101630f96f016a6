"""The engine's way with an ATen node: a kernel, else torch's decomposition into ops that have one, else eager."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._formats.aten import schema
from ..._graph.model import Node, Operand, Token, map_attribute
from ..._graph.program import Program
from ..._graph.storage import Tensor
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import RunError
from ..executor import Context, How, Path
from ..registered import arguments, table
from ..registered.call import call
from ..registry import KERNELS, NAMESPACE, Delegate, Kernel, Unsupported, Updated
from ..results import Nonconforming, conform, widen, write_back
from . import control, decompose
from . import kernels as _registered  # noqa: F401
from .eager import Eager


class AtenEngine:
    name = "irrun's engine"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if (kernel := table.kernel_for(node)) is not None:
            return _added(kernel, node, operands, context), "kernel"
        try:
            return _NATIVE(node, operands, context)
        except Unsupported:
            pass
        return Eager().call(node, operands, context), "delegated"


@dataclass
class Native:
    """The engine without delegation: it raises `Unsupported`. `within` lists the ops being decomposed, at `path`."""

    within: tuple[str, ...] = ()
    path: Path = ()
    name: str = AtenEngine.name

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results = control.evaluate(node, operands, context)
        if results is not None:
            return results, "kernel"
        path = self.path + context.path
        op = functional_op(node.op)
        if op is not None:
            try:
                return _apply(KERNELS[op], node, operands, path), "kernel"
            except Delegate:
                raise
            except Unsupported:
                pass
            except Nonconforming:
                # Export declares a few ops wrongly, and kernels take the default dtype to be float32. Neither is a
                # reason to refuse the model, unless the operands have been written by now.
                if node.writes:
                    raise
        # A formula may call its own op once on simpler arguments; more than that is a cycle.
        if self.within.count(node.op) < 2:
            given = [widen(operand) for operand in operands] if decompose.computes_wide(node) else operands
            inner = replace(self, within=(*self.within, node.op), path=path)
            for program in decompose.programs(node, given):
                with contextlib.suppress(RunError, Nonconforming):
                    return inner._run(program, node, given, operands, context), "decomposed"
        raise Unsupported(node.op)

    def _run(
        self, program: Program, node: Node, given: Sequence[Any], operands: Sequence[Any], context: Context
    ) -> list[Any]:
        """The evaluator writes only to copies, so a program that stops halfway leaves the operands as they were."""
        positions = [index for index, operand in enumerate(operands) if isinstance(operand, Tensor)]
        evaluator = context.evaluator(program, self, record=False)
        results = evaluator.run([given[index] for index in positions])[: len(node.outputs)]
        with np.errstate(all="ignore"):
            if not node.writes:
                return conform(node, results, operands)
            for index, final in zip(positions, evaluator.final_inputs, strict=True):
                if index in node.writes and final is not given[index]:
                    operands[index][...] = final
            try:
                return conform(node, write_back(node, results, operands), operands)
            except Nonconforming as error:  # Too late to try another way: the operands have been written.
                raise ValueError(str(error)) from error


_NATIVE = Native()


@dataclass
class _LazyGenerator:
    """Seeding takes longer than a small op does, and dropout and attention seldom draw anything."""

    seed: Path

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


def functional_op(op: str) -> str | None:
    """The op whose kernel serves `op`: itself, or for `add_` and `add.out` the `add` with the same arguments."""
    return op if op in KERNELS else next((twin for twin in schema.functional_twins(op) if twin in KERNELS), None)


def has_kernel(op: str) -> bool:
    full = op if op.count(".") > 1 else f"{op}.default"
    return op in control.OPS or (full.count(".") == 2 and functional_op(full) is not None)


def _added(kernel: table.Function, node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
    if schema.schema_of(node.op) is None:
        given = arguments.Arguments(*schema.call_arguments(node))
    else:
        given = arguments.of_schema(node, schema.parameters(node.op), kernel)
    return conform(node, write_back(node, call(kernel, given, node, operands, context), operands), operands)


@np.errstate(all="ignore")
def _apply(kernel: Kernel, node: Node, operands: Sequence[Any], path: Path) -> list[Any]:
    given = [widen(operand) for operand in operands] if kernel.widen else operands

    def leaf(item: Any) -> Any:
        if isinstance(item, Operand):
            return given[item.index]
        if isinstance(item, Token):
            return dtype_named(item.name) if item.kind == "dtype" else item.name
        return item

    args, kwargs = [], {}
    for name, kwarg_only, default in schema.parameters(node.op):
        value = node.attrs.get(name, default)
        value = given[value.index] if type(value) is Operand else map_attribute(value, leaf)
        if kwarg_only:
            kwargs[name] = value
        else:
            args.append(value)
    if kwargs.get("dtype", ...) is None and schema.out_names(node.op) == ["out"]:
        kwargs["dtype"] = operands[node.attrs["out"].index].dtype  # A sum into `out` adds in its dtype.
    if kernel.random:
        kwargs["rng"] = _LazyGenerator(path)
    result = kernel.function(NAMESPACE.get(), *args, **kwargs)
    if isinstance(result, Updated):
        for name, value in result.operands.items():
            values = value if isinstance(node.attrs[name], tuple) else [value]
            for index, each in zip(schema.operands_in(node.attrs[name]), values, strict=False):
                operands[index][...] = each
        result = result.results
    results = list(result) if schema.returns_sequence(node.op) else [result][: len(node.outputs)]
    try:
        return conform(node, write_back(node, results, operands) if node.writes else results, operands)
    except Nonconforming:
        # Export often takes a shape from the decomposition, so that would only repeat a wrong one (torch 2.11's LSTM).
        shapes = ((value.type, np.shape(each)) for value, each in zip(node.outputs, results, strict=False))
        if not node.writes and any(isinstance(kind, TensorType) and not kind.admits(shape) for kind, shape in shapes):
            raise Delegate(node.op) from None
        raise
