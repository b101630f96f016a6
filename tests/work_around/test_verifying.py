"""A cure is held to the original, and nothing is called a work-around that was not seen to be one."""

import pytest
import torch
from torch import nn

import irrun
from planted import Unary, aten, chain, faulty, targets


def around(model, args, backend=faulty, **options):
    return irrun.work_around(model, args, backend=backend, progress=False, **options)


def lacks_flip(program, _):
    """It has no way to reverse an axis, or to pick from one."""
    if {aten.flip.default, aten.index_select.default, aten.index.Tensor, aten.gather.default} & set(targets(program)):
        raise NotImplementedError("no lowering")
    return program


def refuses_all_but_linear(program, _):
    if any(callable(each) and each is not aten.linear.default for each in targets(program)):
        raise NotImplementedError("no lowering")
    return program


def sinh_by_exp(x):
    return (x.exp() - (-x).exp()) / 2


def cos_by_sin(x):
    return (x + torch.pi / 2).sin()


def test_a_healthy_model_needs_nothing():
    model, args = chain(layers=1)
    fixed = around(model, args)
    assert fixed and (fixed.changes, fixed.tried, fixed.changed) == ([], [], [])
    assert fixed.model is model and fixed.summary.startswith("Nothing needs a work-around")


def test_each_culprit_is_cured_at_all_its_places(register):
    register("aten.sinh.default", sinh_by_exp)
    register("aten.cos.default", cos_by_sin)
    model, args = chain(torch.sinh, torch.cos, torch.sinh, layers=1)
    fixed = around(model, args)
    assert fixed.ok and fixed.changed == ["sinh", "cos", "sinh_1"]
    assert len(fixed.changes) == 2 and "at 2 places" in fixed.changes[0] and all("exact" in x for x in fixed.changes)
    assert not {"aten.sinh.default", "aten.cos.default"} & {node.op for node in fixed.program.nodes}
    other = torch.randn(5, 4)
    torch.testing.assert_close(fixed.model(other), model(other))
    assert irrun.check(fixed.model, args, backend=fixed.backend).ok and not irrun.check(model, args, backend=faulty)


def test_a_wrong_rewrite_is_refused_though_the_outputs_hide_it(register):
    register("aten.flip.default", lambda x, dims: x * 1)
    model = nn.Sequential(Unary(lambda x: x.flip(1)), Unary(lambda x: x.sum(1))).eval()
    fixed = around(model, (torch.randn(2, 4),), lacks_flip)
    assert "your `<lambda>`, it differs even with no compiler" in fixed.tried[0]
    assert not any("lambda" in each for each in fixed.changes)


def test_a_rewrite_that_is_right_only_on_the_real_values_is_refused(register):
    register("aten.sinh.default", lambda x: x * 1)
    fixed = around(Unary(torch.sinh).eval(), (torch.zeros(2, 4),))
    assert "differs even with no compiler" in fixed.tried[0] and not any("lambda" in each for each in fixed.changes)


def test_a_rewrite_that_is_right_only_at_one_size_is_refused(register):
    register("aten.sinh.default", lambda x: sinh_by_exp(x) * x.shape[0] / 3)
    shapes = ({0: torch.export.Dim("batch")},)
    fixed = around(Unary(torch.sinh).eval(), (torch.randn(3, 4),), dynamic_shapes=shapes)
    assert "differs even with no compiler" in fixed.tried[0] and not any("lambda" in each for each in fixed.changes)


def test_the_whole_model_is_held_to_the_original(register):
    """Places that are alike are checked once, so only the last check can see what is wrong at the first."""

    def on_small_values(x):
        return torch.where(x > 50, 0.0, cos_by_sin(x))

    register("aten.cos.default", on_small_values)
    model = Unary(lambda x: torch.stack([(x + 100 * (at == 4)).cos() for at in range(9)])).eval()
    x = torch.rand(4)
    fixed = around(model, (x,))
    assert not fixed.ok or torch.allclose(fixed.model(x), model(x), atol=1e-5)
    assert fixed.ok or fixed.outcome.stage == "mismatch"


def test_exact_comes_before_small(register):
    def rough(x):
        return (x + torch.pi / 2).sin()

    def careful(x):
        return 1 - 2 * (x / 2).sin() ** 2

    register("aten.cos.default", rough, caveat="is coarse far from zero")
    assert "not exact: it is coarse far from zero" in around(*chain(torch.cos, layers=0)).changes[0]
    register("aten.cos.default", careful)
    (change,) = around(*chain(torch.cos, layers=0)).changes
    assert "`careful`" in change and "5 ops in place of 1" in change


