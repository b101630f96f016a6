"""Workers and reproducers are forked from a process that has imported the compiler, and behave as new ones do."""

import ast
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import irrun
from faults.stage import until_gone
from irrun._runner import pool
from irrun._runner.runner import Job, Runner, Setup
from irrun._support.cancel import Token
from triage.suites import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each process is spawned")

NEGATE = '<ir_version: 7, opset_import: ["" : 13]> main (float[1] x) => (float[1] y) { y = Neg (x) }'


@pytest.fixture
def runner_of(tmp_path):
    """Makes a runner whose compiler is a module with this source. Each import of it adds a line to a file."""
    made = []

    def make(source=None, modules=()):
        if source is not None:
            count = f"with open({str(tmp_path / 'imports')!r}, 'a') as file: print(file=file)\n"
            (tmp_path / "toy.py").write_text(count + textwrap.dedent(source))
        variables = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        made.append(Runner(Setup("toy", variables=variables, imports="import toy", modules=modules), Token()))
        return made[-1]

    make.imports = lambda: len((tmp_path / "imports").read_text())
    yield make
    for runner in made:
        runner.kill()


def ask(runner, value, code="pass", **options):
    return runner.run(Job([("compile", code)], "import os, toy", value), irrun.load(NEGATE), **options)


def after_a_crash(runner, value):
    assert ask(runner, "", "os.abort()").status == -signal.SIGABRT
    return ask(runner, value).value


def test_the_compiler_is_imported_once_however_often_it_crashes(runner_of):
    runner = runner_of("compiled = []", modules=("a_module_that_this_release_lacks",))
    seen = [after_a_crash(runner, "[os.getpid(), toy.compiled.append(1), len(toy.compiled)]") for _ in range(4)]
    assert len({pid for pid, *_ in seen}) == 4 and {count for *_, count in seen} == {1}
    assert runner_of.imports() == 1


def test_a_compiler_that_starts_a_thread_on_import_is_never_forked(runner_of):
    runner = runner_of("""
        from concurrent.futures import ThreadPoolExecutor
        threads = ThreadPoolExecutor(1)
        threads.submit(int).result()
    """)
    assert [after_a_crash(runner, "toy.threads.submit(abs, -7).result(20)") for _ in range(2)] == [7, 7]
    assert runner_of.imports() == 3


def test_each_fork_draws_random_numbers_of_its_own(runner_of):
    runner = runner_of("import numpy.random, random")
    draws = [after_a_crash(runner, "[toy.numpy.random.rand(), toy.random.random()]") for _ in range(3)]
    assert len({number for pair in draws for number in pair}) == 6


