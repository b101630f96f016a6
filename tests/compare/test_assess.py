"""The rule itself, against arithmetic whose rightness is known: other orders of summation, and planted errors."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import irrun
import subtle
from irrun._judge.metrics import measure, specials
from irrun._judge.reference import Reference
from irrun._judge.replay import Replay
from irrun._judge.rows import judged
from irrun._judge.subjects import Observed
from irrun._judge.tolerance import Tolerance
from planted import Lambda


def is_blamed(function, args, actual):
    """Op by op and as a whole program, which must agree."""
    program = irrun.load(Lambda(function), args)
    actual = actual if isinstance(actual, np.ndarray) else irrun.run(Lambda(torch.clone), (actual,)).outputs[0]
    rows = list(judged(Replay(program, Observed({program.entry.outputs[0].name: actual}))))
    assert rows[-1].is_fault == bool(Reference(program, ()).wrong([actual], Tolerance()))
    return rows[-1].is_fault


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def one_by_one(terms):
    return np.cumsum(terms.numpy(), axis=-1, dtype=np.float32)[..., -1]


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([64, 3072]), st.sampled_from([0.0, 5.0]), st.sampled_from([1.0, 3000.0]))
def test_a_product_summed_one_term_at_a_time_is_right_and_a_scaled_one_is_not(seed, length, mean, outlier):
    a, b = randn(12, length, seed=seed) + mean, randn(length, 40, seed=seed + 1)
    a[0] *= outlier
    naive = one_by_one(a[:, None, :] * b.T[None])
    assert not is_blamed(torch.matmul, (a, b), naive)
    assert is_blamed(torch.matmul, (a, b), naive * np.float32(1.0001))


@pytest.mark.parametrize("terms", [torch.full((3, 10_000), 0.1), randn(3, 100_000).abs(), randn(50, 999)])
def test_any_order_of_summation_is_right_but_a_narrow_accumulator_is_not(terms):
    assert not is_blamed(lambda x: x.sum(-1), (terms,), one_by_one(terms))
    narrow = np.cumsum(terms.numpy(), axis=-1, dtype=np.float16)[..., -1].astype(np.float32)
    assert is_blamed(lambda x: x.sum(-1), (terms,), narrow)


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.sampled_from([torch.float64, torch.float32, torch.float16, torch.bfloat16]), st.integers(0, 19_999))
def test_one_bad_element_is_found_among_rounded_ones(dtype, place):
    x = randn(20_000).to(dtype)
    rounded = (x.double().tanh() * (1 + torch.finfo(dtype).eps / 2)).to(dtype)
    assert not is_blamed(torch.tanh, (x,), rounded)
    rounded[place] += max(20 * torch.finfo(dtype).eps, 1e-4)
    assert is_blamed(torch.tanh, (x,), rounded)


def test_an_error_in_every_element_counts_before_any_one_of_them_would():
    x, weight = randn(16, 768), torch.ones(768)

    def norm(x, eps=1e-12):
        return nn.functional.layer_norm(x, (768,), weight, None, eps)

    assert is_blamed(norm, (x,), norm(x, 1e-5))
    assert not is_blamed(norm, (x,), (x - x.mean(-1, True)) / x.std(-1, keepdim=True, correction=0))


def test_a_cast_must_round_to_nearest():
    x = randn(500)
    assert is_blamed(lambda x: x.half(), (x,), subtle.truncating_cast(torch.Tensor.half, x))
    assert not is_blamed(lambda x: x.half(), (x,), x.double().half())


def test_a_mask_hides_no_error():
    x, mask = randn(16, 16), torch.full((16, 16), -1e9).triu(1)
    assert is_blamed(torch.add, (x, mask), x * 1.001 + mask)


def test_pytorch_leaves_the_order_of_equal_elements_open_unless_asked():
    x = randn(30, 6).relu()
    last_first = 5 - x.flip(-1).argsort(dim=-1, stable=True)
    assert not is_blamed(lambda x: x.sort(-1).indices, (x,), last_first)
    assert is_blamed(lambda x: x.sort(dim=-1, stable=True).indices, (x,), last_first)
    assert is_blamed(lambda x: x.sort(-1).indices, (x,), last_first.flip(-1))


def test_a_quotient_may_fall_either_side_of_a_whole_number_unless_it_is_exact():
    x = torch.arange(1.0, 200.0)
    assert not is_blamed(lambda x: x // 0.1, (x * 0.1,), (x * 0.1 * 10).floor())
    assert is_blamed(lambda x: x // 2, (x,), (x / 2).ceil() - 1)


def test_flushed_subnormals_are_rounding():
    assert not is_blamed(lambda x: x * 1e-20, (torch.full((4,), 1e-20),), torch.zeros(4))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16]), st.integers(0, 79_999), st.integers(1, 9))
def test_errors_are_measured_across_slices(dtype, place, steps):
    exact = (np.random.default_rng(0).random((400, 200)) / 4 + 1.25).astype(dtype).astype(np.float64)
    actual = exact.astype(dtype)
    step = float(ml_dtypes.finfo(dtype).eps)
    actual.flat[place] += dtype(steps * step)
    errors = measure(actual, exact)
    assert (errors.error, errors.ulps, errors.worst) == (steps * step, steps, divmod(place, 200))
    assert errors.bad == 1 / 80_000
    assert errors.snr == pytest.approx(20 * np.log10(np.linalg.norm(exact) / errors.error))


def test_specials_and_wide_integers_are_measured():
    assert specials(np.float32([np.nan, np.inf, -np.inf, 1])) == (1, 2)
    assert measure(np.float32([np.nan, 1]), np.float64([np.nan, 1])).error == 0
    assert measure(np.float32([1, np.nan]), np.float64([1, 1]))[::5] == (np.inf, (1,))
    assert measure(np.int64([2**62 + 1]), np.int64([2**62])).error == 1


@pytest.mark.parametrize(
    ("function", "given"),
    [(lambda x: x.pow(3) * 0.04, [1.0, 2.0, 50.0]), (lambda x: x.exp().log(), [1.0, -12.0, -30.0])],
)
def test_a_fused_op_may_use_a_value_that_is_out_of_range_where_it_is_shown(function, given):
    program = irrun.load(Lambda(function), (torch.tensor(given).half(),))
    wide = irrun.run(Lambda(function), (torch.tensor(given),))
    with np.errstate(over="ignore"):
        shown = {node.name: wide[node.name].astype(np.float16) for node in program.nodes}
    assert not any(row.is_fault for row in judged(Replay(program, Observed(shown))))
    assert not Reference(program, ()).wrong([shown[program.nodes[-1].name]], Tolerance())
    shown[program.nodes[-1].name][-1] *= 2
    assert [row.is_fault for row in judged(Replay(program, Observed(shown)))] == [False, True]
