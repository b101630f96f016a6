"""The stepper pane, from Python and in a browser."""

import threading

import numpy as np
import pytest

import irrun
from engine.test_breakpoints import BRANCHING, NANS
from engine.test_stepping_ir import CALLS, X, loop
from irrun._frontend import Inspected, Subject
from irrun_widgets._panes.stepper import StepperPane
from irrun_widgets._stepping import Stepping
from irrun_widgets._workspace import Workspace
from widgets.harness import HOSTILE

PICK = """
<ir_version: 9, opset_import: ["" : 20]>
pick (float[2] x, int64[1] i) => (float[1] y) {
  negated = Neg(x)
  y = Gather(negated, i)
}
"""


def pane_of(source, args=None):
    pane = StepperPane(Workspace(Subject(irrun.load(source, args))))
    pane.workspace.wait()
    return pane


def stepper_of(pane):
    return pane.workspace.service(Stepping).stepper


def op_of(pane):
    pane.workspace.wait()
    return pane.state["op"]


def test_the_selection_and_the_stepper_follow_each_other():
    pane = pane_of(loop(2, 3))
    pane.run_to("more")
    assert [(level["name"], level["iteration"]) for level in op_of(pane)["stack"]] == [("loop", 1), ("w", None)]
    stepper_of(pane).go_to_iteration(3)
    assert pane.state["values"]["outputs"][0]["first"] == "3, 3"
    pane.workspace.select("j")
    assert (op_of(pane)["stack"][0]["iteration"], stepper_of(pane).outputs[0]) == (3, 3)
    pane.run_to("hlo.compare")
    assert pane.workspace.selected == "go" and pane.state["op"]["stack"][0]["iteration"] == 4


def test_breakpoints_are_shared_with_the_workspace_and_with_cells():
    pane = pane_of(CALLS, X)
    workspace, stepper = pane.workspace, stepper_of(pane)
    workspace.toggle_breakpoint("%2")
    stepper.add_breakpoint("%1")
    pane.add_breakpoint("nan")
    assert workspace.breakpoints == {"%1", "%2"} and not workspace.touched
    pane.change_breakpoint(1, "at %1", False)
    pane.change_breakpoint(0, "a list of long ago", None)
    assert [point["enabled"] for point in pane.state["breakpoints"]] == [True, False, True]
    pane.move("resume")
    assert (workspace.selected, pane.state["op"]["hit"], workspace.breakpoints) == ("%2", "Breakpoint at %2.", {"%2"})
    pane.toggle_breakpoint()
    assert list(map(str, stepper.breakpoints)) == ["at %1", "on a new NaN or infinity"]


def test_a_mismatch_needs_a_comparison_and_starts_no_compiler():
    pane = pane_of(CALLS, X)
    pane.add_breakpoint("mismatch")
    with pytest.raises(irrun.IrrunError, match="with a backend"):
        pane.move("resume")
    assert pane.workspace.selected == "%0"


def test_editing_an_item_of_a_tuple():
    pane = pane_of(loop(2, 3))
    pane.run_to("start")
    pane.workspace.wait()
    for index, expression, message in [
        ("1:2:3:4", "0", "not an index"),
        ("", "nope", "NameError"),
        ("7", "0", "bounds"),
    ]:
        with pytest.raises(irrun.IrrunError, match=message):
            pane.edit("start", "outputs", [0, 1], index, expression)
    assert not pane.workspace.stop.edited
    pane.edit("start", "outputs", [0, 1], "1:", "old + 10")
    pane.move("resume")
    assert pane.workspace.stop.edited and pane.workspace.stop.outputs[0].tolist() == [3, 13]


def test_an_op_that_fails_runs_once_its_input_is_edited():
    pane = pane_of(PICK, (X, np.array([5])))
    pane.move("next")
    assert op_of(pane)["note"] == "The engine stops here."
    pane.edit("y", "inputs", [1], "", "4")
    assert op_of(pane)["note"] == "The engine stops here." and pane.workspace.stop.inputs[1].tolist() == [4]
    pane.edit("y", "inputs", [1], "", "old - 3")
    assert op_of(pane)["name"] == "y" and pane.workspace.stop.outputs[0].tolist() == [-2]


