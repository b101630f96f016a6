"""Kernels for `torch.library` ops, and for ATen ops that the engine delegates."""

import numpy as np
import pytest
import torch

import irrun
from irrun._dialects import registry
from irrun._dialects.stablehlo import kernels as stablehlo  # noqa: F401

X = torch.tensor([-2.5, 0.25, 3.0])


@torch.library.custom_op("extending::limit", mutates_args=())
def limit(x: torch.Tensor, bound: float, power: int = 1, *, flip: bool = False) -> torch.Tensor:
    return x.clamp(-bound, bound) ** power * (-1 if flip else 1)


@torch.library.custom_op("extending::bump_", mutates_args=("x",))
def bump_(x: torch.Tensor, by: float) -> None:
    x.add_(by)


limit.register_fake(lambda x, *_, **__: torch.empty_like(x))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="module")
def program():
    return irrun.load(Calls(lambda x: limit(x, 2.0, flip=True) + 1), (X,))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("extending.limit.default", lambda xp, x, bound, power, *, flip: -(xp.clip(x, -bound, bound) ** power)),
        ("extending::limit", lambda xp, x, *, bound, flip: -xp.clip(x, -bound, bound)),
        ("extending.limit", lambda xp, x, **named: -(xp.clip(x, -named["bound"], named["bound"]) ** named["power"])),
    ],
)
def test_a_custom_op_is_then_checked_against_eager(kernel, program, name, function):
    assert irrun.compare(program).table.verdict[0] == "delegated"
    kernel(name, function)
    assert not irrun.run(program).to_frame().delegated.any()
    assert list(irrun.compare(program).table.verdict) == ["agrees", "agrees"]


def test_a_wrong_or_broken_kernel_is_the_engines_fault(kernel, program):
    kernel("extending::limit", lambda xp, x, **_: x)
    assert irrun.compare(program).first_mismatch.op == "extending.limit.default"
    kernel("extending::limit", lambda xp, x, bound: x)
    with pytest.raises(irrun.IrrunError, match="on limit, does not take the attribute flip"):
        irrun.run(program)


def test_a_write_is_returned_and_reaches_the_views(kernel):
    def model(x):
        y = x * 1
        view = y[1:]
        bump_(y, 2.0)
        return view + 0

    kernel("extending::bump_", lambda xp, x, by: x + by)
    trace = irrun.run(Calls(model), (X,))
    assert trace.outputs[0].tolist() == [2.25, 5.0] and not trace.to_frame().delegated.any()


def test_an_aten_op_that_was_delegated(kernel):
    program = irrun.load(Calls(lambda x: torch.histogram(x, 2, range=(-4, 4)).hist), (X,))
    assert irrun.run(program).to_frame().delegated[0]

    def histogram(xp, x, bins, *, range):
        return tuple(each.astype(x.dtype) for each in xp.histogram(x, bins, range))

    kernel("aten.histogram.bin_ct", histogram)
    assert set(irrun.compare(program).table.verdict) == {"agrees"}


def test_replaced_in_place_ops_and_views_keep_their_storage(kernel):
    def model(x):
        y = x * 1
        y.unsqueeze(0).add_(1)
        return y

    for name in ("aten.add_.Tensor", "aten.unsqueeze.default", "torch.aten.relu"):
        with pytest.raises(irrun.IrrunError, match="replace=True"):
            irrun.register_kernel(name, lambda xp, x: x)
    kernel("aten.add_.Tensor", lambda xp, x, other: x + 10 * other, replace=True)
    kernel("aten.unsqueeze.default", lambda xp, x, dim: xp.expand_dims(x, dim), replace=True)
    np.testing.assert_array_equal(irrun.run(Calls(model), (X,)).outputs[0], X + 10)


def test_no_kernel_of_irruns_can_be_replaced_unasked():
    for name in registry.KERNELS:
        with pytest.raises(irrun.IrrunError, match=r"replace=True|call's target"):
            irrun.register_kernel(name.removeprefix("custom_call."), lambda xp: None)


def test_the_kernel_also_serves_torch_mlir(kernel):
    kernel("extending::limit", lambda xp, x, bound: xp.clip(x, 0, bound))
    text = """func.func @main(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
      %b = torch.constant.float 2.0
      %0 = torch.operator "torch.extending.limit"(%x, %b)
           : (!torch.vtensor<[3],f32>, !torch.float) -> !torch.vtensor<[3],f32>
      return %0 : !torch.vtensor<[3],f32>
    }"""
    assert irrun.run(text, (X.numpy(),)).outputs[0].tolist() == [0, 0.25, 2]
