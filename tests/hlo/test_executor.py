"""What JAX does not emit. XLA is the oracle where it can run the op; elsewhere the answer is worked out with NumPy."""

import numpy as np
import pytest

import irrun
from hlo import oracle
from hlo.samples import BOUNDED, module
from irrun._formats.npz import read_npz

X = np.arange(24, dtype=np.float32).reshape(4, 6) - 7
PARAMETER = "x = f32[4,6] parameter(0)"
CALLEES = """
plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
flip { p = f32[4,6] parameter(0)  ROOT q = f32[4,6] negate(p) }
same { ROOT r = f32[4,6] parameter(0) }
running { s = f32[6] parameter(0)  t = f32[6] parameter(1)
  u = f32[6] add(s, t)  ROOT v = (f32[6], f32[6]) tuple(u, u) }
"""
ZERO, VECTOR = "z = f32[] constant(0)", "v = f32[6] constant({1, 2, 3, 4, 5, 6})"
THREE_ROWS = "n = s32[] constant(3); d = f32[<=4,6] set-dimension-size(x, n), dimensions={0}"


def text_of(lines):
    return module(PARAMETER, *lines.split("; "), before=CALLEES)


@pytest.mark.parametrize(
    "lines",
    [
        "y = f32[4,6] map(x, x), dimensions={0,1}, to_apply=plus",
        "y = (f32[4,2], s32[4,2]) topk(x), k=2, largest=true",
        "p = pred[] constant(false); y = f32[4,6] conditional(p, x, x), true_computation=same, false_computation=flip",
        "i = s32[] constant(-1); y = f32[4,6] conditional(i, x, x), branch_computations={same, flip}",
        f"{VECTOR}; y = (f32[4,6], f32[6], f32[6]) batch-norm-training(x, v, v), epsilon=0.5, feature_index=1",
        f"{VECTOR}; y = f32[4,6] batch-norm-inference(x, v, v, v, v), epsilon=1, feature_index=1",
        f"{ZERO}; y = f32[3,5] reduce-window(x, z), to_apply=plus, "
        "window={size=2x2 stride=3x1 pad=1_0x0_1 lhs_dilate=2x1 rhs_dilate=1x2}",
        "a = f32[1,4,6] reshape(x); k = f32[2,4,3] reshape(x); "
        "y = f32[4,1,2] convolution(a, k), window={size=3 rhs_reversal=1}, dim_labels=bf0_oi0->0bf",
        "a = f32[4,4] slice(x), slice={[0:4], [0:4]}; "
        "y = f32[4,6] triangular-solve(a, x), left_side=true, unit_diagonal=true, transpose_a=TRANSPOSE",
        "s = u64[2] constant({1, 2}); t = (u64[2], u32[6]) rng-bit-generator(s), algorithm=rng_three_fry; "
        "y = u32[6] get-tuple-element(t), index=1",
        f"{THREE_ROWS}; {ZERO}; y = f32[6] reduce(d, z), dimensions={{0}}, to_apply=plus",
        f"{THREE_ROWS}; f = f32[<=24] reshape(d); y = s32[] get-dimension-size(f), dimensions={{0}}",
    ],
)
def test_an_op_agrees_with_xla(lines):
    pytest.importorskip("jaxlib")
    oracle.assert_same(irrun.run(text_of(lines), X).outputs, oracle.run_on_xla(text_of(lines), [X]), 1e-6)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("y = f32[6,4]{0,1} bitcast(x)", X.T),
        ("c = f32[4,6]{0,1} copy(x); y = s32[24] bitcast(c)", X.T.ravel().view(np.int32)),
        ("c = f32[4,6]{1,0:T(2,3)} copy(x); y = f32[24] bitcast(c)", X.reshape(2, 2, 2, 3).swapaxes(1, 2).ravel()),
        ("c = f32[4,6]{1,0:T(8,128)} copy(x); y = f32[6,4]{0,1:T(8,128)} bitcast(c)", X.T),
        ("s = (f32[4,6], f32[4,6], u32[]) copy-start(x); y = f32[4,6] copy-done(s)", X),
        ("s = ((f32[4,6]), f32[4,6], s32[]) async-start(x), calls=flip; y = f32[4,6] async-done(s)", -X),
        ("s = ((f32[4,6]), f32[4,6]) negate-start(x); u = ((f32[4,6]), f32[4,6]) negate-update(s); "
         "y = f32[4,6] negate-done(u)", -X),
        ("t = token[] after-all(); a = f32[4,6] add-dependency(x, t); y = f32[4,6] domain(a), domain={kind=\"s\"}", X),
        ("i = s32[2] constant({1, 9}); y = f32[2,2] dynamic-slice(x, i), dynamic_slice_sizes={2,2}", X[1:3, 4:]),
        (f"{VECTOR}; s = (f32[4,6], f32[6]) scan(x, v), dimensions={{0}}, num_carries=1, to_apply=running; "
         "y = f32[4,6] get-tuple-element(s), index=0", X.cumsum(0) + np.arange(1, 7, dtype=np.float32)),
        ("v = f32[4] constant({1.25, 1.25, -1.25, 300}); r = u32[4] constant({0, 4000000000, 0, 0}); "
         "y = s8[4] stochastic-convert(v, r)", np.int8([2, 1, -2, 127])),
        (f"{THREE_ROWS}; y = f32[<=12,<=2] reshape(d), inferred_dimension=0", X[:3].reshape(9, 2)),
        (f"{THREE_ROWS}; y = f32[<=4,<=6] reshape(d), inferred_dimension=0", X[:3]),
        (f"{THREE_ROWS}; six = s32[] constant(6); y = f32[6,<=4] dynamic-reshape(d, six, n)", X[:3].reshape(6, 3)),
        (f"{THREE_ROWS}; y = f32[6,6] dot(d, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}",
         X[:3].T @ X[:3]),
        (f"{THREE_ROWS}; y = f32[<=4,2] slice(d), slice={{[0:4], [0:2]}}", X[:3, :2]),
        (f"{THREE_ROWS}; y = f32[<=8,6] concatenate(d, x), dimensions={{0}}", np.concatenate([X[:3], X])),
        (f"{THREE_ROWS}; {ZERO}; b = f32[<=4,6] broadcast(z), dimensions={{}}; y = f32[<=4,6] maximum(b, d)",
         X[:3].clip(0)),
        (f"{THREE_ROWS}; p = (f32[4,6], s32[], s32[]) custom-call(d), custom_call_target=\"PadToStatic\"; "
         "a = get-tuple-element(p), index=0; b = get-tuple-element(p), index=1; c = get-tuple-element(p), index=2; "
         "y = f32[<=4,6] custom-call(a, b, c), custom_call_target=\"SliceToDynamic\"", X[:3]),
    ],
)  # fmt: skip
def test_an_op_that_jaxlib_cannot_be_given(lines, expected):
    oracle.assert_same(irrun.run(text_of(lines), X).outputs, [expected])


