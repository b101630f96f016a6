"""The names and ranges that `torch.bind_symbolic_shape` gives to the dynamic dimensions of a function's inputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ..._graph.model import Node, Value
from ..._graph.types import Dim, TensorType

_RESULTS = re.compile(r"affine_map<.*?->\((.*)\)>")
_LINEAR = re.compile(r"s(\d{1,9})(?:\*([1-9]\d{0,8}))?(?:([+-])(\d{1,9}))?")
_UNBOUNDED = 2**62


def with_symbols(inputs: Sequence[Value], nodes: Sequence[Node]) -> list[Value]:
    """The inputs with names and ranges for their dynamic sizes, which arguments then have to fit."""
    symbols = {node.outputs[0].name: node for node in nodes if node.op == "torch.symbolic_int" and node.outputs}
    binds = {node.inputs[0].name: node for node in nodes if node.op == "torch.bind_symbolic_shape" and node.inputs}
    named = []
    for value in inputs:
        bind = binds.get(value.name)
        found = bind and _RESULTS.fullmatch("".join(str(bind.attrs.get("shape_expressions")).split()))
        if bind and found and isinstance(value.type, TensorType) and found[1].count(",") + 1 == len(value.type.shape):
            operands = [symbols.get(each.name) for each in bind.inputs[1:]]
            pairs = zip(value.type.shape, found[1].split(","), strict=True)
            shape = tuple(_dim(text, operands) if isinstance(size, Dim) else size for size, text in pairs)
            value = Value(value.name, replace(value.type, shape=shape))
        named.append(value)
    return named


def _dim(expression: str, symbols: Sequence[Node | None]) -> Dim:
    found = _LINEAR.fullmatch(expression)
    if not found or int(found[1]) >= len(symbols) or not (symbol := symbols[int(found[1])]):
        return Dim()
    name, lower, upper = (symbol.attrs.get(key) for key in ("symbol_name", "min_val", "max_val"))
    if not (isinstance(name, str) and name.isidentifier() and isinstance(lower, int) and isinstance(upper, int)):
        return Dim()
    factor, addend = int(found[2] or 1), int(f"{found[3]}{found[4]}") if found[3] else 0
    return Dim(
        (f"{factor}*" if found[2] else "") + name + (f" {found[3]} {found[4]}" if found[3] else ""),
        lower * factor + addend if lower > 2 else 0,  # Export says 2 of a size that may well be 0 or 1.
        upper * factor + addend if upper < _UNBOUNDED else None,
        min(max(lower, 2), upper) * factor + addend,
    )
