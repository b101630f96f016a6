import numpy as np
import pytest

import irrun
from irrun._compilers.backend import compiler_of
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session
from irrun._runner.environments import completed

pytest.importorskip("iree.compiler")

INTEGERS = """func.func private @"a-b"(%x: tensor<2xui8>, %p: tensor<2xi1>, %h: tensor<?xbf16>)
    -> (tensor<2xui8>, tensor<2xi1>, tensor<?xbf16>) {
  %y = stablehlo.not %x : tensor<2xui8>
  %q = stablehlo.not %p : tensor<2xi1>
  %i = stablehlo.negate %h : tensor<?xbf16>
  return %y, %q, %i : tensor<2xui8>, tensor<2xi1>, tensor<?xbf16>
}"""
SCALARS = "func.func @f(%n: i32) -> i32 {\n%m = arith.addi %n, %n : i32\nreturn %m : i32\n}"
ONNX = '<ir_version: 10, opset_import: ["" : 18]>\n"my graph" (float[3] x) => (float[3] y) { y = Neg (x) }'


def torch_onnx(*ops, shape="2,3"):
    type = f"!torch.vtensor<[{shape}],f32>"
    lines = [f'%v{i + 1} = torch.operator "onnx.{op}"(%v{i}) : ({type}) -> {type}' for i, op in enumerate(ops)]
    head = f"func.func @f{len(ops)}(%v0: {type}) -> {type} attributes {{torch.onnx_meta.opset_version = 17 : si64}} {{"
    return "\n".join([head, *lines, f"return %v{len(ops)} : {type}", "}"])


@pytest.mark.parametrize("text", [INTEGERS, SCALARS, torch_onnx("Relu")], ids=["stablehlo", "mlir", "torch-mlir"])
def test_a_healthy_program_is_ok(text):
    assert irrun.check(text, backend="iree").message == "iree agrees with irrun's engine."


def test_the_op_that_fails_to_legalize_counts_and_the_program_around_it_does_not():
    small, large, other = (
        irrun.check(text)
        for text in (torch_onnx("Unheard"), torch_onnx("Relu", "Unheard", "Neg", shape="?"), torch_onnx("Unseen"))
    )
    assert small.stage == "compile"
    assert "error: failed to legalize" in small.message.partition("\n")[0]
    assert small.fingerprint == large.fingerprint != other.fingerprint


@pytest.mark.full
def test_onnx_goes_through_the_importer():
    program = irrun.load(ONNX)
    with Session(resolve("iree", program), program) as session:
        assert session.check(program).message == "iree agrees with irrun's engine."
        assert b'torch.operator "onnx.Neg"' in session.lowered(program)


@pytest.mark.parametrize("options", [{"flags": ["--no-such-flag"]}, {"input_type": "no-such"}, {"target": "no-such"}])
@pytest.mark.slow
def test_a_wrong_option_is_not_the_compilers_bug(options):
    with pytest.raises(irrun.IrrunError, match="no-such"):
        irrun.check(SCALARS, backend=irrun.backend("iree", **options))


@pytest.mark.slow
def test_flags_replace_the_defaults_and_show_in_the_command():
    program = irrun.load(SCALARS)
    backend = resolve(irrun.backend("iree", flags=["--iree-llvmcpu-target-cpu=host"]), program)
    command = compiler_of(backend).command(program, "model.mlir", **backend.options)
    assert [flag for flag in command if "target-cpu" in flag] == ["--iree-llvmcpu-target-cpu=host"]
    assert irrun.check(program, backend=irrun.backend("iree", target="vmvx")).ok


def test_the_runtime_is_of_the_compilers_release_and_name():
    needs = ["iree-base-compiler", "iree-base-runtime", "onnx"]
    assert completed(["iree-compiler==1.2"], needs) == ["iree-compiler==1.2", "iree-runtime==1.2", "onnx"]
    assert completed(["iree-base-runtime==3.1"], needs) == ["iree-base-compiler==3.1", "iree-base-runtime==3.1", "onnx"]


@pytest.mark.full
def test_pytorch_goes_through_the_fx_importer():
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4).eval()

        def forward(self, x, count, narrow):
            count.add_(1)
            return torch.nn.functional.gelu(self.norm(self.linear(x.T))).softmax(-1), x > 0, -narrow, count * 2

    class Unsigned(torch.nn.Module):
        def forward(self, x):
            return x.to(torch.uint16)

    args = torch.randn(3, 5), torch.arange(2), torch.ones(2, dtype=torch.bfloat16)
    dynamic = ({1: torch.export.Dim.AUTO}, None, None)
    outcome = irrun.check(Model(), args, backend="iree", dynamic_shapes=dynamic)
    assert outcome.message == "iree agrees with eager PyTorch."
    assert irrun.check(Unsigned(), (torch.ones(2),), backend="iree").stage == "convert"


@pytest.mark.full
def test_the_2024_release_runs_what_the_newest_does():
    backend = irrun.backend("iree", requires=["iree-compiler==20240828.999"])
    outcome = irrun.check(INTEGERS, backend=backend)
    assert outcome.message == "iree agrees with irrun's engine."
    assert outcome.versions["iree-runtime"] == "20240828.999"
    assert "iree-base-compiler" not in outcome.versions
    assert irrun.check(torch_onnx("Relu"), (np.ones((2, 3), np.float32),), backend=backend).ok


@pytest.mark.slow
def test_it_runs_on_the_runtimes_own_default_driver_or_the_one_named():
    from iree.runtime.system_setup import DEFAULT_DRIVER_NAMES

    from irrun._compilers.registry import resolve
    from irrun._compilers.session import Session

    program = irrun.load("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }")
    for options, driver in ({}, DEFAULT_DRIVER_NAMES.split(",")[0]), ({"driver": "local-sync"}, "local-sync"):
        with Session(resolve(irrun.backend("iree", **options), program), program) as session:
            assert session.check(program).ok and f"get_device({driver!r})" in str(session.steps(program))
    with pytest.raises(irrun.IrrunError, match="driver is one of"):
        irrun.check(program, backend=irrun.backend("iree", driver="local-task,cuda"))
