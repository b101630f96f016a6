"""Working around a culprit, by the debugger's buttons and from a cell."""

import base64
import html
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
import torch
from playwright.sync_api import expect

import irrun
import irrun_widgets
from triage.suites import mlir, until
from widgets.driving import call, ipython, state
from widgets.harness import HOSTILE

CLIP = (Path(__file__).parents[2] / "docs" / "examples" / "clip.onnxtxt").read_text()
# It refuses a sine, and holds every program for as long as the file $1 exists.
TOOL = """
while [ -e "$1" ]; do touch "$1.seen"; sleep 0.05; done
if grep -q "sine" "$0"; then printf 'error: no %s\\n' "$2"; exit 1; fi
"""


@pytest.fixture
def held(tmp_path):
    """A debugger whose culprit has been found, and the file that holds its backend."""
    hold = tmp_path / "hold"
    backend = irrun.backend("command", argv=["sh", "-c", TOOL, "{program}", str(hold), HOSTILE])
    debugger = irrun.debug(mlir("abs", "sine"), backend=backend, wait=True)
    yield debugger, hold
    hold.unlink(missing_ok=True)
    debugger.close()


@pytest.fixture(scope="module")
def fixed():
    source = CLIP.replace("[clip]", '["<img src=x onerror=alert(1)>"]')
    return irrun.work_around(source, backend="onnxruntime", settings=False, progress=False)


def test_it_has_the_backend_to_itself_and_can_be_stopped_and_tried_again(held):
    debugger, hold = held
    assert state(debugger, "workaround")["absent"]
    hold.touch()
    call(debugger, "search", "work_around")
    assert state(debugger, "workaround")["busy"] and not state(debugger, "workaround")["absent"]
    assert state(debugger, "workspace")["front"]["id"].startswith("workaround")
    assert state(debugger, "search")["progress"]["button"]["disabled"]
    call(debugger, "search", "find")
    call(debugger, "search", "explain", index=0)
    assert not debugger._background.running and debugger._background.explaining is None

    until(hold.with_suffix(".seen").exists)
    call(debugger, "workaround", "stop")
    debugger._background.wait()
    assert state(debugger, "workaround")["progress"]["status"] == "Stopped."
    assert state(debugger, "workaround")["result"] is None
    assert not state(debugger, "search")["progress"]["button"]["disabled"]

    hold.unlink()
    searched = len(debugger.attempts)
    result = debugger.work_around()
    assert result is debugger.work_around() and len(debugger.attempts) == searched
    assert state(debugger, "workaround")["result"]["ok"] == result.ok
    assert debugger.find_culprit(another=True) is None


def test_closing_the_debugger_ends_it(held):
    debugger, hold = held
    background = debugger._background
    hold.touch()
    call(debugger, "search", "work_around")
    until(hold.with_suffix(".seen").exists)
    debugger.close()
    assert background.wait(60) and background.search.history == []
    with pytest.raises(irrun.IrrunError, match="closed"):
        debugger.work_around()


def test_an_error_is_shown_and_raised_in_the_cell(held):
    debugger, _ = held
    with pytest.raises(irrun.IrrunError, match="settings is True or False"):
        debugger.work_around(settings="none")
    progress = state(debugger, "workaround")["progress"]
    assert progress["failed"] and progress["status"].startswith("settings is True or False")


def test_a_result_opens_by_itself_and_is_shared(fixed, tmp_path):
    with ipython(tmp_path) as shell:
        shell.user_ns["fixed"] = fixed
        shell.run_cell("%load_ext irrun\n%irrun fixed -o debugger").raise_error()
        debugger = shell.user_ns["debugger"]
    assert debugger.work_around() is fixed and repr(debugger) == "<Debugger: Work-around>"
    before, after = debugger._frame.panes["workaround"].pictures(0)
    new_ops = {node.op for node in fixed.program.nodes} - {node.op for node in fixed.original.nodes}
    assert new_ops and all(op in after["svg"] and op not in before["svg"] for op in new_ops)

    page = debugger.save_html(tmp_path / "page.html").read_text()
    assert fixed.summary in page and page.count("data:image/svg+xml") == 2 and "<img src=x" not in page
    assert html.unescape(re.search(r"<pre[^>]*>([^<]*)</pre>", page)[1]) == fixed.code
    with pytest.raises(irrun.IrrunError, match="shown as it is"):
        irrun.debug(fixed, backend="iree")
    debugger.close()


