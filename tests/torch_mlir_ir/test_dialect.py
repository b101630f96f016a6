"""Hand-written torch dialect: control flow, lists, mutable tensors, and what is refused."""

import contextlib
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SHORT = {"V": "!torch.vtensor<[2,3],f32>", "T": "!torch.tensor<[2,3],f32>", "L": "!torch.list<int>"}
SHORT |= {"I": "!torch.int", "B": "!torch.bool", "F": "!torch.float", "N": "!torch.none"}


def function(body, result="V", inputs="%x: V", attributes=""):
    """`body` ends by defining `%r`. Single capitals stand for the types in SHORT."""
    text = f"""func.func @main({inputs}) -> {result} {attributes} {{
      %none = torch.constant.none
      %true = torch.constant.bool true
      %int0 = torch.constant.int 0
      %int1 = torch.constant.int 1
      %int2 = torch.constant.int 2
      {body}
      return %r : {result}
    }}"""
    return re.sub(r"\b[VTLIBFN]\b", lambda match: SHORT[match[0]], text)


def result(text, *args):
    return irrun.run(text, args or (X,)).outputs[0]


def test_a_loop_holding_a_branch():
    text = function("""
      %n = torch.aten.size.int %x, %int1 : V, I -> I
      %r = torch.prim.Loop %n, %true, init(%x) {
      ^bb0(%i: I, %acc: V):
        %odd = torch.aten.eq.int %i, %int1 : I, I -> B
        %next = torch.prim.If %odd -> (V) {
          %a = torch.aten.mul.Scalar %acc, %int2 : V, I -> V
          torch.prim.If.yield %a : V
        } else {
          %b = torch.aten.add.Tensor %acc, %x, %int1 : V, V, I -> V
          torch.prim.If.yield %b : V
        }
        torch.prim.Loop.condition %true, iter(%next : V)
      } : (I, B, V) -> V""")
    np.testing.assert_array_equal(result(text), (X + X) * 2 + X)


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr("irrun._dialects.torch_mlir.structure.MAX_ITERATIONS", 10)
    text = function("""
      %n = torch.constant.int 9223372036854775807
      %r = torch.prim.Loop %n, %true, init(%x) {
      ^bb0(%i: I, %acc: V):
        torch.prim.Loop.condition %true, iter(%acc : V)
      } : (I, B, V) -> V""")
    with pytest.raises(irrun.IrrunError, match="did not end"):
        result(text)


def test_a_list_grows_in_a_loop():
    body = """
      %sizes = torch.prim.ListConstruct : () -> L
      torch.prim.Loop %int2, %true, init() {
      ^bb0(%i: I):
        %j = torch.aten.sub.int %int1, %i : I, I -> I
        %size = torch.aten.size.int %x, %j : V, I -> I
        %same = torch.aten.append.t %sizes, %size : L, I -> L
        torch.prim.Loop.condition %true, iter()
      } : (I, B) -> ()
      %r = torch.aten.view %x, %sizes : V, L -> !torch.vtensor<[?,?],f32>"""
    np.testing.assert_array_equal(result(function(body, "!torch.vtensor<[?,?],f32>")), X.reshape(3, 2))


def test_a_value_tensor_has_no_strides():
    body = """
      %t = torch.aten.t %x : V -> !torch.vtensor<[3,2],f32>
      %shape = torch.aten.size %x : V -> L
      %r = torch.aten.view %t, %shape : !torch.vtensor<[3,2],f32>, L -> V"""
    for x in (X, np.asfortranarray(X)):
        np.testing.assert_array_equal(result(function(body), x), X.T.reshape(2, 3))


def test_an_unrefined_result_has_the_dtype_that_aten_gives():
    half = "!torch.vtensor<[2,3],f16>"
    body = f"""
      %r = torch.shape.calculate {{
        %y = torch.aten.tanh %x : {half} -> !torch.vtensor
        torch.shape.calculate.yield %y : !torch.vtensor
      }} shapes {{
        %s = torch.aten.size %x : {half} -> L
        torch.shape.calculate.yield.shapes %s : L
      }} : !torch.vtensor"""
    found = result(function(body, "!torch.vtensor", f"%x: {half}"), X.astype(np.float16))
    np.testing.assert_array_equal(found, np.tanh(X).astype(np.float16), strict=True)


def test_builtin_integers_take_their_sign_from_the_torch_type():
    byte = "!torch.vtensor<[2],ui8>"
    body = f"""
      %b = torch_c.to_builtin_tensor %x : {byte} -> tensor<2xi8>
      %y = torch_c.from_builtin_tensor %b : tensor<2xi8> -> {byte}
      %two = torch_c.to_i64 %int2
      %n = torch_c.from_i64 %two
      %r = torch.aten.floor_divide.Scalar %y, %n : {byte}, I -> {byte}"""
    assert result(function(body, byte, f"%x: {byte}"), np.uint8([200, 7])).tolist() == [100, 3]


