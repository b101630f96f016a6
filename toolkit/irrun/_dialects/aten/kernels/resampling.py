"""Resizing images and sampling them on a grid.

Coordinates are computed in the operand's precision, as torch does: which pixel is nearest depends on the rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...maths import resampling
from ...maths.accumulate import add_at
from ...maths.contraction import matmul
from ...maths.resampling import Taps
from ...maths.windows import Sizes
from ...registry import Array, Delegate, Namespace, kernel

Scales = Sequence[float | None]
_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _step(real: Any, extent: int, count: int, scale: float | None, align_corners: bool = False) -> Any:
    """The distance between output pixels, in input pixels. A given scale counts, though the size was rounded down."""
    if align_corners:
        return real(extent - 1) / real(count - 1) if count > 1 else real(0)
    return real(1 / scale) if scale else real(extent) / real(count)


def _coordinates(xp: Namespace, count: int, step: Any, align_corners: bool) -> Array:
    if align_corners:
        return xp.arange(count, dtype=step.dtype) * step
    return ((xp.arange(count) + 0.5) * step - 0.5).astype(step.dtype)  # Rounded once, as by a fused multiply-add.


def _takes_shortcuts(self: Array, sizes: Sizes) -> bool:
    """Whether torch's CPU picks its channels-last loop, which alone ignores the scale where a size stays or doubles."""
    channels_last = self.transpose(0, *range(2, self.ndim), 1).flags.c_contiguous
    return (len(sizes) > 1 and channels_last and self.shape[1] > 3) or (len(sizes) == 2 and sum(sizes) <= 128)


def _nearest_sources(
    xp: Namespace, real: Any, extent: int, count: int, scale: float | None, exact: bool, shortcuts: bool
) -> Array:
    step = _step(real, extent, count, None if shortcuts and not exact and count in (extent, 2 * extent) else scale)
    if exact and not shortcuts:
        coordinates = xp.maximum(_coordinates(xp, count, step, False), 0).astype(xp.float64) + 0.5
    else:
        coordinates = (xp.arange(count) + 0.5 * exact) * step
    return xp.minimum(coordinates.astype(xp.float32).astype(xp.int64), extent - 1)


def _nearest(xp: Namespace, self: Array, sizes: Sizes, align_corners: bool, scales: Scales, *, exact: bool) -> Array:
    shortcuts = _takes_shortcuts(self, sizes)
    real = xp.float64 if self.dtype == xp.float64 and not shortcuts else xp.float32
    for axis, (count, scale) in enumerate(zip(sizes, scales, strict=True), -len(sizes)):
        self = xp.take(self, _nearest_sources(xp, real, self.shape[axis], count, scale, exact, shortcuts), axis)
    return self


def _linear(xp: Namespace, extent: int, count: int, step: Any, align_corners: bool) -> Taps:
    if count == extent:  # Copied whatever the scale, yet through both taps, so an infinity still turns into NaN.
        same = xp.arange(count, dtype=step.dtype)
        return [(same, xp.ones_like(same)), (same, xp.zeros_like(same))]
    return resampling.linear_taps(xp, xp.maximum(_coordinates(xp, count, step, align_corners), 0))


def _cubic(xp: Namespace, extent: int, count: int, step: Any, align_corners: bool) -> Taps:
    return resampling.cubic_taps(xp, _coordinates(xp, count, step, align_corners))


def _antialiased(
    shape: Callable[..., Array], radius: int, xp: Namespace, extent: int, count: int, step: Any, align_corners: bool
) -> Taps:
    centers = (xp.arange(count, dtype=step.dtype) + 0.5) * step
    if count == extent:
        return [(xp.arange(count), xp.ones_like(centers))]
    return resampling.filtered_taps(xp, centers, extent, partial(shape, xp), radius, max(step, 1))


def _interpolate(
    taps: Callable[..., Taps], xp: Namespace, self: Array, sizes: Sizes, align_corners: bool, scales: Scales
) -> Array:
    if self.dtype.kind != "f":
        raise Delegate("torch interpolates bytes in fixed point")
    for axis in range(-1, -len(sizes) - 1, -1):
        extent, count = self.shape[axis], sizes[axis]
        step = _step(self.dtype.type, extent, count, scales[axis], align_corners)
        self = resampling.resample(xp, self, axis, taps(xp, extent, count, step, align_corners))
    return self


