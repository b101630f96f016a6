"""What JupyterLab hears of the keys that are pressed in a debugger, from every kind of control in every pane."""

import re
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from irrun_widgets._panes import DOCKS, WIDE
from widgets.harness import BROWSER
from widgets.lab import running_lab

pytestmark = pytest.mark.skipif(BROWSER is None, reason="no Chromium or Chrome on PATH")

SETUP = """
%load_ext irrun
import pathlib, irrun

def mlir(*ops, t="tensor<2x3x4xf32>"):
    body = "".join(f"%{at + 1} = stablehlo.{op} %{at} : {t}\\n" for at, op in enumerate(ops))
    return f"func.func @main(%0: {t}) -> {t} {{\\n{body}return %{len(ops)} : {t}\\n}}\\n"

tool = irrun.backend("command", argv=["sh", "-c", '! grep -q stablehlo.sine "$0"', "{program}"])
pathlib.Path("suite").mkdir(exist_ok=True)
pathlib.Path("suite/a.mlir").write_text(model := mlir("tanh", "sine", "negate"))
steps = {"cse": model, "inline": mlir("tanh", "cosine", "negate"), "canonicalize": mlir("tanh")}
log = "".join(f"// -----// IR Dump After {name} ({name}) //----- //\\n{text}" for name, text in steps.items())
"""
CLIP = str(Path(__file__).parents[2] / "docs" / "examples" / "clip.onnxtxt")
VIEWS = {
    "debugger": "%irrun model --backend tool --wait",
    "diff": '%irrun irrun.diff(model, steps["inline"])',
    "passes": "%irrun log",
    "triage": '%irrun irrun.triage("suite", backend=tool, workers=1, journal="journal", progress=False)',
    "workaround": f"%irrun irrun.work_around({CLIP!r}, settings=False, progress=False)",
    "precision": "%irrun irrun.rank_precision(model)",
}
OTHERS = [*WIDE, "precision"]  # The debugger of a program has none of these.
# Each is a command of the notebook. A control may use some itself, as for typing.
CELL_KEYS = [
    *("x", "r", "a", "b", "m", "y", "z", "v", "j", "k", "d", "d", "0", "0", "i", "i", "Shift+M", "Shift+A"),
    *("ArrowDown", "x", "ArrowUp", "ArrowLeft", "ArrowRight", "Shift+ArrowDown"),
    *("Control+a", "Control+z", "Control+Backspace", "Control+Shift+M", "Control+Shift+ArrowUp"),
]
SAVE = "docmanager:save"
CONTROLS = "button, input, select, summary, [tabindex]"

# Jupyter still matches keys to commands, but they are listed in place of being carried out.
LISTEN = """() => {
  const { commands } = window.jupyterapp;
  const bound = new Set(commands.keyBindings.map((each) => each.command));
  const execute = commands.execute.bind(commands);
  window.heard = [];
  commands.execute = async (name, args) => (bound.has(name) ? void window.heard.push(name) : execute(name, args));
}"""
NEXT_KIND = """([controls, seen]) => {
  const kindOf = (each) =>
    [each.closest("[data-pane]")?.dataset.pane, each.tagName, each.type, each.className].join(" ");
  const found = [...document.querySelectorAll(`.irrun :is(${controls})`)]
    .find((each) => each.checkVisibility() && !each.disabled && !seen.includes(kindOf(each)));
  found?.focus();
  return found && kindOf(found);
}"""
HAS_FOCUS = "() => Boolean(document.activeElement.closest('.irrun'))"


@pytest.fixture(scope="module", params=["jupyterlab", "notebook"])
def lab(request, tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("keys"), request.param) as lab:
        yield lab


@pytest.fixture
def opened(lab):
    pages = []

    def opened(line):
        lab.write(name := f"{len(list(lab.folder.glob('*.ipynb')))}.ipynb", SETUP, line, "last = 1")
        pages.append(page := lab.open(name, height=1800))
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        page.locator(".irrun-canvas svg:visible, .irrun-triage-group").first.wait_for()
        return page, lab.folder / name

    yield opened
    for page in pages:
        page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        page.close()


def heard(page, *keys, awaited=()):
    """The commands for these keys. Saving is pressed last, but Jupyter defers commands, so their order is not kept."""
    for key in (*keys, "Control+s"):
        page.keyboard.press(key)
    page.wait_for_function("names => names.every((name) => window.heard.includes(name))", arg=[SAVE, *awaited])
    page.evaluate("new Promise((done) => setTimeout(done, 30))")  # After any that is still deferred.
    return [name for name in page.evaluate("window.heard.splice(0)") if name != SAVE]


def try_each_kind(page, seen, controls=CONTROLS):
    while kind := page.evaluate(NEXT_KIND, [controls, seen]):
        seen.append(kind)
        assert heard(page, "Shift+Enter", awaited=["runmenu:run"]) == ["runmenu:run"], kind
        if "INPUT text" in kind or "INPUT search" in kind:
            page.keyboard.type("qx")
            assert "qx" in page.evaluate("document.activeElement.value"), kind
        assert heard(page, *CELL_KEYS) == [], kind
        assert page.evaluate(HAS_FOCUS), kind


