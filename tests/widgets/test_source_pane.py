"""The source pane: which lines are whose, and which files are read."""

import json
import linecache
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import irrun
from engine.test_breakpoints import BRANCHING
from engine.test_stepping_ir import CALLS, X, loop
from hlo import samples as hlo
from irrun._frontend import Subject
from irrun._views.listings.ir import listing_of
from irrun_widgets._panes.source import SourcePane
from irrun_widgets._workspace import Workspace
from mlir import samples as mlir
from widgets.harness import HOSTILE


def located(file, lines=(1, 1, 2)):
    ops = (f'  %{i + 1} = stablehlo.abs %{i} : tensor<f32> loc("{file}":{line}:0)\n' for i, line in enumerate(lines))
    return f"func.func @main(%0: tensor<f32>) -> tensor<f32> {{\n{''.join(ops)}  return %1 : tensor<f32>\n}}\n"


def pane_of(source):
    return SourcePane(Workspace(Subject(irrun.load(source))))


def texts(side):
    return [row[1] for rows in side["pages"].values() for row in rows]


def first_lines(program):
    listing = listing_of(program)
    assert listing.note == ""
    for node in program.entry.walk():
        assert node in listing.nodes_at(listing.spans[node].start)
        yield node, listing.text.line(listing.spans[node].start)


@pytest.mark.parametrize(
    "text", [CALLS, mlir.STABLEHLO, mlir.TORCH_ONNX, mlir.LINALG, hlo.LOOP, hlo.BOUNDED, BRANCHING]
)
def test_every_op_has_its_line(text):
    for node, line in first_lines(irrun.load(text)):
        assert node.op.rpartition(".")[2] in line
        if node.outputs and getattr(node._native, "form", "") != "implied":
            assert node.outputs[0].name.rpartition("/")[2].partition("~")[0].partition("#")[0] in line


def test_aten_ops_have_their_lines_and_their_python():
    from engine.test_stepper import Loop

    pane = SourcePane(Workspace(Subject(irrun.load(Loop(), X))))
    for node, line in first_lines(pane.workspace.program):
        assert line.lstrip(" (").startswith(node.outputs[0].name)
    pane.workspace.select("sub")
    side = pane.locate()["python"]
    assert side["note"] == "" and "return while_loop(" in pane.page(1, 0)[side["row"]][1]


def test_tflite_ops_have_their_lines():
    from tflite_ir.test_tflite import network

    for node, line in first_lines(irrun.load(network().bytes())):
        assert line.startswith(f"  #{node.name.rpartition('#')[2]} ") and node.op.removeprefix("tflite.") in line


@pytest.mark.parametrize(("program", "name"), [(irrun.load(CALLS), "%1"), (loop(2, 3), "start")])
def test_a_program_that_was_cut_shows_its_own_text(program, name):
    nodes = program.nodes[:2]
    cut = replace(program, entry=replace(program.entry, nodes=nodes, outputs=nodes[-1].outputs))
    assert dict(first_lines(cut))[nodes[-1]].split("=")[0].split()[-1] == name
    listing = listing_of(cut)
    assert [listing.text.line(row) for row in range(len(listing.text))][:5] == cut.to_text().split("\n")[:5]


def test_a_giant_constant_is_cut_and_a_long_text_comes_in_pages():
    giant = f"  %c = stablehlo.constant dense<[{'1.0, ' * 49_999}1.0]> : tensor<50000xf32>\n"
    pane = pane_of(located("a.py", range(1, 1001)).replace("  return", f"{giant}  return"))
    pane.workspace.select("%c")
    answer = pane.locate()
    assert len(json.dumps(answer)) < 40_000 and answer["ir"]["count"] == 1004
    assert pane.page(0, 10)[1][1].endswith("1.0]> : tensor<50000xf32>")


def test_clicks_go_through_the_ops_of_a_line():
    pane = pane_of(located("a.py", (7, 9, 7, 7)))
    pane.click(0, 4)
    seen = [pane.workspace.selected]
    for row in (1, 0, 0, 0, 0):
        pane.click(1, row)
        seen.append(pane.workspace.selected)
    assert seen == ["%4", "%2", "%1", "%3", "%4", "%1"]
    pane.toggle_breakpoint(1, 1)
    assert pane.locate()["ir"]["breakpoints"] == [2]


def test_a_file_that_a_model_names_is_read_only_when_asked_for(tmp_path):
    for name in ("secret.py", "secret.txt"):
        (tmp_path / name).write_text("key = 'hunter2'\nother = 1\n")
    assert pane_of(located(tmp_path / "secret.txt")).locate()["python"] is None
    assert not pane_of(located("//elsewhere/share/a.py")).locate()["python"]["openable"]
    with pytest.raises(irrun.IrrunError, match="no such file"):
        pane_of(located(tmp_path / "gone.py")).open_file(1)

    pane = pane_of(located(tmp_path / "secret.py"))
    side = pane.locate()["python"]
    assert side["openable"] and "hunter2" not in json.dumps(side)
    assert texts(pane.open_file(1)) == ["key = 'hunter2'", "other = 1"]
    assert "hunter2" not in json.dumps(pane.state) + pane.static_html() + pane.static_html(whole=True)


def test_loaded_modules_and_cells_are_shown_unless_they_have_changed(monkeypatch):
    assert texts(pane_of(located(__file__)).locate()["python"])[0] == Path(__file__).read_text().split("\n")[0]
    cell = "/nowhere/ipykernel_1/123.py"
    monkeypatch.setitem(linecache.cache, cell, (0, None, ["x = 1\n", "y = 2\n"], cell))
    program = irrun.load(located(cell))
    assert texts(pane_of(program).locate()["python"]) == ["x = 1", "y = 2"]

    nodes = tuple(replace(node, origin=replace(node.origin, code="z = 3")) for node in program.nodes)
    pane = pane_of(program)
    pane._sources.files = [(cell, list(nodes))]
    side = pane.look_at(1)
    assert "has changed" in side["note"] and texts(side) == ["z = 3", "z = 3"]


@pytest.mark.slow
def test_a_click_goes_either_way_in_a_browser(show):
    from playwright.sync_api import expect

    text = located(__file__, [1] * 399 + [3]).replace("  return", f"  // {HOSTILE}\n  return")
    debugger = irrun.debug(text, np.float32(1))
    view = show(debugger)
    view.page.get_by_role("tab", name="Source").click()
    ir, python = (view.pane("source").locator(f'[data-side="{side}"]') for side in ("ir", "python"))
    python.get_by_text("import json").click()
    expect(ir.locator('[data-state="current"]')).to_contain_text("%400 = ")
    expect(ir).to_contain_text(HOSTILE)
    ir.get_by_text("%399 = ").click()
    expect(python.locator('[data-state="current"]')).to_contain_text("The source pane")
    ir.locator(".irrun-scroll").evaluate("list => { list.scrollTop = 18 * 150 }")
    expect(ir.locator('[data-row="152"]')).to_contain_text("%152 = ")  # A row is blank until its page has come.
    ir.locator('[data-row="152"] .irrun-source-gutter').click()
    expect(ir.locator('[data-row="152"]')).to_contain_text("●")
    assert (debugger.selected, [point.node for point in debugger.stepper.breakpoints]) == ("%399", ["%152"])
