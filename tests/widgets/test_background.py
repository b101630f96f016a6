"""A debugger's background work and the user's next cells do not disturb each other."""

import contextlib
import os
import random
import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._dialects.aten import decompose
from irrun._formats.aten import helper
from irrun._graph import storage
from safety.test_snapshots import wrong_tanh
from widgets.driving import call

X = torch.linspace(-1, 1, 48).reshape(2, 3, 8)


@torch.library.custom_op("irrun_background_test::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    return x + torch.rand_like(x)


noisy.register_fake(torch.empty_like)


class Busy(nn.Module):
    """It has ops that are decomposed, random ops with and without a `generator` argument, and regions."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.rnn = nn.LSTM(8, 8, 2, dropout=0.5)

    def forward(self, x):
        y = self.linear(x)
        composite = [torch.kron(y[0].repeat(1, n), y[1]).diff().nanmean() for n in range(1, 4)]
        with torch.autocast("cpu", torch.bfloat16):
            low = nn.functional.dropout(self.linear(x))
        drawn = (
            torch.native_dropout(y, 0.5, True)[0],
            torch.randn(3),
            torch.randperm(5),
            nn.functional.rrelu(y, training=True),
        )
        return composite, low, drawn, self.layer(y), self.rnn(y)[0], torch.randint_like(y, 5), noisy(y)


@pytest.fixture(scope="module")
def busy():
    return irrun.load(Busy(), (X,))


@contextlib.contextmanager
def comparing(program):
    """Debuggers compare, one after another, for as long as the block lasts. Gives their verdicts, once it has ended."""
    debugger, verdicts, over = irrun.debug(program), [], threading.Event()
    workspace = debugger._workspace

    def again():
        while not over.is_set():
            decompose._trace.cache_clear()
            verdicts.append(list(workspace.subject.compare(None).table["verdict"]))

    verdicts.append(list(debugger.comparison.table["verdict"]))
    job = workspace.submit("judge", again)
    try:
        yield verdicts
    finally:
        over.set()
        job.result()
        debugger.close()
    assert len(verdicts) > 2 and all(each == verdicts[0] for each in verdicts)


def train():
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(30):
        loss = (model(torch.randn(4, 8)) * np.random.rand() - random.random()).square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
        losses.append(loss.item())
    return losses


def test_a_seeded_training_loop_gives_its_own_numbers(busy):
    expected = train()
    with comparing(busy) as verdicts:
        while len(verdicts) < 3:
            assert train() == expected


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_export_and_compile_work_meanwhile_and_afterwards(busy):
    model, call_of_modules, graphs = nn.Sequential(nn.Linear(8, 8), nn.GELU()), nn.Module.__call__, []

    def cell():
        torch._dynamo.reset()
        compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
        graphs.clear()
        assert torch.equal(compiled(X), model(X)) and len(graphs) == 1
        exported = torch.export.export(model, (X,))
        assert not any(node.meta.get("custom") for node in exported.graph.nodes)
        return str(exported.graph), str(exported.run_decompositions().graph)

    expected = cell()
    with comparing(busy) as verdicts:
        while len(verdicts) < 4:
            assert cell() == expected
    assert cell() == expected and nn.Module.__call__ is call_of_modules


@pytest.fixture
def trespasses(monkeypatch):
    """The calls, from other threads, of what changes the state of the whole process."""
    found = []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*args, **kwargs):
            if threading.current_thread() is not threading.main_thread():
                found.append((owner.__name__, name, traceback.format_stack(limit=12)))
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, watched)

    for owner in (warnings.catch_warnings, contextlib.redirect_stderr, torch.utils._python_dispatch.TorchDispatchMode):
        watch(owner, "__enter__")
    watch(torch.compiler, "is_exporting")  # Whatever asks this goes on to mark the nodes of an export.
    watch(torch.fx.Tracer, "trace"), watch(nn.Module, "__call__"), watch(torch, "set_rng_state")
    return found


def test_comparing_and_clicking_touch_nothing_of_the_process(busy, trespasses):
    decompose._trace.cache_clear()
    state, debugger = torch.get_rng_state(), irrun.debug(busy)
    assert debugger.comparison.first_mismatch is None
    call(debugger, "comparison", "overview"), call(debugger, "comparison", "rows", start=0, count=9)
    call(debugger, "stepper", "move", move="resume"), call(debugger, "graph", "colour", by="time")
    debugger._workspace.wait()
    assert not debugger._workspace.error and not trespasses and torch.equal(torch.get_rng_state(), state)
    debugger.close()


def test_a_search_and_its_save_button_judge_the_weights_of_the_call_and_touch_nothing(tmp_path, trespasses):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), X.clone()
    debugger = irrun.debug(model, (x,), backend=wrong_tanh)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    while debugger._workspace.judging:
        optimizer.zero_grad(), model(x.normal_()).square().mean().backward(), optimizer.step()
    assert debugger.comparison.first_mismatch.name == "tanh" and debugger.find_culprit().ops == ["aten.tanh.default"]
    call(debugger, "search", "explain", index=0), call(debugger, "search", "save", index=0, folder=str(tmp_path))
    debugger._workspace.wait(), debugger._background.wait()
    assert [node.op for node in irrun.load(tmp_path / "program.pt2").nodes] == ["aten.tanh.default"]
    assert not trespasses
    debugger.close()


@pytest.mark.slow
def test_a_background_job_reads_and_writes_pt2_files_in_another_process(tmp_path, trespasses):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))
    model[1].weight = nn.Parameter(model[0].weight.detach().T)
    program = irrun.load(model, (X[:, 1:],))
    with contextlib.closing(irrun.debug(program)) as debugger:
        submit = debugger._workspace.submit
        submit("test", lambda: program.save(tmp_path / "model.pt2")).result()
        loaded = submit("test", lambda: irrun.load(tmp_path / "model.pt2")).result()
        (tmp_path / "model.pt2").write_bytes((tmp_path / "model.pt2").read_bytes().replace(b"aten.", b"nope."))
        with pytest.raises(irrun.IrrunError, match=r"model\.pt2"):
            submit("test", lambda: irrun.load(tmp_path / "model.pt2")).result()
    first, second = loaded.constants.values()
    assert storage.root(first) is storage.root(second) and storage.strides(second) == (1, 8) and not trespasses
    np.testing.assert_array_equal(irrun.run(loaded).outputs[0], irrun.run(program).outputs[0])


def test_a_module_that_is_the_reference_is_exported_in_the_cell(trespasses):
    text = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %0 = stablehlo.tanh %x : tensor<3xf32>
      return %0 : tensor<3xf32>
    }"""
    with contextlib.closing(irrun.debug(text, (np.float32([1, 2, 3]),), reference=nn.Tanh())) as debugger:
        assert debugger.comparison.ok and not trespasses


@pytest.mark.slow
def test_a_helper_that_was_killed_is_replaced():
    with contextlib.closing(irrun.debug(nn.Tanh(), (X,))) as debugger:
        first = debugger._workspace.submit("test", lambda: helper.call(os.getpid)).result()
        helper._HELPER._child.process.kill(), helper._HELPER._child.process.wait()
        assert debugger._workspace.submit("test", lambda: helper.call(os.getpid)).result() not in (first, os.getpid())
    assert helper.call(os.getpid) == os.getpid()


def test_a_later_default_dtype_changes_no_result(request):
    class Defaults(nn.Module):
        def forward(self, n):
            return n / 3, n.sin(), torch.arange(0.1, 3), torch.where(n > 1, 1.0, 0.5), torch.ones(2) / 3

    program = irrun.load(Defaults(), (torch.arange(3),))
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.bfloat16)
    assert irrun.compare(program).ok and irrun.check(program, backend=lambda module, _: module).ok


@pytest.mark.slow
def test_a_fresh_kernel_keeps_its_warning_filters():
    """Libraries add filters as they are imported."""
    script = """
import warnings, irrun
debugger = irrun.debug('''func.func @main(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32> {
  %0 = torch.aten.erfinv %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}''')
filters = list(warnings.filters)
debugger._workspace.wait()
assert not debugger._workspace.evidence.survey.error and warnings.filters == filters
debugger.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
