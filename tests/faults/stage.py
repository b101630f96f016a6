"""A toy compiler that can be killed or held at a chosen call, and the means to watch processes."""

import functools
import zipfile
from pathlib import Path

import numpy as np
import psutil

import irrun
from triage.suites import X, mlir, until

TEXT = mlir("abs", "negate", "abs", "sine", "negate", "abs")
AWKWARD = 'l\'été "à" 100% #1 {0} $HOME'


def toy(folder, text, inputs):
    """It cannot do `sine`. Its nth call goes as the file `n` in `folder` says: "kill", "kill later" or "hold"."""
    import os
    import pathlib
    import re
    import signal
    import time

    import numpy

    with open(os.path.join(folder, "calls"), "a") as file:
        print(os.getpid(), file=file)
    order = pathlib.Path(folder, str(len(pathlib.Path(folder, "calls").read_bytes().split())))
    order = order.read_text() if order.exists() else ""
    if order == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "hold":
        time.sleep(3600)
    if "sine" in text:
        raise ValueError("it broke, à cause de ça")

    def run(*args):
        if order == "kill later":
            os.kill(os.getpid(), signal.SIGKILL)
        values = dict(zip(re.findall(r"(%\w+): tensor", text), args, strict=True))
        for name, op, operand in re.findall(r"(%\w+) = stablehlo\.(\w+) (%\w+)", text):
            values[name] = {"abs": numpy.abs, "negate": numpy.negative}[op](values[operand])
        return [values[name] for name in re.findall(r"%\w+", text.partition("return")[2])]

    return run


def fails_on_large_tensors(text, inputs):
    assert "negate" not in text or len(np.unique(inputs[0])) < 5000, "it broke"
    return lambda x: -x if "negate" in text else x


class Compiler:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.backend = functools.partial(toy, str(folder))

    @property
    def calls(self):
        log = self.folder / "calls"
        return list(map(int, log.read_text().split())) if log.exists() else []

    def at(self, order, *numbers):
        """Counted from the next call on."""
        for number in numbers:
            (self.folder / str(len(self.calls) + number)).write_text(order)

    def reset(self):
        for path in self.folder.iterdir():
            path.unlink()

    def search(self, text=TEXT, x=X, **options):
        return irrun.find_culprits(text, (x,), backend=self.backend, **{"progress": False, **options})


def large(size):
    """A program that passes, and its argument."""
    return mlir("negate", size=size), (np.arange(size, dtype=np.float32),)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until_gone(processes):
    assert processes
    until(lambda: all(map(is_gone, processes)))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def wheel(folder, name, files):
    info = f"{name}-1.0.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path := folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        for file, text in {**files, f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}.items():
            archive.writestr(file, text)
    return str(path)


_SLOW_BUILD = """\
import os, pathlib, time
def build_wheel(folder, *_, **__):
    here = pathlib.Path({folder!r})
    with open(here / "builds", "a") as file:
        print(os.getpid(), file=file)
    while (here / "gate").exists():
        time.sleep(0.05)
    pathlib.Path(folder, {name!r}).write_bytes((here / {name!r}).read_bytes())
    return {name!r}
"""


class SlowPackage:
    """A `requirement` on which pip waits until `gate` is removed."""

    def __init__(self, folder):
        (source := folder / "source").mkdir(parents=True)
        name = Path(wheel(folder, "slowcc", {"slowcc.py": "WHOLE = True"})).name
        (source / "slow_build.py").write_text(_SLOW_BUILD.format(folder=str(folder), name=name), "utf-8")
        settings = '[build-system]\nrequires = []\nbuild-backend = "slow_build"\nbackend-path = ["."]'
        (source / "pyproject.toml").write_text(settings)
        self.requirement, self.gate, self._builds = str(source), folder / "gate", folder / "builds"
        self.gate.touch()

    @property
    def builds(self):
        return list(map(int, self._builds.read_text().split())) if self._builds.exists() else []
