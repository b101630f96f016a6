"""Copies of a user's model behave as it does, here and in a worker, and leave it alone."""

import gc
import inspect
import json
import os
import pickle
import subprocess
import sys
import weakref
from unittest import mock

import numpy as np
import pytest
import torch

from irrun import _guest
from irrun._formats.aten.snapshot import Snapshot, Unsendable, with_original_names
from own.awkward import CELLS, behaviour, run_cell

WORKER = """
import importlib.util, os, pickle, sys
spec = importlib.util.spec_from_file_location("irrun_guest", os.path.join(sys.argv[1], "__init__.py"))
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
sys.modules["irrun"] = None
import torch
from irrun_guest.snapshot import opened
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
exec(sys.argv[2])
while sys.stdin.buffer.peek():
    description, blobs, expression = pickle.load(sys.stdin.buffer)
    try:
        with opened(description, blobs) as (model, args):
            reply = eval(expression)
    except Exception:
        reply = __import__("traceback").format_exc()
    pickle.dump(reply, replies)
    replies.flush()
"""
COMPILED = "torch.compile(model, backend='eager', fullgraph=True)(*args).tolist()"


@pytest.fixture(scope="module")
def worker():
    """Evaluates an expression on a copy of `(model, args)`, in one warm process that has no irrun."""
    argv = [sys.executable, "-c", WORKER, os.path.dirname(_guest.__file__), inspect.getsource(behaviour)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(value, expression):
            snapshot = value if isinstance(value, Snapshot) else Snapshot.of(value)
            description = json.loads(json.dumps(snapshot.description))
            pickle.dump((description, list(map(bytes, snapshot.blobs)), expression), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield ask


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes and imports the user's own package `mine`, whose `net.Net` draws on two more modules."""

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "mine"]:
            del sys.modules[name]

    def write(scale):
        files = {
            "__init__": "",
            "kinds": "class Tag:\n    pass\n",
            "utils": f"import threading\nunused = threading.local()\nseen = []\nSCALE = {scale}\n"
            "def scaled(x):\n    seen.append(1)\n    return x * SCALE * len(seen)\n",
            "net": "import torch\nfrom . import kinds, utils\nclass Net(torch.nn.Module):\n"
            "    def __init__(self):\n        super().__init__()\n        self.tag = kinds.Tag()\n"
            "    def forward(self, x):\n        from .kinds import Tag\n"
            "        return utils.scaled(x) + isinstance(self.tag, Tag)\n",
        }
        (tmp_path / "mine").mkdir(exist_ok=True)
        for name, text in files.items():
            (tmp_path / "mine" / f"{name}.py").write_text(text)
        forget()
        return __import__("mine.net").net.Net()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget()


@pytest.mark.parametrize("name", CELLS)
def test_every_copy_behaves_as_the_original(name, worker):
    cell = run_cell(CELLS[name])
    snapshot = pickle.loads(pickle.dumps(Snapshot.of((cell.model, cell.args))))
    with snapshot.opened(share=True) as value:
        derived = Snapshot.of(value, copy=False)
    found = []
    for each in (snapshot, derived):
        with each.opened() as value:
            found.append(behaviour(*value))
        found.append(worker(each, "behaviour(model, args)"))
    expected = behaviour(cell.model, cell.args)  # Last, so that it would show what a copy had done to it.
    for each in found:
        assert each == expected, each


def test_a_copy_has_classes_and_modules_of_its_own_while_it_is_open():
    cell = run_cell(CELLS["globals"])
    before = dict(vars(cell.Net))
    with Snapshot.of(cell.model).opened() as model:
        name, code = type(model).__module__, model.forward.__code__
        assert type(model) is not cell.Net and vars(sys.modules[name]) is model.forward.__globals__
        assert with_original_names(repr(type(model))) == repr(cell.Net)
        assert code == cell.Net.forward.__code__ and code.co_filename == cell.Net.forward.__code__.co_filename
        model(*cell.args)
        gone = weakref.ref(model)
    del model
    gc.collect()
    assert name not in sys.modules and gone() is None
    assert (cell.calls, cell.seen, dict(vars(cell.Net))) == (0, [], before)


def test_dynamo_inlines_across_the_users_modules_and_never_sees_old_code(package, worker):
    for scale in (2, 3):
        model, args = package(scale), (torch.ones(1),)
        assert worker((model, args), COMPILED) == [scale + 1]
        with Snapshot.of(model).opened() as copy:
            assert copy(*args).tolist() == [scale + 1]
        assert sys.modules["mine.utils"].seen == []
    assert worker((None, None), "[name for name in sys.modules if name.startswith('mine')]") == []


def test_a_model_from_ipython_cells_compiles_and_keeps_its_lines(worker, monkeypatch, tmp_path):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()
    try:
        shell.run_cell("import torch\nSHIFT = 2\ndef shifted(x):\n    return x + SHIFT", store_history=True)
        shell.run_cell("class Net(torch.nn.Module):\n    def forward(self, x):\n        return shifted(x)")
        snapshot = Snapshot.of((shell.user_ns["Net"](), (torch.ones(1),)))
    finally:
        InteractiveShell.clear_instance()
    assert worker(snapshot, COMPILED) == [3]
    assert "return x + SHIFT" in worker(snapshot, "model(None)")


def test_tensors_keep_their_layout_and_nature():
    base, weight = torch.arange(24.0).view(4, 6), torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.full((3,), 2.0)
    torch._dynamo.mark_dynamic(base, 0)
    odd = [torch.randn(2, dtype=torch.complex64).conj(), torch.eye(2).to_sparse(), torch.empty(0, 3), base.bfloat16()]
    snapshot = Snapshot.of([base, base, base.T[1:, ::2], weight, weight * 2, odd])
    with snapshot.opened() as (first, second, view, parameter, product, others):
        assert first is second and first._dynamo_dynamic_indices == {0}
        assert (view.stride(), view.storage_offset()) == ((1, 12), 1) and torch.equal(view, base.T[1:, ::2])
        view.fill_(-1)
        assert first[0, 1] == -1 and base[0, 1] == 1
        first.resize_(100)
        assert type(parameter) is torch.nn.Parameter and parameter.grad.tolist() == [2, 2, 2]
        assert product.is_leaf and product.requires_grad and others[0].is_conj()
        torch.testing.assert_close(others, odd, rtol=0, atol=0)
    base.resize_(1000)


def test_memory_is_shared_only_on_request():
    tensor = torch.ones(4)
    with Snapshot.of(tensor, copy=False).opened(share=True) as same, Snapshot.of(tensor).opened(share=True) as other:
        assert same.data_ptr() == tensor.data_ptr() != other.data_ptr()
    assert tensor.untyped_storage().resizable()


def test_a_batch_goes_without_its_data_set():
    data = torch.arange(1e6).view(-1, 10)
    snapshot = Snapshot.of([data[501:503], data[502, 1:]])
    assert sum(len(each) for each in snapshot.blobs if isinstance(each, np.ndarray)) < 200
    with snapshot.opened() as (batch, row):
        assert torch.equal(batch, data[501:503]) and row.data_ptr() == batch[1, 1:].data_ptr()


def test_settings_hold_while_a_copy_is_open(worker):
    import torch._inductor.config

    plain = Snapshot.of((None, None))
    cell = run_cell("def my_pass(graph):\n    return 7")
    changes = {"cpp.simdlen": 0, "post_grad_custom_post_pass": cell.my_pass}
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch._inductor.config.patch(changes), torch.autocast("cpu", torch.float16):
            snapshot = Snapshot.of((None, None))
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
    assert (plain.autocast, snapshot.autocast) == (None, "float16")
    assert set(snapshot.settings) - set(plain.settings) == {
        "torch.set_default_dtype(torch.float64)",
        "torch.set_float32_matmul_precision('medium')",
        "torch._inductor.config.cpp.simdlen = 0",
        "torch._inductor.config.post_grad_custom_post_pass = my_pass",
    }
    asked = (
        "torch.get_default_dtype(), torch.get_float32_matmul_precision(), torch.is_autocast_enabled('cpu'),"
        "(config := __import__('torch._inductor.config')._inductor.config).cpp.simdlen,"
        "config.post_grad_custom_post_pass and config.post_grad_custom_post_pass(None)"
    )
    assert worker(snapshot, asked) == (torch.float64, "medium", True, 0, 7)
    assert worker(plain, asked) == (torch.float32, "highest", False, None, None)
    with snapshot.opened():
        assert eval(asked) == (torch.float64, "medium", True, 0, 7)
    assert Snapshot.of(None).settings == plain.settings


def test_a_chosen_number_of_threads_holds_in_the_worker(worker):
    usual, before = worker((None, None), "torch.get_num_threads()"), torch.get_num_threads()
    torch.set_num_threads(wanted := os.cpu_count() + 1)
    try:
        assert worker((None, None), "torch.get_num_threads()") == wanted
    finally:
        torch.set_num_threads(before)
    assert worker((None, None), "torch.get_num_threads()") == usual


def test_a_redefined_op_reaches_a_warm_worker(worker):
    for factor in (3, 4):
        cell = run_cell(CELLS["custom op"].replace("x * 3", f"x * {factor}"))
        assert worker((cell.model, cell.args), COMPILED) == cell.model(*cell.args).tolist()


@pytest.mark.slow
def test_a_snapshot_that_another_process_derived_leaves_the_users_op_alone():
    cell = run_cell(CELLS["custom op"])
    deriving = (
        "import pickle, sys\nfrom irrun._formats.aten.snapshot import Snapshot\n"
        "with pickle.load(sys.stdin.buffer).opened() as value:\n    pickle.dump(Snapshot.of(value), sys.stdout.buffer)"
    )
    derived = subprocess.check_output([sys.executable, "-c", deriving], input=pickle.dumps(Snapshot.of(cell.model)))
    with pickle.loads(derived).opened() as model:
        assert torch.equal(model(*cell.args), cell.model(*cell.args))
    assert torch._library.custom_ops.OPDEFS["awkward::triple"] is cell.triple


def test_marks_and_compiled_parts_reach_a_worker(worker):
    cell = run_cell(CELLS["compiled parts"])
    asked = (
        "id((scope := model.forward.__globals__)['whole']) in torch._dynamo.trace_rules._allowed_callable_ids,"
        "scope['opaque']._torchdynamo_disable, hasattr(scope['double'], 'get_compiler_config'),"
        "hasattr(model.second._compiled_call_impl, 'get_compiler_config'), model(*args).shape"
    )
    with Snapshot.of((cell.model, cell.args)).opened() as value:
        frames = torch._dynamo.utils.counters["frames"]["total"]
        value[0](*value[1])
        assert torch._dynamo.utils.counters["frames"]["total"] == frames
        assert worker(value, asked) == (True, True, True, True, (2, 4))


def test_a_patched_library_is_patched_in_the_worker_for_that_copy_alone(worker, monkeypatch):
    cell = run_cell("original = F.gelu\ndef gelu(x, approximate):\n    return original(x) + 1")
    value = torch.nn.GELU(), (torch.zeros(1),)
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "gelu", cell.gelu)
        assert worker(value, "model(*args).item()") == 1
    assert worker(value, "model(*args).item()") == 0


