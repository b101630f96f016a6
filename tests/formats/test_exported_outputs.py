"""The outputs of an `ExportedProgram` that are not its user's: a loss, gradients, and mutations."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export.experimental import _export_forward_backward

import irrun
from irrun._engine.evaluator import Evaluator
from irrun._engine.executors import engine_for
from irrun._graph.program import arguments_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        y = self.linear(x).tanh()
        return y.square().mean(), y.detach()


def doubled_product(a, b):
    return 2 * a @ b


def wrong_products(module, inputs):
    """In the joint graph of `Loss`, only the backward pass has an `mm`."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default):
        node.target = doubled_product
    module.recompile()
    return module


def test_the_loss_and_the_gradients_of_a_joint_graph_are_outputs():
    model, x = Loss(), torch.randn(4, 3, requires_grad=True)
    joint = _export_forward_backward(torch.export.export(model, (x,)))
    loss, y = model(x)
    expected = [loss, y, *torch.autograd.grad(loss, [*model.parameters(), x])]
    for actual, wanted in zip(irrun.run(joint).outputs, expected, strict=True):
        np.testing.assert_allclose(actual, wanted.detach(), atol=1e-6)
    assert irrun.check(joint, backend=lambda module, inputs: module).ok
    assert irrun.check(joint, backend=wrong_products).stage == "mismatch"


def test_the_mutations_of_a_functionalized_program_reach_their_own_targets():
    class Writes(nn.Module):
        def __init__(self):
            super().__init__()
            self.x = nn.Buffer(torch.zeros(2))  # It has the name of the input.
            self.last = nn.Buffer(torch.zeros(2), persistent=False)

        def forward(self, x):
            self.x += 10
            self.last.copy_(x)
            return x.mul_(2) + 1

    program = irrun.load(torch.export.export(Writes(), (torch.ones(2),)).run_decompositions())
    evaluator = Evaluator(program, engine_for(program))
    steps = [step for step in evaluator.steps(arguments_of(program)) if step.node.writes]
    written = {step.node.inputs[0].name: step.outputs[0].tolist() for step in steps}
    assert written == {"b_x": [10, 10], "b_last": [1, 1], "x": [2, 2]}
    assert [each.tolist() for each in (*evaluator.outputs, *evaluator.final_inputs)] == [[3, 3], [2, 2]]
