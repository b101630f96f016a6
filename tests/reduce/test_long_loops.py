"""A long loop is run once in a search, is shortened where the failure needs it, and does not outlast the budget."""

import functools
import threading
from collections import Counter

import numpy as np
import onnx
import pytest
import torch

import irrun
from irrun._engine.evaluator import Evaluator
from irrun._engine.loops import Loops
from irrun._engine.observer import Observer
from irrun._graph.ops import info
from irrun._graph.program import derive, with_fixed_arguments
from irrun._graph.roles import is_loop
from irrun._judge.reference import Reference
from irrun._judge.tolerance import Tolerance
from irrun._search import culprits
from planted import Unary

X = np.linspace(-1, 1, 4, dtype="f")
TRIPS = 250


def in_stablehlo(trips):
    return f"""
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %a = stablehlo.abs %x : tensor<4xf32>
      %r:2 = stablehlo.while(%i = %zero, %v = %a) : tensor<i32>, tensor<4xf32>
      cond {{
        %n = stablehlo.constant dense<{trips}> : tensor<i32>
        %go = stablehlo.compare LT, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %j = stablehlo.add %i, %one : tensor<i32>
        %s = stablehlo.sine %v : tensor<4xf32>
        %c = stablehlo.cosine %s : tensor<4xf32>
        stablehlo.return %j, %c : tensor<i32>, tensor<4xf32>
      }}
      %t = stablehlo.tanh %r#1 : tensor<4xf32>
      return %t : tensor<4xf32>
    }}"""


def in_hlo(trips, note=""):
    return f"""HloModule m
    test {{
      p = (s32[], f32[4]) parameter(0)
      i = s32[] get-tuple-element(p), index=0
      n = s32[] constant({trips})
      ROOT go = pred[] compare(i, n), direction=LT
    }}
    body {{
      q = (s32[], f32[4]) parameter(0)
      k = s32[] get-tuple-element(q), index=0
      one = s32[] constant(1)
      j = s32[] add(k, one)
      v = f32[4] get-tuple-element(q), index=1
      s = f32[4] sine(v)
      c = f32[4] cosine(s)
      ROOT next = (s32[], f32[4]) tuple(j, c)
    }}
    ENTRY main {{
      x = f32[4] parameter(0)
      zero = s32[] constant(0)
      a = f32[4] abs(x)
      start = (s32[], f32[4]) tuple(zero, a)
      r = (s32[], f32[4]) while(start), condition=test, body=body{note}
      last = f32[4] get-tuple-element(r), index=1
      ROOT t = f32[4] tanh(last)
    }}"""


def in_onnx(trips):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    main (float[4] x) => (float[4] t) <int64 n = {{{trips}}}, bool yes = {{1}}> {{
      a = Abs(x)
      r = Loop(n, yes, a) <body = turn (int64 i, bool go, float[4] v) => (bool on, float[4] c) {{
        on = Identity(go)  s = Sin(v)  c = Cos(s)
      }}>
      t = Tanh(r)
    }}""")


def in_onnx_scan(trips):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
    main (float[4] x) => (float[4] t) <float[{trips}] steps = {{{", ".join(["0.5"] * trips)}}}> {{
      a = Abs(x)
      r = Scan(a, steps) <num_scan_inputs = 1, body = turn (float[4] v, float step) => (float[4] c) {{
        m = Add(v, step)  s = Sin(m)  c = Cos(s)
      }}>
      t = Tanh(r)
    }}""")


def in_pytorch(trips):
    def model(x):
        start = torch.tensor(0), x.abs()
        return torch.while_loop(lambda i, v: i < trips, lambda i, v: (i + 1, v.sin().cos()), start)[1].tanh()

    return Unary(model)


@functools.cache
def loaded(build, trips=TRIPS):
    return with_fixed_arguments(irrun.load(build(trips), (torch.from_numpy(X) if build is in_pytorch else X,)))


@pytest.fixture(params=[in_stablehlo, in_hlo, in_onnx, in_onnx_scan, pytest.param(in_pytorch, marks=pytest.mark.slow)])
def build(request):
    return request.param


@pytest.fixture
def steps(monkeypatch):
    """How often the evaluator has run each kind of op."""
    counts, step = Counter(), Evaluator._step
    monkeypatch.setattr(
        Evaluator, "_step", lambda self, node, *rest: counts.update([info(node).name]) or step(self, node, *rest)
    )
    return counts


def needing(*names):
    def predicate(program):
        kinds = {"loop" if is_loop(node) else info(node).name for node in program.entry.walk()}
        return "it broke" if set(names) <= kinds else None

    return predicate


