"""What it takes to blame an op, to call a culprit minimal, and to say that nothing fails."""

import itertools
import random

import numpy as np
import pytest

import irrun
from irrun._compilers.session import Session
from irrun._judge.failure import Failure
from irrun._judge.outcome import Outcome, failed, unknown
from irrun._search.culprits import first_outcome
from triage.suites import mlir

pytestmark = pytest.mark.filterwarnings("ignore:The failure is flaky")

TEXT = mlir("abs", "tanh", "sine", "negate", "cosine")
MESSAGES = {
    "nothing": lambda rng, ops: "bad luck",
    "one op": lambda rng, ops: "cannot lower stablehlo.sine",
    "any op": lambda rng, ops: ops and f"cannot lower {rng.choice(ops)}",
}


def ops_of(program):
    return [node.op.partition(".")[2] for node in program.nodes]


@pytest.mark.parametrize("chance", [0.5, 0.75])
@pytest.mark.parametrize("names", MESSAGES)
def test_a_coin_gets_no_op_blamed(invented, names, chance):
    program = irrun.load(TEXT)
    for seed in range(100):
        rng = random.Random(seed)
        tosses = itertools.chain([0], iter(rng.random, None))

        def coin(candidate, rng=rng, tosses=tosses):
            return next(tosses) < chance and MESSAGES[names](rng, [node.op for node in candidate.nodes])

        assert not any(culprit.ops for culprit in invented(program, None, coin)), seed


@pytest.mark.parametrize("message", ["it broke", "cannot lower stablehlo.sine"])
@pytest.mark.parametrize("stage", ["compile", "crash", "timeout"])
def test_the_standard_is_the_same_for_any_message_and_stage(invented, monkeypatch, stage, message):
    search = invented(TEXT, None, None)
    failure = failed(Failure(stage, during="" if stage == "compile" else "compile"), message)
    monkeypatch.setattr(Session, "check", lambda _, each, **__: failure if "sine" in ops_of(each) else Outcome("ok"))
    culprit = next(search)
    repeats = [each.stage for each in search.history if each.kind == "repeat"]
    assert culprit.ops == ["stablehlo.sine"] and repeats == [stage] * 10 + ["ok"] * 4 + [stage]
    assert (culprit.repeats, culprit.attempts) == (15, len(search.history))


@pytest.mark.parametrize("lucky", range(1, 13))
def test_a_failure_that_ends_at_any_repeat_is_flaky(invented, lucky):
    calls = itertools.count(1)

    def fails(program):
        return "sine" in ops_of(program) and (len(program.nodes) > 1 or next(calls) <= lucky) and "stablehlo.sine"

    search = invented(TEXT, None, fails)
    assert list(search) == [] and len(search.flaky) == 1


def test_a_search_that_is_stopped_during_its_proof_claims_nothing(invented):
    def fails(program):
        if sum(each.kind == "repeat" for each in search.history) == 3:
            search.stop()
        return "sine" in ops_of(program) and "stablehlo.sine"

    search = invented(TEXT, None, fails)
    (culprit,) = search
    assert (culprit.minimal, culprit.confirmed) == (False, False)


def test_a_backend_that_fails_on_everything_from_some_call_on_gets_no_op_blamed(invented):
    calls = itertools.count()
    search = invented(TEXT, None, lambda program: (next(calls) > 6 or "sine" in ops_of(program)) and "stablehlo.sine")
    assert list(search) == [] and len(search.flaky) == 1


def test_a_steady_failure_is_proved_amid_noise(invented):
    program = irrun.load(TEXT)
    for seed in range(10):
        rng = random.Random(seed)

        def fails(candidate, rng=rng):
            return "stablehlo.sine" if "sine" in ops_of(candidate) else rng.random() < 0.3 and "bad luck"

        assert next(invented(program, None, fails)).ops == ["stablehlo.sine"]


def test_progress_counts_repeats_apart():
    tool = irrun.backend("command", argv=["sh", "-c", 'if grep -q sine "$0"; then echo sine; exit 1; fi', "{program}"])
    news = []
    culprit = next(irrun.find_culprits(mlir("abs", "sine"), backend=tool, progress=news.append))
    assert culprit.confirmed and (news[-1].attempts, news[-1].repeats) == (culprit.attempts, 15)
    assert f"[{culprit.attempts - 15} attempts and 15 repeats, " in str(news[-1])


FOREIGN = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = my.first %x : tensor<4xf32> -> tensor<4xf32>
  %1 = my.second %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}"""
UNTYPED = FOREIGN.replace("%x : tensor<4xf32> -> tensor<4xf32>", "%x")


@pytest.mark.parametrize(
    ("text", "answer", "is_minimal"),
    [
        (FOREIGN, None, True),
        (FOREIGN, "refused", False),
        (UNTYPED, None, False),
        (mlir("abs", "sine"), "another bug", True),
        (mlir("abs", "sine"), "-:2:3: error: use of undeclared SSA value name", False),
    ],
)
def test_a_deletion_that_may_be_no_valid_program_does_not_show_a_culprit_minimal(invented, text, answer, is_minimal):
    culprit = next(invented(text, None, lambda program: "it broke" if len(program.nodes) == 2 else answer))
    assert len(culprit.ops) == 2 and culprit.minimal == is_minimal
    assert ("may not be minimal" in culprit.note) != is_minimal


def test_a_cut_that_the_compiler_cannot_read_is_no_second_culprit(invented):
    def fails(program):
        return "my.first" if "first" in ops_of(program) else "-:2:3: error: custom op 'my.second' expected a type"

    search = invented(FOREIGN, None, fails)
    assert [each.ops for each in search] == [["my.first"]] and "could not all be tried" in search.summary


def test_an_op_that_cannot_be_had_without_the_culprit_is_not_said_to_pass(invented):
    search = invented(UNTYPED, None, lambda program: "first" in ops_of(program) and "my.first")
    assert [each.ops for each in search] == [["my.first"]] and "could not all be tried" in search.summary


def test_what_was_not_judged_is_not_said_to_pass(invented, monkeypatch):
    def check(session, program, **options):
        return failed(Failure("compile"), "sine") if "sine" in ops_of(program) else unknown("It was not run.")

    nothing, something = (invented(mlir("abs", op), None, None) for op in ("tanh", "sine"))
    monkeypatch.setattr(Session, "check", check)
    assert list(nothing) == [] and first_outcome(nothing).stage == "unknown"
    assert nothing.summary.startswith("It is not known") and nothing.summary.endswith("It was not run.")
    assert (
        len(list(something)) == 1 and first_outcome(something).stage == "compile" and "or judged" in something.summary
    )


def test_a_tool_that_only_compiles_is_not_said_to_agree():
    tool = irrun.backend("command", argv=["true", "{program}"])
    search = irrun.find_culprits(TEXT, (np.ones(3, "f"),), backend=tool, progress=False)
    assert list(search) == [] and "agrees" not in search.summary and "not run" in search.summary


@pytest.mark.parametrize(("expected", "says"), [(4.0, "Nothing fails"), (5.0, "A check of the program's own fails")])
def test_a_programs_own_check_is_heeded(expected, says):
    pytest.importorskip("jaxlib")
    text = f"""func.func @main() {{
      %0 = stablehlo.constant dense<2.0> : tensor<f32>
      %1 = stablehlo.add %0, %0 : tensor<f32>
      check.expect_eq_const %1, dense<{expected}> : tensor<f32>
      return
    }}"""
    search = irrun.find_culprits(text, backend="xla", progress=False)
    assert list(search) == [] and search.summary.startswith(says) and first_outcome(search).ok == (expected == 4)