MUTABLE = """
  %t = torch.copy.to_tensor %x : T
  %before = torch.copy.to_vtensor %t : V
  %row = torch.aten.select.int %t, %int0, %int1 : T, I, I -> !torch.tensor<[3],f32>
  %same = torch.aten.mul_.Scalar %row, %int2 : !torch.tensor<[3],f32>, I -> !torch.tensor<[3],f32>
"""


def test_a_write_reaches_views_and_no_values():
    trace = irrun.run(function(MUTABLE + "%r = torch.copy.to_vtensor %t : V"), (X,))
    np.testing.assert_array_equal(trace.outputs[0], X * [[1], [2]])
    for name in ("%x", "%t", "%before"):
        np.testing.assert_array_equal(trace[name], np.arange(6).reshape(2, 3))


def test_an_input_is_overwritten_only_inside_the_run():
    body = """
      %old = torch.copy.to_vtensor %x : V
      %new = torch.aten.neg %old : V -> V
      torch.overwrite.tensor.contents %new overwrites %x : V, T
      %now = torch.copy.to_vtensor %x : V
      %r = torch.aten.sub.Tensor %now, %old, %int1 : V, V, I -> V"""
    x = X.copy()
    np.testing.assert_array_equal(result(function(body, inputs="%x: T"), x), -2 * X)
    np.testing.assert_array_equal(x, X)


def test_training_leaves_statistics_that_are_values_alone():
    body = """
      %f = torch.constant.float 5.000000e-01
      %m = torch.vtensor.literal(dense<[1.0, 2.0, 3.0]> : tensor<3xf32>) : S
      %r = torch.aten.batch_norm %x, %none, %none, %m, %m, %true, %f, %f, %true : V, N, N, S, S, B, F, F, B -> V"""
    trace = irrun.run(function(body.replace("S", "!torch.vtensor<[3],f32>")), (X,))
    np.testing.assert_allclose(trace.outputs[0], (X - X.mean(0)) / np.sqrt(X.var(0) + 0.5), rtol=1e-6)
    assert trace["%m"].tolist() == [1, 2, 3]


REFUSED = {
    "inside a region": """
      %t = torch.copy.to_tensor %x : T
      torch.prim.If %true -> () {
        %u = torch.aten.neg_ %t : T -> T
        torch.prim.If.yield
      } else {
        torch.prim.If.yield
      }
      %r = torch.copy.to_vtensor %t : V""",
    "list or tuple": """
      %t = torch.copy.to_tensor %x : T
      %l = torch.prim.ListConstruct %t : (T) -> !torch.list<tensor>
      %u = torch.aten.neg_ %t : T -> T
      %v = torch.aten.__getitem__.t %l, %int0 : !torch.list<tensor>, I -> T
      %r = torch.copy.to_vtensor %v : V""",
    "cannot change": """
      %u = torch.aten.neg_ %x : V -> V
      %r = torch.aten.add.Tensor %x, %u, %int1 : V, V, I -> V""",
    "assertion failed: too few": """
      %no = torch.aten.gt.int %int1, %int2 : I, I -> B
      torch.runtime.assert %no, "too few"
      %r = torch.aten.neg %x : V -> V""",
    "no kernel for torch.aten.invented": '%r = torch.operator "torch.aten.invented"(%x) : (V) -> V',
    "no kernel for torch.aten.from_file": """
      %name = torch.constant.str "weights.bin"
      %r = torch.operator "torch.aten.from_file"(%name) : (!torch.str) -> V""",
    "does not fit": "%r = torch.aten.neg %x, %x : V, V -> V",
    "where the node declares": "%r = torch.aten.gt.Scalar %x, %int1 : V, I -> V",
    "dtype numbered 12": """
      %qint8 = torch.constant.int 12
      %r = torch.prims.convert_element_type %x, %qint8 : V, I -> V""",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_right_is_refused(reason):
    program = irrun.load(function(REFUSED[reason]), (X,))
    with pytest.raises(irrun.IrrunError, match=reason):
        irrun.run(program)


ONNX = "attributes {torch.onnx_meta.opset_version = 17 : si64}"
ONNX_IF = function(
    """%r = torch.operator "onnx.If"(%c) : (!torch.vtensor<[],i1>) -> V {
      %else = torch.operator "onnx.Neg"(%x) : (V) -> V
      torch.operator_terminator %else : V
    }, {
      %top = torch.operator "onnx.Constant"() {torch.onnx.value = dense<2.0> : tensor<f32>} : () -> S
      %then = torch.operator "onnx.Clip"(%x, %none, %top) : (V, N, S) -> V
      torch.operator_terminator %then : V
    }""".replace("S", "!torch.vtensor<[],f32>"),
    inputs="%c: !torch.vtensor<[],i1>, %x: V",
    attributes=ONNX,
)


def test_the_else_branch_of_an_onnx_if_comes_first():
    np.testing.assert_array_equal(result(ONNX_IF, np.array(True), X), np.minimum(X, 2))
    np.testing.assert_array_equal(result(ONNX_IF, np.array(False), X), -X)


def test_torch_onnx_runs_without_torch():
    script = "import sys, irrun; irrun.run(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, ONNX_IF], check=True)


def test_reduction_axes_may_be_an_input(cases):
    folder = cases / "founding" / "reduce-runtime-axes"
    x, axes = np.load(folder / "inputs.npz").values()
    relu = np.maximum(x, 0)
    expected = np.tanh((relu * x).sum(1, keepdims=True) + relu.sum(tuple(axes), keepdims=True))
    np.testing.assert_allclose(irrun.run(folder / "model.mlir", folder / "inputs.npz").outputs[0], expected, rtol=1e-6)


def test_a_dynamic_tensor_is_squeezed_to_its_static_type(cases):
    folder = cases / "founding" / "squeeze-return-type"
    logits = np.load(folder / "inputs.npz")["arr_1"]
    outputs = irrun.run(folder / "model.mlir", folder / "inputs.npz").outputs
    np.testing.assert_array_equal(outputs, np.moveaxis(logits, 2, 0))


def test_an_imported_scalar_type_may_stand_for_an_unknown_rank():
    unknown = "!torch.vtensor<[],f32>"
    body = f"""
      %y = torch.operator "onnx.Neg"(%x) : (V) -> {unknown}
      %r = torch.operator "onnx.Exp"(%y) : ({unknown}) -> V"""
    np.testing.assert_allclose(result(function(body, attributes=ONNX)), np.exp(-X))
    with pytest.raises(irrun.IrrunError, match=r"declares i32"):
        result(function(body.replace("[],f32", "[],si32"), attributes=ONNX))


@pytest.mark.parametrize(
    "op", ['torch.operator "onnx.Constant"() {{torch.onnx.value = {}}} : () ->', "torch.vtensor.literal({}) :"]
)
def test_a_signless_constant_takes_the_sign_of_its_result(op):
    byte = "!torch.vtensor<[2],ui8>"
    body = f"%r = {op.format('dense<[-1, 3]> : tensor<2xi8>')} {byte}"
    assert result(function(body, byte, attributes=ONNX)).tolist() == [255, 3]


def test_the_reader_knows_every_op_that_gives_a_view():
    import torch

    from irrun._formats.mlir.torch_values import VIEWS

    names = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and not schema.is_mutable and schema.arguments and schema.returns
        if str(schema.arguments[0].type) == "Tensor" and schema.arguments[0].alias_info and schema.returns[0].alias_info
    }
    sparse = {"coalesce", "indices", "values", "crow_indices", "col_indices", "ccol_indices", "row_indices"}
    assert {name for name in names - VIEWS - sparse if not name.startswith("_")} == set()


