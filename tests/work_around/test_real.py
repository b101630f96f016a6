"""Work-arounds for real failures of real compilers, each confirmed by the compiler's own API."""

import runpy
import subprocess

import pytest
import torch
from torch import nn

import irrun
import pretrained
import reported
from irrun._compilers.session import Session
from test_cases import REPORTED as IN_PYTORCH
from test_ir_cases import REPORTED as IN_IR

SAMPLE = ("inductor-uint8-abs-neg-sum", "iree-gather-missing-clamp", "ort-relu-clip-float64")
IN_THE_SIGNATURE = "iree-onnx-float64-demoted"  # IREE narrows the model's own inputs, which a cure has to keep.
CURABLE = [name for name in IN_PYTORCH + IN_IR if name != IN_THE_SIGNATURE]

ON_LITERT = """\
import sys, litert_torch, torch, patch

model, x, expected = torch.load("given.pt", weights_only=False)
got = litert_torch.convert(patch.patch(model).eval(), (x,))(x)
torch.testing.assert_close(torch.tensor(got), expected)
assert "irrun" not in sys.modules
"""


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow if name in SAMPLE else pytest.mark.full) for name in CURABLE],
)
def test_a_reported_bug_is_cured_with_no_setting(cases, as_recorded, tmp_path, name):
    folder = cases / "reported" / name
    source, args, backend = reported.opened(folder)
    fixed = irrun.work_around(source, args, backend=backend, settings=False, progress=False)
    assert fixed.ok and fixed.changes and fixed.backend.options == backend.options, fixed.summary
    if (folder / "case.py").exists():
        original, copies = reported.opened(folder)[:2], reported.opened(folder)[1]
        torch.testing.assert_close(fixed.model(*copies), original[0](*original[1]), check_stride=False, **close(fixed))
    stage, said = reported.stage_without_irrun(cases, reported.with_work_around(folder, fixed, tmp_path))
    assert stage == "ok", said


@pytest.mark.full
def test_a_bug_in_the_signature_is_cured_only_by_a_setting(cases):
    source, args, backend = reported.opened(cases / "reported" / IN_THE_SIGNATURE)
    unfixed = irrun.work_around(source, args, backend=backend, settings=False, progress=False)
    assert not unfixed.ok and unfixed.tried and not unfixed.changes
    fixed = irrun.work_around(source, args, backend=backend, progress=False)
    assert fixed.ok and "demote-f64-to-f32=false" in fixed.changes[0], fixed.summary


def close(fixed):
    """Torch's own tolerance for the dtype, or that for float32 where the change says that it computes in that."""
    return {"rtol": 1.3e-6, "atol": 1e-5} if "loses precision" in fixed.summary else {}


@pytest.fixture
def litert():
    return irrun.backend("litert", requires=["litert-torch==0.10.0"])


@pytest.mark.full
def test_the_founding_fold_runs_on_litert(cases, litert):
    model, (x,) = runpy.run_path(str(cases / "founding/fold-litert/case.py"))["make"]()
    fixed = irrun.work_around(model, (x,), backend=litert, progress=False)
    (change,) = fixed.changes
    assert fixed.ok and "`aten.col2im.default`" in change and "It is exact" in change and "case.py:19" in change
    patches = torch.randn(1, 12, 12)  # The layers after the Fold all but hide what it gives.
    torch.testing.assert_close(fixed.model.fold(patches), model.fold(patches))


@pytest.mark.full
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((8, 9), {"kernel_size": (2, 3), "stride": 2}),
        ((6, 7), {"kernel_size": 3, "padding": (1, 2)}),
        ((7, 8), {"kernel_size": (3, 2), "dilation": 2}),
        ((11, 10), {"kernel_size": (3, 2), "stride": (2, 3), "padding": (2, 1), "dilation": (2, 3)}),
        ((32, 32), {"kernel_size": 8, "stride": 4}),
    ],
)
def test_folds_convert_load_and_agree_on_litert(litert, tmp_path, size, options):
    model = nn.Sequential(nn.Fold(size, **options), nn.Conv2d(3, 2, 1)).eval()
    x = nn.Unfold(**options)(torch.ones(2, 3, *size)).normal_()
    fixed = irrun.work_around(model, (x,), backend=litert, progress=False)
    assert fixed.ok and len(fixed.changes) == 1, fixed.summary

    x = torch.randn_like(x)
    torch.save((model, x, model(x).detach()), fixed.save(tmp_path) / "given.pt")
    with Session(litert, None) as session:
        python = session.runner.python
    done = subprocess.run([python, "-c", ON_LITERT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.full
def test_smollm2_in_bfloat16_runs_on_onnxruntime():
    model, kwargs = pretrained.smollm2(torch.bfloat16)
    fixed = irrun.work_around(model, kwargs=kwargs, backend="onnxruntime", settings=False, progress=False)
    assert fixed.ok and len(fixed.changes) > 3, fixed.summary
    with torch.no_grad():
        assert torch.equal(fixed.model(**kwargs).logits.argmax(-1), model(**kwargs).logits.argmax(-1))
