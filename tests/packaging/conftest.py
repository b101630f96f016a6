"""irrun as a stranger gets it: built, and installed outside the checkout.

This folder must have no `__init__.py`, or it would hide the library `packaging`.
"""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest


class Environment:
    """A new virtual environment. Its commands run in an empty folder, and find no other program, such as `dot`."""

    def __init__(self, folder):
        self.prefix, self.work = folder / "venv", folder / "work"
        venv.create(self.prefix, symlinks=True)
        self.python = self.prefix / "bin" / "python"
        self.work.mkdir()

    def install(self, *arguments):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *arguments], cwd=self.work, check=True)

    def borrow_dependencies(self):
        """Python reads no `.pth` file in a folder that one adds, so an editable irrun there stays out of sight."""
        next(self.prefix.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(site.getsitepackages()[0])

    def run(self, *command, status=0):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        variables["PATH"] = str(self.prefix / "bin")
        done = subprocess.run(command, cwd=self.work, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def build(source, target):
        folder = tmp_path_factory.mktemp(target)
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder], cwd=source, check=True)
        (built,) = folder.iterdir()
        return built

    return build


@pytest.fixture(scope="session")
def wheel(build, checkout):
    return build(checkout, "wheel")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def from_the_wheel(environment, wheel):
    """irrun comes from the wheel, and all else from the environment that runs the tests."""
    environment.install("--no-deps", "--no-index", wheel)
    environment.borrow_dependencies()
    assert environment.run("python", "-c", "import irrun; print(irrun.__file__)").startswith(str(environment.prefix))
    return environment
