"""What `run` keeps of a run."""

import numpy as np
import pytest
import torch
from torch._higher_order_ops import while_loop

import irrun
from formats.zoo import Fn
from irrun._dialects.aten import control

X = np.array([-1, 0, 1, 4], np.float32)


@torch.library.custom_op("irrun_trace_test::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return x * 3


triple.register_fake(torch.empty_like)


def test_values_are_kept_from_before_a_write():
    trace = irrun.run(Fn(lambda x: (x * 2).relu_().max(0)), X)
    assert (trace["mul"].tolist(), trace["relu_"].tolist()) == ([-2, 0, 2, 8], [0, 0, 2, 8])
    assert trace["max_1"] == (8, 3) and trace.outputs == [8, 3]
    assert all(isinstance(output, np.ndarray) for output in trace.outputs) and trace.checks == []
    assert "mul" in trace and "mull" not in trace
    with pytest.raises(irrun.IrrunError, match="Did you mean mul"):
        trace["mull"]


def test_frame():
    frame = irrun.run(Fn(lambda x: (triple(x.log()), x[:0], x > 0)), X).to_frame().set_index("name")
    assert frame.op["log"] == "aten.log.default" and frame["shape"]["log"] == (4,) and frame.dtype["gt"] == "bool"
    assert frame.loc["log", ["nans", "infs", "min", "max"]].tolist() == pytest.approx([1, 1, 0, np.log(4)])
    assert frame.delegated.to_dict() == {"log": False, "triple": True, "slice_1": False, "gt": False}
    assert np.isnan(frame["mean"]["slice_1"]) and frame["mean"]["gt"] == 0.5 and (frame.seconds > 0).all()
    assert frame.source["log"].startswith("test_trace.py:")


def test_a_program_without_ops():
    trace = irrun.run(torch.nn.Identity(), X)
    assert trace.to_frame().empty and trace.outputs[0].tolist() == X.tolist()
    assert irrun.step(trace.program).done


def test_random_ops_repeat_between_runs_but_not_within_one():
    program = irrun.load(Fn(lambda x: (torch.rand_like(x), torch.rand_like(x))), X)
    first, second = irrun.run(program).outputs, irrun.run(program).outputs
    assert np.array_equal(first, second) and not np.array_equal(*first)


def test_loops_keep_their_last_iteration_and_have_a_limit(monkeypatch):
    program = irrun.load(Fn(lambda x: while_loop(lambda y: y.sum() < 20, lambda y: (y * 2,), (x,))), X)
    assert irrun.run(program)["mul"].tolist() == (X * 8).tolist()
    monkeypatch.setattr(control, "MAX_ITERATIONS", 50)
    with pytest.raises(irrun.IrrunError, match="limit of 50 iterations"):
        irrun.run(program, X * 0)


def test_a_failure_names_the_node_and_its_line():
    with pytest.raises(irrun.IrrunError, match=r"aten.index.Tensor.*test_trace.py:\d+"):
        irrun.run(Fn(lambda x, index: x[index]), (X, np.array([4])))


def test_an_unknown_device():
    with pytest.raises(irrun.IrrunError, match="device='tpu'"):
        irrun.run(torch.nn.Identity(), X, device="tpu")
