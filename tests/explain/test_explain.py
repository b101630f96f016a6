"""`explain`: planted faults that each hang on one thing, and real ones."""

import re
import subprocess
import sys

import numpy as np
import pytest

import irrun
from irrun._graph.program import format_of
from irrun._judge.outcome import Outcome
from irrun._search.culprit import reduction_of
from irrun._search.explain.explanation import named_node
from irrun._support.markdown import inline, spans

X = np.array([[1, -2], [3, 4]], np.float32)
ONNX = '<ir_version: 10, opset_import: ["" : 18]>\n'
SUM = ONNX + "main (float[2, 2] x, int64[1] which) => (float[2, 1] y) { y = ReduceSum(x, which) }"
RELU_CLIP = """main (double[2] x) => (double[2] y) <double low = {0}, double high = {2}> {
    positive = Relu(x)
    y = Clip(positive, low, high)
}"""
SLICE = """\
func.func @main(%x: tensor<?xf16>) -> tensor<1xf16> {
  %at = stablehlo.constant dense<1> : tensor<i32>
  %0 = stablehlo.dynamic_slice %x, %at, sizes = [1] : (tensor<?xf16>, tensor<i32>) -> tensor<1xf16>
  return %0 : tensor<1xf16>
}
"""


def refusing(*patterns):
    """A tool that only compiles, and refuses a text with the first of the patterns that it has."""
    code = f"""
import re, sys
for number, pattern in enumerate({patterns}):
    if re.search(pattern, open(sys.argv[1]).read(), re.DOTALL):
        sys.exit("error: " + ["refused", "<b>another</b> matter"][number])
"""
    return irrun.backend("command", argv=[sys.executable, "-SI", "-c", code, "{program}"])


def find(source, args=None, **options):
    return next(irrun.find_culprits(source, args, progress=False, **options))


def cures(explanation):
    table = explanation.table
    assert list(table) == ["change", "stage", "cured", "message"] and (table.cured == (table.stage == "ok")).all()
    return table.change[table.cured].tolist()


def test_an_operand_is_named_as_its_schema_does(tmp_path):
    def backend(model, example_inputs):
        from onnx.reference import ReferenceEvaluator

        names = [each.name for each in model.graph.input]
        if any(node.op_type == "ReduceSum" and node.input[1] in names for node in model.graph.node):
            raise NotImplementedError("cannot lower this")
        return lambda *inputs: ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))

    culprit = find(SUM, (X, np.array([1])), backend=backend)
    report, spent = culprit.save(tmp_path) / "report.md", culprit.attempts
    assert "depends on" not in report.read_text()

    explanation = culprit.explain()
    assert str(explanation).splitlines()[0] == (
        "Fails only while `axes` is a run-time input (`which`, an operand of `onnx.ReduceSum`); "
        "making it a constant cures it."
    )
    assert "axes" in explanation and cures(explanation) == ["axes (which, an operand of onnx.ReduceSum) as a constant"]
    assert "float64 in place of float32" in explanation.table.change.tolist()
    assert "int32" not in explanation  # ONNX's axes are always int64.
    assert explanation.attempts == len(explanation.table) + 1 and culprit.attempts == spent
    assert culprit.explain() is explanation and culprit.lowered is None and culprit.lowered_node is None
    assert "<code>axes</code>" in explanation._repr_html_() and "<code>axes</code>" in culprit._repr_html_()
    culprit.save(tmp_path)
    assert "- Fails only while `axes` is a run-time input" in report.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "sentence"),
    [
        (r"constant dense<1>.*dynamic_slice", "Fails only while `start_indices` is a constant (`%at`, an operand of"),
        (r"\?x.*dynamic_slice", "Fails only while shapes are dynamic; making them static cures it."),
        (r"dynamic_slice.*f16", "Depends on the dtype float16 (f16); float32 (f32) in its place cures it."),
        (r"dynamic_slice.*i32", "Depends on the dtype int32 (i32); int64 (i64) in its place cures it."),
    ],
)
def test_only_the_planted_cause_is_named(pattern, sentence):
    explanation = find(SLICE, np.arange(3, dtype=np.float16), backend=refusing(pattern)).explain()
    assert explanation.startswith(sentence) and len(cures(explanation)) == 1


