"""The tensor inspector, from Python and in a browser."""

import gc
import json
import math
import weakref

import numpy as np
import onnx
import pytest

import irrun
import irrun_widgets
from irrun._frontend import Inspected, Subject
from irrun._graph.types import dtype_named
from irrun._views.heatmaps.inspection import Inspection
from irrun_widgets._panes.tensor import TensorPane
from irrun_widgets._stepping import Stepping
from irrun_widgets._workspace import Workspace
from widgets.harness import HOSTILE, opened

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SPLIT = """
<ir_version: 9, opset_import: ["" : 20]>
main (float[2, 3, 4] x) => (float[2, 3, 2] y) {
  [flip] flipped = Neg(x)
  [split] left, right = Split <axis = 2, num_outputs = 2> (flipped)
  [sum] y = Add(left, right)
}
"""
SEQUENCE = """
<ir_version: 9, opset_import: ["" : 20]>
main (int64[2] x, int64[0] none) => (seq(int64[]) both) {
  n = Neg(x)
  [pack] both = SequenceConstruct(x, n, none)
}
"""
CALLS = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %a = call @twice(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %b = call @twice(%a) : (tensor<2xf32>) -> tensor<2xf32>
  %c:2 = call @pair(%b) : (tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  %d = stablehlo.add %c#0, %c#1 : tensor<2xf32>
  return %d : tensor<2xf32>
}
func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.add %x, %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func private @pair(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = stablehlo.negate %x : tensor<2xf32>
  %1 = stablehlo.multiply %x, %x : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}
"""


def inspection_of(pane):
    """What is on show, once the engine and the comparison have delivered it."""
    pane.workspace.wait("engine")
    pane.fetch()
    return pane._shown().inspection


def forgets_to_negate(model, _inputs):
    from onnx.reference import ReferenceEvaluator

    for node in model.graph.node:
        node.op_type = "Abs" if node.op_type == "Neg" else node.op_type
    names = [each.name for each in model.graph.input]
    return lambda *inputs: ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))


@pytest.fixture(scope="module")
def comparison():
    return irrun.compare(onnx.parser.parse_model(SPLIT), (X,), backend=forgets_to_negate)


def pane_on(comparison):
    return TensorPane(opened(comparison.program, result=comparison))


def look(pane, name, *place):
    pane.workspace.select(name)
    pane.workspace.inspect(Inspected(*place))
    return inspection_of(pane)


def assert_references_belong(pane):
    """Where nothing is wrong, any reference equals the engine's value. Gives the tensors that had one."""
    compared = set()
    for node in pane.workspace.nodes:
        for side, values in (("outputs", node.outputs), ("inputs", node.reads)):
            for index in range(len(values)):
                seen = look(pane, node.name, side, index)
                for shown in (seen.actual, seen.expected) if seen.expected is not None else ():
                    np.testing.assert_array_equal(shown, getattr(pane.workspace.stop, side)[index])
                    compared.add((node.name, side, index))
    return compared


def test_it_opens_on_the_fault_and_follows_results_operands_and_references(comparison):
    pane = pane_on(comparison)
    assert np.array_equal(inspection_of(pane).actual, X) and np.array_equal(inspection_of(pane).expected, -X)
    assert inspection_of(pane).worst == (1, 2, 3)
    for place in [("split", "outputs", 1), ("sum", "inputs", 1)]:
        pane.compare_with("isolated")
        assert np.array_equal(look(pane, *place).expected, X[..., 2:])
        pane.compare_with("accumulated")
        assert np.array_equal(inspection_of(pane).actual, X[..., 2:])
        assert np.array_equal(inspection_of(pane).expected, -X[..., 2:])
    pane.compare_with("nothing")
    assert np.array_equal(inspection_of(pane).actual, -X[..., 2:]) and inspection_of(pane).expected is None
    pane.compare_with("isolated")
    assert look(pane, "flip", "inputs", 0).expected is None
    assert np.array_equal(look(pane, None).actual, X[..., :2] + X[..., 2:])


def test_an_edit_is_shown_against_the_unedited_run(comparison):
    pane = pane_on(comparison)
    pane.workspace.service(Stepping).stepper.set("flipped", 7)
    seen = look(pane, "sum")
    assert (seen.actual == 14).all() and np.array_equal(seen.expected, -X[..., :2] - X[..., 2:])
    assert "edited" in pane.draw(9, 9)["note"]


def test_a_value_that_was_written_to_is_not_given_its_old_reference():
    import torch

    from planted import Lambda

    def function(x):
        y = x * 2
        y[0].add_(1)
        values, places = y.max(1)
        return values + places

    pane = pane_on(irrun.compare(Lambda(function), (torch.arange(6.0).reshape(2, 3),)))
    compared = assert_references_belong(pane)
    assert {("select", "inputs", 0), ("add_", "outputs", 0), ("add", "inputs", 1)} <= compared
    assert ("max_1", "inputs", 0) not in compared


@pytest.mark.slow
def test_a_call_is_not_given_the_reference_of_another_op():
    pytest.importorskip("jaxlib")
    compared = assert_references_belong(pane_on(irrun.compare(CALLS, (np.float32([1, 2]),), backend="xla")))
    assert {("%a", "outputs", 0), ("%b", "outputs", 0), ("@pair/%0", "outputs", 0), ("%d", "outputs", 0)} <= compared


def test_sequences_empty_tensors_and_no_reference():
    pane = TensorPane(opened(irrun.load(SEQUENCE, (np.array([2**63 - 1, 3]), np.zeros(0, np.int64)))))
    look(pane, "pack", "outputs", 0, (1,))
    drawn = pane.draw(9, 9)
    assert [label.split()[0] for _, label in drawn["choices"][:4]] == ["both[0]", "both[1]", "both[2]", "x"]
    assert [each["texts"] for each in drawn["maps"]] == [["-9223372036854775807", "-3"]]
    pane.choose(2)
    assert pane.draw(9, 9)["empty"] == "The tensor is empty."


def test_a_check_is_shown_as_its_two_operands():
    text = """func.func @main(%x: tensor<2xf32>) {
      %0 = stablehlo.negate %x : tensor<2xf32>
      check.expect_eq %0, %x : tensor<2xf32>
      return
    }"""
    pane = TensorPane(opened(irrun.load(text, (np.float32([0, 2]),))))
    assert inspection_of(pane).values_at(inspection_of(pane).worst) == {
        "actual": "-2.0",
        "expected": "2.0",
        "difference": "-4",
    }


def test_an_op_that_fails_has_its_operands_and_the_reason():
    text = """<ir_version: 9, opset_import: ["" : 20]>
    main (float[2] x, int64[1] i) => (float[1] y) { n = Neg(x)  [pick] y = Gather(n, i) }"""
    pane = TensorPane(opened(irrun.load(text, (np.float32([1, 2]), np.array([5])))))
    assert look(pane, "pick") is None and "Gather" in pane.draw(9, 9)["empty"]
    assert look(pane, "pick", "inputs", 1).actual.tolist() == [5]


def test_alone_it_takes_torch_tensors_saves_a_picture_and_frees_them():
    import torch

    actual = torch.tensor([[1.5, float("nan")], [3, 4]], dtype=torch.bfloat16, requires_grad=True).T
    view = irrun_widgets.inspect(actual, np.ones((2, 2)))
    html = view._repr_mimebundle_()[0]["text/html"]
    assert html.count("data:image/png") == 3 and "At [1, 0]: actual NaN, expected 1.0" in html
    held = weakref.ref(inspection_of(view._frame.panes["tensor"]))
    view.close()
    gc.collect()
    assert held() is None
    with pytest.raises(irrun.IrrunError, match="not a tensor"):
        irrun_widgets.inspect({"x": 1})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "bfloat16", "float8_e4m3fn", "complex64", "complex128", "uint64"]
)
def test_any_bits_can_be_drawn(dtype):
    rng, dtype = np.random.default_rng(0), dtype_named(dtype)
    for shape in [(), (1,), (2,), (1, 1), (5, 1), (2, 1, 3, 1), (3, 40, 50)] * 3:
        size = 2 * math.prod(shape) * dtype.itemsize
        bits = rng.choice(np.uint8([0, 0, 1, 0x7F, 0x80, 0xEF, 0xF0, 0xFF]), size).view(dtype).reshape(2, *shape)
        pane = TensorPane(Workspace(Subject(result=Inspection(bits[0, ...], bits[1, ...]))))
        for move in (pane.go_to, pane.zoom_out, pane.static_html):
            drawn = pane.draw(7, 7)
            json.dumps(drawn, allow_nan=False, default=len)
            assert drawn["worst"]["cell"] is not None
            assert {len(each["shades"]) for each in drawn["maps"]} == {
                drawn["rows"]["cells"] * drawn["columns"]["cells"]
            }
            move()


