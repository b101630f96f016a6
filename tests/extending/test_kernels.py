"""A registered kernel gets the same plain values in every dialect, and is not taken on trust."""

import ml_dtypes
import numpy as np
import pytest

import irrun
from extending.toys import KERNELS, PROGRAM, SCALE, X, chain, scale, square
from gpu import switch

ONNX = """
<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]>
main (float[3] x) => (float[3] z) { y = com.example.Scale <by = 2.0> (x)  z = Identity(y) }
"""
TORCH_MLIR = """
func.func @main(%x: !torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
    attributes {torch.onnx_meta.opset_version = 20 : si64} {
  %0 = torch.operator "NAME"(%x) {torch.onnx.by = 2.0 : f32} : (!torch.vtensor<[3],f32>) -> !torch.vtensor<[3],f32>
  return %0 : !torch.vtensor<[3],f32>
}"""
STABLEHLO = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.custom_call @my_scale(%x) {api_version = 4 : i32, backend_config = {by = 2.0 : f32},
       mhlo.sharding = "{replicated}"} : (tensor<3xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}"""
HLO = """HloModule m
ENTRY main {
  x = f32[3]{0} parameter(0)
  ROOT y = f32[3]{0} custom-call(x), custom_call_target="my_scale", operand_layout_constraints={f32[3]{0}}, \
api_version=API_VERSION_TYPED_FFI, backend_config={by = 2.000000e+00 : f32}
}"""
SOURCES = [
    ("toy.scale", chain(SCALE)),
    ("toy.scale", chain(SCALE).replace('"toy.scale"(%0)', "toy.scale %0")),
    ("com.example.Scale", ONNX),
    ("onnx.Scale", TORCH_MLIR.replace("NAME", "onnx.Scale")),
    ("com.example.Scale", TORCH_MLIR.replace("NAME", "com.example.Scale")),
    ("my_scale", STABLEHLO),
    ("my_scale", HLO),
]


def run(source, *args):
    return irrun.run(source, args or (X,)).outputs


@pytest.mark.parametrize(("name", "text"), SOURCES, ids=range(len(SOURCES)))
def test_one_kernel_serves_every_dialect_under_the_name_that_the_error_gives(kernel, name, text):
    program = irrun.load(text, (X,))
    with pytest.raises(irrun.IrrunError, match=rf"no kernel for .* @irrun.register_kernel\('{name}'\)"):
        irrun.run(program)
    kernel(name, scale)
    trace = irrun.run(program)
    np.testing.assert_array_equal(trace.outputs[0], X * 2)
    assert not trace.to_frame().delegated.any()
    irrun.register_kernel(name, None)
    with pytest.raises(irrun.IrrunError, match="no kernel"):
        irrun.run(program)


def test_attributes_are_plain_values(kernel):
    seen = {}
    kernel("toy.note", lambda xp, x, **attributes: seen.update(attributes) or x)
    run(chain('toy.note {n = 3 : i64, s = "a", on, xs = [1, 2], d = {t = dense<[1.5]> : tensor<1xf32>}}'))
    assert seen.pop("d")["t"].tolist() == [1.5]
    assert seen == {"n": 3, "s": "a", "on": True, "xs": (1, 2)}


def test_a_custom_call_with_opaque_options_and_a_tuple(kernel):
    kernel("split", lambda xp, x, *, backend_config: (x * len(backend_config), x > 0))
    text = """HloModule m
    ENTRY main {
      x = f32[3] parameter(0)
      both = (f32[3], pred[3]) custom-call(x), custom_call_target="split", backend_config="abc"
      ROOT again = (f32[3], pred[3]) custom-call(x), custom_call_target="split", backend_config={"a":1}
    }"""
    trace = irrun.run(text, (X,))
    np.testing.assert_array_equal(trace["both"][0], X * 3)
    assert [each.tolist() for each in trace.outputs] == [(X * 7).tolist(), [False, True, True]]


def test_a_kernel_may_ask_for_its_result_types_and_regions(kernel):
    def fill(xp, *, result_shapes, result_dtypes, regions):
        return xp.full(result_shapes[0], regions[0](xp.float32(3))[0], result_dtypes[0])

    kernel("toy.fill", fill)
    text = """func.func @main() -> tensor<2xf32> {
      %0 = "toy.fill"() ({
      ^bb0(%a: tensor<f32>):
        %n = stablehlo.negate %a : tensor<f32>
        "toy.yield"(%n) : (tensor<f32>) -> ()
      }) : () -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }"""
    assert irrun.run(text).outputs[0].tolist() == [-3, -3]


def test_in_a_reduction_an_op_is_not_taken_for_its_namesake(kernel):
    kernel("toy.add", lambda xp, a, b: xp.maximum(a, b))
    text = """func.func @main(%x: tensor<3xf32>, %zero: tensor<f32>) -> tensor<f32> {
      %0 = "stablehlo.reduce"(%x, %zero) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = "toy.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
        stablehlo.return %c : tensor<f32>
      }) {dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }"""
    assert run(text.replace("f32", "i32"), np.int32([1, 3, 2]), np.int32(0))[0] == 3


def test_narrow_floats_are_computed_in_float32_and_rounded_once(kernel):
    kernel("toy.sum", lambda xp, x: xp.broadcast_to(x.sum(), x.shape))
    (result,) = run(chain("toy.sum", type="tensor<4096xbf16>"), np.ones(4096, ml_dtypes.bfloat16))
    assert result.dtype == ml_dtypes.bfloat16 and result[0] == 4096


def test_a_kernel_may_reuse_its_buffer(kernel):
    buffer = np.empty(3, np.float32)
    kernel("toy.shift", lambda xp, x: np.add(x, 1, out=buffer))
    np.testing.assert_array_equal(irrun.run(chain("toy.shift", "toy.shift"), (X,))["%1"], X + 1)


def in_place(xp, x, by):
    x *= by
    return x


MISBEHAVING = {
    r"failed in line \d+ of test_kernels.py: ZeroDivisionError": lambda xp, x, by: 1 / 0,
    r"result is f32\[2\] where the node declares f32\[3\]": lambda xp, x, by: x[:2],
    r"result is f64\[3\] where the node declares f32\[3\]": lambda xp, x, by: x * np.float64(by),
    r"returned 2 result\(s\) where the op has 1": lambda xp, x, by: (x, x),
    r"returned 0 result": lambda xp, x, by: None,
    "returned a list": lambda xp, x, by: x.tolist(),
    "wrote to an operand": in_place,
    "does not take the attribute by": lambda xp, x: x,
    "cannot be called with xp, 1 operand.*missing": lambda xp, x, y, by: x,
}


@pytest.mark.parametrize("message", MISBEHAVING)
def test_a_kernel_that_misbehaves_is_named_with_its_node(kernel, message):
    kernel("toy.scale", MISBEHAVING[message])
    x = X.copy()
    with pytest.raises(irrun.IrrunError, match=rf"The kernel .*test_kernels\.\S+, on %1, .*{message}"):
        run(chain(SCALE), x)
    np.testing.assert_array_equal(x, X)


def test_syntax_that_hides_the_operands_is_not_guessed_at(kernel):
    kernel("toy.scale", scale)
    text = chain("toy.scale").replace('"toy.scale"(%0)  : (tensor<3xf32>) ->', "toy.scale by 2.0 of %0 :")
    with pytest.raises(irrun.IrrunError, match="mlir-print-op-generic"):
        run(text)


def test_step_diff_and_find_nan(kernel):
    for name, function in KERNELS.items():
        kernel(name, function)
    stepper = irrun.step(PROGRAM, (X,))
    stepper.run_until("toy.square")
    np.testing.assert_array_equal(stepper.outputs[0], 4 * X * X)
    assert irrun.diff(PROGRAM, PROGRAM, (X,)).ok
    assert irrun.diff(PROGRAM, PROGRAM.replace("2.0", "3.0"), (X,)).first_mismatch.op == "toy.scale"
    kernel("toy.square", lambda xp, x: xp.sqrt(x))
    assert irrun.find_nan(PROGRAM, (X,)).node.op == "toy.square"


def test_on_a_device_a_kernel_gets_that_devices_arrays(kernel, monkeypatch):
    device, seen = switch.select(monkeypatch), []
    kernel("toy.scale", lambda xp, x, by: seen.append(xp) or xp.multiply(x, by))
    np.testing.assert_array_equal(irrun.run(chain(SCALE), (X,), device=device).outputs[0], 2 * X)
    assert len(seen) == 1 and seen[0] is not np
    kernel("toy.scale", in_place)
    with pytest.raises(irrun.IrrunError, match="wrote to an operand"):
        irrun.run(chain(SCALE), (X,), device=device)


@pytest.mark.parametrize(
    "name", ["stablehlo.add", "mhlo.add", "hlo.add", "onnx.Add", "onnx.If", "Sharding", "TopK", "torch.constant.int"]
)
def test_irruns_own_kernels_are_replaced_only_on_request(name):
    with pytest.raises(irrun.IrrunError, match="replace=True"):
        irrun.register_kernel(name, square)


def test_undoing_a_replacement_brings_back_irruns_kernel(kernel):
    kernel("stablehlo.negate", square, replace=True)
    np.testing.assert_array_equal(run(chain("stablehlo.negate"))[0], X * X)
    irrun.register_kernel("stablehlo.negate", None)
    np.testing.assert_array_equal(run(chain("stablehlo.negate"))[0], -X)


def test_a_cell_may_run_again_but_not_replace_another_package_unasked(kernel):
    cell = "@irrun.register_kernel('toy.square'{})\ndef mine(xp, x): return x * 0 + {}"
    notebook = {"__name__": "__main__", "irrun": irrun}
    kernel("toy.square", square)
    with pytest.raises(irrun.IrrunError, match=r"already registered, by \w+. Pass replace=True"):
        exec(cell.format("", 1), notebook)
    exec(cell.format(", replace=True", 1), notebook)
    exec(cell.format("", 2), notebook)
    assert run(chain("toy.square"))[0].tolist() == [2, 2, 2] == notebook["mine"](np, X).tolist()
    for _ in range(2):
        exec("irrun.register_kernel('toy.square', None)", notebook)
        np.testing.assert_array_equal(run(chain("toy.square"))[0], X * X)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((square,), "name first"),
        (("", square), "name first"),
        (("toy.a", 3), "must be a function"),
        (("toy.a", lambda: 0), r"takes \(xp"),
        (("stablehlo.custom_call", square), "call's target"),
    ],
)
def test_bad_registrations(args, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.register_kernel(*args)
