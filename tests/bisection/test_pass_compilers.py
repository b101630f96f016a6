"""`find_pass` on ONNX Runtime, IREE and Inductor."""

import runpy

import numpy as np
import pytest

import irrun

HEAD = '<ir_version: 10, opset_import: ["" : 18]>\n'
CLIPPED = """main (double[2] x) => (double[2] y) <double lo = {-1.0}, double hi = {1.0}> {
  negated = Neg (x)
  positive = Relu (negated)
  y = Clip (positive, lo, hi)
}"""
CHOLESKY = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = stablehlo.cholesky %x, lower = true : tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}"""


def test_a_rewrite_rule_is_named_not_its_transformer():
    found = irrun.find_pass(HEAD + CLIPPED)
    assert (found.name, found.outcome.stage, found.after) == ("FuseReluClip", "load", None)
    assert [node.op for node in found.before.nodes] == ["onnx.Neg", "onnx.Relu", "onnx.Clip"]
    assert irrun.find_pass(
        HEAD + CLIPPED, backend=irrun.backend("onnxruntime", disabled_optimizers=[found.name])
    ).outcome.ok


def test_an_optimizer_that_only_prepares_the_ground_is_not_named():
    """Constant folding comes later in the order, but the rule fails only in the round after it."""
    model = """main (double[2] x) => (double[2] y) <double one = {1.0}> {
      lo = Neg (one)
      positive = Relu (x)
      y = Clip (positive, lo, one)
    }"""
    found = irrun.find_pass(HEAD + model)
    assert found.name == "FuseReluClip" and "ConstantFolding" in found.reason


def test_a_kernels_fault_is_no_optimizers():
    model = "main (double[2] x) => (double[2] y) { y = Hardmax (x) }"
    found = irrun.find_pass(HEAD + model)
    assert not found and not found.outcome.ok and "every optimizer disabled" in found.reason


def test_a_function_has_no_passes_to_name():
    def broken(program, example_inputs):
        raise ValueError("no")

    found = irrun.find_pass(HEAD + CLIPPED, backend=broken)
    assert not found and found.outcome.stage == "compile" and "cannot look into" in found.reason


@pytest.mark.parametrize(
    ("case", "name", "ops_after"),
    [
        ("ort-double-qdq-pairs", "DoubleQDQPairsRemover", 2),
        ("ort-rmsnorm-fusion-broadcast-scale", "SimplifiedLayerNormFusion", 1),
    ],
)
def test_reported_optimizers(cases, case, name, ops_after):
    found = irrun.find_pass(cases / "reported" / case)
    assert found.name == name and len(found.after.nodes) == ops_after < len(found.before.nodes)


@pytest.mark.slow
def test_the_pass_of_iree_that_fails():
    found = irrun.find_pass(CHOLESKY, np.eye(2, dtype=np.float32), backend="iree")
    assert (found.name, found.outcome.stage) == ("iree-stablehlo-to-iree-input", "compile")
    assert [node.op for node in found.before.nodes] == ["stablehlo.cholesky"] and "Failed" in found.after.title


@pytest.mark.slow
def test_the_pass_of_iree_that_folds_wrongly(cases):
    found = irrun.find_pass(cases / "founding/refine-shapes-folds/add-i1.before.mlir", backend="iree")
    assert (found.name, found.outcome.stage) == ("iree-stablehlo-canonicalize", "mismatch")
    assert [irrun.run(each).outputs[0][-1] for each in (found.before, found.after)] == [True, False]


@pytest.mark.slow
def test_a_read_out_of_bounds_convicts_a_pass_of_iree(cases):
    found = irrun.find_pass(cases / "reported/iree-gather-missing-clamp", backend="iree")
    assert found.outcome.stage == "mismatch"
    assert found.name == "iree-stablehlo-to-stablehlo-preprocessing" and "out of bounds" in found.reason


@pytest.mark.full
def test_the_pass_of_iree_that_crashes(cases):
    found = irrun.find_pass(cases / "reported/iree-onnx-unique", backend="iree")
    assert (found.name, found.outcome.stage, found.after) == ("convert-torch-onnx-to-torch", "crash", None)
    assert "onnx.Unique" in [node.op for node in found.before.nodes]


@pytest.mark.full
def test_the_founding_failure_on_the_old_iree(cases):
    backend = irrun.backend("iree", requires=["iree-compiler==20240828.999", "iree-runtime==20240828.999"])
    found = irrun.find_pass(cases / "founding/squeeze-return-type/model.mlir", backend=backend)
    assert found.name == "torch-decompose-complex-ops" and found.after.problems and not found.before.problems


@pytest.mark.full
def test_an_optimizer_under_a_pytorch_source():
    import torch

    class Normalized(torch.nn.Module):
        def forward(self, x, gain):
            return x / (x.pow(2.0).mean(-1, keepdim=True) + 1e-3).sqrt() * gain

    found = irrun.find_pass(Normalized(), (torch.rand(3, 1), torch.rand(4)), backend="onnxruntime")
    assert found.name == "SimplifiedLayerNormFusion" and found.before.format == "onnx"


@pytest.mark.full
def test_inductor(cases):
    module, args = runpy.run_path(cases / "reported/inductor-attention-key-permute-compile/case.py")["make"]()
    found = irrun.find_pass(module, args)
    assert found.name == "joint_graph_passes" and found.outcome.stage == "compile"
