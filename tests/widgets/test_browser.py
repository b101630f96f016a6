"""The debugger as a user meets it: in JupyterLab, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from widgets.lab import BROWSER, command, running_lab

pytestmark = [pytest.mark.slow, pytest.mark.skipif(BROWSER is None, reason="no Chromium or Chrome on PATH")]

HOSTILE = """<img src=x onerror=alert(1)>"'{}\\"""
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
    if "tanh" in program.code:
        raise TypeError("no tanh")
    return program

model, x = nn.Sequential(nn.ReLU(), nn.Tanh()), torch.tensor([-1.0, 2.0])
model.add_module({HOSTILE!r}, Odd())
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    expect.set_options(timeout=120_000)
    with running_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


def test_click_step_and_find_culprits(lab):
    lab.write("live.ipynb", SETUP, "%irrun model x --backend picky", "%irrun nn.Sequential(*[nn.Tanh()] * 300) x")
    page = lab.open("live.ipynb", height=2400)
    command(page, "notebook:run-all-cells")
    first, second = (page.locator(".irrun-debugger").nth(index) for index in range(2))
    title = first.locator(".irrun-title")

    expect(first.locator(".irrun-culprit")).to_contain_text("<b>no erf</b>")
    expect(first.locator(".mark-culprit.irrun-current")).to_contain_text("aten.erf.default")
    expect(first.locator(".irrun-stage")).to_have_text("compile")
    first.get_by_text("Reproducer", exact=True).click()
    expect(first.locator(".irrun-code")).to_contain_text("aten.erf.default")
    for pane in (".irrun-culprit", ".irrun-op", ".irrun-table", ".irrun-canvas"):
        expect(first.locator(pane)).to_contain_text(HOSTILE)
    assert first.locator("img").count() == 0
    expect(page.get_by_alt_text("The graph").first).to_be_hidden()

    first.get_by_role("button", name="Explain").click()
    expect(first.locator(".irrun-explanation")).to_contain_text("No change that was tried makes it pass.")
    expect(first.locator(".irrun-explanation code").last).to_have_text("aten.erf.default")

    first.locator('[data-op="0"]').click()
    expect(title).to_have_text("aten.relu.default")
    expect(first.locator(".irrun-value").first).to_contain_text("0, 2")
    first.get_by_role("button", name="Next →").click()
    expect(title).to_have_text("aten.tanh.default")
    expect(first.locator(".irrun-row.irrun-current")).to_contain_text("tanh")
    first.get_by_role("cell", name="neg", exact=True).click()
    expect(first.locator(".node.irrun-current")).to_contain_text("aten.neg.default")

    first.get_by_role("button", name="Find next culprit").click()
    expect(first.locator(".irrun-culprit").nth(1)).to_contain_text("no tanh")
    expect(first.locator(".mark-culprit")).to_have_count(2)

    expect(second.locator(".irrun-place")).to_have_text("op 1 of 300")
    canvas = second.locator(".irrun-canvas")
    canvas.hover()
    box = canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2 - 100, steps=4)
    page.mouse.up()
    assert canvas.evaluate("canvas => canvas.scrollTop") == pytest.approx(100, abs=2)
    second.get_by_role("button", name="Fit").click()
    assert canvas.locator("svg").bounding_box()["height"] <= box["height"]
    second.get_by_role("button", name="1:1").click()
    fold = second.locator("[data-opens]").last
    inside = fold.get_attribute("data-opens")
    fold.click()
    expect(second.locator(f'[data-op="{inside}"].irrun-current')).to_be_in_viewport()
    expect(second.locator(".irrun-row.irrun-current")).to_be_in_viewport()

    page.emulate_media(color_scheme="dark")
    expect(first).to_have_class(re.compile("irrun-dark"))
    assert lab.errors == []
    page.close()


def test_pasted_ir(lab):
    pasted = """%%irrun np.float32([1,2])
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %two = stablehlo.constant dense<2.0> : tensor<2xf32>
      %0 = stablehlo.multiply %x, %two : tensor<2xf32>
      check.expect_eq_const %0, dense<[2.0, 5.0]> : tensor<2xf32>
      %1 = "toy.odd"(%0) {note = "<img src=x> $x {x}"} : (tensor<2xf32>) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }"""
    lab.write("ir.ipynb", "%load_ext irrun\nimport numpy as np", pasted, pasted.replace("%x, %two", "%x, ]"))
    page = lab.open("ir.ipynb", height=1600)
    lab.errors.clear()
    command(page, "notebook:run-all-cells")
    view = page.locator(".irrun-debugger")
    pane = view.locator(".irrun-op")

    expect(pane).to_contain_text("✗ check failed")
    view.get_by_role("button", name="Next →").click()
    expect(pane).to_contain_text("no kernel for toy.odd")
    expect(pane).to_contain_text("note=<img src=x> $x {x}")
    view.locator('.constant [data-op="0"]').click()
    expect(pane.locator(".irrun-value")).to_contain_text("2, 2")
    view.get_by_role("button", name="Next →").click()
    expect(pane.locator(".irrun-value").first).to_contain_text("2, 4")

    error = page.locator(".jp-OutputArea").last
    expect(error).to_contain_text(re.compile(r":3:\d+: .*\^", re.DOTALL))
    expect(error).not_to_contain_text("Traceback")
    assert lab.errors == [] and view.locator("img").count() == 0
    page.close()


def test_a_saved_notebook_shows_the_finding_without_its_kernel(lab):
    lab.write("saved.ipynb", SETUP, "%irrun model x --backend picky --wait")
    page = lab.open("saved.ipynb", height=2000)
    command(page, "notebook:run-all-cells")
    expect(page.locator(".irrun-culprit")).to_be_visible()
    # The static picture is the cell's second output, and may come after the live view has drawn.
    expect(page.get_by_alt_text("The graph")).to_be_attached()
    page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
    page.close()

    (lab.folder / "copy.ipynb").write_bytes((lab.folder / "saved.ipynb").read_bytes())
    page = lab.open("copy.ipynb", height=2000)
    output = page.locator(".jp-OutputArea").last
    expect(output.get_by_alt_text("The graph")).to_be_visible()
    assert output.get_by_alt_text("The graph").evaluate("image => image.naturalWidth") > 100
    for text in ("<b>no erf</b>", HOSTILE, "agrees"):
        expect(output).to_contain_text(text)
    assert page.locator(".irrun-debugger").count() == 0
    page.close()
