"""What irrun has to set up around a compiler is never that compiler's failure."""

import os
import platform
import sys

import numpy as np
import pytest

import irrun
from irrun._runner import environments

jax = pytest.importorskip("jax")

X = np.arange(8, dtype=np.float32)
SQUARE = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<8xf32>
  return %0 : tensor<8xf32>
}"""
MESH = jax.sharding.AbstractMesh((4,), ("i",))
SPLIT, WHOLE = jax.sharding.PartitionSpec("i"), jax.sharding.PartitionSpec()


def outputs_on_xla(program):
    from irrun._compilers.registry import resolve
    from irrun._compilers.session import Session

    with Session(resolve("xla", program), program) as session:
        return session.outputs(program, [(X,)])[1][0][0]


def for_four_devices(function):
    return irrun.load(jax.jit(function).trace(X).lower(lowering_platforms=("cpu",)).as_text(), (X,))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_program_that_prints_is_run(ordered):
    def function(x):
        jax.debug.print("{}", x, ordered=ordered)
        jax.debug.print("again", ordered=ordered)
        return x * 2

    assert irrun.check(jax.jit(function).lower(X).as_text(), backend="xla").ok


def test_a_program_that_needs_the_results_of_python_is_only_compiled():
    function = jax.jit(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(X.shape, X.dtype), x) + 1)
    text = function.lower(X).as_text()  # It does not hold the Python function.
    outcome = irrun.check(text, (X,), backend="xla")
    assert outcome.stage == "unknown" and "not run" in outcome.message
    search = irrun.find_culprits(text, (X,), backend="xla", progress=False)
    assert list(search) == [] and "not run" in search.summary


def test_a_program_that_waits_for_the_host_is_only_compiled():
    text = """func.func @main() -> tensor<8xf32> {
      %t = stablehlo.create_token : !stablehlo.token
      %0:2 = "stablehlo.infeed"(%t) {infeed_config = ""} : (!stablehlo.token) -> (tensor<8xf32>, !stablehlo.token)
      return %0#0 : tensor<8xf32>
    }"""
    assert irrun.check(text, backend=irrun.backend("xla", timeout=120)).stage == "unknown"


@pytest.mark.parametrize(
    ("body", "spec", "expected"),
    [(lambda x: jax.lax.psum(x, "i"), WHOLE, X.reshape(4, 2).sum(0)), (lambda x: x[::-1], SPLIT, X[np.arange(8) ^ 1])],
)
def test_shard_map_runs_on_its_devices(body, spec, expected):
    program = for_four_devices(jax.shard_map(body, mesh=MESH, in_specs=SPLIT, out_specs=spec))
    assert irrun.check(program, backend="xla").ok
    np.testing.assert_array_equal(outputs_on_xla(program), expected)


def test_a_sharded_program_is_judged():
    program = for_four_devices(lambda x: jax.lax.with_sharding_constraint(x, jax.NamedSharding(MESH, SPLIT)).cumsum())
    assert irrun.check(program, backend="xla").ok


ALL_REDUCE = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "stablehlo.all_reduce"(%x) <{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %1 = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}"""


def test_a_collective_gets_the_replicas_that_it_names():
    np.testing.assert_array_equal(outputs_on_xla(irrun.load(ALL_REDUCE, (X,))), 2 * X)


def test_one_devices_part_of_a_program_is_refused():
    text = f"module attributes {{mhlo.num_partitions = 2 : i32}} {{\n{ALL_REDUCE}\n}}"
    with pytest.raises(irrun.IrrunError, match="one device's part of a program for 2"):
        irrun.check(text, backend="xla")


def test_a_program_for_a_gpu_is_refused_by_xla_and_taken_by_its_passes():
    exported = jax.export.export(jax.jit(lambda x: jax.numpy.linalg.qr(x.reshape(4, 2))[1]), platforms=["cuda"])(X)
    with pytest.raises(irrun.IrrunError, match="lowered for a GPU or TPU"):
        irrun.check(exported, (X,), backend="xla")
    passes = irrun.backend("stablehlo-opt", passes=["cse"])
    assert irrun.check(exported, (X,), backend=passes).stage in ("ok", "unknown")


