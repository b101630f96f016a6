"""Finding, explaining and saving a culprit, by the search pane's buttons."""

import pytest
from playwright.sync_api import expect

import irrun
from irrun._frontend import Subject, culprits
from irrun_widgets._panes.search import SearchPane
from irrun_widgets._workspace import Workspace
from triage.suites import chain, mlir, until
from widgets.harness import HOSTILE

TEXT = """\
func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {
  %0 = call @inner(%x) : (tensor<2xf16>) -> tensor<2xf16>
  %1 = stablehlo.abs %0 : tensor<2xf16>
  %2 = stablehlo.floor %1 : tensor<2xf16>
  return %2 : tensor<2xf16>
}
func.func private @inner(%a: tensor<2xf16>) -> tensor<2xf16> {
  %0 = stablehlo.negate %a : tensor<2xf16>
  return %0 : tensor<2xf16>
}
"""
# While the file $1 exists, it holds any program of at most as many ops as that says.
TOOL = """
while [ -e "$1" ] && [ "$(grep -c = "$0")" -le "$(cat "$1")" ]; do touch "$1.seen"; sleep 0.05; done
if grep -q "negate.*f16" "$0"; then printf 'error: no %s\\n' "$2"; exit 1; fi
if grep -q "floor" "$0"; then echo "error: rounding is not written yet"; exit 1; fi
if grep -q "sine" "$0" && grep -q "tanh" "$0"; then echo "error: a pair"; exit 1; fi
"""


@pytest.fixture
def hold(tmp_path):
    yield tmp_path / "hold"
    (tmp_path / "hold").unlink(missing_ok=True)


@pytest.fixture
def pane_of(hold):
    backend, panes = irrun.backend("command", argv=["sh", "-c", TOOL, "{program}", str(hold), HOSTILE]), []

    def make(source):
        panes.append(SearchPane(Workspace(Subject(irrun.load(source), backend))))
        return panes[-1]

    yield make
    for pane in panes:
        pane.workspace.close()


def found(pane):
    pane.find()
    pane._background.wait()
    return pane.workspace.culprits[-1]


def test_an_explanation_can_be_stopped_gives_way_to_the_search_and_leaves_the_cursor(pane_of, hold, monkeypatch):
    monkeypatch.setattr(culprits, "draw", None)  # Nothing is drawn unless a browser asks.
    pane = pane_of(TEXT)
    workspace, search, seen = pane.workspace, pane._background, hold.with_suffix(".seen")
    assert found(pane).ops == ["stablehlo.negate"] and workspace.selected == "@inner/%0" and not workspace.error
    assert len(pane._background.search.history) == len(pane.state["attempts"]) == workspace.culprits[0].attempts

    hold.write_text("99")
    pane.explain(0)
    until(seen.exists)
    pane.stop()
    search.wait()
    assert pane.state["findings"][0]["explanation"] is None
    assert pane.state["progress"]["unexplained"][0].startswith("Stopped")
    assert pane.state["progress"]["button"]["label"] == "Find next culprit"

    seen.unlink()
    pane.explain(0)
    until(seen.exists)
    pane.find()
    workspace.select("%1")
    until(lambda: search.explaining is None)
    hold.unlink()
    search.wait()
    assert [each.ops for each in workspace.culprits] == [["stablehlo.negate"], ["stablehlo.floor"]]
    pane.explain(0)
    search.wait()
    assert pane.state["findings"][0]["explanation"][0][0].startswith("Depends on the dtype float16")
    assert workspace.selected == "%1" and "Depends on the dtype" in pane.texts(0)["report"]


@pytest.mark.slow
def test_the_graph_shrinks_and_a_stop_keeps_the_best(pane_of, hold, show):
    hold.write_text("1")
    pane = pane_of(mlir("abs", "abs", "sine", "tanh", *["ceil"] * 8))
    page = show(pane).page
    page.get_by_role("button", name="Find culprit").click()
    expect(page.locator(".irrun-attempt").first).to_contain_text("12 ops▼ fails (compile), kept")
    until(hold.with_suffix(".seen").exists)
    size = min(each.ops for each in pane._background.search.history if each.kept)
    expect(page.get_by_text(f"Smallest so far: {size} ops")).to_be_visible()
    expect(page.locator(".irrun-picture .node.op")).to_have_count(size)
    expect(page.locator(".irrun-attempts-bars i")).to_have_count(len(pane._background.search.history))

    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped; this is the best result so far.")).to_be_visible()
    expect(page.get_by_role("button", name="Search again")).to_be_enabled()
    (best,) = pane.workspace.culprits
    assert not best.minimal and len(best.ops) == size < 12


