"""Failures that take a backward pass through what was compiled."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import irrun
from irrun._graph.program import as_second_call, as_training, signature_of, trained_in
from irrun._runner.payload import Packer
from irrun._search.scope import Scope
from irrun._support.errors import RunError
from planted import Unary, chain

# Runs the module op by op. The gradient through `op` is twice what it should be, from the call numbered `since` on.
PLANTED = """\
import itertools
calls = itertools.count()
class Planted(torch.overrides.TorchFunctionMode):
    is_on = False
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {{}}))
        if self.is_on and str(function) == {op!r} and result.requires_grad:
            result.register_hook(lambda gradient: gradient * 2)
        return result
def compiled(*inputs):
    with Planted() as mode:
        mode.is_on = next(calls) >= {since}
        return model(*inputs)"""


def steps(program, *, op="", since=0):
    return [irrun.Step("compile", PLANTED.format(op=op, since=since)), irrun.Step("run", "outputs = compiled(*inputs)")]


EAGER = irrun.Compiler("planted", steps, reruns=True, trains=True, sees_inputs=True)


def search(program, checkpoint=None, **options):
    culprits = irrun.find_culprits(
        program, backend=irrun.backend(EAGER, **options), progress=False, checkpoint=checkpoint
    )
    (culprit,) = culprits
    assert culprit.confirmed and culprit.minimal and not culprits.other_failures, (culprit.note, culprits.summary)
    return culprit


def names(values):
    return [value.name for value in values]


def block():
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 3),
    )
    return irrun.load(nn.Sequential(*layers).train(), (torch.randn(4, 3, 6, 6),))


class Tangled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.frozen = nn.Parameter(torch.randn(3, 3)), nn.Parameter(torch.randn(3, 3))

    def forward(self, x, other):
        filled = torch.zeros(2, 3)
        filled[0] = x[0]
        return (x @ self.weight.t()).sin() + (other @ self.frozen).cos() + x.detach().exp() + filled.tan()


def test_a_cut_is_fed_values_that_require_a_gradient_where_they_did():
    program = as_training(irrun.load(Tangled(), (torch.randn(2, 3), torch.randn(2, 3))), ["x"], frozen=["p_frozen"])
    assert names(trained_in(program)) == ["x", "p_weight"]
    scope = Scope(program)

    def alone(name):
        position = next(at for at, node in enumerate(program.nodes) if node.name == name)
        return names(trained_in(scope.apply(scope.closed(scope.whole.only([position])))))

    assert (alone("matmul"), alone("sin"), alone("tan")) == (["x", "t"], ["matmul"], ["zeros"])
    assert alone("cos") == alone("exp") == []


def test_a_checkpoint_tells_what_is_trained():
    program = block()
    others = as_training(program, []), as_training(program, ["input"])
    assert len({Packer().digest(each) for each in (program, *others)}) == 3


def test_a_backward_pass_that_eager_refuses_is_no_failure_of_the_backend():
    program = as_training(irrun.load(Unary(lambda x: x.exp().add_(1)), (torch.randn(3),)), ["x"])
    with pytest.raises(RunError, match="modified by an inplace operation"):
        irrun.check(program, backend=EAGER)


@pytest.mark.slow
def test_a_backend_without_a_backward_pass_says_that_it_ran_none():
    backend = irrun.Compiler("forward", steps, sees_inputs=True)
    outcome = irrun.check(as_training(block(), ["input"]), backend=backend)
    assert outcome.ok and "gradients off, no backward pass" in outcome.covered


@pytest.mark.slow
@pytest.mark.parametrize("op", [pytest.param("aten.batch_norm.default", marks=pytest.mark.full), "aten.relu_.default"])
def test_a_wrong_gradient_is_reduced_to_its_forward_op(op, tmp_path):
    culprit = search(as_training(block(), []), op=op)
    assert culprit.ops == [op] and len(trained_in(culprit.program)) == 1
    assert culprit.outcome.message.startswith("the gradient of ")
    assert any("forward and backward" in each for each in culprit.outcome.covered)
    (tmp_path / "fixed.py").write_text(culprit.code.replace("gradient * 2", "gradient"))
    assert subprocess.run([sys.executable, tmp_path / "fixed.py"]).returncode == 0


@pytest.mark.slow
def test_a_gradient_may_go_wrong_only_in_the_second_call():
    program = as_training(irrun.load(*chain(torch.cos, nn.BatchNorm1d(4), layers=1)), [])
    culprit = search(program, op="aten.cos.default", since=1)
    assert culprit.ops == ["aten.cos.default"] and signature_of(culprit.program).is_second_call


@pytest.mark.slow
def test_a_search_for_a_wrong_gradient_resumes_from_its_checkpoint(tmp_path):
    program, file = as_training(irrun.load(*chain(torch.cos, layers=1)), []), tmp_path / "search.jsonl"
    first = search(program, file, op="aten.cos.default")
    answers = file.read_text()
    again = search(program, file, op="aten.cos.default")
    assert (again.code, again.outcome.message, file.read_text()) == (first.code, first.outcome.message, answers)


def test_a_failure_that_needs_no_gradients_loses_them(invented):
    program = as_training(irrun.load(*chain(torch.cos, layers=1)), [])
    culprit = next(invented(program, None, lambda each: "cos" * any("cos" in node.op for node in each.nodes)))
    assert culprit.ops == ["aten.cos.default"] and signature_of(culprit.program).trainable is None


@pytest.mark.full
def test_inductor_trains_a_block_through_two_calls():
    outcome = irrun.check(as_second_call(as_training(block(), ["input"])), backend="inductor")
    assert outcome.ok and "2 forward and backward calls of one compiled artifact, on f32[4, 3, 6, 6]" in outcome.covered
