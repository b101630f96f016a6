"""Public reports that show only in the user's own run, from the collection of cases."""

import json
import runpy

import pytest

import irrun

# Beside those that the report lists, an op that reads the lost write or computes a size.
_ALSO = {"aten.softmax.int", "aten.sym_size.int", "aten.arange.start_step", "aten.unsqueeze.default"}
SAMPLE = ["dynamo-closure-write-lost", "dynamo-stale-float-argument", "legacy-pool-size-baked"]
OTHERS = [
    "dynamic-area-upsample",
    "export-branch-on-position",
    "export-closure-running-stats",
    "grad-backward-writes-saved-output",
    "grad-per-sample-index-select",
    "grad-resize-conv-pool-where",
    "legacy-write-through-view-lost",
    "onnx-dynamic-gru-length-frozen",
    "optimizer-sgd-foreach-complex",
]
BETWEEN_CALLS = ["dynamo-submodule-shadowed", "grad-input-reused-before-backward"]


def opened(cases, name):
    case = json.loads((cases / "own-run" / name / "case.json").read_text())
    source = runpy.run_path(str(cases / "own-run" / name / "case.py"))
    model, args = source["make"]()
    options = {"inputs": source["calls"]()} if "calls" in source else {"args": args}
    if "dynamic_shapes" in source:
        options["dynamic_shapes"] = source["dynamic_shapes"]()
    return case, model, {**options, "backend": irrun.backend(case["backend"], **case["options"])}


def test_no_case_is_left_out(cases):
    assert sorted(path.name for path in (cases / "own-run").iterdir()) == sorted(SAMPLE + OTHERS + BETWEEN_CALLS)


@pytest.mark.parametrize(
    "name",
    [*(pytest.param(each, marks=pytest.mark.slow) for each in SAMPLE)]
    + [pytest.param(each, marks=pytest.mark.full) for each in OTHERS],
)
def test_a_case_gives_its_stage_and_a_small_confirmed_culprit(cases, as_recorded, name):
    case, model, options = opened(cases, name)
    culprit = next(irrun.find_culprits(model, progress=False, **options))
    assert culprit.outcome.stage == case["stage"]
    assert (case["message"] or "expected") in culprit.outcome.message
    assert culprit.confirmed, culprit.note
    ops = [op for op in culprit.ops if not op.startswith("operator.")]
    assert len(ops) <= 5
    if case["culprit_ops"]:
        assert set(case["culprit_ops"]) <= set(ops) <= {*case["culprit_ops"], *_ALSO}


@pytest.mark.full
@pytest.mark.parametrize("name", BETWEEN_CALLS)
def test_what_the_user_does_between_calls_is_not_claimed(cases, name):
    case, model, options = opened(cases, name)
    outcome = irrun.check(model, **options)
    assert case["between_calls"] and outcome.ok
    assert outcome.covered[1].startswith("2 calls on") and not any("between" in each for each in outcome.covered)
