"""ONNX graphs as their printers give them, against the models that were printed."""

import io

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import irrun

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.randn(2, 1, 4, 4, generator=torch.Generator().manual_seed(0))


class Plain(nn.Module):
    def forward(self, x):
        pooled = nn.functional.leaky_relu(nn.functional.max_pool2d(x, 2), 1.0 / 8)
        first, second = (nn.functional.elu(pooled).reshape(-1, 4) * 2).clamp(max=1.5).split(2, 1)
        return (first - second).softmax(-1), pooled


class Weighted(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(1, 12, 3), nn.ReLU(), nn.Conv2d(12, 12, 1))


def printed(model, how, capfd):
    """The text, and the model."""
    if how == "verbose":
        torch.onnx.export(model.eval(), (X,), file := io.BytesIO(), dynamo=False, verbose=True)
        return capfd.readouterr().out, onnx.load_from_string(file.getvalue())
    program = torch.onnx.export(model.eval(), (X,), verbose=False, dynamic_shapes=[{0: "batch"}])
    text = str(program.model) if how == "onnx_ir" else onnx.helper.printable_graph(program.model_proto.graph)
    return text, program.model_proto


@pytest.mark.parametrize("how", ["verbose", "onnx_ir"])
def test_a_print_with_all_its_numbers_computes_what_the_module_does(how, capfd):
    program = irrun.load(f"It fails:\n```\n{printed(Plain(), how, capfd)[0]}\n```\n", (X,))
    assert not program.problems and not program.missing
    for ours, theirs in zip(irrun.run(program).outputs, Plain()(X), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("how", ["verbose", "onnx_ir", "printable"])
def test_weights_that_are_left_out_get_stand_ins(how, capfd):
    text, model = printed(Weighted(), how, capfd)
    program, whole = irrun.load(text.replace("\n", " \r\n")), irrun.load(model)
    assert [(node.op, node.attrs) for node in program.nodes] == [(node.op, node.attrs) for node in whole.nodes]
    assert len(program.missing) + len(program.entry.inputs) == 5 and not program.problems
    assert irrun.run(program).outputs[0].shape[1:] == (12, 2, 2)
    irrun.check(program).assert_ok()


def test_a_print_that_is_cut_short_or_has_a_subgraph_says_so(capfd):
    text, _ = printed(Weighted(), "printable", capfd)
    program = irrun.load(text[: text.rindex("Conv[") + 9])
    assert len(program.nodes) == 2 and any("ends before" in each for each in program.notes)
    with pytest.raises(irrun.IrrunError, match=r"<text>:\d+:1: The attribute body is a tensor or a subgraph"):
        irrun.load(text.replace("Relu(", "Loop[body = <graph body>]("))
