"""Weights in a failure: those that it does not need are left out, and one that is its whole cause is named."""

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from planted import Unary


def wide():
    torch.manual_seed(0)
    return nn.Sequential(nn.Tanh(), nn.Linear(8, 40_000), nn.ReLU()), (torch.randn(2, 8),)


def has_linear(program):
    return any("linear" in node.op for node in program.nodes)


def test_heavy_weights_that_do_not_matter_leave_a_script_that_needs_no_files(invented):
    model, args = wide()
    before = model[1].weight.clone()

    def at_full_size(program):
        return "it broke" * (has_linear(program) and any(w.shape == (40_000, 8) for w in program.constants.values()))

    (culprit,) = invented(model, args, at_full_size)
    assert "stand_in(0, (40000, 8)" in culprit.code and ".npz" not in culprit.code
    assert [place.origin.module for place in culprit.places] == ["1"]
    assert [node.name for node in culprit.nodes] == ["linear"]
    assert "seeded stand-ins" in culprit._repr_html_()
    assert torch.equal(model[1].weight, before)
    np.testing.assert_array_equal(culprit.program.constants["p_1_weight"], before.detach())


def test_heavy_weights_that_matter_stay(invented):
    def own(program):
        weights = (each for each in program.constants.values() if each.shape == (40_000, 8))
        return "it broke" * (has_linear(program) and any(each[777, 3] == model[1].weight[777, 3] for each in weights))

    model, args = wide()
    (culprit,) = invented(model, args, own)
    assert list(culprit.real_values) == ["p_1_weight"] and culprit.real_values["p_1_weight"] < 1000
    np.testing.assert_array_equal(culprit.program.constants["p_1_weight"], model[1].weight.detach())


def test_a_constant_that_fails_alone_is_named_and_is_one_culprit_whatever_reads_it(invented):
    def same_failure(program):
        return "no doubles, such as '0_weight'" * any(each.dtype == np.float64 for each in program.constants.values())

    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh(), nn.PReLU()).double()
    search = invented(model, (torch.randn(2, 4).double(),), same_failure)
    (culprit,) = search
    assert culprit.ops == ["aten.linear.default"]
    assert "fails alike on the constant p_0_weight, f64[4, 4], alone" in culprit.note
    assert "the rest of the program passes" in search.summary


def test_a_weight_that_the_message_names_but_that_passes_alone_gets_no_blame(invented):
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(40)))
    (culprit,) = invented(
        model,
        (torch.randn(2, 4),),
        lambda program: "cannot pack %p_p_31_weight" * (has_linear(program) and "p_31_weight" in program.constants),
    )
    assert [node.origin.module for node in culprit.nodes] == ["31"]
    assert "only reads" not in culprit.note


def test_a_second_culprit_with_the_first_ones_message_says_so(invented):
    def either(program):
        return "it broke" * any(node.op.split(".")[1] in ("sin", "cos") for node in program.nodes)

    first, second = invented(Unary(lambda x: x.sin().tanh().cos()), (torch.randn(4),), either)
    assert f"It fails just as {first.ops[0]} does" in second.note and "just as" not in first.note


@pytest.mark.slow
def test_a_backend_may_return_bfloat16_in_a_numpy_array():
    def backend(program, example_inputs):
        import ml_dtypes

        is_wrong = any("cos" in str(node.target) for node in program.graph.nodes)
        return lambda *x: [(y.float().numpy() + is_wrong).astype(ml_dtypes.bfloat16) for y in program(*x)]

    model, args = Unary(lambda x: x.sin().cos()), (torch.randn(4).bfloat16(),)
    (culprit,) = irrun.find_culprits(model, args, backend=backend, progress=False)
    assert (culprit.ops, culprit.outcome.stage, culprit.confirmed) == (["aten.cos.default"], "mismatch", True)
