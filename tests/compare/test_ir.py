import numpy as np
import onnx
import pytest

import irrun
from irrun._judge.exposure import flattened

CALLS = """
func.func private @layer(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.tanh %x : tensor<8xf32>
  %1 = stablehlo.cosine %0 : tensor<8xf32>
  return %1 : tensor<8xf32>
}
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %a = stablehlo.multiply %x, %x : tensor<8xf32>
  %b = call @layer(%a) : (tensor<8xf32>) -> tensor<8xf32>
  %c = call @layer(%b) : (tensor<8xf32>) -> tensor<8xf32>
  %d = stablehlo.add %c, %x : tensor<8xf32>
  return %d : tensor<8xf32>
}
"""
LOOP = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %r:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<f32>, tensor<8xf32>
  cond {
    %three = stablehlo.constant dense<3.0> : tensor<f32>
    %go = stablehlo.compare LT, %i, %three : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1.0> : tensor<f32>
    %next = stablehlo.add %i, %one : tensor<f32>
    %t = stablehlo.tanh %y : tensor<8xf32>
    %c = stablehlo.cosine %t : tensor<8xf32>
    stablehlo.return %next, %c : tensor<f32>, tensor<8xf32>
  }
  return %r#1 : tensor<8xf32>
}
"""
ONNX = """
<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
model (float[3, 3] x) => (float[3, 3] y) {
  a = Mul(x, x)
  b = LeakyRelu<alpha = 0.01>(x)
  c = com.microsoft.CDist<metric = "euclidean">(b, x)
  y = Add(a, c)
}
"""
CHANGED = {"alpha": 0.0101, "metric": "sqeuclidean"}
SQUARE = (np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3),)
X = (np.linspace(-1, 1, 8, dtype=np.float32),)


def sine_for_cosine(text, example_inputs):
    program = irrun.load(text.replace("stablehlo.cosine", "stablehlo.sine"))
    return lambda *inputs: irrun.run(program, inputs).outputs


def altered(op):
    def backend(model, example_inputs):
        import onnxruntime

        for node in model.graph.node:
            if node.op_type == op:
                (attribute,) = node.attribute
                node.attribute[0].CopyFrom(onnx.helper.make_attribute(attribute.name, CHANGED[attribute.name]))
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [each.name for each in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))

    return backend


def test_the_ops_of_called_functions_are_judged_one_by_one():
    comparison = irrun.compare(CALLS, X, backend=sine_for_cosine)
    assert list(comparison.table["verdict"]) == ["agrees", "at fault", "at fault", "inherited"]
    assert comparison.first_mismatch is comparison.program.nodes[1].regions[0].nodes[1]
    expanded = comparison.expanded
    assert list(expanded["verdict"][1:5]) == ["agrees", "at fault", "inherited", "at fault"]
    assert list(expanded["call"]) == ["", "%b", "%b", "%c", "%c", ""]
    ((actual, expected, _),) = comparison.tensors(comparison.first_mismatch.name)
    np.testing.assert_allclose([actual, expected], [f(np.tanh(X[0] ** 2)) for f in (np.sin, np.cos)], rtol=1e-5)
    ((returned, *_),) = comparison.tensors("b")
    np.testing.assert_array_equal(returned, actual)


def test_a_fault_in_a_loop_is_blamed_on_the_op_inside():
    comparison = irrun.compare(LOOP, X, backend=sine_for_cosine)
    assert comparison.first_mismatch.op == "stablehlo.cosine" and comparison.table["verdict"][1] == "at fault"


@pytest.mark.parametrize("text", [CALLS, LOOP])
@pytest.mark.parametrize("backend", ["xla", pytest.param("iree", marks=pytest.mark.slow)])
def test_a_real_compiler_raises_no_alarm(text, backend):
    comparison = irrun.compare(text, X, backend=backend)
    assert comparison.ok and comparison.table["verdict"].iloc[-1] == "agrees"


def test_an_op_that_the_engine_lacks_is_not_comparable_and_what_follows_is():
    model = onnx.parser.parse_model(ONNX)
    assert list(irrun.compare(model, SQUARE).table["verdict"]) == ["agrees", "agrees", "not comparable", "agrees"]
    assert irrun.compare(model, SQUARE, backend=altered("LeakyRelu")).first_mismatch.op == "onnx.LeakyRelu"


def test_another_backend_is_a_reference_for_such_an_op_too():
    comparison = irrun.compare(onnx.parser.parse_model(ONNX), SQUARE, backend=altered("CDist"), reference="onnxruntime")
    assert list(comparison.table["verdict"][:3]) == ["agrees", "agrees", "at fault"]


def drawing(model, example_inputs, *, index):
    return lambda x: (x, np.full((1, 8), index, np.int32))


def test_two_backends_that_agree_on_such_an_op_do_not_vouch_for_a_random_result():
    model = """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]> g (float[1,4] x) => (float[1,4] a, int32[1,8] b) {
        a = mine.Unheard (x)
        b = Multinomial <sample_size = 8> (x)
    }"""
    ours, theirs = (irrun.backend(drawing, index=index) for index in (99, 0))
    comparison = irrun.compare(model, np.ones((1, 4), np.float32), backend=ours, reference=theirs)
    assert not comparison.ok and comparison.first_mismatch is None and "random numbers" in comparison.summary


def test_an_inlined_value_does_not_take_the_place_of_one_with_its_name_in_a_region():
    text = """
    func.func private @three() -> tensor<f32> {
      %cst = stablehlo.constant dense<3.0> : tensor<f32>
      return %cst : tensor<f32>
    }
    func.func @main() -> tensor<f32> {
      %0 = call @three() : () -> tensor<f32>
      %1 = "stablehlo.map"(%0) ({
      ^bb0(%a: tensor<f32>):
        %cst = stablehlo.constant dense<5.0> : tensor<f32>
        %2 = stablehlo.add %a, %cst : tensor<f32>
        stablehlo.return %2 : tensor<f32>
      }) {dimensions = array<i64>} : (tensor<f32>) -> tensor<f32>
      return %1 : tensor<f32>
    }"""
    flat, _ = flattened(irrun.load(text))
    assert irrun.run(flat.to_text()).outputs == [8]
