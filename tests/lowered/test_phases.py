"""Programs midway through IREE: they run, cut, and show which pass broke them."""

import re

import numpy as np
import pytest

import irrun
from lowered.programs import BLOCK, at_phase, inputs_for, log_of

ARGS = inputs_for(BLOCK)
PHASES = ("input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow")
DIVIDES = 'iree-opt "$0" >/dev/null 2>&1 || { echo "error: invalid" >&2; exit 2; }; ! grep arith.divf "$0" >/dev/null'


@pytest.mark.parametrize("phase", PHASES)
def test_each_phase_gives_what_the_source_does(phase):
    program = irrun.load(at_phase(BLOCK, phase), ARGS)
    assert not program.problems and not program.notes
    np.testing.assert_allclose(irrun.run(program).outputs[0], irrun.run(BLOCK, ARGS).outputs[0], 1e-6)


def test_a_buffer_view_takes_an_array_given_or_generated(cases):
    path, x = cases / "faults/abi-phase.mlir", np.float32([1, -4, 16, 0.25])
    assert irrun.run(path, (x,)).outputs[0].tolist() == [1, 0.5, 0.25, 2]
    assert irrun.run(path).outputs[0].shape == (4,)
    with pytest.raises(irrun.IrrunError, match=r"f32\[4\]"):
        irrun.run(path, (x[:3],))


def test_an_executable_is_a_part_of_the_graph_and_of_the_trace():
    trace = irrun.run(at_phase(BLOCK, "flow"), ARGS)
    (tanh,) = (node for node in trace.program.entry.walk() if node.op == "math.tanh")
    assert tanh.name.startswith("@main_dispatch_") and len(irrun.load_all(at_phase(BLOCK, "flow"))) == 1


GLOBALS = """\
util.global private @twice : tensor<2xi32>
util.global private @start = dense<[1, 2]> : tensor<2xi32>
util.global private mutable @state = dense<0> : tensor<2xi32>
util.initializer {
  %s = util.global.load @start : tensor<2xi32>
  %t = arith.addi %s, %s : tensor<2xi32>
  util.global.store %t, @twice : tensor<2xi32>
  util.return
}
util.func public @constant() -> tensor<2xi32> {
  %t = util.global.load @twice : tensor<2xi32>
  util.return %t : tensor<2xi32>
}
util.func public @counting(%x: tensor<2xi32>) -> tensor<2xi32> {
  util.global.store %x, @state : tensor<2xi32>
  %s = util.global.load @state : tensor<2xi32>
  util.return %s : tensor<2xi32>
}
"""


def test_a_global_has_its_initializers_value_and_one_that_changes_is_refused():
    assert irrun.run(GLOBALS, entry="constant").outputs[0].tolist() == [2, 4]
    with pytest.raises(irrun.IrrunError, match="@state changes as the program runs"):
        irrun.run(GLOBALS, entry="counting")


def test_blocks_that_loop_and_meet_again():
    text = """func.func @main(%n: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      cf.br ^test(%n, %zero : i32, i32)
    ^test(%left: i32, %total: i32):
      %goes = arith.cmpi sgt, %left, %zero : i32
      cf.cond_br %goes, ^body, ^end
    ^body:
      %odd = arith.trunci %left : i32 to i1
      cf.cond_br %odd, ^add, ^next(%total : i32)
    ^add:
      %sum = arith.addi %total, %left : i32
      cf.br ^next(%sum : i32)
    ^end:
      return %total : i32
    ^next(%kept: i32):
      %less = arith.subi %left, %one : i32
      cf.br ^test(%less, %kept : i32, i32)
    }"""
    assert [irrun.run(text, (np.int32(n),)).outputs[0] for n in (0, 1, 8)] == [0, 1, 16]


def planted(log, number):
    """The log with `tanh` turned into `sin` from its dump of that number on."""
    head, *dumps = re.split(r"(?m)^(?=// -----// IR Dump)", log)
    faulty = (
        re.sub(r"\b(math|stablehlo)\.tanh", lambda op: "math.sin" if op[1] == "math" else "stablehlo.sine", x)
        for x in dumps[number:]
    )
    return "".join([head, *dumps[:number], *faulty])


