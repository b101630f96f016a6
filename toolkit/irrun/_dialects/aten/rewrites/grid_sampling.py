"""Sampling an image on a grid, and the grid of an affine map."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from ...rewrites import rewrite
from ._axes import along, cast, positions, widened
from .resizing import cubic_weights

_SAMPLERS = ["aten.grid_sampler.default", "aten.grid_sampler_2d.default", "aten.grid_sampler_3d.default"]
_CAVEAT = "may differ where the grid is not finite"


def bounded_coordinates(at: torch.Tensor, size: int, padding_mode: int, align_corners: bool) -> torch.Tensor:
    """Coordinates under a padding mode: 0 is zeros, 1 the border, 2 reflection."""
    if padding_mode == 2:
        low, span = (0, torch.sym_max(size - 1, 1)) if align_corners else (-0.5, size)
        at = (at - low).abs()
        at = at - (at / (2 * span)).floor() * (2 * span)
        at = torch.minimum(at, 2 * span - at) + low
    return at if padding_mode == 0 else at.clamp(0, size - 1)


def grid_taps(unit: torch.Tensor, size: int, mode: int, padding_mode: int, align_corners: bool) -> list[Any]:
    """The pixel and weight of each tap along an axis. Mode 0 is linear, 1 nearest, 2 cubic."""
    at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
    if mode == 2:  # It pads each tap, and not the point that is sampled.
        taps = [at.floor() + offset for offset in (-1, 0, 1, 2)]
        return [
            (bounded_coordinates(tap, size, padding_mode, align_corners), cubic_weights((tap - at).abs(), -0.75))
            for tap in taps
        ]
    at = bounded_coordinates(at, size, padding_mode, align_corners)
    if mode == 1:
        return [(at.round(), torch.ones_like(at))]
    first = at.floor()
    return [(first, first + 1 - at), (first + 1, at - first)]


def sample_grid(
    fetch: Any, input: torch.Tensor, grid: torch.Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> torch.Tensor:
    """`F.grid_sample`, from a function that fetches `[batch, points]` of `[batch, channels, pixels]`."""
    pixels, points = widened(input).flatten(2), widened(grid).flatten(1, -2)
    axes = []
    for axis, size in enumerate(input.shape[2:]):
        taps = grid_taps(points[..., -1 - axis], size, interpolation_mode, padding_mode, align_corners)
        pitch = math.prod(input.shape[3 + axis :])
        axes.append([(at.long().clamp(0, size - 1) * pitch, weight, (at >= 0) & (at < size)) for at, weight in taps])
    terms = []
    for (index, weight, is_inside), *others in itertools.product(*axes):
        for offset, factor, is_within in others:
            index, weight, is_inside = index + offset, weight * factor, is_inside & is_within
        terms.append(torch.where(is_inside[:, None], fetch(pixels, index), 0) * weight[:, None])
    return cast(sum(terms[1:], terms[0]), input.dtype).reshape(*input.shape[:2], *grid.shape[1:-1])


def fetch_elements(pixels: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return pixels.gather(2, index[:, None].expand(-1, pixels.shape[1], -1))


def fetch_rows(pixels: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    batch, channels, count = pixels.shape
    rows = index + positions(batch, pixels)[:, None] * count
    found = pixels.transpose(1, 2).flatten(0, 1).index_select(0, rows.flatten())
    return found.reshape(*index.shape, channels).transpose(1, 2)


@rewrite("written as gathers of elements", *_SAMPLERS, caveat=_CAVEAT)
def sample_by_elements(*args: Any) -> Any:
    return sample_grid(fetch_elements, *args)


@rewrite("written as gathers of rows", *_SAMPLERS, caveat=_CAVEAT)
def sample_by_rows(*args: Any) -> Any:
    return sample_grid(fetch_rows, *args)


@rewrite("written as products and sums", "aten.affine_grid_generator.default")
def affine_grid_by_sums(theta: torch.Tensor, size: Sequence[int], align_corners: bool) -> Any:
    rank = len(size) - 2
    columns = [column.reshape(size[0], *[1] * rank, rank) for column in widened(theta).unbind(2)]
    grid = columns[rank]
    for axis in range(rank):  # The first column is that of the last axis.
        count = size[-1 - axis]
        line = 2 * positions(count, theta).to(grid.dtype) + 1 - count
        line = line / (torch.sym_max(count - 1, 1) if align_corners else count)
        grid = grid + columns[axis] * along(line, -2 - axis)
    return cast(grid, theta.dtype)
