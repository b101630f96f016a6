"""Sampling an image on a grid or in boxes, and choosing among boxes."""

from __future__ import annotations

import itertools
import math
from functools import reduce

from ...maths.resampling import Taps, cubic_taps, linear_taps, reflect, sample
from ...maths.windows import along
from ...registry import Array, Namespace, kernel
from .geometry import require_fit


@kernel("onnx.GridSample")
def grid_sample(
    xp: Namespace, x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Array:
    mode = mode.removeprefix("bi")  # Its name before opset 20.
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"unknown mode {mode!r} or padding_mode {padding_mode!r}")
    margin = 0 if align_corners else 0.5

    def padded(places: Array, last: int) -> Array:
        if padding_mode == "reflection":
            places = reflect(xp, places, -margin, last + margin)
        return places if padding_mode == "zeros" else xp.clip(places, 0, last)

    data = x if x.dtype.kind == "f" else x.astype(xp.float64)
    all_taps = []
    for extent, normalized in zip(x.shape[2:], xp.moveaxis(grid, -1, 0)[::-1], strict=True):
        places = (normalized + 1) / 2 * (extent - 1 + 2 * margin) - margin
        if mode == "nearest":
            taps = [(xp.rint(places), xp.ones_like(places))]
        else:
            taps = (cubic_taps if mode == "cubic" else linear_taps)(xp, places)
        all_taps.append([(padded(at, extent - 1), weight) for at, weight in taps])
    return sample(xp, data, all_taps).astype(x.dtype, copy=False)


@kernel("onnx.AffineGrid")
def affine_grid(xp: Namespace, theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    require_fit((len(theta), *size.tolist()[2:], 8))
    lines = [
        xp.linspace(-1, 1, extent) if align_corners else (2 * xp.arange(extent) + 1) / extent - 1
        for extent in size.tolist()[2:]
    ]
    mesh = xp.meshgrid(*lines, indexing="ij")
    points = xp.stack((*mesh[::-1], xp.ones_like(mesh[0])), -1).astype(theta.dtype)
    return (points.reshape(-1, len(mesh) + 1) @ theta.swapaxes(1, 2)).reshape(len(theta), *mesh[0].shape, len(mesh))


@kernel("onnx.RoiAlign")
def roi_align(
    xp: Namespace,
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    half_pixel = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    combine = {"avg": xp.add, "max": xp.maximum}[mode.lower()]  # A maximum is over weighted corners, as ONNX has it.
    corners = rois * spatial_scale - 0.5 * half_pixel
    starts, lengths = corners[:, :2], corners[:, 2:] - corners[:, :2]
    lengths = lengths if half_pixel else xp.maximum(lengths, 1)
    result = xp.zeros((len(rois), x.shape[1], output_height, output_width), x.dtype)
    for target, image, (left, top), (width, height) in zip(result, batch_indices, starts, lengths, strict=True):
        if not 0 <= image < len(x):
            raise ValueError(f"batch index {image} is out of range for {len(x)} images")
        if sampling_ratio <= 0:  # It then takes a sample for each pixel of the box.
            require_fit((x.shape[1], abs(int(height)) + 1, abs(int(width)) + 1, 8))
        rows = _bin_taps(xp, top, height, output_height, sampling_ratio, x.shape[2])
        columns = _bin_taps(xp, left, width, output_width, sampling_ratio, x.shape[3])
        terms = (
            x[image][:, along(row, -3), column] * (along(up, -3) * across)
            for (row, up), (column, across) in itertools.product(rows, columns)
        )
        samples = reduce(combine, terms)  # [channel, row, sample, column, sample]
        if samples.size:
            target[...] = samples.mean((2, 4)) if combine is xp.add else samples.max((2, 4))
    return result


def _bin_taps(xp: Namespace, start: Array, length: Array, bins: int, sampling_ratio: int, extent: int) -> Taps:
    """Shaped [bin, sample]. A sample within one pixel of the image reads its edge, and any other is zero."""
    size = length / bins
    samples = sampling_ratio if sampling_ratio > 0 else max(math.ceil(size), 0)
    steps, within = xp.arange(bins, dtype=size.dtype)[:, None], xp.arange(samples, dtype=size.dtype) + 0.5
    places = start + steps * size + within * size / samples
    inside = (places >= -1) & (places <= extent)
    taps = linear_taps(xp, xp.clip(places, 0, extent - 1))
    return [(xp.minimum(at, extent - 1).astype(xp.int64), weight * inside) for at, weight in taps]


@kernel("onnx.NonMaxSuppression")
def non_max_suppression(
    xp: Namespace,
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    limit = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    most_overlap = 0 if iou_threshold is None else iou_threshold.item()
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = xp.minimum(first, second), xp.maximum(first, second)
    selected = []
    for batch, (low, high, classes) in enumerate(zip(lows, highs, scores, strict=True)):
        areas = (high - low).prod(1)
        for label, score in enumerate(classes):
            order = xp.argsort(-score, kind="stable")
            if score_threshold is not None:
                order = order[score[order] > score_threshold.item()]
            for _ in range(limit):
                if not order.size:
                    break
                best, order = order[0], order[1:]
                selected.append((batch, label, int(best)))
                sides = xp.minimum(high[order], high[best]) - xp.maximum(low[order], low[best])
                shared = xp.maximum(sides, 0).prod(1)
                order = order[~(shared / (areas[order] + areas[best] - shared) > most_overlap)]  # 0 / 0 keeps the box.
    return xp.asarray(selected, xp.int64).reshape(-1, 3)