def rounds_of(program):
    return max(Observer.after_running(with_fixed_arguments(program)).rounds)


@pytest.mark.parametrize("needed", [("abs",), ("cos",), ("tanh",), ("abs", "tanh"), ("loop", "cos")])
def test_the_loop_is_run_once(invented, steps, build, needed):
    program = loaded(build)
    steps.clear()
    culprit = next(invented(program, None, needing(*needed)))
    assert culprit.minimal and needing(*needed)(culprit.program)
    assert TRIPS <= steps["sin"] < 2 * TRIPS
    assert rounds_of(culprit.program) <= 4 if "loop" in needed else len(culprit.ops) == len(needed)


def test_a_loop_stays_as_long_as_the_failure_needs(invented):
    def predicate(program):
        return needing("loop")(program) and (rounds_of(program) > 10 or None) and "it broke"

    assert 10 < rounds_of(next(invented(loaded(in_onnx), None, predicate)).program) < TRIPS / 4


def test_a_loop_whose_length_xla_is_told_is_not_shortened(invented):
    text = in_hlo(TRIPS, f', backend_config={{"known_trip_count":{{"n":"{TRIPS}"}}}}')
    lengths = set()

    def predicate(program):
        lengths.update(Observer.after_running(with_fixed_arguments(program), 3 * TRIPS).rounds)
        return needing("loop", "cos", "compare", "add")(program)

    assert next(invented(text, (X,), predicate)).minimal and TRIPS in lengths and 4 not in lengths


def test_a_remembered_loop_answers_only_for_the_same_values(steps):
    program = loaded(in_onnx_scan)
    other = derive(program, constants={"steps": np.zeros(TRIPS, "f")})
    alone = [Reference(each, ()).expected for each in (program, other)]
    steps.clear()
    with Loops().active():
        np.testing.assert_array_equal([Reference(each, ()).expected for each in (program, other) * 2], alone * 2)
        assert steps["sin"] == 2 * TRIPS and not np.array_equal(*alone)
        assert Observer.after_running(program, sees_all=False).entries == TRIPS
        assert Observer.after_running(program, patience=10, sees_all=False).failed
        assert "s" in Observer.after_running(program).first


def test_the_same_wrong_results_get_their_second_opinions_once(steps):
    reference = Reference(loaded(in_onnx, 20), ())
    wrong = [reference.expected[0] + 1]
    assert reference.wrong(wrong, Tolerance())
    before = steps["sin"]
    assert reference.wrong([wrong[0].copy()], Tolerance()) and steps["sin"] == before
    assert not reference.wrong(reference.expected, Tolerance())


@pytest.mark.parametrize("how", ["budget", "stop", "interrupt"])
def test_a_search_ends_in_the_midst_of_the_reference(monkeypatch, how):
    """The backend has failed by then, so the whole program is the best so far."""
    step, count = Evaluator._step, Counter()

    def counted(self, node, *rest):
        count.update([node.op])
        if count[node.op] == 50 and how == "interrupt":
            raise KeyboardInterrupt
        if count[node.op] == 50 and how == "budget":
            search._budget = 0  # Rather than a guess at how long this machine takes to get here.
        elif count[node.op] == 50:
            (thread := threading.Thread(target=search.stop)).start()
            thread.join()
        return step(self, node, *rest)

    monkeypatch.setattr(Evaluator, "_step", counted)
    tool = irrun.backend("command", argv=["sh", "-c", "echo no; exit 1", "{program}"])
    search = irrun.find_culprits(in_onnx(30_000), (X,), backend=tool, budget=3600, progress=False)
    (culprit,) = search
    assert max(count.values()) == 50 and "the best so far" in search.summary
    assert "onnx.Loop" in culprit.ops and not culprit.minimal and culprit.outcome.stage == "compile"


def test_the_first_run_outlasts_a_short_budget_but_not_in_a_loop(monkeypatch, steps):
    monkeypatch.setattr(culprits, "_FIRST_LOOP_SECONDS", 0)
    search = irrun.find_culprits(in_onnx(30_000), (X,), backend="onnxruntime", budget=0, progress=False)
    assert not list(search) and search.summary == "The budget of 0 s ran out before any failure was seen."
    assert steps["sin"] < 10
    tool = irrun.backend("command", argv=["sh", "-c", "sleep 0.5; echo no; exit 1", "{program}"])
    (culprit,) = irrun.find_culprits(in_onnx(30_000), (X,), backend=tool, budget=0, progress=False)
    assert not culprit.minimal
