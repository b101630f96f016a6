"""The debugger as a user meets it: in JupyterLab or Notebook, in Chromium."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from widgets.harness import BROWSER, HOSTILE
from widgets.lab import command, running_lab

pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium or Chrome on PATH")

SETUP = f"""
%load_ext irrun
import torch
from torch import nn

class Odd(nn.Module):
    def forward(self, x):
        return x.neg().erf()

def picky(program, example_inputs):
    if "erf" in program.code:
        raise NotImplementedError("<b>no erf</b>")
    return program

model, x = nn.Sequential(nn.ReLU(), nn.Tanh()), torch.tensor([-1.0, 2.0])
model.add_module({HOSTILE!r}, Odd())
"""
PASTED = """%%irrun np.float32([1,2])
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x : tensor<2xf32>
  %1 = stablehlo.multiply %x, %0 : tensor<2xf32>
  check.expect_eq_const %1, dense<[2.0, 5.0]> : tensor<2xf32>
  %2 = "toy.odd"(%1) {note = "<img src=x> $x {x}"} : (tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}"""


class Parts:
    def __init__(self, page, index):
        self.root = page.locator(".irrun").nth(index)
        self.finding = self.root.locator(".irrun-head-finding")
        self.title = self.root.locator(".irrun-stepper-title")

    def pane(self, kind):
        return self.root.locator(f'[data-pane="{kind}"]')

    def tab(self, name):
        self.root.get_by_role("tab", name=name, exact=True).click()

    def point_at_the_first_element(self, value):
        readout = self.pane("tensor").locator('[data-value="actual"]')
        expect(readout).to_be_visible()  # It is written once the heatmap is drawn.
        expect(readout).not_to_have_text(value)
        self.pane("tensor").locator(".irrun-heat").first.hover(position={"x": 50, "y": 30})
        expect(readout).to_have_text(value)

    def node(self, position):
        return self.pane("graph").locator(f'.node[data-op="{position}"]')


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def run_all(page):
    """Until the last output has come."""
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")


@pytest.mark.slow
def test_from_a_model_to_its_culprit_and_on_to_a_saved_notebook(lab):
    lab.write("live.ipynb", SETUP, "%irrun model x --backend picky", "%irrun nn.Sequential(*[nn.Tanh()] * 3) x")
    page = lab.open("live.ipynb", height=2600)
    run_all(page)
    first, second = Parts(page, 0), Parts(page, 1)
    # A frame that is still moving would take the clicks below elsewhere.
    expect(second.finding).to_contain_text("no op is at fault")
    expect(first.finding).to_contain_text("cannot compile aten.erf.default")
    expect(first.root.locator(".irrun-head-work")).to_be_hidden()

    expect(first.pane("search").locator(".irrun-culprit-message")).to_contain_text("<b>no erf</b>")
    expect(first.pane("graph").locator(".op.mark-culprit")).to_contain_text("aten.erf.default")
    first.tab("Op")
    first.root.get_by_role("button", name="All columns").click()
    for part in (first.finding, *map(first.pane, ("graph", "stepper", "comparison"))):
        expect(part).to_contain_text(HOSTILE)
    assert first.root.locator("img[src=x]").count() == 0
    expect(page.get_by_alt_text("The graph").first).to_be_hidden()

    first.node(0).click()
    expect(first.title).to_have_text("aten.relu.default")
    first.root.get_by_role("button", name="Next →").click()
    expect(first.title).to_have_text("aten.tanh.default")
    expect(first.pane("comparison").locator('[aria-selected="true"]')).to_contain_text("tanh")
    page.keyboard.press("b")  # To the notebook, that is a new cell.
    expect(first.title).to_have_text("aten.relu.default")

    first.root.get_by_label("Breakpoint", exact=True).fill("neg")
    first.root.get_by_role("button", name="Add breakpoint").click()
    expect(first.root.locator(".irrun-stepper-point")).to_contain_text("neg")
    first.root.get_by_role("button", name="Continue").click()
    expect(first.title).to_have_text("aten.neg.default")
    expect(first.pane("stepper").get_by_role("status")).to_contain_text("neg")

    first.pane("stepper").get_by_role("button", name="tanh", exact=True).click()
    first.point_at_the_first_element("0.0")
    first.tab("Source")
    expect(first.pane("source")).to_contain_text("return x.neg().erf()")

    expect(second.pane("stepper").locator("code").first).to_have_text("tanh")
    expect(second.root.locator(".irrun-stepper-point")).to_have_count(0)
    expect(page.locator(".jp-CodeCell")).to_have_count(3)
    page.emulate_media(color_scheme="dark")
    expect(first.root).to_have_class(re.compile("irrun-dark"))

    # The static output is written again in the background, after the live view has its news.
    static = page.locator('[class^="irrun-static"]').first
    expect(static).to_contain_text("cannot compile")
    expect(static).not_to_contain_text("still running")
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    assert lab.errors == []
    page.close()

    (lab.folder / "copy.ipynb").write_bytes((lab.folder / "live.ipynb").read_bytes())
    page = lab.open("copy.ipynb", height=2600)
    output = page.locator(".jp-OutputArea").nth(1)
    picture = output.get_by_alt_text("The graph").last
    expect(picture).to_be_visible()
    page.wait_for_function("image => image.naturalWidth > 100", arg=picture.element_handle())
    for text in ("<b>no erf</b>", HOSTILE, "at fault"):
        expect(output).to_contain_text(text)
    expect(output.locator("table").last).to_be_visible()
    assert page.locator(".irrun").count() == 0 and not [each for each in lab.errors if each.startswith("dialog")]
    page.close()


def pasted_ir(lab):
    mistake = PASTED.replace("%x, %0", "%x, ]")
    lab.write("ir.ipynb", "%load_ext irrun\nimport numpy as np", PASTED, mistake)
    page = lab.open("ir.ipynb", height=1800)
    lab.errors.clear()  # Notebook logs one of its own while it starts.
    run_all(page)
    view = Parts(page, 0)
    error = page.locator(".jp-OutputArea").last
    expect(error).to_contain_text(re.compile(r":3:\d+: .*\^", re.DOTALL))
    expect(error).not_to_contain_text("Traceback")

    expect(view.finding).to_contain_text("check.expect_eq_const at <text>:4 fails")
    expect(view.pane("stepper")).to_contain_text("✗ check failed")
    view.root.get_by_role("button", name="Next →").click()
    expect(view.pane("stepper")).to_contain_text("no kernel for toy.odd")
    expect(view.pane("stepper")).to_contain_text("note=<img src=x> $x {x}")
    view.pane("comparison").get_by_role("cell", name="%0", exact=True).click()
    expect(view.title).to_have_text("stablehlo.negate")
    page.keyboard.press("n")
    expect(view.pane("stepper")).to_contain_text("-1, -4")
    view.tab("Tensor")
    view.point_at_the_first_element("-1.0")

    page.evaluate("window.jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
    command(page, "notebook:run-cell")
    expect(view.title).to_have_text("check.expect_eq_const")
    assert lab.errors == [] and view.root.locator("img").count() == 0
    page.close()


@pytest.mark.slow
def test_pasted_ir(lab):
    pasted_ir(lab)


@pytest.mark.full
def test_pasted_ir_in_notebook_7(lab, tmp_path):
    with running_lab(tmp_path, "notebook", lab.browser) as notebook:
        pasted_ir(notebook)


@pytest.mark.slow
def test_a_notebook_that_is_run_unattended_holds_the_picture_and_the_table(tmp_path):
    from nbclient import NotebookClient

    slowed = "import time, irrun._frontend.evidence as j\nj.survey = lambda p, real=j.survey: time.sleep(1) or real(p)"
    cells = ["%load_ext irrun\nimport numpy as np", slowed, PASTED]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", resources={"metadata": {"path": tmp_path}}).execute()
    html = notebook.cells[-1].outputs[-1].data["text/html"]
    assert "check failed" in html and "<table" in html and '<img alt="The graph"' in html
    assert not any(part in html for part in ("still running", "<script", "<svg"))
