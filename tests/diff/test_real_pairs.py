"""Programs against what real compilers and exporters make of them, with and without a planted fault."""

import numpy as np
import pytest

import irrun

NETWORK = """<ir_version: 9, opset_import: ["" : 18]>
main (float[1,2,5,5] x) => (float[1,4] y) {
  [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w)
  [norm] n = BatchNormalization (c, scale, shift, mean, variance)
  [pool] p = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1], strides = [2, 2]> (n)
  [leaky] l = LeakyRelu <alpha = 0.1> (p)
  [flatten] f = Flatten (l)
  [product] m = MatMul (f, matrix)
  [bias] b = Add (m, offset)
  [softmax] y = Softmax (b)
}"""
SHAPES = {"w": (3, 2, 3, 3), "matrix": (27, 4), "offset": 4} | dict.fromkeys(("scale", "shift", "mean", "variance"), 3)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return tuple(rng.normal(size=shape).astype(np.float32) for shape in shapes)


@pytest.fixture
def network():
    import onnx

    model = onnx.parser.parse_model(NETWORK)
    for name, array in zip(SHAPES, normal(*SHAPES.values()), strict=True):
        array -= 3 * (name == "shift")  # So that the LeakyRelu has negative numbers to work on.
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(abs(array) if name == "variance" else array / 3, name)
        )
    return model


@pytest.mark.slow
def test_a_jax_function_against_its_optimized_hlo():
    import jax

    def function(x, w):
        y = jax.nn.relu(x @ w + 1)
        return jax.nn.softmax(jax.lax.fori_loop(0, 3, lambda _, z: z / 2 + 1, y)), jax.numpy.tanh(y).argmax(1)

    args = normal((4, 8), (8, 5))
    optimized = jax.jit(function).lower(*args).compile().as_text()
    assert irrun.diff(jax.jit(function), optimized, args).ok
    found = irrun.diff(jax.jit(function), optimized.replace(" exponential(", " cosine("), args)
    assert found.first_mismatch.op == "stablehlo.exponential"


@pytest.mark.slow
def test_an_onnx_model_against_onnxruntimes_optimized_one(network, tmp_path):
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(network.SerializeToString(), options)
    found = irrun.diff(network, tmp_path / "optimized.onnx")
    assert found.ok
    assert any("onnx.BatchNormalization" in each and "removed" in each for each in found.changes)
    assert any("onnx.Gemm" in each and "added" in each for each in found.changes)

    faulty = onnx.load(tmp_path / "optimized.onnx")
    next(node for node in faulty.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.3
    found = irrun.diff(network, faulty)
    assert found.first_mismatch.name == "leaky"
    assert "leaky (onnx.LeakyRelu) changed alpha from 0.1 to 0.3." in found.changes

    faulty = onnx.load(tmp_path / "optimized.onnx")
    bias = next(each for each in faulty.graph.initializer if each.name == faulty.graph.node[0].input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 1, bias.name))
    assert [node.name for node in irrun.diff(network, faulty).suspects] == ["conv", "norm"]


@pytest.mark.slow
def test_an_onnx_model_against_its_import_into_torch_mlir(network):
    import onnx
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(network))
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    found = irrun.diff(network, str(module))
    assert (found.ok, found.changes) == (True, [])
    found = irrun.diff(network, str(module).replace("torch.onnx.alpha = 1.000000e-01 : f32", ""))
    assert (found.first_mismatch.name, found.changes) == ("leaky", ["leaky (onnx.LeakyRelu) lost alpha=0.1."])


@pytest.mark.full
def test_a_module_against_its_torch_dialect_and_its_onnx():
    import torch
    from torch import nn

    from torch_mlir_ir.importing import imported

    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), nn.LeakyReLU(0.25), nn.Flatten(), nn.Linear(27, 4), nn.Tanh(), nn.Softmax(-1)
    module, args = nn.Sequential(*layers).eval(), (torch.randn(1, 2, 5, 5),)
    text = imported(module, args)
    assert irrun.diff(module, text, args).ok
    found = irrun.diff(module, text.replace("constant.float 2.500000e-01", "constant.float 5.000000e-01"), args)
    assert found.first_mismatch.op == "aten.leaky_relu.default"
    assert any("changed negative_slope from 0.25 to 0.5" in each for each in found.changes)

    model = torch.onnx.export(module, args, verbose=False).model_proto
    assert irrun.diff(module, model, args).ok
    assert irrun.diff(model, module).ok
    next(node for node in model.graph.node if node.op_type == "LeakyRelu").attribute[0].f = 0.5
    assert irrun.diff(module, model, args).first_mismatch.op == "aten.leaky_relu.default"


@pytest.mark.full
def test_a_write_through_a_view_is_followed():
    import torch

    class Writes(torch.nn.Module):
        def __init__(self, amount):
            super().__init__()
            self.amount = amount

        def forward(self, x):
            y = x.sin()
            y[1:].add_(self.amount)
            return y * 2

    args = (torch.arange(4.0),)
    assert irrun.diff(Writes(1), Writes(1), args).changes == []
    assert irrun.diff(Writes(1), Writes(2), args).first_mismatch.op == "aten.add_.Tensor"


def test_dynamic_shapes_are_for_the_side_that_is_not_exported_yet():
    import torch

    module, args, shapes = torch.nn.Linear(3, 2), (torch.ones(4, 3),), ({0: torch.export.Dim("batch")},)
    exported = torch.export.export(module, args, dynamic_shapes=shapes)
    irrun.diff(module, exported, args, dynamic_shapes=shapes).assert_ok()
    irrun.diff(exported, module, args, dynamic_shapes=shapes).assert_ok()
    with pytest.raises(irrun.IrrunError, match="these sources have their shapes already"):
        irrun.diff(exported, exported, args, dynamic_shapes=shapes)
