"""`scf` and `cf`. Each run of a region is a part of the trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._graph.model import Node
from ...._support.errors import IrrunError
from ...._support.limits import MAX_ITERATIONS
from ...executor import Context
from ...registry import Array, Namespace, kernel

ENDLESS = f"The loop has not ended after {MAX_ITERATIONS:,} iterations."


@kernel("scf.if", widen=False)
def if_else(xp: Namespace, condition: Array, *, context: Context) -> list[Any]:
    taken = context.regions[0 if condition else 1 :]
    return taken[0]() if taken else []


@kernel("scf.execute_region", widen=False)
def execute_region(xp: Namespace, *, context: Context) -> list[Any]:
    return context.regions[0]()


@kernel("scf.for", widen=False)
def for_loop(xp: Namespace, end: Array, step: Array, *, bound: Sequence[Any], context: Context) -> list[Any]:
    start, *carried = bound
    if step <= 0:
        raise IrrunError(f"Its step is {int(step)}, and must be positive.")
    if len(counters := range(int(start), int(end), int(step))) > MAX_ITERATIONS:
        raise IrrunError(f"The loop has more than {MAX_ITERATIONS:,} iterations.")
    for counter in counters:
        carried = context.regions[0](np.asarray(counter, start.dtype), *carried)
    return carried


@kernel("scf.while", widen=False)
def while_loop(xp: Namespace, *, bound: Sequence[Any] = (), context: Context) -> list[Any]:
    before, after = context.regions
    for _ in range(MAX_ITERATIONS + 1):
        goes_on, *passed = before(*bound)
        if not goes_on:
            return passed
        bound = after(*passed)
    raise IrrunError(ENDLESS)


@kernel("cf.assert", widen=False)
def assertion(xp: Namespace, condition: Array, *, msg: str = "", value: str = "") -> None:
    if not condition:
        raise IrrunError(f"Its assertion does not hold: {msg or value}")


class Exit(NamedTuple):
    """How a block is left: for the block of that `label`, or with none, out of the function."""

    label: str
    values: Sequence[Any]


@kernel("cf.return", widen=False)
def leave(xp: Namespace, *values: Any) -> list[Exit]:
    return [Exit("", values)]


@kernel("cf.br", "cf.cond_br", widen=False)
def branch(
    xp: Namespace,
    *condition: Array,
    successors: Sequence[Any],
    is_outermost: bool = False,
    node: Node,
    context: Context,
) -> list[Any]:
    """Its regions are the blocks that it dominates. A jump to any other is for a branch further out to make."""
    blocks = {region.name: run for region, run in zip(node.regions, context.regions, strict=True)}
    leaving = Exit(*successors[1 if condition and not condition[0] else 0])
    for _ in range(MAX_ITERATIONS + len(blocks)):
        if leaving.label not in blocks:
            return list(leaving.values) if is_outermost else [leaving]
        (leaving,) = blocks[leaving.label](*leaving.values)
    raise IrrunError(ENDLESS)
