"""`find_nan` on StableHLO, HLO and ONNX, and both verbs on the command line."""

import json

import numpy as np
import onnx.parser
import pytest

import irrun
from irrun._cli.main import main

T = "tensor<3xf32>"


def f32(*values):
    return np.array(values, np.float32)


def function(body, result=T):
    return f"func.func @main(%x: {T}, %y: {T}) -> {result} {{\n{body}\n  return %r : {result}\n}}"


def onnx_model(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]>\n{text}')


@pytest.mark.parametrize(
    ("op", "x", "y", "kind", "cause", "operands"),
    [
        ("divide %x, %y", 0, 0, "nan", "0 / 0", (0, 0)),
        ("divide %x, %y", -3, 0, "inf", "division by zero", (-3, 0)),
        ("log %x", -2, 1, "nan", "log of a negative", (-2,)),
        ("log %x", 0, 1, "inf", "log of zero", (0,)),
        ("sqrt %x", -2, 1, "nan", "sqrt of a negative", (-2,)),
        ("rsqrt %x", 0, 1, "inf", "division by zero", (0,)),
        ("power %x, %y", -2, 0.5, "nan", "fractional power", (-2, 0.5)),
        ("exponential %x", 100, 1, "overflow", "overflow of float32", (100,)),
        ("multiply %x, %y", 0, -np.inf, "nan", "0 * -inf", (0, -np.inf)),
        ("subtract %x, %y", -np.inf, -np.inf, "nan", "inf - inf", (-np.inf, -np.inf)),
    ],
)
def test_causes(op, x, y, kind, cause, operands):
    text = function(f"%a = stablehlo.{op} : {T}\n%r = stablehlo.negate %a : {T}")
    rest = [0 if np.isinf(each) else 1 for each in (x, y)]
    found = irrun.find_nan(text, (f32(rest[0], x, rest[0]), f32(rest[1], y, rest[1])))
    assert found and not found.ok and found.reaches_output
    assert (found.node, found.kind, found.index, found.operands) == (found.program.nodes[0], kind, (1,), operands)
    assert cause in found.cause and len(found.table) == 1


def test_a_healthy_program_has_no_origin():
    found = irrun.find_nan(function(f"%r = stablehlo.add %x, %y : {T}"))
    assert found.ok and not found and found.node is None and found.table.empty
    assert "generated inputs" in found.summary
    found.assert_ok()


def test_an_op_that_passes_one_nan_on_and_makes_another_is_an_origin_for_that_one():
    found = irrun.find_nan(function(f"%r = stablehlo.log %x : {T}"), (f32(np.nan, 1, -1), f32(1, 1, 1)))
    assert found.table[["op", "index", "count"]].values.tolist() == [["input", (0,), 1], ["stablehlo.log", (2,), 1]]
    assert found.node is None and "input" in found.cause
    with pytest.raises(AssertionError, match="holds NaN"):
        found.assert_ok()


@pytest.mark.parametrize(("kept", "op"), [("0:1", "stablehlo.log"), ("1:2", "stablehlo.sqrt")])
def test_origins_that_share_a_tensor_are_followed_apart(kept, op):
    body = f"""%a = stablehlo.log %x : {T}
    %b = stablehlo.sqrt %y : {T}
    %c = stablehlo.add %a, %b : {T}
    %d = stablehlo.tanh %c : {T}
    %r = stablehlo.slice %d [{kept}] : ({T}) -> tensor<1xf32>"""
    found = irrun.find_nan(function(body, "tensor<1xf32>"), (f32(-1, 1, 1), f32(1, -1, 1)))
    assert found.node.op == op
    assert list(found.table.op[found.table.reaches_output]) == [op] and len(found.table) == 2


def test_a_nan_made_of_an_overflow_is_that_overflow_s():
    body = f"%a = stablehlo.exponential %x : {T}\n%r = stablehlo.subtract %a, %a : {T}"
    found = irrun.find_nan(function(body), (f32(1, 99, 1), f32(1, 1, 1)))
    assert list(found.table.op) == ["stablehlo.exponential"] and "inf - inf" in found.summary


def test_an_infinite_input_is_an_origin_unless_an_op_makes_nan_of_it():
    text = function(f"%r = stablehlo.multiply %x, %y : {T}")
    assert irrun.find_nan(text, (f32(2, np.inf, 3), f32(1, 1, 1))).table.op.tolist() == ["input"]
    found = irrun.find_nan(text, (f32(2, -np.inf, 3), f32(1, 0, 1)))
    assert found.table.op.tolist() == ["stablehlo.multiply"] and found.cause.startswith("0 * -inf, with an infinity")


def test_a_cast_to_integers_can_overflow():
    text = function(f"%r = stablehlo.convert %x : ({T}) -> tensor<3xi8>", "tensor<3xi8>")
    found = irrun.find_nan(text, (f32(127.9, 300, -128), f32(1, 1, 1)))
    assert (found.kind, found.index, found.operands, found.reaches_output) == ("overflow", (1,), (300,), None)


LOOP = """HloModule m
step {
  s = (s32[], f32[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  v = f32[] get-tuple-element(s), index=1
  one = s32[] constant(1)
  j = s32[] add(i, one)
  squared = f32[] multiply(v, v)
  ROOT t = (s32[], f32[]) tuple(j, squared)
}
more {
  c = (s32[], f32[]) parameter(0)
  k = s32[] get-tuple-element(c), index=0
  n = s32[] constant(8)
  ROOT lt = pred[] compare(k, n), direction=LT
}
ENTRY main {
  x = f32[] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[]) tuple(zero, x)
  loop = (s32[], f32[]) while(start), condition=more, body=step
  ROOT r = f32[] get-tuple-element(loop), index=1
}"""


