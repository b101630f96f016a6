"""The table and the plot of errors, from Python and in a browser."""

import json
import math

import numpy as np
import onnx
import pytest

import irrun
from irrun._frontend import Sheet
from irrun._judge.rows import Row
from irrun._verbs.compare.findings import Findings, Sides
from irrun._verbs.compare.tables import table_of
from irrun_widgets._panes.comparison import ComparisonPane
from widgets.harness import HOSTILE, opened
from widgets.test_tensor_pane import CALLS, SPLIT, X


def on_show(pane):
    """The rows on show, filtered and sorted as they are."""
    pane.workspace.wait("judge")
    return pane._sheet().table.iloc[pane._sheet().order]


def rows_of(count, fault):
    """Errors that grow along the program, but for the zeros, the unobserved and the fault."""
    rows = [
        {
            "name": HOSTILE if row == fault else f"n{row}",
            "op": "onnx.Neg" if row % 2 else "onnx.Abs",
            "shape": (1,),
            "dtype": "float32",
            "verdict": "agrees" if row < fault else "inherited",
            "error": 1e-9 * row * (row % 3 > 0),
            "accumulated": 1e-8 * row,
            "note": "",
        }
        for row in range(count)
    ]
    rows[1].update(verdict="not observed", error=np.nan, accumulated=np.nan, shape=None, dtype="")
    rows[fault].update(verdict="at fault", error=np.inf, note=HOSTILE, worst=(0,))
    return rows


def pane_of(count, fault):
    rows = rows_of(count, fault)
    nodes = [onnx.helper.make_node(row["op"][5:], [f"v{i}"], [f"v{i + 1}"], row["name"]) for i, row in enumerate(rows)]
    ends = [[onnx.helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [1])] for i in (0, count)]
    program = irrun.load(onnx.helper.make_model(onnx.helper.make_graph(nodes, "chain", *ends)))
    judged = [Row(node, row["verdict"], row["note"], row) for node, row in zip(program.nodes, rows, strict=True)]
    findings = Findings(program, Sides("ours", "theirs"), judged, [node.name for node in program.nodes])
    return ComparisonPane(opened(program, result=irrun.Comparison([findings])))


def test_filters_and_sorting_agree_with_pandas():
    table = table_of(rows_of(200, 150))
    sheet = Sheet(table)
    for column in ("error", "accumulated", "op"):
        for descending in (False, True):
            sheet.arrange("NEG f32 n1", ["agrees", "inherited"], column, descending)
            kept = table.query("op == 'onnx.Neg' and name.str.startswith('n1') and dtype != ''")
            expected = kept.sort_values(column, ascending=not descending, kind="stable")
            assert len(expected) > 50 and sheet.order.tolist() == expected.index.tolist()


def test_verdicts_sort_by_severity_names_by_number_and_blanks_last():
    sheet = Sheet(table_of(rows_of(12, 11)))
    sheet.arrange("", [], "verdict", False)
    assert sheet.order[:2].tolist() == [11, 1]
    sheet.arrange("", [], "name", False)
    assert sheet.order.tolist() == [11, *range(11)]
    for column in sheet.columns:
        for descending in (False, True):
            sheet.arrange("", [], column, descending)
            blank = [not each["cells"][0] for each in sheet.window(0, 12, [column])]
            assert blank == sorted(blank)
    with pytest.raises(irrun.IrrunError, match="no column 'size'"):
        sheet.arrange("", [], "size", False)


def test_the_plot_of_a_long_program_keeps_the_worst():
    rows = rows_of(50_000, 41_234)
    rows[777]["error"] = 1e3
    rows[30_001].update(verdict="wrong shape", error=np.nan)
    for row in rows[:250]:
        row["error"] = 0
    plot = json.loads(json.dumps(Sheet(table_of(rows)).plot(), allow_nan=False))
    errors = dict(plot["series"]["error"])
    assert len(errors) <= 400 and (errors[0], errors[777], errors[41_234]) == ("zero", 3, "infinite")
    assert plot["series"]["faults"] == [[30_001, "infinite"], [41_234, "infinite"]]
    assert plot["series"]["accumulated"][-1] == [49_999, pytest.approx(math.log10(49_999e-8), abs=1e-3)]


def test_the_table_and_the_selection_follow_each_other():
    pane = pane_of(100, 70)
    assert pane.locate() == {"count": 100, "place": 70}
    assert "&lt;img" in (html := pane.static_html()) and "<img" not in html and "Rows 66 to 95 of 100" in html
    pane.arrange(text="abs", sort="accumulated", descending=True)
    assert on_show(pane)["name"].tolist()[:2] == ["n98", "n96"] and pane.locate() == {"count": 50, "place": 14}
    pane.move(1)
    assert pane.workspace.selected == "n68"
    pane.workspace.select("n3")
    assert pane.state["row"] == 3 and pane.locate()["place"] is None
    assert pane.static_html(whole=True).count("<tr>") == 101


def test_ir_shows_the_engines_run_and_an_inner_op_has_its_holders_row():
    pane = ComparisonPane(opened(irrun.load(CALLS, (np.float32([1, 2]),))))
    assert on_show(pane)["values"].tolist() == ["2, 4", "4, 8", "-4, -8", "12, 56"]
    assert pane.overview()["plot"] is None and pane.state["backends"][0] == "xla"
    pane.workspace.select("@pair/%1")
    assert pane.state["row"] == 2


@pytest.mark.slow
def test_comparing_on_a_backend_from_the_browser(show):
    from playwright.sync_api import expect

    pytest.importorskip("onnxruntime")
    pane = ComparisonPane(opened(irrun.load(onnx.parser.parse_model(SPLIT), (X,))))
    page = show(pane).page
    page.get_by_role("button", name="onnxruntime").click()
    expect(page.get_by_role("button", name="agrees 3")).to_be_visible()
    expect(page.get_by_role("cell", name="agrees")).to_have_count(3)
    expect(page.get_by_role("button", name="onnxruntime")).to_have_count(0)


@pytest.mark.slow
def test_sorting_filtering_and_the_plot_in_a_browser(show):
    from playwright.sync_api import expect

    pane = pane_of(2000, 1500)
    view = show(pane, height=220)
    page, names = view.page, view.page.locator('[role="cell"][data-column="name"]')
    current = page.locator('[aria-selected="true"] [data-column="name"]')
    expect(current).to_have_text(HOSTILE)
    expect(current).to_be_in_viewport()
    assert names.count() < 40 and page.locator("img").count() == 0

    pane.workspace.select("n20")
    expect(current).to_have_text("n20")
    page.get_by_role("cell", name="n21", exact=True).click()
    expect(current).to_have_text("n21")
    page.keyboard.press("ArrowDown")
    expect(current).to_have_text("n22")
    assert pane.workspace.selected == "n22"

    box = page.locator('path[data-series="faults"]').bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(current).to_have_text(HOSTILE)

    page.get_by_role("button", name="accumulated").click()
    expect(names.first).to_have_text("n1999")
    page.get_by_role("button", name="agrees").click()
    expect(names.first).to_have_text("n1499")
    page.get_by_label("filter").fill("n12 abs")
    expect(names.first).to_have_text("n1298")
    page.get_by_role("button", name="All columns").click()
    expect(page.get_by_role("columnheader", name="ulps", exact=True)).to_have_count(1)
    page.get_by_label("filter").fill("no such op")
    expect(page.get_by_text("No row matches.")).to_be_visible()
