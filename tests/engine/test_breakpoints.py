"""Breakpoints, moving by iteration, editing parts of tensors, and stopping a run."""

import contextlib
import random

import numpy as np
import pytest

import irrun
from engine.test_stepping_ir import CALLS, X, loop
from irrun._engine import records
from irrun._support.cancel import Token

NANS = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %nan = stablehlo.constant dense<0x7FC00000> : tensor<f32>
  %low = stablehlo.constant dense<0xFF800000> : tensor<2xf32>
  %nans = stablehlo.broadcast_in_dim %nan, dims = [] : (tensor<f32>) -> tensor<2xf32>
  %masked = stablehlo.add %x, %low : tensor<2xf32>
  %odd = stablehlo.compare NE, %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  %safe = stablehlo.select %odd, %nans, %x : tensor<2xi1>, tensor<2xf32>
  %big = stablehlo.exponential %safe : tensor<2xf32>
  %0 = call @log(%safe) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = stablehlo.add %0, %big : tensor<2xf32>
  return %1 : tensor<2xf32>
}
func.func private @log(%a: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.log %a : tensor<2xf32>
  %1 = stablehlo.negate %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}
"""
BRANCHING = """
<ir_version: 9, opset_import: ["" : 20]>
loop (float[2] x) => (float[2] y) <int64 n = {3}, int64 one = {1}> {
  z = Loop(n, , x) <body = body (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
    on = Identity(go)
    second = Equal(i, one)
    w = If(second) <then_branch = yes () => (float[2] a) { a = Neg(v) },
                    else_branch = no () => (float[2] b) { b = Add(v, v) }>
  }>
  y = Abs(z)
}
"""


def stops(stepper, see=lambda stepper: stepper.node.name):
    return [see(stepper) for _ in iter(stepper.resume, None)]


def test_node_and_op_breakpoints_stop_in_every_call_and_at_the_first_op():
    stepper = irrun.step(CALLS, X)
    first, kind = stepper.add_breakpoint("0"), stepper.add_breakpoint(op="multiply")
    assert stops(stepper, lambda s: (s.node.name, s.hit)) == [("%0", first), *[("@square/%0", kind)] * 2]
    assert stepper.hit is None and stepper.outputs[0].tolist() == [4, 36]

    stepper.enable_breakpoint(kind, False)
    stepper.restart()
    assert stops(stepper) == ["%0"] and [point.enabled for point in stepper.breakpoints] == [True, False]
    stepper.remove_breakpoint(first)
    assert stepper.add_breakpoint(op="multiply") == kind and stepper.breakpoints[0].enabled
    assert len(stepper.breakpoints) == 1


@pytest.mark.parametrize(
    ("x", "expected"),
    [([1, 2], []), ([-1, 2], ["@log/%0"]), ([0, 100], ["%big", "@log/%0"]), ([np.nan, 1], ["%masked", "%safe"])],
)
def test_a_nan_is_blamed_on_the_op_that_makes_it(x, expected):
    stepper = irrun.step(NANS, np.array(x, np.float32))
    stepper.add_breakpoint(nan=True)
    assert stops(stepper) == expected


def test_conditions_see_values_that_are_no_longer_remembered(monkeypatch):
    monkeypatch.setattr(records, "WINDOW_BYTES", 64)
    stepper = irrun.step(loop(2, 6))
    stepper.add_breakpoint("more", condition="output[0] % 2 == 0 and all(x.max() < iteration + 1 for x in inputs)")
    stepper.add_breakpoint(condition=lambda step: step.name == "j" and step.outputs[0] == 5)
    assert stops(stepper, lambda s: (s.node.name, s.iteration)) == [("more", 2), ("more", 4), ("j", 5), ("more", 6)]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [("1 / 0", "ZeroDivision"), ("output > 0", r"add \.any\(\)"), ("output.fill(0)", "read-only")],
)
def test_a_condition_that_raises_loses_nothing(condition, cause):
    stepper = irrun.step(CALLS, X)
    stepper.set("%0", 1)
    point = stepper.add_breakpoint("%1", condition=condition)
    with pytest.raises(irrun.IrrunError, match=rf"(?s)failed at %1 \(stablehlo.add\).*{cause}"):
        stepper.resume()
    assert (stepper.node.name, stepper.breakpoints, stepper.edited) == ("%1", (point,), ["%0"])
    assert stepper.resume() is None and stepper.outputs[0].tolist() == [4, 9]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "needs one of"),
        ({"node": "%7"}, "no node, value or op named"),
        ({"op": "multipl"}, "Did you mean multiply"),
        ({"condition": "x ="}, "not a Python expression"),
        ({"condition": 3}, "function or an expression"),
        ({"mismatch": "xla"}, "True or a Comparison"),
    ],
)
def test_bad_breakpoints_are_refused(parts, message):
    stepper = irrun.step(CALLS, X)
    with pytest.raises(irrun.IrrunError, match=message):
        stepper.add_breakpoint(**parts)
    assert stepper.breakpoints == ()


@pytest.mark.slow
def test_a_mismatch_inside_a_function_stops_only_in_the_call_that_is_at_fault():
    def adds(text, example_inputs):
        return lambda *inputs: irrun.run(text.replace("multiply", "add"), inputs).outputs

    stepper = irrun.step(CALLS, np.array([2, 2], np.float32))  # In the first call, 2 + 2 is right.
    stepper.add_breakpoint(mismatch=irrun.compare(stepper.program, backend=adds))
    assert stops(stepper, lambda s: (s.node.name, s.stack[0].node.name)) == [("@square/%0", "%2")]


def test_a_failing_check_is_a_mismatch():
    checks = "".join(f"  check.expect_eq_const %1, dense<[2.0, {last}]> : tensor<2xf32>\n" for last in (6.0, 7.0))
    stepper = irrun.step(CALLS.replace("  return %2", f"{checks}  return %2"), X)
    stepper.add_breakpoint(mismatch=True)
    assert stops(stepper, lambda s: s.node) == [stepper.program.nodes[-1]]


def test_iterations_of_a_while():
    stepper = irrun.step(loop(2, 3))
    with pytest.raises(irrun.IrrunError, match="is in no loop"):
        stepper.next_iteration()
    stepper.run_until("more")
    levels = [(each.node.name, each.function, each.iteration, each.iterations) for each in stepper.stack]
    assert levels == [("loop", "body", 1, 3), ("w", "increase", None, None)]
    assert stepper.next_iteration().name == "more" and stepper.outputs[0][0] == 2
    assert stepper.go_to("j").name == "j" and stepper.iteration == 2
    assert stepper.go_to_iteration(3).name == "j" and stepper.outputs[0] == 3
    with pytest.raises(irrun.IrrunError, match="runs 3 time"):
        stepper.go_to_iteration(9)
    assert stepper.next_iteration().name == "y" and stepper.iteration is None
    assert stepper.go_to("loop") and stepper.next_iteration().name == "k"
    assert stepper.previous_iteration().name == "loop"


def test_an_iteration_that_takes_another_branch():
    stepper = irrun.step(BRANCHING, X)
    stepper.go_to("b")
    assert (stepper.next_iteration().name, stepper.iteration, stepper.stack[0].iterations) == ("w", 2, 3)
    assert stepper.go_to("b") and stepper.iteration == 1
    assert stepper.go_to("a") and stepper.outputs[0].tolist() == [-2, -4]


def test_set_a_part_or_a_function_of_the_old_value():
    stepper = irrun.step(CALLS, X)
    stepper.set("%0", 5, index=0)
    stepper.set("%0", lambda old: old * 2, np.s_[1:])
    for index, content, message in [(2, 0, "cannot take that index"), (None, lambda old: old.no, "AttributeError")]:
        with pytest.raises(irrun.IrrunError, match=message):
            stepper.set("%0", content, index)
    assert stepper.outputs[0].tolist() == [5, 8]
    assert stepper.restart() and stepper.outputs[0].tolist() == [1, 4] and stepper.edited == []


@pytest.mark.parametrize("after", [0, 1, 3, 30])
@pytest.mark.parametrize("move", ["out", "resume", "set"])
def test_an_interrupted_move_loses_nothing(move, after):
    stepper = irrun.step(loop(2, 9))
    if move == "set":
        stepper.go_to("y")
    stepper.add_breakpoint(condition="False")
    ticks = iter(range(10_000))

    def interrupting():
        if next(ticks) == after:
            stepper.interrupt()

    with Token(on_check=interrupting).active(), pytest.raises(irrun.IrrunError, match="was stopped"):
        stepper.set("y", 0) if move == "set" else getattr(stepper, move)()
    assert stepper.node is not None and stepper.edited == []
    assert stepper.resume() is None and stepper.outputs[0].tolist() == [9, 9]


@pytest.mark.parametrize("seed", range(4))
def test_random_walks_see_the_same_however_little_is_remembered(monkeypatch, seed):
    def walk(window):
        monkeypatch.setattr(records, "WINDOW_BYTES", window)
        rng, stepper, seen = random.Random(seed), irrun.step(loop(2, 4)), []
        stepper.add_breakpoint("more", condition="iteration % 2")
        moves = ["next", "back", "into", "out", "resume", "next_iteration", "previous_iteration"]
        for turn in range(60):
            with contextlib.suppress(irrun.IrrunError):
                if rng.random() < 0.2:
                    stepper.go_to(name := rng.choice(["more", "w", "v"]))
                    stepper.set(name, turn, index=0)
                else:
                    getattr(stepper, rng.choice(moves))()
            seen.append((stepper.node and stepper.node.name, stepper.iteration, repr(stepper.outputs)))
        return seen

    assert walk(1 << 20) == walk(16)


def test_a_check_written_as_a_custom_call_is_a_mismatch_and_starts_no_compiler(monkeypatch):
    monkeypatch.setattr("irrun._verbs.compare.verb.compare", pytest.fail)
    check = "  stablehlo.custom_call @check.expect_eq(%1, %2) : (tensor<2xf32>, tensor<2xf32>) -> ()\n"
    stepper = irrun.step(CALLS.replace("  return %2", f"{check}  return %2"), X)
    stepper.add_breakpoint(mismatch=True)
    assert stepper.resume() is stepper.program.nodes[-1]


def test_a_predicate_of_run_until_sees_the_iteration_and_cannot_change_the_inputs():
    stepper = irrun.step(loop(2, 3))
    assert stepper.run_until(lambda step: step.iteration == 2) and stepper.iteration == 2
    x = X.copy()
    with pytest.raises(ValueError, match="read-only"):
        irrun.step(CALLS, x).run_until(lambda step: step.inputs[0].fill(7))
    assert (x == X).all()
