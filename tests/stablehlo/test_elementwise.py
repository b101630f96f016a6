"""The elementwise kernels, against XLA, mpmath, and Python's unbounded integers and fractions."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from irrun._dialects.registry import KERNELS
from irrun._dialects.stablehlo import kernels as stablehlo  # noqa: F401
from irrun._graph.types import TensorType, dtype_named

INTEGERS = [f"{sign}int{width}" for width in (2, 4, 8, 16, 32, 64) for sign in ("", "u")]
NARROW = ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e3m4", "float6_e2m3fn"]
FULL = [pytest.param(dtype, marks=pytest.mark.full) for dtype in ("float64", "float16")]
EDGES = [0.0, -0.0, 0.5, -0.5, 0.49999997, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 127.5, -300.0, 3e9, np.inf, -np.inf, np.nan]


def call(op, *operands, to=None, **attributes):
    if to:
        attributes["result_type"] = TensorType(to, ())
    with np.errstate(all="ignore"):
        return np.asarray(KERNELS[op if "." in op else f"stablehlo.{op}"].function(np, *operands, **attributes))


def pairs(values, dtype):
    with np.errstate(all="ignore"):
        return [
            np.array(side).astype(dtype_named(dtype)) for side in zip(*itertools.product(values, repeat=2), strict=True)
        ]


def assert_identical(ours, theirs, label=""):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
    assert list(map(repr, ours.ravel().tolist())) == list(map(repr, theirs.ravel().tolist())), label


def against_xla(function, *args):
    """Run what JAX makes of `function`, which returns a dict, on both."""
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        lowered = jax.jit(lambda *xs: function(jax.lax, *xs)).lower(*args)
        theirs = lowered.compile()(*args)
    ours = irrun.run(lowered.as_text(), args).outputs
    return [(name, result, np.asarray(theirs[name])) for name, result in zip(sorted(theirs), ours, strict=True)]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_against_unbounded_arithmetic(dtype):
    info = ml_dtypes.iinfo(dtype_named(dtype))
    low, high, width = int(info.min), int(info.max), info.bits
    size = 1 << width

    def quotient(x, y):
        return math.trunc(Fraction(x, y))

    binary = {
        "add": lambda x, y: x + y,
        "subtract": lambda x, y: x - y,
        "multiply": lambda x, y: x * y,
        "divide": lambda x, y: quotient(x, y) if y else -1,
        "remainder": lambda x, y: x - y * quotient(x, y) if y else x,
        "power": lambda x, y: pow(x, y, size) if y >= 0 else x ** (y % 2) * (abs(x) == 1),
        "maximum": max,
        "xor": lambda x, y: x ^ y,
        "shift_left": lambda x, y: x << min(y % size, width),
        "shift_right_logical": lambda x, y: x % size >> min(y % size, width),
        "shift_right_arithmetic": lambda x, y: ((x + size // 2) % size - size // 2) >> min(y % size, width),
        "chlo.mulhi": lambda x, y: x * y >> width,
    }
    unary = {
        "negate": lambda x: -x,
        "abs": abs,
        "not": lambda x: ~x,
        "popcnt": lambda x: (x % size).bit_count(),
        "count_leading_zeros": lambda x: width - (x % size).bit_length(),
    }
    values = [n for n in (low, low + 1, -3, -1, 0, 1, 2, width - 1, width, high // 3, high) if low <= n <= high]
    grid = list(itertools.product(values, repeat=2))
    operands = [np.array(side, dtype_named(dtype)) for side in zip(*grid, strict=True)]
    for arity, table in ((2, binary), (1, unary)):
        for op, exact in table.items():
            result = call(op, *operands[:arity])
            assert result.dtype == dtype_named(dtype)
            assert result.tolist() == [(exact(*pair[:arity]) - low) % size + low for pair in grid], op
            assert call(op, *(x[-1, ...] for x in operands[:arity])).tolist() == result.tolist()[-1], op


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", *FULL])
def test_exact_float_ops_against_xla(dtype):
    def ops(lax, x, y):
        binary = ("add", "sub", "mul", "div", "rem", "max", "min", "eq", "ne", "lt", "ge")
        return {
            **{name: getattr(lax, name)(x, y) for name in binary},
            **{name: getattr(lax, name)(x) for name in ("neg", "abs", "sign", "floor", "ceil", "round", "is_finite")},
            **{to: lax.convert_element_type(x, to) for to in ("bool", "int8", "uint8", "int32", "uint64", "float16")},
            **{f"e{e}m{m}": lax.reduce_precision(x, e, m) for e, m in ((2, 1), (4, 3), (5, 2), (8, 7))},
            "even": lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
            "clamp": lax.clamp(x.dtype.type(-1), x, y),
        }

    for name, ours, theirs in against_xla(ops, *pairs(EDGES, dtype)):
        assert_identical(ours, theirs, name)


@pytest.mark.slow
def test_the_edges_of_inexact_ops_against_xla():
    def ops(lax, x, y):
        unary = (
            "exp expm1 log log1p sqrt rsqrt cbrt tanh logistic asin acos acosh atanh erf erfc erf_inv lgamma digamma"
        )
        return {
            **{name: getattr(lax, name)(x) for name in [*unary.split(), "bessel_i1e", "square"]},
            **{name: getattr(lax, name)(x, y) for name in ("pow", "atan2")},
        }

    for name, ours, theirs in against_xla(ops, *pairs(EDGES, "float64")):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-14, err_msg=name)


@pytest.mark.full
def test_zeta_and_polygamma_against_xla():
    def ops(lax, x, y):
        return {"zeta": lax.zeta(x, y), "polygamma": lax.polygamma(x, y)}

    for name, ours, theirs in against_xla(ops, *pairs([-2.0, -1.5, 0.0, 0.25, 1.0, 2.0, 3.0, 4.5], "float64")):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize(
    ("op", "exact"),
    {
        "exponential": mpmath.exp,
        "exponential_minus_one": mpmath.expm1,
        "log": mpmath.log,
        "log_plus_one": mpmath.log1p,
        "sine": mpmath.sin,
        "tan": mpmath.tan,
        "tanh": mpmath.tanh,
        "cbrt": mpmath.cbrt,
        "rsqrt": lambda x: 1 / mpmath.sqrt(x),
        "logistic": lambda x: 1 / (1 + mpmath.exp(-x)),
        "sign": mpmath.sign,
        "chlo.asinh": mpmath.asinh,
        "chlo.square": lambda x: x * x,
        "custom_call.mhlo.tan": mpmath.tan,
    }.items(),
)
def test_single_precision_is_correctly_rounded(op, exact):
    rng = np.random.default_rng(0)
    x, y = (10 ** rng.uniform(-9, 1.5, (2, 40))).astype("float32")
    for operand in (x, x - 1j * y):
        with mpmath.workprec(120):
            expected = np.array([type(each)(exact(mpmath.mpmathify(each))) for each in operand.tolist()])
        assert_identical(call(op, operand), expected.astype(operand.dtype))


def test_complex_limits():
    inf, nan = np.inf, np.nan
    lhs, rhs = np.array([1 + 1j, complex(inf, inf), 1 + 0j]), np.array([complex(inf, inf), 1 + 0j, 0j])
    assert_identical(call("divide", lhs, rhs), np.array([0j, complex(inf, inf), complex(inf, nan)]))
    assert_identical(call("sign", np.array([0j, complex(nan, inf), -2j])), np.array([0j, complex(nan, nan), -1j]))
    assert_identical(call("complex", np.array([-0.0]), np.array([inf])), np.array([complex(-0.0, inf)]))
    assert call("maximum", np.array([1 + 5j, 1 + 1j]), np.array([2 + 0j, 1 + 2j])).tolist() == [2, 1 + 2j]
    assert_identical(call("power", np.array(-inf), np.array(0.5)), np.array(inf))


def test_the_asin_kernel_gives_asin():
    z = np.array([0.3 + 0.2j, -4 + 1e-3j, 2 - 7j])
    w = call("chlo._asin_acos_kernel", z)
    np.testing.assert_allclose(np.arctan2(z.real, w.real) + 1j * np.sign(z.imag) * w.imag, np.arcsin(z), rtol=1e-14)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float8_e5m2"])
def test_total_order(dtype):
    ascending = [-np.nan, -np.inf, -1.0, -0.0, 0.0, 1.0, np.inf, np.nan]
    (x, y), (i, j) = pairs(ascending, dtype), pairs(range(8), "int8")
    for direction, expected in (("LT", i < j), ("EQ", i == j), ("GE", i >= j)):
        assert_identical(call("compare", x, y, comparison_direction=direction, compare_type="TOTALORDER"), expected)


def positive_values(dtype):
    dtype = dtype_named(dtype)
    with np.errstate(all="ignore"):
        values = np.arange(1 << (ml_dtypes.finfo(dtype).bits - 1), dtype=f"u{dtype.itemsize}").view(dtype)
        return values[np.isfinite(values)]


@pytest.mark.parametrize("dtype", NARROW)
def test_a_conversion_rounds_once(dtype):
    values = positive_values(dtype)
    below, above = values[:-1], values[1:]
    ties = (below.astype("float64") + above.astype("float64")) / 2
    assert_identical(call("convert", np.nextafter(ties, 0), to=dtype), below)
    assert_identical(call("convert", np.nextafter(ties, np.inf), to=dtype), above)
    assert_identical(call("convert", ties, to=dtype), np.where(np.arange(len(ties)) % 2, above, below))
    assert_identical(call("chlo.next_after", below, above), above)


def test_a_wide_integer_rounds_once():
    tie = (1 << 62) + (1 << 54)
    result = call("convert", np.array([tie + 1, tie, -tie - 1, -tie + 1]), to="bfloat16")
    assert result.astype("float64").tolist() == [2**62 + 2**55, 2**62, -(2**62) - 2**55, -(2**62)]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.floats(width=32), st.sampled_from(INTEGERS))
def test_a_float_saturates_an_integer(x, dtype):
    info = ml_dtypes.iinfo(dtype_named(dtype))
    expected = 0 if math.isnan(x) else int(min(max(x, int(info.min)), int(info.max)))
    assert call("convert", np.array(x, "float32"), to=dtype).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("bool", [False, False, False, False, True, True, True, True, False, True] + [False] * 6),
        ("int2", [0, 0, -1, -1, -2, 0, 0, 0]),
        ("int4", [0, -1, 2, 0]),
        ("float4_e2m1fn", [0, -6, 1, 0]),
        ("uint8", [0xF0, 0x02]),
    ],
)
def test_a_bitcast_puts_the_low_bits_first(dtype, expected):
    wide = np.full((2, 3), 0x02F0, "uint16").T
    narrow = call("bitcast_convert", wide, to=dtype)
    assert narrow.tolist() == [[expected] * 2] * 3
    assert_identical(call("bitcast_convert", narrow, to="uint16"), wide)


def test_booleans_add_as_or():
    x, y = pairs([False, True], "bool")
    assert call("add", x, y).tolist() == call("maximum", x, y).tolist() == [False, True, True, True]


F32, I32 = np.ones(3, "float32"), np.ones(3, "int32")


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"),
    [
        ("add", (F32, F32[:1]), {}, r"f32\[3\] and f32\[1\]"),
        ("add", (F32, F32.astype("float16")), {}, r"f32\[3\] and f16\[3\]"),
        ("add", (F32,), {}, "takes 2 operand"),
        ("sine", (I32,), {}, "not defined for elements of type i32"),
        ("and", (F32, F32), {}, "not defined for elements of type f32"),
        ("select", (I32[:1] > 0, F32, F32), {}, "cannot select"),
        ("clamp", (F32[:1], F32, F32), {}, "one type"),
        ("compare", (F32, I32), {"comparison_direction": "EQ"}, "one type"),
        ("bitcast_convert", (F32,), {"to": "int64"}, "do not divide"),
        ("reduce_precision", (F32,), {"exponent_bits": 0, "mantissa_bits": 1}, "no float"),
        ("chlo.broadcast_add", (F32, F32[:2]), {}, "do not broadcast"),
        ("chlo.broadcast_add", (F32, F32[None]), {"broadcast_dimensions": (2,)}, "does not place"),
    ],
)
def test_ill_typed_operands_are_refused(op, operands, options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        call(op, *operands, **options)


def test_chlo_broadcasts():
    matrix, vector = np.array([[1, 2], [3, 4]]), np.array([10, 20])
    assert call("chlo.broadcast_add", matrix, vector).tolist() == [[11, 22], [13, 24]]
    assert call("chlo.broadcast_subtract", vector, matrix, broadcast_dimensions=(0,)).tolist() == [[9, 8], [17, 16]]
    assert call("chlo.broadcast_select", vector > 10, matrix, np.array(0)).tolist() == [[0, 2], [0, 4]]
    assert call("chlo.broadcast_compare", matrix, np.array(2), comparison_direction="GT").sum() == 2
    assert_identical(call("chlo.constant_like", F32, value=2.5), F32 * 2.5)