@pytest.mark.slow
def test_lowerings_and_onnx_symbolics_hold_for_that_copy_alone(worker):
    from torch._inductor.lowering import lowerings

    cell = run_cell("def lowering(x):\n    return 7\ndef symbolic(g, x):\n    return g.op('Cos', x)")
    value, op = (torch.nn.Tanh(), (torch.zeros(1),)), torch.ops.aten.tanh.default
    asked = (
        "torch.onnx.export(model, args, file := __import__('io').BytesIO(), dynamo=False), b'Cos' in file.getvalue(),"
        "sys.modules['torch._inductor.lowering'].lowerings[torch.ops.aten.tanh.default].__name__ == 'lowering'"
    )
    torch.onnx.register_custom_op_symbolic("aten::tanh", cell.symbolic, 9)
    try:
        with mock.patch.dict(lowerings, {op: cell.lowering}):
            assert worker(value, asked) == (None, True, True)
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::tanh", 9)
    assert worker(value, asked) == (None, False, False)


@pytest.mark.filterwarnings("ignore")
def test_scripted_and_exported_children(worker):
    cell = run_cell("""
        @torch.jit.script
        def swish(x):
            return x * x.sigmoid()
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.scripted, self.traced = torch.jit.script(nn.Linear(4, 4)), torch.jit.trace(nn.Linear(4, 4), args)
                self.exported = torch.export.export(nn.Linear(4, 4), args).module()
            def forward(self, x):
                return swish(self.exported(self.traced(self.scripted(x))))
        model = Net()
    """)
    assert worker((cell.model, cell.args), "model(*args).tolist()") == cell.model(*cell.args).tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("batches = (x for x in args)\nmodel = lambda: next(batches)", "`batches`, a generator, cannot be copied"),
        (
            "net = nn.ReLU()\nnet.log = __import__('threading').local()\nmodel = lambda: hasattr(net.log, 'step')",
            "`ReLU.log`, a _local, cannot be copied",
        ),
        (
            "library = torch.library.Library('by_hand', 'DEF')\nlibrary.define('op(Tensor x) -> Tensor')\n"
            "model = lambda x: torch.ops.by_hand.op(x)",
            "by_hand::op cannot be copied: it was defined with a `torch.library.Library`",
        ),
    ],
)
def test_what_cannot_go_is_named(text, cause):
    with pytest.raises(Unsendable, match=cause), Snapshot.of(run_cell(text).model).opened() as model:
        model()
