"""No alarm on a healthy program, unless the compiler can be shown to be at fault without irrun's judge."""

import numpy as np
import onnx
import onnxruntime
import pytest

import irrun
from healthy import programs
from irrun._verbs.compare.comparison import standing_of


def batches(dialect, quick, slow, full, size):
    """Ranges of seeds, by tier."""
    for start in range(0, full, size):
        marks = [] if start < quick else [pytest.mark.slow if start < slow else pytest.mark.full]
        yield pytest.param(
            dialect, range(start, start + size), marks=marks, id=f"{('torch', 'onnx', 'jax')[dialect]}-{start}"
        )


def sigmoid_error(x):
    """The largest relative error of ONNX Runtime's own Sigmoid, against its definition in float64."""
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[8, 8] x) => (float[8, 8] y) { y = Sigmoid(x) }'
    (actual,) = onnxruntime.InferenceSession(onnx.parser.parse_model(text).SerializeToString()).run(None, {"x": x})
    with np.errstate(all="ignore"):
        return np.nanmax(np.abs(actual * (1 + np.exp(-x.astype("float64"))) - 1))


def is_the_compilers(comparison):
    """ONNX Runtime's Sigmoid is good only to 1e-7, and so is far off for small results, which a logarithm shows."""
    node = comparison.first_mismatch
    if node is None or node.op != "onnx.Sigmoid":
        return False
    return sigmoid_error(irrun.run(comparison.program)[node.inputs[0].name].astype("float32")) > 1e-4


@pytest.mark.parametrize(
    ("dialect", "seeds"),
    [
        *batches(programs.TORCH, 50, 200, 2000, 50),
        *batches(programs.ONNX, 100, 500, 3000, 100),
        *batches(programs.JAX, 0, 50, 600, 25),
    ],
)
def test_healthy_programs_raise_no_alarm(dialect, seeds):
    found = {seed: irrun.compare(*programs.program(dialect, seed)) for seed in seeds}
    alarms = {
        seed: f"{programs.chain(dialect, seed)}: {each.summary}"
        for seed, each in found.items()
        if standing_of(each).failed and not is_the_compilers(each)
    }
    assert not alarms
    assert sum(map(bool, found.values())) >= 0.95 * len(seeds)  # Calling them unknown is no way out.
