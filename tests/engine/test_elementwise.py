"""Elementwise kernels against eager, on zeros of both signs, infinities, NaN and the ends of the integer range."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import irrun
from engine.differential import awkward, disagreements, run

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8, torch.bool]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


UNARY = {
    **named(torch, "abs neg sign sgn floor ceil trunc round frac frexp reciprocal rsqrt sqrt square angle nan_to_num"),
    **named(torch, "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh exp exp2 expm1 log log2 log10 log1p"),
    **named(torch, "isnan isinf isfinite isposinf isneginf isreal signbit logical_not bitwise_not deg2rad rad2deg"),
    **named(torch, "sigmoid erf erfc erfinv lgamma digamma logit sinc"),
    **named(F, "relu relu6 leaky_relu elu selu celu silu mish softplus logsigmoid hardtanh hardsigmoid hardswish"),
    **named(F, "hardshrink softshrink"),
    "gelu": lambda x: F.gelu(x.clamp(-50, 50)),  # At +inf eager's own code paths disagree.
    "gelu tanh": partial(F.gelu, approximate="tanh"),
    "threshold": lambda x: F.threshold(x, 1, 5),
    "softplus beta": partial(F.softplus, beta=3, threshold=1),
    "logit eps": partial(torch.logit, eps=0.25),
    "round up": partial(torch.round, decimals=1),
    "round down": partial(torch.round, decimals=-1),
    "clamp to floats": lambda x: x.clamp(0.5, 2.5),
    "clamp crossed": lambda x: x.clamp(3, 1),
}
BINARY = {
    **named(torch, "add sub rsub mul div atan2 hypot copysign maximum minimum fmax fmin pow xlogy heaviside"),
    **named(torch, "eq ne lt le gt ge logical_and logical_or logical_xor logaddexp logaddexp2 nextafter gcd"),
    **named(torch, "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"),
    "add alpha": partial(torch.add, alpha=2),
    "where": lambda x, y: torch.where(x > 1, x, y),
    "clamp": lambda x, y: torch.clamp(x, min=y),
    "lerp": lambda x, y: torch.lerp(x, y, 0.75),
    "addcmul": lambda x, y: torch.addcmul(x, y, y, value=2),
}
DIVISIONS = {**named(torch, "floor_divide remainder fmod"), "trunc": partial(torch.div, rounding_mode="trunc")}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unary(dtype):
    assert not disagreements(UNARY, awkward(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_binary(dtype):
    values = awkward(dtype)
    assert not disagreements(BINARY, values, values[:, None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8, torch.uint8], ids=str)
def test_division_rounds_as_torch_does(dtype):
    values = awkward(dtype)
    assert not disagreements(DIVISIONS, values, (values if dtype.is_floating_point else values[1:])[:, None])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8], ids=str)
def test_python_numbers(dtype):
    ops = named(torch, "add mul div pow remainder eq gt")
    calls = {f"{name} {n}": partial(lambda op, n, x: op(x, n), op, n) for name, op in ops.items() for n in (0.1, 3, -2)}
    assert not disagreements(calls, awkward(dtype))


def test_complex():
    values = awkward(torch.complex64)[1:]
    unary = named(torch, "abs angle real imag conj conj_physical sgn exp log sqrt tanh reciprocal isreal")
    assert not disagreements(unary, values)
    assert not disagreements(named(torch, "add mul div pow eq"), values, values[:, None])
    assert not disagreements(named(torch, "complex polar"), awkward(torch.float32)[:12], torch.randn(3, 1))


def test_special_functions():
    names = "erfcx ndtr ndtri log_ndtr entr i0 i0e i1 i1e bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0"
    calls = {
        **named(torch.special, f"{names} scaled_modified_bessel_k1 airy_ai spherical_bessel_j0"),
        "polygamma": lambda x: [torch.polygamma(n, x) for n in range(4)],
        "zeta": lambda x: torch.special.zeta(x + 1, x),
        "igamma": lambda x: (torch.igamma(x, x[:, None]), torch.igammac(x, x[:, None])),
    }
    for kind in ("chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v", "hermite_polynomial_h"):
        calls[kind] = partial(getattr(torch.special, kind), n=torch.arange(-1, 5)[:, None])
    assert not disagreements(calls, torch.tensor([0.05, 0.3, 0.9, 2.5, 11.0]))


def test_prelu_and_glu():
    calls = {"prelu": F.prelu, "shared": lambda x, w: F.prelu(x, w[:1]), "glu": lambda x, w: F.glu(x, 0)}
    assert not disagreements(calls, torch.randn(4, 3, 3), torch.tensor([0.1, -2.0, 3.0]))


def test_integer_division_by_zero_is_an_error_as_in_torch():
    with pytest.raises(irrun.IrrunError, match=r"floor_divide(.|\n)*divided by zero"):
        run(torch.floor_divide, torch.tensor([4, 5]), torch.tensor([2, 0]))


def test_a_changed_default_dtype_is_honoured():
    torch.set_default_dtype(torch.float64)
    try:
        calls = {"div": lambda x: x / 3, "sqrt": torch.sqrt}
        assert not disagreements(calls, torch.arange(5), delegates=True)
    finally:
        torch.set_default_dtype(torch.float32)