_PURPLE = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, at) => at % 4 === 0 && String(data.slice(at, at + 3)) === "131,36,179").length;
}"""


@pytest.mark.slow
def test_finding_one_nan_in_a_browser(show):
    from playwright.sync_api import expect

    expected = np.random.default_rng(0).random((3, 300, 900), np.float32)
    actual = expected.copy()
    actual[2, 123, 877] = np.nan
    view = show(irrun_widgets.inspect(actual, expected), width=700, height=440)
    page, readout = view.page, view.page.get_by_role("status")
    canvas = page.locator('[data-key="difference"] .irrun-heat canvas')
    expect(readout).to_contain_text("[2, 123, 877]")
    assert canvas.evaluate(_PURPLE) > 30

    page.get_by_label("axis 0", exact=True).fill("0")
    page.keyboard.press("Enter")
    expect(readout).to_contain_text("in another slice")
    assert canvas.evaluate(_PURPLE) == 0
    page.get_by_role("button", name="all 3").click()
    expect(readout).not_to_contain_text("in another slice")
    assert canvas.evaluate(_PURPLE) > 30

    page.get_by_role("button", name="Go to worst").click()
    view.settle()
    canvas.hover(position={"x": 40, "y": 20})
    expect(readout).to_contain_text(", 876]")
    index = tuple(map(int, readout.locator("b").inner_text().strip("[]").split(",")))
    expect(page.locator('[data-value="actual"]')).to_have_text(str(actual[index]))

    page.get_by_role("button", name="Fit").click()
    page.get_by_label("rows").select_option("2")
    view.settle()
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 80, box["y"] + 60)
    page.mouse.up()
    expect(readout).to_contain_text("outside this region")
    shown = view.host._frame.panes["tensor"]._tensors.view
    assert (shown.rows, shown.columns) == (2, 1) and all(0 < stop - start < 200 for start, stop in shown.spans)


@pytest.mark.slow
def test_the_reference_arrives_and_names_stay_text_in_a_browser(show, comparison):
    from playwright.sync_api import expect

    view = show(pane_on(comparison))
    expect(view.page.locator('[data-value="difference"]')).to_have_text("46")
    view.host._pane.workspace.select("sum")
    expect(view.page.locator('[data-value="difference"]')).to_have_text("0")
    view.page.get_by_role("button", name="Accumulated").click()
    expect(view.page.locator('[data-value="difference"]')).to_have_text("88")

    node = onnx.helper.make_node("Identity", ["x"], [HOSTILE])
    texts = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.STRING, [1]) for name in ("x", HOSTILE)]
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", texts[:1], texts[1:]))
    view = show(TensorPane(opened(irrun.load(model, (np.array([HOSTILE], object),)))))
    expect(view.page.locator('[data-value="actual"]')).to_have_text(repr(HOSTILE))
    expect(view.page.get_by_label("tensor", exact=True)).to_contain_text(HOSTILE)
    assert view.page.locator("img").count() == 0