@pytest.mark.slow
def test_another_failure_is_no_cure():
    backend = refusing("dynamic_slice.*f16", "dynamic_slice.*f32")
    explanation = find(SLICE, np.arange(3, dtype=np.float16), backend=backend).explain()
    assert explanation.startswith("No change that was tried makes it pass.") and cures(explanation) == []
    assert "With float32 in place of float16 it fails differently, at stage compile" in explanation
    assert "<b>another</b>" in explanation and "<b>another" not in explanation._repr_html_()


@pytest.mark.slow
def test_a_failure_that_has_gone_has_no_cures(tmp_path):
    script = 'if [ ! -e "$1" ] && grep -q dynamic_slice "$0"; then echo "error: no" >&2; exit 1; fi'
    backend = irrun.backend("command", argv=["sh", "-c", script, "{program}", str(tmp_path / "fixed")])
    culprit = find(SLICE, backend=backend)
    (tmp_path / "fixed").touch()
    assert culprit.explain().startswith("The failure did not repeat") and culprit.explain().table.empty


UNKNOWN_OPS = """\
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.custom_call @first(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = stablehlo.custom_call @second(%0) : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
"""


def test_what_cannot_be_judged_is_not_said_to_pass(tmp_path):
    def backend(program, example_inputs):
        text = str(program)
        if "@first" in text and "@second" in text and "constant" not in text and not (tmp_path / "fixed").exists():
            raise NotImplementedError("cannot lower these")
        return lambda *inputs: [np.zeros(2, np.float32)]

    culprit, later = (find(UNKNOWN_OPS, X[0], backend=backend) for _ in range(2))
    explanation = culprit.explain()
    assert set(explanation.table.stage) == {"compile", "unknown"}
    assert "No op is seen to fail on its own" in explanation and "goes away with no run-time input" in explanation
    assert "pass" not in explanation

    (tmp_path / "fixed").touch()
    assert "now gives results that cannot be judged" in later.explain() and "pass" not in later.explain()


def test_a_real_fusion():
    culprit = find(ONNX + RELU_CLIP, np.array([-1.0, 3.0]), backend="onnxruntime")
    explanation = culprit.explain()
    assert explanation.startswith("Turning graph optimizations off cures it: `graph_optimization_level=")
    assert "Each op passes on its own; it takes `onnx.Relu` and `onnx.Clip` together." in explanation
    assert {"float32 in place of float64", "every intermediate returned"} < set(cures(explanation))


PADDED = """\
func.func @main(%x: tensor<2x2xi64>, %y: tensor<2xf32>) -> (tensor<2x2xi64>, tensor<2xf32>) {
  %zero = "stablehlo.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
  %0 = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i64>, %b: tensor<i64>):
    %sum = stablehlo.add %a, %b : tensor<i64>
    stablehlo.return %sum : tensor<i64>
  }) {window_dimensions = array<i64: 1, 2>, padding = dense<[[0, 0], [0, 1]]> : tensor<2x2xi64>}
    : (tensor<2x2xi64>, tensor<i64>) -> tensor<2x2xi64>
  %low = stablehlo.constant dense<0xFF800000> : tensor<2xf32>
  %1 = stablehlo.minimum %y, %low : tensor<2xf32>
  return %0, %1 : tensor<2x2xi64>, tensor<2xf32>
}
"""
HLO = "ENTRY e {\n  x = s64[2,2] parameter(0)\n  c = s64[2,2] constant({{1,2},{3,4}})\n  ROOT y = s64[2,2] add(x, c)\n}"
SUMMED = "main (int64[2, 2] x) => (int64[2] y) <int64[1] axes = {1}> { y = ReduceSum <keepdims = 0> (x, axes) }"


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (PADDED, "int64", "int32"),
        (PADDED, "float32", "float64"),
        (HLO, "int64", "int32"),
        (ONNX + SUMMED, "int64", "int32"),
    ],
    ids=["attribute", "hexadecimal", "hlo", "axes"],
)
def test_another_dtype_means_the_same(source, old, new):
    program = irrun.load(source)
    changed = format_of(program).with_dtype(program, old, new)
    before, after = irrun.run(program).outputs, irrun.run(changed).outputs
    assert not changed.problems and [each.tolist() for each in after] == [each.tolist() for each in before]
    assert [each.dtype.name for each in after] == [each.dtype.name.replace(old, new) for each in before]
    assert source != PADDED or "[0, 1]]> : tensor<2x2xi64>" in changed.to_text()


