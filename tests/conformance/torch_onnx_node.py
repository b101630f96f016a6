"""ONNX's node tests as IREE imports them: torch-onnx MLIR, with raw inputs and expected outputs."""

import irrun
from conformance import onnx_node, suite
from irrun._formats.folders import read_case

NAME = "torch-onnx-node"
RTOL, ATOL = 1e-3, 1e-7  # ONNX's own.

# The files come from an older ONNX, which has since corrected these answers. A test holds ours against the new ones.
OUTDATED = {
    **{
        f"test_qlinearmatmul_{rank}D_int8_float{bits}": "The expected values wrap around, where ONNX now saturates."
        for rank in (2, 3)
        for bits in (16, 32)
    },
    **{
        f"test_resize_downsample_scales_{mode}_align_corners": (
            "The expected values align the corners of a fractional size, where ONNX now takes the result's."
        )
        for mode in ("linear", "cubic")
    },
    "test_maxunpool_export_with_output_shape": (
        "The expected values read the indices in the inferred shape, where ONNX now reads them in output_shape."
    ),
}
KNOWN = {
    **OUTDATED,
    "test_scan_sum": "The opset's conversion took the batch axis out of the model, but not out of its inputs.",
}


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
    detail = onnx_node.difference(trace.outputs, list(expected), RTOL, ATOL)
    is_random = any(node.unstable for node in program.entry.walk())
    if detail and is_random and not onnx_node.difference(trace.outputs, list(expected), RTOL, ATOL, values=False):
        return suite.Result("excluded", "The expected values are one generator's random numbers.")
    return suite.counted(trace, "wrong" if detail else "passed", detail)
