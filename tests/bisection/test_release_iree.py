import pytest

import irrun


@pytest.mark.full
@pytest.mark.parametrize("versions", [["3.13.0", "3.14.0"], None])
def test_runtime_axes_were_fixed_in_iree_3_14(cases, versions):
    case = cases / "founding" / "reduce-runtime-axes"
    found = irrun.find_release(case, backend="iree", package="iree-base-compiler", versions=versions)
    assert (found.last_bad, found.first_good) == ("3.13.0", "3.14.0")
    assert "torch.aten.sum.dim_IntList" in found.outcome.message
