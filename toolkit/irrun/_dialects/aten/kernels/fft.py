"""Fourier transforms. Each is a complex, real-to-complex or complex-to-real transform under some scaling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...maths.windows import Sizes, pad, patches, per_axis, symmetric
from ...registry import Array, Namespace, Unsupported, kernel
from .promotion import promote

# The result is divided by the number of points to one of these powers, which `_fft_*` ops choose by position.
_POWERS = (0, 0.5, 1)
_FORWARD_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _scaled(result: Array, sizes: Sizes, power: float) -> Array:
    return result / math.prod(sizes) ** power if power else result


def _complex(xp: Namespace, signal: Array, sizes: Sizes, axes: Sizes, forward: bool) -> Array:
    signal = signal.astype(xp.result_type(signal.dtype, xp.complex64), copy=False)
    return xp.fft.fftn(signal, sizes, axes) if forward else xp.fft.ifftn(signal, sizes, axes, "forward")


def _from_real(xp: Namespace, signal: Array, sizes: Sizes, axes: Sizes, forward: bool) -> Array:
    half = xp.fft.rfftn(signal, sizes, axes)
    return half if forward else half.conj()


def _to_real(xp: Namespace, half: Array, sizes: Sizes, axes: Sizes, forward: bool) -> Array:
    half = half.astype(xp.result_type(half.dtype, xp.complex64), copy=False)
    return xp.fft.irfftn(half.conj() if forward else half, sizes, axes, "forward")


def _register(name: str, transform: Callable[..., Array], forward: bool) -> None:
    @kernel(f"aten.fft_{name}.default", f"aten.fft_{name}2.default", f"aten.fft_{name}n.default")
    def fft(xp: Namespace, self: Array, s: Any, dim: Any, norm: str | None) -> Array:
        given = None if s is None else per_axis(s, 1)
        axes = tuple(range(-len(self.shape if given is None else given), 0)) if dim is None else per_axis(dim, 1)
        whole = [self.shape[axis] for axis in axes]
        if transform is _to_real:
            whole[-1] = 2 * (whole[-1] - 1)
        sizes = tuple(full if size == -1 else size for size, full in zip(given or whole, whole, strict=True))
        if not self.size:
            raise Unsupported("an empty signal")
        power = _FORWARD_POWERS[norm] if forward else 1 - _FORWARD_POWERS[norm]
        return _scaled(transform(xp, *promote(xp, self, to_float=True), sizes, axes, forward), sizes, power)


_register("fft", _complex, forward=True)
_register("ifft", _complex, forward=False)
_register("rfft", _from_real, forward=True)
_register("ihfft", _from_real, forward=False)
_register("hfft", _to_real, forward=True)
_register("irfft", _to_real, forward=False)


@kernel("aten._fft_c2c.default")
def fft_c2c(xp: Namespace, self: Array, dim: Sizes, normalization: int, forward: bool) -> Array:
    sizes = tuple(self.shape[axis] for axis in dim)
    return _scaled(_complex(xp, self, sizes, dim, forward), sizes, _POWERS[normalization])


@kernel("aten._fft_r2c.default")
def fft_r2c(xp: Namespace, self: Array, dim: Sizes, normalization: int, onesided: bool) -> Array:
    sizes = tuple(self.shape[axis] for axis in dim)
    return _scaled((_from_real if onesided else _complex)(xp, self, sizes, dim, True), sizes, _POWERS[normalization])


@kernel("aten._fft_c2r.default")
def fft_c2r(xp: Namespace, self: Array, dim: Sizes, normalization: int, last_dim_size: int) -> Array:
    sizes = (*(self.shape[axis] for axis in dim[:-1]), last_dim_size)
    return _scaled(_to_real(xp, self, sizes, dim, False), sizes, _POWERS[normalization])


@kernel("aten.fft_fftshift.default", widen=False)
def fftshift(xp: Namespace, self: Array, dim: Sizes | None) -> Array:
    return xp.fft.fftshift(self, dim)


@kernel("aten.fft_ifftshift.default", widen=False)
def ifftshift(xp: Namespace, self: Array, dim: Sizes | None) -> Array:
    return xp.fft.ifftshift(self, dim)


@kernel("aten.stft.default")
def stft(
    xp: Namespace,
    self: Array,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Array | None,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Array:
    if align_to_window:
        raise Unsupported("frames aligned to the window")
    taper = xp.ones(win_length or n_fft, self.dtype) if window is None else window
    spare = n_fft - len(taper)
    frames = patches(xp, self, symmetric(1, n_fft, hop_length or n_fft // 4, 1, 0))
    frames = frames * pad(xp, taper, (spare // 2,), (spare - spare // 2,))[:, None]
    is_complex = frames.dtype.kind == "c"
    spectrum = fft_r2c(xp, frames, (-2,), int(normalized), not is_complex if onesided is None else onesided)
    if is_complex if return_complex is None else return_complex:
        return spectrum
    return xp.stack([spectrum.real, spectrum.imag], -1)
