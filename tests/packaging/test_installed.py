"""irrun at work outside the checkout."""

import json
import sys
from importlib.metadata import version

import pytest
from playwright.sync_api import expect

from widgets.harness import BROWSER
from widgets.lab import running_lab

# ONNX Runtime has no convolution in float64.
ONNX = """<ir_version: 10, opset_import: ["" : 18]>
filter (double[1, 2, 4] x, double[2, 2, 1] w) => (double[1, 2, 4] y) {
    negated = Neg(x)
    mixed = Conv(negated, w)
    y = Abs(mixed)
}"""
TORCH = """
import irrun, torch
model, x = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Tanh()).double(), torch.rand(1, 2, 4).double()
"""
SHOW = """
import irrun, json
from irrun._views.drawing import layout
layout._column = None  # The fallback for a Graphviz that fails.
debugger = irrun.debug("filter.onnxtxt", wait=True)
print(json.dumps({**debugger._repr_mimebundle_()[0], "script": debugger._esm, "styles": debugger._css}))
debugger.close()
"""


def find_a_culprit_and_draw(environment):
    (environment.work / "filter.onnxtxt").write_text(ONNX)
    assert "onnx.Conv" in environment.run("irrun", "culprits", "filter.onnxtxt", "--save", "bug", status=1)
    (script,) = environment.work.glob("bug/**/repro.py")
    assert "NOT_IMPLEMENTED" in environment.run("python", script, status=1)
    shown = json.loads(environment.run("python", "-c", SHOW))
    assert "application/vnd.jupyter.widget-view+json" in shown
    assert "onnx.Conv" in shown["image/svg+xml"]
    assert "render" in shown["script"] and ".irrun" in shown["styles"]


@pytest.mark.slow
def test_from_the_wheel(from_the_wheel):
    find_a_culprit_and_draw(from_the_wheel)


@pytest.mark.full
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_in_a_clean_environment(origin, environment, wheel, checkout, monkeypatch):
    """The git URL gives the last commit. torch is the tests' own release, of which pip may have the file."""
    with_host = checkout.as_uri().replace("file://", "file://localhost")  # Older pips take no other.
    url = wheel.as_uri() if origin == "wheel" else f"git+{with_host}"
    environment.install(f"irrun[onnx] @ {url}", f"torch=={version('torch').partition('+')[0]}")
    find_a_culprit_and_draw(environment)

    (environment.work / "add.mlir").write_text(
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n"
        "%0 = stablehlo.add %x, %x : tensor<f32>\nreturn %0 : tensor<f32>\n}"
    )
    environment.run("irrun", "run", "add.mlir")
    assert "pip install jax" in environment.run("irrun", "check", "add.mlir", status=2)

    if BROWSER is None:
        pytest.skip("no Chromium or Chrome on PATH")
    environment.install("jupyterlab")
    monkeypatch.setattr(sys, "executable", str(environment.python))
    with running_lab(environment.work) as lab:
        save = "next(irrun.find_culprits(model, (x,), backend='onnxruntime')).save('torch_bug')"
        lab.write("new.ipynb", TORCH, "%load_ext irrun\n%irrun model x --backend onnxruntime --wait", save)
        page = lab.open("new.ipynb", height=2000)
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        expect(page.locator('.irrun [data-pane="graph"] .op.mark-culprit')).to_contain_text("aten.conv1d.default")
    assert "NOT_IMPLEMENTED" in environment.run("python", "torch_bug/repro.py", status=1)


USERS_SCRIPT = """
from pathlib import Path
from typing import assert_type

import irrun
import irrun_widgets

program = assert_type(irrun.load("model.onnx"), irrun.Program)
assert_type(program.nodes[0].op, str)
assert_type(irrun.run(program), irrun.Trace)
assert_type(irrun.check(program, backend=irrun.backend("iree")), irrun.Outcome)
assert_type(irrun.compare(program).first_mismatch, irrun.Node | None)
for culprit in irrun.find_culprits(program):
    assert_type(culprit.ops, list[str])
    assert_type(culprit.outcome, irrun.Outcome)
    assert_type(culprit.save("bug"), Path)
assert_type(irrun.debug(program).find_culprit(), irrun.Culprit | None)
assert_type(irrun_widgets.debug(program).program, irrun.Program)

irrun.lod("model.onnx")  # type: ignore[attr-defined]
irrun.find_culprits(program, workers="two")  # type: ignore[arg-type]
irrun.compare(program).first_mismatch.op  # type: ignore[union-attr]
"""
# An ignore that is not needed is a misuse that went unseen.
MYPY = """
[mypy]
warn_unused_ignores = True
[mypy-torch.*,onnx.*,onnxruntime.*,jax.*,IPython.*]
follow_imports = skip
"""


@pytest.mark.full
def test_a_type_checker_sees_the_types_and_a_misuse(from_the_wheel):
    (from_the_wheel.work / "script.py").write_text(USERS_SCRIPT)
    (from_the_wheel.work / "mypy.ini").write_text(MYPY)
    assert "Success" in from_the_wheel.run("python", "-m", "mypy", "script.py")
