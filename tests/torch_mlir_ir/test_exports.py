"""Modules imported as the torch dialect agree with eager."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun

pytest.importorskip("iree.compiler")
from torch_mlir_ir.importing import after, assert_agrees, imported

DECOMPOSE = "torch-decompose-complex-ops,canonicalize"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.RMSNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Dropout(), nn.Linear(32, 16))

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = (each.unflatten(-1, (4, 4)).transpose(1, 2) for each in self.qkv(self.norm(x)).chunk(3, -1))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def test_a_transformer_block():
    block, args = Block().eval(), (torch.randint(11, (2, 5)),)
    text = imported(block, args)
    trace = assert_agrees(text, block, args)
    assert trace.program.format == "torch-mlir"
    assert "torch.aten.scaled_dot_product_attention" in {node.op for node in trace.program.nodes}
    assert not trace.to_frame().delegated.any()
    assert_agrees(trace.program.to_text(), block, args)
    assert irrun.run(text).outputs[0].shape == (2, 5, 16)  # Generated tokens are in the vocabulary.


def cnn():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)), torch.randn(2, 3, 8, 8)


MODELS = {
    "block": lambda: (Block(), torch.randint(11, (2, 5))),
    "cnn": cnn,
    "encoder": lambda: (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 3, 8)),
    "transposed": lambda: (nn.Sequential(nn.ConvTranspose1d(2, 4, 3, 2), nn.GroupNorm(2, 4)), torch.randn(1, 2, 5)),
}


@pytest.mark.full
@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_models_before_and_after_decomposition(name, decompose):
    module, x = MODELS[name]()
    text = imported(module.eval(), (x,), decompose=decompose)
    assert_agrees(text, module, (x,))
    assert_agrees(after(DECOMPOSE, text), module, (x,))


FUNCTIONS = {
    "dtypes": lambda x: (x.to(torch.int32), x.double(), x.bfloat16(), x.bool(), x.sum(1, dtype=torch.float64)),
    "factories": lambda x: (torch.arange(4) + x, torch.full((2,), 3), torch.zeros_like(x), x.new_ones(2), torch.eye(2)),
    "scalars": lambda x: (2 - x, x.long() * 2.5, x // 0.3, 2**x, torch.where(x > 0, x, -1.0), x.clamp(max=0.1)),
    "views": lambda x: (x.t().reshape(-1), x[1:, ::2], x[None].expand(2, 3, 4), x.diagonal(), x.unfold(1, 2, 1)),
    "joins": lambda x: (torch.cat([x, x], 1), torch.stack([x, -x]), x.repeat(2, 1), x.roll(1, 0)),
    "splits": lambda x: (*x.split([1, 3], 1), *x.unbind(0), *x.half().chunk(2)),
    "indexing": lambda x: (
        x[:, torch.tensor([2, 0])],
        x.index_put((torch.tensor([1]),), x[0]),
        x.gather(1, x.argsort()),
    ),
    "masks": lambda x: (x.masked_fill(x > 0, -torch.inf), x.tril(), x * torch.tensor([True, False, True, True])),
    "several results": lambda x: (*x.max(1), *x.topk(2), *x.sort(0), *torch.var_mean(x, 1)),
    "reductions": lambda x: (x.mean(), x.amax((0, 1)), x.argmin(), x.cumsum(1), x.logsumexp(0), x.norm(dim=1)),
    "strings": lambda x: (F.gelu(x, approximate="tanh"), x.div(2, rounding_mode="floor"), torch.einsum("ij,kj", x, x)),
    "images": lambda x: (F.interpolate(x[None, None], scale_factor=2.0), F.pad(x[None], (1, 2), "reflect")),
    "formats": lambda x: x[None, None].contiguous(memory_format=torch.channels_last).flatten() + 1,
    "complex": lambda x: torch.fft.rfft(x).abs(),
    "narrow": lambda x: (x.half().softmax(1), x.bfloat16() * 3),
    "in place": lambda x: (y := x.clone(), y[0].add_(1), y.mul_(2))[2],
    "loop": lambda x: torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)),
}


@pytest.mark.parametrize(
    "decompose", [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.full)]
)
def test_kinds_of_operands_and_results(decompose):
    """As one module, since an export costs as much as all the rest."""
    module, args = Of(lambda x: {name: function(x) for name, function in FUNCTIONS.items()}), (torch.randn(3, 4),)
    assert_agrees(imported(module, args, decompose=decompose), module, args)


def test_dynamic_shapes_are_kept_checked_and_generated():
    class Joined(nn.Module):
        def forward(self, x, y):
            return torch.cat([x, y]).reshape(x.shape[0] * 3, 2, 2) + torch.arange(x.shape[0] * 3)[:, None, None]

    n = torch.export.Dim("n", min=3, max=9)
    text = imported(Joined(), (torch.randn(4, 4), torch.randn(8, 4)), dynamic_shapes=({0: n}, {0: 2 * n}))
    assert_agrees(text, Joined(), (torch.randn(5, 4), torch.randn(10, 4)))
    assert irrun.run(text).outputs[0].shape == (9, 2, 2)
    with pytest.raises(irrun.IrrunError, match="but are 5 and 8"):
        irrun.run(text, (torch.randn(5, 4), torch.randn(8, 4)))
    with pytest.raises(irrun.IrrunError, match="at most 9"):
        irrun.run(text, (torch.randn(10, 4), torch.randn(20, 4)))
