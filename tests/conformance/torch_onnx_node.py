"""ONNX's node tests as IREE imports them: torch-onnx MLIR, with raw inputs and expected outputs."""

import numpy as np

import irrun
from conformance import suite
from irrun._formats.folders import read_case
from irrun._graph.types import is_inexact

NAME = "torch-onnx-node"
RTOL, ATOL = 1e-3, 1e-7  # ONNX's own.

KNOWN = {}


def folder():
    return suite.unpacked(NAME)


def cases():
    return sorted(path.parent.name for path in folder().glob("*/model.mlir"))


def run(case):
    try:
        program = irrun.load(folder() / case)
        expected = read_case(folder() / case, program).expected
        trace = irrun.run(program)
    except irrun.IrrunError as error:
        return suite.Result("refused", str(error))
    assert not trace.inputs_generated
    detail = next(filter(None, (difference(*pair) for pair in zip(trace.outputs, expected, strict=True))), "")
    return suite.counted(trace, "wrong" if detail else "passed", detail)


def difference(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    if is_inexact(expected.dtype):
        agrees = np.isclose(actual.astype(np.float64), expected.astype(np.float64), RTOL, ATOL, equal_nan=True)
    else:
        agrees = actual == expected
    return "" if agrees.all() else f"{np.sum(~agrees)} of {agrees.size} values differ"
