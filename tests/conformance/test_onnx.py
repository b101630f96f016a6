"""ONNX's node tests, as they are and as we write them back; reported failures; exports of pretrained models."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import exports
import irrun
from conformance import onnx_node, suite
from irrun._formats.onnx.writer import to_proto

STRIDES = [pytest.param(11, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.full)]


@pytest.mark.parametrize("stride", STRIDES)
def test_node_suite(stride):
    assert suite.surprises(onnx_node, stride) == []


def write_back_faults(case):
    """Through the path that an edited program takes, then through text and onnx's own parser."""
    program = irrun.load(onnx_node.tests()[case].model)
    edited = replace(program, entry=replace(program.entry))
    model = onnx.parser.parse_model(edited.to_text())
    for each in (to_proto(edited), model):
        onnx.checker.check_model(each)
    result = onnx_node.run(case, model)
    is_expected = (result.status in ("passed", "excluded")) != (case in onnx_node.KNOWN)
    return program.problems + ([] if is_expected else [f"{case}: {result.detail}"])


@pytest.mark.parametrize("stride", [pytest.param(37, marks=pytest.mark.slow), STRIDES[1]])
def test_what_is_written_back_is_valid_and_means_the_same(stride):
    assert [fault for case in onnx_node.cases()[::stride] for fault in write_back_faults(case)] == []


@pytest.mark.full
@pytest.mark.parametrize("case", [case for case in onnx_node.KNOWN if "logsoftmax" in case])
def test_the_reference_agrees_with_us_where_an_expansion_cannot_meet_its_case(case):
    from onnx.reference import ReferenceEvaluator

    model, ((inputs, _),) = onnx_node.tests()[case].model, onnx_node.data_sets(case)
    expected = ReferenceEvaluator(model).run(None, {"x": inputs[0]})
    np.testing.assert_array_equal(irrun.run(model, tuple(inputs)).outputs, expected)


def test_reported_models_give_their_expected_values(cases):
    paths = sorted(cases.glob("reported/*/model.onnxtxt"))
    assert paths
    for path in paths:
        outputs = irrun.run(path, path.with_name("inputs.npz")).outputs
        with np.load(path.with_name("expected.npz")) as expected:
            assert not onnx_node.difference(list(outputs), list(expected.values()), 1e-5, 1e-6), path


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet", "distilgpt2"])
def test_exports_agree_with_eager_on_our_own_kernels(name):
    path = exports.onnx_path(name)
    program = irrun.load(path, path.with_name("inputs.npz"))
    trace = irrun.run(program)
    with np.load(path.with_name("expected.npz")) as expected:
        assert not onnx_node.difference(list(trace.outputs), list(expected.values()), 1e-4, 1e-4)
    assert suite.counted(trace).delegated == 0
    assert program.problems == []
    assert sum(bool(node.origin.module and node.origin.line) for node in program.nodes) > len(program.nodes) / 2