class Patches(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.fold(x.relu(), (3, 3), 2)  # A private remark.


def without_fold(program, example_inputs):
    if any("col2im" in str(node.target) for node in program.graph.nodes):
        raise NotImplementedError("no col2im")
    return program


@pytest.mark.full
def test_a_pytorch_model_is_patched_beside_the_cells_and_its_page_keeps_comments_out(tmp_path):
    x = torch.randn(1, 4, 4)
    debugger = irrun.debug(Patches(), (x,), backend=without_fold)
    result = debugger.work_around()
    assert result.ok and result.changed == ["col2im"]
    torch.testing.assert_close(result.model(x), Patches()(x))
    for view in (debugger, irrun.debug(result)):
        page = view.save_html(tmp_path / "page.html").read_text()
        pictures = re.findall(r"base64,([^\"]+)", page)
        assert pictures and html.escape(result.code) in page
        assert all("private remark" not in text for text in (page, *(str(base64.b64decode(each)) for each in pictures)))
        view.close()


@pytest.mark.slow
def test_the_button_leads_from_a_setting_to_a_saved_file_that_runs(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    debugger = irrun.debug(CLIP, backend="onnxruntime", wait=True)
    view = show(debugger)
    page, pane = view.page, view.pane("workaround")
    expect(page.get_by_role("tab", name="Work-around")).to_be_hidden()
    page.get_by_role("button", name="Work around").click()
    expect(pane).to_contain_text("The model is unchanged")
    expect(pane.locator(".irrun-picture")).to_have_count(0)

    pane.get_by_role("button", name="Change the model instead").click()
    expect(pane.get_by_text("Before: 1 op")).to_be_visible()
    expect(pane).to_contain_text("✓ works")
    result = debugger.work_around()
    expect(pane.locator("pre")).to_have_text(result.code)
    pane.get_by_role("button", name="Save").click()
    expect(pane.get_by_text(f"Saved in {tmp_path / 'work-around'}")).to_be_visible()
    (saved,) = Path("work-around").glob("model.*")
    model = onnx.load(saved).SerializeToString()
    inputs = {"x": np.arange(-2.0, 4).reshape(2, 3)}
    (expected,) = onnx.reference.ReferenceEvaluator(onnx.parser.parse_model(CLIP)).run(None, inputs)
    np.testing.assert_array_equal(onnxruntime.InferenceSession(model).run(None, inputs)[0], expected)

    page.get_by_role("tab", name="Graph").click()
    page.get_by_role("button", name="Work around").click()
    expect(pane.get_by_text("Before: 1 op")).to_be_visible()
    assert debugger.work_around() is result


@pytest.mark.slow
def test_the_pane_by_itself_says_what_it_tried_where_nothing_works(show):
    refuses = irrun.backend("command", argv=["sh", "-c", '! grep -q "Relu\\|Max\\|Where" "$0"', "{program}"])
    alone = irrun_widgets.pane("workaround", CLIP, backend=refuses)
    pane = show(alone).root
    pane.get_by_role("button", name="Work around").click()
    expect(pane).to_contain_text("✗ not solved")
    assert not alone._workspace.work_around.result.ok
    expect(pane.get_by_role("button")).to_have_count(0)

    call(alone, "workaround", "start", settings=False)
    pane.get_by_role("button", name="Allow a setting").click()
    expect(pane.get_by_role("button")).to_have_count(0)
    assert alone._workspace.work_around.settings
