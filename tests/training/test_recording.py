"""A recorded program computes what the real eager run did, and recording leaves no mark."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import irrun
from irrun._formats.aten.recording import from_calls, record, with_backward
from irrun._guest.gradients import backward


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.fc = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Linear(3, 4)

    def forward(self, x):
        h = self.norm(self.conv(x)).relu_()
        h = h.mean((2, 3)).sqrt()
        return self.fc(h)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0].exp()


def custom(x):
    return Reverse.apply(x * 2) + 1


def hooked(x):
    y = x.tanh()
    y.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return y * 3


def through_views(x):
    y = x * 2
    y[1:, :2].mul_(x[:2, 2:])
    y.t_().unsqueeze_(0)
    y.data[0, 0] = 5
    return y.exp()


def written_literal(x):
    scale = torch.tensor([1.0, 2.0, 3.0, 4.0])
    scale += 1
    return x * scale


def per_sample(x):
    return torch.func.vmap(torch.func.grad(lambda row: (row.sin() * row).sum()))(x)


def penalty(x):
    (gradient,) = torch.autograd.grad(x.pow(3).sum(), x, create_graph=True)
    return gradient.square().mean()


def branching(x):
    return x.cos() if x.sum() > 0 else x[x > 0].exp()


def checkpointed(x):
    return checkpoint(custom, checkpoint(torch.sigmoid, x, use_reentrant=True), use_reentrant=False)


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ x.t()).float().softmax(-1)


def without_gradient(x):
    with torch.no_grad():
        scale = x.abs().amax()
    return x / scale + x.detach().square()


def through_numpy(x):
    y = x.detach() * 2
    y.numpy()[0] = 7
    return x * y


def aligning(x):
    """Its C++ code makes a tensor of the lengths without dispatching a write."""
    return F.ctc_loss(x[:, None].log_softmax(2), torch.tensor([[1, 2]]), [3], [2])


def copying(x):
    return copy.deepcopy(x.detach()) * x


def second_derivative(x):
    return torch.func.hessian(lambda row: row.sin().sum())(x[0])


def conditional(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


FUNCTIONS = [
    *(custom, hooked, through_views, written_literal, per_sample, penalty, branching, checkpointed),
    *(under_autocast, without_gradient, through_numpy, aligning, copying, second_derivative, conditional),
]


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def eager(model, *args):
    """The outputs and gradients of a real call, on a copy."""
    model, args = copy.deepcopy((model, args))
    outputs = torch.utils._pytree.tree_leaves(model(*args))
    backward(outputs)
    leaves = [*args, *(model.parameters() if isinstance(model, nn.Module) else ())]
    return [each.detach().numpy() for each in (*outputs, *(leaf.grad for leaf in leaves if leaf.grad is not None))]


def assert_same(program, expected, args=None):
    outputs = irrun.run(program, args).outputs
    assert len(outputs) == len(expected)
    for got, want in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)
def test_a_recording_gives_the_outputs_and_gradients_of_the_real_run(function):
    x = noise(3, 4).requires_grad_()
    program = irrun.load(function, (x,), backward=True)
    assert_same(program, eager(function, x))
    assert names(program.entry.outputs)[-1] == "grad_x"
    assert not any("detach" in node.op for node in program.nodes)


def test_gradients_are_named_and_backward_ops_have_their_forward_line():
    program = irrun.load(Net(), (noise(2, 2, 5, 5).requires_grad_(),), backward=True)
    weights = [f"grad_{layer}_{kind}" for layer in ("conv", "norm", "fc") for kind in ("weight", "bias")]
    assert names(program.entry.outputs)[1:] == ["grad_x", *weights]
    ops = {node.op: node for node in program.nodes}
    forward, gradient = ops["aten.convolution.default"], ops["aten.convolution_backward.default"]
    assert (forward.origin.backward, gradient.origin.backward) == (False, True)
    assert (gradient.origin.module, gradient.origin.line) == ("conv", forward.origin.line)
    assert "from the gradient of conv (Conv2d) at test_recording.py:" in gradient.describe()
    assert ops["aten.threshold_backward.default"].origin.code == "h = self.norm(self.conv(x)).relu_()"
    assert {node.origin.code for node in program.nodes if node.origin.backward} == {
        node.origin.code for node in program.nodes if not node.origin.backward
    }


@pytest.mark.parametrize(
    ("function", "op", "code"),
    [
        (custom, "aten.exp.default", "return Reverse.apply(x * 2) + 1"),
        (checkpointed, "aten.exp.default", "return Reverse.apply(x * 2) + 1"),
        (through_views, "aten.new_empty_strided.default", "y[1:, :2].mul_(x[:2, 2:])"),
        (per_sample, "aten.cos.default", "return torch.func.vmap("),
    ],
)
def test_the_forward_line_of_unusual_backward_ops(function, op, code):
    program = irrun.load(function, (noise(3, 4).requires_grad_(),), backward=True)
    origin = [node.origin for node in program.nodes if node.op == op][-1]
    assert origin.backward and origin.code.startswith(code)


def test_what_a_checkpoint_computes_again_is_no_gradient():
    program = irrun.load(checkpointed, (noise(3, 4).requires_grad_(),), backward=True)
    assert [node.origin.backward for node in program.nodes if node.op == "aten.sigmoid.default"] == [False, False]


def test_other_arguments_are_taken_in_any_layout():
    model = Net()
    program = irrun.load(model, (noise(2, 2, 5, 5),), backward=True)
    other = noise(2, 2, 5, 5, seed=1).to(memory_format=torch.channels_last)
    assert not program.notes
    assert_same(program, eager(model, other), (other,))


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x * x.max().item(),
        lambda x: x * x.tolist()[0][0],
        lambda x: x * torch.from_numpy(x.detach().numpy() + 1),
        lambda x: x[x > 0],
        branching,
    ],
)
def test_a_run_that_read_values_refuses_other_ones(read):
    def function(x, y):
        return read(x) + y.sum()

    x, y = noise(3, 4).requires_grad_(), noise(2)
    program = irrun.load(function, (x, y), backward=True)
    assert "only for that run's values of x." in program.notes[0]
    assert_same(program, eager(function, x, y + 1), (x, y + 1))
    with pytest.raises(irrun.IrrunError, match=r"depended on the values of x in .*test_recording\.py"):
        irrun.run(program, (-x, y))


def test_a_custom_gradient_in_numpy_refuses_other_values():
    class InNumpy(Reverse):
        backward = staticmethod(lambda ctx, gradient: torch.from_numpy(gradient.numpy() * 2))

    x = noise(3).requires_grad_()
    program = irrun.load(lambda x: InNumpy.apply(x) * x, (x,), backward=True)
    with pytest.raises(irrun.IrrunError, match="depended on the values of x"):
        irrun.run(program, (x + 1,))


def test_a_compiled_part_is_recorded_as_eager_runs_it_and_still_compiles_afterwards():
    graphs, x = [], noise(3, 4).requires_grad_()
    inner = torch.compile(lambda x: x.sin(), backend=lambda graph, _: graphs.append(graph) or graph)
    assert_same(irrun.load(lambda x: inner(x) + 0, (x,), backward=True), eager(torch.sin, x))
    assert not graphs
    inner(x)
    assert len(graphs) == 1


def test_one_tensor_given_twice_stays_one():
    x = noise(3).requires_grad_()
    program = irrun.load(lambda a, b: a * b.sin(), (x, x), backward=True)
    assert names(program.entry.outputs)[1:] == ["grad_a"]
    with pytest.raises(irrun.IrrunError, match="shared memory"):
        irrun.run(program, (x, x + 1))


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.calls, self.generator = Net(), 0, torch.Generator().manual_seed(0)
        self.optimizer = torch.optim.AdamW(self.parameters(), lr=0.1, foreach=True)

    def forward(self, x):
        self.calls += 1
        self.optimizer.zero_grad()
        loss = self.net(x + torch.rand(x.shape, generator=self.generator)).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach() * self.calls


def test_successive_steps_of_an_optimizer_leave_no_mark():
    model, batches = Stepping(), [noise(2, 2, 5, 5, seed=seed) for seed in range(3)]
    model.net.fc.bias.grad = mine = torch.ones(4)
    pending = model.net.fc.weight.square().sum()
    before, random = copy.deepcopy(model), torch.get_rng_state()
    program = from_calls(model, [((x,), {}) for x in batches], backward=False)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert model.net.fc.bias.grad is mine and model.net.fc.weight.grad is None
    assert model.calls == 0 and not model.optimizer.state
    assert torch.equal(torch.get_rng_state(), random)
    assert torch.equal(model.generator.get_state(), before.generator.get_state())
    pending.backward()
    assert names(program.entry.inputs) == ["x", "x_call2", "x_call3"] and not program.notes
    assert any("_foreach_" in node.op for node in program.nodes)
    assert_same(program, [before(x).numpy() for x in batches])


def test_the_callers_autograd_graph_is_left_alone():
    source = noise(3, 4).requires_grad_()
    x = source * 2
    with torch.no_grad():
        irrun.load(lambda x: x.mul_(2).sin(), (x,), backward=True)
    assert source.grad is None and torch.equal(x, source * 2)
    x.sum().backward()


def test_a_model_without_gradients_or_that_fails_is_refused():
    with pytest.raises(irrun.IrrunError, match="requires a gradient"):
        irrun.load(torch.sin, (noise(3),), backward=True)
    with pytest.raises(irrun.IrrunError, match="lazy weights"):
        irrun.load(nn.LazyLinear(2), (noise(3),), backward=True)
    with pytest.raises(irrun.IrrunError, match=r"(?s)Net fails in eager PyTorch.*in module conv.*test_recording\.py"):
        irrun.load(Net(), (noise(2, 7, 5, 5),), backward=True)


def test_kept_draws_make_the_program_equal_the_run():
    x, results = noise(8, 8).requires_grad_(), {}

    def run():
        y = F.dropout(x, 0.5) + torch.native_dropout(x, 0.25, True)[0] * torch.rand_like(x).mul_(2) + F.rrelu(x)
        y = y + torch.zeros(2, 8, 8)[1].normal_()
        backward([y])
        results.update({"output 0": y.detach(), "grad x": x.grad})
        return results

    program = record(run, {"x": x}, keeps_draws=True)
    assert names(program.entry.outputs) == ["output_0", "grad_x"]
    assert not any(node.unstable == "random" for node in program.nodes)
    assert_same(program, [each.numpy() for each in results.values()])


def test_intermediates_are_not_kept_alive():
    x = noise(100)

    def run():
        y = x.sin()
        memory = weakref.ref(y.untyped_storage())
        y = y.cos()
        gc.collect()
        assert memory() is None
        return {"y": y}

    assert len(record(run, {"x": x}).nodes) == 2


def test_a_forward_program_gets_its_backward_pass():
    model, x = Net(), noise(2, 2, 5, 5).requires_grad_()
    forward = irrun.load(model, (x,))
    random = torch.get_rng_state()
    joint = with_backward(forward, {"x", "p_fc_bias", "p_conv_weight"})
    assert names(joint.entry.outputs) == [*names(forward.entry.outputs), "grad_x", "grad_conv_weight", "grad_fc_bias"]
    expected = eager(model, x)
    assert_same(joint, [*expected[:3], expected[-1]])
    (gradient,) = (node for node in joint.nodes if node.op == "aten.convolution_backward.default")
    assert gradient.origin.backward and gradient.origin.module == "conv"
    dropped = irrun.load(lambda x, y: F.dropout(x, 0.5) + (y > 0), (x, x + 1))
    assert not irrun.run(with_backward(dropped, {"x", "y"})).outputs[-1].any()
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_lstm_is_recorded_step_by_step(batch_first):
    model, x = nn.LSTM(3, 4, 2, batch_first=batch_first, bidirectional=True), noise(3, 2, 3).requires_grad_()
    program = irrun.load(model, (x,), backward=True)
    assert not any("mkldnn" in node.op for node in program.nodes)
    assert_same(program, eager(model, x))
