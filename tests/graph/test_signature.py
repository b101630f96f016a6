"""A program's call and the roles of its weights, as read and after edits."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._graph.program import arguments_of, derive, format_of, role_of, signature_of

X = torch.ones(4, 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("shift", torch.ones(3))
        self.table = torch.arange(3.0)

    def forward(self, batch, scale=2):
        x = batch["p_x"] + self.shift + self.table
        return torch.cond(x.sum() > 0, self.linear, lambda x: x.neg(), (x,)) * scale


class Halves(nn.Module):
    def forward(self, batch):
        return batch["x"] * 2 if batch["x"].shape[0] % 2 == 0 else batch["x"]


@pytest.fixture(scope="module")
def net():
    return irrun.load(Net(), ({"p_x": X},), kwargs={"scale": 3})


def roles(program):
    return {value.name: role_of(program, value) for value in (*program.entry.inputs, *program.entry.captures)}


def test_each_input_and_weight_has_its_role(net):
    assert roles(net) == {
        "batch_p_x": "input",
        "b_shift": "buffer",
        "c_table": "constant",
        "p_linear_weight": "parameter",
        "p_linear_bias": "parameter",
    }


def test_the_call_has_the_arguments_as_they_were_given(net):
    call = signature_of(net).call
    assert call.arguments == {"batch": {"p_x": net.entry.inputs[0]}, "scale": 3}


def test_a_weight_has_its_role_inside_a_branch(net):
    (node,) = (node for node in net.nodes if node.regions)
    weights = signature_of(net).weights
    assert [weights.get(value.name) for value in node.regions[0].inputs].count("parameter") == 2


def test_roles_outlive_a_file(net, tmp_path):
    net.save(tmp_path / "net.pt2")
    assert list(roles(irrun.load(tmp_path / "net.pt2")).values()).count("parameter") == 2


def test_a_name_makes_no_parameter():
    class Named(nn.Module):
        def forward(self, p_x):
            return p_x + 1

    program = irrun.load(Named(), (X,))
    fixed = derive(program, entry=replace(program.entry, inputs=()), constants={"p_x": X.numpy()}, args=())
    assert roles(fixed) == {"p_x": "constant"}
    assert "register_buffer" in fixed.to_text() and "nn.Parameter" not in fixed.to_text()


def test_an_edit_that_keeps_the_inputs_keeps_the_call(net):
    first = net.nodes[0]
    edited = derive(net, entry=replace(net.entry, nodes=(first,), outputs=first.outputs))
    (output,) = irrun.run(edited, {"batch": {"p_x": X * 2}}).outputs
    np.testing.assert_array_equal(output, np.full((4, 3), 3))


def test_an_edit_that_changes_the_inputs_keeps_only_the_roles(net):
    (value,) = net.nodes[0].outputs
    edited = derive(net, entry=replace(net.entry, inputs=(value,), nodes=net.nodes[1:]), args=[X.numpy()])
    assert signature_of(edited).call is None
    assert edited.to_text().count("nn.Parameter") == 2


def test_other_types_keep_the_call_and_drop_its_guards():
    program = irrun.load(Halves(), ({"x": X},), dynamic_shapes=({"x": {0: torch.export.Dim.AUTO}},))
    with pytest.raises(irrun.IrrunError, match="exported for inputs with"):
        irrun.load(derive(program, entry=replace(program.entry)), ({"x": X[:3]},))
    wide = format_of(program).with_dtype(program, "float32", "float64")
    assert signature_of(wide).call.guards == ()
    assert arguments_of(irrun.load(wide, ({"x": X.double()},)))[0].dtype == np.float64
