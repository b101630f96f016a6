"""A process that is killed from outside changes no answer."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

import irrun
from faults.stage import large, until_gone
from irrun._runner import pool
from irrun._runner.worker import Worker
from irrun._views.drawing.layout import Graphviz
from triage.suites import X, mlir, stages, until, write_mlir

GOOD = mlir("negate", "abs")


def kill_workers(monkeypatch, when, times=1):
    """Kill a worker as soon as `when` holds of what has yet to be sent to it, and of the bytes awaited from it."""
    transfer, killed = Worker._transfer, []

    def killing(worker, descriptor, outgoing, incoming):
        if descriptor == worker._requests:  # A megabyte at a time, or a quick worker may take it all in one call.
            piece = outgoing.popleft()
            transfer(worker, descriptor, head := deque([piece[: 1 << 20]]), incoming)
            outgoing.extendleft(each for each in (piece[1 << 20 :], *head) if each.nbytes)
            result = bool(outgoing)
        else:
            result = transfer(worker, descriptor, outgoing, incoming)
        process = worker._child.process
        if len(killed) < times and process.pid not in killed and when(outgoing, incoming._wanted.nbytes):
            killed.append(process.pid)
            os.kill(process.pid, signal.SIGKILL)
        return result

    monkeypatch.setattr(Worker, "_transfer", killing)
    return killed


MOMENTS = {
    "starting": lambda unsent, awaited: True,
    "receiving": lambda unsent, awaited: 0 < sum(each.nbytes for each in unsent) < 30_000_000,
    "replying": lambda unsent, awaited: awaited > 1_000_000,
}


@pytest.mark.parametrize(
    "moment", ["starting", *(pytest.param(each, marks=pytest.mark.slow) for each in list(MOMENTS)[1:])]
)
def test_a_worker_that_is_killed_on_the_way_is_replaced(compiler, monkeypatch, moment):
    pool.clear()
    killed = kill_workers(monkeypatch, MOMENTS[moment])
    assert irrun.check(*large(3 if moment == "starting" else 10_000_000), backend=compiler.backend).ok
    assert killed and compiler.calls[-1] not in killed


@pytest.mark.parametrize("order", ["kill", "kill later"])
def test_two_kills_in_the_compiler_are_not_its_crash(compiler, order):
    compiler.at(order, 1, 2)
    assert irrun.check(GOOD, (X,), backend=compiler.backend).ok and len(set(compiler.calls)) == 3


def test_a_program_that_is_killed_every_time_is_a_crash(compiler):
    compiler.at("kill", *range(1, 9))
    outcome = irrun.check(GOOD, (X,), backend=compiler.backend)
    assert outcome.stage == "crash" and "SIGKILL" in outcome.message and "3 times" in outcome.message
    assert len(compiler.calls) == 3


def test_workers_that_never_reach_the_compiler_are_an_error(compiler, monkeypatch):
    kill_workers(monkeypatch, MOMENTS["starting"], times=99)
    with pytest.raises(irrun.IrrunError, match="killed 6 times"):
        irrun.check(GOOD, (X,), backend=compiler.backend)


@pytest.mark.parametrize(("how", "is_noticed"), [(signal.SIGKILL, True), (signal.SIGSEGV, False)])
def test_an_idle_worker_that_died_is_replaced_silently(compiler, monkeypatch, recwarn, how, is_noticed):
    assert irrun.check(GOOD, (X,), backend=compiler.backend).ok
    (worker := psutil.Process(compiler.calls[0])).send_signal(how)
    until_gone([worker])
    if not is_noticed:  # As if it died just after the pool had looked.
        monkeypatch.setattr(Worker, "alive", property(lambda self: self._close_pipes.alive))
    assert irrun.check(GOOD, (X,), backend=compiler.backend).ok and not recwarn


@pytest.mark.parametrize("kill", ["kill -9 $$", "kill -TERM $$", "sh -c 'kill -9 $$'; exit $?"])
def test_a_tool_that_is_killed_is_run_again(tmp_path, kill):
    argv = ["sh", "-c", f'if mkdir "$1" 2>/dev/null; then {kill}; fi', "{program}", str(tmp_path / "once")]
    assert irrun.check(GOOD, backend=irrun.backend("command", argv=argv)).ok and (tmp_path / "once").exists()


@pytest.mark.slow
def test_a_search_gives_the_same_answer_whichever_calls_are_killed(compiler):
    def answer(search):
        return [(each.ops, each.confirmed, each.attempts) for each in search], search.flaky, search.other_failures

    undisturbed, calls = answer(compiler.search()), len(compiler.calls)
    assert undisturbed[0][0][:2] == (["stablehlo.sine"], True)
    compiler.reset()
    compiler.at("kill", *range(1, 2 * calls, 2))  # The first try of each, the reproducer's run included.
    assert answer(compiler.search()) == undisturbed and len(compiler.calls) == 2 * calls


@pytest.mark.slow
def test_compare_and_triage_blame_nothing(compiler, tmp_path):
    compiler.at("kill later", 1, 3, 5)
    comparison = irrun.compare(GOOD, (X,), backend=compiler.backend)
    assert comparison.ok and set(comparison.table["verdict"]) == {"agrees"}
    compiler.reset()
    compiler.at("kill", 1, 3)
    result = irrun.triage(write_mlir(tmp_path, a="negate", b="sine"), backend=compiler.backend, workers=1)
    assert stages(result) == {"a.mlir": "ok", "b.mlir": "compile"}


DENSE = "digraph { " + "; ".join(f"n{a} -> n{b}" for a, b in itertools.combinations(range(150), 2)) + " }"


def test_a_layout_that_is_killed_is_made_again():
    with closing(Graphviz(600)) as graphviz:
        first = graphviz.start()
        first.send_signal(signal.SIGSTOP)
        first.stdin = Mock(wraps=first.stdin, flush=first.kill)
        assert b"killed_once" in graphviz.run("digraph { killed_once -> b }") and first.returncode == -signal.SIGKILL


@pytest.mark.slow
def test_a_killed_notebook_leaves_no_layout_or_worker_even_if_a_fork_of_it_lives_on(compiler, tmp_path):
    (tmp_path / "dense").write_text(DENSE)
    script = f"""
