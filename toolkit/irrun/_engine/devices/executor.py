"""Run an executor's nodes on a GPU. This is the one route by which an op falls back to the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._dialects.registry import NAMESPACE
from ..._graph import storage
from ..._graph.checks import is_check
from ..._graph.model import Node
from ..._graph.storage import NeedsHost
from ..._support.errors import IrrunError, RunError, summarize
from ..evaluator import Context, Executor, How
from .transfer import Moved, Transfer


class OnDevice:
    """`fallbacks` says why an op went to the host, by the position of the entry function's node that holds it."""

    def __init__(self, inner: Executor, device: Any, whole: bool) -> None:
        self.name, self.fallbacks = inner.name, dict[int, str]()
        self._inner, self._device, self._transfer = inner, device, partial(Transfer, device, whole)

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        try:
            results, how = self._anywhere(node, operands, context)
        except NeedsHost as error:  # Not even a copy works, as when the GPU's memory is full.
            raise IrrunError(str(error)) from error
        self._device.wait()  # So that the op's time, and any error of CUDA's, are its own.
        return results, how

    def _anywhere(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        transfer = self._transfer()
        operands = transfer.to_device(operands)
        before = [storage.storage(operands[index]).copy() for index in node.writes]
        try:
            if is_check(node):
                raise NeedsHost("A check hands its operands to the user.")
            results, how = self._within(self._device.xp, node, operands, context)
            return transfer.to_device(list(results)), how
        except Exception as error:
            # Any other failure may be CuPy's. If it is the op's own, the host reports it in the usual words.
            need = next((each for each in (error, error.__cause__) if isinstance(each, NeedsHost)), None)
            if isinstance(error, RunError) or (node.regions and isinstance(error, IrrunError) and not need):
                raise
            reason = str(need) if need else summarize(error)
        for index, memory in zip(node.writes, before, strict=True):
            storage.storage(operands[index])[...] = memory
        results, how = self._on_host(node, operands, context)
        self.fallbacks.setdefault(context.path[0], f"{node.op}: {reason}")
        return results, "delegated" if how == "delegated" else "host"

    def _on_host(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        transfer = self._transfer()
        given = transfer.to_host(operands)
        regions = tuple(partial(self._region, run) for run in context.regions)
        constants, scope = Moved(context.constants, transfer.to_host), Moved(context.scope, transfer.to_host)
        results, how = self._within(
            np, node, given, replace(context, regions=regions, constants=constants, scope=scope)
        )
        for index in node.writes:
            storage.storage(operands[index])[...] = storage.storage(given[index])
        return transfer.to_device(list(results)), how

    def _region(self, run: Callable[..., list[Any]], *args: Any) -> list[Any]:
        return self._transfer().to_host(run(*self._transfer().to_device(args)))

    def _within(self, xp: Any, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        token = NAMESPACE.set(xp)
        try:
            return self._inner(node, operands, context)
        finally:
            NAMESPACE.reset(token)
