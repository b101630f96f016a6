"""`compare` on real miscompiles, most of which hide when their values are watched."""

import json
import runpy

import pytest

import irrun

MISMATCHES = [
    "inductor-argmax-after-transposed-pointwise",
    "inductor-attention-key-permute",
    "inductor-shift-rows-in-place",
    "inductor-slice-scatter-then-input-reset",
    "inductor-uint8-abs-neg-sum",
    "iree-gather-missing-clamp",
    "onnx-antialias-resize",
    "onnx-avgpool-divisor-override",
    "ort-double-qdq-pairs",
    "xla-dot-square-sum-large",
    "xla-nested-dynamic-slice-clamp",
    "xla-window-base-dilation-large",
]
QUICK = ("ort-double-qdq-pairs", "xla-nested-dynamic-slice-clamp")


def test_no_mismatch_is_left_out(cases):
    found = [path.parent.name for path in cases.glob("reported/*/case.json") if '"mismatch"' in path.read_text()]
    assert sorted(found) == MISMATCHES


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in QUICK else pytest.mark.full) for name in MISMATCHES]
)
def test_a_reported_mismatch_is_blamed_on_a_listed_op(cases, as_recorded, name):
    folder = cases / "reported" / name
    case = json.loads((folder / "case.json").read_text())
    if (folder / "case.py").exists():
        source, args = runpy.run_path(str(folder / "case.py"))["make"]()
    else:
        source, args = next(folder.glob("model.*")), folder / "inputs.npz"
    comparison = irrun.compare(source, args, backend=irrun.backend(case["backend"], **case["options"]))
    print(comparison.summary)
    assert comparison.first_mismatch.op in case["culprit_ops"]
    table = comparison.expanded
    assert set(table["op"][table["verdict"] == "at fault"]) <= set(case["culprit_ops"])
