"""A Diff, side by side."""

import onnx
import pytest
from playwright.sync_api import expect

import irrun
from irrun._frontend import Subject
from irrun_widgets._panes.diff import DiffPane
from irrun_widgets._workspace import Workspace
from triage.suites import chain, mlir
from widgets.harness import HOSTILE


def hlo(*ops):
    lines = "".join(f"  v{index + 1} = f32[3] {op}(v{index})\n" for index, op in enumerate(ops))
    return f"HloModule m\nENTRY main {{\n  v0 = f32[3] parameter(0)\n{lines.replace(f'  v{len(ops)} =', f'  ROOT v{len(ops)} =')}}}\n"  # noqa: E501


def torch_mlir(*ops):
    type = "!torch.vtensor<[3],f32>"
    body = "".join(f"  %{index + 1} = torch.aten.{op} %{index} : {type} -> {type}\n" for index, op in enumerate(ops))
    return f"func.func @main(%0: {type}) -> {type} {{\n{body}  return %{len(ops)} : {type}\n}}\n"


def pane_of(before, after):
    return DiffPane(Workspace(Subject(result=irrun.diff(before, after))))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (mlir("tanh", "sine", "negate"), mlir("tanh", "cosine", "negate")),
        (hlo("tanh", "sine", "negate"), hlo("tanh", "cosine", "negate")),
        (torch_mlir("tanh", "sin", "neg"), torch_mlir("tanh", "cos", "neg")),
        (chain("Tanh", "Sin", "Neg"), chain("Tanh", "Cos", "Neg")),
        (chain("Tanh", "Sin", "Neg"), mlir("tanh", "cosine", "negate")),
    ],
    ids=["stablehlo", "hlo", "torch-mlir", "onnx", "across"],
)
def test_it_opens_on_the_blamed_op_and_its_counterpart(before, after):
    pane = pane_of(before, after)
    shown, (old, new) = pane.graphs(), pane._sides.graphs.sides
    (ours,), (theirs,) = shown["first"]
    assert old.marks == {pane.workspace.subject.result.first_mismatch.name: "at fault"}
    assert "cos" in new.program.nodes[theirs].op.lower() and set(new.marks) == {new.names[theirs]}
    assert shown["links"][0][ours + 1] == [theirs + 1] and set(shown["links"][1][theirs]) == {ours}
    assert [row["places"] for row in pane.table() if row["verdict"] == "at fault"] == [[[ours], [theirs]]]
    assert any(row.get("kind") == "changed" for row in pane.lines()["rows"])


def test_a_change_inside_a_loop_is_marked_on_both_sides():
    def loop(op):
        return f"""func.func @main(%x: tensor<f32>) -> tensor<f32> {{
          %r = stablehlo.while(%v = %x) : tensor<f32> cond {{
            %limit = stablehlo.constant dense<50.0> : tensor<f32>
            %more = stablehlo.compare LT, %v, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          }} do {{
            %size = stablehlo.{op} %v : tensor<f32>
            %next = stablehlo.exponential %size : tensor<f32>
            stablehlo.return %next : tensor<f32>
          }}
          return %r : tensor<f32>
        }}"""

    graphs = pane_of(loop("abs"), loop("ceil"))._sides.graphs
    old, new = graphs.sides
    (ours,), (theirs,) = graphs.first
    assert "size" in old.names[ours] and old.marks[old.names[ours]] == "at fault"
    assert "size" in new.names[theirs] and new.marks[new.names[theirs]] == "changed"


@pytest.mark.slow
def test_graphs_changes_and_table_are_linked_in_a_browser(show):
    ops = ["Tanh", "Neg", "Abs", "Sigmoid", "Exp"] * 30
    before, after = chain("Identity", *ops, "Sin"), chain(*ops, "Cos")
    before.graph.node[-1].name = HOSTILE
    onnx.checker.check_model(before)
    pane = pane_of(before, after)
    view = show(pane)
    old, new = (view.page.locator(".irrun-picture").nth(side) for side in (0, 1))
    marked = ".irrun-picture-marked"
    expect(old.locator(f"{marked}.mark-at-fault")).to_contain_text(HOSTILE)
    expect(new.locator(marked)).to_contain_text("Cos")
    expect(view.page.locator('.irrun-sides-change[aria-pressed="true"]')).to_contain_text(HOSTILE)

    view.page.get_by_role("button", name="was removed").click()
    expect(old.locator(f"{marked}.mark-removed")).to_contain_text("Identity")
    old.locator('.node[data-op="1"]').click()
    expect(new.locator(marked)).to_have_attribute("data-op", "0")

    view.page.get_by_role("button", name="Text", exact=True).click()
    expect(view.page.locator(".irrun-sides-line mark", has_text="Cos")).to_be_visible()
    view.page.get_by_role("button", name="Table", exact=True).click()
    view.page.get_by_role("row").filter(has_text="at fault").click()
    expect(new.locator(marked)).to_contain_text("Cos")
    expect(new.locator(marked)).to_be_visible()
    assert view.page.locator("img").count() == 0
    assert all("<img src=x" not in pane.static_html(whole=whole) for whole in (False, True))
