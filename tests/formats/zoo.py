"""Small models that between them use everything that a loader has to keep."""

import copy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.utils import _pytree

from irrun._graph.torch_tensors import to_numpy


class Fn(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Nested(nn.Module):
    def forward(self, x, pair, options, *, bias, scale=1.0, mode="add", unused=None):
        y = x * pair[0] - pair[1][0] + options["b"] * 2 - options["a"]
        return {"y": y + bias if mode == "add" else y - bias, "more": [y * scale, (x, None)]}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.embed(ids))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))
        self.register_buffer("scratch", torch.arange(3.0), persistent=False)
        self.plain = torch.full((3,), 0.5)

    def forward(self, x, y):
        row = self.total[0]
        self.total.add_(x)
        y[:, 1].mul_(3)
        return row * self.scratch + self.plain + torch.tensor([1.0, 2.0, 3.0]), y, self.total


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        with torch.no_grad():
            x = x.sin()
        with torch.enable_grad():
            x = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            low = self.linear(x)
            with torch.autocast("cpu", enabled=False):
                high = self.linear(x)
        return low, high


class Control(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, limit):
        def body(i, y):
            return i + 1, torch.cond(i % 2 == 0, lambda t: self.linear(t), lambda t: t.cos(), (y,))

        return while_loop(lambda i, y: i < limit, body, (torch.zeros((), dtype=torch.int64), x))


class Sizes(nn.Module):
    def forward(self, x, y):
        n = x.shape[0]
        return torch.cat([x, y]).reshape(n * 3, 3)[1:] / n**0.5, torch.arange(n), n + 1


class Count(nn.Module):
    def forward(self, x, n):
        return x.repeat(n, 1) + n


def in_place(x):
    y = x.clone()
    view, before = y.t()[1:], y + 0
    view.mul_(2)
    y[0] = 7
    y.t_()
    torch.add(before, 1, out=before)
    return y, view, before


def data_dependent(x):
    picked = x[x > 0]
    n = (x > 0).sum().item()
    return picked * 2, x.nonzero(), torch.ones(n), x.max().item()


def several_results(x):
    first, _, third = x.split(1, dim=1)
    return first + third, *x.max(1), x.sort(0).indices, x.unbind(0)[1], x.split(5)[0]


def odd_literals(x):
    y = x.masked_fill(x > 0, float("-inf")).clamp(max=float("inf"))
    return y, x * 1j, x.to(torch.float16), torch.einsum("ij->ji", x), x[:0], x[None, :, [2, 0]], 3, x, x


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def shared():
    base = randn(4, 4)
    return base[1:], base.t()[:3]


@dataclass
class Case:
    """`others` are further argument tuples that the same exported program must take."""

    make: object
    args: tuple
    kwargs: dict = field(default_factory=dict)
    dynamic_shapes: object = None
    others: tuple = ()

    def module(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.make()

    def export(self, strict=False):
        args = copy.deepcopy(self.args)
        return torch.export.export(self.module(), args, self.kwargs, dynamic_shapes=self.dynamic_shapes, strict=strict)

    def expected(self, args=None):
        result = self.module()(*copy.deepcopy(args or self.args), **self.kwargs)
        return [leaf for leaf in _pytree.tree_leaves(result) if leaf is not None]


_batch = Dim("batch", max=64)
CASES = {
    "nested": Case(
        Nested,
        (randn(3), (randn(2, 3), [randn(1, 3)]), {"b": randn(1), "a": randn(2, 1)}),
        {"mode": "sub", "bias": randn(1, 1, 3), "scale": 2.5, "unused": None},
    ),
    "tied": Case(Tied, (torch.tensor([[6, 0, 3]]),)),
    "stateful": Case(Stateful, (randn(2, 3), randn(3, 3))),
    "batch_norm": Case(
        lambda: nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(True)), (randn(2, 2, 3, 3),)
    ),
    "bf16": Case(lambda: nn.Linear(3, 2).bfloat16(), (randn(3, 2, dtype=torch.bfloat16).t(),)),
    "blocks": Case(Blocks, (randn(2, 3),)),
    "control": Case(Control, (randn(2, 3), torch.tensor(3)), others=((randn(2, 3), torch.tensor(0)),)),
    "sizes": Case(
        Sizes,
        (randn(4, 3), randn(8, 3)),
        dynamic_shapes=({0: _batch}, {0: 2 * _batch}),
        others=((randn(7, 3), randn(14, 3)), (randn(2, 3), randn(4, 3))),
    ),
    "count": Case(Count, (randn(2, 3), 3), dynamic_shapes=(None, Dim.DYNAMIC), others=((randn(2, 3), 5),)),
    "in_place": Case(lambda: Fn(in_place), (randn(2, 3),)),
    "shared": Case(lambda: Fn(lambda a, b: (a.add_(1), b * 2)), shared()),
    "data_dependent": Case(lambda: Fn(data_dependent), (randn(2, 3),), others=((-randn(2, 3).abs(),),)),
    "several_results": Case(lambda: Fn(several_results), (randn(2, 3),)),
    "odd_literals": Case(lambda: Fn(odd_literals), (randn(2, 3),)),
    "no_inputs": Case(lambda: Fn(lambda: torch.arange(3) * 2), ()),
    "identity": Case(nn.Identity, (randn(2),)),
}


def assert_same(actual, expected):
    actual, expected = ([np.asarray(each) for each in to_numpy(values)] for values in (actual, expected))
    assert [(each.dtype, each.shape) for each in actual] == [(each.dtype, each.shape) for each in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = 2e-2 if ours.dtype.itemsize == 2 else 1e-5
        np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), tolerance, tolerance)