def test_bounded_sizes_flow_through_a_program():
    x = X[:, :2]
    mixed = x[:3] * np.float32([[1, 2], [3, 4], [5, 6]])
    oracle.assert_same(irrun.run(BOUNDED, x).outputs, [mixed.sum(0) + 3, mixed.ravel()])


def test_random_numbers_are_seeded_and_in_range():
    text = module("a = f32[] constant(2)", "b = f32[] constant(3)", "y = f32[99] rng(a, b), distribution=rng_uniform")
    (numbers,) = irrun.run(text).outputs
    assert 2 <= numbers.min() < numbers.max() < 3
    oracle.assert_same(irrun.run(text).outputs, [numbers])


def test_a_tuple_parameter_takes_a_tuple_or_its_arrays():
    text = module("p = (f32[4,6], (token[], s32[])) parameter(0)", "y = f32[4,6] get-tuple-element(p), index=0")
    for args in (X, np.int32(1)), ((X, (None, np.int32(1))),):
        oracle.assert_same(irrun.run(text, args).outputs, [X])
    assert irrun.run(text).outputs[0].shape == X.shape
    with pytest.raises(irrun.IrrunError, match=r"p\[1\]\[1\] must be i32\[\]"):
        irrun.run(text, (X, X))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("y = f32[4,6] all-reduce(x), replica_groups={}, to_apply=plus", "several devices"),
        ("s = f32[4,6] all-reduce-start(x), to_apply=plus; y = f32[4,6] all-reduce-done(s)", "several devices"),
        ('y = f32[4,6] custom-call(x), custom_call_target="mine"', "custom call 'mine'"),
        ("y = f32[25] bitcast(x)", "differ in size"),
        (f"{THREE_ROWS}; y = f32[<=12,<=2] reshape(d)", "ambiguous"),
        (f"{THREE_ROWS}; m = s32[] constant(2); e = f32[<=4,6] set-dimension-size(x, m), dimensions={{0}}; "
         "y = f32[<=4,6] add(d, e)", r"y \(hlo.add\)"),
    ],
)  # fmt: skip
def test_what_cannot_run_is_refused(lines, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.run(text_of(lines), X)


def test_the_collected_cases(cases):
    folder = cases / "founding" / "hlo-bounded-reshape"
    assert irrun.run(folder / "model.hlo", folder / "inputs.npz").outputs == [184]
    fused = irrun.run(cases / "pasted" / "optimized-fusion.hlo", np.float32([[1, 2, 3], [4, 5, 6]]))
    assert fused.outputs[0].tolist() == [14, 77]
    assert irrun.load(cases / "pasted" / "elided-constant.hlo").missing == ["constant.2"]
    for model in cases.glob("reported/*/model.hlo"):
        outputs = irrun.run(model, model.with_name("inputs.npz")).outputs
        oracle.assert_same(outputs, read_npz(model.with_name("expected.npz")))
