"""Fourier transforms as products with matrices of sines and cosines, in real arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, padded, positions, widened
from ._numbers import constant, is_fixed, op_name

Parts = tuple[Tensor, Tensor | None]  # Real and imaginary.

BY_MATRICES = "written as products with matrices of sines and cosines"
SPREADS = "spreads NaN and infinities differently"
KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
LONGEST = 4096  # Products of two indices stay exact in int32 and float32.


def parts_of(x: Tensor) -> Parts:
    if x.is_complex():
        pairs = torch.view_as_real(x.resolve_conj())
        return pairs[..., 0], pairs[..., 1]
    return x if x.is_floating_point() else x.to(torch.get_default_dtype()), None


def joined(parts: Parts) -> Tensor:
    real, imaginary = parts
    return real.contiguous() if imaginary is None else torch.view_as_complex(torch.stack([real, imaginary], -1))


def waves(rows: int, columns: int, length: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and sines of `2 pi * row * column / length`. Whole turns are taken off exactly, in integers."""
    steps = positions(rows, like).unsqueeze(1) * positions(columns, like) % length
    angles = steps.to(like.dtype) / length * constant(2 * math.pi, like)
    return angles.cos(), angles.sin()


def transformed(parts: Parts, axis: int, length: int, sign: int, half: str = "") -> Parts:
    """The unscaled transform along one axis, cut or padded to `length`.

    `half` is "result" to keep only the frequencies that are not negative, or "operand" if only those are given.
    """
    like, bins = parts[0], length // 2 + 1
    count = torch.sym_min(like.shape[axis], bins if half == "operand" else length)
    real, imaginary = [None if part is None else part.movedim(axis, -1)[..., :count] for part in parts]
    cos, sin = waves(count, bins if half == "result" else length, length, like)
    if half == "operand":  # Each frequency stands for its mirror image too, unless it is its own.
        index = positions(count, like).unsqueeze(1)
        is_paired = cast((index > 0) & (2 * index < length), like.dtype)
        cos, sin = cos * (1 + is_paired), sin * (2 * is_paired)
    sin = sin * sign
    new_real = real @ cos if imaginary is None else real @ cos - imaginary @ sin
    if half == "operand":
        return new_real.movedim(-1, axis), None
    new_imaginary = real @ sin if imaginary is None else real @ sin + imaginary @ cos
    return new_real.movedim(-1, axis), new_imaginary.movedim(-1, axis)


def fourier(x: Tensor, axes: Sequence[int], lengths: Sequence[int], sign: int, half: str, power: float) -> Any:
    """A transform over some axes, of which the last may be halved, divided by a power of the number of points."""
    parts = parts_of(x)
    if not axes or not is_fixed(*lengths) or max(lengths) > LONGEST or widened(parts[0]).dtype != parts[0].dtype:
        return NotImplemented
    steps = [(axis, length, "") for axis, length in zip(axes[:-1], lengths[:-1], strict=True)]
    last = [(axes[-1], lengths[-1], half)]
    for axis, length, own_half in steps + last if half == "operand" else last + steps:
        parts = transformed(parts, axis, length, sign, own_half)
    scale = constant(math.prod(lengths) ** -power, parts[0])
    return joined((parts[0] * scale, None if parts[1] is None else parts[1] * scale))


@rewrite(BY_MATRICES, *[f"aten.fft_{kind}n.default" for kind in KINDS], caveat=SPREADS)
def fftn_by_matrices(op: Any, x: Tensor, s: Any = None, dim: Any = None, norm: str | None = None) -> Any:
    kind = op_name(op).removeprefix("fft_").rstrip("2n")
    half = {"rfft": "result", "ihfft": "result", "irfft": "operand", "hfft": "operand"}.get(kind, "")
    axes = list(range(x.ndim - len(s) if s else 0, x.ndim)) if dim is None else dim
    lengths = [x.shape[axis] for axis in axes]
    if half == "operand" and axes:
        lengths[-1] = 2 * (lengths[-1] - 1)
    if s:
        lengths = [own if given == -1 else given for own, given in zip(lengths, s, strict=True)]
    is_inverse = kind.startswith("i")
    power = 0.5 if norm == "ortho" else float(is_inverse != (norm == "forward"))
    return fourier(x, axes, lengths, 1 if is_inverse else -1, half, power)