def go_to_the_first_op(root):
    root.locator(".irrun-head-work").last.wait_for(state="hidden")
    root.get_by_role("tab", name="Op", exact=True).click()
    root.locator('[data-pane=graph] .node[data-op="0"]').click()
    expect(root.locator(".irrun-stepper-title")).to_have_text("stablehlo.tanh", timeout=120_000)


def try_each_tab(page, seen, wanted):
    """A pane's controls come when the kernel has answered, so go round until each word of `wanted` has been met."""
    deadline = time.monotonic() + 120
    while True:
        for tab in page.locator(".irrun").get_by_role("tab").all():
            if tab.is_visible():
                tab.click()
                page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
                try_each_kind(page, seen)
        try_each_kind(page, seen)
        if not (missing := [word for word in wanted if not any(re.search(word, kind) for kind in seen)]):
            return
        assert time.monotonic() < deadline, missing


@pytest.mark.slow
def test_no_control_of_a_debugger_lets_a_key_at_the_cells(opened):
    page, _ = opened(VIEWS["debugger"])
    page.evaluate(LISTEN)
    root, seen = page.locator(".irrun"), []
    root.locator(".irrun-culprit-message").wait_for()
    go_to_the_first_op(root)  # Where none of the keys moves the stepper, which would redraw the controls.
    root.get_by_label("Breakpoint", exact=True).press_sequentially("%3")
    page.keyboard.press("Enter")
    root.locator(".irrun-stepper-point").first.wait_for()
    root.get_by_role("button", name="Edit").first.click()
    try_each_kind(page, seen, ".irrun-stepper-edit input")
    try_each_kind(page, seen)
    root.get_by_role("tab", name="Tensor", exact=True).click()
    root.locator("[data-pane=tensor] [type=range]").wait_for()
    try_each_kind(page, seen, "[data-pane=tensor] input")
    controls = "select-one checkbox range number search SUMMARY stepper-expression grip heat canvas"
    try_each_tab(page, seen, [*(f"^{pane} " for pane in set(DOCKS) - set(OTHERS)), *controls.split()])


@pytest.mark.slow
@pytest.mark.parametrize("pane", OTHERS)
def test_nor_does_one_of_the_other_panes(opened, pane):
    page, _ = opened(VIEWS[pane])
    page.evaluate(LISTEN)
    try_each_kind(page, seen := [])
    try_each_tab(page, seen, [f"^{pane} BUTTON"])


@pytest.mark.slow
def test_the_focus_stays_when_its_control_goes(opened):
    page, _ = opened(VIEWS["triage"])
    page.evaluate(LISTEN)
    root = page.locator(".irrun")
    title = root.locator(".irrun-stepper-title")

    root.get_by_role("button", name="a.mlir").press("Enter")  # It is disabled, then hidden.
    root.get_by_role("tab", name="Op", exact=True).wait_for()
    assert page.evaluate(HAS_FOCUS) and heard(page, *CELL_KEYS) == []

    go_to_the_first_op(root)
    root.get_by_role("button", name="Edit").first.focus()  # Each step redraws it.
    for op in ("sine", "negate"):
        page.keyboard.press("n")
        expect(title).to_have_text(f"stablehlo.{op}", timeout=120_000)

    root.get_by_role("button", name="←").first.press("Enter")  # The whole debugger goes.
    root.locator("button.irrun-triage-group").wait_for()
    assert page.evaluate(HAS_FOCUS) and heard(page, *CELL_KEYS) == []


@pytest.mark.slow
def test_a_click_anywhere_takes_the_keys_and_one_outside_gives_them_back(opened):
    page, _ = opened(VIEWS["debugger"])
    page.evaluate(LISTEN)
    page.get_by_role("tab", name="Op", exact=True).click()
    for part in (".irrun-grip", ".irrun-table-row[data-row]", ".irrun-head-sign", ".node", "[aria-disabled=true]"):
        page.locator(".jp-InputPrompt").nth(1).click()
        assert heard(page, "x", awaited=["notebook:cut-cell"]) == ["notebook:cut-cell"]
        page.locator(f".irrun {part}:visible").first.click(force=True)
        assert heard(page, *CELL_KEYS) == [], part
    page.locator(".irrun-head-sign").click()
    palette = ["apputils:activate-command-palette"]
    assert heard(page, "Control+Shift+C", awaited=palette) == palette
    page.get_by_label("Find", exact=True).press_sequentially("stablehlo")
    assert heard(page, "Shift+Enter") == []  # It goes to the previous match.


@pytest.mark.slow
def test_the_cells_are_saved_as_they_were_and_the_cell_runs_again(opened):
    page, path = opened(VIEWS["debugger"])
    page.locator(".irrun select:visible").first.focus()
    for key in CELL_KEYS:
        page.keyboard.press(key)
    page.evaluate("""() => window.jupyterapp.shell.currentWidget.context.saveState.connect((_, state) => {
      window.saved ||= state === "completed";
    })""")
    page.keyboard.press("Control+s")
    page.wait_for_function("window.saved")
    cells = nbformat.read(path, 4).cells
    assert [(cell.cell_type, cell.source) for cell in cells] == [
        ("code", each) for each in (SETUP, VIEWS["debugger"], "last = 1")
    ]
    page.keyboard.press("Shift+Enter")
    expect(page.locator(".jp-InputPrompt").nth(1)).to_have_text("[4]:", timeout=120_000)
