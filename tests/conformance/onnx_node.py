"""ONNX's own node tests, which come with the onnx package, at their own tolerances and with exact dtypes and shapes."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import irrun
from conformance import suite
from irrun._formats.onnx.reader import from_proto
from irrun._graph.types import is_inexact

NAME = "onnx-node"
KNOWN = {
    **{
        f"test_logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}": (
            "The expansion rounds 1 + tiny to 1 before its Log, so gives 0 for at most 9.1e-5; the case has atol 0. "
            "onnx.reference gives 0 too."
        )
        for bits in (16, 32, 64)
        for axis in (-1, 0, 1)
        for version in ("", "_ver18")
    },
    "test_attention_4d_causal_fp16_expanded": "2 of 192 float16 values are 2 ULP off, and the case allows about 1.",
}


@functools.cache
def tests():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # Building the cases runs their overflowing examples.
        return {test.name: test for test in load_model_tests(kind="node")}


def cases():
    return sorted(tests())


def data_sets(case):
    return [tuple([_plain(value) for value in side] for side in pair) for pair in tests()[case].data_sets]


def run(case, model=None):
    """`model` stands in for the case's own."""
    test = tests()[case]
    try:
        program = from_proto(model or test.model)
        for inputs, expected in data_sets(case):
            trace = irrun.run(program, tuple(inputs))
            is_random = _is_random(program, inputs)
            if detail := difference(list(trace.outputs), expected, test.rtol, test.atol, values=not is_random):
                return suite.counted(trace, "wrong", detail)
    except irrun.IrrunError as error:
        return suite.Result("refused", str(error))
    if is_random:
        return suite.Result("excluded", "The expected values are one generator's random numbers.")
    return suite.counted(trace)


def _is_random(program, inputs):
    """A dropout draws nothing that shows unless it is training at a ratio above zero."""
    return any(node.unstable and (node.op != "onnx.Dropout" or (inputs[1] and inputs[2])) for node in program.nodes)


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def difference(actual, expected, rtol, atol, values=True):
    """How two results differ, or nothing."""
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return "; ".join(
            filter(None, (difference(a, e, rtol, atol, values) for a, e in zip(actual, expected, strict=True)))
        )
    if not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
        return (
            ""
            if type(actual) is type(expected) is not list and actual == expected
            else f"{actual!r} is not {expected!r}"
        )
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
    if is_inexact(expected.dtype):
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol  # As onnx's own runner has it.
        wide = "complex128" if expected.dtype.kind == "c" else "float64"
        with np.errstate(invalid="ignore"):
            agree = np.isclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    else:
        agree = np.asarray(actual == expected)
    if agree.all() or not values:
        return ""
    return f"{(~agree).sum()} of {agree.size} differ, first {actual[~agree][0]} for {expected[~agree][0]}"
