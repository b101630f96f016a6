"""What a drawing says of a node besides its name: its attributes, its small constants, what its regions do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._graph.constant import Constant, is_missing
from ..._graph.model import Node, Operand, Region
from ..._graph.roles import is_combining
from ..._graph.types import ordinary
from ..._support.errors import IrrunError
from ..._support.text import shorten

_MOST_ELEMENTS = 6
_MOST_ITEMS = 16
_MOST_OPS = 3
# The attributes without which an op's name says little.
_TELLING = ("call_target_name", "custom_call_target", "comparison_direction", "direction", "index")


def gist(nodes: Sequence[Node]) -> str:
    """The few kinds of op among `nodes`, without their dialect."""
    return few_kinds(node.op for node in nodes if node.role != "constant")


def few_kinds(ops: Iterable[str]) -> str:
    kinds = list(dict.fromkeys(op.split(".", 1)[-1].removesuffix(".default") for op in ops))
    return ", ".join(kinds[:_MOST_OPS]) + ", …" * (len(kinds) > _MOST_OPS)


def headline(node: Node) -> str:
    """The op, with its combiner or its one telling attribute."""
    if is_combining(node):
        detail = gist([inner for region in node.regions for inner in region.nodes])
    elif not node.attrs:
        return node.op
    else:
        detail = next((_attribute(node.attrs[key]) for key in _TELLING if key in node.attrs), "")
    return f"{node.op} · {detail}" if detail else node.op


def attributes(node: Node) -> list[str]:
    """`key=value`, each cut to a line."""
    return [shorten(f"{key}={text}", 80) for key, value in node.attrs.items() if (text := _attribute(value))]


def lacks_values(node: Node) -> bool:
    return any(map(is_missing, node.attrs.values()))


def literal(node: Node) -> str:
    """The value of a constant node, if it is small."""
    values = list(node.attrs.values())
    value = node.attrs.get("value", values[0] if len(values) == 1 else None)
    if isinstance(value, Constant):
        return small_values(value)
    return "" if value is None else shorten(repr(value) if isinstance(value, str) else _attribute(value), 32)


def small_values(constant: Constant) -> str:
    """Nothing for a constant too large to read at a glance, which therefore is never decoded."""
    sizes = [size for size in constant.type.shape if isinstance(size, int)]
    if constant.missing or constant.type.is_dynamic or math.prod(max(size, 1) for size in sizes) > _MOST_ELEMENTS:
        return ""
    try:
        array = ordinary(constant.array)
    except IrrunError:
        return "(unreadable)"
    return shorten(_attribute(array.tolist(), ".4g"), 80)


def _attribute(value: Any, precision: str = "") -> str:
    """Nothing for one that only stands for operands or regions, which are shown by themselves."""
    if isinstance(value, tuple | list):
        items = [_attribute(item, precision) for item in value[:_MOST_ITEMS]] + ["…"] * (len(value) > _MOST_ITEMS)
        return f"[{', '.join(item or '·' for item in items)}]" if any(items) or not items else ""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}={_attribute(item)}' for key, item in value.items())}}}"
    if isinstance(value, Constant):
        return " ".join(filter(None, ("missing" if value.missing else small_values(value), str(value.type))))
    if isinstance(value, float | complex):
        return format(value, precision)
    return "" if isinstance(value, Operand | Region) else shorten(str(value), 200)
