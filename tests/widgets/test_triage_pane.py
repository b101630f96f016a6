"""The groups of a triage, and opening their cases."""

import html

import pytest
from playwright.sync_api import expect

import irrun
from irrun._frontend import Subject
from irrun_widgets._panes.triage import TriagePane
from irrun_widgets._workspace import Workspace
from triage.suites import mlir, write_mlir
from widgets.harness import HOSTILE

TOOL = """
if grep -q "stablehlo.sine" "$0"; then echo "error: no sine <img src=x onerror=alert(1)>"; exit 1; fi
if grep -q "stablehlo.floor" "$0"; then echo "error: rounding is not written yet"; exit 1; fi
"""


@pytest.fixture(scope="module")
def triage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    write_mlir(folder, good="abs", large="abs sine tanh", rounds="floor", **{HOSTILE: "sine"})
    (folder / "several.mlir").write_text(f"{mlir('abs')}// -----\n{mlir('tanh', 'sine')}")
    (folder / "broken.mlir").write_text("not IR")
    backend = irrun.backend("command", argv=["sh", "-c", TOOL, "{program}"])
    return irrun.triage(folder, backend=backend, workers=1, journal=folder / "journal", progress=False)


def test_groups_list_their_cases_and_the_skipped_come_last(triage):
    pane = TriagePane(Workspace(Subject(result=triage)))
    assert [(each["count"], each["stage"]) for each in pane.state["groups"]] == [
        (3, "compile"),
        (1, "compile"),
        (1, "skipped"),
    ]
    assert pane.state["totals"] == {"failed": 4, "unknown": 0, "skipped": 1, "passed": 1}
    assert [each["case"] for each in pane.cases(0)] == [f"{HOSTILE}.mlir", "several.mlir", "large.mlir"]
    with pytest.raises(irrun.IrrunError, match="no IR was found"):
        pane.debug(pane.cases(2)[0]["case"])
    whole = pane.static_html(whole=True)
    assert html.escape(HOSTILE) in whole and "<img src=x" not in whole


@pytest.mark.slow
def test_a_click_opens_the_section_that_failed_with_the_triages_backend(triage, show):
    pane = TriagePane(Workspace(Subject(result=triage)))
    page = show(pane).page
    widths = [bar.bounding_box()["width"] for bar in page.locator(".irrun-triage-bar").all()]
    assert widths[0] == pytest.approx(3 * widths[1], abs=1)
    expect(page.locator(".irrun-triage-case").first).to_contain_text(HOSTILE)
    page.get_by_role("button", name="rounding is not written").click()
    expect(page.locator(".irrun-triage-case")).to_contain_text(["rounds.mlir"])
    assert pane.state["group"] == 1

    page.get_by_role("button", name="no sine").click()
    page.get_by_role("button", name="several.mlir").click()
    expect(page.locator(".irrun-culprit-ops")).to_contain_text("stablehlo.sine")
    (child,) = pane.children.values()
    assert [node.op for node in child.workspace.nodes] == ["stablehlo.tanh", "stablehlo.sine"]
    page.get_by_role("button", name="← Triage").click()
    expect(page.get_by_role("button", name="several.mlir")).to_be_visible()
    pane.workspace.wait()
    assert child.workspace.closed and page.locator("img").count() == 0