def test_a_fork_computes_on_as_many_threads_as_a_new_process():
    work = "torch.ones(1 << 22).sum(), numpy.ones((512, 512)) @ numpy.ones((512, 512))"
    facts = "[torch.get_num_threads(), len(os.listdir('/proc/self/task'))]"
    imports, variables = "import os, numpy, torch", {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    runner = Runner(Setup("threads", variables=variables, imports=imports), Token())
    forked = runner.run(Job([("run", work)], imports, facts), irrun.load(NEGATE)).value
    runner.kill()
    argv = [sys.executable, "-c", f"{imports}; {work}; print({facts})"]
    assert forked == ast.literal_eval(subprocess.check_output(argv, env=runner.environ, text=True))


def test_what_confirms_is_another_interpreter_than_the_workers(runner_of, tmp_path):
    runner = runner_of("import os; importer = os.getpid()")
    (script := tmp_path / "script.py").write_text("import toy; print(toy.importer)")
    workers, fresh = (ask(runner, "toy.importer", fresh=each).value for each in (False, True))
    assert workers != fresh == int(runner.run_script(script, None)[1])


@pytest.mark.parametrize(
    "source",
    [
        "import os, sys, beside; print(__name__, sys.argv, os.getcwd(), beside.__name__)",
        "raise SystemExit",
        "raise SystemExit(3)",
        "raise SystemExit('MISMATCH')",
        "import os; print('last words'); os.abort()",
    ],
)
def test_a_script_ends_as_under_python(runner_of, tmp_path, source):
    runner, script = runner_of(""), tmp_path / "folder" / "script.py"
    script.parent.mkdir()
    script.write_text(source)
    script.with_name("beside.py").touch()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    plain = subprocess.run([sys.executable, script], env=runner.environ, check=False, **streams)
    assert runner.run_script(script, None) == (plain.returncode, plain.stdout)


def test_an_edit_of_the_compiler_reaches_the_next_call(runner_of, tmp_path):
    before = runner_of("release = 1")
    assert ask(before, "toy.release").value == ask(before, "toy.release", fresh=True).value == 1
    before.release()
    after = runner_of("release = 2")
    os.utime(tmp_path / "toy.py", (2e9, 2e9))
    assert ask(after, "toy.release").value == ask(after, "toy.release", fresh=True).value == 2


def test_so_does_one_since_the_start_of_a_launcher_that_has_not_been_used(runner_of, tmp_path):
    runner_of("release = 1").start()
    until(lambda: (launcher := next(reversed(pool.LAUNCHERS._idle))).is_outdated() or launcher._files)
    after = runner_of("release = 2")
    os.utime(tmp_path / "toy.py", (2e9, 2e9))
    assert ask(after, "toy.release").value == 2


def test_a_call_outlasts_the_end_of_the_launcher_that_it_waits_for(runner_of, tmp_path):
    runner = runner_of(f"""
        import os, time
        while not os.path.exists({str(tmp_path / "go")!r}):
            time.sleep(0.01)
    """)
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(ask, runner, "1")
        until(lambda: (tmp_path / "imports").exists() and runner_of.imports() == 1)
        pool.clear()
        until(lambda: runner_of.imports() == 2)
        (tmp_path / "go").touch()
        assert reply.result().value == 1


def test_an_import_that_crashes_leaves_its_last_words(runner_of):
    reply = ask(runner_of("import os; print('no such instruction'); os.abort()"), "")
    assert (reply.stage, reply.status, reply.log) == ("start", -signal.SIGABRT, "no such instruction\n")


def test_an_import_that_fails_is_reported_by_the_worker(runner_of):
    reply = ask(runner_of("raise OSError('no driver')"), "")
    assert (reply.stage, reply.header["errors"][0]["message"]) == ("import", "no driver")


def test_an_interpreter_keeps_its_flags_after_an_import_has_failed(tmp_path):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    runner = Runner(Setup("bare", str(python), imports="import numpy"), Token())
    assert runner.run(Job([], "import numpy"), irrun.load(NEGATE)).stage == "import"
    runner.kill()


@pytest.mark.parametrize("victim", ["keeper", "launcher"])
def test_no_answer_hangs_on_the_processes_above_a_worker(runner_of, victim):
    runner = runner_of("")
    worker = psutil.Process(ask(runner, "os.getpid()").value)
    (above := worker.parents()[victim == "launcher"]).kill()
    until_gone([above])
    assert after_a_crash(runner, "1") == 1
    until_gone([worker])


def test_nothing_is_left_of_a_runner_that_is_killed(runner_of):
    pool.clear()
    before, runner = set(psutil.Process().children(recursive=True)), runner_of("")
    runner.start(confirms=True)
    tool = psutil.Process(ask(runner, "tool.pid", "import subprocess; tool = subprocess.Popen(['sleep', '600'])").value)
    started = set(psutil.Process().children(recursive=True)) - before
    runner.kill()
    assert tool in started
    until_gone(started)


def test_onnx_runtime_starts_no_thread_that_reports_to_its_makers():
    runner = Runner(Setup("quiet", variables={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}), Token())
    reply = runner.run(Job([], "import os, onnxruntime", "len(os.listdir('/proc/self/task'))"), irrun.load(NEGATE))
    runner.kill()
    assert reply.value == 1


def test_a_search_that_is_closed_unbegun_leaves_no_launcher():
    import torch

    pool.clear()
    before = set(psutil.Process().children(recursive=True))
    search = irrun.find_culprits(torch.nn.Tanh(), (torch.ones(2),), backend="export")
    started = set(psutil.Process().children(recursive=True)) - before
    search.close()
    assert started
    until_gone(started)
