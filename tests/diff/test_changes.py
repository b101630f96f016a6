"""Changes that leave the dataflow of the entry function as it was."""

import pytest

import irrun

MODULE = """#rows = affine_map<(d0, d1) -> (d0, d1)>
module attributes {mine.level = 1 : i32} {
  util.global private @table = dense<[1, 2]> : tensor<2xi32>
  func.func @main(%x: tensor<4x4xf32> {mine.aliased = false}, %m: memref<4xf32>, %v: f32) -> tensor<2x2xf32> {
    %i = arith.constant 0 : index
    %first = memref.alloc() : memref<4xf32>
    %second = memref.alloc() : memref<4xf32>
    memref.copy %first, %second : memref<4xf32> to memref<4xf32>
    memref.store %v, %m[%i] : memref<4xf32>
    %old = memref.load %m[%i] : memref<4xf32>
    %0 = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]}
      outs(%x : tensor<4x4xf32>) {
    ^bb0(%a: f32):
      memref.store %a, %first[%i] : memref<4xf32>
      linalg.yield %old : f32
    } -> tensor<4x4xf32>
    %1 = tensor.extract_slice %0[0, 0] [2, 2] [1, 1] : tensor<4x4xf32> to tensor<2x2xf32>
    return %1 : tensor<2x2xf32>
  }
  func.func @other(%y: f32) -> f32 {
    %0 = math.exp %y : f32
    return %0 : f32
  }
}"""
STORE, LOAD = (f"    {line} %m[%i] : memref<4xf32>\n" for line in ("memref.store %v,", "%old = memref.load"))
HLO = """HloModule m
fused { p = f32[2,3] parameter(0)
  ROOT s = f32[2,3] sine(p) }
ENTRY main { x = f32[2,3] parameter(0)
  f = f32[2,3] fusion(x), kind=kLoop, calls=fused
  ROOT r = f32[2,3]{1,0} tanh(f) }"""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("-> (d0, d1)>", "-> (d1, d0)>", "%0 (linalg.generic) changed indexing_maps from [affine_map<(d0, d1) -> (d0"),
        ("%0[0, 0]", "%0[1, 2]", "%1 (tensor.extract_slice) changed offsets from [0, 0] to [1, 2]."),
        ("dense<[1, 2]>", "dense<[1, 3]>", "@table (util.global) changed"),
        ("math.exp", "math.log", "In @other (func.func): %0 (math.exp) changed to %0 (math.log)."),
        ("level = 1", "level = 2", "The module changed mine.level from 1 : i32 to 2 : i32."),
        ("aliased = false", "aliased = true", "changed mine.aliased of argument 0 from false to true."),
        ("0 : index", "0 : i64", "from index to i64"),
        ("%a, %first", "%a, %second", "from %second, not from %first"),
        (STORE + LOAD, LOAD + STORE, "moved past an op with side effects"),
    ],
)
def test_a_change_anywhere_in_mlir_is_named(old, new, said):
    found = irrun.diff(MODULE, MODULE.replace(old, new), entry="main")
    assert said in found.changes[0]
    assert "No changes" not in found.summary


def test_names_of_symbols_and_aliases_are_no_change():
    other = MODULE.replace("@other", "@another").replace("@table", "@list").replace("#rows", "#map")
    assert irrun.diff(MODULE, other, entry="main").changes == []
    alias, _, rest = MODULE.partition("\n")
    assert irrun.diff(MODULE, rest.replace("#rows", alias.partition(" = ")[2]), entry="main").changes == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("chlo.tan %x : {t} -> {t}", "stablehlo.tan %x : {t}"),
        ("mhlo.add %x, %x : {t}", "stablehlo.add %x, %x : {t}"),
        (
            "stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : ({t}, {t}) -> {t}",
            "stablehlo.dot %x, %x : ({t}, {t}) -> {t}",
        ),
    ],
)
def test_another_op_for_the_same_result_is_a_change(old, new):
    texts = (f"func.func @main(%x: {{t}}) -> {{t}} {{\n%0 = {op}\nreturn %0 : {{t}}\n}}" for op in (old, new))
    found = irrun.diff(*(text.replace("{t}", "tensor<2x2xf32>") for text in texts))
    assert (found.ok, found.changes) == (True, [f"%0 ({old.split()[0]}) changed to %0 ({new.split()[0]})."])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{1,0}", "{0,1}", "r (hlo.tanh) changed type from f32[2,3] to f32[2,3]{0,1}."),
        ("fusion(x), kind=kLoop, calls=fused", "sine(x)", "1 hlo.fusion was removed."),
        ("kLoop", "kInput", "f (hlo.fusion) was changed"),
        ("tanh(f)", 'tanh(f), frontend_attributes={fast="1"}', "gained frontend_attributes"),
        ("HloModule m", "HloModule m, is_scheduled=true", "gained is_scheduled=true"),
    ],
)
def test_what_leaves_hlos_results_alone_is_still_a_change(old, new, said):
    found = irrun.diff(HLO, HLO.replace(old, new))
    assert found.ok
    assert said in found.changes[0]


def test_an_operand_that_is_equal_on_these_inputs_is_still_another():
    text = """<ir_version: 9, opset_import: ["" : 18]> main (float[4] x) => (float[4] y, float[4] b) {
      a = Exp (x)  b = Abs (a)  y = Sin (%s) }"""
    found = irrun.diff(text % "a", text % "b")
    assert (found.ok, found.changes) == (True, ["y (onnx.Sin) takes operand 0 from b, not from a."])


def test_an_axis_is_not_changed_by_a_rank_that_one_side_does_not_know():
    text = """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]> main (float[2,4] x) => (float[2,4] y) {
      a = %s (x)  y = Softmax <axis = %d> (a) }"""
    assert not any("axis" in each for each in irrun.diff(text % ("Relu", -1), text % ("mine.Relu", -1)).changes)
    assert not any("axis" in each for each in irrun.diff(text % ("mine.Relu", -1), text % ("Relu", 1)).changes)
    assert any("changed axis" in each for each in irrun.diff(text % ("Relu", 0), text % ("mine.Relu", -1)).changes)


@pytest.mark.parametrize("level", ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"])
def test_onnxruntimes_optimizer_leaves_softmax_and_flatten(level, cases, tmp_path):
    import onnxruntime

    options, model = onnxruntime.SessionOptions(), cases / "faults" / "cnn.onnx"
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(model, options)
    found = irrun.diff(model, tmp_path / "optimized.onnx")
    assert not any("Softmax" in each or "Flatten" in each for each in found.changes)
    assert list(found.table.query("op in ('onnx.Softmax', 'onnx.Flatten')")["change"]) == ["same"] * 2


def test_a_changed_op_in_an_executable_is_named(cases):
    (change,) = irrun.diff(*(cases / "faults" / f"executable.{side}.mlir" for side in "ab")).changes
    assert change.startswith("In the body of %1 (flow.dispatch): ")
    assert "/%3 (math.absf) changed to @main_dispatch_0" in change and change.endswith("/%3 (math.exp).")
