"""Padding in each mode, one axis after another. A negative width cuts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...rewrites import rewrite
from ._axes import along, cropped, positions

_PADS = [
    "aten.pad.default",
    "aten.constant_pad_nd.default",
    "aten._pad_circular.default",
    *(f"aten.{mode}_pad{rank}d.default" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
]


def pad_axes(widen: Any, op: Any, x: torch.Tensor, pad: Sequence[int], *given: Any) -> Any:
    """Padding, from a function that widens one axis. `given` is the mode and the value, as far as the op takes them."""
    if "aten.pad." in str(op):
        mode, value = given + ("constant", None)[len(given) :]
    else:
        mode = next(mode for mode in ("constant", "circular", "reflect", "replicate") if mode[:-1] in str(op))
        value = given[0] if given else None
    result = x
    for at in range(len(pad) // 2):
        axis, before, after = -1 - at, pad[2 * at], pad[2 * at + 1]
        cuts = torch.sym_max(-before, 0), torch.sym_max(-after, 0)
        widths = torch.sym_max(before, 0), torch.sym_max(after, 0)
        if mode == "circular":  # It alone wraps what is left after the cut.
            result, cuts = cropped(result, axis, *cuts), (0, 0)
            if before > result.shape[axis] or after > result.shape[axis]:
                return NotImplemented
        if not statically_known_true(sum(widths) == 0):
            result = widen(result, axis, *widths, mode, value or 0)
        if result is NotImplemented:
            return NotImplemented
        result = cropped(result, axis, *cuts)
    return x.clone() if result is x else result


def joined_margins(x: torch.Tensor, axis: int, before: int, after: int, mode: str, value: Any) -> torch.Tensor:
    size = x.shape[axis]
    parts = [x]
    for width, is_before in ((before, True), (after, False)):
        if statically_known_true(width == 0):
            continue
        shape = list(x.shape)
        shape[axis] = width
        if mode == "constant":
            margin = x.new_full(shape, value)
        elif mode == "replicate":
            margin = x.narrow(axis, 0 if is_before else size - 1, 1).expand(shape)
        elif mode == "reflect":
            margin = x.narrow(axis, 1 if is_before else size - 1 - width, width).flip(axis)
        else:
            margin = x.narrow(axis, size - width if is_before else 0, width)
        parts = [margin, *parts] if is_before else [*parts, margin]
    return torch.cat(parts, axis)


def gathered_margins(x: torch.Tensor, axis: int, before: int, after: int, mode: str, value: Any) -> Any:
    size = x.shape[axis]
    if size == 0:
        return NotImplemented
    at = positions(before + size + after, x) - before
    if mode == "reflect":
        return x.index_select(axis, size - 1 - (size - 1 - at.abs()).abs())
    if mode == "circular":
        return x.index_select(axis, (at + size) % size)
    nearest = at.clamp(0, size - 1)
    x = x.index_select(axis, nearest)
    return x if mode == "replicate" else torch.where(along(at == nearest, axis), x, x.new_full((), value))


@rewrite("written as slices and joins", *_PADS)
def pad_by_joins(op: Any, *args: Any) -> Any:
    return pad_axes(joined_margins, op, *args)


@rewrite("written as gathers", *_PADS)
def pad_by_gathers(op: Any, *args: Any) -> Any:
    return pad_axes(gathered_margins, op, *args)