def header_of_its_pass(dumps):
    """For the first dump. The inliner, and the pass that folds constants, run others within them and end later."""
    own, *rest = (each.partition("\n")[0] for each in dumps if "jit_eval" not in each)
    return own + rest[0] if rest and "InlinerPass" in rest[0] and "Canonicalizer" in own else own


@pytest.mark.parametrize(
    ("stride", "flags"),
    [
        pytest.param(37, (), marks=pytest.mark.slow),
        pytest.param(1, (), marks=pytest.mark.full),
        pytest.param(7, ("--mlir-print-ir-module-scope",), marks=pytest.mark.full),
    ],
)
def test_a_fault_that_is_planted_in_a_real_log_is_put_on_its_pass(stride, flags, tmp_path):
    log, path = log_of(BLOCK, *flags), tmp_path / "iree.log"
    path.write_text(log)
    found = irrun.find_pass(path, ARGS)
    assert found.outcome.ok and "right after every pass" in found.reason
    dumps, missed = re.split(r"(?m)^(?=// -----// IR Dump)", log)[1:], {}
    numbers = [
        number for number, each in enumerate(dumps) if ".tanh" in each and "Adaptor" not in each.partition("\n")[0]
    ]
    for number in numbers[1::stride]:
        path.write_text(planted(log, number))
        if f"{(found := irrun.find_pass(path, ARGS)).name}" not in header_of_its_pass(dumps[number:]):
            missed[dumps[number].partition("\n")[0]] = found.reason
    assert not missed and len(numbers) > 50


@pytest.mark.slow
def test_a_read_out_of_bounds_convicts_its_pass(cases):
    args = np.float32([1, 2, 3, 4]), np.int32([[1], [9]])
    found = irrun.find_pass(cases / "faults/gather-out-of-range.mlir", args, backend="iree")
    assert found.name == "iree-stablehlo-to-stablehlo-preprocessing" and "out of bounds after it" in found.reason
    assert "stablehlo.torch_index_select" in found.after.to_text() and found.outcome.stage == "mismatch"


@pytest.mark.slow
def test_past_flow_the_dispatch_that_goes_wrong_is_named():
    """IREE approximates tanh as it generates code, which a tolerance of zero shows."""
    found = irrun.find_pass(BLOCK, ARGS, backend=irrun.backend("iree", rtol=0, atol=0))
    assert "the dispatches were still right" in found.reason and found.name is None, found.reason
    assert found.suspects[0].startswith("main_dispatch_") and "math.tanh" in found.before.to_text()
    assert [node.op for node in found.before.nodes] == ["flow.dispatch"]


@pytest.mark.full
def test_a_module_of_dispatches_reduces_to_one_small_dispatch(cases):
    pytest.importorskip("iree.compiler")
    tool = irrun.backend("command", argv=["sh", "-c", DIVIDES, "{program}"])
    culprit = next(irrun.find_culprits(cases / "faults/conv.dispatch-creation.mlir", backend=tool, progress=False))
    text = culprit.program.to_text()
    assert [node.op for node in culprit.program.nodes] == ["flow.dispatch.workgroups"] and culprit.confirmed
    assert text.count("linalg.generic") == 1 and "arith.divf" in text and "hoisted" not in text


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["input", "dispatch-creation", "flow"])
def test_a_wrong_number_is_reduced_to_the_op_that_holds_its_cause(phase):
    def sine_for_tanh(text, inputs):
        return lambda *args: irrun.run(text.replace("math.tanh", "math.sin"), args).outputs

    search = irrun.find_culprits(at_phase(BLOCK, phase), ARGS, backend=sine_for_tanh, progress=False)
    culprit = next(search)
    assert "math.tanh" in culprit.program.to_text() and culprit.outcome.stage == "mismatch"
    assert len([node for node in culprit.program.nodes if node.regions]) == 1
    irrun.check(culprit.program, backend="iree").assert_ok()