def test_a_failure_in_a_loop_is_shown_in_its_iteration():
    pane = pane_of(BRANCHING.replace("on = Identity(go)", "picked = Gather(v, i) on = Identity(go)"), X)
    pane.move("next")
    assert (op_of(pane)["name"], op_of(pane)["stack"][0]["iteration"]) == ("picked", 3)
    assert op_of(pane)["note"] == "The engine stops here."
    pane.iterate(1)
    assert op_of(pane)["stack"][0]["iteration"] == 1 and not op_of(pane)["reason"]


def test_the_statistics_of_a_large_tensor_come_later():
    pane = pane_of(loop(1 << 19, 1))
    pane.run_to("y")
    assert op_of(pane) and pane.state["values"]["outputs"][0]["range"] == "min 1  max 1  mean 1"


def held(pane):
    """Start a run that stays in a condition until it is released."""
    entered, release = threading.Event(), threading.Event()
    stepper_of(pane).add_breakpoint("more", condition=lambda step: entered.set() or not release.wait(60))
    pane.workspace.submit("engine", lambda: pane.move("resume"))
    assert entered.wait(60)
    return release


def test_a_run_can_be_stopped_and_a_click_meanwhile_wins():
    pane = pane_of(loop(2, 50))
    release = held(pane)
    assert pane.state["running"]
    pane.interrupt()
    release.set()
    assert (op_of(pane)["name"], stepper_of(pane).iteration, pane.state["running"]) == ("more", 1, False)

    release = held(pane)
    pane.workspace.select("start")
    release.set()
    assert (op_of(pane)["name"], pane.workspace.error) == ("start", "")


def test_closing_ends_a_run_quietly():
    pane = pane_of(loop(2, 50))
    release = held(pane)
    pane.workspace.close()
    release.set()
    assert pane.workspace.wait(seconds=60) and pane.workspace.stop is None


@pytest.mark.slow
def test_keys_breakpoints_and_edits_in_a_browser(show):
    from playwright.sync_api import expect

    debugger = irrun.debug(NANS, np.array([-1, 2], np.float32))
    view = show(debugger)
    view.settle()
    page, pane = view.page, view.pane("stepper")
    pane.get_by_label("Kind of breakpoint").select_option("nan")
    pane.get_by_label("Add breakpoint").click()
    view.settle()
    page.keyboard.press("c")
    expect(pane.get_by_role("status")).to_have_text("● @log/%0 makes NaN in 1 element.")
    pane.get_by_label("Edit @log/%a").click()
    pane.get_by_label("Index").fill("old < 0")
    pane.get_by_label("New value").fill("-old")
    page.keyboard.press("Enter")
    expect(pane).to_contain_text("Edited in this run")
    view.settle()
    for key in "on":  # The form has gone, and the keys are still ours.
        page.keyboard.press(key)
    expect(pane.locator(".irrun-stepper-title")).to_have_text("stablehlo.add")
    assert np.isfinite(debugger.stepper.outputs[0]).all()
    pane.get_by_role("button", name="%big", exact=True).click()
    view.settle()
    assert debugger._workspace.inspected == Inspected("inputs", 1)


@pytest.mark.slow
def test_hostile_names_and_stopping_in_a_browser(show):
    import onnx
    from playwright.sync_api import expect

    model = onnx.parser.parse_model(PICK)
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.node[1].input[0] = HOSTILE
    pane = pane_of(model, (X, np.array([0])))
    view = show(pane, width=420)
    view.page.get_by_label("Add breakpoint").click()
    expect(view.page.get_by_role("checkbox", name=f"at {HOSTILE}")).to_be_checked()
    assert view.page.locator("img").count() == 0

    pane = pane_of(loop(2, 50))
    view, release = show(pane), held(pane)
    view.page.get_by_role("button", name="Stop run").click()
    view.page.wait_for_function("window.unanswered === 0")
    release.set()
    expect(view.page.get_by_label("Iteration", exact=True)).to_have_value("1")