def test_the_bytes_of_a_resource_are_not_read_as_another_dtype():
    program = irrun.load("""func.func @main() -> tensor<2xf32> {
      %0 = stablehlo.constant dense_resource<w> : tensor<2xf32>
      return %0 : tensor<2xf32>
    }
    {-# dialect_resources: {builtin: {w: "0x040000000000803F00000040"}} #-}""")
    assert irrun.run(program).outputs[0].tolist() == [1, 2]
    with pytest.raises(irrun.IrrunError, match="dense_resource"):
        format_of(program).with_dtype(program, "float32", "float64")


def test_values_that_do_not_fit_make_no_neighbour():
    program = irrun.load(HLO, np.full((2, 2), 2**40))
    with pytest.raises(irrun.IrrunError, match="do not fit"):
        format_of(program).with_dtype(program, "int64", "int32")


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ("Non-zero status code returned while running Neg node. Name:'second' Status Message: no", "second"),
        ("Could not find an implementation for Abs(13) node with name ''", "third"),
        ("Neg is not supported", None),
        ("the abs of it is too large", None),
    ],
)
def test_a_node_is_marked_only_where_the_message_leaves_no_doubt(message, named):
    body = "main (float x) => (float c) { [first] a = Neg(x)\n [second] b = Neg(a)\n [third] c = Abs(b) }"
    node = named_node(irrun.load(ONNX + body), Outcome("run", message))
    assert (node and node.name) == named


@pytest.mark.parametrize("name", ["x", "`", "a``b`", "<i> & `c"])
def test_a_quotation_holds_any_name(name):
    assert spans(f"with {inline(name)} and {inline('y')}.") == ["with ", name, " and ", "y", "."]


@pytest.mark.full
def test_strides_in_pytorch():
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return x.tanh()

    def backend(program, example_inputs):
        if "tanh" in program.code and not all(each.is_contiguous() for each in example_inputs):
            raise ValueError("bad layout")
        return program

    explanation = find(Net(), (torch.ones(4, 3).t(),), backend=backend).explain()
    assert re.match(r"Fails only while `self` has the strides \(.*making it contiguous cures it", explanation)
    assert "float64 in place of float32" in explanation and not any("float" in each for each in cures(explanation))


@pytest.mark.full
def test_what_pytorch_was_lowered_to():
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            return x.erf()

    culprit = find(Net(), (torch.ones(3, dtype=torch.float64),), backend="onnxruntime")
    explanation = culprit.explain()
    assert (culprit.lowered.format, culprit.lowered_node.op) == ("onnx", "onnx.Erf")
    assert "`aten.erf.default` was lowered to 1 ONNX op: `onnx.Erf`. The error names" in explanation
    assert "float32 in place of float64" in cures(explanation) and "data:image/svg" in explanation._repr_html_()


@pytest.mark.full
def test_runtime_axes_on_the_release_that_has_the_bug(cases, tmp_path):
    old = irrun.backend("iree", requires=["iree-base-compiler==3.13.0", "iree-base-runtime==3.13.0"])
    culprit = find(cases / "founding/reduce-runtime-axes", backend=old)
    first = culprit.explain().splitlines()[0]
    assert first.startswith("Fails only while `axes` is a run-time input") and "making it a constant cures it" in first

    script, session = culprit.save(tmp_path) / "repro.py", reduction_of(culprit).session
    failing = subprocess.run(
        [session.runner.python, script], capture_output=True, text=True, env=session.runner.environ
    )
    assert failing.returncode == 1 and "failed to legalize operation 'torch.aten.sum.dim_IntList'" in failing.stderr
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.full
def test_the_reported_relu_and_clip(cases):
    backend = irrun.backend("onnxruntime", graph_optimization_level="ORT_ENABLE_ALL")
    assert "optimizations off cures it" in find(cases / "reported/ort-relu-clip-float64", backend=backend).explain()


@pytest.mark.full
def test_what_the_translation_of_hlo_lost(cases):
    culprit = find(cases / "founding/hlo-bounded-reshape", backend="xla")
    assert (culprit.lowered.format, culprit.lowered_node.op) == ("stablehlo", "stablehlo.reshape")
    assert "lost inferred_dimension=0" in culprit.explain() and "int64" not in culprit.explain()
