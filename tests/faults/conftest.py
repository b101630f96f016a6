import contextlib
import os
import subprocess
import tempfile

import pytest

import irrun
from faults.stage import Compiler, fails_on_large_tensors, large
from irrun._runner import pool


@pytest.fixture(scope="session")
def shared_compiler(tmp_path_factory):
    """One for all tests, since another would start another worker."""
    return Compiler(tmp_path_factory.mktemp("compiler"))


@pytest.fixture
def compiler(shared_compiler):
    shared_compiler.reset()
    return shared_compiler


@pytest.fixture(scope="session")
def culprit():
    """Its tensors are too large for the script to hold."""
    return next(irrun.find_culprits(*large(5000), backend=fails_on_large_tensors, progress=False))


@pytest.fixture
def temporary_folder(monkeypatch):
    """Call it to move the temporary folder of this process and of its workers."""

    def move(folder):
        folder.mkdir(exist_ok=True)
        monkeypatch.setenv("TMPDIR", str(folder))
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        return folder

    return move


class Disk:
    def __init__(self, path):
        self.path = path

    def fill(self, leaving=0):
        with contextlib.suppress(OSError), (self.path / "filler").open("ab", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
        os.truncate(self.path / "filler", (self.path / "filler").stat().st_size - leaving)

    def empty(self):
        (self.path / "filler").unlink()

    def make_read_only(self):
        subprocess.run(["mount", "-o", "remount,ro", self.path], check=True)


@pytest.fixture
def disk(tmp_path):
    """A file system of 8 MB."""
    (path := tmp_path / "disk").mkdir()
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", path], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a small disk needs the right to mount a tmpfs")
    yield Disk(path)
    pool.clear()
    subprocess.run(["umount", "--lazy", path], check=True)
