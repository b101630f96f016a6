"""Walking a run, and changing it on the way."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop

import irrun

X = np.array([1, 2, 3], np.float32)


class Line(nn.Module):
    def forward(self, x):
        return ((x + 1) * 2).neg() - x


class InPlace(nn.Module):
    def forward(self, x):
        y = x.clone()
        tail = y[1:]
        before = y.sum()
        tail.mul_(10)
        return y + 0, before


class Loop(nn.Module):
    def forward(self, x):
        def body(i, y):
            return i + 1, torch.cond(i == 1, lambda t: t.neg(), lambda t: t * 2, (y,))

        return while_loop(lambda i, y: i < 3, body, (torch.zeros((), dtype=torch.int64), x))[1] - 1


class Pick(nn.Module):
    def forward(self, x, index):
        return x.neg().index_select(0, index + 1)


@pytest.fixture(scope="module")
def programs():
    return {kind: irrun.load(kind(), X) for kind in (Line, InPlace, Loop)}


def results(stepper):
    while not stepper.done:
        stepper.out()
    return [output.tolist() for output in stepper.outputs]


def test_next_and_back(programs):
    stepper = irrun.step(programs[Line])
    assert stepper.back().name == "add"
    assert (stepper.inputs[0].tolist(), stepper.outputs[0].tolist()) == ([1, 2, 3], [2, 3, 4])
    assert [stepper.next().name, stepper.into().name, stepper.next().name] == ["mul", "neg", "sub"]
    assert stepper.next() is None and stepper.next() is None and stepper.done
    assert stepper.outputs[0].tolist() == [-5, -8, -11]
    assert [stepper.back().name, stepper.back().name] == ["sub", "neg"]
    assert stepper.outputs[0].tolist() == [-4, -6, -8]


def test_run_until(programs):
    stepper = irrun.step(programs[Line])
    assert stepper.run_until("add").name == "add"
    assert stepper.run_until("aten.mul.Tensor").name == "mul"
    assert stepper.run_until(lambda step: step.outputs[0].min() < -10).name == "sub"
    assert stepper.run_until(lambda step: False) is None
    with pytest.raises(irrun.IrrunError, match="Did you mean mul"):
        stepper.run_until("mull")
    with pytest.raises(irrun.IrrunError, match="a name or a function"):
        stepper.run_until(3)


def test_going_back_shows_values_from_before_a_write(programs):
    stepper = irrun.step(programs[InPlace])
    stepper.run_until("mul_")
    assert (stepper.inputs[0].tolist(), stepper.outputs[0].tolist()) == ([2, 3], [20, 30])
    assert stepper.next() and stepper.inputs[0].tolist() == [1, 20, 30]
    stepper.back(), stepper.back()
    stepper.inputs[0][...] = 0
    assert stepper.inputs[0].tolist() == [1, 2, 3]


def test_into_and_out_of_nested_regions(programs):
    stepper = irrun.step(programs[Loop])
    stepper.run_until("while_loop")
    visited = []
    while stepper.into().name != "sub":
        visited.append((stepper.depth, stepper.node.name))
    passes = [[(1, "lt"), (1, "add"), (1, "eq"), (1, "cond"), (2, branch)] for branch in ("mul", "neg", "mul")]
    assert visited == [*passes[0], *passes[1], *passes[2], (1, "lt")]

    stepper = irrun.step(programs[Loop])
    stepper.run_until("neg")
    assert stepper.inputs[0].tolist() == [2, 4, 6]
    assert [stepper.back().name, stepper.back().name, stepper.out().name] == ["cond", "eq", "while_loop"]
    assert stepper.next().name == "sub"


def test_run_until_stops_in_each_iteration(programs):
    stepper = irrun.step(programs[Loop])
    counts = []
    while stepper.run_until("add"):
        counts.append(int(stepper.outputs[0]))
    assert counts == [1, 2, 3]


def test_set_a_result_or_an_operand(programs):
    stepper = irrun.step(programs[Line])
    stepper.set("add", torch.tensor([0.0, 1, 2]))
    assert stepper.next() and stepper.outputs[0].tolist() == [0, 2, 4]
    stepper.set("mul", [7, 7, 7])
    stepper.set("add", 5)  # The op runs again, so its result is no longer the one that was set.
    assert stepper.outputs[0].tolist() == [10, 10, 10] and stepper.outputs[0].dtype == np.float32
    stepper.set("x", 0)
    assert results(stepper) == [[-10, -10, -10]]
    assert results(irrun.step(programs[Line])) == [[-5, -8, -11]]


def test_set_discards_changes_made_further_on(programs):
    stepper = irrun.step(programs[Line])
    stepper.run_until("neg")
    stepper.set("neg", 100)
    stepper.back()
    stepper.set("mul", 1)
    assert results(stepper) == [[-2, -3, -4]]


@pytest.mark.parametrize(
    ("name", "content", "expected"), [("clone", [4, 5, 6], [[4, 50, 60], 15]), ("slice_1", [7, 8], [[1, 70, 80], 16])]
)
def test_set_keeps_a_value_tied_to_views_that_are_written(programs, name, content, expected):
    stepper = irrun.step(programs[InPlace])
    stepper.run_until("sum_1")
    stepper.set(name, content)
    assert results(stepper) == expected
    assert results(irrun.step(programs[InPlace])) == [[1, 20, 30], 6]


def test_set_in_one_iteration_can_change_the_path(programs):
    stepper = irrun.step(programs[Loop])
    stepper.run_until("eq")
    stepper.set("eq", True)
    assert results(stepper) == [(X * 2 - 1).tolist()]

    stepper = irrun.step(programs[Loop])
    stepper.run_until("lt"), stepper.run_until("lt")
    stepper.set("lt", False)
    assert stepper.next().name == "sub" and stepper.inputs[0].tolist() == [2, 4, 6]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("neg", np.ones(2), r"neg is f32\[3\], so it cannot be set to f64\[2\]"),
        ("neg", None, "cannot be set to None"),
        ("sub", 0, "sub does not exist at this op"),
        ("add", 0, "would change nothing"),
        ("negg", 0, "Did you mean neg"),
    ],
)
def test_bad_sets_change_nothing(programs, name, content, message):
    stepper = irrun.step(programs[Line])
    stepper.run_until("neg")
    with pytest.raises(irrun.IrrunError, match=message):
        stepper.set(name, content)
    assert results(stepper) == [[-5, -8, -11]]


def test_a_failing_op_leaves_the_stepper_before_it():
    stepper = irrun.step(Pick(), (X, np.array([2])))
    with pytest.raises(irrun.IrrunError, match=r"index_select.*test_stepper.py"):
        stepper.run_until(lambda step: False)
    assert stepper.node.name == "add"
    stepper.set("add", 0)
    assert stepper.next().name == "index_select"
    with pytest.raises(irrun.IrrunError, match="index_select"):
        stepper.set("add", 9)
    assert results(stepper) == [[-1]]


def test_a_mismatch_breakpoint_compares_with_eager(programs, monkeypatch):
    from irrun._dialects.aten.executor import AtenEngine

    def wrong(self, node, operands, context, right=AtenEngine.__call__):
        results, how = right(self, node, operands, context)
        return [results[0] + (node.name == "neg")], how

    monkeypatch.setattr(AtenEngine, "__call__", wrong)
    stepper = irrun.step(programs[Line])
    stepper.add_breakpoint(mismatch=True)
    assert stepper.resume().name == "neg" and stepper.resume() is None
