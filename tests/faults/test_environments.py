"""Building an environment, while it is interrupted, killed, asked for twice or cleared."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import irrun
from faults.stage import AWKWARD, SlowPackage, until_gone, wheel
from irrun._runner import environments, process
from irrun._support.cancel import Token
from triage.suites import until

INSTALL = environments.install


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / AWKWARD / "not there yet"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")


@pytest.fixture
def package(tmp_path):
    yield (package := SlowPackage(tmp_path / "package"))
    package.gate.unlink(missing_ok=True)


@pytest.fixture
def without_pip(monkeypatch):
    """Lays an environment out in no time, and gives the list of the folders that it has been asked for."""

    def install(base, folder, *_):
        folders.append(folder)
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        (folder / "bin" / "python").symlink_to(base)

    folders = []
    monkeypatch.setattr(environments, "install", install)
    return folders


def build(requirement, on_wait=None):
    with Token(on_wait).active():
        return environments.build(sys.executable, [requirement], [])


def is_whole(python):
    return subprocess.run([python, "-c", "from slowcc import WHOLE"]).returncode == 0


def states():
    return [each.state for each in environments.list_environments()]


@pytest.mark.parametrize("stage", ["venv", pytest.param("pip", marks=pytest.mark.slow)])
def test_an_interrupt_leaves_no_process_folder_or_download(package, tmp_path, temporary_folder, stage):
    temporary = temporary_folder(tmp_path / "tmp")
    before, running = set(psutil.Process().children(recursive=True)), set()

    def interrupt():
        running.update(set(psutil.Process().children(recursive=True)) - before)
        if stage == "venv" or package.builds:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(package.requirement, interrupt)
    until_gone(running)
    assert states() == [] and not list(temporary.iterdir())


@pytest.mark.slow
def test_one_who_waits_takes_over_from_a_builder_that_is_killed(package, capsys):
    script = "import sys; from irrun._runner.environments import build; build(sys.executable, sys.argv[1:], [])"
    with subprocess.Popen([sys.executable, "-c", script, package.requirement]) as other, ThreadPoolExecutor() as pool:
        try:
            until(lambda: package.builds)
            theirs, polls = psutil.Process(other.pid).children(recursive=True), []
            ours = [pool.submit(build, package.requirement, lambda n=n: polls.append(n)) for n in range(2)]
            until(lambda: set(polls) == {0, 1})
            assert [[each.state for each in part] for part in environments.clear_environments()] == [[], ["building"]]
            other.kill()
            until_gone(theirs)
        finally:
            other.kill()
            package.gate.unlink()
        first, second = (each.result() for each in ours)
    assert first == second and is_whole(first) and len(package.builds) == 2
    assert states() == ["in use"] and "waiting for another process" in capsys.readouterr().err


@pytest.mark.full
@pytest.mark.parametrize("generation", [1, 2])
def test_a_pip_that_is_killed_starts_afresh(package, generation):
    def kill():
        if package.builds and package.gate.exists():
            psutil.Process(package.builds[0]).parents()[generation - 1].kill()
            package.gate.unlink()

    assert is_whole(build(package.requirement, kill)) and len(package.builds) == 2


def test_half_of_one_is_never_taken_for_ready(without_pip, monkeypatch):
    python = Path(build("a"))
    python.unlink()  # As when the Python that it was made from has been removed.
    monkeypatch.setattr(environments, "install", INSTALL)
    seen = []

    def interrupted(*_):
        seen.append(states())
        raise KeyboardInterrupt

    monkeypatch.setattr(process, "spawned", interrupted)
    monkeypatch.setattr(environments.shutil, "rmtree", lambda *_, **__: None)  # A kill leaves no time to tidy up.
    with pytest.raises(KeyboardInterrupt):
        build("a")
    assert seen == [["building"]] and states() == ["incomplete"]


def test_a_read_only_cache_serves_what_it_has(without_pip, disk, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(disk.path))
    python = os.fspath(Path(build("a")))
    disk.make_read_only()
    assert states() == ["ready"] and build("a") == python and len(without_pip) == 1
    for job in (lambda: build("b"), environments.clear_environments):
        with pytest.raises(irrun.IrrunError, match=f"{disk.path}.*Read-only"):
            job()


def test_a_cache_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(irrun.IrrunError, match=r"file/cache.*IRRUN_CACHE"):
        build(wheel(tmp_path, "a", {}))
    assert states() == []
