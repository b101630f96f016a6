import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irrun._judge.tolerance import Tolerance, judge

FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(FLOATS), st.integers(0, 2**32), st.integers(0, 199), st.sampled_from([1.0, 300.0]))
def test_a_last_bit_is_rounding_and_one_bad_element_is_found(dtype, seed, place, scale):
    expected = (np.random.default_rng(seed).standard_normal(200) * scale).astype(dtype)
    actual = np.nextafter(expected, np.full_like(expected, np.inf))
    assert judge(actual, expected) is None
    actual[place] += scale
    difference = judge(actual, expected)
    assert (difference.kind, difference.bad, difference.index) == ("values", 1, (place,))


@pytest.mark.parametrize(
    ("actual", "expected", "kind"),
    [
        ([np.nan, np.inf, -np.inf], [np.nan, np.inf, -np.inf], None),
        ([np.nan, 1.0], [1.0, 1.0], "nan"),
        ([1.0, 1.0], [np.nan, 1.0], "nan"),
        ([np.inf], [-np.inf], "nan"),
        ([[1.0]], [1.0], "shape"),
        ([1], [1.0], "dtype"),
        ([2**62], [2**62 + 1], "values"),
        ([True], [False], "values"),
        ([1 + 1j], [1 - 1j], "values"),
        (3.0, 4.0, "values"),
        ([], [], None),
    ],
)
def test_kinds(actual, expected, kind):
    assert getattr(judge(np.array(actual), np.array(expected)), "kind", None) == kind


def test_a_mask_of_huge_values_hides_no_error():
    expected = np.float32([0.5, -0.2, np.finfo(np.float32).min, -1e9] * 8)
    assert judge(expected + np.float32([0.01, 0, 0, 0] * 8), expected).bad == 8


def test_being_no_further_from_float64_than_the_reference_is_no_fault():
    precise = np.linspace(1, 2, 50)
    noise = np.random.default_rng(0).standard_normal((2, 50)) * 0.002
    expected, actual = (precise + noise).astype(np.float32)
    assert judge(actual, expected) is not None
    assert judge(actual, expected, precise) is None
    assert judge(actual + np.float32(0.1), expected, precise) is not None


def test_tiny_results_of_tiny_operands_are_held_to_their_own_scale():
    expected, actual = np.float32([1.0e-7]), np.float32([1.2e-7])
    assert judge(actual, expected, None, Tolerance().given([np.float32([0.5])])) is None
    assert judge(actual, expected, None, Tolerance().given([expected])).kind == "values"


def test_a_narrowing_backend_is_judged_at_its_own_width():
    expected = np.linspace(1, 2, 7) / 3
    assert judge(expected.astype(np.float32), expected).kind == "dtype"
    assert judge(expected.astype(np.float32), expected, any_width=True) is None
    assert judge(np.int32([0]), np.int64([2**32]), any_width=True).kind == "values"


def test_the_users_tolerance_can_be_stricter():
    assert judge(np.float32([1.00001]), np.float32([1]), None, Tolerance(0, 0)).kind == "values"
