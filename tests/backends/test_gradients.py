"""`grad=True`: the call as it is outside `torch.no_grad()`."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import irrun


class Biased(nn.Module):
    """With a gradient for its mask, attention takes a kernel whose result has other strides than the traced one."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.rand(1, 2, 3, 3))

    def forward(self, x):
        heads = x.tanh().transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(heads, heads, heads, self.bias * 2)
        return mixed.transpose(1, 2).reshape(1, 3, -1).exp()


def test_a_failure_that_needs_gradients_is_found_and_reproduced(tmp_path):
    model, args = Biased().eval(), (torch.rand(1, 3, 2, 4),)
    with pytest.raises(torch.onnx.OnnxExporterError, match="Cannot view"):
        torch.onnx.export(model, args, verbose=False)
    culprit = next(irrun.find_culprits(model, args, backend="onnxruntime"))
    assert culprit.backend.options == {"grad": True}
    assert [op.split(".")[1] for op in culprit.ops] == ["mul", "scaled_dot_product_attention", "transpose", "reshape"]
    culprit.save(tmp_path / "bug")
    done = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path / "bug", capture_output=True, text=True)
    assert done.returncode and "Cannot view" in done.stderr
    assert irrun.check(model, args, backend="onnxruntime", grad=False).ok, "the warm worker kept the gradients on"
    with torch.no_grad():
        assert irrun.check(model, args, backend="onnxruntime").ok


@pytest.mark.slow
@pytest.mark.parametrize("name", ["onnxruntime", "inductor", "iree", "litert"])
def test_a_healthy_model_passes_with_gradients(name):
    backend = irrun.backend(name, grad=True, requires=["litert-torch==0.10.0"] if name == "litert" else None)
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.LayerNorm(4)).eval()
    search = irrun.find_culprits(model, (torch.rand(2, 4),), backend=backend)
    assert not list(search)
    assert search.summary.startswith("Nothing fails") and "grad" not in search.summary


def test_a_graph_that_writes_to_a_parameter_is_refused_and_no_compiler_blamed():
    class Clamping(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                self.weight.clamp_(0, 1)
            return super().forward(x)

    model, args, backend = Clamping(2, 2), (torch.rand(2),), irrun.backend("inductor", grad=True, backend="aot_eager")
    with pytest.raises(irrun.IrrunError, match="writes to p_weight"):
        irrun.check(irrun.load(model, args), backend=backend)
    assert irrun.check(model, args, backend=backend).ok  # The module itself has its block of no_grad.


def test_only_pytorch_takes_the_option_and_only_as_a_bool():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %y = stablehlo.abs %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    with pytest.raises(irrun.IrrunError, match="no option 'grad'"):
        irrun.check(text, backend=irrun.backend("iree", grad=True))
    with pytest.raises(irrun.IrrunError, match="True or False"):
        irrun.check(nn.Tanh(), (torch.rand(2),), backend=irrun.backend("iree", grad="no"))
