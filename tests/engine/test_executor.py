"""The three ways to run an op, and what each does about writes, views and rounding."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import irrun
from engine.differential import Function, arrays, difference, run
from irrun._dialects.aten import decompose
from irrun._dialects.aten.executor import functional_op
from irrun._dialects.registry import KERNELS, Kernel
from irrun._formats.aten import schema

aten = torch.ops.aten


@torch.library.custom_op("irrun_executor_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)

# Composite ops of our own: no kernel that is added later can take them off the path under test.
_LIBRARY = torch.library.Library("irrun_executor_test", "FRAGMENT")


def composite(signature, function):
    name = _LIBRARY.define(signature)
    _LIBRARY.impl(name, function, "CompositeImplicitAutograd")
    return getattr(torch.ops.irrun_executor_test, name)


there_and_back = composite("there_and_back(Tensor x, Scalar by) -> Tensor", lambda x, by: x + by - by)
nested = composite("nested(Tensor x) -> (Tensor, Tensor)", lambda x: (there_and_back(x, 1), x.softmax(0)))
corner = composite("corner(Tensor(a) x) -> Tensor(a)", lambda x: x[1:, 1:].t())
bump_ = composite("bump_(Tensor(a!) x) -> Tensor(a!)", lambda x: x.add_(1).mul_(2))
bump_other = composite("bump_other(Tensor x, Tensor(a!) y) -> Tensor", lambda x, y: x * y.add_(1))
half_known_ = composite("half_known_(Tensor(a!) x) -> Tensor(a!)", lambda x: x.copy_(triple(x.add_(1))))
same_values = composite("same_values(Tensor x) -> Tensor", lambda x: x.clone())
noise = composite("noise(Tensor x) -> Tensor", torch.rand_like)


def check(function, *args):
    """Run on the engine, compare with eager, and return how each op was run."""
    trace = run(function, *args)
    assert not difference(trace.outputs, arrays(function(*(arg.clone() for arg in args))))
    frame = trace.to_frame()
    return dict(zip(frame["op"].str.split(".").str[1], frame["how"], strict=True))


def matrix(dtype=torch.float32):
    return torch.linspace(-2, 3.5, 12).reshape(3, 4).to(dtype)


def test_the_table_says_how_each_op_ran():
    frame = run(lambda x: triple(there_and_back(x.sin(), 1)), matrix()).to_frame()
    assert list(frame["how"]) == ["kernel", "decomposed", "delegated"]
    assert list(frame["delegated"]) == [False, False, True]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.diff(x, n=2),
        lambda x: torch.isclose(x, x.round(), atol=0.1),
        lambda x: torch.trapezoid(x, dx=2),
        lambda x: torch.nanmean(x.log(), 1),
        lambda x: torch.quantile(x, 0.3, dim=0),
        lambda x: torch.mvlgamma(x + 5, 3),
        lambda x: aten.infinitely_differentiable_gelu_backward(x, x),
        lambda x: torch.float_power(x, 2),
        nested,
    ],
)
def test_decomposition_agrees_with_eager(function):
    hows = set(check(function, matrix()).values())
    assert "decomposed" in hows and "delegated" not in hows


def test_torch_computes_nothing_in_a_decomposition():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.extend(func for arg in args if type(arg) is torch.Tensor)
            return func(*args, **(kwargs or {}))

    native, delegated = (irrun.load(Function(function), (torch.ones(5, 7),)) for function in (nested, triple))
    seen = []
    with Spy():
        assert irrun.run(native).to_frame()["how"].tolist() == ["decomposed"]
        assert not seen
        irrun.run(delegated)
        assert seen


def test_a_result_of_the_wrong_type_is_not_used(monkeypatch):
    monkeypatch.setitem(KERNELS, "irrun_executor_test.triple.default", Kernel(lambda xp, x: x[0] * 3, True, False))
    assert check(triple, matrix()) == {"triple": "delegated"}


def test_a_decomposed_narrow_op_rounds_once():
    x = torch.tensor([0.25, 3.0], dtype=torch.bfloat16)
    assert there_and_back(x, 512).tolist() == [0, 4]
    assert run(lambda x: there_and_back(x, 512), x).outputs[0].tolist() == [0.25, 3]


def test_equal_numbers_of_different_types_are_different_calls():
    check(lambda x: (there_and_back(x, 1), there_and_back(x, 1.0)), torch.arange(3))


def test_repeated_calls_are_traced_once():
    decompose._trace.cache_clear()
    run(lambda x: there_and_back(there_and_back(there_and_back(x, 1), 1), 1), matrix())
    assert decompose._trace.cache_info().misses == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_decomposed_views_and_writes(dtype):
    def function(x):
        x = x.clone()
        row, copy = x[1], same_values(x)
        bump_(corner(x))
        return x, row, copy, bump_other(x[0], x[2])

    hows = check(function, matrix(dtype))
    assert {hows[name] for name in ("corner", "bump_", "bump_other", "same_values")} == {"decomposed"}


def test_a_decomposition_that_stops_halfway_has_written_nothing():
    assert check(lambda x: half_known_(x.clone()), matrix())["half_known_"] == "delegated"


def test_decomposed_random_ops_draw_different_numbers():
    first, second = run(lambda x: (noise(x), noise(x)), matrix()).outputs
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: x.add_(y, alpha=2),
        lambda x, y: x[1:].mul_(y.double()[1:]),
        lambda x, y: x.t().clamp_(0, 1),
        lambda x, y: x.cumsum_(1),
        lambda x, y: x.lt_(y),
        lambda x, y: F.relu(x, inplace=True),
        lambda x, y: x.abs_().add_(1).polygamma_(1),
        lambda x, y: x.abs_().add_(2).mvlgamma_(2),
        lambda x, y: torch.sin(y, out=x),
        lambda x, y: torch.sum(y, 0, out=x[1]),
        lambda x, y: torch.max(y, 0, out=(x[0], torch.empty(4, dtype=torch.int64))),
        lambda x, y: torch.diff(y, dim=0, out=x[1:]),
        lambda x, y: torch.mul(x, y, out=x.new_empty(0)),
    ],
)
def test_in_place_and_out_overloads(write):
    def function(x, y):
        x = x.clone()
        column = x[:, 1]
        return write(x, y), x, column

    assert "delegated" not in check(function, matrix(), matrix().flip(0)).values()


def test_every_kernel_is_for_an_op_that_torch_has():
    ours = [op for op in KERNELS if op.startswith(("aten.", "prims."))]
    assert len(ours) > 500 and [op for op in ours if schema.schema_of(op) is None] == []


def test_every_core_op_has_a_kernel_or_decomposes():
    names = (name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    ops = [name if name.count(".") == 2 else f"{name}.default" for name in names]
    core = [op for op in ops if torch.Tag.core in schema.resolve(op).tags]
    assert len(core) > 150
    assert [op for op in core if not functional_op(op) and not decompose.has_decomposition(op)] == []
