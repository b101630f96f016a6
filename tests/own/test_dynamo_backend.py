"""`torch.compile(f, backend="irrun")`, in scripts that train."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import irrun
from irrun._formats.aten.callables import unwrapped
from irrun._formats.aten.dynamo_graph import standalone


@pytest.fixture(autouse=True)
def fresh():
    """Dynamo with no graphs from other tests, and no graph left unjudged unless a test expects that."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "It is not known")
        yield
    torch.compiler.reset()


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.25))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.body(x)
        torch._dynamo.graph_break()
        hidden.relu_()
        return self.head(hidden.tanh())


def train(compile_, sizes=(6, 6)):
    """All that a few steps leave behind."""
    torch.manual_seed(0)
    model, seen = Net(), []
    model.head.weight.register_hook(lambda gradient: seen.append(gradient.clone()))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    forward, step = compile_(model), compile_(optimizer.step)
    for size in sizes:
        optimizer.zero_grad()
        loss = forward(torch.randn(size, 4)).square().mean()
        loss.backward()
        step()
        seen.append(loss.detach())
    return seen, model.state_dict(), [each.grad for each in model.parameters()], torch.get_rng_state()


def taken_out(function, *calls):
    """Each of Dynamo's graphs as a module of its own, which is seen to give the graph's results."""
    found = []

    def backend(graph, _):
        def run(*args):
            call = standalone(graph, args)
            with torch.random.fork_rng(), torch.set_grad_enabled(torch.is_grad_enabled()):
                ours = copy.deepcopy(call.module)(*copy.deepcopy(call.args))
            theirs = graph(*args)
            torch.testing.assert_close(ours[: len(theirs)], tuple(theirs))
            found.append(call)
            return theirs

        return run

    compiled = torch.compile(function, backend=backend)
    for args in calls:
        compiled(*args)
    return found


def test_a_graph_gets_back_its_parameters_and_its_layers():
    first, second = taken_out(Net(), (torch.randn(6, 4),))

    assert [name for name, _ in second.module.named_parameters()] == ["head_weight", "head_bias"]
    assert first.trains
    assert second.trains
    origins = [node.origin for node in irrun.load(second.module, second.args).nodes if "linear" in node.op]
    assert [(each.module, each.file, each.code) for each in origins] == [
        ("head", __file__, "return self.head(hidden.tanh())")
    ]


def test_an_optimizers_ops_have_the_line_that_calls_it():
    layer = nn.Linear(2, 2)
    layer(torch.ones(2)).sum().backward()
    [call] = taken_out(torch.optim.SGD(layer.parameters(), foreach=True).step, ())

    with torch.no_grad():
        nodes = irrun.load(call.module, call.args).nodes
    assert {node.origin.file for node in nodes} == {__file__}


def test_a_custom_gradient_is_kept():
    [call] = taken_out(lambda x: Doubled.apply(x).sum(), (torch.ones(2, requires_grad=True),))
    assert irrun.run(irrun.load(call.module, call.args, backward=True)).outputs[-1].tolist() == [3, 3]


def test_sizes_and_floats_that_vary_are_not_tensors_of_their_own():
    def function(x, factor):
        return x.reshape(x.shape[0] * 2, -1) * factor

    static, dynamic = taken_out(function, (torch.randn(3, 4), 0.5), (torch.randn(5, 4), 1.5))
    assert (static.dynamic_shapes, static.trains, static.has_symbolic_numbers) == (None, False, False)
    assert dynamic.args[1:] == (1.5,)
    assert dynamic.dynamic_shapes == ({0: torch.export.Dim.AUTO}, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "inductr"}, "Did you mean 'inductor'"),
        ({"budget": "long"}, "budget is a number"),
        ({"rtol": -1}, "rtol"),
    ],
)
def test_a_wrong_option_is_raised_as_itself(options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        torch.compile(lambda x: x + 1, backend="irrun", options=options)(torch.ones(2))


def test_a_refused_export_leaves_no_transform_or_autocast_open():
    def gradients(rows):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(rows)

    [call] = taken_out(gradients, (torch.randn(2, 3),))
    with pytest.raises(irrun.IrrunError, match="cannot capture"):
        irrun.load(call.module, (torch.ones(2, 3, dtype=torch.int64),))

    assert not torch.is_autocast_enabled("cpu")
    assert torch._C._functorch.get_dynamic_layer_stack_depth() == 0
    with torch.autograd.graph.save_on_cpu():
        assert torch.ones(1).requires_grad_().requires_grad


def test_as_a_source_it_stands_for_inductor():
    compiled = torch.compile(Net(), backend="irrun", options={"budget": 5, "cpp.simdlen": 1})
    keywords = unwrapped(compiled)[1]
    assert (keywords["backend"], keywords["options"]) == ("inductor", {"cpp.simdlen": 1})


def right(graph, inputs):
    return graph


def wrong_tanh_gradient(graph, inputs):
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.tanh_backward.default):
        node.target = torch.ops.aten.mul.Tensor
    graph.recompile()
    return graph


@pytest.mark.slow
def test_a_wrong_gradient_raises_with_its_forward_line():
    with pytest.raises(irrun.IrrunError, match=r"tanh_backward") as raised:
        train(lambda model: torch.compile(model, backend="irrun", options={"backend": wrong_tanh_gradient}))

    [node] = raised.value.culprit.nodes
    assert (node.origin.file, node.origin.code) == (__file__, "return self.head(hidden.tanh())")
    assert node.origin.backward


@pytest.mark.slow
def test_a_graph_that_cannot_be_judged_warns_once_and_runs():
    compiled = torch.compile(lambda x: x.sum(0), backend="irrun", options={"backend": right})
    x = torch.empty(2, 3, device="meta")
    with pytest.warns(UserWarning, match="It is not known") as caught:
        results = [compiled(x), compiled(x)]
    assert len([each for each in caught if "not known" in str(each.message)]) == 1
    assert [each.shape for each in results] == [(3,), (3,)]


@pytest.mark.full
def test_a_right_script_trains_exactly_as_it_does_eagerly():
    sizes = (6, 6, 5)  # The last makes the graphs dynamic.
    checked = train(lambda model: torch.compile(model, backend="irrun"), sizes)
    torch.testing.assert_close(checked, train(lambda model: model, sizes), rtol=0, atol=0)


@pytest.mark.full
def test_autocast_checkpoints_and_custom_gradients_raise_no_alarm():
    layer = nn.Linear(4, 4)

    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            inner = layer(x)
        return checkpoint(torch.sin, Doubled.apply(inner.float()), use_reentrant=False)

    def gradient(function):
        x = torch.ones(3, 4, requires_grad=True)
        with torch.autocast("cpu", torch.bfloat16):
            checkpoint(function, layer(x), use_reentrant=False).sum().backward()
        return x.grad

    torch.testing.assert_close(
        gradient(torch.compile(function, backend="irrun", options={"cpp.simdlen": 1})), gradient(function)
    )


@pytest.mark.full
def test_a_real_bug_in_one_of_several_graphs(as_recorded):
    def step(x):
        x = x * 2
        print(end="")
        x[1:] = x[:-1].clone()
        return x * 2

    with pytest.raises(irrun.IrrunError, match="inductor fails at stage mismatch") as raised:
        torch.compile(step, backend="irrun")(torch.arange(20.0).reshape(5, 4))
    assert raised.value.culprit.confirmed
    assert "x[1:] = x[:-1].clone()" in {node.origin.code for node in raised.value.culprit.nodes}
