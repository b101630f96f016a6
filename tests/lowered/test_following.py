"""One value through IREE's passes; and a tool's own passes, with the test that its culprit saves."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import irrun
from lowered.programs import at_phase, log_of

SOURCE = """\
func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x3xf32>) -> tensor<4x3xf32> {
  %0 = stablehlo.tanh %x : tensor<4x8xf32>
  %1 = stablehlo.dot_general %0, %w, contracting_dims = [1] x [0]
    : (tensor<4x8xf32>, tensor<8x3xf32>) -> tensor<4x3xf32>
  %2 = stablehlo.exponential %1 : tensor<4x3xf32>
  return %2 : tensor<4x3xf32>
}
"""
PHASES = ("input", "abi", "global-optimization", "flow")


def test_a_value_is_followed_until_it_is_fused():
    dumps = [SOURCE, *(at_phase(SOURCE, each) for each in PHASES)]
    table = irrun.follow_value(dumps, "%1")
    assert list(table["op"][:3]) == ["stablehlo.dot_general", "linalg.matmul", "linalg.matmul"]
    assert list(table["verdict"]) == ["agrees"] * 4 + ["not aligned"] and table["error"].max() < 1e-5
    last = irrun.follow_value(dumps, "0").iloc[-1]
    assert last["op"].startswith("flow.") and (last["verdict"], last["shape"]) == ("agrees", (4, 8))


def test_the_dump_where_it_goes_wrong_is_marked():
    dumps = [at_phase(SOURCE, each) for each in PHASES[:3]]
    dumps[1:] = [each.replace("math.tanh", "math.sin") for each in dumps[1:]]
    table = irrun.follow_value([SOURCE, *dumps], "%1")
    assert list(table["verdict"]) == ["agrees", "agrees", "differs", "inherited"]
    assert table["error"][2] == table["error"][3] > 0.01 and "values differ" in table["note"][2]
    with pytest.raises(irrun.IrrunError, match=r"no value '%9'\. It has %0, %1, %2"):
        irrun.follow_value([SOURCE], "%9")


def tool(*flags):
    return irrun.backend("command", argv=["iree-opt", *flags, "{program}"])


def test_in_a_log():
    opt = shutil.which("iree-opt", path=os.path.dirname(sys.executable))
    flags = ["--iree-stablehlo-input-transformation-pipeline", "--mlir-print-ir-after-all", "--mlir-disable-threading"]
    log = subprocess.run([opt, *flags], input=SOURCE, capture_output=True, text=True, check=True).stderr
    table = irrun.follow_value(log, "%1", [np.ones((4, 8), "f"), np.ones((8, 3), "f")])
    assert list(dict.fromkeys(table["op"])) == ["stablehlo.dot_general", "stablehlo.dot", "linalg.matmul"]
    assert set(table["verdict"]) == {"agrees"}


def test_the_pass_of_an_opt_tool_is_named():
    found = irrun.find_pass(SOURCE, backend=tool("--cse", "--one-shot-bufferize", "--canonicalize"))
    assert (found.name, found.outcome.stage) == ("one-shot-bufferize", "compile")
    sound = irrun.find_pass(SOURCE, backend=tool("--iree-stablehlo-input-transformation-pipeline"))
    assert not sound and sound.outcome.ok


def test_a_tool_that_succeeds_with_wrong_numbers_is_caught(cases):
    path = cases / "faults/gather-out-of-range.mlir"
    table, indices = irrun.load(path).entry.inputs
    args = [np.ones(table.type.shape, "f"), np.full(indices.type.shape, 99, indices.type.dtype)]
    found = irrun.find_pass(path, args, backend=tool("--iree-stablehlo-input-transformation-pipeline"))
    assert found.name == "iree-stablehlo-to-stablehlo-preprocessing"


@pytest.mark.parametrize("is_live", [True, False])
def test_generated_indices_go_out_of_range(cases, is_live):
    path = cases / "faults/gather-out-of-range.mlir"
    found = irrun.find_pass(path, backend="iree") if is_live else irrun.find_pass(log_of(path.read_text()))
    assert found.name == "iree-stablehlo-to-stablehlo-preprocessing" and found.outcome.inputs_generated
    assert found.reason.startswith("With indices out of range")


def test_a_culprit_saves_a_lit_test_that_fails(tmp_path):
    marked = SOURCE.replace("tanh %x", 'tanh %x {note = "RUN: touch made"}')
    culprit = next(iter(irrun.find_culprits(marked, backend=tool("--one-shot-bufferize"))))
    text = (culprit.save(tmp_path) / "lit.mlir").read_text()
    assert text.startswith("// RUN: iree-opt --one-shot-bufferize %s\n") and text.count("RUN:") == 1
    line = text.splitlines()[0].removeprefix("// RUN: ").replace("%s", "lit.mlir")
    environ = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    run = subprocess.run(line, shell=True, cwd=tmp_path, env=environ, capture_output=True, text=True, check=False)
    assert run.returncode == 1 and "was not bufferized" in run.stderr
    assert irrun.load(tmp_path).nodes[0].op == culprit.program.nodes[0].op
