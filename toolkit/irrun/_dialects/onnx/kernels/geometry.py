"""The attributes that ONNX's convolutions and pools share, as a `Window`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...._graph.memory import allocatable
from ...maths.windows import Sizes, Window
from ...registry import Array


def explicit_window(size: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes) -> Window:
    rank = len(size)
    strides, dilations, pads = strides or (1,) * rank, dilations or (1,) * rank, pads or (0,) * 2 * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise ValueError(f"strides {strides}, dilations {dilations} and pads {pads} do not fit {rank} spatial axes")
    if min((*size, *strides, *dilations), default=0) < 1:
        raise ValueError(f"the kernel {tuple(size)}, strides {strides} and dilations {dilations} must be positive")
    return Window(tuple(size), tuple(strides), tuple(dilations), tuple(pads[:rank]), tuple(pads[rank:]))


def window_over(
    shape: Sizes, size: Sequence[int], strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> Window:
    """The window for an input of [batch, channels, *spatial]."""
    if len(shape) != len(size) + 2:
        raise ValueError(f"a kernel of {tuple(size)} needs an input of rank {len(size) + 2}, not {len(shape)}")
    window = explicit_window(size, strides, dilations, pads if auto_pad in ("NOTSET", "") else ())
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        axes = zip(shape[2:], window.stride, window.span, strict=True)
        totals = [(extent - 1) // stride * stride + span - extent for extent, stride, span in axes]
        window = with_padding(window, totals, upper=auto_pad == "SAME_UPPER")
    elif auto_pad not in ("NOTSET", "", "VALID"):
        raise ValueError(f"unknown auto_pad {auto_pad!r}")
    require_fit((*shape[:2], *window.padded(shape)))
    return window


def with_padding(window: Window, totals: Sequence[int], *, upper: bool) -> Window:
    """Share each axis's padding between its ends. An odd element goes to the end if `upper`."""
    totals = [max(total, 0) for total in totals]
    less, more = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return replace(window, low=less, high=more) if upper else replace(window, low=more, high=less)


def require_fit(shape: Sequence[int]) -> None:
    """For sizes that come from attributes or values, and that the engine has therefore not seen in a type."""
    allocatable(shape, np.dtype("float32"))


def per_channel(vector: Array, rank: int) -> Array:
    """`vector` shaped to broadcast along axis 1 of a tensor of `rank`."""
    return vector.reshape(-1, *(1,) * (rank - 2))
