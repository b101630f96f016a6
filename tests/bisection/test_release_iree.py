import pytest

import irrun


@pytest.mark.full
@pytest.mark.parametrize("versions", [["3.13.0", "3.14.0"], None])
def test_runtime_axes_were_fixed_in_iree_3_14(cases, versions):
    case = cases / "founding" / "reduce-runtime-axes"
    found = irrun.find_release(case, backend="iree", package="iree-base-compiler", versions=versions)
    assert (found.last_bad, found.first_good) == ("3.13.0", "3.14.0")
    assert "torch.aten.sum.dim_IntList" in found.outcome.message


@pytest.mark.full
def test_a_fix_is_found_across_the_renaming_of_iree(cases):
    model = cases / "founding" / "squeeze-return-type" / "model.mlir"
    found = irrun.find_release(model, backend="iree", package="iree-base-compiler", versions=["3.13.0", "20240828.999"])
    assert found.summary == "The failure is in iree-compiler 20240828.999 and gone in 3.13.0."
