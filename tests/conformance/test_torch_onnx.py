import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import irrun
from conformance import onnx_node, suite, torch_onnx_node

STRIDES = [pytest.param(7, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.full)]


@pytest.mark.parametrize("stride", STRIDES)
def test_only_the_known_cases_fail(stride):
    assert suite.surprises(torch_onnx_node, stride) == []


@pytest.mark.parametrize("stride", STRIDES)
def test_iree_reads_what_is_written_back_as_the_same_module(stride):
    ir = pytest.importorskip("iree.compiler.ir")

    def printed(text):
        with ir.Context():  # A new one, or it would rename the resources that it has seen.
            return str(ir.Module.parse(text))

    for case in torch_onnx_node.cases()[::stride]:
        path = torch_onnx_node.folder() / case / "model.mlir"
        assert printed(irrun.load(path).to_text()) == printed(path.read_text()), case


@pytest.mark.slow
@pytest.mark.parametrize("case", torch_onnx_node.OUTDATED)
def test_where_a_file_is_outdated_todays_onnx_agrees_with_us(case):
    trace = irrun.run(torch_onnx_node.folder() / case)
    (node,) = (node for node in trace.program.nodes if node.role == "op")
    names = ["" if trace[value.name] is None else value.name for value in node.inputs]
    proto = onnx.helper.make_node(node.op.removeprefix("onnx."), names, ["y"], **node.attrs)
    expected = ReferenceEvaluator(proto).run(None, {name: trace[name] for name in names if name})
    assert onnx_node.difference(trace.outputs, expected, torch_onnx_node.RTOL, torch_onnx_node.ATOL) == ""
