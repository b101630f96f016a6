"""Products of matrices as one plain matmul or as elementwise products and a sum, and distances."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._numbers import any_of, common_dtype, comparable, in_floats, is_empty, is_fixed, is_too_large
from .arithmetic import narrowed, times
from .reductions import norm_of

Product = Callable[[Tensor, Tensor], Any]

BY_SUM = "written as elementwise products and a sum"
BY_MATMUL = "written with a plain matmul"
MATMULS = [f"aten.{name}.default" for name in ("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot")]
SCALED_SUMS = [f"aten.{name}.default" for name in ("addmm", "baddbmm", "addmv")]


def matmul_by_elements(a: Tensor, b: Tensor) -> Any:
    if is_too_large(*a.shape, *b.shape[-1:]) or is_too_large(*a.shape[-2:-1], *b.shape):
        return NotImplemented
    if b.ndim == 1:
        return (a * b).sum(-1, dtype=a.dtype)
    if a.ndim == 1:
        return (a.unsqueeze(-1) * b).sum(-2, dtype=a.dtype)
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2, dtype=a.dtype)


def matmul_in_batches(a: Tensor, b: Tensor) -> Tensor:
    """With vectors made into matrices, and one axis of batches that both have in full."""
    left, right = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = [x.expand(*batch, -1, -1).reshape(math.prod(batch), *x.shape[-2:]) for x in (left, right)]
    return torch.bmm(left, right).reshape([*batch, *a.shape[-2:-1], *b.shape[1:][-1:]])


def product_by(product: Product, a: Tensor, b: Tensor, addend: Any = None, beta: Any = 1, alpha: Any = 1) -> Any:
    """`beta * addend + alpha * (a @ b)`. With a `beta` of zero, NaN in the addend does not count."""
    result = product(comparable(a), comparable(b))
    if result is NotImplemented:
        return NotImplemented
    result = times(result, alpha)
    if addend is not None and beta != 0:
        result = result + times(comparable(addend), beta)
    return narrowed(result, a.dtype)


@rewrite(BY_SUM, *MATMULS)
def matmul_by_sum(x: Tensor, other: Tensor) -> Any:
    return product_by(matmul_by_elements, x, other)


@rewrite("written as a product of two batches of matrices", *[op for op in MATMULS if "bmm" not in op])
def matmul_by_bmm(x: Tensor, other: Tensor) -> Any:
    return product_by(matmul_in_batches, x, other)


@rewrite("written as a product of wider integers", "aten._int_mm.default")
def int_mm_by_matmul(x: Tensor, mat2: Tensor) -> Any:
    return x.int() @ mat2.int()


@rewrite(BY_MATMUL, *SCALED_SUMS)
def addmm_by_matmul(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return product_by(torch.matmul, a, b, x, beta, alpha)


@rewrite(BY_SUM, *SCALED_SUMS)
def addmm_by_sum(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return product_by(matmul_by_elements, a, b, x, beta, alpha)


@rewrite(BY_MATMUL, "aten.addbmm.default")
def addbmm_by_matmul(x: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return product_by(torch.matmul, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), x, beta, alpha)


@rewrite("written as a product of two matrices and a sum", "aten.linear.default")
def linear_by_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    def product(x: Tensor, weight: Tensor) -> Tensor:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ weight).reshape([*x.shape[:-1], *weight.shape[1:]])

    return product_by(product, x, weight.t(), bias)


@rewrite(BY_SUM, "aten.linear.default")
def linear_by_sum(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return product_by(matmul_by_elements, x, weight.t(), bias)


@rewrite(BY_MATMUL, "aten.bilinear.default")
def bilinear_by_matmul(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    halves = comparable(input1) @ comparable(weight).transpose(0, 1).flatten(1)
    terms = halves.unflatten(-1, (weight.shape[0], weight.shape[2])) * comparable(input2).unsqueeze(-2)
    total = terms.sum(-1, dtype=terms.dtype)
    return narrowed(total if bias is None else total + comparable(bias), input1.dtype)


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The label of every axis of the operands and of the result, with digits for what an ellipsis stands for."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(hidden)]
    if not arrow:
        right = "..." + "".join(sorted([label for label in left if label.isalpha() and left.count(label) == 1]))
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, right.replace("...", digits)


def aligned(x: Tensor, own: str, labels: Sequence[str]) -> Tensor:
    """`x` with an axis for each of the labels, in their order. One that it has twice becomes a diagonal."""
    for label in labels:
        while own.count(label) > 1:
            first, second = own.index(label), own.rindex(label)
            x, own = x.diagonal(0, first, second), own[:first] + own[first + 1 : second] + own[second + 1 :] + label
    shape = [x.shape[own.index(label)] if label in own else 1 for label in labels]
    return x.permute([own.index(label) for label in labels if label in own]).reshape(shape)


@rewrite(BY_SUM, "aten.einsum.default")
def einsum_by_sum(equation: str, tensors: Sequence[Tensor], *, path: Any = None) -> Any:
    terms, result = einsum_labels(equation, [each.ndim for each in tensors])
    labels = [*result, *sorted({label for term in terms for label in term if label not in result})]
    if len(tensors) == 1 and (len(labels) == len(result) or not tensors[0].is_floating_point()):
        return NotImplemented  # The op gives a view, or widens integers as a sum does.
    factors = [aligned(comparable(each), term, labels) for each, term in zip(tensors, terms, strict=True)]
    if is_too_large(*torch.broadcast_shapes(*[each.shape for each in factors])):
        return NotImplemented
    product = functools.reduce(torch.mul, factors)
    if len(labels) > len(result):
        product = product.flatten(len(result)).sum(-1, dtype=product.dtype)
    return narrowed(product, common_dtype(*tensors))


@rewrite("written as products of slices", "aten.linalg_cross.default", "aten.cross.default")
def cross_by_slices(x: Tensor, other: Tensor, dim: int | None = -1) -> Any:
    if dim is None:
        return NotImplemented
    a, b = comparable(x).split(1, dim), comparable(other).split(1, dim)
    return narrowed(torch.cat([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], dim), x.dtype)


def distances(a: Tensor, b: Tensor, p: float) -> Tensor:
    """Where two points are the same, the distance has no gradient."""
    gaps = a - b
    is_same = ~any_of(gaps != 0)
    return torch.where(is_same, 0, norm_of(torch.where(is_same.unsqueeze(-1), 1, gaps), p))


@rewrite("written as differences and a sum", "aten.cdist.default", "aten._cdist_forward.default")
def cdist_by_differences(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Any:
    if is_too_large(*x1.shape, x2.shape[-2]) or is_empty(x1):
        return NotImplemented
    return in_floats(lambda a, b: distances(a.unsqueeze(-2), b.unsqueeze(-3), p), x1, x2)


@rewrite(BY_MATMUL, "aten.cdist.default", "aten._cdist_forward.default", lossy=True)
def cdist_by_matmul(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Any:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        squares = (a * a).sum(-1).unsqueeze(-1) + (b * b).sum(-1).unsqueeze(-2) - 2 * a @ b.transpose(-2, -1)
        return squares.clamp(min=1e-30).sqrt()

    return in_floats(formula, x1, x2) if p == 2 else NotImplemented


@rewrite("written as differences and a sum", "aten.pdist.default", "aten._pdist_forward.default")
def pdist_by_differences(x: Tensor, p: float = 2.0) -> Any:
    count = x.shape[0]
    if not is_fixed(count) or not 1 < count <= 512 or is_too_large(count, *x.shape) or is_empty(x):
        return NotImplemented
    first = torch.tensor([row for row in range(count) for _ in range(row + 1, count)], device=x.device)
    second = torch.tensor([other for row in range(count) for other in range(row + 1, count)], device=x.device)
    return in_floats(lambda x: distances(x.index_select(0, first), x.index_select(0, second), p), x)
