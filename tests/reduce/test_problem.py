"""`Problem` and its passes on plain predicates, with no backend, session or worker."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import irrun
from irrun._graph.cutting import Cut
from irrun._graph.program import derive, with_fixed_arguments
from irrun._graph.roles import essential_ops
from irrun._judge.failure import Failure
from irrun._judge.outcome import unknown
from irrun._search.passes import minimize
from irrun._search.problem import Flaky, Problem
from irrun._search.proof import prove
from irrun._support.errors import Unprepared
from triage.suites import mlir

OPS = ["abs", "tanh", "sine", "negate", "cosine", "floor"]
BUG, OTHER = Failure("compile", "ValueError", "it broke"), Failure("compile", "ValueError", "something else")


def chain(*ops):
    return with_fixed_arguments(irrun.load(mlir(*ops or OPS)))


def kinds(program):
    return [op.partition(".")[2] for op in essential_ops(program)]


def needing(*needed, calls=None):
    def predicate(program):
        if calls is not None:
            calls.append(program)
        return BUG if set(needed) <= set(kinds(program)) else None

    return predicate


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(OPS), min_size=2, max_size=30), st.data())
def test_the_best_is_what_the_predicate_needs_and_nothing_is_asked_twice(ops, data):
    needed, calls = data.draw(st.sets(st.sampled_from(ops), min_size=1, max_size=3)), []
    minimize(problem := Problem(chain(*ops), needing(*needed, calls=calls), repeat=needing(*needed)))
    assert sorted(kinds(problem.program)) == sorted(needed)
    assert problem.failure == BUG and not problem.undecided
    assert len(calls) == len(problem.asked) == len(set(problem.asked))


def test_only_a_simpler_candidate_is_asked_about_or_kept():
    problem = Problem(chain(), needing("sine", calls=(calls := [])))
    assert problem.keep([[1, 2]]) and len(calls) == 2
    assert not problem.keep([[2, 3], [0, 1, 2]]) and len(calls) == 2
    assert not problem.keep([[1]]) and not problem.keep([[1]]) and len(calls) == 3
    assert problem.attempt(Cut(frozenset({2}))) and kinds(problem.program) == ["sine"]


def test_another_failure_is_remembered_and_never_kept():
    def predicate(program):
        return ("sine" in kinds(program) and (BUG if "floor" in kinds(program) else OTHER)) or None

    minimize(problem := Problem(chain(), predicate))
    assert kinds(problem.program) == ["sine", "floor"] and set(problem.failures) == {BUG, OTHER}


def test_a_restart_shares_the_answers_and_has_a_best_of_its_own():
    whole = Problem(chain(), needing("sine", calls=(calls := [])))
    minimize(first := whole.restarted(whole.start))
    spent = len(calls)
    assert kinds(whole.program) == OPS and kinds(first.program) == ["sine"]
    minimize(second := whole.restarted(whole.start))
    assert kinds(second.program) == ["sine"] and len(calls) == spent


@pytest.mark.parametrize("how", ["cannot be tried", "is not judged"])
def test_a_deletion_without_an_answer_leaves_its_op_undecided(how):
    wrong = Failure("mismatch", "values")

    def predicate(program):
        if kinds(program) != ["sine"]:
            return wrong if "sine" in kinds(program) else None
        if how == "cannot be tried":
            raise Unprepared("no")
        return unknown("It was not run.")

    minimize(problem := Problem(chain("abs", "sine"), predicate))
    assert kinds(problem.program) == ["abs", "sine"] and set(problem.undecided) == {problem.program.nodes[0].name}


def test_an_edit_that_the_reference_cannot_run_never_reaches_the_predicate():
    problem = Problem(chain("sine"), needing("sine", calls=(calls := [])))
    assert not problem.rewrite(derive(problem.program, args=[np.array(["text"] * 3, object)])) and len(calls) == 1
    assert problem.rewrite(derive(problem.program, args=[np.zeros(3, "f")])) and len(calls) == 2


def test_the_proof_asks_anew_and_does_not_trust_the_cache():
    minimize(problem := Problem(chain(), needing("sine"), repeat=lambda program: None))
    with pytest.raises(Flaky):
        prove(problem)
    minimize(problem := Problem(chain(), needing("sine"), repeat=needing("sine", calls=(repeats := []))))
    prove(problem)
    assert [kinds(each) == ["sine"] for each in repeats] == [True] * 10 + [False] * 4
