"""The judge works a slice at a time: that changes no verdict, and takes no memory to speak of."""

import tracemalloc

import numpy as np
import onnx
import pytest

import irrun
from irrun._judge import metrics
from irrun._judge.assess import Assessment
from irrun._judge.opinions import Opinions
from irrun._judge.tolerance import Tolerance, judge, largest_error


def tensors(seed):
    """An actual, an expected and an exact value, and a probe, with some mix of errors, specials and layouts."""
    rng = np.random.default_rng(seed)
    exact = rng.normal(size=(9, 11, 13)) * 10.0 ** rng.integers(-3, 4)
    exact[rng.random(exact.shape) < rng.choice([0, 0.5, 0.995])] = 0
    dtype = rng.choice(["float32", "float32", "float16", "float64", "int32"])
    expected = exact.astype(dtype)

    def moved():
        noise = rng.normal(size=exact.shape) * (rng.random(exact.shape) < rng.choice([0.01, 1]))
        return (exact * (1 + noise * 10.0 ** rng.integers(-8, 0))).astype(dtype)

    actual, probe = moved(), moved()
    for each in (actual, expected, probe) if dtype != "int32" else ():
        each.flat[rng.integers(50, size=rng.choice([0, 0, 3]))] = rng.choice([np.nan, np.inf])
    return np.asarray(actual, order=rng.choice(["C", "F"])), expected, exact, probe


def findings(actual, expected, exact, probe):
    found = [judge(actual, expected, exact), judge(actual, expected, tolerance=Tolerance(1e-5, 0))]
    for tolerance in (Tolerance(), Tolerance(1e-5)):
        assessment = Assessment(actual, expected, tolerance)
        found.append(assessment.difference)
        assessment.consider_exact(exact)
        assessment.consider_saturated([] if probe.dtype.kind == "i" else [probe])
        found.append(assessment.difference)
        if assessment.difference:
            assessment.consider_probes([probe])
            found.append(assessment.difference)
    errors = metrics.measure(actual, exact, 1e-4, 1e-6)
    verdicts = [each and (each.kind, each.bad, each.index, each.rtol, each.atol) for each in found]
    sums = [errors.snr, *(each.excess for each in found if each)]
    return [verdicts, errors._replace(snr=0), largest_error(actual, expected)], sums


@pytest.mark.parametrize("seed", range(60))
def test_the_size_of_a_slice_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(metrics, "_SAMPLE", 1000)
    whole, sums = findings(*tensors(seed))
    monkeypatch.setattr(metrics, "_SLICE", 100)
    monkeypatch.setattr(metrics, "_MOST_COPIED", 100)
    sliced, other_sums = findings(*tensors(seed))
    assert sliced == whole and other_sums == pytest.approx(sums, rel=1e-9)


def test_a_plain_tolerance_makes_no_copy_of_a_large_tensor():
    expected = np.random.default_rng(0).normal(size=(1500, 2000)).astype("float32").T
    actual, exact = expected * np.float32(1.01), expected.astype("float64")
    tracemalloc.start()
    try:
        found = [judge(actual, expected, exact), Assessment(actual, expected, Tolerance()).difference]
        error, peak = largest_error(actual, expected), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert all(each.bad > 0.9 * actual.size for each in found) and error == np.abs(actual - exact).max()
    assert peak < actual.nbytes / 3


def test_the_run_in_float64_widens_only_the_rows_that_it_gathers():
    table = np.random.default_rng(0).normal(size=(4000, 500)).astype("float32")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]> g (int64[2] i) => (float[2, 500] y) { y = Gather(table, i) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    program = irrun.load(model, (np.array([7, 3999]),))
    irrun.run(program)
    tracemalloc.start()
    try:
        (exact,), peak = Opinions(program).exact, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert exact.dtype == np.float64 and np.array_equal(exact, table[[7, 3999]]) and peak < table.nbytes / 4