@pytest.mark.parametrize(("dtype", "iteration"), [(None, 6), ("float16", 3), ("bf16", 6)])
def test_the_iteration_of_a_loop_is_named(dtype, iteration):
    found = irrun.find_nan(LOOP, (np.float32(10),), dtype=dtype)  # 1e2, 1e4, 1e8, 1e16, 1e32, 1e64.
    assert (found.name, found.within, found.reaches_output) == ("squared", f"iteration {iteration} of loop", True)


def test_the_stepper_stops_in_the_iteration_that_is_named():
    stepper = irrun.step(LOOP, (np.float32(10),))
    stepper.run_until(lambda run: run.name == "squared" and np.isinf(run.outputs[0]))
    assert irrun.find_nan(LOOP, (np.float32(10),)).within == f"iteration {stepper.iteration} of loop"


def test_an_op_in_a_loop_is_ranked_by_its_worst_iteration():
    ranking = irrun.rank_precision(LOOP, (np.float32(1.1),))  # The seventh square is past 65504.
    assert (ranking.worst.name, ranking.table.overflows[0], ranking.output_errors) == ("squared", 1, [np.inf])


def test_what_a_scan_stacks_is_followed():
    model = onnx_model("""g (float[3,2] x) => (float[3,2] y) {
        y = Scan <num_scan_inputs = 1, body = b (float[2] row) => (float[2] out) { out = Sqrt(row) }> (x) }""")
    found = irrun.find_nan(model, (f32([1, 1], [1, 1], [1, -1]),))
    assert (found.node.op, found.index, found.reaches_output) == ("onnx.Sqrt", (1,), True)
    assert found.within.startswith("iteration 3")


MASKED = """g (float[2,2] x, float[2,2] keep) => (float[2,2] y) <float one = {1}, float low = {-1e9}> {
    %s
    scores = Add(x, mask)
    y = Softmax(scores) }"""


def test_a_weight_that_is_a_mask_at_full_precision_can_make_nan_in_float16():
    model = onnx_model(MASKED % "hide = Sub(one, keep) mask = Mul(hide, low)")
    args = (f32([1, 2], [3, 4]), f32([1, 0], [1, 1]))
    assert irrun.find_nan(model, args).ok
    found = irrun.find_nan(model, args, dtype="float16")
    assert (list(found.table.op), found.cause) == (["onnx.Mul"], "0 * -inf")
    assert irrun.rank_precision(model, args).worst.op == "onnx.Mul"


def test_weights_are_reported_as_such():
    model = onnx_model("g (float[2] x) => (float[2] y) <float[2] w = {1, 1e6}> { y = Mul(x, w) }")
    found = irrun.find_nan(model, (f32(1, 1),), dtype=np.float16)
    assert (found.name, found.node, found.operands) == ("w", None, (1e6,)) and "does not fit" in found.cause
    model.graph.initializer[0].float_data[0] = np.nan
    assert irrun.find_nan(model, (f32(1, 1),)).table[["name", "op", "kind"]].values.tolist() == [["w", "weight", "nan"]]


def test_jax_s_own_masks_and_spare_nans_are_no_origin():
    import jax
    import jax.numpy as jnp

    def attend(x, keep):
        weights = jax.nn.softmax(jnp.where(keep, x @ x.T, -jnp.inf))
        return jnp.take(weights @ x, jnp.arange(2), axis=0) / jnp.sqrt(jnp.var(x))

    x, keep = np.random.default_rng(0).normal(size=(3, 4)).astype("float32"), np.tri(3, dtype=bool)
    assert irrun.find_nan(jax.jit(attend), (x, keep)).ok
    keep[1] = False
    found = irrun.find_nan(jax.jit(attend), (x, keep))
    assert list(found.table.op) == ["stablehlo.subtract"] and "fully masked row" in found.cause


def test_a_trace_is_a_source():
    trace = irrun.run(function(f"%r = stablehlo.log %x : {T}"), (f32(1, 1, -1), f32(1, 1, 1)))
    assert irrun.find_nan(trace).index == (2,)


def test_names_stay_text():
    model = onnx_model("g (float[1] x) => (float[1] y) { y = Exp(x) }")
    model.graph.node[0].name = "<img src=x onerror=alert(1)>"
    for found in (irrun.find_nan(model, (f32(99),)), irrun.rank_precision(model, (f32(20),))):
        assert "&lt;img" in found._repr_html_() and "<img" not in found._repr_html_()


def test_bad_options_are_refused():
    with pytest.raises(irrun.IrrunError, match="float16 or bfloat16, not 'int8'"):
        irrun.rank_precision(LOOP, dtype="int8")
    with pytest.raises(irrun.IrrunError, match="convert the model"):
        irrun.find_nan(LOOP, dtype="float16", backend="xla")


def test_the_command_line(tmp_path, capsys):
    (tmp_path / "m.mlir").write_text(function(f"%r = stablehlo.exponential %x : {T}"))
    np.savez(tmp_path / "x.npz", f32(1, 20, 1), f32(1, 1, 1))

    def call(verb, *more):
        status = main([verb, str(tmp_path / "m.mlir"), "-i", str(tmp_path / "x.npz"), "--json", *more])
        return status, json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    assert call("nan")[0] == 0
    status, data = call("nan", "--dtype", "f16")
    assert (status, data["node"]["op"], data["index"], data["value"]) == (1, "stablehlo.exponential", [1], "inf")
    status, data = call("precision")
    assert (status, data["table"][0]["overflows"], data["output_errors"]) == (1, 1, ["inf"])
    assert call("precision", "--dtype", "bfloat16")[0] == 0
    assert call("nan", "--dtype", "int8")[0] == 2
    assert main(["precision", str(tmp_path / "m.mlir")]) == 0
    assert "stablehlo.exponential" in capsys.readouterr().out
