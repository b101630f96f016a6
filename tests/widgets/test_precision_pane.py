"""A ranking by precision in the debugger: its colours, its table, a layer's range, and the ops to keep."""

import base64
import itertools
import re
import threading
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

import irrun
from irrun._frontend import checkpoint
from irrun._views.ranges import draw_range
from widgets.driving import call, click_node, ipython, state
from widgets.harness import HOSTILE

# Values are quantized for -1.28 to 1.27, which the exponential exceeds.
FLOAT = """<ir_version: 10, opset_import: ["" : 21]>
net (float[50, 2] x) => (float[50, 2] y) {
  [fine] h = Sin(x)
  [clips] g = Exp(h)
  [last] y = Neg(g)
}"""
QUANTIZED = """<ir_version: 10, opset_import: ["" : 21]>
net (float[50, 2] x) => (float[50, 2] y) <float scale = {0.01}, int8 zero = {0}> {
  xq = QuantizeLinear(x, scale, zero)
  rounded = DequantizeLinear(xq, scale, zero)
  [fine] raw = Sin(rounded)
  hq = QuantizeLinear(raw, scale, zero)
  h = DequantizeLinear(hq, scale, zero)
  [clips] wide = Exp(h)
  gq = QuantizeLinear(wide, scale, zero)
  g = DequantizeLinear(gq, scale, zero)
  [last] y = Neg(g)
}"""
X = np.linspace(-1, 1, 100, dtype=np.float32).reshape(50, 2)
CLIPPED = f"{np.mean(np.exp(np.sin(X)) > 1.275):.0%}"
OVERFLOWS = """<ir_version: 10, opset_import: ["" : 21]>
net (float[2] x) => (float[2] y) {
  [neg] n = Neg(x)
  [exp] e = Exp(x)
  [log] y = Log(e)
}"""


@pytest.fixture(scope="module")
def ranking():
    models = [onnx.parser.parse_model(text) for text in (FLOAT, QUANTIZED)]
    for model in models:
        next(node for node in model.graph.node if node.name == "fine").name = HOSTILE
    return irrun.rank_precision(models[0], (X,), quantized=models[1])


@pytest.fixture
def debugger(ranking):
    yield (debugger := irrun.debug(ranking))
    debugger.close()


def shades(svg):
    """The class that colours each op's box, by the op's position."""
    return {int(op): shade for shade, op in re.findall(r'class="node op[^"]*(heat-\w+)" data-op="(\d+)"', svg)}


def test_it_opens_on_the_worst_layer_with_its_range_and_what_is_clipped(debugger, ranking):
    assert debugger.selected == "clips"
    assert debugger.finding == ranking.summary.replace("clips (onnx.Exp)", "onnx.Exp (clips)")
    layer = state(debugger, "precision")["layer"]
    assert layer["rank"].startswith("1 of") and f"{CLIPPED} is clipped" in layer["range"]["caption"]
    assert "quantized from -1.28 to 1.27" in layer["range"]["svg"] and 'class="clipped"' in layer["range"]["svg"]
    graph = state(debugger, "graph")
    assert graph["colour"] == "ranking" and shades(graph["svg"])[1] == "heat-4" != shades(graph["svg"])[0]

    click_node(debugger, HOSTILE)
    layer = state(debugger, "precision")["layer"]
    assert "Nothing is clipped" in layer["range"]["caption"] and 'class="clipped"' not in layer["range"]["svg"]


def test_the_table_is_the_rankings_and_is_linked_to_the_selection(debugger, ranking):
    table, names = debugger._frame.panes["comparison"], list(ranking.table["name"])
    rows = table.rows(0, 10)
    assert [row["cells"][0] for row in rows] == names and not table.state["backends"]
    assert rows[0]["cells"][2] == f"{ranking.table['snr'][0]:.1f} dB"
    call(debugger, "comparison", "select", row=1)
    assert debugger.selected == names[1] and table.state["row"] == 1
    call(debugger, "comparison", "arrange", sort="snr", descending=True)
    debugger._workspace.wait("table")
    assert table.rows(0, 1)[0]["row"] == ranking.table["snr"].idxmax()


