"""The built-in backends on the real compilers: healthy programs pass, and a bad set-up is no bug."""

import pytest
import torch
from torch import nn

import irrun
from planted import Lambda, Unary

LITERT = irrun.backend("litert", requires=["litert-torch==0.10.0"])
BACKENDS = ["onnxruntime", "inductor", pytest.param(LITERT, marks=pytest.mark.slow, id="litert")]


class Healthy(nn.Module):
    """Int64 and strided inputs, one that is unused, in-place ops, and outputs of several kinds."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 8)
        self.block = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.LayerNorm(8))

    def forward(self, ids, scale, unused):
        hidden = self.block(self.embedding(ids) * scale)
        return {"hidden": hidden, "best": hidden.argmax(-1), "total": hidden.abs().sum(), "count": 3}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_healthy_model_passes(backend):
    torch.manual_seed(0)
    args = torch.tensor([1, 5, 7]), torch.rand(8, 3).t(), torch.ones(2)
    outcome = irrun.check(irrun.load(Healthy().eval(), args), backend=backend)
    assert outcome.ok, outcome.message
    model = Healthy().eval()
    if backend != "inductor":  # The exporters take no fixed number among a module's own outputs.
        model.register_forward_hook(lambda _, __, outputs: {k: v for k, v in outputs.items() if k != "count"})
    outcome = irrun.check(model, args, backend=backend)
    assert outcome.ok and outcome.covered[0].startswith("your own Healthy"), outcome.message


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_cuts_make_of_a_healthy_model_passes_too(backend):
    """Cuts write to their inputs, or have none. A failure here would be blamed on an innocent op."""
    for model, args in [
        (Unary(lambda x: x.relu_() * 2), (torch.randn(4),)),
        (Lambda(lambda: torch.arange(4.0).exp()), ()),
    ]:
        outcome = irrun.check(model, args, backend=backend)
        assert outcome.ok, outcome.message


def test_onnxruntime_takes_dynamic_shapes_and_complex_outputs():
    model = Unary(lambda x: torch.fft.fft(x.reshape(x.shape[0] * 2, 2)))
    outcome = irrun.check(
        model, (torch.rand(3, 4),), dynamic_shapes=({0: torch.export.Dim("n")},), backend="onnxruntime"
    )
    assert outcome.ok, outcome.message


def test_a_missing_kernel_in_onnxruntime_is_found_among_healthy_layers():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), Unary(torch.erf), nn.Linear(3, 3)).double()
    (culprit,) = irrun.find_culprits(model, (torch.rand(2, 3).double(),), backend="onnxruntime")
    assert (culprit.ops, culprit.outcome.stage, culprit.confirmed) == (["aten.erf.default"], "load", True)
    assert culprit.places[0].origin.module == "2"


def test_inductor_without_a_compiler_is_an_error_and_no_culprit(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "no-such-compiler"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with pytest.raises(irrun.IrrunError, match="needs a C\\+\\+ compiler"):
        list(irrun.find_culprits(nn.Tanh(), (torch.rand(3),), backend="inductor"))


@pytest.mark.full
def test_inductors_cache_from_another_vector_width_gets_no_op_blamed(monkeypatch, tmp_path):
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("it takes a CPU with two vector widths")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    for capability in ("avx512", "avx2"):
        monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
        outcome = irrun.check(nn.Tanh(), (torch.rand(64),), backend="inductor")
        assert outcome.ok, outcome.message
