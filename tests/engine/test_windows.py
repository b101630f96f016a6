"""Convolution, pooling and resampling, whose mistakes hide in the geometry."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from engine.differential import run
from engine.layers import assert_agrees, aten, table
from irrun._dialects.maths import convolution

# Without shrinking, which costs an export a step and would take minutes.
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=15, phases=[Phase.generate])
DOUBLE = [torch.float64]
HOLES = torch.tensor([[[[1, torch.nan, 1, 0], [torch.nan, 1, 1, 0], [-torch.inf, -torch.inf, 2, torch.inf]]]])
SPIKE = torch.tensor([[[[1, 2, torch.inf, 3, 4, 5, 6]]]])
GRID = torch.rand(2, 3, 4, 3, generator=torch.Generator().manual_seed(0)) * 7 - 3.5


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def accepted(function, *shapes):
    """Eager's result for operands of these shapes. The example is dropped if it refuses them."""
    try:
        return function(*(torch.zeros(shape, dtype=torch.float64) for shape in shapes))
    except RuntimeError:
        assume(False)


@table({
    "conv1d unbatched": (partial(F.conv1d, stride=2, padding=1), (3, 9), (4, 3, 3), (4,)),
    "conv2d same with an even kernel": (partial(F.conv2d, padding="same", dilation=(1, 3)), (2, 2, 6, 7), (3, 2, 4, 2)),
    "conv2d depthwise": (partial(F.conv2d, groups=3, padding=1), (2, 3, 5, 5), (6, 1, 3, 3), (6,)),
    "conv2d of an empty batch": (F.conv2d, (0, 2, 4, 4), (3, 2, 3, 3)),
    "conv3d valid": (partial(F.conv3d, padding="valid"), (1, 2, 4, 4, 3), (3, 2, 2, 3, 1)),
    "transposed": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2), (2, 4, 3, 4), (4, 3, 3, 2), (6,)),
    "time first": (lambda x, w, b: F.conv_tbc(x, w, b, 1), (5, 2, 3), (2, 3, 4), (4,)),
    "unfold": (lambda x: F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), (2, 3, 5, 6)),
    "fold": (lambda x: F.fold(x, (4, 5), 2, 1, 1, (2, 1)), (2, 12, 18)),
    "max of NaN and ties": (lambda x: (F.max_pool2d(x, 2, 1, 1), aten.max_pool2d_with_indices(x, 2, 1, 1)), HOLES),
    "adaptive max with NaN and ties": (lambda x: F.adaptive_max_pool2d(x, (4, 3), True), HOLES),
    "average with a divisor": (partial(F.avg_pool2d, kernel_size=3, ceil_mode=True, divisor_override=5), (2, 7, 8)),
    "global average": (lambda x: F.adaptive_avg_pool2d(x, 1), (2, 3, 7, 7)),
    "unpool": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), (2, 3, 4, 6)),
    "nearest": (partial(F.interpolate, scale_factor=1.7), (1, 2, 5, 4)),
    "bicubic": (partial(F.interpolate, size=(7, 3), mode="bicubic"), (1, 2, 5, 4)),
    "antialiased infinity": (lambda x: F.interpolate(x.float(), (2, 5), None, "bilinear", antialias=True), SPIKE),
    "trilinear": (partial(F.interpolate, size=(3, 4, 5), mode="trilinear", align_corners=True), (1, 2, 5, 4, 2)),
    "affine grid": (lambda theta: F.affine_grid(theta, [2, 1, 3, 4], False), (2, 2, 3)),
    "affine grid of a volume": (lambda theta: F.affine_grid(theta, [2, 1, 2, 3, 4], True), (2, 3, 4)),
})  # fmt: skip
def test_windows(row):
    assert_agrees(*row)


@table({
    "conv2d": (partial(F.conv2d, padding=1), (1, 2, 4, 4), (3, 2, 3, 3), (3,)),
    "averages round towards zero": (lambda x: F.avg_pool2d(x, 2, 1, 1, count_include_pad=False), (2, 4, 5)),
    "padding never wins a maximum": (lambda x: F.max_pool2d(x - 20, 3, 1, 1), (2, 4, 5)),
})  # fmt: skip
def test_integers(row):
    assert_agrees(*row, dtypes=[torch.int64])


@pytest.mark.parametrize("budget", [1, 200, 1200])
def test_convolution_in_pieces(monkeypatch, budget):
    monkeypatch.setattr(convolution, "COLUMN_BUDGET", budget)
    assert_agrees(lambda x, w: F.conv_transpose2d(F.conv2d(x, w), w), (3, 2, 7, 7), (4, 2, 3, 3), dtypes=DOUBLE)


