"""A slider over real dumps of MLIR's and XLA's passes."""

import numpy as np
import pytest
from playwright.sync_api import expect

import irrun
from bisection.dumps import iree_opt, planted, split
from irrun._formats.dumps import mlir
from irrun._frontend import Sides, Subject
from irrun._frontend.passes import dumps_of
from irrun_widgets._panes.passes import PassesPane
from irrun_widgets._workspace import Workspace
from widgets.harness import HOSTILE


@pytest.fixture(scope="module")
def text():
    pytest.importorskip("iree.compiler")
    return iree_opt("--mlir-print-ir-after-all")


def pane_of(result):
    return PassesPane(Workspace(Subject(result=result)))


def place(pane, name, function):
    return next(at for at, dump in enumerate(pane.dumps) if (dump.name, dump.function) == (name, function))


def test_a_lone_function_is_compared_with_its_own_last_state(text):
    pane = pane_of(dumps_of(text))
    changed = [(dump.name, dump.function) for dump in pane.dumps if dump.changed]
    assert changed[0] == ("cse", "main") and changed[-1] == ("inline", "")
    assert all(function != "square" and name != "strip-debuginfo" for name, function in changed)
    assert pane.dumps[place(pane, "canonicalize", "square")]._context.since == 0
    cse = place(pane, "cse", "main")
    assert pane.dumps[cse].program.problems == []  # It has the function that it calls.
    (change,) = pane.graphs(cse)["changes"]
    assert "stablehlo.add" in change["text"] and "duplicate" in change["text"]
    assert pane.lines(cse)["summary"] == "Lines: 1 changed, 1 removed."


def test_only_the_dump_in_view_is_parsed(text, monkeypatch):
    read = []
    monkeypatch.setattr(
        mlir.Entry, "read", lambda entry, *more, real=mlir.Entry.read: read.append(entry) or real(entry, *more)
    )
    pane = pane_of(dumps_of(text * 60))
    assert len(pane.dumps) > 600 and not read
    pane.lines(500), pane.graphs(500)
    assert set(read) == {pane.dumps[500]._context.source}


def test_a_found_pass_opens_on_its_own_dump_with_the_callers_inputs(text):
    x = np.arange(4, dtype=np.float32) + 3
    pane = pane_of(irrun.find_pass(planted(text, "cse", "stablehlo.multiply", "stablehlo.add"), (x,)))
    assert pane.index == place(pane, "cse", "square") != place(pane, "cse", "main")
    pane.compare(pane.index)
    assert pane.state["compared"]["verdict"] == "different" and "generated" not in pane.state["compared"]["summary"]
    assert "mark-at-fault" in pane.graphs(pane.index)["svgs"][0]
    assert "cse" in pane.static_html() and pane.static_html().count("<img") == 2


def test_a_pass_found_on_a_live_compiler_has_its_two_sides_or_says_that_it_has_none(text):
    before, after = irrun.load_all(iree_opt("--mlir-print-ir-before-all", "--mlir-print-ir-after-all", pipeline="cse"))
    outcome = irrun.Outcome("compile", "no")
    pane = pane_of(irrun.FoundPass("cse", "Why.", outcome, before, after))
    assert [dump.title for dump in pane.dumps] == ["Before cse", "After cse"] and pane.index == 1
    assert pane.graphs(1)["count"] == 1
    assert "Why." in pane_of(irrun.FoundPass("cse", "Why.", outcome)).static_html()


def test_programs_from_load_all_are_named_by_their_passes(text):
    pane = pane_of(irrun.load_all(text))
    cse = place(pane, "cse", "main")
    assert pane.dumps[pane.dumps[cse]._context.since].name == "canonicalize" and pane.graphs(cse)["count"] == 1
    with pytest.raises(irrun.IrrunError, match="list of pass dumps"):
        pane_of(["a.mlir"])


def test_a_folder_of_xlas(tmp_path):
    module = "HloModule m\nENTRY main {{\n  x = f32[3] parameter(0)\n  ROOT y = f32[3] {}(x)\n}}\n"
    names = ["before_optimizations", "0000.simplify.after_dce.before_algsimp", "0001.simplify.after_algsimp.before_cse"]
    for name, op in zip(names, ["sine", "sine", "cosine"], strict=True):
        (tmp_path / f"module_0001.m.{name}.txt").write_text(module.format(op))
    pane = pane_of(irrun.find_pass(tmp_path))
    assert [dump.changed for dump in pane.dumps] == [None, False, True] and pane.dumps[pane.index].name == "algsimp"
    assert "hlo.cosine" in pane.graphs(pane.index)["changes"][0]["text"]


