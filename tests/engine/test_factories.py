"""Factories, random ops, sizes and assertions."""

import numpy as np
import pytest
import torch
from scipy import stats

import irrun
from engine.differential import Function, run
from engine.movement import NUMBERS, assert_equal, check, check_dtypes, distinct

aten, t = torch.ops.aten, torch.tensor

EXACT = {
    "full": lambda x: [torch.full((2,), value) for value in (True, 2, 2.5, 1j)] + [torch.full((), 2.7, dtype=x.dtype)],
    "constants": lambda x: (torch.zeros(2, 0), torch.ones(2, dtype=x.dtype), torch.scalar_tensor(2), t([1, 2])),
    "like": lambda x: (torch.zeros_like(x.T), torch.ones_like(x, dtype=torch.bool), torch.full_like(x[:, ::2], -1.5)),
    "new": lambda x: (x.new_zeros(2), x.new_ones(()), x.new_full((2,), 3.5), x.new_empty(2, 3).fill_(1)),
    "empty": lambda x: (x.new_empty_strided((2, 2), (1, 5)).fill_(1), torch.empty_permuted((2, 3), (1, 0)).zero_()),
    "eye": lambda x: (
        torch.eye(2),
        torch.eye(2, 3, dtype=x.dtype),
        torch.tril_indices(3, 4, 1),
        torch.triu_indices(3, 2),
    ),
    "arange": lambda x: (torch.arange(3), torch.arange(7, -2, -3, dtype=x.dtype), torch.arange(0, 1, 0.3)),
    "arange at its edges": lambda x: (torch.arange(2, 2), torch.arange(2**60, 2**60 + 3), torch.arange(2.5)),
    "linspace": lambda x: [torch.linspace(-3, 4, steps, dtype=x.dtype) for steps in (0, 1, 5)],
    "logspace": lambda x: torch.logspace(0, 6, 4, 2, dtype=x.dtype),
}


@pytest.mark.parametrize("name", EXACT)
def test_matches_eager(name):
    check_dtypes(EXACT[name], (2, 3), NUMBERS)


def test_linspace_truncates_integers_as_eager_does():
    check(lambda x: [torch.linspace(-4.3, end, 50, dtype=x.dtype) for end in (-20, 1, 45.9)], t(0))


SAMPLES = {
    "rand": lambda x: torch.rand(x.shape),
    "randn": lambda x: torch.randn_like(x),
    "complex randn": lambda x: torch.view_as_real(torch.randn(x.shape, dtype=torch.complex64)),
    "randint": lambda x: torch.randint(-2, 3, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 4),
    "random_": lambda x: x.to(torch.int8).random_(),
    "uniform_": lambda x: x.clone().uniform_(-1, 3),
    "normal_": lambda x: x.clone().normal_(2, 3),
    "normal": lambda x: torch.normal(x, x),
    "bernoulli": lambda x: torch.bernoulli(x),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "exponential_": lambda x: x.clone().exponential_(3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "log_normal_": lambda x: x.clone().log_normal_(1, 0.5),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "poisson": lambda x: torch.poisson(x),
    "multinomial": lambda x: torch.multinomial(t([1.0, 0, 3, 6]), len(x), True),
    "multinomial without replacement": lambda x: torch.multinomial(t([1.0, 0, 3, 6]).expand(len(x), 4), 2)[:, 1],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_draws_from_the_distribution_that_eager_does(name):
    x = torch.full((4000,), 0.3)
    trace = run(SAMPLES[name], x)
    assert {step.how for step in trace._steps} <= {"kernel", "host"}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        expected = SAMPLES[name](x).numpy()
    (actual,) = trace.outputs
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert stats.ks_2samp(actual.ravel(), expected.ravel(), method="asymp").statistic < 0.05


def test_draws_repeat_between_runs_but_not_between_nodes():
    first, second = (run(lambda x: (torch.randperm(50), torch.randperm(50)), t(0)).outputs for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert sorted(first[0]) == list(range(50))
    assert (first[0] != first[1]).any()


def test_narrow_uniform_draws_stay_below_the_upper_bound():
    trace = run(lambda x: (torch.rand_like(x), x.clone().uniform_(0.5, 1)), torch.zeros(5000, dtype=torch.bfloat16))
    assert all(0.98 < output.astype(np.float32).max() < 1 for output in trace.outputs)


def test_sizes_follow_the_input():
    def function(x):
        return torch.arange(x.shape[0]), x.new_full((1,), x.numel()), x.new_full((1,), aten.sym_stride(x.T.clone(), 1))

    dynamic = [({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)]
    program = irrun.load(Function(function), (distinct((4, 3)),), dynamic_shapes=dynamic)
    x = distinct((6, 5))
    for ours, theirs in zip(irrun.run(program, (x,)).outputs, function(x), strict=True):
        assert_equal(ours, theirs)


def test_items():
    check(lambda *xs: [torch.full((2,), x.item()) for x in xs], t([1.5]).bfloat16(), t(2**40))


def test_a_check_on_a_value_stops_the_run():
    def function(count):
        size = count.item()
        torch._check(size <= 4)
        return torch.ones(size)

    program = irrun.load(Function(function), (t(3),))
    assert_equal(irrun.run(program, (t(4),)).outputs[0], torch.ones(4))
    with pytest.raises(irrun.IrrunError, match=r"assertion failed.*<= 4"):
        irrun.run(program, (t(5),))


def test_an_assertion_on_a_tensor_stops_the_run():
    def function(x):
        torch._assert_async(x, "x was zero")
        return x.clone()

    check(function, t(1.0))
    with pytest.raises(irrun.IrrunError, match="x was zero"):
        run(function, t(0.0))