@rewrite(BY_MATRICES, *[f"aten.fft_{kind}2.default" for kind in KINDS], caveat=SPREADS)
def fft2_by_matrices(op: Any, x: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None) -> Any:
    return fftn_by_matrices(op, x, s, dim, norm)


@rewrite(BY_MATRICES, *[f"aten.fft_{kind}.default" for kind in KINDS], caveat=SPREADS)
def fft_by_matrices(op: Any, x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return fftn_by_matrices(op, x, None if n is None else [n], [dim], norm)


@rewrite(BY_MATRICES, "aten._fft_c2c.default", caveat=SPREADS)
def c2c_by_matrices(x: Tensor, dim: Sequence[int], normalization: int, forward: bool) -> Any:
    return fourier(x, dim, [x.shape[axis] for axis in dim], -1 if forward else 1, "", normalization / 2)


@rewrite(BY_MATRICES, "aten._fft_r2c.default", caveat=SPREADS)
def r2c_by_matrices(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Any:
    return fourier(x, dim, [x.shape[axis] for axis in dim], -1, "result" if onesided else "", normalization / 2)


@rewrite(BY_MATRICES, "aten._fft_c2r.default", caveat=SPREADS)
def c2r_by_matrices(x: Tensor, dim: Sequence[int], normalization: int, last_dim_size: int) -> Any:
    return fourier(x, dim, [*[x.shape[axis] for axis in dim[:-1]], last_dim_size], 1, "operand", normalization / 2)


def full_window(window: Tensor | None, win_length: int | None, n_fft: int, like: Tensor) -> Tensor:
    """The window, in the middle of `n_fft` points."""
    if window is None:
        window = like.new_ones(win_length or n_fft)
    before = (n_fft - window.shape[0]) // 2
    return padded(cast(window, like.dtype), 0, before, n_fft - window.shape[0] - before)


@rewrite("written as a convolution with sines and cosines", "aten.stft.default", caveat=SPREADS)
def stft_by_convolution(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    if x.is_complex() or (window is not None and window.is_complex()) or align_to_window or n_fft > LONGEST:
        return NotImplemented
    bins = n_fft if onesided is False else n_fft // 2 + 1
    cos, sin = waves(bins, n_fft, n_fft, x)
    filters = torch.cat([cos, -sin]) * full_window(window, win_length, n_fft, x)
    if normalized:
        filters = filters * constant(n_fft**-0.5, x)
    spectrum = F.conv1d(x.reshape(-1, 1, x.shape[-1]), filters.unsqueeze(1), stride=hop_length or n_fft // 4)
    pairs = torch.stack([spectrum[:, :bins], spectrum[:, bins:]], -1)
    pairs = pairs if x.ndim == 2 else pairs.squeeze(0)
    return torch.view_as_complex(pairs) if return_complex else pairs


@rewrite(
    "written as a product with sines and cosines, and a transposed convolution",
    "aten.istft.default",
    caveat="raises no error where the windows leave a gap, and " + SPREADS,
)
def istft_by_convolution(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    if return_complex or n_fft > LONGEST:
        return NotImplemented
    frames = transformed(parts_of(x), -2, n_fft, 1, "operand")[0]
    frames = frames.reshape(-1, n_fft, frames.shape[-1]) * constant(n_fft ** (-0.5 if normalized else -1.0), frames)
    window, hop = full_window(window, win_length, n_fft, frames), hop_length or n_fft // 4
    index = positions(n_fft, frames)
    signal = F.conv_transpose1d(frames, ((index == index.unsqueeze(1)) * window).unsqueeze(1), stride=hop)
    envelope = F.conv_transpose1d(torch.ones_like(frames[:1, :1]), (window * window).reshape(1, 1, -1), stride=hop)
    start = n_fft // 2 if center else 0
    end = signal.shape[-1] - start if length is None else start + length
    signal = signal[:, 0, start:end] / envelope[:, 0, start:end]
    if length is not None:
        signal = padded(signal, -1, 0, length - signal.shape[-1])
    return signal if x.ndim == 3 else signal.squeeze(0)
