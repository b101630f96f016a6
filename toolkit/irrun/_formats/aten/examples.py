"""Arguments for an `fx.GraphModule` that was given none, from the types that tracing left on its inputs."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.utils import _pytree

from .reader import hint


def traced_arguments(module: torch.fx.GraphModule) -> tuple[tuple[Any, ...], dict[str, Any], Any] | None:
    """`args`, `kwargs` and `dynamic_shapes` for export, with zeros for values; None if the graph has no types."""
    placeholders = module.graph.find_nodes(op="placeholder")
    examples = []
    for node in placeholders:
        key = next((key for key in ("val", "example_value", "tensor_meta") if key in node.meta), None)
        # `ExportedProgram.module()` leaves no record on an argument that is None.
        if key is None and not hasattr(module, "_in_spec"):
            return None
        examples.append(node.meta.get(key))
    values, shapes = [_stand_in(example) for example in examples], [_dynamic(example) for example in examples]

    def nested(leaves: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        structure = getattr(getattr(module.graph._codegen, "pytree_info", None), "in_spec", None)
        tree = tuple(leaves) if structure is None else _pytree.tree_unflatten(leaves, structure)
        has_keywords = structure is not None and [type(part) for part in tree] == [tuple, dict]
        return tree if has_keywords else (tuple(tree), {})

    args, kwargs = nested(values)
    if all(shape is None for shape in shapes):
        return args, kwargs, None
    positional, keywords = nested(shapes)
    return args, kwargs, dict(inspect.signature(module.forward).bind(*positional, **keywords).arguments)


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.SymInt):
        return hint(example) or 2
    if not hasattr(example, "shape"):
        return example
    sizes = [2 if hint(size) is None else hint(size) for size in example.shape]
    strides = [hint(stride) for stride in (example.stride() if callable(example.stride) else example.stride)]
    if None in strides:
        return torch.zeros(sizes, dtype=example.dtype)
    return torch.empty_strided(sizes, strides, dtype=example.dtype).zero_()


def _dynamic(example: Any) -> Any:
    def varies(size: Any) -> bool:
        return isinstance(size, torch.SymInt) and not size.node.expr.is_number

    auto = torch.export.Dim.AUTO
    if not hasattr(example, "shape"):
        return auto if varies(example) else None
    return {axis: auto for axis, size in enumerate(example.shape) if varies(size)} or None
