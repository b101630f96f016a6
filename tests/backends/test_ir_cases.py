"""The collection's IR cases, on the compilers that they were reported against."""

import json

import pytest

import irrun

IREE_2024 = ["iree-compiler==20240828.999", "iree-runtime==20240828.999"]
IREE_3_13 = ["iree-base-compiler==3.13.0", "iree-base-runtime==3.13.0"]


@pytest.mark.parametrize(
    "backend",
    ["onnxruntime", pytest.param("iree", marks=pytest.mark.slow), pytest.param("xla", marks=pytest.mark.slow)],
)
def test_reported_cases_fail_as_recorded_and_pass_under_their_controls(cases, backend):
    found = [
        (model, json.loads(model.with_name("case.json").read_text())) for model in cases.glob("reported/*/model.*")
    ]
    ours = [(model, case) for model, case in sorted(found) if case["backend"] == backend]
    assert ours
    for model, case in ours:
        program = irrun.load(model, model.with_name("inputs.npz"))
        outcome = irrun.check(program, backend=irrun.backend(backend, **case["options"]))
        assert outcome.stage == case["stage"], model
        assert (case["message"] or "") in outcome.message.partition("\n")[0], model
        if case["control"]:
            controlled = irrun.backend(backend, **{**case["options"], **case["control"]})
            assert irrun.check(program, backend=controlled).ok, model


@pytest.mark.full
def test_hlo_fails_in_translation_as_its_translation_does(cases):
    folder = cases / "founding" / "hlo-bounded-reshape"
    hlo, translated = (irrun.check(folder / name, folder / "inputs.npz") for name in ("model.hlo", "translated.mlir"))
    assert hlo.stage == "compile"
    assert "both splitted and combined" in hlo.message and "translation took part" in hlo.message
    assert hlo.fingerprint == translated.fingerprint
    assert irrun.check(cases / "pasted" / "optimized-fusion.hlo").ok


@pytest.mark.parametrize(("name", "stage"), [("add-i1", "mismatch"), ("select-scalar", "ok"), ("clamp-scalar", "ok")])
@pytest.mark.full
def test_refine_shapes_still_folds_only_the_boolean_add_wrongly(cases, name, stage):
    backend = irrun.backend("stablehlo-opt", passes=["stablehlo-refine-shapes"])
    source = cases / "founding" / "refine-shapes-folds" / f"{name}.before.mlir"
    assert irrun.check(source, backend=backend).stage == stage


@pytest.mark.full
def test_the_squeeze_fails_otherwise_once_its_axes_are_an_input(cases):
    folder, backend = cases / "founding" / "squeeze-return-type", irrun.backend("iree", requires=IREE_2024)
    constant, variable = (irrun.check(folder / name, backend=backend) for name in ("model.mlir", "axes-as-input.mlir"))
    assert constant.stage == variable.stage == "compile"
    assert "doesn't match function result type" in constant.fingerprint
    assert "torch.prim.ListConstruct" in variable.fingerprint


@pytest.mark.full
def test_run_time_axes_fail_alike_in_both_old_releases_and_pass_in_the_new(cases):
    folder = cases / "founding" / "reduce-runtime-axes"
    program = irrun.load(folder / "model.mlir", folder / "inputs.npz")
    older, old = (irrun.check(program, backend=irrun.backend("iree", requires=each)) for each in (IREE_2024, IREE_3_13))
    assert old.stage == "compile"
    assert "failed to legalize operation 'torch.aten.sum.dim_IntList'" in old.message
    assert older.fingerprint == old.fingerprint
    assert irrun.check(program).ok
