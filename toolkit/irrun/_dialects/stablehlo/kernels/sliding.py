"""Windows as StableHLO describes them: over a base that is dilated, and then padded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...maths.windows import Window, patches
from ...registry import Array, Namespace
from .constraints import Ints, require, require_lengths
from .slicing import pad, padded_shape


@dataclass(frozen=True)
class Sliding:
    """`window` slides over the trailing axes of what `base` returns, so it has no padding of its own."""

    window: Window
    padding: Sequence[Ints]
    base_dilations: Ints

    @classmethod
    def of(
        cls, size: Ints, strides: Ints, padding: Sequence[Ints], base_dilations: Ints = (), dilations: Ints = ()
    ) -> Sliding:
        """An empty list stands for the default."""
        ones, zeros = (1,) * len(size), (0,) * len(size)
        strides, base_dilations, dilations = strides or ones, base_dilations or ones, dilations or ones
        padding = padding or [(0, 0)] * len(size)
        require_lengths(len(size), strides=strides, padding=padding, dilation=base_dilations, window_dilation=dilations)
        require(all(len(ends) == 2 for ends in padding), "padding must have a low and a high amount for each axis.")
        require(all(n > 0 for n in (*strides, *base_dilations, *dilations)), "Strides and dilations must be positive.")
        return cls(Window(tuple(size), tuple(strides), tuple(dilations), zeros, zeros), padding, base_dilations)

    def counts(self, extents: Ints) -> tuple[int, ...]:
        padded = padded_shape(extents, self.padding, self.base_dilations)
        axes = zip(padded, self.window.span, self.window.stride, strict=True)
        return tuple(max((size - max(span, 0)) // stride + 1, 0) if size > 0 else 0 for size, span, stride in axes)

    def base(self, xp: Namespace, operand: Array, fill: Array) -> Array:
        leading = [0] * (operand.ndim - self.window.rank)
        low, high = ([*leading, *(ends[side] for ends in self.padding)] for side in range(2))
        gaps = [*leading, *(dilation - 1 for dilation in self.base_dilations)]
        return pad(xp, operand, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)

    def windows(self, xp: Namespace, operand: Array, fill: Array) -> Array:
        """A view shaped [*window.size, *counts]."""
        base = self.base(xp, operand, fill)
        if not base.ndim:
            return base
        bits = base.view(f"u{base.itemsize}") if base.itemsize < 4 else base  # Strided views lose ml_dtypes' types.
        return patches(xp, bits, self.window).view(base.dtype)
