"""What JAX does not emit, or XLA does differently: small programs, with answers from the spec or from NumPy."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun

NAMES = {"float32": "f32", "float64": "f64", "int32": "i32", "int64": "i64", "bfloat16": "bf16", "bool": "i1"}
NAMES |= {"uint64": "ui64", "int4": "i4", "float8_e5m2": "f8E5M2", "complex128": "complex<f64>"}


def spelled(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{NAMES[array.dtype.name]}>"


def run(op, args, results, attrs="", region=""):
    """The results of one op in generic form."""
    args, results = [np.asarray(arg) for arg in args], [results] if isinstance(results, str) else results
    names, types = [f"%a{i}" for i in range(len(args))], list(map(spelled, args))
    returned, declared = ", ".join(f"%r{i}" for i in range(len(results))), ", ".join(results)
    text = f"""func.func @main({", ".join(map(": ".join, zip(names, types, strict=True)))}) -> ({declared}) {{
      {returned} = "{op if "." in op else f"stablehlo.{op}"}"({", ".join(names)}) {region} {{{attrs}}}
        : ({", ".join(types)}) -> ({declared})
      return {returned} : {declared}
    }}"""
    outputs = irrun.run(text, tuple(args)).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def applies(op, element):
    scalar = f"tensor<{element}>"
    return f"""({{ ^bb0(%x: {scalar}, %y: {scalar}):
      %z = stablehlo.{op} %x, %y : {scalar}
      stablehlo.return %z : {scalar} }})"""


def reduced(op, values, init, element):
    return run("reduce", [values, init], f"tensor<{element}>", "dimensions = array<i64: 0>", applies(op, element))


def test_a_long_narrow_sum_does_not_stall():
    ones = np.ones(4096, ml_dtypes.bfloat16)
    assert reduced("add", ones, ones[0] - ones[0], "bf16") == 4096


@pytest.mark.parametrize("length", [0, 3, 100])
def test_an_initial_value_counts_once(length):
    assert reduced("add", np.ones(length, "float32"), np.float32(5), "f32") == length + 5


def test_a_short_fold_goes_from_left_to_right():
    assert reduced("subtract", np.array([1, 2, 3]), 10, "i64") == 4


def test_a_region_may_be_wider_than_its_input():
    assert reduced("add", np.full(3, 2**30, "int32"), np.int32(0), "i64") == 3 * 2**30


def test_a_region_may_not_be_narrower_than_its_input():
    with pytest.raises(irrun.IrrunError, match="cannot be promoted"):
        reduced("add", [0.5, 1.5], 0.0, "i64")


def test_a_short_product_rounds_each_term():
    a = np.array([1 + 2**-12, -1 - 2**-12], "float32")  # A fused multiply-add would leave 2**-24.
    assert run("dot", [a, abs(a)], "tensor<f32>") == 0


def test_a_custom_call_may_return_a_tuple():
    attrs = 'call_target_name = "mhlo.topk", mhlo.attributes = {k = 2 : i64}'
    values, indices = run("custom_call", [[1, 7, 3]], "tuple<tensor<2xi64>, tensor<2xi32>>", attrs)
    assert (values.tolist(), indices.tolist()) == ([7, 3], [1, 2])


def test_narrow_integers_wrap():
    values = np.full(41, 7, ml_dtypes.int4)
    assert int(reduced("add", values, values[0], "i4")) == 6


@pytest.mark.parametrize("zeros", [[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0]])
def test_extremes_tell_zeros_apart(zeros):
    assert np.signbit(reduced("maximum", zeros, -np.inf, "f64")) == np.signbit(zeros).all()
    assert np.signbit(reduced("minimum", zeros, np.inf, "f64")) == np.signbit(zeros).any()


@pytest.mark.parametrize(("dtype", "expected"), [("int32", [13, 9, 6]), ("float8_e5m2", [12, 8, 6])])
def test_padding_repeats_the_initial_value(dtype, expected):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    values, attrs = np.array([1, 0, 1], dtype), "window_dimensions = array<i64: 3>"
    attrs += ", padding = dense<[[2, 0]]> : tensor<1x2xi64>"
    result = run(
        "reduce_window", [values, np.array(4, dtype)], spelled(values), attrs, applies("add", NAMES[dtype.name])
    )
    assert result.tolist() == expected


def test_scatter_skips_only_the_elements_that_are_out_of_bounds():
    numbers = "update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
    args = [[0, 0, 0, 0], [[-1], [3], [2**63 - 1]], [[1, 2], [3, 4], [5, 6]]]
    attrs = f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"
    assert run("scatter", args, "tensor<4xi64>", attrs, applies("add", "i64")).tolist() == [2, 0, 0, 3]


def test_gather_clamps_the_largest_unsigned_index():
    numbers = "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1"
    attrs = f"dimension_numbers = #stablehlo.gather<{numbers}>, slice_sizes = array<i64: 1>"
    assert run("gather", [[5, 6, 7], np.array([2**64 - 1, 0], "uint64")], "tensor<2xi64>", attrs).tolist() == [7, 5]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.integers(-30, 30), max_size=40), st.sampled_from(["LT", "GE", "NE"]))
def test_any_comparator_sorts(values, direction):
    """No key can be read off this one, which compares a difference. The other two are no strict orderings."""
    region = f"""({{ ^bb0(%x: tensor<i64>, %y: tensor<i64>):
      %zero = stablehlo.constant dense<0> : tensor<i64>
      %p = stablehlo.abs %x : tensor<i64>
      %q = stablehlo.abs %y : tensor<i64>
      %d = stablehlo.subtract %p, %q : tensor<i64>
      %z = stablehlo.compare {direction}, %d, %zero : (tensor<i64>, tensor<i64>) -> tensor<i1>
      stablehlo.return %z : tensor<i1> }})"""
    result = run("sort", [np.array(values, "int64")], f"tensor<{len(values)}xi64>", "", region).tolist()
    assert sorted(result) == sorted(values)
    if direction == "LT":
        assert result == sorted(values, key=abs)
    if direction == "GE":
        assert list(map(abs, result)) == sorted(map(abs, values), reverse=True)


def test_a_region_captures_and_calls():
    text = """
    func.func @main(%v: tensor<3xi64>, %k: tensor<i64>) -> tensor<3xi64> {
      %0 = "stablehlo.map"(%v) ({ ^bb0(%x: tensor<i64>):
        %1 = func.call @less(%x, %k) : (tensor<i64>, tensor<i64>) -> tensor<i64>
        stablehlo.return %1 : tensor<i64>
      }) {dimensions = array<i64: 0>} : (tensor<3xi64>) -> tensor<3xi64>
      return %0 : tensor<3xi64>
    }
    func.func private @less(%a: tensor<i64>, %b: tensor<i64>) -> tensor<i64> {
      %0 = stablehlo.subtract %a, %b : tensor<i64>
      return %0 : tensor<i64>
    }"""
    assert irrun.run(text, (np.arange(3), np.array(10))).outputs[0].tolist() == [-10, -9, -8]


def bounded_reshape(result):
    bounded = "tensor<?x2x?xi64, #stablehlo.bounds<3, ?, 4>>"
    text = f"func.func @main(%a: {bounded}) -> {result} {{ %0 = stablehlo.reshape %a : ({bounded}) -> {result}\n"
    return irrun.run(f"{text} return %0 : {result} }}", (np.arange(12).reshape(2, 2, 3),)).outputs[0]


def test_a_bounded_reshape_follows_the_bounds():
    assert bounded_reshape("tensor<?x?xi64, #stablehlo.bounds<6, 4>>").shape == (4, 3)
    assert bounded_reshape("tensor<?x?xi64, #stablehlo.bounds<3, 8>>").shape == (2, 6)
    assert bounded_reshape("tensor<2x?xi64, #stablehlo.bounds<?, 12>>").shape == (2, 6)
    with pytest.raises(irrun.IrrunError, match="ambiguous"):
        bounded_reshape("tensor<?x?xi64, #stablehlo.bounds<4, 6>>")


@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("lower", [False, True])
def test_triangular_solve_solves(lower, left, transpose):
    a, b = np.random.default_rng(0).normal(size=(2, 2, 3, 3, 2)) @ [1, 1j]
    attrs = f"lower = {lower}, left_side = {left}, unit_diagonal = false".lower()
    x = run("triangular_solve", [a, b], spelled(b), f"{attrs}, transpose_a = #stablehlo<transpose {transpose}>")
    a = np.tril(a) if lower else np.triu(a)
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.mT, "ADJOINT": a.mT.conj()}[transpose]
    np.testing.assert_allclose(a @ x if left else x @ a, b)


def test_cholesky_reads_one_triangle_and_fails_one_matrix_at_a_time():
    a = np.array([[[4.0, 2], [99, 10]], [[-1, 0], [0, 1]]])
    good, bad = run("cholesky", [a], spelled(a))
    assert good.tolist() == [[2, 1], [0, 3]]
    assert np.isnan(bad[0]).all()


def test_batch_norm_grad_is_the_gradient_of_training():
    rng, attrs = np.random.default_rng(0), "epsilon = 0.25 : f32, feature_index = 1 : i64"
    (x, weights, direction), (scale, offset) = rng.normal(size=(3, 4, 3, 2)), rng.normal(size=(2, 3))
    types = [spelled(x), spelled(scale), spelled(scale)]

    def loss(step):
        moved = [x + step * direction, scale + step, offset + 2 * step]
        return (run("batch_norm_training", moved, types, attrs)[0] * weights).sum()

    y, mean, variance = run("batch_norm_training", [x, scale, offset], types, attrs)
    expected = (x - x.mean((0, 2))[:, None]) / np.sqrt(x.var((0, 2)) + 0.25)[:, None] * scale[:, None] + offset[:, None]
    np.testing.assert_allclose(y, expected)
    dx, dscale, doffset = run("batch_norm_grad", [x, scale, mean, variance, weights], types, attrs)
    slope = (dx * direction).sum() + dscale.sum() + 2 * doffset.sum()
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6)


def test_ops_that_have_left_the_spec():
    a = np.arange(6).reshape(2, 3)
    assert run("einsum", [a, a], "tensor<2x2xi64>", 'einsum_config = "ik,jk->ij"').tolist() == (a @ a.T).tolist()
    assert run("unary_einsum", [a], "tensor<3xi64>", 'einsum_config = "ij->j"').tolist() == [3, 5, 7]
    assert run("dot", [a, a[0]], "tensor<2xi64>").tolist() == [5, 14]
    assert run("broadcast", [a[0]], "tensor<2x3xi64>", "broadcast_sizes = array<i64: 2>").tolist() == [[0, 1, 2]] * 2
    picked = run("torch_index_select", [a, [[2], [0]]], "tensor<2x1xi64>", "dim = 1 : i64, batch_dims = 1 : i64")
    assert picked.tolist() == [[2], [3]]


def test_rng_is_seeded_and_stays_in_its_interval():
    request = ("rng", [3, 6, [200]], "tensor<200xi64>", "rng_distribution = #stablehlo<rng_distribution UNIFORM>")
    assert set(run(*request).tolist()) == {3, 4, 5}
    assert run(*request).tolist() == run(*request).tolist()


M = np.zeros((2, 3), "int64")
SLICE = "start_indices = array<i64: 0, 0>, limit_indices = array<i64: 2, 9>, strides = array<i64: 1, 1>"
DOT = "dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0, 1], rhs_contracting_dimensions = [0, 1]>"


@pytest.mark.parametrize(
    ("op", "args", "attrs", "message"),
    [
        ("slice", [M], SLICE, "no slice of size 3"),
        ("transpose", [M], "permutation = array<i64: 0, -1>", "distinct axes"),
        ("broadcast_in_dim", [M], "broadcast_dimensions = array<i64: 0>", "1 item"),
        ("dot_general", [M, M.T], DOT, "contracted sizes"),
        ("dynamic_update_slice", [M, M.T, 0, 0], "", "does not fit"),
        ("dynamic_reshape", [M, [-1, 3]], "", "negative size"),
        ("dynamic_iota", [[2**40, 2**20]], "iota_dimension = 0 : i64", "memory"),
        ("concatenate", [M, M.astype("int32")], "dimension = 0 : i64", "element types"),
        ("concatenate", [M], "", "lacks the attribute dimension"),
        ("all_gather", [M], "", "several devices"),
        ("outfeed", [M], "", "a host"),
        ("custom_call", [M], 'call_target_name = "mine"', "custom call 'mine'"),
    ],
)
def test_what_cannot_run_is_refused(op, args, attrs, message):
    with pytest.raises(irrun.IrrunError, match=message):
        run(op, args, "tensor<2x3xi64>", attrs)


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr("irrun._dialects.stablehlo.kernels.control.MAX_ITERATIONS", 5)
    forever = "{ ^bb0(%x: tensor<i1>): stablehlo.return %x : tensor<i1> }"
    with pytest.raises(irrun.IrrunError, match="not ended after 5 iterations"):
        run("while", [True], "tensor<i1>", "", f"({forever}, {forever})")
