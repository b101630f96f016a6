import numpy as np
import pytest

import irrun

pytest.importorskip("onnxruntime")


def model(graph, ir_version=10, opset=21):
    return f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\nmain {graph}'


HEALTHY = {
    "an unused input": "(float[N] x, int64[2] unused) => (float[N] y) { y = Relu (x) }",
    "an initializer that is an input": "(float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Mul (x, w) }",
    "a sequence": "(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x, x) }",
    "strings": "(int32[2] x) => (string[2] y) { y = Cast <to = 8> (x) }",
    "bfloat16": "(bfloat16[2,3] x, bool[1] p) => (bfloat16[3,2] y, bool[1] q) { y = Transpose (x) q = Not (p) }",
    "four bits": "(int4[3] x) => (float[3] y, uint4[3] z) { y = Cast <to = 1> (x) a = Abs (y) z = Cast <to = 21> (a) }",
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_is_ok(name):
    outcome = irrun.check(model(HEALTHY[name]))
    assert outcome.message == "onnxruntime agrees with irrun's engine."
    assert "torch" not in outcome.versions


@pytest.mark.parametrize("versions", [{"ir_version": 99}, {"opset": 99}])
def test_a_model_that_is_too_new_is_not_the_runtimes_bug(versions):
    with pytest.raises(irrun.IrrunError, match="newer than this ONNX Runtime"):
        irrun.check(model("(float[1] x) => (float[1] y) { y = Relu (x) }", **versions), (np.ones(1, np.float32),))


def test_names_and_shapes_are_no_part_of_a_failure_but_the_op_is():
    small, large, other = (
        irrun.check(model(graph))
        for graph in (
            "(int16[1] x) => (int16[1] y) { y = Max (x, x) }",
            '(int16[4,N] a) => (int16[N,4] c) { b = Transpose (a) ["/head/max"] c = Max (b, b) }',
            "(int16[1] x) => (int16[1] y) { y = Min (x, x) }",
        )
    )
    assert small.stage == "load"
    assert small.fingerprint == large.fingerprint != other.fingerprint


def test_the_exporters_options_are_refused():
    with pytest.raises(irrun.IrrunError, match="on onnx programs has no option 'opset_version'"):
        irrun.check(model(HEALTHY["strings"]), backend=irrun.backend("onnxruntime", opset_version=18))