@seeded
@given(st.data(), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_convolution_geometry(data, rank, groups, transposed):
    extents, kernel = data.draw(sizes(rank, 3, 8)), data.draw(sizes(rank, 1, 3))
    stride, dilation, padding = (data.draw(sizes(rank, *bounds)) for bounds in ((1, 3), (1, 3), (0, 3)))
    extra = [data.draw(st.integers(0, max(pair) - 1)) * transposed for pair in zip(stride, dilation, strict=True)]
    geometry = stride, padding, dilation, transposed, extra, groups
    x, w = (2, 2 * groups, *extents), (2 * groups, 3, *kernel) if transposed else (3 * groups, 2, *kernel)

    def both_ways(x, w, bias, gradient):
        backward = aten.convolution_backward(gradient, x, w, [3 * groups], *geometry, [True] * 3)
        return torch.convolution(x, w, bias, *geometry), backward

    result = accepted(lambda x, w: torch.convolution(x, w, None, *geometry), x, w)
    assume(result.numel())
    assert_agrees(both_ways, x, w, (3 * groups,), result.shape, dtypes=DOUBLE)


@st.composite
def pools(draw):
    rank = draw(st.integers(1, 3))
    kernel = draw(sizes(rank, 1, 4))
    padding = [draw(st.integers(0, size // 2)) for size in kernel]
    return rank, (2, 2, *draw(sizes(rank, 3, 9))), (kernel, draw(sizes(rank, 1, 4)), padding), draw(st.booleans())


@seeded
@given(pools(), st.data())
def test_max_pool_geometry(pool, data):
    rank, shape, geometry, ceil_mode = pool
    geometry = (*geometry, data.draw(sizes(rank, 1, 2)), ceil_mode)
    plain, indexed = (getattr(aten, f"max_pool{rank}d{suffix}") for suffix in ("", "_with_indices"))

    def pooled(x):
        values, indices = indexed(x.round(), *geometry)  # Rounding makes ties.
        backward = getattr(aten, f"max_pool{rank}d_with_indices_backward", None)
        return plain(x, *geometry), values, indices, backward(values, x, *geometry, indices) if backward else ()

    accepted(lambda x: indexed(x, *geometry), shape)
    assert_agrees(pooled, shape, dtypes=DOUBLE)


@seeded
@given(pools(), st.booleans())
def test_average_pool_geometry(pool, count_include_pad):
    rank, shape, geometry, ceil_mode = pool
    geometry = (*geometry, ceil_mode, count_include_pad)

    def pooled(x):
        values = getattr(aten, f"avg_pool{rank}d")(x, *geometry)
        return values, getattr(aten, f"avg_pool{rank}d_backward")(values, x, *geometry, None) if rank > 1 else ()

    accepted(pooled, shape)
    assert_agrees(pooled, shape, dtypes=DOUBLE)


@seeded
@given(st.data(), st.integers(1, 3))
def test_adaptive_pool_geometry(data, rank):
    extents, counts = data.draw(sizes(rank, 1, 9)), data.draw(sizes(rank, 1, 7))

    def pooled(x):
        average = getattr(aten, f"adaptive_avg_pool{rank}d")(x, counts)
        backward = getattr(aten, f"_adaptive_avg_pool{rank}d_backward")(average, x) if rank > 1 else ()
        return average, backward, getattr(aten, f"adaptive_max_pool{rank}d")(x.round(), counts)

    assert_agrees(pooled, (2, 2, *extents), dtypes=DOUBLE)


@seeded
@given(st.data(), st.integers(1, 3), st.booleans())
def test_resize_geometry(data, rank, align_corners):
    extents = data.draw(sizes(rank, 2, 12))
    scales = st.tuples(*[st.sampled_from([0.5, 0.7, 1.0, 1.1, 1.5, 2.0, 2.1, 10 / 3])] * rank)
    target = data.draw(
        st.fixed_dictionaries({"size": sizes(rank, 1, 15)}) | st.fixed_dictionaries({"scale_factor": scales})
    )
    smooth = [{"mode": ("linear", "bilinear", "trilinear")[rank - 1]}]
    if rank == 2:
        smooth += [{"mode": "bicubic"}]
    if rank == 2 and F.interpolate(torch.zeros(1, 1, *extents), **target).shape[-1] > 1:  # See the next test.
        smooth += [{"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")]
    modes = [
        {"mode": "nearest"},
        {"mode": "nearest-exact"},
        *({**mode, "align_corners": align_corners} for mode in smooth),
    ]
    assert_agrees(
        lambda x: [F.interpolate(x, **target, **mode) for mode in modes], (1, 2, *extents), dtypes=[torch.float32]
    )


def test_resizing_bytes_is_left_to_torch():
    """Torch's decomposition is off by one from its fixed-point kernel."""
    resize = partial(F.interpolate, size=(5, 17), mode="bilinear")
    x = torch.randint(256, (1, 3, 9, 11), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    trace = run(resize, x)
    assert trace.to_frame().delegated.all()
    np.testing.assert_array_equal(trace.outputs[0], resize(x))


def test_antialiasing_to_a_single_column():
    """Eager repeats its first row here, so the oracle is its answer for the transposed image."""
    resize, x = partial(F.interpolate, mode="bilinear", antialias=True), torch.arange(12.0).reshape(1, 1, 2, 6)
    np.testing.assert_allclose(run(lambda x: resize(x, (6, 1)), x).outputs[0], resize(x.mT, (1, 6)).mT, rtol=1e-6)


@pytest.mark.parametrize(
    ("padding_mode", "align_corners"), [("zeros", False), ("border", True), ("reflection", False), ("reflection", True)]
)
def test_grid_sample(padding_mode, align_corners):
    sample = partial(F.grid_sample, padding_mode=padding_mode, align_corners=align_corners)

    def samples(image, volume, grid):
        flat = [sample(image, grid[..., :2], mode) for mode in ("bilinear", "nearest", "bicubic")]
        return flat, [sample(volume, grid[:, None] / 2, mode) for mode in ("bilinear", "nearest")]

    assert_agrees(samples, (2, 3, 4, 5), (2, 2, 3, 1, 4), GRID, dtypes=[torch.float32])
