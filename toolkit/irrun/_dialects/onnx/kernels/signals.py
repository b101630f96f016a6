"""Fourier transforms, and the windows and filters that go with them. A last axis of 2 holds a complex number."""

from __future__ import annotations

import math

from ...._formats.onnx.types import dtype_of
from ...maths.windows import patches
from ...registry import Array, Namespace, kernel
from .geometry import explicit_window, require_fit


def _numbers(xp: Namespace, x: Array) -> Array:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must hold 1 or 2 elements, not {x.shape[-1]}")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _spectrum(xp: Namespace, signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a complex signal has no one-sided transform")
    return _parts(xp, (xp.fft.rfft if onesided else xp.fft.fft)(signal, length, axis))


def _parts(xp: Namespace, x: Array) -> Array:
    return xp.stack((x.real, x.imag), -1) if x.dtype.kind == "c" else x[..., None]


@kernel("onnx.DFT")
def dft(
    xp: Namespace,
    x: Array,
    dft_length: Array | None = None,
    dft_axis: Array | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Array:
    if opset >= 20:
        axis = -2 if dft_axis is None else dft_axis.item()
    signal, axis, length = _numbers(xp, x), range(x.ndim)[axis], None if dft_length is None else dft_length.item()
    require_fit((*signal.shape[:axis], length or 0, *signal.shape[axis + 1 :], 4))
    if inverse:
        return _parts(xp, (xp.fft.irfft if onesided else xp.fft.ifft)(signal, length, axis))
    return _spectrum(xp, signal, length, axis, onesided)


@kernel("onnx.STFT")
def stft(
    xp: Namespace,
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    samples = _numbers(xp, signal[..., None] if signal.ndim == 2 else signal)  # PyTorch exports it without that axis.
    length = samples.shape[1] if window is None else len(window)
    length = length if frame_length is None else frame_length.item()
    frames = patches(xp, samples, explicit_window((length,), (frame_step.item(),), (), ())).swapaxes(1, 2)
    require_fit((*frames.shape, 4))
    return _spectrum(xp, frames if window is None else frames * window, None, 2, onesided)


def _cosine_sum(xp: Namespace, size: Array, coefficients: tuple[float, ...], periodic: int, datatype: int) -> Array:
    require_fit((size.item(), 4))
    angles = xp.arange(size.item()) * math.tau / (size.item() - (not periodic))
    total: Array = sum(coefficient * xp.cos(k * angles) for k, coefficient in enumerate(coefficients))
    return total.astype(dtype_of(datatype))


@kernel("onnx.HannWindow")
def hann_window(xp: Namespace, size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_sum(xp, size, (0.5, -0.5), periodic, output_datatype)


@kernel("onnx.BlackmanWindow")
def blackman_window(xp: Namespace, size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_sum(xp, size, (0.42, -0.5, 0.08), periodic, output_datatype)


@kernel("onnx.HammingWindow")
def hamming_window(
    xp: Namespace,
    size: Array,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
    opset: int,
) -> Array:
    return _cosine_sum(xp, size, (alpha, -beta) if opset >= 29 else (25 / 46, -21 / 46), periodic, output_datatype)


@kernel("onnx.MelWeightMatrix")
def mel_weight_matrix(
    xp: Namespace,
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    """Triangles whose corners are evenly spaced in mel, which is linear in log(1 + hertz / 700)."""
    length, lowest, highest = dft_length.item(), lower_edge_hertz.item(), upper_edge_hertz.item()
    require_fit((length + 1, num_mel_bins.item(), 4))
    mels = xp.linspace(math.log1p(lowest / 700), math.log1p(highest / 700), num_mel_bins.item() + 2, endpoint=False)
    corners = (length + 1) * 700 * xp.expm1(mels) // sample_rate.item()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = xp.arange(length // 2 + 1)[:, None]
    slopes = xp.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return xp.where(bins == peak, 1, xp.maximum(slopes, 0)).astype(dtype_of(output_datatype))
