"""Which nodes count as a program's ops."""

from __future__ import annotations

from collections.abc import Iterator

from .model import Function, Node

# Their regions only say how two elements combine or compare, as an attribute might.
_COMBINING = ("reduce", "reduce_window", "scatter", "select_and_scatter", "sort", "all_reduce", "reduce_scatter")
_PACKING = (
    "stablehlo.tuple",
    "stablehlo.get_tuple_element",
    "torch.prim.ListConstruct",
    "torch.prim.ListUnpack",
    "torch.prim.TupleConstruct",
    "torch.prim.TupleUnpack",
)


def has_combiner(node: Node) -> bool:
    dialect, _, name = node.op.partition(".")
    return dialect in ("stablehlo", "mhlo", "hlo") and name.replace("-", "_") in _COMBINING


def ops_in(function: Function) -> list[Node]:
    """In order, without constants, packing and unpacking, call wrappers and combiner bodies."""
    return list(_ops(function, set()))


def _ops(function: Function, seen: set[Function]) -> Iterator[Node]:
    for node in function.nodes:
        if node.role == "op" and node.op not in _PACKING:
            yield node
        for region in () if has_combiner(node) else node.regions:
            if region not in seen:
                seen.add(region)
                yield from _ops(region, seen)
