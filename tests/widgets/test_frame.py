"""The frame around the panes, and the shared file, in Chromium."""

import pytest
from playwright.sync_api import expect

import irrun
from widgets.test_ir import TEXT, X

pytestmark = pytest.mark.slow
FAILING = TEXT.replace("16.0", "15.0")


def test_docks_are_dragged_enlarged_and_brought_forward(show):
    debugger = irrun.debug(FAILING, X)
    view = show(debugger, width=1000)
    page, side = view.page, view.page.locator('[data-dock="side"]')
    debugger.selected = "%0"
    page.locator(".irrun-head-finding").get_by_role("button").click()
    expect(page.locator(".irrun-stepper-title")).to_have_text("check.expect_eq_const")

    before, grip = side.bounding_box(), page.get_by_label("Width of the graph")
    grip.hover()
    page.mouse.down()
    page.mouse.move(before["x"] - 100, before["y"] + 50)
    page.mouse.up()
    assert side.bounding_box()["width"] == pytest.approx(before["width"] + 100, abs=3)

    page.locator('[data-dock="main"]').get_by_title("Enlarge").click()
    expect(side).to_be_hidden()
    debugger._workspace.show("tensor")
    expect(view.pane("tensor")).to_be_visible()
    expect(view.pane("graph")).to_be_visible()

    for theme in ("document.body.className = 'vscode-dark'", "document.documentElement.setAttribute('theme', 'dark')"):
        page.evaluate(f"() => {{ {theme} }}")
        expect(view.root).to_have_css("color-scheme", "dark")
        page.evaluate("() => { document.body.className = ''; document.documentElement.removeAttribute('theme') }")
        expect(view.root).to_have_css("color-scheme", "light")


def test_a_linked_pane_follows_and_shows_its_errors(show):
    debugger = irrun.debug(TEXT, X)
    view = show(debugger.pane("stepper"), width=600)
    debugger.selected = "%2"
    expect(view.page.locator(".irrun-stepper-title")).to_have_text("stablehlo.reduce")
    view.page.get_by_label("Run to").fill("nowhere")
    view.page.keyboard.press("Enter")
    expect(view.page.get_by_role("alert")).to_contain_text("nowhere")
    view.page.get_by_role("button", name="← Back").click()
    expect(view.page.get_by_role("alert")).to_be_hidden()
    view.settle()
    assert debugger.selected == "%zero"
    debugger.close()


def test_the_shared_file_needs_nothing_else(browser, tmp_path):
    path = irrun.debug(FAILING, X).save_html(tmp_path / "shared.html")
    page, requests, messages = browser.new_page(), [], []
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(path.as_uri())
    expect(page.locator(".irrun-summary")).to_contain_text("check.expect_eq_const at <text>:4 fails.")
    expect(page.locator('[data-pane="graph"] .mark-check-failed')).to_be_visible()
    expect(page.locator('[data-pane="comparison"] tr:has(td)')).to_have_count(5)
    assert (requests, messages) == ([path.as_uri()], [])
    page.close()
