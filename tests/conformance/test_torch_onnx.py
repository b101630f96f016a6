import pytest

import irrun
from conformance import suite, torch_onnx_node

STRIDES = [pytest.param(7, marks=pytest.mark.slow), pytest.param(1, marks=pytest.mark.full)]


@pytest.mark.parametrize("stride", STRIDES)
def test_only_the_known_cases_fail(stride):
    assert suite.surprises(torch_onnx_node, stride) == []


@pytest.mark.parametrize("stride", STRIDES)
def test_iree_reads_what_is_written_back_as_the_same_module(stride):
    ir = pytest.importorskip("iree.compiler.ir")
    with ir.Context():
        for case in torch_onnx_node.cases()[::stride]:
            path = torch_onnx_node.folder() / case / "model.mlir"
            assert str(ir.Module.parse(irrun.load(path).to_text())) == str(ir.Module.parse(path.read_text())), case
