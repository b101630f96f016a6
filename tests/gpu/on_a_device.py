"""Backends on a model that is on an accelerator. It is run as a whole, on `IRRUN_TEST_TORCH_DEVICE`."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import irrun

DEVICE = str(torch.empty(0, device=os.environ["IRRUN_TEST_TORCH_DEVICE"]).device)
IS_CUDA = DEVICE.startswith("cuda")
# Inductor writes no code for the stand-in.
COMPILED = irrun.backend("inductor", **({} if IS_CUDA else {"backend": "aot_eager"}))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        y = self.linear(x) + torch.arange(6, device=x.device)
        return (y.t()[1:].sin() * 3).cos() + self.calls


class Elsewhere(nn.Module):
    """It says where it was, in its result."""

    def __init__(self):
        super().__init__()
        self.on_host, self.place = torch.tensor([1.0, 2.0]), torch.device(DEVICE)

    def forward(self, x):
        assert self.on_host.is_cpu and x.device == self.place, "it has been moved"
        return x + self.on_host.to(self.place)


def made(kind=Net):
    torch.manual_seed(0)
    return kind().to(DEVICE).eval(), (torch.randn(4, 6).to(DEVICE),)


def wrong_off_the_host(graph, inputs):
    """A compiler whose sine is wrong in its code for an accelerator alone."""
    if not inputs[0].is_cpu:
        for node in graph.graph.nodes:
            if node.target in (torch.ops.aten.sin.default, "sin"):
                node.target = "tanh" if node.target == "sin" else torch.ops.aten.tanh.default
        graph.recompile()
    return graph


def status_of(culprit, folder):
    culprit.save(folder)
    done = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
    return done.returncode, "MISMATCH" in done.stderr


def test_a_healthy_model_is_right_forward_and_backward():
    model, args = made()
    outcome = irrun.check(model.train(), args, backend=COMPILED)
    assert outcome.ok, outcome.message
    assert f"your own Net on inductor ({DEVICE})" in outcome.covered
    assert "gradients enabled, forward and backward" in outcome.covered
    assert model.calls.item() == 0 and model.linear.weight.grad is None


@pytest.mark.parametrize("backend", [COMPILED, "export"], ids=["compiled", "export"])
def test_each_tensor_stays_where_it_was(backend):
    outcome = irrun.check(Elsewhere().eval(), (torch.ones(2, device=DEVICE),), backend=backend)
    assert outcome.ok, outcome.message
    assert outcome.covered[0].startswith("your own Elsewhere") and outcome.covered[0].endswith(f"({DEVICE})")


@pytest.mark.parametrize("form", ["module", "program", "exported"])
def test_a_fault_on_the_device_alone_is_found_there(form, tmp_path):
    model, args = made()
    source = {"module": lambda *_: model, "program": irrun.load, "exported": torch.export.export}[form](model, args)
    culprit = next(irrun.find_culprits(source, args, backend=wrong_off_the_host))
    assert [node.op for node in culprit.nodes] == ["aten.sin.default"]
    assert culprit.confirmed and status_of(culprit, tmp_path) == (1, True)
    assert irrun.check(culprit.program, backend=culprit.backend).stage == "mismatch"
    assert irrun.check(model.cpu(), (args[0].cpu(),), backend=culprit.backend).ok


def test_the_users_own_compile_runs_there_and_is_worked_around():
    model, args = made()
    compiled = torch.compile(model, backend=wrong_off_the_host)
    assert irrun.check(compiled, args).stage == "mismatch"
    fixed = irrun.work_around(model, args, backend=wrong_off_the_host)
    assert fixed.ok, fixed.summary
    assert str(fixed.model(*args).device) == DEVICE


def test_compare_marks_the_op():
    model, args = made()
    assert irrun.compare(model, args, backend=wrong_off_the_host).first_mismatch.op == "aten.sin.default"


def test_a_reproducer_of_the_source_keeps_the_devices(tmp_path):
    class Counting(Elsewhere):
        def forward(self, x):
            return super().forward(x) + (1 if torch.compiler.is_compiling() and not x.is_cpu else 0)

    search = irrun.find_culprits(Counting().eval(), (torch.ones(2, device=DEVICE),), backend=COMPILED)
    culprit = next(search)
    assert culprit.confirmed and status_of(culprit, tmp_path) == (1, True)
    assert f".to({DEVICE!r})" in (tmp_path / "repro.py").read_text()


def test_the_option_moves_a_model_either_way():
    model, args = made()
    down = irrun.check(model, args, backend=irrun.backend("export", device="cpu"))
    assert down.ok and down.covered[0].endswith(f"(on the CPU, though the model is on {DEVICE})")

    def on_the_device(x):
        assert not x.is_cpu
        return x + 1

    up = irrun.check(on_the_device, (torch.ones(2),), backend=irrun.backend(COMPILED, device=DEVICE))
    assert up.ok and up.covered[0].endswith(f"({DEVICE})"), up
    graph = irrun.load(model.cpu(), (args[0].cpu(),))
    assert irrun.check(graph, backend=irrun.backend("export", device=DEVICE)).covered[0].endswith(f"({DEVICE})")


def test_a_compiler_for_the_host_gets_a_copy_and_says_so():
    def steps(program):
        return [irrun.Step("run", "assert inputs[0].is_cpu\noutputs = model(*inputs)")]

    model, args = made(lambda: nn.Linear(6, 2))
    outcome = irrun.check(model, args, backend=irrun.Compiler("hosted", steps))
    assert outcome.ok and outcome.covered[0].endswith(f"(on the CPU, though the model is on {DEVICE})")


@pytest.mark.parametrize("dynamo", [True, False])
def test_the_onnx_exporters_take_it(dynamo):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model, args = made(lambda: nn.Linear(6, 2))
    outcome = irrun.check(model, args, backend=irrun.backend("onnxruntime", dynamo=dynamo))
    assert outcome.ok, outcome.message
    assert outcome.covered[0] == f"your own Linear on onnxruntime (on the CPU, though the model is on {DEVICE})"


def test_what_eager_cannot_do_there_is_not_the_compilers_fault():
    @torch.library.custom_op("irrun_test::host_only", mutates_args=(), device_types="cpu")
    def host_only(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    @host_only.register_kernel(DEVICE.partition(":")[0])
    def _(x):
        raise NotImplementedError("no kernel for this device")

    host_only.register_fake(lambda x: torch.empty_like(x))
    graph = irrun.load(lambda x: host_only(x), (torch.ones(2),))
    outcome = irrun.check(graph, backend=irrun.backend("export", device=DEVICE))
    assert outcome.stage == "unknown" and f"fails on {DEVICE} in eager PyTorch too" in outcome.message


def test_autocast_is_the_devices():
    def is_cast(x):
        assert torch.is_autocast_enabled(x.device.type) and not torch.is_autocast_enabled("cpu")
        return x + 1

    with torch.autocast(DEVICE.partition(":")[0], torch.float16):
        outcome = irrun.check(is_cast, (torch.ones(2, device=DEVICE),), backend=COMPILED)
    assert outcome.ok and "autocast to float16" in outcome.covered


@pytest.mark.skipif(not IS_CUDA, reason="it needs CUDA")
class TestOnCuda:
    def test_convolutions_in_tf32_are_no_fault(self):
        layers = [nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)]
        model, args = nn.Sequential(*layers).to(DEVICE).eval(), (torch.randn(8, 32, 32, 32, device=DEVICE),)
        for source in (model, irrun.load(model, args)):
            outcome = irrun.check(source, args)
            assert outcome.ok and "TF32" in outcome.message, outcome.message

    def test_draws_are_seeded_and_the_users_generator_is_left_alone(self):
        args = (torch.ones(1000, device=DEVICE),)
        before = torch.cuda.get_rng_state()
        assert irrun.check(nn.Dropout(), args).stage in ("ok", "unknown")
        assert torch.equal(before, torch.cuda.get_rng_state())

    def test_a_fault_on_the_card_does_not_spoil_the_next_program(self):
        def out_of_range(graph, inputs):
            return lambda x: (x[(x.long() + 9) * 9],) if len(x) == 3 else graph(x)

        stages = [irrun.check(nn.Tanh(), (torch.ones(n, device=DEVICE),), backend=out_of_range).stage for n in (3, 4)]
        assert stages == ["run", "ok"]
