"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...._graph.types import is_inexact
from ...maths.resampling import Taps, cubic, resample, triangle
from ...maths.windows import Sizes, along
from ...registry import Array, Namespace, kernel
from .geometry import require_fit


@dataclass(frozen=True)
class _Axis:
    """`extent` elements become `count`. The scale is `scaled / extent`, which keeps exact what can be."""

    index: int  # Negative.
    extent: int
    count: int
    scaled: float
    roi: tuple[float, float]


@kernel("onnx.Upsample")
def upsample(xp: Namespace, x: Array, factors: Array = None, *, mode: str = "nearest", scales: tuple = ()) -> Array:
    """Also Resize-10. Neither says how it rounds; ONNX's examples round down when enlarging and up when shrinking."""
    factors = xp.asarray(scales, xp.float32) if factors is None else factors
    return resize(
        xp, x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="by_scale", opset=11
    )


@kernel("onnx.Resize")
def resize(
    xp: Namespace,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sizes = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Array:
    if opset < 11:
        return upsample(xp, x, roi, mode=mode)
    if mode not in ("nearest", "linear", "cubic"):
        raise ValueError(f"unknown mode {mode!r}")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    plan = _plan(xp, x.shape, axes, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    counts = {axis.index: axis.count for axis in plan}
    require_fit([counts.get(index, x.shape[index]) for index in range(-x.ndim, 0)])
    result = x if mode == "nearest" or is_inexact(x.dtype) else x.astype(xp.float64)
    outside = []
    for axis in sorted(plan, key=lambda axis: axis.count - axis.extent):  # Shrink first: the rest then costs less.
        if axis.extent == axis.scaled and axis.roi == (0, 1):
            continue
        places = _coordinates(xp, axis, coordinate_transformation_mode)
        # Scales and regions are only float32, so 3 / 0.6 must count as 5 where a choice hangs on it.
        rounded = places.astype(xp.float32)
        if crops:
            outside.append(along((rounded < 0) | (rounded > axis.extent - 1), axis.index))
        if mode == "nearest":
            indices = _nearest(xp, rounded, nearest_mode, shrinks=axis.scaled < axis.extent)
            result = xp.take(result, xp.clip(indices, 0, axis.extent - 1).astype(xp.int64), axis.index)
        else:
            taps = _taps(xp, axis, places, cubic_coeff_a if mode == "cubic" else None, antialias, exclude_outside)
            result = resample(xp, result, axis.index, [(at, weight.astype(result.dtype)) for at, weight in taps])
    for mask in outside:
        result = xp.where(mask, xp.asarray(extrapolation_value).astype(result.dtype), result)
    if result.dtype != x.dtype:
        result = xp.clip(xp.rint(result), xp.iinfo(x.dtype).min, xp.iinfo(x.dtype).max).astype(x.dtype)
    return result


def _plan(
    xp: Namespace, shape: Sizes, axes: Sizes, roi: Array | None, scales: Array | None, sizes: Array | None, policy: str
) -> list[_Axis]:
    indices = [range(-len(shape), 0)[axis] for axis in axes or range(len(shape))]
    extents = [shape[index] for index in indices]
    scales, sizes, roi = (given if given is not None and given.size else None for given in (scales, sizes, roi))
    target = scales if sizes is None else sizes
    if target is None or target.shape != (len(indices),) or not (target >= 0).all():
        raise ValueError(f"either scales or sizes must hold {len(indices)} numbers, none negative")
    if sizes is None:
        scaled = [extent * scale for extent, scale in zip(extents, target.tolist(), strict=True)]
        counts = [int(size) for size in scaled]
    elif policy == "stretch":
        scaled = counts = sizes.tolist()
    else:
        choose = {"not_larger": min, "not_smaller": max}[policy]
        size, per = choose(zip(sizes.tolist(), extents, strict=True), key=lambda pair: pair[0] / pair[1])
        scaled = [extent * size / per for extent in extents]
        counts = [int(size + 0.5) for size in scaled]
    regions = [(0, 1)] * len(indices) if roi is None else map(tuple, roi.reshape(2, len(indices)).T.tolist())
    return [_Axis(*fields) for fields in zip(indices, extents, counts, scaled, regions, strict=True)]


def _coordinates(xp: Namespace, axis: _Axis, transformation: str) -> Array:
    """Where in the input each element of the output lies."""
    steps, last = xp.arange(axis.count, dtype=xp.float64), axis.extent - 1
    centers = (steps + 0.5) * axis.extent / axis.scaled
    match transformation:
        case "half_pixel":
            return centers - 0.5
        case "half_pixel_symmetric":
            return centers - 0.5 + axis.extent / 2 * (1 - axis.count / (axis.scaled or 1))
        case "pytorch_half_pixel":
            return centers - 0.5 if axis.count > 1 else steps
        case "tf_half_pixel_for_nn":
            return centers
        case "asymmetric":
            return steps * axis.extent / axis.scaled
        case "align_corners":
            return steps * last / max(axis.count - 1, 1)
        case "tf_crop_and_resize":
            start, end = axis.roi
            return (start + (steps / (axis.count - 1) if axis.count > 1 else steps + 0.5) * (end - start)) * last
    raise ValueError(f"unknown coordinate_transformation_mode {transformation!r}")


def _nearest(xp: Namespace, places: Array, rounding: str, *, shrinks: bool) -> Array:
    match rounding:
        case "round_prefer_floor":
            return xp.ceil(places - 0.5)
        case "round_prefer_ceil":
            return xp.floor(places + 0.5)
        case "floor" | "ceil" | "by_scale":
            return xp.ceil(places) if rounding == "ceil" or (rounding == "by_scale" and shrinks) else xp.floor(places)
    raise ValueError(f"unknown nearest_mode {rounding!r}")


def _taps(xp: Namespace, axis: _Axis, places: Array, a: float | None, antialias: int, exclude_outside: int) -> Taps:
    """Linear where `a` is None, else cubic."""
    stretch = max(axis.extent / axis.scaled, 1) if antialias and axis.count else 1
    reach = math.ceil((1 if a is None else 2) * stretch)
    positions = xp.floor(places) + xp.arange(1 - reach, reach + 1)[:, None]
    distances = (positions - places) / stretch
    weights = triangle(xp, distances) if a is None else cubic(xp, distances, a)
    if exclude_outside:
        weights = xp.where((positions >= 0) & (positions < axis.extent), weights, 0)
    total = weights.sum(0)
    return list(zip(positions, weights / xp.where(total == 0, 1, total), strict=True))
