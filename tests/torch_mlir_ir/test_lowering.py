"""ONNX's cases still give their answers once torch-mlir's own passes have turned them into ATen ops."""

import pytest

import irrun
from conformance import onnx_node, torch_onnx_node
from irrun._formats.folders import read_case

pytest.importorskip("iree.compiler")
from torch_mlir_ir.importing import after

# The first case of each kind. Between them they have loops, lists, numbers, and each of the departures from ATen.
KINDS = """averagepool_2d_strides center_crop_pad_pad_expanded col2im_pads dequantizelinear_axis div_uint8 gather gru if
layer_normalization_2d_axis0_expanded mvn_expanded_ver18 optional_has_element_empty_no_input pow range_float reduce_sum
resize_downsample_scales_linear split_variable_parts"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS.split())
def test_a_lowered_case(kind):
    name = next(case for case in torch_onnx_node.cases() if case.startswith(f"test_{kind}"))
    case = read_case(torch_onnx_node.folder() / name)
    text = case.model.read_text()
    for passes in ("convert-torch-onnx-to-torch", "torch-decompose-complex-ops,canonicalize"):
        text = after(passes, text)
        assert "torch.operator" not in text
        outputs = irrun.run(text, case.inputs).outputs
        assert onnx_node.difference(outputs, list(case.expected), torch_onnx_node.RTOL, torch_onnx_node.ATOL) == ""
