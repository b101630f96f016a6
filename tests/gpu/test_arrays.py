"""A GPU's arrays against NumPy's, above all where CuPy itself would answer otherwise."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from gpu import stand_in
from irrun._dialects.registry import fusible
from irrun._engine.devices.device import find
from irrun._engine.devices.transfer import Transfer
from irrun._graph import storage
from irrun._graph.storage import NeedsHost

FLOATS = np.float32([0.0, -0.0, 0.1, -0.3, 1, -1, 2.5, -7.25, 1e10, np.inf, -np.inf, np.nan])
LARGE = np.int64([0, 1, -1, 7, -7, 2**62 + 1, -(2**62) - 3])
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
BF16 = ml_dtypes.bfloat16
BINARY = """add subtract multiply divide maximum minimum fmod nextafter copysign equal not_equal less less_equal greater
greater_equal"""
TINY = np.float32([0.0, -0.0, 1e-45, -1e-45, 3e-39, -1e-38, 2e-38, 1e-20, 0.3, -1, 3, np.inf, np.nan])


def scattered(ufunc, x):
    """Each pair meets in one place."""
    result = np.repeat(x, len(x))
    ufunc.at(result, np.arange(len(result)), np.tile(x, len(x)))
    return result


def added_in_place(x):
    x = x.copy()
    x += x[::-1]
    return x


CASES = {
    "fmod of large integers": (lambda x: np.fmod(x[:, None], x[1:]), LARGE),
    "remainder": (lambda x: x[:, None] % x, FLOATS),
    "floor_divide": (lambda x: x[:, None] // x, FLOATS),
    **{
        f"a long pad, {mode}": (lambda x, mode=mode: np.pad(x, [(0, 5), (7, 1), (1, 9)], mode), CUBE)
        for mode in ("reflect", "symmetric", "wrap", "edge")
    },
    **{
        f"subnormals, {name}": (lambda x, name=name: getattr(np, name)(x), TINY)
        for name in ["floor", "ceil", "sign", "sqrt", "negative", "absolute", "square", "reciprocal", "logical_not"]
    },
    **{f"subnormals, {name}": (lambda x, name=name: getattr(np, name)(x[:, None], x), TINY) for name in BINARY.split()},
    "subnormals widen": (lambda x: x[::-1].astype(np.float64), TINY),
    "subnormals narrow": (lambda x: x.astype(np.float32), TINY.astype(np.float64) * 1.1),
    "subnormals are true": (lambda x: x.astype(bool), TINY),
    **{
        f"subnormals, {name}": (lambda x, name=name: getattr(np, name)(np.stack([x[:1].repeat(len(x)), x]), 0), TINY)
        for name in ("any", "argmax", "argmin")
    },
    "subnormals are found": (np.flatnonzero, TINY),
    "subnormals are sought": (lambda x: np.searchsorted(np.sort(x[:-1]), x[:-1]), TINY),
    "lcm overflows": (lambda x: np.lcm(x[:, None], x), np.int8([0, 2, -7, 32, 63, 100, 127, -128])),
    "a long shift": (lambda x: np.stack([x[:, None] << x, x[:, None] >> x]), LARGE),
    "a long exponent": (lambda x: np.ldexp(1.5, x), LARGE),
    "a complex number by zero": (lambda x: (x[:, None] / x[:2]).view(np.float32), np.complex64([0, 2, 1j, 3 - 1j])),
    "an operand that is overwritten": (added_in_place, np.arange(1 << 20, dtype=np.float32)),
    "a negative zero as a number": (lambda x: np.signbit(np.where(x > 0, -0.0, 0.0)), FLOATS),
    "roots of squares": (lambda x: (x * x) ** 0.5, np.arange(1000.0)),
    "whole powers": (lambda x: x[:, None] ** x[10:], np.arange(-10.0, 11)),
    **{
        f"scatter {name}, {x.dtype}": (lambda x, name=name: scattered(getattr(np, name), x), x)
        for name in ("maximum", "minimum", "fmax", "fmin")
        for x in (TINY, FLOATS.astype(np.float64) / 3, LARGE)
    },
    "a solve broadcasts": (lambda x: np.linalg.solve(np.diag(2 ** x[0, 0, :3]), x), CUBE),
    "sign": (np.sign, FLOATS),
    "clip at NaN": (lambda x: np.clip(x[:, None], x, 2), FLOATS),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=0), FLOATS),
    "meshgrid": (lambda x: np.stack(np.meshgrid(x[:2], x[2:5], x[5:])), LARGE),
    "bit counts": (np.bitwise_count, LARGE),
    "a number is weak": (lambda x: x.astype(np.int8) * 2 + 0.5 * x, CUBE),
    "a NumPy scalar is not": (lambda x: x * np.float64(0.1), CUBE),
    "where on numbers": (lambda x: np.where(x > 3, x, -1), CUBE),
    "narrowing wraps": (lambda x: (x * -20).astype(np.int8), CUBE),
    "narrow sum": (lambda x: x.astype(np.float16).sum((0, 2)), CUBE),
    "empty maximum": (lambda x: x[:, :0].max(1, initial=-1), CUBE),
    "running maximum": (lambda x: np.maximum.accumulate(x[::-1][1:]), FLOATS),
    "a shared left side": (lambda x: x[:1, :2, :3].copy() @ x[:, None], CUBE),
    "a shared left side, transposed": (lambda x: x[0, :, :2].T @ x, CUBE),
    "a transposed right side": (lambda x: x[0] @ x[1, :2].T, CUBE),
    "two batches": (lambda x: x[:, :2] @ x.mT, CUBE),
    "a batch that broadcasts": (lambda x: x[:, None] @ x.mT, CUBE),
    "a product of lines": (lambda x: x[0, :, :1] @ x[1, :1], CUBE),
    "integer product": (lambda x: x.astype(np.int32) @ x.astype(np.int32).mT, CUBE),
    "mask beside an array": (lambda x: x[np.array([True, False]), :, [3]], CUBE),
    "lexsort": (lambda x: np.lexsort((x[0] % 3, x[1] % 2 > 0), axis=1), CUBE),
    "bfloat16 moves": (lambda x: np.concatenate([x.astype(BF16).T, x.astype(BF16).T], 1)[::-1], CUBE),
    "bfloat16 arithmetic": (lambda x: x[:, None] * x, FLOATS.astype(BF16)),
    "float8 widens": (lambda x: x.astype(np.float32), np.arange(1, 256, dtype=np.uint8).view(ml_dtypes.float8_e5m2)),
}


@pytest.fixture
def gpu(device):
    return find(device)


@pytest.mark.parametrize("name", CASES)
def test_it_answers_as_numpy_does(gpu, name):
    function, given = CASES[name]
    with np.errstate(all="ignore"):
        actual, expected = gpu.fetch(function(gpu.tensor(given))), function(given)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(x.astype(np.float32) if x.dtype == BF16 else x for x in (actual, expected)))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sin", "expm1", "erf", "ndtr", "gammaln"])
def test_a_function_of_float32_is_rounded_once(gpu, name):
    function = getattr(np, name, None) or getattr(scipy.special, name)
    x = np.concatenate([TINY, np.linspace(-100.1, 100.1, 1001, dtype=np.float32)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(gpu.fetch(function(gpu.tensor(x))), np.float32(function(np.float64(x))))


@pytest.mark.parametrize("name", ["i0e", "i1e", "k0e", "k1e"])
def test_a_scaled_bessel_function_does_not_overflow(gpu, name):
    function = getattr(scipy.special, name)
    x = np.array([0, 1, -90, 499, 500, 720, -720, 1e10, 1e308, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(gpu.fetch(function(gpu.tensor(x))), function(x), rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.logaddexp2(x[:, None], x), [0, -89, 3, np.inf, -np.inf, np.nan]),
        (np.expm1, [1e-9, 1e-9 + 1e-9j, 2 - 3j]),
        (lambda x: np.log2(x).view(float), [0, 2 - 3j]),
        (scipy.special.j0, [1, np.inf, -np.inf]),
    ],
)
def test_the_edges_of_a_function(gpu, function, x):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(gpu.fetch(function(gpu.tensor(x))), function(np.array(x)), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shift", [None, 0.1])
def test_a_fused_function_rounds_after_each_step(gpu, dtype, shift):
    @fusible
    def function(xp, x, y, shift):
        result = x * y - 0.7 / xp.sqrt(abs(y))
        result *= x
        return result if shift is None else result + shift

    x = np.concatenate([TINY, np.linspace(-3, 3, 50)]).astype(dtype)
    with np.errstate(all="ignore"):
        actual = function(gpu.xp, gpu.tensor(x[:, None]), gpu.tensor(x), shift)
        np.testing.assert_array_equal(gpu.fetch(actual), function(np, x[:, None], x, shift), strict=True)


def test_the_stand_in_pads_in_rounds_as_cupy_does():
    padded = stand_in.cupy.pad(stand_in.asarray(np.arange(3)), [(1, 7)], "wrap")
    assert stand_in.asnumpy(padded).tolist() == [2, 0, 1, 2, 0, 1, 2, 2, 0, 1, 2]


def test_rounding_to_bfloat16_is_ml_dtypes(gpu):
    low = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    floats = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low).view(np.float32)
    with np.errstate(all="ignore"):
        expected = floats.astype(BF16)
    np.testing.assert_array_equal(gpu.fetch(gpu.tensor(floats).astype(BF16)).view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize("read", [lambda x, i: x[:, i], lambda x, i: x[..., i + 1], lambda x, i: np.take(x, i, 1)])
def test_an_index_out_of_range_does_not_wrap(gpu, read):
    with pytest.raises(IndexError):
        read(gpu.tensor(CUBE), gpu.tensor([0, 3]))


def test_a_write_whose_winner_is_open_is_left_to_the_host(gpu):
    target = gpu.xp.zeros(3)
    target[gpu.tensor([1, 1])] = gpu.tensor([5.0, 5.0])
    assert target.tolist() == [0, 5, 0]
    with pytest.raises(NeedsHost, match="one place"):
        target[gpu.tensor([1, 1])] = gpu.tensor([1.0, 2.0])


def test_views_cross_with_their_storage(gpu):
    first, second = Transfer(gpu, whole=True).to_device([CUBE[1].T, CUBE[:, 1, ::2]])
    assert storage.root(first) is storage.root(second)
    assert (storage.offset(first), storage.strides(first)) == (12, (1, 4))
    first[0, 1] = -1
    back = Transfer(gpu, whole=True).to_host([first, second])
    assert back[1].tolist() == [[4, 6], [-1, 18]] and np.shares_memory(*back)


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        bool,
        lambda x: stand_in.cupy.add(x, CUBE),
        lambda x: stand_in.cupy.add(x, np.float64(1)),
        lambda x: stand_in.cupy.take(x, np.array([0])),
        lambda x: stand_in.cupy.max(x, initial=0),
        lambda x: stand_in.cupy.maximum.accumulate(x),
        lambda x: stand_in.cupy.put_along_axis,
        lambda x: x.astype(BF16),
    ],
)
def test_the_stand_in_refuses_what_cupy_does(misuse):
    with pytest.raises((TypeError, ValueError, AttributeError)):
        misuse(stand_in.asarray(CUBE))
