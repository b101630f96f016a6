"""Rewrites of dot products and convolutions. They multiply and add in the result's dtype, or in 32 bits if more."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..kernels.constraints import other_axes
from ..kernels.sliding import Sliding
from .basic import complex_product, concatenate, flipped, matmul, moved, pad, total, unpermuted, wide_dtype
from .equivalence import equivalence
from .original import Original
from .reductions import tap
from .tensor import MOST_ELEMENTS, MOST_OPS, Tensor, apply, only_if

_MOST_GROUPS = 32


def _accumulating(op: Original) -> list[Tensor]:
    only_if(op.result.size and all(each.size for each in op.operands))
    widest = max((op.result, *op.operands), key=lambda each: (each.kind == op.result.kind, each.bits))
    return [each.astype(wide_dtype(widest)) for each in op.operands]


def _matrices(op: Original) -> tuple[Tensor, Tensor]:
    """The operands of a dot product, as [batch, rows, depth] and [batch, depth, columns]."""
    stacks = []
    for side, x in zip(("lhs", "rhs"), _accumulating(op), strict=True):
        batch, depth = (op.attrs.get(f"{side}_{kind}_dimensions", ()) for kind in ("batching", "contracting"))
        if op.name == "dot":
            depth = [x.ndim - 1 if side == "lhs" else 0]
        free = other_axes(x.ndim, batch, depth)
        groups = (batch, free, depth) if side == "lhs" else (batch, depth, free)
        sizes = (math.prod(x.shape[axis] for axis in group) for group in groups)
        stacks.append(x.transpose(*(axis for group in groups for axis in group)).reshape(*sizes))
    return stacks[0], stacks[1]


@equivalence("written as a plain matrix product", "dot_general", "dot")
def plain_product(*_: Tensor, op: Original) -> Tensor:
    return matmul(*_matrices(op)).reshape(*op.result.shape)


@equivalence("written as a multiplication and a sum", "dot_general", "dot")
def multiplied_and_summed(*_: Tensor, op: Original) -> Tensor:
    def product(a: Tensor, b: Tensor) -> Tensor:
        return total(a[:, :, None, :] * b.mT[:, None, :, :], -1)

    a, b = _matrices(op)
    only_if(a.size * b.shape[-1] <= 4 * MOST_ELEMENTS)
    return (complex_product(product, a, b) if a.kind == "c" else product(a, b)).reshape(*op.result.shape)


@dataclass(frozen=True)
class _Convolution:
    """One with its padding, its dilation of the input and its reversal done, and its groups apart."""

    x: Tensor  # [*spatial, group, batch, feature]
    kernel: Tensor  # [*spatial, group, feature, output feature]
    sliding: Sliding
    counts: Sequence[int]  # The result's spatial sizes.
    output_order: Sequence[int]

    @classmethod
    def of(cls, op: Original) -> _Convolution:
        def order(side: str, *names: str) -> list[int]:
            spatial = op.attrs.get(f"{side}_spatial_dimensions", ())
            return [*spatial, *(op.attrs.get(f"{side}_{name}_dimension", 0) for name in names)]

        x, kernel = _accumulating(op)
        x = x.transpose(*order("input", "batch", "feature"))
        kernel = kernel.transpose(*order("kernel", "input_feature", "output_feature"))
        kernel = flipped(kernel, [axis for axis, flips in enumerate(op.attrs.get("window_reversal", ())) if flips])
        names = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
        sliding = Sliding.of(kernel.shape[:-2], *(op.attrs.get(name, ()) for name in names))
        counts = sliding.counts(x.shape[:-2])
        x = pad(x, 0, [*sliding.padding, (0, 0), (0, 0)], [*sliding.base_dilations, 1, 1])
        *spatial, batch, features = x.shape
        if (groups := op.attrs.get("batch_group_count", 1)) > 1:
            x = x.reshape(*spatial, groups, batch // groups, features)
        else:
            groups = op.attrs.get("feature_group_count", 1)
            x = moved(x.reshape(*spatial, batch, groups, features // groups), -2, -3)
        kernel = moved(kernel.reshape(*kernel.shape[:-1], groups, kernel.shape[-1] // groups), -2, -3)
        return cls(x, kernel, sliding, counts, order("output", "batch", "feature"))


@equivalence("written as plain convolutions, with channels last", "convolution")
def plain_convolution(*_: Tensor, op: Original) -> Tensor:
    """Each has two spatial axes or more, one group, and no padding."""
    conv = _Convolution.of(op)
    groups, window = conv.x.shape[-3], conv.sliding.window
    only_if(groups <= _MOST_GROUPS)
    ones = (1,) * max(2 - window.rank, 0)

    def convolved(x: Tensor, kernel: Tensor) -> Tensor:
        shape = x.shape[0], *ones, *conv.counts, kernel.shape[-1]
        operands = [x.reshape(x.shape[0], *ones, *x.shape[1:]), kernel.reshape(*ones, *kernel.shape)]
        steps = {"window_strides": (*ones, *window.stride), "rhs_dilation": (*ones, *window.dilation)}
        return apply("convolution", operands, x.dtype, shape, **steps).reshape(shape[0], *conv.counts, shape[-1])

    pairs = [(moved(conv.x[..., group, :, :], -2, 0), conv.kernel[..., group, :, :]) for group in range(groups)]
    parts = [complex_product(convolved, *pair) if conv.x.kind == "c" else convolved(*pair) for pair in pairs]
    return unpermuted(moved(concatenate(parts, -1), 0, -2), conv.output_order)


@equivalence("written as strided slices and matrix products", "convolution")
def convolution_by_slicing(*_: Tensor, op: Original) -> Tensor:
    conv = _Convolution.of(op)
    (groups, batch, features), size = conv.x.shape[-3:], conv.sliding.window.size
    only_if(math.prod(size) <= MOST_OPS // 8)
    x, rows = moved(conv.x, -3, 0), math.prod(conv.counts) * batch
    whole = Sliding.of((1, *size), (1, *conv.sliding.window.stride), (), (), (1, *conv.sliding.window.dilation))
    products = [
        matmul(tap(x, whole, (0, *at), (groups, *conv.counts)).reshape(groups, rows, features), conv.kernel[*at, ...])
        for at in np.ndindex(*size)
    ]
    result = moved(sum(products[1:], products[0]), 0, 1)
    return unpermuted(result.reshape(*conv.counts, batch, groups * result.shape[-1]), conv.output_order)