def _register(resize: Callable[..., Array], *names: str, nearest: bool = False) -> None:
    @kernel(*(f"aten.{name}.default" for name in names), widen=not nearest)
    def upsample(xp: Namespace, self: Array, output_size: Sizes, *options: Any) -> Array:
        align_corners, *scales = (False, *options) if nearest else options
        return resize(xp, self, output_size, align_corners, scales)

    @kernel(*(f"aten.{name}.vec" for name in names), widen=not nearest)
    def upsample_vec(xp: Namespace, input: Array, output_size: Sizes | None, *options: Any) -> Array:
        *align_corners, scales = options
        if output_size is None:
            output_size = tuple(int(extent * scale) for extent, scale in zip(input.shape[2:], scales, strict=True))
        return upsample(xp, input, output_size, *align_corners, *(scales or (None,) * len(output_size)))


def _register_nearest(name: str, exact: bool) -> None:
    _register(partial(_nearest, exact=exact), *(f"{name}{rank}d" for rank in (1, 2, 3)), nearest=True)

    @kernel(*(f"aten.{name}{rank}d_backward.default" for rank in (1, 2, 3)))
    def backward(xp: Namespace, grad: Array, output_size: Sizes, input_size: Sizes, *scales: float | None) -> Array:
        for axis, scale in enumerate(scales, -len(scales)):
            sources = _nearest_sources(xp, xp.float32, input_size[axis], output_size[axis], scale, exact, True)
            grad = add_at(xp, grad, sources, axis, input_size[axis])
        return grad


def _register_filter(taps: Callable[..., Taps], *names: str) -> None:
    _register(partial(_interpolate, taps), *names)

    @kernel(*(f"aten.{name}_backward.default" for name in names))
    def backward(
        xp: Namespace, grad: Array, output_size: Sizes, input_size: Sizes, align_corners: bool, *scales: float | None
    ) -> Array:
        for axis, scale in enumerate(scales, -len(scales)):
            extent, count = input_size[axis], output_size[axis]
            step = _step(grad.dtype.type, extent, count, scale, align_corners)
            grad = resampling.resample_transposed(xp, grad, axis, taps(xp, extent, count, step, align_corners), extent)
        return grad


_register_nearest("upsample_nearest", exact=False)
_register_nearest("_upsample_nearest_exact", exact=True)
_register_filter(_linear, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_register_filter(_cubic, "upsample_bicubic2d")
_register_filter(partial(_antialiased, resampling.triangle, 1), "_upsample_bilinear2d_aa")
_register_filter(partial(_antialiased, partial(resampling.cubic, a=-0.5), 2), "_upsample_bicubic2d_aa")
_register_filter(partial(_antialiased, resampling.lanczos, 3), "_upsample_lanczos2d_aa")


def _grid_taps(xp: Namespace, unit: Array, extent: int, mode: int, padding_mode: int, align_corners: bool) -> Taps:
    def bound(positions: Array) -> Array:
        if padding_mode == _REFLECTION:
            margin = 0 if align_corners else 0.5
            positions = resampling.reflect(xp, positions, -margin, extent - 1 + margin)
        return positions if padding_mode == _ZEROS else xp.clip(positions, 0, extent - 1)

    coordinates = (unit + 1) * ((extent - 1) / 2) if align_corners else (unit + 1) * (extent / 2) - 0.5
    if mode == _BICUBIC:  # The only mode that pads each tap, and not the point that is sampled.
        return [(bound(positions), weights) for positions, weights in resampling.cubic_taps(xp, coordinates)]
    if mode == _NEAREST:
        return [(xp.rint(bound(coordinates)), xp.ones_like(coordinates))]
    return resampling.linear_taps(xp, bound(coordinates))


@kernel("aten.grid_sampler.default", "aten.grid_sampler_2d.default", "aten.grid_sampler_3d.default")
def grid_sampler(
    xp: Namespace, input: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    if not xp.isfinite(grid).all():
        raise Delegate("each of torch's loops has its own way with coordinates that are not finite")
    taps = [
        _grid_taps(xp, grid[..., -1 - axis], extent, interpolation_mode, padding_mode, align_corners)  # x comes first.
        for axis, extent in enumerate(input.shape[2:])
    ]
    return resampling.sample(xp, input, taps)


@kernel("aten.affine_grid_generator.default")
def affine_grid_generator(xp: Namespace, theta: Array, size: Sizes, align_corners: bool) -> Array:
    lines = [(2 * xp.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in size[2:]]
    axes = xp.meshgrid(*lines, indexing="ij")
    points = xp.stack([*axes[::-1], xp.ones_like(axes[0])], -1).astype(theta.dtype)
    return matmul(xp, points.reshape(-1, len(lines) + 1), theta.swapaxes(1, 2)).reshape(
        len(theta), *size[2:], len(lines)
    )
