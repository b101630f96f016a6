"""Paths with spaces, accents and the special characters of shells and format strings; and an ASCII locale."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import irrun
from faults.stage import AWKWARD, TEXT, fails_on_large_tensors, large
from triage.suites import X, chain, mlir

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture
def here(tmp_path, monkeypatch, temporary_folder):
    """The working folder, with the cache and the temporary folder in it."""
    (folder := tmp_path / AWKWARD).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("IRRUN_CACHE", str(folder / "cache"))
    temporary_folder(folder / "tmp")
    return folder


def fails(*argv, **environ):
    done = subprocess.run([sys.executable, *argv], cwd="/", env={**os.environ, **environ}, capture_output=True)
    assert done.returncode == 1, done
    return done.stderr.decode()


@pytest.mark.slow
def test_a_search_from_its_source_to_both_its_scripts(here):
    text, args = large(5000)
    (source := Path(f"{AWKWARD}.mlir")).write_text(text)
    np.savez(f"{AWKWARD}.npz", *args)
    options = {"backend": fails_on_large_tensors, "checkpoint": f"{AWKWARD}.jsonl", "progress": False}
    culprit = next(irrun.find_culprits(source, f"{AWKWARD}.npz", **options))
    assert culprit.confirmed and "inputs.npz" not in culprit.code
    (here / "printed.py").write_text(culprit.code, "utf-8")
    for script in (culprit.save(AWKWARD).absolute() / "repro.py", here / "printed.py"):
        assert "AssertionError: it broke" in fails(script)


def test_a_working_folder_that_has_been_deleted(tmp_path, monkeypatch, compiler):
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert irrun.check(mlir("abs"), backend=compiler.backend).ok


@pytest.mark.slow
def test_the_command_line_in_an_ascii_locale(here):
    (source := here / "modèle.mlir").write_text(f"// Déjà vu.\n{TEXT}", "utf-8")
    tool = ["sh", "-c", 'if grep -q sine "$0"; then echo "error: ça casse" >&2; exit 1; fi', "{program}"]
    argv = [sys.executable, "-m", "irrun", "culprits", source, "--json", "--save", "bogué", "--checkpoint", "é"]
    done = subprocess.run([*argv, "--", *tool], env={**os.environ, **ASCII}, capture_output=True)
    (culprit,) = json.loads(done.stdout)["culprits"]
    assert (culprit["ops"], culprit["confirmed"], done.returncode) == (["stablehlo.sine"], True, 1)
    assert "ça casse" in (here / "bogué" / "report.md").read_text("utf-8")
    assert "ça casse" in fails(here / "bogué" / "repro.py", **ASCII)


def test_a_backend_may_print_accents_in_an_ascii_locale(here, monkeypatch):
    def backend(text, inputs):
        print("déjà")
        return abs

    for name, value in ASCII.items():
        monkeypatch.setenv(name, value)
    outcome = irrun.check(mlir("abs"), (X,), backend=backend)
    assert outcome.ok and "déjà" in outcome.log


@pytest.mark.slow
def test_the_magic(here):
    from widgets.driving import ipython

    (here / "a b.mlir").write_text(TEXT)
    with ipython(here) as shell:
        shell.run_line_magic("load_ext", "irrun")
        shell.run_line_magic("irrun", f"{str(here / 'a b.mlir')!r} -o opened")
        assert len(shell.user_ns["opened"].program.nodes) == 6
        shell.user_ns.pop("opened").close()


@pytest.fixture
def python(here):
    """An environment in which our packages, torch's libraries included, have such a path too."""
    venv.create(folder := here / "env", symlinks=True)
    (packages := next(folder.glob("lib/*/site-packages"))).rmdir()
    packages.symlink_to(sysconfig.get_path("purelib"))
    return folder


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "format"),
    [("inductor", "aten"), ("onnxruntime", "aten"), ("onnxruntime", "onnx"), ("iree", "onnx"), ("xla", "mlir")],
)
def test_real_compilers_pass_what_is_right(python, monkeypatch, name, format):
    import torch

    source = {"aten": torch.nn.Tanh(), "onnx": chain("Neg"), "mlir": TEXT}[format]
    program = irrun.load(source, (torch.ones(3) if format == "aten" else X,))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    outcome = irrun.check(program, backend=irrun.backend(name, python=python))
    assert outcome.ok, outcome.message


@pytest.mark.full
def test_a_real_failure_is_confirmed(python, here, monkeypatch):
    for name, value in ASCII.items():
        monkeypatch.setenv(name, value)
    model = '<ir_version: 9, opset_import: ["" : 20]> g (double[3] x) => (double[3] y) { ["négation"] y = Neg(x) }'
    culprit = next(irrun.find_culprits(model, backend=irrun.backend("iree", python=python), progress=False))
    assert (culprit.outcome.stage, culprit.confirmed) == ("run", True)
    raised = culprit.outcome.message.partition(":")[0]
    assert raised.isidentifier() and raised in fails(culprit.save(here / "bug") / "repro.py", TMPDIR=str(here.parent))
