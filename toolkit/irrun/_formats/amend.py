"""Change the sizes that a StableHLO or HLO op holds in its attributes, in the node and in what it is written from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .._graph.model import Node, native
from .._graph.types import TensorType
from .hlo.syntax import Instruction
from .mlir.parser import integers
from .mlir.tree import Op

_SIZES = ("slice_sizes", "dynamic_slice_sizes", "fft_length", "broadcast_sizes")


def in_mlir(node: Node, size: Callable[[int], int]) -> Node:
    """`size` gives the new size for each old one."""
    changed, op = _changed(node, size), native(node)
    if not (changed and isinstance(op, Op)):
        return node
    spelled = {name: integers(value, "i64") for name, value in changed.items()}
    return replace(node, attrs={**node.attrs, **changed}, _native=replace(op, attrs=op.attrs | spelled, form="implied"))


def in_hlo(node: Node, size: Callable[[int], int]) -> Node:
    changed, instruction = _changed(node, size), native(node)
    if not (changed and isinstance(instruction, Instruction)):
        return node
    texts = {name: instruction.attributes[name]._replace(text=_hlo_text(value)) for name, value in changed.items()}
    instruction = replace(instruction, attributes=instruction.attributes | texts, stands_alone=False)
    return replace(node, attrs={**node.attrs, **changed}, _native=instruction)


def _changed(node: Node, size: Callable[[int], int]) -> dict[str, tuple[Any, ...]]:
    return {name: value for name, value in _resized(node, size) if value != node.attrs[name]}


def _resized(node: Node, size: Callable[[int], int]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    attrs = {name: value for name, value in node.attrs.items() if isinstance(value, tuple)}
    yield from ((name, tuple(map(size, attrs[name]))) for name in _SIZES if name in attrs)
    operand = node.inputs[0].type if node.inputs else None
    if not isinstance(operand, TensorType) or operand.is_dynamic:
        return

    def window(extent: Any, start: int, limit: int, *stride: int) -> tuple[int, ...]:
        length = min(size(limit - start), size(extent))
        start = min(start, size(extent) - length)
        return start, start + length, *stride

    if node.op == "hlo.slice" and "slice" in attrs:
        yield "slice", tuple(window(extent, *each) for extent, each in zip(operand.shape, attrs["slice"], strict=False))
    elif node.op == "stablehlo.slice" and {"start_indices", "limit_indices"} <= attrs.keys():
        windows = list(map(window, operand.shape, attrs["start_indices"], attrs["limit_indices"]))
        yield "start_indices", tuple(each[0] for each in windows)
        yield "limit_indices", tuple(each[1] for each in windows)


def _hlo_text(values: tuple[Any, ...]) -> str:
    items = (f"[{':'.join(map(str, each))}]" if isinstance(each, tuple) else str(each) for each in values)
    return f"{{{','.join(items)}}}"
