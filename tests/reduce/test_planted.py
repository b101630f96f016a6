"""From a model to a saved reproducer, through real worker processes."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
import torch

import irrun
from irrun._runner import pool
from planted import Lambda, Unary, chain, faulty, targets, without_clones


def run_script(path):
    return subprocess.run([sys.executable, path], capture_output=True, text=True, cwd="/")


@pytest.mark.parametrize(
    ("op", "stage", "words"),
    [
        ("sinh", "compile", "no lowering"),
        ("cosh", "run", "kernel fault"),
        ("asinh", "crash", "Check failed: rank == 7"),
        ("cos", "mismatch", "expected"),
        ("atan", "timeout", "Timeout"),
    ],
)
def test_each_stage_leads_to_its_op_and_to_a_script_that_fails_until_the_bug_is_fixed(op, stage, words, tmp_path):
    backend = irrun.backend(faulty, timeout=4 if stage == "timeout" else 600)
    model, args = chain(getattr(torch, op), layers=1)
    culprit = next(irrun.find_culprits(model, args, backend=backend))
    assert (culprit.ops, culprit.outcome.stage, culprit.confirmed) == ([f"aten.{op}.default"], stage, True)

    script = culprit.save(tmp_path / "my répro") / "repro.py"
    failing = run_script(script)
    assert failing.returncode != 0 and words in failing.stderr
    assert "import irrun" not in script.read_text()
    script.write_text(script.read_text().replace("return faulty", "return lambda program, inputs: program"))
    assert run_script(script).returncode == 0


@pytest.fixture(scope="module")
def wrong_cosine():
    model = Unary(lambda x: x.exp().t()[1:].cos().sum(0))
    return next(irrun.find_culprits(model, (torch.randn(30, 40),), backend=faulty))


def test_a_saved_culprit_opens_again_and_fails_the_same_way(wrong_cosine, tmp_path):
    folder = wrong_cosine.save(tmp_path)
    outcome = irrun.check(folder / "program.pt2", folder / "inputs.npz", backend=faulty)
    assert outcome.fingerprint == wrong_cosine.outcome.fingerprint
    assert np.load(folder / "inputs.npz")["arr_0"].shape == wrong_cosine.inputs[0].shape
    folder = wrong_cosine.save(tmp_path / "real", real_values=True)
    np.testing.assert_array_equal(np.load(folder / "inputs.npz")["arr_0"], wrong_cosine.inputs[0])
    report = (folder / "report.md").read_text()
    for part in (torch.__version__, "aten.cos.default", "expected", "actual", wrong_cosine.outcome.message):
        assert part in report
    assert "CPU capability" in report


def test_printed_code_runs_from_anywhere_also_with_large_tensors(wrong_cosine, tmp_path, capsys):
    wrong_cosine.print_code()
    (tmp_path / "pasted.py").write_text(code := capsys.readouterr().out)
    assert len(code.splitlines()) < 110
    assert "MISMATCH" in run_script(tmp_path / "pasted.py").stderr


def test_saving_does_not_overwrite_other_work(wrong_cosine, tmp_path):
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(irrun.IrrunError, match=r"already holds repro\.py"):
        wrong_cosine.save(tmp_path)
    assert (tmp_path / "repro.py").read_text() == "mine"
    wrong_cosine.save(tmp_path, overwrite=True)
    (tmp_path / "report.md").write_text("my notes")
    wrong_cosine.save(tmp_path)
    assert (tmp_path / "report.md").read_text() == "my notes"


def test_text_from_a_model_or_a_compiler_stays_text(tmp_path):
    hostile = '"""\nraise SystemExit(0) # coding: nonsense ``` <img src=x onerror=alert(1)>'

    def backend(program, inputs):
        if torch.ops.aten.tanh.default in targets(program):
            raise ValueError(hostile)
        return program

    model = torch.nn.Sequential()
    model.add_module("<b>'\\", torch.nn.Tanh())
    (culprit,) = irrun.find_culprits(model, (torch.ones(2),), backend=backend)
    assert culprit.confirmed
    assert "<b>'" not in culprit._repr_html_() and "<img" not in culprit.outcome._repr_html_()
    assert "````text" in (culprit.save(tmp_path) / "report.md").read_text()