def test_dictionaries_tuples_and_lists_of_a_tensors_elements():
    ints, table = "!torch.vtensor<[2],si64>", "!torch.dict<str, list<int>>"
    body = f"""
      %key = torch.constant.str "sizes"
      %list = torch.prim.tolist(%x) : {ints} -> L
      %table = torch.prim.DictConstruct keys(%key : !torch.str) values(%list : L) -> {table}
      %found = torch.aten.__getitem__.Dict_str %table, %key : {table}, !torch.str -> L
      %a, %b = torch.prim.ListUnpack %found : L -> I, I
      %pair = torch.prim.TupleConstruct %a, %b : I, I -> !torch.tuple<int, int>
      %last = torch.prim.TupleIndex %pair, %int1 : !torch.tuple<int, int>, I -> I
      %r = torch.aten.floordiv.int %a, %last : I, I -> I"""
    assert result(function(body, "I", f"%x: {ints}"), np.array([-7, 2])) == -4


SYMBOLS = """
  %s = torch.symbolic_int "s0" {min_val = 3, max_val = 9} : I
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0 * 2 + 1)> : !torch.vtensor<[?],f32>
  %r = torch.aten.len.Tensor %x : !torch.vtensor<[?],f32> -> I"""
SYMBOLIC = function(SYMBOLS, "I", "%x: !torch.vtensor<[?],f32>")


def test_a_bound_shape_decides_what_an_input_may_be():
    assert irrun.run(SYMBOLIC).outputs == [7]
    with pytest.raises(irrun.IrrunError, match=r"must have the form 2\*s0 \+ 1"):
        result(SYMBOLIC, np.zeros(8, np.float32))
    with pytest.raises(irrun.IrrunError, match="cannot run"):
        irrun.run(SYMBOLIC.replace("len.Tensor %x", "neg.int %s"))


@pytest.mark.filterwarnings("ignore:The text")
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from([SYMBOLIC, ONNX_IF, *map(function, REFUSED.values())]), st.randoms(use_true_random=False))
def test_damaged_text_runs_or_is_refused(text, random):
    words = text.split(" ")
    filled = [index for index, word in enumerate(words) if word.strip()]
    words[random.choice(filled)] = random.choice(["", words[random.choice(filled)]])
    with contextlib.suppress(irrun.IrrunError):
        assert isinstance(irrun.run(" ".join(words)).outputs, list)
