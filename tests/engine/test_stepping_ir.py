"""Stepping through and tracing calls, loops and fusions."""

import tracemalloc

import numpy as np
import pytest

import irrun
from irrun._engine import records

X = np.array([1, 2], np.float32)
CALLS = """
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @square(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = stablehlo.add %0, %x : tensor<2xf32>
  %2 = call @square(%1) : (tensor<2xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}
func.func private @square(%a: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.multiply %a, %a : tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""
LOOP = """
HloModule count

increase {
  p = f32[SIZE] parameter(0)
  one = f32[] constant(1)
  ones = f32[SIZE] broadcast(one), dimensions={}
  ROOT more = f32[SIZE] add(p, ones)
}
body {
  state = (s32[], f32[SIZE]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  v = f32[SIZE] get-tuple-element(state), index=1
  stride = s32[] constant(1)
  j = s32[] add(i, stride)
  w = f32[SIZE] fusion(v), kind=kLoop, calls=increase
  ROOT next = (s32[], f32[SIZE]) tuple(j, w)
}
condition {
  seen = (s32[], f32[SIZE]) parameter(0)
  k = s32[] get-tuple-element(seen), index=0
  limit = s32[] constant(TURNS)
  ROOT go = pred[] compare(k, limit), direction=LT
}
ENTRY main {
  x = f32[SIZE] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[SIZE]) tuple(zero, x)
  loop = (s32[], f32[SIZE]) while(start), condition=condition, body=body
  ROOT y = f32[SIZE] get-tuple-element(loop), index=1
}
"""
TEXTS = """
<ir_version: 9, opset_import: ["" : 20]>
texts (string[2] s, float[2] x) => (string[2] t, float[N] y) {
  t = Identity(s)
  both = SequenceConstruct(x, x)
  y = ConcatFromSequence<axis=0>(both)
}
"""


def loop(size, turns):
    return irrun.load(LOOP.replace("SIZE", str(size)).replace("TURNS", str(turns)), (np.zeros(size, np.float32),))


def finish(stepper):
    stepper.run_until(lambda step: False)
    return [output.tolist() for output in stepper.outputs]


def test_one_function_is_entered_from_each_caller():
    stepper = irrun.step(CALLS, X)
    assert stepper.into().name == "@square/%0" and stepper.outputs[0].tolist() == [1, 4]
    assert stepper.run_until("@square").name == "%2"
    assert stepper.run_until("stablehlo.multiply") and stepper.outputs[0].tolist() == [4, 36]
    assert stepper.out().name == "%2"
    assert irrun.run(CALLS, X)["@square/%a"].tolist() == [2, 6]


def test_set_changes_one_call_only():
    stepper = irrun.step(CALLS, X)
    stepper.into()
    stepper.set("%a", 3)
    assert finish(stepper) == [[100, 121]]


def test_a_call_that_fails_can_be_walked_up_to_the_failure():
    stepper = irrun.step(CALLS.replace("  return %0", '  "toy.unknown"(%0) : (tensor<2xf32>) -> ()\n  return %0'), X)
    with pytest.raises(irrun.IrrunError, match="no kernel for toy"):
        _ = stepper.outputs
    assert stepper.into().op == "stablehlo.multiply" and stepper.outputs[0].tolist() == [1, 4]
    with pytest.raises(irrun.IrrunError, match="no kernel for toy"):
        stepper.next()
    assert stepper.out().name == "%0"
    with pytest.raises(irrun.IrrunError, match="no kernel for toy"):
        stepper.next()


def test_a_fusion_in_a_loop_and_a_tuple_that_is_set():
    stepper = irrun.step(loop(2, 3))
    stepper.run_until("more"), stepper.run_until("more")
    assert (stepper.depth, stepper.outputs[0].tolist()) == (2, [2, 2])
    stepper.run_until("next")
    with pytest.raises(irrun.IrrunError, match="cannot be set"):
        stepper.set("next", (0,))
    stepper.set("next", (0, X))
    stepper.outputs[0][1][...] = 99
    assert finish(stepper) == [[4, 5]]


def test_strings_and_sequences():
    args = np.array(["a", "b"], object), X
    stepper = irrun.step(TEXTS, args)
    with pytest.raises(irrun.IrrunError, match="cannot be set"):
        stepper.set("t", 3)
    stepper.set("t", ["c", "longer"])
    stepper.next()
    stepper.set("both", [[7]])
    assert finish(stepper) == [["c", "longer"], [7]]
    frame = irrun.run(TEXTS, args).to_frame()
    assert frame["shape"].tolist() == [(2,), None, (4,)] and frame["max"].isna().tolist() == [True, True, False]


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_long_loop_is_not_held_in_memory(monkeypatch):
    program = loop(1 << 16, 40)  # A quarter of a megabyte an iteration.
    irrun.run(loop(1, 1))  # Imports the kernels.
    trace, peak = peak_of(lambda: irrun.run(program))
    assert (trace["more"][0], trace["i"], trace["loop"][0]) == (40, 39, 40) and peak < 4 << 20

    monkeypatch.setattr(records, "WINDOW_BYTES", 4 << 20)
    stepper = irrun.step(program)
    _, peak = peak_of(lambda: stepper.run_until(lambda step: step.name == "w" and step.outputs[0][0] == 12))
    assert stepper.inputs[0][0] == 11 and peak < 6 << 20
    while stepper.back().name != "w" or stepper.outputs[0][0] > 8:
        pass
    assert stepper.inputs[0][0] == 7
