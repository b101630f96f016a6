"""A block under CUDA's autocast runs on the CPU, with the dtypes that export saw. Exports are edited to name CUDA."""

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._graph.torch_tensors import to_numpy


class Mixed(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device, self.conv, self.linear = device, nn.Conv1d(2, 2, 1), nn.Linear(3, 3)

    def forward(self, x):
        with torch.autocast(self.device, torch.bfloat16):
            low = self.linear(self.conv(x)).relu()
            with torch.autocast(self.device, enabled=False):
                high = self.linear(x)
            return low, high, low + high, torch.einsum("abc,abd->acd", low, high)


def test_a_block_that_names_cuda_makes_the_casts_that_export_saw():
    model, x = Mixed("cpu"), torch.randn(4, 2, 3)
    exported = torch.export.export(model, (x,))
    for module in exported.graph_module.modules():
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.wrap_with_autocast):
            node.update_arg(0, "cuda")
    program = irrun.load(exported)
    assert "cuda" not in program.to_text()
    trace = irrun.run(program)
    assert set(trace.to_frame()["how"]) == {"kernel"}
    for actual, expected in zip(trace.outputs, to_numpy(model(x)), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=2**-7, atol=1e-6)
    assert irrun.compare(program).ok and irrun.check(program, backend=lambda module, inputs: module).ok


def test_cudas_own_rules_are_kept():
    """Unlike the CPU's autocast, CUDA's computes `softmax` and `exp` in float32."""

    def block(x, w):
        product = torch.ops.aten.mm.default(x, w)
        return torch.ops.aten.softmax.int(product, -1), torch.ops.aten.exp.default(product)

    class Wrapped(nn.Module):
        def forward(self, x, w):
            with torch.autocast("cpu", torch.float16):
                return block(x, w)

    x, w = torch.randn(2, 3), torch.randn(3, 4)
    exported = torch.export.export(Wrapped(), (x, w))
    [wrapper] = exported.graph.find_nodes(op="call_function", target=torch.ops.higher_order.wrap_with_autocast)
    wrapper.update_arg(0, "cuda")
    for node in exported.graph_module.get_submodule(wrapper.args[4].target).graph.nodes:
        if node.name in ("softmax", "exp"):
            node.meta["val"] = node.meta["val"].float()
    product = (x.half() @ w.half()).float()
    for actual, expected in zip(irrun.run(exported).outputs, (product.softmax(-1), product.exp()), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_block_that_names_cuda_does_nothing_to_tensors_on_the_cpu():
    model, x = Mixed("cuda"), torch.randn(4, 2, 3)
    for actual, expected in zip(irrun.run(model, (x,)).outputs, to_numpy(model(x)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
