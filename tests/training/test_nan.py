"""`find_nan` in a backward pass, and over successive calls."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun
from training import zoo


class Distance(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(3))

    def forward(self, x):
        squares = (x - self.centre).square().sum(1)
        distance = squares.sqrt()
        return distance.mean()


LINE = f"test_nan.py:{Distance.forward.__code__.co_firstlineno + 2}: distance = squares.sqrt()"
POINTS = torch.tensor([[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]])


def test_sqrt_at_zero_is_nan_in_the_gradient_of_its_line():
    model = Distance()
    found = irrun.find_nan(model, (POINTS,))
    assert f"NaN in the gradient of Distance at {LINE}" in found.summary
    assert "Inf or NaN" not in found.summary and "It becomes NaN at" in found.summary
    assert (found.kind, found.cause, found.index) == ("inf", "division by zero", (1,))
    assert found.reaches_output and found.node.origin.backward and found.source.endswith("squares.sqrt()")
    assert model.centre.grad is None


def test_an_infinite_gradient_is_found_too():
    found = irrun.find_nan(lambda x: x.sqrt(), (torch.zeros(2, requires_grad=True),))
    assert "Inf or NaN in the gradient of" in found.summary and "makes an infinity" in found.summary


def test_the_backward_pass_runs_where_the_users_would():
    assert irrun.find_nan(Distance().eval(), (POINTS,)).ok
    assert irrun.find_nan(Distance(), (POINTS,), backward=False).ok
    assert irrun.find_nan(Distance().requires_grad_(False), (POINTS,)).ok
    with torch.no_grad():
        assert irrun.find_nan(Distance(), (POINTS,)).ok
    assert irrun.find_nan(Distance().eval(), (POINTS.clone().requires_grad_(),))
    assert irrun.find_nan(Distance().eval(), (POINTS,), backward=True)
    assert irrun.find_nan(torch.export.export(Distance(), (POINTS,)), backward=True)
    assert "forward and backward: no op" in irrun.find_nan(Distance(), (POINTS + 1,)).summary


@pytest.mark.parametrize("function", [torch.sqrt, torch.log])
def test_what_where_hides_from_the_output_still_spoils_the_gradient(function):
    def guarded(x):
        y = function(x)
        return torch.where(x > 0, y, 0)

    found = irrun.find_nan(guarded, (torch.tensor([1.0, -1.0 if function is torch.sqrt else 0.0], requires_grad=True),))
    assert re.search(r": NaN in the gradient of guarded at test_nan.py:\d+: y = function\(x\)", found.summary)


def test_a_forward_nan_is_no_gradients():
    found = irrun.find_nan(lambda x: x.sqrt() * 2, (-torch.ones(2, requires_grad=True),))
    assert found.node.op == "aten.sqrt.default" and "gradient" not in found.summary


def test_a_custom_gradient_is_the_one_that_counts():
    class Root(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sqrt())
        backward = staticmethod(lambda ctx, gradient: gradient)

    assert irrun.find_nan(Root.apply, (torch.zeros(2, requires_grad=True),)).ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.norm(dim=1),
        lambda x: x.std(1),
        lambda x: x.relu().sqrt(),
        lambda x: x.abs().pow(x + 1),
        lambda x: torch.logaddexp(x, x + 200),
        lambda x: F.normalize(x),
        lambda x: x.masked_fill(x > 2, -torch.inf).log_softmax(1)[:, 0],
    ],
)
def test_what_a_derivatives_formula_masks_is_no_news(function):
    x = POINTS.clone().requires_grad_()
    function(x).sum().backward()
    assert x.grad.isfinite().all()
    irrun.find_nan(function, (x,)).assert_ok()


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, x):
        before = self.total.clone()
        self.total.mul_(x)
        return before


@pytest.mark.parametrize("load", [lambda model, x: model, irrun.load], ids=["module", "program"])
def test_state_is_carried_from_call_to_call(load):
    model, x = Growing(), torch.full((2,), 1e15)
    source = load(model, (x,))
    assert irrun.find_nan(source, inputs=[(x,)] * 2).ok
    found = irrun.find_nan(source, inputs=[(x,)] * 3)
    assert (found.call, found.kind, found.reaches_output) == (3, "overflow", True)
    assert "in call 3" in found.summary and model.total.tolist() == [1, 1]


def test_a_training_step_is_followed_through_its_optimizer():
    model = Distance()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0, foreach=True)

    def step(x):
        optimizer.zero_grad()
        loss = model(x)
        loss.backward()
        optimizer.step()
        return loss.item()

    found = irrun.find_nan(step, inputs=[(torch.tensor([[2.0, 0.0, 0.0]]),)] * 4)  # The centre arrives in two steps.
    assert f"in call 3: NaN in the gradient of model (Distance) at {LINE}" in found.summary
    assert not model.centre.any()


def test_a_backward_pass_that_cannot_be_followed_is_said_so():
    found = irrun.find_nan(nn.Embedding(4, 2, sparse=True), (torch.tensor([1]),))
    assert "The backward pass could not be followed" in found.summary and "sparse" in found.summary


def test_bad_arguments():
    for options in ({"args": (POINTS,), "inputs": [(POINTS,)]}, {"inputs": []}, {"inputs": POINTS}):
        with pytest.raises(irrun.IrrunError, match="takes the place of args"):
            irrun.find_nan(Distance(), **options)
    with pytest.raises(irrun.IrrunError, match=r"inputs\[1\]: The arguments do not fit"):
        irrun.find_nan(Distance(), inputs=[(POINTS,), (POINTS, POINTS)])


def test_the_stepper_stops_at_the_backward_op():
    stepper = irrun.step(Distance(), (POINTS,), backward=True)
    stepper.add_breakpoint(nan=True)
    node = stepper.resume()
    assert f"the gradient of Distance at {LINE}" in node.describe()


@pytest.mark.slow
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_no_false_alarm_on_a_real_model(name, autocast):
    model, kwargs = zoo.made(name, dropout=0.1)
    with torch.autocast("cpu", enabled=autocast):
        found = irrun.find_nan(model, kwargs=kwargs, backward=True)
    if name == "t5":  # Its forward pass does take the log of a distance of zero, and then leaves that out.
        assert not found.reaches_output and set(found.table["cause"]) == {"log of zero"}
    else:
        assert "forward and backward: no op makes a NaN" in found.summary