import os, sys, threading, time, irrun
from faults.stage import TEXT, Compiler, until
from irrun._views.drawing.layout import Graphviz
compiler, graphviz = Compiler(sys.argv[1]), Graphviz(3600)
compiler.at("hold", 1)
graphviz.start()
threading.Thread(target=graphviz.run, args=[open({str(tmp_path / "dense")!r}).read()]).start()
threading.Thread(target=lambda: irrun.check(TEXT, backend=compiler.backend)).start()
until(lambda: compiler.calls)
if not os.fork():
    print(os.getpid(), flush=True)
time.sleep(3600)
"""
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script, compiler.folder], stdout=subprocess.PIPE, env=environ) as user:
        fork = psutil.Process(int(user.stdout.readline()))
        try:
            others = set(psutil.Process(user.pid).children(recursive=True)) - {fork}
            assert any("run_graphviz" in " ".join(each.cmdline()) for each in others)
            user.kill()
            until_gone(others)
        finally:
            user.kill()
            fork.kill()


def kill_first(name, seen):
    """In the background, kill the first process below this one that has such a name."""

    def find():
        for each in psutil.Process().children(recursive=True):
            try:
                if each.name() == name and seen(each):
                    each.kill()
                    return killed.append(each) or True
            except psutil.Error:
                continue

    killed = []
    threading.Thread(target=until, args=[find], daemon=True).start()
    return killed


@pytest.mark.full
def test_inductor_survives_a_killed_cxx_compiler_and_a_library_that_was_half_linked(tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    program = irrun.load(torch.nn.Tanh(), (torch.ones(5),))
    pool.clear()
    killed = kill_first("cc1plus", lambda process: any(each.endswith(".main.cpp") for each in process.cmdline()))
    assert irrun.check(program).ok and killed
    pool.clear()
    (library,) = tmp_path.rglob("*.main.so")
    library.write_bytes(bytes(4096))
    assert irrun.check(program).ok and library.read_bytes().startswith(b"\x7fELF")
    pool.clear()


@pytest.mark.full
def test_find_pass_names_the_same_pass_when_the_dumping_compiler_is_killed():
    text = mlir("abs", "negate", "abs", "sine", *["negate", "cosine"] * 5000)  # Or the compile ends before it is seen.
    text = text.replace("stablehlo.sine %v3 :", "stablehlo.custom_call @absent(%v3) : (tensor<3xf32>) ->")
    undisturbed = irrun.find_pass(text, backend="iree").name
    killed = kill_first("iree-compile", lambda process: "--mlir-print-ir-after-all" in process.cmdline())
    assert irrun.find_pass(text, backend="iree").name == undisturbed is not None and killed
