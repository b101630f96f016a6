"""A real Jupyter kernel, restarted or killed at work."""

import os
import sys

import psutil
import pytest

from faults.stage import AWKWARD, SlowPackage, until_gone
from irrun._support.scratch import scratch_folder
from triage.suites import until

START = """
import sys, irrun
from faults.stage import TEXT, Compiler
compiler = Compiler({folder!r})
"""


@pytest.fixture
def kernel(tmp_path):
    from jupyter_client import KernelManager

    (temporary := tmp_path / AWKWARD).mkdir()
    environ = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TMPDIR": str(temporary),
        "IRRUN_CACHE": str(tmp_path / "cache"),
    }
    manager = KernelManager(connection_file=str(tmp_path / "connection.json"), shutdown_wait_time=1)
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=str(tmp_path), env={**os.environ, **environ, "PIP_NO_INDEX": "1", "PIP_NO_CACHE_DIR": "1"})
    yield manager
    manager.shutdown_kernel(now=True)


def execute(kernel, code, until_then=None):
    client = kernel.client()
    client.start_channels()
    try:
        client.wait_for_ready(300)
        if until_then is None:
            reply = client.execute(code, reply=True, timeout=300)["content"]
            assert reply["status"] == "ok", reply["evalue"]
        else:
            client.execute(code)
            until(until_then)
    finally:
        client.stop_channels()


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", pytest.param("restart", marks=pytest.mark.full)])
def test_nothing_outlives_the_kernel_and_the_search_goes_on_in_the_next(kernel, compiler, tmp_path, how):
    package, start = SlowPackage(tmp_path / "package"), START.format(folder=str(compiler.folder))
    compiler.at("hold", 3)
    work = f"""
import threading
from irrun._runner.environments import build
threading.Thread(target=build, args=(sys.executable, [{package.requirement!r}], []), daemon=True).start()
next(compiler.search(checkpoint="search.jsonl"))
"""
    execute(kernel, start + work, until_then=lambda: package.builds and len(compiler.calls) == 3)
    children = psutil.Process(kernel.provisioner.pid).children(recursive=True)
    assert {compiler.calls[-1], *package.builds} <= {each.pid for each in children}
    if how == "kill":
        psutil.Process(kernel.provisioner.pid).kill()
        until_gone(children)
        assert list((tmp_path / AWKWARD).iterdir())
    kernel.restart_kernel(now=how == "kill")
    until_gone(children)

    again = """
culprit = next(search := compiler.search(checkpoint="search.jsonl"))
assert (culprit.ops, culprit.confirmed) == (["stablehlo.sine"], True), culprit
assert [each.resumed for each in search.history[:3]] == [True, True, False], search.history
"""
    execute(kernel, start + again)
    assert not list((tmp_path / AWKWARD).iterdir())


def test_only_the_folders_of_dead_processes_are_swept(tmp_path, temporary_folder):
    from irrun._support import scratch as _scratch

    temporary_folder(tmp_path)
    with scratch_folder() as live:
        (dead := tmp_path / f"{_scratch._PREFIX}dead").mkdir()
        (mine := tmp_path / "irrun-notes").mkdir()
        (link := tmp_path / f"{_scratch._PREFIX}link").symlink_to(mine)
        _scratch._sweep.cache_clear()
        with scratch_folder():
            assert live.exists() and not dead.exists()
    assert set(tmp_path.iterdir()) == {mine, link}
