"""Convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...._graph.memory import allocatable
from ...maths.convolution import convolve
from ...maths.windows import patches
from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_ints, element_type, require, require_axes, require_lengths, require_same
from .products import is_short, matrix_product, sum_of_products
from .sliding import Sliding


@kernel("stablehlo.convolution", "stablehlo.dynamic_conv")
def convolution(
    xp: Namespace,
    lhs: Array,
    rhs: Array,
    dynamic_padding: Array | None = None,
    *,
    window_strides: Ints = (),
    padding: Sequence[Ints] = (),
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    window_reversal: Sequence[bool] = (),
    input_batch_dimension: int = 0,
    input_feature_dimension: int = 0,
    input_spatial_dimensions: Ints = (),
    kernel_input_feature_dimension: int = 0,
    kernel_output_feature_dimension: int = 0,
    kernel_spatial_dimensions: Ints = (),
    output_batch_dimension: int = 0,
    output_feature_dimension: int = 0,
    output_spatial_dimensions: Ints = (),
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    result_type: Any,
) -> Array:
    orders = {
        "input": (input_batch_dimension, input_feature_dimension, *input_spatial_dimensions),
        "kernel": (kernel_output_feature_dimension, kernel_input_feature_dimension, *kernel_spatial_dimensions),
        "output": (output_batch_dimension, output_feature_dimension, *output_spatial_dimensions),
    }
    require_same("The ranks of the operands and dimension numbers", [lhs.ndim, rhs.ndim, *map(len, orders.values())])
    for name, order in orders.items():
        require_axes(f"The {name} dimensions", order, lhs.ndim)
    require_lengths(lhs.ndim - 2, window_reversal=window_reversal or input_spatial_dimensions)
    lhs, rhs = lhs.transpose(orders["input"]), rhs.transpose(orders["kernel"])
    rhs = xp.flip(rhs, tuple(2 + axis for axis, flipped in enumerate(window_reversal) if flipped))

    groups = feature_group_count * batch_group_count
    require(min(feature_group_count, batch_group_count) == 1, "One group count must be 1, and the other positive.")
    require(len(lhs) % batch_group_count == len(rhs) % groups == 0, "The batch or features do not split into groups.")
    require_same("The input's and the kernel's features", [lhs.shape[1], rhs.shape[1] * feature_group_count])
    batch, extents = len(lhs) // batch_group_count, lhs.shape[2:]
    # Groups of the batch become groups of features.
    lhs = lhs.reshape(batch_group_count, batch, *lhs.shape[1:]).swapaxes(0, 1)
    lhs = lhs.reshape(batch, groups * rhs.shape[1], *extents)

    padding = padding if dynamic_padding is None else as_ints(dynamic_padding, 2)
    sliding = Sliding.of(rhs.shape[2:], window_strides, padding, lhs_dilation, rhs_dilation)
    shape = allocatable((batch, len(rhs), *sliding.counts(extents)), element_type(result_type))

    def product(operand: Array, weight: Array) -> Array:
        if 0 in shape or not weight.size:
            return xp.zeros(shape, operand.dtype)
        base, depth = sliding.base(xp, operand, xp.zeros((), operand.dtype)), math.prod(weight.shape[1:])
        if extents and not is_short(operand, depth, math.prod(shape)):
            return convolve(xp, base, weight, sliding.window, groups)
        columns = (patches(xp, base, sliding.window) if extents else base).reshape(batch, groups, depth, -1)
        matrices = xp.broadcast_to(weight.reshape(groups, -1, depth), (batch, groups, len(weight) // groups, depth))
        return matrix_product(xp, matrices, columns).reshape(shape)

    result = sum_of_products(xp, product, lhs, rhs, math.prod(rhs.shape[1:]), result_type)
    return xp.moveaxis(result, range(result.ndim), orders["output"])