def test_a_custom_call_that_only_the_notebook_has_is_not_xlas_failure(monkeypatch):
    monkeypatch.setattr("jaxlib.xla_client.custom_call_targets", lambda platform: {"mine": None})
    function = jax.jit(jax.ffi.ffi_call("mine", jax.ShapeDtypeStruct(X.shape, X.dtype)))
    with pytest.raises(irrun.IrrunError, match="registered in your process"):
        irrun.check(function, (X,), backend="xla")


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="The flags name x86 features.")
@pytest.mark.parametrize(
    ("options", "stage"),
    [
        ({"flags": ["--iree-llvmcpu-target-cpu-features=host"]}, "ok"),
        ({"flags": ["--iree-llvmcpu-target-cpu=x86-64-v2"]}, "ok"),
        ({"flags": ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]}, "ok"),
        ({"flags": ["--iree-llvmcpu-target-cpu-features=+xop,+amx-tile"]}, "unknown"),  # No CPU has both.
        ({"flags": ["--iree-llvmcpu-target-triple", "aarch64-linux-gnu"]}, "unknown"),
        ({"flags": ["--iree-hal-target-backends=vulkan-spirv"]}, "unknown"),
        ({"flags": ["--iree-hal-target-device=cuda"]}, "unknown"),
        ({"flags": ["--compile-to=flow"]}, "unknown"),
        ({"flags": ["--iree-input-demote-f32-to-f16"]}, "unknown"),
        ({"target": "metal-spirv"}, "unknown"),
    ],
    ids=str,
)
def test_iree_compiles_for_any_target_and_runs_what_it_can(options, stage):
    pytest.importorskip("iree.compiler")
    outcome = irrun.check(SQUARE, backend=irrun.backend("iree", **options))
    assert outcome.stage == stage and ("not run" in outcome.message) == (stage == "unknown")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--iree-hal-target-device=hip", "--iree-llvmcpu-target-cpu=none-such"])
def test_a_target_that_iree_cannot_make_out_is_an_error(flag):
    pytest.importorskip("iree.compiler")
    with pytest.raises(irrun.IrrunError, match="does not know this target"):
        irrun.check(SQUARE, backend=irrun.backend("iree", flags=[flag]))


@pytest.mark.parametrize(
    ("names", "requirements", "is_old"),
    [
        (b"numpy.core.multiarray\0", ["a", "numpy"], True),
        (b"numpy._core._multiarray_umath\0numpy.core._multiarray_umath\0", ["a"], False),
        (b"", ["a"], False),
        (b"numpy.core.multiarray\0", ["a", "numpy>=2"], False),
    ],
)
def test_a_package_that_was_built_against_numpy_1_is_known_by_its_code(tmp_path, names, requirements, is_old):
    packages = tmp_path / "lib" / "python3.11" / "site-packages"
    for folder in ("numpy-2.1.0.dist-info", "a/native"):
        (packages / folder).mkdir(parents=True)
    (packages / "a/native/code.so").write_bytes(names)
    assert environments._needs_older_numpy(tmp_path, requirements) == is_old


@pytest.mark.full
def test_a_release_that_was_built_against_numpy_1_runs():
    text = '<ir_version: 8, opset_import: ["" : 17]>\ng (float[3] x) => (float[3] y) { y = Neg (x) }'
    outcome = irrun.check(text, backend=irrun.backend("onnxruntime", requires=["onnxruntime==1.17.3"]))
    assert outcome.ok and outcome.versions["onnxruntime"] == "1.17.3"


def test_a_rebuild_of_an_editable_package_is_another_installation(tmp_path, monkeypatch):
    files = {
        "mine-1.0.dist-info/METADATA": "Name: mine\nVersion: 1.0\n",
        "mine-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
        "mine/__init__.py": "",
        "mine/native.so": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def mine():
        return environments.installed(sys.executable)["mine"]

    before, again = mine(), mine()
    os.utime(tmp_path / "mine/native.so", (2e9, 2e9))
    assert before == again != mine()


def test_a_cache_folder_of_inductors_that_may_be_shared_is_keyed_by_the_cpu(monkeypatch):
    def tag(*extensions):
        monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": list(extensions)}})
        return environments.variables(sys.executable)["TORCH_COMPILE_CACHE_KEY_TAG"]

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "shared")
    assert tag("AVX2") != tag("AVX2", "AVX512F")


@pytest.mark.parametrize("given", [{"rtol": -1}, {"atol": "a"}])
def test_a_backends_tolerance_is_a_number_of_at_least_0(given):
    with pytest.raises(irrun.IrrunError, match="is a number of at least 0"):
        irrun.backend("onnxruntime", **given)


def test_what_a_worker_prints_before_its_first_request_is_kept(tmp_path):
    from irrun._runner.runner import Job, Runner, Setup
    from irrun._support.cancel import Token

    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho broken interpreter >&2\nexit 3\n")
    python.chmod(0o755)
    program = irrun.load('<ir_version: 7, opset_import: ["" : 13]> main (float[1] x) => (float[1] y) { y = Neg (x) }')
    reply = Runner(Setup("broken", str(python)), Token()).run(Job([]), program)
    assert (reply.status, reply.log) == (3, "broken interpreter\n")