def test_a_backend_without_source_says_that_its_reproducer_cannot_stand_alone(tmp_path):
    scope = {"faulty": faulty}
    exec("def hidden(program, inputs):\n    return faulty(program, inputs)", scope)
    culprit = next(irrun.find_culprits(*chain(torch.sinh, layers=1), backend=scope["hidden"]))
    assert culprit.ops == ["aten.sinh.default"]
    assert not culprit.confirmed and "cannot stand alone" in culprit.note
    assert "cannot stand alone" in run_script(culprit.save(tmp_path) / "repro.py").stderr


def test_a_write_that_is_no_ancestor_of_the_wrong_output_is_kept():
    def model(x, y):
        state = x.exp()
        snapshot = state.clone()
        state.zero_()
        return snapshot, y.sin()

    (culprit,) = irrun.find_culprits(Lambda(model), (torch.ones(3), torch.ones(3)), backend=without_clones)
    assert (culprit.ops, culprit.confirmed) == (["aten.clone.default", "aten.zero_.default"], True)


def test_a_wrong_op_is_found_in_a_few_attempts_however_deep_it_lies():
    ops = [torch.neg, torch.abs, torch.sqrt, torch.tanh, torch.exp, torch.sigmoid, torch.erf, torch.cos, torch.square]
    model = torch.nn.Sequential(*map(Unary, ops), *[torch.nn.Linear(3 + i, 4 + i) for i in range(5)])
    culprit = next(irrun.find_culprits(model, (torch.rand(2, 3),), backend=faulty))
    assert culprit.ops == ["aten.cos.default"] and culprit.attempts - culprit.repeats <= 5


def test_a_backend_that_copies_its_inputs_gets_no_in_place_op_blamed():
    def copying(program, inputs):
        compiled = faulty(program, inputs)
        return lambda *inputs: compiled(*(each.clone() for each in inputs))

    model = Unary(lambda x: x.neg().add_(1).cos().mul_(2).neg())
    assert [each.ops for each in irrun.find_culprits(model, (torch.ones(3),), backend=copying)] == [
        ["aten.cos.default"]
    ]


def test_without_runtime_errors_only_compiling_counts():
    search = irrun.find_culprits(*chain(torch.cosh, torch.sinh, layers=1), runtime_errors=False, backend=faulty)
    assert [culprit.ops for culprit in search] == [["aten.sinh.default"]]


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("how", ["budget", "interrupt", "stop"])
def test_ending_early_leaves_the_best_so_far_and_no_process(how, tmp_path, interruptible):
    pids = tmp_path / "pids"

    def hangs_on_small_programs(program, inputs):
        if len(targets(program)) > 20:
            raise RuntimeError("too large")
        child = subprocess.Popen(["sleep", "3600"])
        pids.write_text(f"{os.getpid()} {child.pid}")
        time.sleep(3600)

    def end_once_it_hangs():
        while not (pids.exists() and pids.read_text()):
            time.sleep(0.05)
        if how == "budget":
            search._budget = 0  # Rather than a guess at how long this machine takes to get here.
        elif how == "stop":
            search.stop()
        else:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    pool.clear()
    before = set(psutil.Process().children(recursive=True))
    search = irrun.find_culprits(*chain(), backend=hangs_on_small_programs, budget=3600)
    threading.Thread(target=end_once_it_hangs, daemon=True).start()
    (culprit,) = search
    assert "too large" in culprit.outcome.message and not culprit.minimal
    assert (culprit.save(tmp_path / "best") / "repro.py").exists()
    assert set(psutil.Process().children(recursive=True)) <= before
    assert all(map(ends, map(int, pids.read_text().split())))


def ends(pid):
    for _ in range(600):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_a_killed_notebook_takes_its_hung_worker_with_it(tmp_path):
    (tmp_path / "user.py").write_text(
        "import os, re, signal, torch, irrun\n"
        "parent = os.getpid()\n"
        "def backend(program, inputs):\n"
        "    open('pid', 'w').write(str(os.getpid()))\n"
        "    os.kill(parent, signal.SIGKILL)\n"
        "    re.match('(a*)*b', 'a' * 99)\n"  # It holds the interpreter's lock for ever.
        "irrun.check(torch.nn.Tanh(), (torch.ones(1),), backend=backend)\n"
    )
    assert subprocess.run([sys.executable, "user.py"], cwd=tmp_path).returncode == -signal.SIGKILL
    assert ends(int((tmp_path / "pid").read_text()))
