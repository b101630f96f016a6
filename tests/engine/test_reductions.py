"""Reductions and scans against eager."""

from functools import partial

import pytest
import torch

from engine.differential import awkward, disagreements, run

ALONG = "sum nansum mean prod amax amin max min argmax argmin all any var std logsumexp count_nonzero median nanmedian"
SCANS = "cumsum cumprod cummax cummin logcumsumexp"
OVERALL = "sum mean prod max min argmax all any var std count_nonzero median nanmedian aminmax"


def calls(dim):
    return {
        **{name: partial(getattr(torch, name), dim=dim) for name in f"{ALONG} {SCANS} aminmax".split()},
        **{
            f"{name} keepdim": partial(getattr(torch, name), dim=dim, keepdim=True) for name in ("sum", "max", "median")
        },
        **{f"norm {p}": partial(torch.linalg.vector_norm, ord=p, dim=dim) for p in (0, 2, -1.5, torch.inf)},
    }


def sample(dtype):
    """Rows with ties, NaNs and infinities, and a row of each that has none."""
    values = awkward(dtype)
    picks = torch.randint(len(values), (8, 5), generator=torch.Generator().manual_seed(0))
    return values[torch.cat([picks, picks[:3] % 9 % len(values)])]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.uint8, torch.bool], ids=str)
def test_along_a_dimension(dtype):
    assert not disagreements(calls(-1), sample(dtype))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_narrow_floats(dtype):
    assert not disagreements(calls(0), torch.tensor([[1, 2], [2, 0.5], [4, 2]], dtype=dtype))


@pytest.mark.parametrize(
    ("x", "dim"),
    [(torch.tensor(2.5), -1), (torch.ones(0, 3), 0), (torch.ones(0, 3), 1)],
    ids=["0-d", "of none", "none"],
)
def test_degenerate_shapes(x, dim):
    assert not disagreements(calls(dim), x)


@pytest.mark.parametrize("x", [sample(torch.float32), sample(torch.float32)[8:], sample(torch.int8)])
def test_over_everything(x):
    assert not disagreements({name: getattr(torch, name) for name in OVERALL.split()}, x)


def test_lists_of_dimensions_and_options():
    table = {
        "several": lambda x: x.sum((0, -1)),
        "empty list reduces all": lambda x: torch.ops.aten.amax(x, []),
        "empty list reduces nothing": lambda x: torch.ops.aten.any.dims(x, []),
        "dtype converts first": lambda x: x.sum(dtype=torch.int32),
        "scan dtype": lambda x: x.cumsum(1, dtype=torch.int8),
        "correction": lambda x: torch.var_mean(x, (0, 2), correction=1.5, keepdim=True),
        "correction too large": lambda x: torch.std(x, 0, correction=7),
        "biased": lambda x: torch.std_mean(x, 1, False),
    }
    assert not disagreements(table, torch.linspace(-3, 40, 24).reshape(2, 3, 4))


def test_long_sums_do_not_stall():
    assert run(torch.sum, torch.ones(4096, dtype=torch.bfloat16)).outputs[0] == 4096
    column = torch.cat([torch.full((1, 2), 2.0**24), torch.ones(1000, 2)])
    assert run(lambda x: x.sum(0), column).outputs[0].tolist() == [2**24 + 1000] * 2
