"""Real failures of real compilers, from the collection of cases."""

import json
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn

import irrun
from irrun._search.culprit import reduction_of

REPORTED = [
    "inductor-argmax-after-transposed-pointwise",
    "inductor-attention-key-permute",
    "inductor-attention-key-permute-compile",
    "inductor-scalar-index-accumulate",
    "inductor-shift-rows-in-place",
    "inductor-slice-scatter-then-input-reset",
    "inductor-uint8-abs-neg-sum",
    "onnx-antialias-resize",
    "onnx-avgpool-divisor-override",
    "onnx-cumprod-convert",
    "ort-erf-float64",
    "ort-scatter-add-half",
]


class Larger(nn.Module):
    """The case as one branch, between two healthy ones that use some of the same ops."""

    def __init__(self, case):
        super().__init__()
        self.case = case
        self.before = nn.Sequential(*[each for _ in range(3) for each in (nn.Linear(8, 8), nn.Tanh())])
        self.after = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8), nn.Linear(8, 4), nn.Softmax(-1))

    def forward(self, other, *args):
        hidden = self.before(other)
        result = self.case(*args)
        return self.after(hidden * 0.5), result, hidden.transpose(0, 1).sum(0)


def test_no_pytorch_case_is_left_out(cases):
    assert sorted(path.parent.name for path in cases.glob("reported/*/case.py")) == REPORTED


@pytest.mark.parametrize(
    ("name", "embedded"),
    [
        pytest.param(name, embedded, marks=pytest.mark.slow if embedded and index % 2 else pytest.mark.full)
        for index, name in enumerate(REPORTED)
        for embedded in (False, True)
    ],
)
def test_a_reported_bug_gives_its_stage_and_a_culprit_no_larger_than_listed(cases, as_recorded, name, embedded):
    case = json.loads((cases / "reported" / name / "case.json").read_text())
    model, args = runpy.run_path(str(cases / "reported" / name / "case.py"))["make"]()
    if embedded:
        model, args = Larger(model).eval(), (torch.randn(3, 8), *args)
    (culprit,) = irrun.find_culprits(model, args, backend=irrun.backend(case["backend"], **case["options"]))
    assert culprit.outcome.stage == case["stage"]
    assert (case["message"] or "expected") in culprit.outcome.message
    assert culprit.ops and set(culprit.ops) <= set(case["culprit_ops"])
    assert all(culprit.ops.count(op) <= 2 for op in culprit.ops)  # The list names kinds; a fusion may need one twice.
    assert culprit.confirmed, culprit.note


@pytest.mark.slow
def test_fold_on_litert(cases, tmp_path):
    backend = irrun.backend("litert", requires=["litert-torch==0.10.0"])
    model, args = runpy.run_path(str(cases / "founding/fold-litert/case.py"))["make"]()
    (culprit,) = search = irrun.find_culprits(model, args, backend=backend)
    assert (culprit.outcome.stage, culprit.ops, culprit.confirmed) == ("load", ["aten.col2im.default"], True)
    assert (search.history[1].ops, search.history[1].kept) == (1, True) and culprit.attempts - culprit.repeats <= 5
    origin = culprit.places[0].origin
    assert (origin.module_type, origin.location) == ("Fold", "case.py:19") and "self.fold(" in origin.code

    node, explanation = culprit.lowered_node, culprit.explain()
    assert (culprit.lowered.format, node.op) == ("tflite", "tflite.STABLEHLO_SCATTER")
    number = culprit.lowered.nodes.index(node)
    assert f"Node number {number} (STABLEHLO_SCATTER)" in culprit.outcome.message
    assert "`aten.col2im.default` was lowered to" in explanation
    assert f"node number {number}, the `STABLEHLO_SCATTER`" in explanation

    python = reduction_of(culprit).session.runner.python
    assert python != sys.executable
    script = subprocess.run([python, culprit.save(tmp_path) / "repro.py"], capture_output=True, text=True)
    assert script.returncode == 1 and "(STABLEHLO_SCATTER) failed to prepare" in script.stderr
