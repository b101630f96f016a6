"""Files that hold more than their entry: the compiler gets all of it, and any part may be what fails."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import irrun
from irrun._graph.program import format_of

FAULTS = Path(__file__).parents[3] / "shared" / "cases" / "faults"
needs_cases = pytest.mark.skipif(
    not (FAULTS.is_dir() and shutil.which("iree-opt")), reason="needs ../shared/cases and iree-opt"
)


def function(name, *ops, visibility=""):
    lines = [f"%{index + 1} = {op} %{index} : tensor<4xf32>" for index, op in enumerate(ops)]
    head = f"func.func {visibility} @{name}(%0: tensor<4xf32>) -> tensor<4xf32> {{"
    return "\n".join([head, *lines, f"return %{len(ops)} : tensor<4xf32>", "}\n"])


def when(*words):
    return lambda program: (
        all(word.encode() in format_of(program).for_compiler(program) for word in words) and "it broke"
    )


@pytest.mark.parametrize(
    ("dialect", "visibility", "fault"),
    [("math", "", "sin"), ("math", "private", "sin"), ("stablehlo", "private", "sine")],
)
def test_the_function_that_fails_is_blamed_and_the_entry_is_gone(invented, dialect, visibility, fault):
    ops = [f"{dialect}.{op}" for op in ("tanh", fault, "floor")]
    text = function("main", f"{dialect}.ceil") + function("other", *ops, visibility=visibility)
    (culprit,) = invented(text, None, when(ops[1]))
    assert (culprit.ops, culprit.minimal) == ([ops[1]], True)
    assert [place.name for place in culprit.places] == ["@other/%2"] and "@main" not in culprit.program.to_text()


def test_a_computation_that_nothing_calls_is_blamed_in_hlo_too(invented):
    other = "other {\na = f32[4] parameter(0)\nb = f32[4] tanh(a)\nROOT c = f32[4] sine(b)\n}"
    text = f"HloModule m\n{other}\nENTRY e {{\nx = f32[4] parameter(0)\nROOT y = f32[4] negate(x)\n}}"
    (culprit,) = invented(text, None, when("sine"))
    assert (culprit.ops, [node.name for node in culprit.nodes]) == (["hlo.sine"], ["c"])


def test_a_function_of_an_onnx_model_that_nothing_calls_gets_no_op_blamed(invented):
    text = """<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
    g (float[3] x) => (float[3] y) { y = Neg (x) }
    <domain: "my", opset_import: ["" : 18]>
    spare (a) => (b) { b = Sinh (a) }"""
    assert "onnx.Neg" not in [op for each in invented(text, None, when("Sinh")) for op in each.ops]


def test_a_culprit_in_the_entry_is_without_the_other_functions(invented):
    search = invented(function("main", "math.sin") + function("other", "math.cos"), None, when("math.sin"))
    (culprit,) = search
    assert "@other" not in culprit.program.to_text() and "the rest of the program passes" in search.summary


def test_a_failure_of_no_one_function_blames_no_op(invented):
    search = invented(function("main", "math.sin") + function("other", "math.cos"), None, when("math.sin", "math.cos"))
    assert list(search) == [] and "its entry does not fail so alone" in search.summary


def test_a_failure_in_an_initializer_blames_no_op_of_the_entry(invented):
    text = "util.initializer {\n%c = arith.constant 1.0 : f32\n%s = math.sin %c : f32\nutil.return\n}\n"
    found = list(invented(text + function("main", "math.cos"), None, when("math.sin")))
    assert "math.cos" not in [op for each in found for op in each.ops]


def test_a_cut_keeps_the_executable_that_it_dispatches(invented):
    executable = "flow.executable private @{0} {{\nflow.executable.export public @f\nbuiltin.module {{\n{1}}}\n}}\n"
    text = executable.format("used", function("f", "math.sin")) + executable.format("spare", function("f", "math.cos"))
    text += """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = flow.dispatch @spare::@f(%x) : (tensor<4xf32>) -> tensor<4xf32>
      %1 = flow.dispatch @used::@f(%0) : (tensor<4xf32>) -> tensor<4xf32>
      return %1 : tensor<4xf32>
    }"""
    culprit = next(invented(text, None, when("@used::@f", "math.sin"), entry="main"))
    assert culprit.nodes[0].name == "%1" and culprit.ops == ["flow.dispatch", "math.sin"]
    assert "@spare" not in culprit.program.to_text()


def test_the_types_of_a_second_region_are_not_the_results():
    program = irrun.load("""func.func @main(%x: tensor<4xf32>) -> tensor<2xf32> {
      %0 = flow.dispatch.workgroups(%x) : (tensor<4xf32>) -> tensor<2xf32> = (%a: !my.in, %b: !my.out) {
        flow.return
      } count() -> (index, index, index) {
        %i, %j, %k = my.count()
        flow.return %i, %j, %k : index, index, index
      }
      return %0 : tensor<2xf32>
    }""")
    assert str(program.nodes[0].outputs[0].type) == "f32[2]"


@needs_cases
@pytest.mark.slow
def test_two_functions_on_a_real_tool():
    tool = irrun.backend(
        "command", argv=["iree-opt", "--one-shot-bufferize=bufferize-function-boundaries", "{program}"]
    )
    (culprit,) = irrun.find_culprits(FAULTS / "two-functions.mlir", backend=tool, progress=False)
    text = culprit.program.to_text()
    assert (culprit.ops, culprit.confirmed) == (["scf.for"], True) and "@second" in text and "@first" not in text


@needs_cases
@pytest.mark.slow
def test_a_dump_of_dispatches_reduces_to_one():
    script = 'iree-opt "$0" >/dev/null || exit 2; if grep -q arith.divf "$0"; then echo "error: no"; exit 1; fi'
    tool, args = irrun.backend("command", argv=["sh", "-c", script, "{program}"]), (np.ones((1, 8, 8, 4), "f"),)
    culprit = next(irrun.find_culprits(FAULTS / "conv.dispatch-creation.mlir", args, backend=tool, progress=False))
    assert ([node.op for node in culprit.program.nodes], culprit.confirmed) == (["flow.dispatch.workgroups"], True)
    assert [op for op in culprit.ops if op.startswith("linalg.")] == ["linalg.generic"]
