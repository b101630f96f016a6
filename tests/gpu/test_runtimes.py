"""XLA, IREE and ONNX Runtime off the CPU. Each runs where this machine has its device, and is an error where not."""

import os
import shutil
import textwrap

import numpy as np
import pytest

import irrun
from irrun._compilers.backend import compiler_of, steps_of
from irrun._compilers.registry import resolve

MLIR = """func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = stablehlo.dot %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %z = stablehlo.abs %y : tensor<8x8xf32>
  return %z : tensor<8x8xf32>
}"""
ONNX = '<ir_version: 9, opset_import: ["" : 18]> g (float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }'
X = (np.random.default_rng(0).normal(size=(8, 8)).astype("f"),)
CUDA, OTHER = "CUDAExecutionProvider", "AzureExecutionProvider"

with_cuda = pytest.mark.skipif("IRRUN_TEST_TORCH_DEVICE" not in os.environ, reason="it needs a GPU")
without_cuda = pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a GPU")


@with_cuda
@pytest.mark.parametrize(
    ("needs", "text", "name", "options", "device"),
    [
        ("jax_plugins", MLIR, "xla", {"device": "cuda"}, "cuda"),
        ("iree.runtime", MLIR, "iree", {"driver": "cuda"}, "cuda"),
        ("onnxruntime", ONNX, "onnxruntime", {"providers": [CUDA]}, CUDA),
    ],
    ids=["xla", "iree", "onnxruntime"],
)
def test_a_product_on_cuda(needs, text, name, options, device):
    package = pytest.importorskip(needs)
    if name == "onnxruntime" and CUDA not in package.get_available_providers():
        pytest.skip("this ONNX Runtime is for the CPU")
    outcome = irrun.check(text, X, backend=irrun.backend(name, **options))
    assert outcome.ok and outcome.covered[0].endswith(f"({device})"), outcome.message


@pytest.mark.slow
def test_iree_on_vulkan_which_needs_no_card_where_mesa_is_installed():
    runtime = pytest.importorskip("iree.runtime")
    try:
        runtime.get_driver("vulkan").create_default_device()
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"there is no Vulkan device: {error}")
    outcome = irrun.check(MLIR, X, backend=irrun.backend("iree", driver="vulkan"))
    assert outcome.ok and outcome.covered[0] == "the stablehlo program on iree (vulkan)", outcome.message
    others = """func.func @main(%p: tensor<3xi1>, %n: tensor<i32>, %e: tensor<0xf32>, %h: tensor<2xbf16>)
        -> (tensor<3xi1>, tensor<i32>, tensor<0xf32>, tensor<2xbf16>) {
      %m = stablehlo.negate %n : tensor<i32>
      return %p, %m, %e, %h : tensor<3xi1>, tensor<i32>, tensor<0xf32>, tensor<2xbf16>
    }"""
    irrun.check(others, backend=irrun.backend("iree", driver="vulkan")).assert_ok()


@without_cuda
@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        (MLIR, "xla", {"device": "cuda"}, "cuda"),
        (MLIR, "iree", {"driver": "cuda"}, "(?i)cuda"),
        (ONNX, "onnxruntime", {"providers": [(CUDA, {"device_id": 1})]}, f"has no {CUDA}"),
    ],
    ids=["xla", "iree", "onnxruntime"],
)
def test_a_missing_device_is_an_error(text, name, options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.check(text, X, backend=irrun.backend(name, **options))


@pytest.mark.slow
def test_code_for_the_cpu_is_not_passed_off_as_the_gpus():
    pytest.importorskip("iree.runtime")
    outcome = irrun.check(MLIR, X, backend=irrun.backend("iree", driver="cuda", target="llvm-cpu"))
    assert outcome.stage == "unknown" and "not run" in outcome.message


@pytest.mark.slow
def test_a_provider_that_does_not_start_is_an_error(tmp_path, monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    if OTHER not in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has only one provider")
    outcome = irrun.check(ONNX, X, backend=irrun.backend("onnxruntime", providers=[OTHER, "CPUExecutionProvider"]))
    assert outcome.ok and outcome.covered[0].endswith(f"({OTHER})")
    # As in a build for CUDA on a machine without its libraries: it is listed, and then left out of the session.
    listed = f"""
        import onnxruntime
        real = onnxruntime.get_available_providers
        onnxruntime.get_available_providers = lambda: [{CUDA!r}, *real()]"""
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(listed))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(irrun.IrrunError, match=f"could not start {CUDA}"):
        irrun.check(ONNX, X, backend=irrun.backend("onnxruntime", providers=[CUDA, "CPUExecutionProvider"]))


@pytest.mark.parametrize(
    ("text", "name", "options", "precision"),
    [
        (MLIR, "xla", {}, ""),
        (MLIR, "xla", {"device": "cuda"}, "tfloat32"),
        (MLIR, "xla", {"device": "tpu"}, "bfloat16"),
        (ONNX, "onnxruntime", {}, ""),
        (ONNX, "onnxruntime", {"providers": [CUDA]}, "tfloat32"),
        (ONNX, "onnxruntime", {"providers": [(CUDA, {"use_tf32": 0})]}, ""),
        (ONNX, "onnxruntime", {"providers": [["TensorrtExecutionProvider", {"trt_fp16_enable": True}]]}, "float16"),
    ],
)
def test_each_device_is_judged_at_its_own_precision_and_used_by_one_worker(text, name, options, precision):
    if name == "onnxruntime":
        pytest.importorskip("onnx")
    compiler, scope = compiler_of(resolve(irrun.backend(name, **options), irrun.load(text))), {"precision": ""}
    exec(compiler.precision(**options), scope)
    assert scope["precision"] == precision and compiler.exclusive == bool(options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("xla", {"device": "gpu:0"}, "one of JAX's platforms"),
        ("iree", {"driver": "opencl"}, "driver is one of"),
        ("onnxruntime", {"providers": CUDA}, "providers is a list"),
        ("onnxruntime", {"providers": [(CUDA, 1)]}, "providers is a list"),
    ],
)
def test_a_wrong_choice_says_what_there_is(name, options, message):
    if name == "onnxruntime":
        pytest.importorskip("onnx")
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.check(ONNX if name == "onnxruntime" else MLIR, backend=irrun.backend(name, **options))


def test_the_target_follows_the_driver():
    program = irrun.load(MLIR)
    steps = steps_of(resolve(irrun.backend("iree", driver="hip://1"), program), program)
    assert "--iree-hal-target-backends=rocm" in str(steps) and steps[-1].stage == "run"