@pytest.mark.slow
def test_it_ends_on_the_explained_culprit_which_is_copied_and_saved(pane_of, show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (mine := tmp_path / "culprit-stablehlo.negate").mkdir()
    (mine / "repro.py").write_text("mine")
    pane = pane_of(TEXT)
    page = show(pane).page
    page.get_by_role("button", name="Find culprit").click()
    expect(page.locator(".irrun-culprit-explanation")).to_contain_text("Depends on the dtype float16")
    expect(page.locator(".irrun-culprit-source")).to_contain_text("<text>:8%0 = stablehlo.negate %a")
    expect(page.locator(".irrun-culprit-message")).to_contain_text(HOSTILE)
    expect(page.locator(".irrun-picture .mark-culprit")).to_contain_text("stablehlo.negate")
    (culprit,) = pane.workspace.culprits

    assert page.evaluate("navigator.clipboard === undefined")
    page.evaluate("document.addEventListener('copy', () => (window.copied = document.activeElement.value))")
    for button, text in (("Copy reproducer", culprit.code), ("Copy report", "## What it depends on")):
        page.get_by_role("button", name=button).click()
        page.wait_for_function("text => window.copied?.includes(text)", arg=text)

    folder = page.get_by_label("Folder to save into")
    expect(folder).to_have_value(f"{mine.name}-2")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text(f"{mine}-2")).to_be_visible()
    assert (tmp_path / f"{mine.name}-2" / "repro.py").read_text() == culprit.code
    folder.fill(mine.name)
    folder.press("Enter")
    expect(page.get_by_text("already holds repro.py. Choose another folder.")).to_be_visible()
    assert [(each.name, each.read_text()) for each in mine.iterdir()] == [("repro.py", "mine")]
    assert not pane.save(0, "a\0b")["saved"] and not pane.save(0, " ")["saved"]
    assert page.locator("img[src=x]").count() == 0 and "<img src=x" not in pane.static_html(whole=True)


@pytest.mark.full
def test_a_backend_is_picked_where_none_was_given(show):
    pane = SearchPane(Workspace(Subject(irrun.load(chain("Tanh")))))
    page = show(pane).page
    expect(page.get_by_label("Backend")).to_have_value("onnxruntime")
    page.get_by_role("button", name="Find culprit").click()
    expect(page.get_by_text("Nothing fails: onnxruntime agrees")).to_be_visible()
    page.get_by_label("Backend").select_option("iree")
    page.get_by_role("button", name="Search again").click()
    expect(page.get_by_text("Nothing fails: iree agrees")).to_be_visible()
    assert [each.stage for each in pane._background.search.history] == ["ok"]


def test_a_debugger_gives_its_attempts_as_values(hold):
    backend = irrun.backend("command", argv=["sh", "-c", TOOL, "{program}", str(hold), ""])
    debugger = irrun.debug(mlir("abs", "floor"), backend=backend)
    assert debugger.find_culprit().attempts == len(debugger.attempts) and debugger.dumps == []
    assert [each.ops for each in debugger.attempts if each.kept][:2] == [2, 1]
    debugger.close()
    assert debugger.attempts == []


@pytest.mark.slow
def test_it_says_first_that_the_reproducer_needs_real_values(show):
    text = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %w = stablehlo.constant dense<[1.25, 7.3125, 2.5]> : tensor<3xf32>
      %y = stablehlo.multiply %x, %w : tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    tool = 'if grep -q multiply "$0" && grep -qi "7.*3125\\|0000ea40" "$0"; then echo "error: no"; exit 1; fi'
    pane = SearchPane(
        Workspace(Subject(irrun.load(text), irrun.backend("command", argv=["sh", "-c", tool, "{program}"])))
    )
    try:
        assert found(pane).real_values == {"%w": 3} and pane.workspace.culprits[0].confirmed
        first = show(pane).page.locator(".irrun-culprit-head > :first-child")
        expect(first).to_be_visible()
        expect(first).to_contain_text("holds real values, since the failure went away with stand-ins for them: 3 of 3")
    finally:
        pane.workspace.close()
