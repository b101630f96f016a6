"""`find_nan` on PyTorch programs: masks however they are made, views and writes, and real attention."""

import math

import pytest
import torch
import torch.nn.functional as F

import irrun

LOWEST = torch.finfo(torch.float32).min
X = torch.randn(3, 3, generator=torch.Generator().manual_seed(0))
KEEP = torch.ones(3, 3, dtype=torch.bool).tril()


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


MASKINGS = {
    "masked_fill": lambda x, keep: x.masked_fill(~keep, -math.inf),
    "in place": lambda x, keep: x.clone().masked_fill_(~keep, -math.inf),
    "where": lambda x, keep: torch.where(keep, x, -math.inf),
    "full": lambda x, keep: x + torch.full((3, 3), -math.inf).masked_fill(keep, 0),
    "log": lambda x, keep: x + keep.float().log(),
    "twice the lowest": lambda x, keep: x + (~keep) * LOWEST + (~keep) * LOWEST,
    "cast": lambda x, keep: x.half() + ((~keep) * LOWEST).half(),
    "cast of -1e9": lambda x, keep: x.masked_fill(~keep, -1e9).half(),
}


@pytest.mark.parametrize("masking", MASKINGS.values(), ids=MASKINGS)
def test_a_mask_is_no_origin_but_a_softmax_over_nothing_is(masking):
    program = irrun.load(Lambda(lambda x, keep: masking(x, keep).softmax(-1)), (X, KEEP))
    assert masking(X, KEEP).isinf().any()
    assert irrun.find_nan(program).ok and irrun.find_nan(program, dtype="float16").ok
    found = irrun.find_nan(program, (X, KEEP & torch.tensor([[True], [False], [True]])))
    assert list(found.table.op) == ["aten.softmax.int"]
    assert (found.cause, found.index, found.reaches_output) == ("softmax over a fully masked row", (1, 0), True)


def test_infinities_that_the_program_writes_and_memory_that_it_does_not():
    def function(x):
        padded = F.pad(x, (1, 1), value=-math.inf)
        return padded, F.max_pool1d(padded, 2), torch.full((3, 3), -math.inf).triu(1), torch.empty(3).copy_(x[0])

    found = irrun.find_nan(Lambda(function), (X,))
    assert found.ok and "writes itself" in found.summary


def test_an_op_that_gets_a_mask_can_make_a_nan_elsewhere():
    found = irrun.find_nan(Lambda(lambda x, keep: x.masked_fill(~keep, -math.inf).exp() / keep), (X, KEEP))
    assert (found.node.op, found.cause, found.index) == ("aten.div.Tensor", "0 / 0", (0, 1))


def test_log_of_zero_that_is_no_mask_is_the_origin():
    found = irrun.find_nan(Lambda(lambda p: (p * p.log()).sum()), (torch.tensor([0.0, 1.0]),))
    assert found.table[["op", "becomes_nan"]].values.tolist() == [["aten.log.default", "mul"]]


def test_the_origin_that_reaches_an_output_comes_before_a_harmless_one():
    class Model(torch.nn.Module):
        def forward(self, x):
            safe = torch.where(x > 0, x.log(), 0)
            return safe.sqrt()

    found = irrun.find_nan(Model(), (torch.tensor([-1.0, 0.5, 2.0]),))
    assert (found.name, found.index) == ("sqrt", (1,)) and "safe.sqrt()" in found.source
    assert found.table[["name", "reaches_output", "ends_at"]].values.tolist() == [
        ["log", False, "where"],
        ["sqrt", True, ""],
    ]
    assert "Earlier, log" in found.summary


@pytest.mark.parametrize("wiped", [0, 1])
def test_writes_through_views_are_followed(wiped):
    def function(x):
        y = x.clone()
        first, second = y[0], y[1]
        first.log_()
        second.sqrt_()
        y[wiped] = 0
        y.mul_(2)
        return y

    found = irrun.find_nan(Lambda(function), (-torch.ones(2, 2),))
    assert list(found.table.reaches_output) == [wiped != 0, wiped != 1]
    assert found.operands == (-1,)


def test_a_branch_is_looked_into():
    model = Lambda(lambda x: torch.cond(x.sum() < 0, lambda v: v.sqrt(), lambda v: v.cos(), (x,)))
    found = irrun.find_nan(model, (-torch.ones(2),))
    assert (found.node.op, found.within, found.reaches_output) == ("aten.sqrt.default", "cond", True)


def test_torch_mlir():
    from torch_mlir_ir.importing import imported

    model = Lambda(lambda x, keep: x.masked_fill(~keep, -math.inf).softmax(-1) * 1e5)
    found = irrun.find_nan(imported(model, (X, KEEP)), (X, KEEP), dtype="float16")
    assert (found.node.op, found.kind) == ("torch.aten.mul.Scalar", "overflow")
    assert irrun.rank_precision(found.program).worst is found.node


def test_a_transformer_with_causal_and_padding_masks_has_no_origin():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    padding = torch.tensor([[0, 0, 0, 0], [0, 0, -math.inf, -math.inf]])
    args = (torch.randn(2, 4, 8), torch.nn.Transformer.generate_square_subsequent_mask(4), padding)
    exported = torch.export.export(layer, args)
    for program in (irrun.load(exported, args), irrun.load(exported.run_decompositions(), args)):
        assert irrun.find_nan(program).ok and irrun.find_nan(program, dtype="float16").ok
        ranking = irrun.rank_precision(program)
        assert ranking.ok and 1e-5 < ranking.table.error[0] < 1e-2


@pytest.mark.full
@pytest.mark.parametrize("name", ["bert", "distilgpt2"])
def test_pretrained_attention_has_no_origin(name):
    import pretrained

    model, kwargs = getattr(pretrained, name)()
    model.set_attn_implementation("eager")
    program = irrun.load(model, (), kwargs=dict(kwargs))
    assert irrun.find_nan(program).ok
    # In float16 the cube in GPT-2's GELU does overflow, and the tanh after it hides that.
    overflowing = {"bert": set(), "distilgpt2": {"aten.pow.Tensor_Scalar"}}[name]
    assert set(irrun.find_nan(program, dtype="float16").table["op"]) == overflowing
    table = irrun.rank_precision(program).table
    assert set(table["op"][table["error"] > 0.1]) == overflowing