def test_an_op_that_a_cure_brings_in_is_cured_in_turn(register):
    def lacks_both(program, _):
        for op in {aten.special_ndtri.default, aten.erfinv.default} & set(targets(program)):
            raise (KeyError if op is aten.erfinv.default else ValueError)("no lowering")
        if any(getattr(each, "namespace", "aten") != "aten" for each in targets(program)):
            raise ValueError("no lowering")
        return program

    def by_newton(y):
        x = torch.zeros_like(y, dtype=torch.float64)
        for _ in range(12):
            x = x - (x.erf() - y) * (x * x).exp() * torch.pi**0.5 / 2
        return torch.where(y.abs() < 1, x, torch.nan).to(y.dtype)

    register("aten.special_ndtri.default", lambda p: (2 * p - 1).erfinv() * 2**0.5)
    register("aten.erfinv.default", by_newton)
    model, x = Unary(lambda x: torch.special.ndtri(x.sigmoid())).eval(), torch.rand(6)
    fixed = around(model, (x,), lacks_both)
    assert fixed.ok, fixed.summary
    assert not {"aten.special_ndtri.default", "aten.erfinv.default"} & {node.op for node in fixed.program.nodes}
    torch.testing.assert_close(fixed.model(x), model(x))


def test_where_nothing_works_it_says_what_was_tried(register):
    register("aten.tanh.default", lambda x: x.no_such_method())
    model, args = chain(layers=1)
    fixed = around(model, args, refuses_all_but_linear)
    assert not fixed and fixed.changes == [] and fixed.outcome.stage == "compile" and fixed.model is model
    assert [each.ops for each in fixed.culprits] == [["aten.tanh.default"]]
    assert fixed.summary.startswith("No work-around was found for aten.tanh.default")
    assert any("no_such_method" in each for each in fixed.tried) and any("same way" in each for each in fixed.tried)


def test_random_results_are_not_called_right(register):
    register("aten.sinh.default", sinh_by_exp)

    def draws_otherwise(program, inputs):
        compiled = faulty(program, inputs)
        return lambda *args: (torch.rand(3), compiled(*args))[1]

    fixed = around(Unary(lambda x: (x.sinh() + torch.rand_like(x)).sum()).eval(), (torch.rand(4),), draws_otherwise)
    assert len(fixed.changes) == 1 and not fixed.ok and "not known to be right" in fixed.summary


def test_a_search_goes_on_from_its_culprits(register):
    register("aten.sinh.default", sinh_by_exp)
    register("aten.cos.default", cos_by_sin)
    search = irrun.find_culprits(*chain(torch.sinh, torch.cos, layers=1), backend=faulty, progress=False)
    assert next(search).ops == ["aten.sinh.default"]
    lines = []
    fixed = irrun.work_around(search, progress=lambda each: lines.append(each.text))
    assert fixed.ok and len(fixed.changes) == 2
    assert {line.split()[1] for line in lines if line.startswith("Found")} == {"aten.cos.default"}
    with pytest.raises(irrun.IrrunError, match="give it alone"):
        irrun.work_around(search, backend=faulty)


def test_a_culprit_of_a_model_that_is_already_patched_is_at_the_users_own_line(register):
    register("aten.sinh.default", sinh_by_exp)
    register("aten.cos.default", cos_by_sin)

    def model(x):
        return x.sinh() + x.cos()

    search = irrun.find_culprits(model, (torch.rand(3),), backend=faulty, progress=False)
    next(search)
    fixed = irrun.work_around(search, progress=False)
    line = f"test_verifying.py:{model.__code__.co_firstlineno + 1}"
    assert fixed.ok and [line in change for change in fixed.changes] == [True, True], fixed.changes


def test_a_spent_budget_or_an_interrupt_gives_what_there_is():
    def interrupt(progress):
        if progress.text.startswith("Trying aten"):
            raise KeyboardInterrupt

    model, args = chain(torch.sinh, layers=1)
    assert around(model, args, budget=0).summary.startswith("The budget of 0 s ran out before")
    fixed = irrun.work_around(model, args, backend=faulty, progress=interrupt)
    assert not fixed.ok and fixed.summary.startswith("Interrupted") and "stage compile" in fixed.summary


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: irrun.work_around(*chain(), settings={"a": 1}), "settings is True or False"),
        (lambda: irrun.work_around(*chain(), budget="long"), "budget is a number"),
        (lambda: irrun.register_rewrite("erf", sinh_by_exp), "full name"),
        (lambda: irrun.register_rewrite("aten.erf.default", "x"), "a Python function"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(irrun.IrrunError, match=message):
        call()
