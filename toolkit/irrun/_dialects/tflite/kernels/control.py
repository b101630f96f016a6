"""Ops that run subgraphs, and those of StableHLO's that LiteRT has kernels for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._graph.model import Region
from ...._support.errors import IrrunError
from ...._support.limits import MAX_ITERATIONS
from ...executor import Context
from ...registry import KERNELS, Array, Namespace, kernel
from ...stablehlo.kernels import reductions


@kernel("tflite.CALL", "tflite.STABLEHLO_COMPOSITE", widen=False)
def call(xp: Namespace, *operands: Array, context: Context) -> list[Array]:
    return context.regions[0](*operands)


@kernel("tflite.IF", widen=False)
def if_(
    xp: Namespace, *operands: Array, then_subgraph_index: Region, else_subgraph_index: Region, context: Context
) -> list[Array]:
    return context.regions[(then_subgraph_index if operands[0].item() else else_subgraph_index).index](*operands[1:])


@kernel("tflite.WHILE", widen=False)
def while_(
    xp: Namespace, *operands: Array, cond_subgraph_index: Region, body_subgraph_index: Region, context: Context
) -> list[Array]:
    carried = list(operands)
    for _ in range(MAX_ITERATIONS):
        if not context.regions[cond_subgraph_index.index](*carried)[0].item():
            return carried
        carried = context.regions[body_subgraph_index.index](*carried)
    raise IrrunError(f"The loop has not ended after {MAX_ITERATIONS:,} iterations.")


@kernel("tflite.STABLEHLO_REDUCE_WINDOW", widen=False)
def reduce_window(xp: Namespace, *operands: Array, node: Any, regions: Sequence[Any]) -> list[Array]:
    """Its padding is a flat list."""
    sizes = {name: each for name, each in node.attrs.items() if name.startswith(("window_", "base_"))}
    flat = node.attrs.get("padding", ())
    padding = list(zip(flat[::2], flat[1::2], strict=True))
    return reductions.reduce_window(xp, *operands, **sizes, padding=padding, regions=regions)


for _name in ("gather", "scatter", "pad"):  # Their options are named as the attributes are.
    KERNELS[f"tflite.STABLEHLO_{_name.upper()}"] = KERNELS[f"stablehlo.{_name}"]
