"""`device=` on the verbs, against the same on the CPU."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import irrun
from gpu import stand_in, suites, switch
from irrun._cli.main import main
from irrun._dialects.aten import kernels as _registered  # noqa: F401
from irrun._dialects.registry import KERNELS, Kernel
from irrun._engine.devices import device as devices
from irrun._engine.devices.placement import resident
from irrun._engine.evaluator import Evaluator
from irrun._engine.executors import reference_for
from planted import Lambda, triple

STATISTICS = ["min", "max", "mean", "std", "nans", "infs"]
LOOP = """
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf8E5M2>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<4xf32> cond {
    %n = stablehlo.constant dense<3> : tensor<i32>
    %go = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %twice = stablehlo.add %y, %y : tensor<4xf32>
    stablehlo.return %next, %twice : tensor<i32>, tensor<4xf32>
  }
  %small = stablehlo.convert %r#1 : (tensor<4xf32>) -> tensor<4xf8E5M2>
  return %r#1, %small : tensor<4xf32>, tensor<4xf8E5M2>
}"""
X = (np.float32([1, 2, 3, -4]),)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.linear = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(64, 64)

    def forward(self, x):
        y = nn.functional.gelu(self.linear(self.norm(self.conv(x))))
        y[:, 1].mul_(2)
        return y.softmax(-1).argmax(1), y.mean((1, 2))


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return irrun.load(Net().eval(), (torch.randn(2, 3, 66, 66),))


@pytest.fixture
def traffic(device, monkeypatch):
    """The bytes that cross from here on."""
    if devices.find(device).cupy is not stand_in.cupy:
        pytest.skip("only the stand-in counts copies")
    monkeypatch.setattr(stand_in, "traffic", dict.fromkeys(stand_in.traffic, 0))
    return stand_in.traffic


def test_a_run_is_the_cpus(net, device, tmp_path):
    ours, theirs = irrun.run(net, device=device), irrun.run(net, device="cpu")
    ours.save(tmp_path / "trace")
    saved, spilled = irrun.load_trace(tmp_path / "trace"), irrun.run(net, device=device, memory=0)
    for trace in (ours, saved, spilled):
        assert all(type(each) is np.ndarray for each in trace.outputs)
        for name in (name for name in theirs if "argmax" not in name):
            np.testing.assert_allclose(trace[name], theirs[name], atol=1e-5, strict=True)
    frame = ours.to_frame()
    assert set(frame.host) == {""} and "host" not in theirs.to_frame()
    pd.testing.assert_frame_equal(frame[STATISTICS], theirs.to_frame()[STATISTICS], atol=1e-3)


def test_tensors_stay_on_the_device(net, device, traffic):
    program = irrun.load(net, device=device)
    trace = irrun.run(program, device=device)
    trace.to_frame()
    assert traffic["to host"] < sum(each.nbytes for each in trace.outputs) + 2000
    traffic["to device"] = traffic["to host"] = 0
    irrun.run(program, device=device)
    assert traffic["to device"] < net._args[0].nbytes + 1000  # The weights are there already.
    traffic["to host"] = 0
    assert irrun.compare(program, device=device).ok
    assert traffic["to host"] < 10_000 < trace["linear"].nbytes


def test_a_weight_that_has_changed_is_sent_again(device):
    model, x = nn.Linear(2, 1, bias=False), (torch.ones(2),)
    exported = torch.export.export(model, x)
    for value in (1, 2):
        nn.init.constant_(exported.state_dict["weight"], value)
        assert irrun.run(exported, device=device).outputs[0] == 2 * value


def test_the_table_says_which_op_left_the_device_and_why(device):
    trace = irrun.run(LOOP, X, device=device)
    assert [each.tolist() for each in trace.outputs] == [[8, 16, 24, -32]] * 2
    assert list(trace.to_frame().how) == ["kernel", "kernel", "host"]
    assert list(trace.to_frame().host) == ["", "", "stablehlo.convert: CuPy cannot round to float8_e5m2."]


def test_a_write_is_made_once_and_reaches_views_when_its_op_falls_back(device, monkeypatch):
    def host_only(xp, x, other):
        return np.asarray(x) * other

    def function(x):
        y = x + 0
        y[1].mul_(3)
        return y

    monkeypatch.setitem(KERNELS, "aten.mul.Tensor", Kernel(host_only, True, False))
    trace = irrun.run(Lambda(function), (torch.ones(2, 2),), device=device)
    assert trace.outputs[0].tolist() == [[1, 1], [3, 3]]
    assert list(trace.to_frame().query("how == 'host'").op) == ["aten.mul_.Tensor"]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_complex_number_of_halves_is_held_as_bits(device):
    program = irrun.load(
        Lambda(lambda x: (x.chalf().T, x.chalf().real, x.chalf().cfloat())), (torch.randn(2, 3) * 1j + 1,)
    )
    for ours, theirs in zip(
        irrun.run(program, device=device).outputs, irrun.run(program, device="cpu").outputs, strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_error_is_the_cpus(device):
    program = irrun.load(Lambda(lambda x, i: x[i]), (torch.ones(2), torch.tensor([2])))
    with pytest.raises(irrun.IrrunError, match="Index 2 is out of bounds"):
        irrun.run(program, device=device)


def test_stepping_shows_and_takes_numpy_arrays(device):
    stepper = irrun.step(LOOP, X, device=device)
    stepper.run_until("%twice")
    assert type(stepper.outputs[0]) is np.ndarray and stepper.inputs[0].tolist() == [1, 2, 3, -4]
    stepper.set("%twice", 1)
    stepper.out()
    stepper.out()
    assert stepper.outputs[0].tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize("error", [0, 0.01])
def test_a_comparison_is_the_cpus(net, device, monkeypatch, error):
    gelu = KERNELS["aten.gelu.default"].function
    monkeypatch.setitem(KERNELS, "aten.gelu.default", Kernel(lambda *a, **k: gelu(*a, **k) + error, True, False))
    ours, theirs = irrun.compare(net, device=device), irrun.compare(net, device="cpu")
    assert ours.first_mismatch is theirs.first_mismatch and ours.ok == (not error)
    assert set(ours.table.host) == {""}
    np.testing.assert_allclose(ours.table.error, theirs.table.error, atol=1e-5)
    assert all(type(each) is np.ndarray for each in ours.tensors("gelu")[0])


def test_a_delegated_op_in_bfloat16_crosses_to_torch_and_back(device, request):
    traffic = request.getfixturevalue("traffic") if devices.find(device).cupy is stand_in.cupy else None
    trace = irrun.run(Lambda(lambda x: triple(x.T[1:])), (torch.ones(40, 40, dtype=torch.bfloat16),), device=device)
    assert (trace.outputs[0] == 3).all()
    assert traffic is None or traffic["to host"] == trace.outputs[0].nbytes
    assert trace._steps[-1].how == "delegated" and not trace._fallbacks


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_a_pad_longer_than_its_axis_is_the_cpus(device, mode):
    text = f'''<ir_version: 9, opset_import: ["" : 20]> f (float[4] x) => (float[14] y) <int64[2] pads = {{1, 9}}>
    {{ y = Pad<mode = "{mode}">(x, pads) }}'''
    trace = irrun.run(text, X, device=device)
    assert trace.outputs[0].tolist() == np.pad(X[0], (1, 9), mode).tolist() and not trace._fallbacks


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_reference_runs_without_tf32_and_never_touches_the_settings(net, device, request, precision):
    settings, seen = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), set()
    for each in settings:
        request.addfinalizer(partial(setattr, each, "fp32_precision", each.fp32_precision))
        each.fp32_precision = precision

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function._opname in ("convolution", "addmm"):
                seen.add((function._opname, args[0].dtype, *(each.fp32_precision for each in settings)))
            return function(*args, **kwargs or {})

    program = resident(irrun.load(net, device=device))
    with Watch():
        Evaluator(program, reference_for(program)).run(program._args)
    dtype = torch.float64 if precision == "tf32" else torch.float32
    assert seen == {(op, dtype, precision, precision) for op in ("convolution", "addmm")}
    assert irrun.compare(net, device=device).ok


@pytest.mark.slow
def test_a_backend_is_compared_with_the_engine_on_the_device(device):
    pytest.importorskip("jaxlib")
    comparison = irrun.compare(LOOP, X, backend="xla", device=device)
    assert comparison.ok and list(comparison.table.host.map(bool))[-2:] == [False, True]


def test_the_command_line(device, tmp_path, capsys):
    (path := tmp_path / "loop.mlir").write_text(LOOP)
    assert main(["run", str(path), "--device", device, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["host"]) == 1
    assert main(["compare", str(path), "--device", "cuda:99"]) == 2


def _no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("name", "broken", "words"),
    [
        ("tpu", {}, "'cpu', 'cuda' or 'cuda:N'"),
        ("cuda:2", {}, "finds 2 GPU"),
        ("cuda", {"__version__": "12.3.0"}, "CuPy 13 or newer"),
        ("cuda", {"cuda": SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=_no_driver))}, "no GPU.*Driver"),
        ("cuda:1", {"matmul": None}, "CuPy's matmul fails"),
    ],
)
def test_a_device_that_is_not_there(monkeypatch, name, broken, words):
    monkeypatch.setattr(devices, "libraries", stand_in.libraries)
    for attribute, value in broken.items():
        monkeypatch.setattr(stand_in.cupy, attribute, value)
    with pytest.raises(irrun.IrrunError, match=words):
        irrun.run(LOOP, device=name)


def test_without_cupy(monkeypatch):
    if devices.libraries is stand_in.libraries:
        pytest.skip("the stand-in has taken CuPy's place")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(irrun.IrrunError, match=r"needs CuPy.*pip install cupy"):
        irrun.step(LOOP, device="cuda")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "stride"),
    [("stablehlo_interpret", 5), ("stablehlo_testdata", 40), ("torch_onnx_node", 30), ("opinfo", 50)],
)
def test_a_sample_of_the_conformance_suites(monkeypatch, suite, stride):
    tally = switch.redirect(monkeypatch)
    assert suites.surprises(suite, 0, stride) == []
    assert tally.on_host.total() < 0.1 * tally.ops.total()


@pytest.mark.slow
def test_the_benchmark_runs():
    pytest.importorskip("transformers")
    script = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
    options = ["ResNet-50", "--device", "stand-in", "--batch", "1", "--repeats", "1"]
    subprocess.run([sys.executable, script, *options], check=True, capture_output=True)


@pytest.mark.full
@pytest.mark.parametrize("format", ["aten", "onnx"])
@pytest.mark.parametrize("name", ["resnet", "bert", "distilgpt2"])
def test_no_op_of_a_pretrained_model_leaves_the_device(device, name, format):
    import exports
    import pretrained

    if format == "aten":
        model, kwargs = getattr(pretrained, name)()
        trace, expected = irrun.run(model, kwargs=kwargs, device=device), pretrained.eager_outputs(model, kwargs)
    else:
        path = exports.onnx_path(name)
        trace = irrun.run(path, path.with_name("inputs.npz"), device=device)
        with np.load(path.with_name("expected.npz")) as file:
            expected = list(file.values())
    assert trace._fallbacks == {} and not any(step.delegated for step in trace._steps)
    for ours, theirs in zip(trace.outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
