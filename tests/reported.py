"""The collection's reported failures as irrun's verbs take them, and a verdict on a work-around that needs no irrun."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import onnx

import irrun

_PATCHED = """\
import inspect, runpy

def make():
    model, args = runpy.run_path({original!r})["make"]()
    patch = runpy.run_path({patch!r}, run_name="__main__")["patch"]
    return patch(model, *[args] * ("args" in inspect.signature(patch).parameters)), args
"""


def opened(folder):
    """The source, its arguments and the backend on which it fails."""
    case = json.loads((folder / "case.json").read_text())
    backend = irrun.backend(case["backend"], **case["options"])
    if (folder / "case.py").exists():
        return *runpy.run_path(str(folder / "case.py"))["make"](), backend
    (source,) = folder.glob("model.*")
    return source, folder / "inputs.npz", backend


def with_work_around(folder, fixed, new):
    """A copy of the case, in the folder `new`, made of what `fixed` saves."""
    fixed.save(new)
    for path in (*folder.glob("*.npz"), folder / "case.json"):
        shutil.copy(path, new)
    if (new / "patch.py").exists():
        (new / "case.py").write_text(_PATCHED.format(original=str(folder / "case.py"), patch=str(new / "patch.py")))
    elif (new / "model.onnx").exists():
        (new / "model.onnxtxt").write_text(onnx.printer.to_text(onnx.load(new / "model.onnx")))
    return new


def stage_without_irrun(cases, folder):
    """How a case ends by the collection's own script, which calls the compiler's API."""
    done = subprocess.run([sys.executable, cases / "reproduce.py", folder], capture_output=True, text=True)
    return re.search(r"stage=(\w+)", done.stdout)[1], done.stdout
