"""Ops that cut a tensor into a list of views."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from ...._support.errors import IrrunError
from ...registry import Array, Namespace
from .views import select, slice_, view_kernel


@view_kernel("split_with_sizes", "split_with_sizes_copy", "unsafe_split_with_sizes", "split.sizes", "split")
def split_with_sizes(xp: Namespace, x: Array, split_sizes: Sequence[int], dim: int) -> list[Array]:
    if sum(split_sizes) != x.shape[dim] or min(split_sizes, default=0) < 0:
        raise IrrunError(f"The sizes {list(split_sizes)} do not split dimension {dim} with size {x.shape[dim]}.")
    return [slice_(xp, x, dim, start, end) for start, end in pairwise(accumulate(split_sizes, initial=0))]


@view_kernel("split.Tensor", "split_copy.Tensor", "unsafe_split.Tensor")
def split(xp: Namespace, x: Array, split_size: int, dim: int) -> list[Array]:
    if not x.shape[dim]:
        return [x]
    return [slice_(xp, x, dim, start, start + split_size) for start in range(0, x.shape[dim], split_size)]


@view_kernel("chunk", "unsafe_chunk")
def chunk(xp: Namespace, x: Array, chunks: int, dim: int) -> list[Array]:
    return split(xp, x, -(-x.shape[dim] // chunks), dim) if x.shape[dim] else [x] * chunks


@view_kernel("tensor_split.sections", "tensor_split.indices", "tensor_split.tensor_indices_or_sections")
def tensor_split(xp: Namespace, x: Array, cuts: int | Sequence[int] | Array, dim: int) -> list[Array]:
    return xp.array_split(x, cuts.tolist() if hasattr(cuts, "tolist") else cuts, dim)


@view_kernel("hsplit.int", "hsplit.array")
def hsplit(xp: Namespace, x: Array, cuts: int | Sequence[int]) -> list[Array]:
    return xp.hsplit(x, cuts)


@view_kernel("vsplit.int", "vsplit.array")
def vsplit(xp: Namespace, x: Array, cuts: int | Sequence[int]) -> list[Array]:
    return xp.vsplit(x, cuts)


@view_kernel("dsplit.int", "dsplit.array")
def dsplit(xp: Namespace, x: Array, cuts: int | Sequence[int]) -> list[Array]:
    return xp.dsplit(x, cuts)


@view_kernel("unbind.int", "unbind_copy.int")
def unbind(xp: Namespace, x: Array, dim: int) -> list[Array]:
    return [select(xp, x, dim, index) for index in range(x.shape[dim])]
