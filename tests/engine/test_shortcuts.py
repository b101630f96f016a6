"""The quicker ways that kernels take for large operands give what the plain ways do."""

import numpy as np
import pytest
import torch
from scipy import special as exact

import irrun
from irrun._dialects.maths import contraction, special

FUNCTIONS = pytest.mark.parametrize(("ours", "theirs"), [(special.erf, exact.erf), (special.normal_cdf, exact.ndtr)])


@FUNCTIONS
def test_within_two_ulp_from_the_denormals_to_saturation(ours, theirs):
    sizes = np.arange(0, np.float32(20).view(np.uint32), 5003, dtype=np.uint32).view(np.float32)
    x = np.stack([sizes, -sizes]).T
    expected, actual = theirs(x.astype(np.float64)), ours(np, x)
    assert actual.dtype == np.float32
    assert (np.abs(actual - expected) / np.spacing(np.abs(expected).astype(np.float32))).max() <= 2


@FUNCTIONS
def test_special_values(ours, theirs):
    x = np.tile(np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 3e38, -3e38, -20]), 500)
    with np.errstate(invalid="ignore"):
        actual = ours(np, x)
    np.testing.assert_array_equal(actual, theirs(x))
    np.testing.assert_array_equal(np.signbit(actual[x == 0]), np.signbit(theirs(x[x == 0])))


def test_gelu_of_a_large_transposed_tensor():
    x = 3 * torch.randn(70, 300, generator=torch.Generator().manual_seed(0)).T
    (actual,) = irrun.run(torch.nn.GELU(), (x,)).outputs
    wide = x.double().numpy()
    np.testing.assert_allclose(actual, wide * exact.ndtr(wide), rtol=3e-7)
    assert actual.flags.f_contiguous


@pytest.mark.parametrize("order", "CF")
def test_product_with_a_large_misaligned_matrix(order):
    rng, shape = np.random.default_rng(0), (512, 4500)
    weight = np.ndarray(shape, np.float32, np.zeros(4 * np.prod(shape) + 1, np.uint8).data, offset=1, order=order)
    weight[...] = rng.integers(-4, 5, shape)
    x = rng.integers(-4, 5, (2, 3, 512)).astype(np.float32)
    assert not weight.flags.aligned
    np.testing.assert_array_equal(contraction.matmul(np, x, weight), x.astype(np.float64) @ weight.astype(np.float64))