@pytest.mark.slow
def test_the_slider_in_a_browser_and_dumps_that_are_damaged(text, show):
    dumps = split(text)[1:]
    unreadable = dumps[0].replace("symbol-dce", "garble").replace("stablehlo.add %", "= = %", 1)
    cut = dumps[0].replace("(symbol-dce)", "").replace(": symbol-dce", "").replace("SymbolDCE", HOSTILE)
    debugger = irrun.debug("".join([*dumps, unreadable, cut[: cut.index("stablehlo.maximum")]]))
    view, pane = show(debugger), debugger._frame.panes["passes"]
    shown = view.pane("passes")
    shown.get_by_label("Pass", exact=True).select_option(index=0)
    shown.get_by_role("button", name="Next change").click()
    view.settle()
    expect(shown.locator(".irrun-sides-change")).to_contain_text(["as a duplicate"])
    expect(shown.locator(".mark-removed")).to_be_visible()
    assert debugger.dumps[pane.index].name == "cse"
    shown.get_by_role("button", name="Compare values").click()
    expect(shown.get_by_text("same results")).to_be_visible()

    shown.get_by_role("button", name="Debug").click()
    expect(shown.locator('[data-pane="graph"] .node').first).to_be_attached()
    (child,) = pane.children.values()
    shown.get_by_role("button", name="← Passes").click()
    view.settle()
    assert child.workspace.closed and not pane.children

    shown.get_by_role("slider").fill(str(len(pane.dumps) - 1))
    expect(shown.get_by_text("This dump is cut short")).to_be_visible()
    expect(shown.locator(".irrun-sides-head")).to_contain_text(HOSTILE)
    shown.get_by_role("slider").press("ArrowLeft")
    expect(shown.locator(".irrun-picture").last).to_contain_text("It cannot be read.")
    shown.get_by_role("button", name="Text", exact=True).click()
    expect(shown.locator(".irrun-sides-text")).to_contain_text("= = %")
    assert shown.locator("img").count() == 0 and "<img src=x" not in pane.static_html()


def test_each_initializer_of_a_log_follows_itself(tmp_path):
    def initializer(name, number):
        return f"util.initializer {{\n  %c = arith.constant {number} : i32\n  util.global.store %c, @{name} : i32\n}}"

    module = "module {\n  " + "\n".join([initializer("a", 1), initializer("b", 2)]).replace("\n", "\n  ") + "\n}"
    texts = [module, initializer("b", 2), initializer("a", 3), module.replace("constant 1", "constant 3")]
    (log := tmp_path / "log.txt").write_text(
        "".join(f"// -----// IR Dump After P (p) //----- //\n{x}\n\n" for x in texts)
    )
    dumps = dumps_of(log)
    assert [dump.changed for dump in dumps] == [None, False, True, False]
    (change,) = Sides(dumps[2]._context.previous, dumps[2]._context.own).graphs.changes
    assert "from 1 to 3" in change.sentence


@pytest.mark.slow
def test_in_irees_log_of_all_passes(cases, tmp_path):
    import subprocess

    from iree.compiler.tools.binaries import find_tool

    flags = ["--iree-hal-target-backends=llvm-cpu", "--mlir-print-ir-after-all", "--mlir-disable-threading"]
    command = [find_tool("iree-compile"), cases / "faults" / "mlp.mlir", *flags, "-o", tmp_path / "out"]
    (log := tmp_path / "log.txt").write_bytes(subprocess.run(command, capture_output=True, check=True).stderr)
    dumps = dumps_of(log)

    def changes(dump):
        return [each.sentence for each in Sides(dump._context.previous, dump._context.own).graphs.changes]

    verifiers = [dump for dump in dumps if "verify" in dump.title and dump._context.previous]
    assert len(verifiers) > 5
    assert not any(dump.changed or changes(dump) for dump in verifiers)
    lowering = next(dump for dump in dumps if "stablehlo-preprocessing" in dump.title and dump.changed)
    assert changes(lowering) == ["%0 (stablehlo.dot_general) changed to %0 (stablehlo.dot)."]
    initializers = [dump for dump in dumps if dump._context.own.text().startswith("util.initializer")]
    assert len(initializers) > 20
    assert all(dump._context.previous.text().startswith("util.initializer") for dump in initializers)
    assert not any(dump.changed for dump in initializers if "elide-redundant-commands" in dump.title)
