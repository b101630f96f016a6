"""Results that look wrong and are not, each beside a wrong one of its kind."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

import irrun
import subtle
from planted import Lambda

HEADER = '<ir_version: 10, opset_import: ["" : 20]>\n'
RNG = np.random.default_rng(0)


def assert_sound(source, args, backend=None):
    irrun.check(source, args, backend=backend).assert_ok()
    irrun.compare(source, args, backend=backend).assert_ok()


def giving(*results):
    return lambda *_: lambda *_: list(results)


@pytest.mark.parametrize("level", [0, 4])
def test_a_quantized_product_may_be_as_coarse_as_its_accuracy_level_says(level):
    rng = np.random.default_rng(1)
    weights = {"b": rng.integers(0, 256, (48, 8, 16), np.uint8), "s": rng.uniform(0.01, 0.1, 48 * 8).astype("f4")}
    options = {"K": 256, "N": 48, "bits": 4, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
    nodes = [helper.make_node("MatMulNBits", ["a", "b", "s"], ["m"], **options), helper.make_node("Relu", ["m"], ["y"])]
    a, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [5, size]) for n, size in (("a", 256), ("y", 48)))
    graph = helper.make_graph(nodes, "g", [a], [y], [numpy_helper.from_array(x, n) for n, x in weights.items()])
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model, args = (
        helper.make_model(graph, opset_imports=opsets, ir_version=10),
        (rng.normal(size=(5, 256)).astype("f4"),),
    )
    assert_sound(model, args)
    right = irrun.run(model, args).outputs[0]
    assert irrun.check(model, args, backend=giving(right * np.float32(1.005))).ok == bool(level)
    assert irrun.check(model, args, backend=giving(right * np.float32(1.1))).stage == "mismatch"


@pytest.mark.parametrize("dtype", ["float", "double", "float16"])
def test_an_absent_bound_of_clip_is_the_types_extreme(dtype):
    text = HEADER + f"g ({dtype}[3] x, {dtype} low) => ({dtype}[3] y) {{ y = Clip(x, low) }}"
    x = np.array([-np.inf, 1, np.inf], {"float": "f4"}.get(dtype, dtype))
    args = x, np.zeros((), x.dtype)
    assert irrun.run(text, args).outputs[0].tolist() == [0, 1, np.finfo(x.dtype).max]
    assert_sound(text, args)


def test_an_unsorted_top_k_of_onnx_may_come_in_any_order():
    text = (
        HEADER + "g (float[4,200] x) => (float[4,70] y, int64[4,70] i) <int64[1] k = {70}, int64 axis = {1}>"
        "{ v, i = TopK<sorted = 0>(x, k)\n y = CumSum(v, axis) }"
    )
    assert_sound(text, (RNG.normal(size=(4, 200)).astype("f4"),))


@pytest.mark.parametrize(
    ("function", "name", "fault", "is_right"),
    [
        (lambda x: x.topk(9, sorted=False).values.cumsum(-1), "topk", subtle.reversed_order, True),
        (lambda x: x.topk(9).values.cumsum(-1), "topk", subtle.reversed_order, False),
        (lambda x: x.gather(-1, x.round().topk(9).indices), "topk", subtle.last_first, True),
        (lambda x: x.gather(-1, x.round().sort().indices), "sort", subtle.last_first, True),
        (lambda x: x.gather(-1, x.round().sort(stable=True).indices), "sort", subtle.last_first, False),
        (lambda x: x.gather(-1, (x * 0).sort().indices), "sort", subtle.repeated_index, False),
    ],
)
def test_pytorch_leaves_some_orders_open(function, name, fault, is_right):
    model, args = Lambda(function), (torch.randn(20, 60, generator=torch.Generator().manual_seed(0)),)
    assert irrun.check(model, args, backend=subtle.at(name, fault)).stage == ("ok" if is_right else "mismatch")
    blamed = irrun.compare(model, args, backend=subtle.at(name, fault)).first_mismatch
    assert (blamed and blamed.name) == (None if is_right else name)


SORT = """\
func.func @main(%k: tensor<300xi32>, %v: tensor<300xf32>) -> (tensor<300xi32>, tensor<300xf32>) {
  %0:2 = "stablehlo.sort"(%k, %v) <{dimension = 0 : i64, is_stable = STABLE}> ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<f32>, %d: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<300xi32>, tensor<300xf32>) -> (tensor<300xi32>, tensor<300xf32>)
  return %0#0, %0#1 : tensor<300xi32>, tensor<300xf32>
}"""


def test_a_sort_that_is_not_stable_may_order_equal_keys_as_it_likes():
    keys, values = args = RNG.integers(0, 4, 300).astype("i4"), RNG.normal(size=300).astype("f4")
    order = np.lexsort((-np.arange(300), keys))
    unstable, stable = (SORT.replace("STABLE", word) for word in ("false", "true"))
    assert_sound(unstable, args, giving(keys[order], values[order]))
    assert irrun.check(stable, args, backend=giving(keys[order], values[order])).stage == "mismatch"
    assert irrun.check(unstable, args, backend=giving(keys[order], values[order[::-1]])).stage == "mismatch"
    assert irrun.check(unstable, args, backend=giving(keys[order[::-1]], values[order[::-1]])).stage == "mismatch"


@pytest.mark.parametrize(
    "scatter",
    [
        lambda y, i, x: y.index_put((i,), x),
        lambda y, i, x: y.index_put_((i,), x),
        lambda y, i, x: y.index_copy(0, i, x),
        lambda y, i, x: y.scatter(0, i[:, None].expand(-1, 3), x),
    ],
)
def test_of_several_writes_to_one_place_any_may_be_kept(scatter):
    model = Lambda(lambda i, x: scatter(x.cos(), i, x).sin())
    args = torch.tensor([0, 2, 0, 2, 1]), torch.arange(15.0).reshape(5, 3)
    name = irrun.load(model, args).nodes[-2].name
    assert_sound(model, args, subtle.at(name, subtle.first_write_wins))
    assert irrun.check(model, args, backend=subtle.at(name, subtle.scaled)).stage == "mismatch"


@pytest.mark.parametrize(("op", "shape"), [("ScatterElements", "3"), ("ScatterND", "3, 1")])
def test_so_may_any_in_onnx(op, shape):
    text = HEADER + f"g (float[2] x, int64[{shape}] i, float[3] u) => (float[2] y) {{ y = {op}(x, i, u) }}"
    args = np.zeros(2, "f4"), np.int64([1, 1, 0]).reshape(eval(shape)), np.float32([5, 6, 7])
    stages = [irrun.check(text, args, backend=giving(np.float32([7, kept]))).stage for kept in (5, 6, 7)]
    assert stages == ["ok", "ok", "mismatch"]


def test_a_cast_out_of_range_may_give_anything():
    model, args = Lambda(lambda x: x.to(torch.uint8) + 1), (torch.tensor([-3.0, 2.5, 300.0, torch.nan]),)
    assert_sound(model, args, subtle.at("to", subtle.saturating))
    assert irrun.check(model, args, backend=subtle.at("to", subtle.scaled, by=2)).stage == "mismatch"


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("(float16[16] y) { m = Exp(x)\n y = Cos(m) }", np.linspace(12, 30, 16)),
        ("(float16[1] y) { a = Abs(x)\n m = Mul(x, a)\n y = ReduceSum(m) }", np.linspace(-400, 400.5, 16)),
        ("(float16[1] y) { a = Abs(x)\n m = Mul(x, a)\n y = ReduceSum(m) }", np.linspace(-300, 900, 16)),
    ],
)
def test_after_an_overflow_in_float16_the_true_value_is_right_too(body, x):
    assert_sound(HEADER + "g (float16[16] x) => " + body, (x.astype("f2"),))


def test_an_overflow_excuses_no_other_value():
    text = HEADER + "g (float16[2] x) => (float16[1] y) { a = Abs(x)\n m = Mul(x, a)\n y = ReduceSum(m) }"
    args = (np.float16([-300, 350]),)
    assert irrun.check(text, args, backend=giving(np.float16([32500]))).ok
    assert irrun.check(text, args, backend=giving(np.float16([30000]))).stage == "mismatch"


@pytest.mark.parametrize("op", ["Elu", "Selu", "Celu"])
def test_an_exponential_unit_near_zero_is_good_to_an_absolute_error(op):
    text = HEADER + f"g (float[64] x) => (float[64] y) {{ m = {op}(x)\n y = Neg(m) }}"
    x = (RNG.normal(size=64) * 1e-4).astype("f4")
    assert_sound(text, (x,))
    assert irrun.check(text, (x,), backend=giving(x * 0)).stage == "mismatch"


def test_the_largest_element_of_a_log_softmax_may_round_to_zero():
    text = HEADER + "g (float[2] x) => (float[2] y) { l = LogSoftmax(x)\n y = Reciprocal(l) }"
    assert_sound(text, (np.float32([0, 20]),))
    assert irrun.check(text, (np.float32([0, 9]),), backend=giving(np.float32([-1 / 9, -np.inf]))).stage == "mismatch"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_an_ill_conditioned_cholesky_followed_by_a_cast(dtype):
    rotation = np.linalg.qr(np.random.default_rng(2).normal(size=(24, 24)))[0]
    matrix = torch.tensor(rotation * np.geomspace(1, 1e-6, 24) @ rotation.T).float()

    def by_columns(op, a, **_):
        factor = torch.zeros_like(a)
        for j in range(len(a)):
            column = a[j:, j] - (factor[j:, :j] * factor[j, :j]).flip(1).sum(1)
            factor[j:, j] = column / column[0].sqrt()
        return factor

    model = Lambda(lambda a: torch.linalg.cholesky(a).to(getattr(torch, dtype)))
    assert_sound(model, (matrix,), subtle.at("linalg_cholesky", by_columns))
    wrong = subtle.at("linalg_cholesky", subtle.scaled, by=1.03)
    assert irrun.check(model, (matrix,), backend=wrong).stage == "mismatch"


def test_a_tie_is_excused_under_a_tolerance_of_ones_own():
    model, x = Lambda(lambda x: (x * 0.1 * 10).floor() + 0.5), torch.arange(1.0, 200.0) + 1e-6
    slightly_low = irrun.backend(subtle.at("mul", subtle.scaled, by=1 - 2e-7), rtol=1e-6, atol=0)
    assert "tie" in irrun.check(model, (x,), backend=slightly_low).message


def test_the_exporter_of_onnx_may_write_a_float64_models_numbers_in_float32():
    assert_sound(Lambda(lambda x: (x * 0.1).clamp(max=0.07) / 3.3), (torch.randn(50).double(),), "onnxruntime")


def test_a_small_error_that_the_next_op_magnifies_is_no_fusion():
    text = HEADER + "g (float[16] x) => (float[16] y) { n = Neg(x)\n s = Sigmoid(n)\n l = Log(s)\n y = Abs(l) }"
    unoptimized = irrun.backend("onnxruntime", graph_optimization_level="ORT_DISABLE_ALL")
    comparison = irrun.compare(text, (np.linspace(0, 17, 16, dtype="f4"),), backend=unoptimized)
    assert list(comparison.table["verdict"]) == ["agrees", "at fault", "inherited", "inherited"]
    assert "l (onnx.Log) magnifies it" in comparison.summary and "fusion" not in comparison.summary
