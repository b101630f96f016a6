"""Rewrites that fit any of PyTorch's ops: barriers, casts, and torch's own decompositions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...rewrites import rewrite


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """Apply `change` to a tensor, or to each tensor in a list or tuple."""
    if isinstance(value, list | tuple):
        return [map_tensors(change, item) for item in value]
    return change(value) if isinstance(value, torch.Tensor) else value


def on_operands(change: Callable[[torch.Tensor], torch.Tensor], op: Any, args: Any, kwargs: Any) -> Any:
    """Call the op with `change` applied to its tensors, but for the one that it writes."""
    start = 1 if op.__name__.split(".")[0].endswith("_") else 0
    return op(*args[:start], *map_tensors(change, args[start:]), **kwargs)


def define_opaque_copy() -> None:
    """A copy that no compiler can see into. Unlike a graph break, it survives `torch.export`."""
    if hasattr(torch.ops.work_around, "opaque_copy"):
        return
    schema = "(Tensor x) -> Tensor"
    copy = torch.library.custom_op("work_around::opaque_copy", lambda x: x.clone(), mutates_args=(), schema=schema)
    copy.register_fake(lambda x: torch.empty_like(x))
    copy.register_autograd(lambda ctx, grad: torch.ops.work_around.opaque_copy(grad), setup_context=lambda **_: None)


@rewrite("followed by an opaque copy", "aten.*", is_barrier=True, setup=define_opaque_copy)
def copy_results(op: Any, *args: Any, **kwargs: Any) -> Any:
    return map_tensors(torch.ops.work_around.opaque_copy, op(*args, **kwargs))


@rewrite("given opaque copies of its operands", "aten.*", is_barrier=True, setup=define_opaque_copy)
def copy_operands(op: Any, *args: Any, **kwargs: Any) -> Any:
    return on_operands(torch.ops.work_around.opaque_copy, op, args, kwargs)


@rewrite("set between opaque copies", "aten.*", is_barrier=True, setup=define_opaque_copy)
def copy_both(op: Any, *args: Any, **kwargs: Any) -> Any:
    return map_tensors(torch.ops.work_around.opaque_copy, copy_operands(op, *args, **kwargs))


def barrier(x: torch.Tensor) -> torch.Tensor:
    """The same values, by an op that optimizers leave in place."""
    if x.is_complex():
        return x
    return torch.logical_or(x, x) if x.dtype == torch.bool else torch.maximum(x, x)


@rewrite("followed by `maximum(x, x)`", "aten.*", is_barrier=True)
def barrier_after(op: Any, *args: Any, **kwargs: Any) -> Any:
    return map_tensors(barrier, op(*args, **kwargs))


@rewrite("given `maximum(x, x)` of its operands", "aten.*", is_barrier=True)
def barrier_before(op: Any, *args: Any, **kwargs: Any) -> Any:
    return on_operands(barrier, op, args, kwargs)


@rewrite("given contiguous copies of its operands", "aten.*", is_barrier=True)
def contiguous_operands(op: Any, *args: Any, **kwargs: Any) -> Any:
    if all(each.is_contiguous() for each in args if isinstance(each, torch.Tensor)):
        return NotImplemented
    return on_operands(lambda x: x.clone(memory_format=torch.contiguous_format), op, args, kwargs)


def computed_in(dtype: torch.dtype, others: Any, op: Any, args: Any, kwargs: Any) -> Any:
    """Call the op with `dtype` in place of the one of `others` that it is given, and cast its results back."""
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    given = [each.dtype if isinstance(each, torch.Tensor) else each for each in leaves]
    found = {each for each in given if isinstance(each, torch.dtype) and each in others}
    if len(found) != 1:
        return NotImplemented
    own = found.pop()

    def cast(value: Any) -> Any:
        return dtype if value is own else map_tensors(lambda x: x.to(dtype) if x.dtype == own else x, value)

    results = op(*map(cast, args), **{name: cast(each) for name, each in kwargs.items()})
    return map_tensors(lambda x: x.to(own) if x.dtype == dtype else x, results)


@rewrite("computed in float32", "aten.*")
def in_float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return computed_in(torch.float32, (torch.float16, torch.bfloat16), op, args, kwargs)


@rewrite("computed in int32", "aten.*")
def in_int32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return computed_in(torch.int32, (torch.int8, torch.uint8, torch.int16), op, args, kwargs)


@rewrite("computed on int32 in place of bool", "aten.*")
def bool_as_int32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return computed_in(torch.int32, (torch.bool,), op, args, kwargs)


@rewrite("computed in int64", "aten.*")
def in_int64(op: Any, *args: Any, **kwargs: Any) -> Any:
    return computed_in(torch.int64, (torch.int8, torch.uint8, torch.int16, torch.int32), op, args, kwargs)


@rewrite("computed in float32", "aten.*", caveat="is wrong for integers beyond 2**24")
def integers_as_float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    integers = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
    return computed_in(torch.float32, integers, op, args, kwargs)


@rewrite("computed in float32", "aten.*", lossy=True)
def float64_as_float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return computed_in(torch.float32, (torch.float64,), op, args, kwargs)


@rewrite("written as torch's decomposition of it", "aten.*")
def decomposed(op: Any, *args: Any, **kwargs: Any) -> Any:
    formula = torch._decomp.decomposition_table.get(op)
    return NotImplemented if formula is None else formula(*args, **kwargs)


@rewrite("written as the ops that define it", "aten.*")
def as_defined(op: Any, *args: Any, **kwargs: Any) -> Any:
    return op.decompose(*args, **kwargs)
