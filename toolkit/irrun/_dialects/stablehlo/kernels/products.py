"""Dot products. They run at full precision, whatever `precision_config` or `algorithm` permit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._graph.memory import allocatable
from ...._graph.types import is_inexact, is_narrow
from ...maths.contraction import matmul
from ...registry import Array, Namespace, kernel
from .constraints import Ints, element_type, other_axes, require, require_axes, require_lengths, require_same
from .elements import convert
from .elementwise import multiply
from .folding import SHORT

_SMALL = 1 << 16  # The number of elements up to which speed is of no account.


def sum_of_products(
    xp: Namespace, product: Callable[[Array, Array], Array], lhs: Array, rhs: Array, depth: int, result_type: Any
) -> Array:
    """Run `product`, which adds up `depth` terms, in a type that BLAS has and that loses nothing of the result's."""
    dtype = element_type(result_type)
    if is_inexact(dtype):
        require(dtype.kind == "c" or "c" not in (lhs.dtype.kind, rhs.dtype.kind), "Its result must be complex too.")
        floats = [each for each in (dtype, lhs.dtype, rhs.dtype) if is_inexact(each) and not is_narrow(each)]
        wide = np.result_type("float64" if depth > SHORT and lhs.size + rhs.size <= _SMALL else "float32", *floats)
        return convert(xp, product(lhs.astype(wide, copy=False), rhs.astype(wide, copy=False)), dtype)
    require(not is_inexact(lhs.dtype) and not is_inexact(rhs.dtype), "Its operands must be integers, as its result is.")
    lhs, rhs = (each.astype(bool if dtype.kind == "b" else "int64").astype("int64", copy=False) for each in (lhs, rhs))
    largest = [max(int(each.max(initial=0)), -int(each.min(initial=0))) for each in (lhs, rhs)]
    if math.prod(largest) * depth < 1 << 53:
        lhs, rhs = lhs.astype("float64"), rhs.astype("float64")
    return convert(xp, product(lhs, rhs).astype("int64"), dtype)


def is_short(operand: Array, depth: int, result_size: int) -> bool:
    """Whether to fold like a short reduction. BLAS fuses multiplications into additions, on some processors."""
    return operand.dtype.kind in "fc" and depth <= SHORT and result_size <= _SMALL


