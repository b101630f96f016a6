"""Pretrained models, exported to ONNX and imported by IREE, agree with eager."""

import subprocess
import sys

import numpy as np
import pytest

import exports
import irrun


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet", "distilgpt2"])
def test_a_model_as_torch_onnx(name, tmp_path):
    pytest.importorskip("iree.compiler")
    model, text = exports.onnx_path(name), tmp_path / "model.mlir"
    subprocess.run([sys.executable, "-m", "iree.compiler.tools.import_onnx", model, "-o", text], check=True)
    trace = irrun.run(text, tuple(np.load(model.with_name("inputs.npz")).values()))
    text.unlink()
    assert trace.program.format == "torch-mlir"
    assert not trace.missing
    assert not any(step.delegated for step in trace._steps)
    for ours, theirs in zip(trace.outputs, np.load(model.with_name("expected.npz")).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
