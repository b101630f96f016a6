"""`rank_precision`, against eager PyTorch in the narrow dtype."""

import copy
import math
import tracemalloc

import numpy as np
import pytest
import torch

import irrun


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def distance(low, full):
    return float((low.double() - full.double()).norm() / full.double().norm())


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project = torch.nn.Linear(16, 16)

    def forward(self, x):
        hidden = self.project(x)
        squares = hidden * hidden
        return hidden * torch.rsqrt(squares.t().contiguous().mean(0)[:, None] + 1e-6)


@pytest.fixture(scope="module")
def norm():
    return irrun.load(Norm(), (randn(4, 16) * 1000,))


def test_the_op_that_overflows_is_first_and_those_that_receive_it_are_not_blamed(norm):
    ranking = irrun.rank_precision(norm)
    hidden = Norm().half().project((randn(4, 16) * 1000).half())
    first = ranking.table.iloc[0]
    assert ranking.worst.name == first["name"] == "mul" and "hidden * hidden" in first.source
    assert first.overflows == (hidden * hidden).isinf().sum() > 0
    assert not ranking.ok and (ranking.table.error[1:] < 1e-2).all()
    rows = ranking.table.set_index("name")
    assert rows.error["contiguous"] == rows.error["t"] == 0 and rows.accumulated["mean"] == math.inf
    found = irrun.find_nan(norm, dtype=torch.float16)
    assert found.name == "mul" and not found.reaches_output and "rsqrt" in found.summary


@pytest.mark.parametrize(("dtype", "scale"), [(torch.bfloat16, 1000), (torch.float16, 1)])
def test_errors_are_those_of_eager_pytorch(norm, dtype, scale):
    x, full, low = randn(4, 16) * scale, Norm(), Norm().to(dtype)
    ranking = irrun.rank_precision(norm, (x,), dtype=dtype)
    rows = ranking.table.set_index("name")
    with torch.no_grad():
        hidden = full.project(x)
        assert rows.error["linear"] == pytest.approx(distance(low.project(x.to(dtype)), hidden), rel=0.05)
        assert rows.error["mul"] == pytest.approx(distance(hidden.to(dtype) ** 2, hidden**2), rel=0.05)
        assert ranking.output_errors == [pytest.approx(distance(low(x.to(dtype)), full(x)), rel=0.1)]
    assert ranking.ok and ranking.table.error.is_monotonic_decreasing


def test_a_model_that_is_narrow_already_is_judged_against_float32():
    program = irrun.load(Norm().half(), ((randn(4, 16) * 1000).half(),))
    ranking = irrun.rank_precision(program)
    assert ranking.worst in program.nodes and ranking.worst.name == "mul" and not ranking.ok
    assert irrun.find_nan(program).node is ranking.worst
    assert irrun.find_nan(program, dtype="bfloat16").ok and irrun.find_nan(program, dtype="float32").ok


@pytest.mark.parametrize("low", [-1e4, -1e9, torch.finfo(torch.float32).min, -math.inf])
def test_a_mask_neither_overflows_nor_hides_the_error(low):
    class Masked(torch.nn.Module):
        def forward(self, x, y, hidden):
            return (x + y.masked_fill(hidden, low)).softmax(-1)

    x, hidden = 100 + randn(8, 8), torch.ones(8, 8, dtype=torch.bool).triu(1)
    y = torch.full((8, 8), -100.0)
    ranking = irrun.rank_precision(Masked(), (x, y, hidden))
    assert ranking.ok and ranking.worst.name == "add"
    assert ranking.table.error[0] == pytest.approx(distance((x.half() + y.half())[~hidden], (x + y)[~hidden]))


def test_a_large_negative_scale_is_no_mask():
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return (x * -1e5).tanh()

    ranking = irrun.rank_precision(Scaled(), (torch.tensor([1, 0.1, 2]),))
    assert (ranking.worst.name, ranking.table.overflows[0]) == ("mul", 2)


CALLED = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.sqrt %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}
func.func @square(%v: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.multiply %v, %v : tensor<4xf32>
  return %0 : tensor<4xf32>
}"""


def test_underflow_inside_a_call():
    ranking = irrun.rank_precision(CALLED, (np.full(4, 1e-4, np.float32),))
    first = ranking.table.iloc[0]
    assert (first.op, first.underflows, first.error, first.accumulated) == ("stablehlo.multiply", 4, 1, 1)


@pytest.mark.slow
def test_neither_the_weights_nor_the_intermediates_are_held_twice():
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256, bias=False) for _ in range(40)))
    program = irrun.load(layers, (randn(256, 256),))
    irrun.rank_precision(CALLED)  # Imports allocate too.
    tracemalloc.start()
    irrun.rank_precision(program)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 256 * 256 * 4


@pytest.mark.full
def test_t5_s_feed_forward_overflows_where_eager_pytorch_s_does():
    import transformers

    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
    block = model.encoder.block[-1].layer[-1].DenseReluDense.eval()
    x = randn(1, 8, 512) * 30
    with torch.no_grad():
        narrow = copy.deepcopy(block).half()
        assert narrow.wi(x.half()).isfinite().all() and block(x).isfinite().all()
        overflows = int(narrow(x.half()).isinf().sum())
    ranking = irrun.rank_precision(block, (x,))
    assert overflows and ranking.worst.origin.module == "wo"
    assert ranking.table.overflows[0] == pytest.approx(overflows, rel=0.02)
    assert irrun.find_nan(block, (x,), dtype="float16").name == ranking.worst.name
