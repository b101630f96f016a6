"""The graph pane, from Python and in Chromium."""

import psutil
import pytest
from playwright.sync_api import expect

import irrun
from draw.programs import TYPE, layered
from draw.reading import texts
from irrun._frontend import Evidence, Subject
from irrun._graph.model import Function, Node, Origin, Value
from irrun._graph.program import Program
from irrun._views.drawing.scene import TIMES
from irrun_widgets._panes.graph import GraphPane
from irrun_widgets._workspace import Workspace
from widgets.harness import HOSTILE, opened

SMALL = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = stablehlo.abs %x : tensor<4xf32>
  %b = stablehlo.tanh %a : tensor<4xf32>
  return %b : tensor<4xf32>
}"""


def test_it_follows_the_workspace_and_closing_ends_graphviz():
    workspace = Workspace(Subject(layered()))
    pane = GraphPane(workspace)
    workspace.publish("verdicts", evidence=Evidence(verdicts={"l7_2": "at fault"}))
    workspace.suggest("l7_2")
    workspace.toggle_breakpoint("end")
    workspace.wait()
    assert texts(pane.state["svg"], "op", "mark-at-fault") == [["toy.op2", "l7_2", "✗ at fault"]]
    assert pane.state["breakpoints"] == [workspace.positions["end"]]
    svg = pane.state["svg"]
    workspace.select("l7_3")
    workspace.wait()
    assert pane.state["svg"] is svg and pane.state["position"] == workspace.positions["l7_3"]
    assert "l7_2" in pane.static_html(whole=True) and workspace.error == ""
    process = pane.explorer._graphviz.start().pid
    workspace.close()
    pane.close()
    assert not psutil.pid_exists(process)


def test_colour_by_the_times_of_a_real_run():
    workspace = opened(irrun.load(SMALL))
    pane = GraphPane(workspace)
    workspace.submit("graph", lambda: pane.colour("time"))
    workspace.wait()
    assert len(texts(pane.state["svg"], "badge")) == 2 and len(pane.state["legend"]) == 5
    with pytest.raises(irrun.IrrunError, match="not by 'size'"):
        pane.colour("size")
    workspace.close()
    pane.close()


def box(view, name):
    return view.page.locator(f'.node[data-op="{view.host._pane.workspace.positions[name]}"]')


def in_sight(view, element):
    frame, inner = view.page.locator(".irrun-canvas").bounding_box(), element.bounding_box()
    return frame["y"] <= inner["y"] and inner["y"] + inner["height"] <= frame["y"] + frame["height"]


@pytest.mark.slow
def test_click_search_fold_and_look_around(show):
    workspace = Workspace(Subject(layered()))
    view = show(GraphPane(workspace), width=700, height=500)
    page = view.page
    box(view, "l0_1").click()
    expect(box(view, "l0_1")).to_contain_class("irrun-current")
    assert workspace.selected == "l0_1"

    page.get_by_role("searchbox").fill("model.py:78")
    expect(page.get_by_role("status")).to_have_text("12 found")
    for key, tally in [("Enter", "1 of 12"), ("Shift+Enter", "12 of 12"), ("Shift+Enter", "11 of 12")]:
        page.get_by_role("searchbox").press(key)
        expect(page.get_by_role("status")).to_have_text(tally)
    view.settle()
    assert workspace.selected == "l10_7" and in_sight(view, box(view, "l10_7"))

    before = box(view, "l10_7").bounding_box()
    workspace.publish("verdicts", evidence=Evidence(verdicts={node.name: "inherited" for node in workspace.nodes}))
    view.settle()
    assert box(view, "l10_7").bounding_box()["y"] == pytest.approx(before["y"], abs=2)

    page.get_by_role("navigation").get_by_role("button", name="net.layer.10").click()
    expect(page.locator(".fold.irrun-around")).to_contain_text("net.layer.10")
    page.locator(".fold", has_text=f"{TIMES}10").click()
    expect(box(view, "l0_0").or_(box(view, "l9_0"))).to_have_count(1)
    assert workspace.selected == "l10_7"

    page.get_by_role("button", name="Neighbours").click()
    expect(page.locator(".cluster")).to_have_count(0)
    page.locator(".stub", has_text="l11_2").click()
    expect(box(view, "l11_2")).to_contain_class("irrun-current")
    workspace.toggle_breakpoint("l11_2")
    expect(box(view, "l11_2").locator(".irrun-dot")).to_be_visible()


@pytest.mark.slow
def test_pan_zoom_and_fit_leave_the_wheel_to_the_page_until_a_click(show):
    view = show(GraphPane(Workspace(Subject(layered()))), width=700, height=400)
    view.settle()
    page, start = view.page, box(view, "start")
    page.evaluate("document.body.style.height = '3000px'")
    page.mouse.move(60, 250)
    page.mouse.wheel(0, 30)
    page.wait_for_function("scrollY === 30")

    before = start.bounding_box()
    page.mouse.down()
    page.mouse.move(80, 200, steps=2)
    page.mouse.up()
    after = start.bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((20, -50), abs=2)

    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function(f"document.querySelector('.node.op').getBoundingClientRect().width > {after['width'] * 1.2}")
    assert page.evaluate("scrollY") == 30 and not in_sight(view, box(view, "end"))
    page.get_by_role("button", name="Fit").click()
    assert in_sight(view, start) and in_sight(view, box(view, "end"))


@pytest.mark.slow
def test_a_hostile_name_stays_text(show):
    values = [Value(f"{HOSTILE}{index}", TYPE) for index in range(4)]
    origins = [Origin(HOSTILE), Origin(HOSTILE), Origin()]
    nodes = [
        Node(HOSTILE, new.name, (old,), (new,), origin=at)
        for old, new, at in zip(values, values[1:], origins, strict=False)
    ]
    view = show(
        GraphPane(Workspace(Subject(Program(Function("main", (values[0],), tuple(nodes), (values[3],)), {}, None))))
    )
    expect(view.page.locator(".op .title")).to_have_text([HOSTILE] * 3)
    expect(view.page.get_by_role("navigation")).to_have_text(HOSTILE)
    view.page.get_by_role("searchbox").fill(HOSTILE)
    expect(view.page.get_by_role("status")).to_have_text("1 of 3")
    assert view.page.locator("img").count() == 0
