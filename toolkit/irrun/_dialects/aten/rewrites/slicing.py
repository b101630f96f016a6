"""Reading and replacing a part of a tensor: a slice, a diagonal, a triangle, or any strided part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from ...rewrites import rewrite
from ._axes import along, cropped, gathered, padded, positions, spread


def slice_extent(size: int, start: int | None, end: int | None, step: int) -> tuple[int, int]:
    """Where a slice starts, and how many elements it has."""
    bounds = []
    for bound, default in ((start, 0), (end, size)):
        if bound is None:
            bounds.append(default)
        else:
            bounds.append(torch.sym_max(bound + size, 0) if bound < 0 else torch.sym_min(bound, size))
    return bounds[0], (torch.sym_max(bounds[1] - bounds[0], 0) + step - 1) // step


@rewrite("written as a gather", "aten.slice.Tensor")
def slice_by_gather(
    self: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    first, count = slice_extent(self.shape[dim], start, end, step)
    return self.index_select(dim, positions(count, self) * step + first)


@rewrite("written as a reshape and slices without a step", "aten.slice.Tensor")
def slice_by_reshape(
    self: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    if step == 1:
        return NotImplemented
    axis = dim % self.ndim
    first, count = slice_extent(self.shape[axis], start, end, step)
    x = padded(self, axis, 0, step - 1).narrow(axis, first, count * step)
    return x.unflatten(axis, (count, step)).select(axis + 1, 0)


@rewrite("written as a gather", "aten.select.int")
def select_by_gather(self: torch.Tensor, dim: int, index: int) -> Any:
    return gathered(self, dim, torch.full((), index % self.shape[dim], device=self.device))


@rewrite("written as a pad and a choice", "aten.slice_scatter.default")
def slice_scatter_by_choice(
    self: torch.Tensor, src: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    axis, size = dim % self.ndim, self.shape[dim]
    first, _ = slice_extent(size, start, end, step)
    parts = []
    for part, at in ((src.to(self.dtype), axis), (torch.ones(src.shape[axis], device=src.device), 0)):
        part = spread(part, at, step)
        parts.append(padded(part, at, first, size + step - first - part.shape[at]).narrow(at, 0, size))
    return torch.where(along(parts[1] > 0, axis - self.ndim), parts[0], self)


@rewrite("written as a join and a gather", "aten.slice_scatter.default")
def slice_scatter_by_gather(
    self: torch.Tensor, src: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    size = self.shape[dim]
    first, count = slice_extent(size, start, end, step)
    at = positions(size, self)
    nth = (at - first).clamp(min=0) // step
    is_replaced = (nth * step + first == at) & (nth < count)
    return torch.cat([self, src.to(self.dtype)], dim).index_select(dim, torch.where(is_replaced, size + nth, at))


@rewrite("written as slices and a join", "aten.slice_scatter.default")
def slice_scatter_by_join(
    self: torch.Tensor, src: torch.Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    first, count = slice_extent(self.shape[dim], start, end, step)
    if step != 1 or not all(has_static_value(size) for size in (first, count, self.shape[dim])):
        return NotImplemented  # Which parts are empty would depend on the sizes.
    parts = [self.narrow(dim, 0, first), src.to(self.dtype), cropped(self, dim, first + count, 0)]
    return torch.cat([part for part in parts if part.shape[dim] != 0] or [self], dim)


@rewrite("written as a choice", "aten.select_scatter.default")
def select_scatter_by_choice(self: torch.Tensor, src: torch.Tensor, dim: int, index: int) -> Any:
    is_replaced = positions(self.shape[dim], self) == index % self.shape[dim]
    return torch.where(along(is_replaced, dim % self.ndim - self.ndim), src.to(self.dtype).unsqueeze(dim), self)


@rewrite("written as slices and a join", "aten.select_scatter.default")
def select_scatter_by_join(self: torch.Tensor, src: torch.Tensor, dim: int, index: int) -> Any:
    index %= self.shape[dim]
    return slice_scatter_by_join(self, src.unsqueeze(dim), dim, index, index + 1)


def diagonal_numbers(rows: int, columns: int, like: torch.Tensor) -> torch.Tensor:
    """The diagonal that each element of a matrix is on."""
    return positions(columns, like) - positions(rows, like)[:, None]


@rewrite("written as a choice", "aten.tril.default", "aten.triu.default")
def triangle_by_choice(op: Any, self: torch.Tensor, diagonal: int = 0) -> Any:
    numbers = diagonal_numbers(self.shape[-2], self.shape[-1], self)
    is_kept = numbers <= diagonal if "tril" in str(op) else numbers >= diagonal
    return is_kept & self if self.dtype == torch.bool else torch.where(is_kept, self, 0)


@rewrite("written as a gather", "aten.diagonal.default", "aten.diagonal_copy.default")
def diagonal_by_gather(self: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    x = self.movedim((dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = torch.sym_max(torch.sym_min(rows - row, columns - column), 0)
    return x.flatten(-2).index_select(-1, positions(count, x) * (columns + 1) + row * columns + column)


@rewrite("written as a pad and a choice", "aten.diagonal_scatter.default")
def diagonal_scatter_by_choice(
    self: torch.Tensor, src: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    x = self.movedim((dim1, dim2), (-2, -1))
    rows, columns = x.shape[-2:]
    column = min(max(offset, 0), columns)
    line = padded(src.to(x.dtype), -1, column, columns - column - src.shape[-1])
    return torch.where(diagonal_numbers(rows, columns, x) == offset, line.unsqueeze(-2), x).movedim(
        (-2, -1), (dim1, dim2)
    )


@rewrite("written as a pad and a choice", "aten.diag_embed.default")
def diag_embed_by_choice(self: torch.Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    size = self.shape[-1] + abs(offset)
    zeros = self.new_zeros(*self.shape[:-1], size, size)
    return diagonal_scatter_by_choice(zeros, self, offset, -2, -1).movedim((-2, -1), (dim1, dim2))


@rewrite("written as a gather or a choice", "aten.diag.default")
def diag_by_rank(self: torch.Tensor, diagonal: int = 0) -> Any:
    return diag_embed_by_choice(self, diagonal) if self.ndim == 1 else diagonal_by_gather(self, diagonal)


@rewrite("written as a gather", "aten.as_strided.default", "aten.as_strided_copy.default")
def as_strided_by_gather(
    self: torch.Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    stored = self if self.is_contiguous() else self.permute(self.dim_order())
    start = 0 if storage_offset is None else storage_offset - torch.ops.aten.sym_storage_offset(self)
    last = start + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    if not stored.is_contiguous() or start < 0 or last >= self.numel():  # It reads memory that is not the operand's.
        return NotImplemented
    index = torch.full((), start, device=self.device)
    for count, step in zip(size, stride, strict=True):
        index = index[..., None] + positions(count, self) * step
    return gathered(stored.flatten(), 0, index)