def matrix_product(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    shape = (*lhs.shape[:-1], rhs.shape[-1])
    if not is_short(lhs, lhs.shape[-1], math.prod(shape)):
        return matmul(xp, lhs, rhs)
    total = xp.zeros(shape, lhs.dtype)
    for term in range(lhs.shape[-1]):
        total += multiply(xp, lhs[..., term, None], rhs[..., term, None, :])
    return total


@kernel("stablehlo.dot_general")
def dot_general(
    xp: Namespace,
    lhs: Array,
    rhs: Array,
    *,
    lhs_batching_dimensions: Ints = (),
    rhs_batching_dimensions: Ints = (),
    lhs_contracting_dimensions: Ints = (),
    rhs_contracting_dimensions: Ints = (),
    result_type: Any,
) -> Array:
    left, batch, rows, depth = _matrices(lhs, lhs_batching_dimensions, lhs_contracting_dimensions)
    right, other_batch, columns, other_depth = _matrices(rhs, rhs_batching_dimensions, rhs_contracting_dimensions)
    require_same("The batch sizes", [batch, other_batch])
    require_same("The contracted sizes", [depth, other_depth])
    shape = allocatable((*batch, *rows, *columns), element_type(result_type))
    product = sum_of_products(
        xp, lambda a, b: matrix_product(xp, a, b.swapaxes(1, 2)), left, right, math.prod(depth), result_type
    )
    return product.reshape(shape)


def _matrices(operand: Array, batching: Ints, contracting: Ints) -> tuple[Array, Ints, Ints, Ints]:
    """The operand as [batch, free, contracted], and the sizes that make up each of the three."""
    require_axes("The batching and contracting dimensions", (*batching, *contracting), operand.ndim)
    groups = (batching, other_axes(operand.ndim, batching, contracting), contracting)
    batch, free, depth = ([operand.shape[axis] for axis in axes] for axes in groups)
    ordered = operand.transpose([axis for axes in groups for axis in axes])
    return ordered.reshape(math.prod(batch), math.prod(free), math.prod(depth)), batch, free, depth


@kernel("stablehlo.dot")
def dot(xp: Namespace, lhs: Array, rhs: Array, *, result_type: Any) -> Array:
    require({lhs.ndim, rhs.ndim} <= {1, 2}, "Its operands must be vectors or matrices.")
    return dot_general(
        xp, lhs, rhs, lhs_contracting_dimensions=[lhs.ndim - 1], rhs_contracting_dimensions=[0], result_type=result_type
    )


@kernel("stablehlo.einsum")
def einsum(xp: Namespace, lhs: Array, rhs: Array, *, einsum_config: str, result_type: Any) -> Array:
    def product(a: Array, b: Array) -> Array:
        return xp.asarray(xp.einsum(einsum_config, a, b, optimize=True))

    return sum_of_products(xp, product, lhs, rhs, lhs.size * rhs.size, result_type)


@kernel("stablehlo.unary_einsum")
def unary_einsum(xp: Namespace, operand: Array, *, einsum_config: str, result_type: Any) -> Array:
    return einsum(xp, xp.ones((), operand.dtype), operand, einsum_config=f",{einsum_config}", result_type=result_type)


@kernel("chlo.ragged_dot", "stablehlo.ragged_dot")
def ragged_dot(
    xp: Namespace,
    lhs: Array,
    rhs: Array,
    group_sizes: Array,
    *,
    lhs_batching_dimensions: Ints = (),
    rhs_batching_dimensions: Ints = (),
    lhs_contracting_dimensions: Ints = (),
    rhs_contracting_dimensions: Ints = (),
    lhs_ragged_dimensions: Ints = (),
    rhs_group_dimensions: Ints = (),
    result_type: Any,
) -> Array:
    batching, contracting = lhs_batching_dimensions, lhs_contracting_dimensions
    require_lengths(1, lhs_ragged_dimensions=lhs_ragged_dimensions)
    require_axes("lhs_ragged_dimensions", lhs_ragged_dimensions, lhs.ndim)
    require_axes("rhs_group_dimensions", rhs_group_dimensions, rhs.ndim)
    (ragged,), free = lhs_ragged_dimensions, other_axes(lhs.ndim, batching, contracting)
    require_lengths(int(ragged in free), rhs_group_dimensions=rhs_group_dimensions)

    def product(left: Array, right: Array) -> Array:
        def without_group(axes: Ints) -> list[int]:
            return [axis - sum(group < axis for group in rhs_group_dimensions) for axis in axes]

        return dot_general(
            xp,
            left,
            right,
            lhs_batching_dimensions=batching,
            rhs_batching_dimensions=without_group(rhs_batching_dimensions),
            lhs_contracting_dimensions=contracting,
            rhs_contracting_dimensions=without_group(rhs_contracting_dimensions),
            result_type=result_type,
        )

    if ragged in batching:
        return product(lhs, rhs)
    axes = [*batching, *(free if ragged in free else contracting)]
    masks = _group_masks(xp, group_sizes, lhs.shape, axes[: axes.index(ragged) + 1])
    zero = xp.zeros((), lhs.dtype)
    if ragged in contracting:
        return xp.stack([product(xp.where(mask, lhs, zero), rhs) for mask in masks])
    groups = xp.moveaxis(rhs, rhs_group_dimensions[0], 0)
    require_same("The numbers of groups", [len(masks), len(groups)])
    result = xp.zeros((), element_type(result_type))
    for mask, group in zip(masks, groups, strict=True):
        part = product(lhs, group)
        rows = mask.transpose([*axes, *contracting])
        result = xp.where(rows.reshape(rows.shape[: len(axes)] + (1,) * (part.ndim - len(axes))), part, result)
    return result


def _group_masks(xp: Namespace, group_sizes: Array, shape: Ints, axes: Ints) -> list[Array]:
    """Where each group lies along the last of `axes`. Its size may differ along the others."""
    sizes = group_sizes.astype("int64")
    require(sizes.ndim and sizes.shape[-1] and (sizes >= 0).all(), "It needs groups, of sizes that are not negative.")
    if sizes.ndim > 1:
        require_same("The leading sizes of lhs and groups", [tuple(shape[a] for a in axes[:-1]), sizes.shape[:-1]])
    ends, positions, masks = xp.cumsum(sizes, -1), xp.arange(shape[axes[-1]]), []
    for group in range(sizes.shape[-1]):
        mask = (positions >= (ends - sizes)[..., group, None]) & (positions < ends[..., group, None])
        mask = mask.reshape((1,) * (len(shape) - mask.ndim) + mask.shape)
        masks.append(xp.moveaxis(mask, range(-len(axes), 0), axes))
    return masks
