"""What backends make of a model's device, as far as that shows without hardware."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from gpu import card
from irrun._compilers.backend import compiler_of, tolerance_of
from irrun._compilers.registry import resolve
from irrun._graph.program import with_signature
from irrun._guest import settings


@pytest.mark.parametrize(
    "chosen",
    [
        pytest.param("(alone and module) or stays or eager_cannot or autocast", marks=pytest.mark.slow, id="sample"),
        pytest.param("", marks=pytest.mark.full, id="all"),
    ],
)
def test_on_a_second_device_of_torchs(chosen, request):
    site = card.installed(request.config.cache.mkdir("card"))
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", chosen, Path(__file__).with_name("on_a_device.py")],
        env={**os.environ, "PYTHONPATH": paths, "IRRUN_TEST_TORCH_DEVICE": "card"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and re.search(r"\d+ passed", done.stdout), done.stdout[-4000:] + done.stderr[-1000:]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("as_graph", [False, True])
def test_a_missing_device_is_an_error_and_no_run_on_the_cpu(as_graph):
    source, args = nn.Tanh().eval(), (torch.ones(2),)
    with pytest.raises(irrun.IrrunError, match="cannot use the device cuda here"):
        irrun.check(
            irrun.load(source, args) if as_graph else source, args, backend=irrun.backend("export", device="cuda")
        )


@pytest.mark.parametrize("device", [0, "meta", "cuda:0'); print('"])
def test_a_device_goes_by_its_name(device):
    with pytest.raises(irrun.IrrunError, match="device is the name of one of torch's"):
        irrun.check(nn.Tanh(), (torch.ones(2),), backend=irrun.backend("export", device=device))


@pytest.fixture(autouse=True)
def settable_flags():
    """Importing torch's own test suite, as the tests of OpInfo do, freezes them for the rest of the process."""
    with getattr(torch.backends, "__allow_nonbracketed_mutation")():
        yield


def on_cuda(model, x):
    return resolve("inductor", with_signature(irrun.load(model, (x,)), device="cuda:0"))


def test_floats_are_judged_as_tf32_only_where_the_settings_allow_it_in_an_op_of_the_model():
    def is_tf32(model, x):
        return tolerance_of(on_cuda(model, x)).is_tf32

    conv, linear, x = nn.Conv1d(2, 2, 1), nn.Linear(2, 2), torch.ones(2, 2)
    assert [is_tf32(each, x) for each in (conv, linear, nn.Tanh())] == [True, False, False]
    assert not is_tf32(nn.Conv1d(2, 2, 1).double(), x.double())
    with settings.switched({"torch.set_float32_matmul_precision({})": "'high'"}, None):
        assert [is_tf32(each, x) for each in (linear, nn.Tanh())] == [True, False]
    with settings.switched({"torch.backends.cudnn.allow_tf32 = {}": "False"}, None):
        assert not is_tf32(conv, x)
    assert tolerance_of(resolve("inductor", irrun.load(conv, (x,)))).narrow is None


def test_a_gpu_is_used_by_one_worker_at_a_time():
    assert compiler_of(on_cuda(nn.Tanh(), torch.ones(2))).exclusive


def test_rounding_to_tf32_is_no_fault_there_and_a_percent_is():
    def steps(program, scale):
        short = "(x.view(torch.int32) & -8192).view(torch.float32)"  # Tensor cores cut the operands' last 13 bits.
        run = f"x = inputs[0]\noutputs = [({short} @ {short}.T) * {scale}]"
        return [irrun.Step("run", run)]

    program = irrun.load(lambda x: x @ x.T, (torch.from_numpy(np.random.default_rng(0).normal(size=(8, 256))).float(),))
    exact, short = (
        irrun.Compiler("exact", steps),
        irrun.Compiler("short", steps, precision=lambda **_: "precision = 'tfloat32'"),
    )
    assert irrun.check(program, backend=irrun.backend(exact, scale=1)).stage == "mismatch"
    outcome = irrun.check(program, backend=irrun.backend(short, scale=1))
    assert outcome.ok and "TF32" in outcome.message
    assert irrun.check(program, backend=irrun.backend(short, scale=1.01)).stage == "mismatch"


READINGS = "[b.fp32_precision == 'tf32' for b in (B.cuda.matmul, B.cudnn.conv, B.cudnn.rnn)], B.cudnn.benchmark"
CHANGES = [
    "torch.set_float32_matmul_precision('high')",
    "B.cuda.matmul.allow_tf32 = True",
    "B.cuda.matmul.fp32_precision = 'tf32'",
    "B.cudnn.allow_tf32 = False",
    "B.cudnn.conv.fp32_precision = 'ieee'",
    "B.cudnn.benchmark = True; B.cudnn.allow_tf32 = False; B.cuda.matmul.allow_tf32 = True",
]


@pytest.mark.parametrize("among", [settings.SWITCHES, settings.OF_CUDA], ids=["own run", "graph"])
@pytest.mark.parametrize("change", CHANGES)
def test_cudas_settings_go_along_in_either_spelling_and_are_undone(change, among):
    scope = {"torch": torch, "B": torch.backends}
    before = eval(READINGS, scope), settings.changed_switches()
    with settings.switched({}, None):
        exec(change, scope)
        wanted, readings = settings.changed_switches(among), eval(READINGS, scope)
    assert (eval(READINGS, scope), settings.changed_switches()) == before != (readings, before[1])
    with settings.switched(wanted, None):
        assert eval(READINGS, scope) == readings
    assert (eval(READINGS, scope), settings.changed_switches()) == before
