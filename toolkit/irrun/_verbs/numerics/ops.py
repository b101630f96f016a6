"""What a node does with the floats that it is given."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Node
from ..._graph.ops import info
from ..._graph.roles import is_combining, is_plumbing
from ..._graph.types import flattened, is_float, is_inexact, is_narrow, map_tensors


def is_cast(node: Node) -> bool:
    return info(node).family == "casts"


def moves_data(node: Node, operands: Sequence[Any]) -> bool:
    """Each element of its results is one that it was given, with these attributes and operands."""
    op = info(node)
    if is_cast(node):
        types = (getattr(value.type, "dtype", None) or "float" for value in node.outputs)
        return all(is_float(each.dtype) for each in arrays(operands)) and all("float" in each for each in types)
    if op.name in ("index_put", "scatter"):
        folds = (
            node.attrs.get("accumulate") or node.attrs.get("reduce") or node.attrs.get("reduction", "none") != "none"
        )
        return not folds and not any(region.nodes for region in node.regions)
    return is_plumbing(node) or op.moves_data or (node.is_view and not node.regions and not node.unstable)


def holds_steps(node: Node) -> bool:
    """Its regions are code to look into, where those of a `reduce` are part of the op."""
    return bool(node.regions) and not is_combining(node)


def takes_masks(node: Node) -> bool:
    """To this op, or to its combiner, `-inf` means "leave this element out"."""
    return any(info(each).takes_masks for each in (node, *(n for r in node.regions for n in r.nodes)))


def arrays(values: Iterable[Any]) -> list[np.ndarray]:
    """The tensors among `values`, those in tuples and sequences too."""
    return [each for each in flattened(values) if isinstance(each, np.ndarray)]


def floats(values: Iterable[Any]) -> list[np.ndarray]:
    return [each for each in arrays(values) if is_inexact(each.dtype)]


def mapped(function: Any, value: Any) -> Any:
    """`value` with `function` applied to each float tensor, in the order of `floats`."""
    return map_tensors(value, lambda array: function(array) if is_inexact(array.dtype) else array)


def literals(node: Node, operands: Sequence[Any]) -> list[float]:
    """The numbers that the op is given outside any tensor, such as a value to fill with."""
    found = []
    for each in flattened((*node.attrs.values(), *operands)):
        if isinstance(each, Constant) and each.type.shape in ((), (1,)) and "float" in each.type.dtype:
            found.append(float(each.array.item()))
        elif isinstance(each, int | float) and not isinstance(each, bool):
            found.append(float(each))
    return found


def numbers(array: np.ndarray) -> np.ndarray:
    """As reals that NumPy can compare and reduce."""
    if array.dtype.kind == "c":
        return np.where(np.isfinite(array.imag), array.real, array.imag)
    return array.astype(np.float32) if is_narrow(array.dtype) else array
