"""Programs exported by JAX that hold their inputs and what XLA made of them."""

from conformance import stablehlo_checks, suite

NAME = "stablehlo-testdata"

# "Exact" is mpmath's value, or for the last four that of NumPy or SciPy in a wider type.
_NAN = "the values are as expected, but `expect_eq` holds no NaN equal to another, in StableHLO's interpreter too"
KNOWN = {
    "sort_float32_5.mlir": _NAN,
    "top_k_float32_5_chlo.mlir": _NAN,
    "cosh_float32_20_20_chlo.mlir": "4 ULP apart (3 allowed); irrun's values are correctly rounded",
    "sinh_float32_20_20_chlo.mlir": "0.0068 apart, or 7 ULP (0.001 allowed); irrun's values are correctly rounded",
    "pow_complex64_20_30_complex64_20_30.mlir": (
        "8.9e6 apart at a size of 2.3e13 (0.001 allowed); irrun's values are correctly rounded"
    ),
    "sin_complex64_20_20.mlir": (
        "0.0039 apart, or 1 ULP (0.001 allowed); irrun is within 2 ULP of the exact values, and the file within 4"
    ),
    "cumprod_complex64_8_9.mlir": (
        "0.020 apart at a size of 1.2e5 (0.001 allowed); irrun is within 0.0079 of the exact values, "
        "and the file within 0.018"
    ),
    "fft_complex64_14_15_16_17.mlir": (
        "75,514 ULP apart at -4.3e-7 (3 allowed); irrun is within 1 ULP of the exact values"
    ),
    "fft_float32_14_15_16_17.mlir": "23,719 ULP apart at 3.9e-4 (3 allowed); irrun's values are correctly rounded",
    "triangular_solve_float32_2_8_8_float32_2_10_8.mlir": (
        "40 ULP apart (3 allowed); irrun's values are correctly rounded"
    ),
}


def cases():
    return stablehlo_checks.files(suite.unpacked(NAME))


def run(case):
    return stablehlo_checks.judge(suite.unpacked(NAME) / case)