def test_the_names_to_keep_are_the_rankings_and_go_into_the_shared_page(debugger, ranking, tmp_path):
    call(debugger, "precision", "keep", snr=30)
    debugger._workspace.wait("keep")
    assert state(debugger, "precision")["kept"]["names"] == ranking.keep(snr=30) == ["clips"]
    page = debugger.save_html(tmp_path / "page.html").read_text()
    assert "leave 1 op in float" in page and "heat-4" in page and "<img src=x" not in page
    assert b"irrun-range" in base64.b64decode(re.search(r'alt="The quantized range"[^>]*base64,([^"]+)', page)[1])


def test_a_later_target_ends_the_earlier_and_an_error_is_said(debugger, ranking, monkeypatch):
    started = threading.Event()

    def keep(snr):
        while snr == 1:
            started.set()
            checkpoint()
        raise irrun.IrrunError(f"{snr} dB is out of reach.")

    monkeypatch.setattr(ranking, "keep", keep)
    call(debugger, "precision", "keep", snr=1)
    assert started.wait(60) and state(debugger, "precision")["busy"]
    call(debugger, "precision", "keep", snr=2)
    debugger._workspace.wait("keep")
    shown = state(debugger, "precision")
    assert not shown["busy"] and shown["kept"]["failed"] and shown["kept"]["text"] == "2 dB is out of reach."


def test_a_float16_ranking_opens_by_the_magic_on_the_op_that_breaks(tmp_path):
    with ipython(tmp_path) as shell:
        shell.user_ns["ranking"] = irrun.rank_precision(OVERFLOWS, ([1.0, 20.0],))
        shell.run_cell("%load_ext irrun\n%irrun ranking -o debugger").raise_error()
        debugger = shell.user_ns["debugger"]
    assert debugger.selected == "exp" and state(debugger, "workspace")["finding"]["tone"] == "fault"
    layer = state(debugger, "precision")["layer"]
    facts = {fact["label"]: fact["text"] for fact in layer["facts"]}
    assert (facts["Own SNR"], facts["Overflows"], layer["range"]) == ("-∞ dB", "1", None) and "NaN" not in facts
    assert [shades(state(debugger, "graph")["svg"])[at] for at in (0, 1)] == ["heat-0", "heat-4"]
    debugger.close()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=1), st.floats(-2e6, 2e6), st.floats(0, 1e6))
def test_every_value_has_a_bar_in_sight_that_is_orange_only_outside_the_range(values, low, width):
    counts, edges = np.histogram(np.float64(values), np.linspace(min(values), max(values), 17))
    drawn = edges.tolist(), (counts / len(values)).tolist(), low, low + width
    assert 'class="clipped"' not in draw_range(*drawn, clips=False)
    svg = ElementTree.fromstring(draw_range(*drawn, clips=True))
    spans = {"held": [], "kept": [], "clipped": []}
    for each in svg.iterfind("{*}rect"):
        if each.get("class") in spans:
            assert float(each.get("height")) >= 3
            spans[each.get("class")].append((x := float(each.get("x")), x + float(each.get("width"))))
    ((left, right),) = spans["held"]
    assert len(spans["kept"]) + len(spans["clipped"]) >= np.count_nonzero(counts)
    assert all(0 <= x <= float(svg.get("width")) for x in itertools.chain(*itertools.chain(*spans.values())))
    assert all(left - 1.2 <= start and stop <= right + 1.2 for start, stop in spans["kept"])
    assert all(stop <= left + 1.2 or start >= right - 1.2 for start, stop in spans["clipped"])


@pytest.mark.slow
def test_clicks_go_from_the_table_to_a_range_and_from_a_target_to_an_op(ranking, show):
    view = show(irrun.debug(ranking), dark=True)
    pane = view.pane("precision")
    expect(pane).to_contain_text(f"{CLIPPED} is clipped")
    expect(pane.locator("rect.clipped").first).to_have_css("fill", "rgb(255, 160, 82)")
    expect(view.pane("graph").locator(".irrun-graph-legend")).to_contain_text("dB")
    view.pane("comparison").get_by_role("cell", name=HOSTILE).click()
    expect(pane.locator(".irrun-precision-title")).to_contain_text(HOSTILE)
    expect(pane.locator("rect.clipped")).to_have_count(0)

    pane.get_by_label("Target in dB").fill("25")
    pane.get_by_role("button", name="Find ops to keep").click()
    expect(pane).to_contain_text("For 25 dB, leave 1 op in float")
    pane.get_by_role("button", name="clips").click()
    expect(view.pane("comparison").locator('[aria-selected="true"]')).to_contain_text("clips")
    assert view.page.locator("img[src=x]").count() == 0
