import functools

import numpy as np
import pytest
import torch
from torch import nn

import irrun
import subtle
from planted import Lambda, Unary, chain, faulty, targets

aten = torch.ops.aten


def verdicts(comparison):
    return dict(zip(comparison.table["name"], comparison.table["verdict"], strict=True))


def scripted(program, example_inputs):
    """One backend, and so one worker, for many tests: the program's own ops say how it misbehaves."""
    ops, (outputs,) = targets(program), program.graph.output_node().args
    shown = {getattr(each, "target", None) for each in outputs}

    class Faulty(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            result = super().call_function(target, args, kwargs)
            if target == aten.sin.default:
                return result * 1.002
            if target == aten.exp.default and aten.atan.default in ops and aten.atan.default not in shown:
                return result * 1.1  # A fusion, which exposing the atan breaks up.
            if target == aten.erf.default and len(outputs) > 1:
                return result + 1
            if target == aten.asinh.default:
                return result.double()
            if target == aten.sinh.default:
                return result[:1]
            if target == aten.round.default:
                return subtle.half_away(target, *args)
            if target == aten.softplus.default:  # Another way of rounding.
                return torch.nextafter(result, torch.where(torch.arange(result.shape[-1]) % 2 == 1, 9.0, -9.0))
            if target == aten.neg_.default:
                return result.add_(1)
            return result

    if aten.cosh.default in ops and len(outputs) > 1:
        raise NotImplementedError("one output only")
    return Faulty(program).run


def test_a_healthy_backend_agrees_in_every_row():
    comparison = irrun.compare(*chain(layers=1), backend=scripted)
    assert comparison.ok and comparison.outcome.ok and set(comparison.table["verdict"]) == {"agrees"}
    assert (comparison.table["error"] < 1e-6).all() and (comparison.table["snr"] > 120).all()


def test_the_isolated_error_blames_and_the_accumulated_one_shows_the_impact():
    comparison = irrun.compare(*chain(torch.sin, layers=1), backend=scripted)
    table = comparison.table
    assert list(table["verdict"]) == ["agrees", "agrees", "at fault", "inherited", "inherited"]
    assert comparison.first_mismatch is comparison.program.nodes[2] and comparison.culprit is None
    fault, after = table.iloc[2], table.iloc[3]
    assert fault["relative"] == pytest.approx(0.002, rel=0.01) and fault["snr"] == pytest.approx(54, abs=0.1)
    assert fault["bad"] > 0.8 and (fault["nans"], fault["infs"]) == (0, 0) and "planted.py" in fault["source"]
    assert after["error"] < 1e-6 < 1e-4 < after["accumulated"]
    ((actual, expected, _),) = comparison.tensors("sin")
    np.testing.assert_allclose(actual, expected * 1.002, rtol=1e-6)
    ((actual, expected, accumulated),) = comparison.tensors(after["name"])
    assert np.abs(actual - expected).max() < 1e-6 < np.abs(actual - accumulated).max()


def test_a_fault_that_hides_when_watched_is_put_down_to_a_fusion():
    comparison = irrun.compare(*chain(torch.atan, torch.exp, layers=1), backend=scripted)
    assert comparison.culprit.ops == ["aten.atan.default", "aten.exp.default"]
    assert [name for name, verdict in verdicts(comparison).items() if verdict == "at fault"] == ["atan", "exp"]
    assert "fusion of atan" in comparison.summary


def test_a_fault_that_only_watching_causes_is_not_the_programs():
    comparison = irrun.compare(*chain(torch.erf, layers=1), backend=scripted)
    assert comparison.ok and verdicts(comparison)["erf"] == "not comparable"
    assert "untouched program is right" in comparison.summary


@pytest.mark.parametrize(("function", "verdict"), [(torch.asinh, "wrong dtype"), (torch.sinh, "wrong shape")])
def test_a_wrong_type_is_blamed_where_it_starts(function, verdict):
    comparison = irrun.compare(Unary(lambda x: function(x.tanh()).abs() + 1), (torch.randn(3, 4),), backend=scripted)
    assert list(comparison.table["verdict"]) == ["agrees", verdict, "inherited", "inherited"]
    assert comparison.first_mismatch.name == function.__name__


@pytest.mark.parametrize(
    "decide",
    [
        lambda y: y.argmax(-1),
        lambda y: y.topk(2).indices,
        lambda y: (y[:, :1] / y * 3).floor(),
        lambda y: torch.where(y > y.roll(1, -1), 5.0, -5.0).sum(-1),
    ],
)
def test_a_tie_that_rounding_flips_is_no_fault(decide):
    program = irrun.load(
        Unary(lambda x: decide(nn.functional.softplus(x) * 1)), (torch.rand(9, 1).expand(9, 3).flip(0) + 1,)
    )
    comparison = irrun.compare(program, backend=scripted)
    assert comparison.ok and comparison.outcome.ok, comparison
    assert comparison.table["verdict"].iloc[-1] == "rounding" and comparison.table["accumulated"].iloc[-1] >= 1


@pytest.mark.parametrize("given", [torch.arange(8) / 4, torch.tensor([1.25, 0.1234, 0.7, 3.3])])
def test_a_wrong_rounding_mode_is_no_tie(given):
    assert irrun.compare(Unary(lambda x: (x * 2).round()), (given,), backend=scripted).first_mismatch.name == "round_1"


def test_values_are_seen_as_they_were_before_a_write():
    def writes(x, flawed):
        y = x * 2
        head = y[:2]
        y.add_(1)
        (head.neg_ if flawed else head.relu_)()
        return y + 1

    sound = irrun.compare(Unary(functools.partial(writes, flawed=False)), (torch.randn(4),), backend=scripted)
    assert set(sound.table["verdict"]) == {"agrees"}
    flawed = irrun.compare(Unary(functools.partial(writes, flawed=True)), (torch.randn(4),), backend=scripted)
    assert list(flawed.table["verdict"]) == ["agrees", "agrees", "agrees", "at fault", "inherited"]


def test_random_and_uninitialised_values_raise_no_alarm_and_hide_no_fault():
    def function(x):
        scratch = torch.empty(8)
        scratch[:4] = nn.functional.dropout(x, 0.5)
        return scratch[:4].sin()

    comparison = irrun.compare(Unary(function), (torch.rand(4) + 1,), backend=scripted)
    assert comparison.first_mismatch.name == "sin" and list(comparison.table["verdict"]).count("at fault") == 1
    assert verdicts(comparison)["dropout"] == "not comparable"


def test_a_backend_that_cannot_show_intermediates_is_judged_by_its_outputs():
    comparison = irrun.compare(*chain(torch.cosh, layers=1), backend=scripted)
    assert list(comparison.table["verdict"]) == ["not observed"] * 4 + ["agrees"]
    assert comparison.ok and "one output only" in comparison.summary


def test_tolerances_overall_and_by_op():
    program = irrun.load(*chain(torch.sin, layers=1))
    assert irrun.compare(program, backend=scripted, rtol=0.01).ok
    for name in ("sin", "aten.sin", "2", "aten.s*"):
        assert irrun.compare(program, backend=scripted, tolerances={name: 0.01}).ok
    assert irrun.compare(program, backend=scripted, tolerances={"aten.tanh": (1, 1)}).first_mismatch.name == "sin"
    assert not irrun.compare(program, backend=scripted, rtol=0.01, tolerances={"sin": {"rtol": 1e-4}}).ok
    for wrong, message in [
        ({"aten.sine": 0.1}, "Did you mean"),
        ({"sin": -1}, "at least 0"),
        ({"sin": {"tol": 1}}, "rtol"),
    ]:
        with pytest.raises(irrun.IrrunError, match=message):
            irrun.compare(program, backend=scripted, tolerances=wrong)


def test_several_inputs_of_which_one_shows_the_fault():
    model = Unary(lambda x: x.relu().sin() + 1)
    comparison = irrun.compare(model, inputs=[(-torch.ones(3),), (torch.ones(3),), (-torch.ones(5),)], backend=scripted)
    assert [run.ok for run in comparison.runs] == [True, False, True]
    assert comparison.first_mismatch.name == "sin" and comparison.table["input"][1] == 1
    assert "on input 1 of 3" in comparison.summary
    with pytest.raises(irrun.IrrunError, match=r"inputs\[1\]"):
        irrun.compare(irrun.load(model, (torch.ones(3),)), inputs=[(torch.ones(3),), (torch.ones(4),)])


def test_one_backend_against_another():
    program = irrun.load(*chain(torch.sin, torch.cos, layers=1))
    assert irrun.compare(program, backend=scripted, reference=scripted).ok
    comparison = irrun.compare(program, backend=scripted, reference=faulty)
    assert [verdicts(comparison)[name] for name in ("sin", "cos")] == ["at fault"] * 2
    assert comparison.first_mismatch.name == "sin" and "it is faulty that is wrong" in comparison.table["note"][3]


def test_a_fault_in_a_branch_is_blamed_on_the_op_inside():
    model = Lambda(lambda x, y: torch.cond(x.sum() > 0, lambda y: y.tanh().cos(), lambda y: y + 1, (y,)))
    comparison = irrun.compare(model, (torch.ones(2), torch.rand(3)), backend=faulty)
    assert comparison.first_mismatch.op == "aten.cos.default" and "cos" in comparison.summary
