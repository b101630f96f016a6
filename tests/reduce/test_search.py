"""The search itself, against invented predicates: quick, and exact about what it finds and what that costs."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

import irrun
from irrun._graph.program import arguments_of
from planted import Lambda, Unary, chain


def kinds(program):
    return [node.op.split(".")[1] for node in program.entry.walk()]


def when(*needed, message="it broke"):
    return lambda program: message if set(needed) <= set(kinds(program)) else None


def candidates(search):
    return [each for each in search.history if each.kind == "candidate"]


def feeds(program, first, second):
    made = {value.name for node in program.nodes if first in node.op for value in node.outputs}
    return any(second in node.op and made & {value.name for value in node.inputs} for node in program.nodes)


def test_an_op_that_the_error_names_is_tried_first(invented):
    culprit = next(search := invented(*chain(torch.erf, layers=30), when("erf", message="no kernel for Erf")))
    assert culprit.ops == ["aten.erf.default"]
    assert len(candidates(search)) <= 4


def test_an_error_that_names_nothing_costs_a_few_more_attempts(invented):
    culprit = next(search := invented(*chain(torch.erf, layers=30), when("erf")))
    assert culprit.ops == ["aten.erf.default"]
    assert len(candidates(search)) <= 6


def test_an_error_that_names_the_wrong_op_misleads_nobody(invented):
    (culprit,) = invented(*chain(torch.erf), when("erf", message="tanh is broken, at tanh_3"))
    assert culprit.ops == ["aten.erf.default"]


def test_the_same_fault_in_twelve_layers_is_one_culprit_with_twelve_places(invented):
    layers = [nn.Sequential(nn.Linear(4 + i, 5 + i), nn.GELU()) for i in range(12)]
    (culprit,) = invented(nn.Sequential(*layers), (torch.randn(2, 4),), when("gelu"))
    assert [place.origin.module for place in culprit.places] == [f"{i}.1" for i in range(12)]


def in_every_layer(layers):
    return nn.Sequential(*(each for _ in range(layers) for each in (nn.Linear(4, 4), nn.GELU(), nn.Tanh(), nn.SiLU())))


def test_faults_in_every_layer_cost_neither_a_call_for_each_layer_nor_a_whole_compile_each(invented):
    def first_of_three(program):
        return next((kind for kind in kinds(program) if kind in ("gelu", "tanh", "silu")), None)

    search = invented(in_every_layer(80), (torch.randn(2, 4),), first_of_three)
    found = list(search)
    assert [each.ops for each in found] == [["aten.gelu.default"], ["aten.tanh.default"], ["aten.silu.default"]]
    assert len(candidates(search)) < 25
    assert [each.ops for each in search.history if each.ops > 10] == [320, 80]
    assert len(found[0].places) == 80


def test_an_op_that_fails_for_one_dtype_costs_no_call_for_each_layer_either(invented):
    def in_double(program):
        return (
            "no kernel" if any("tanh" in n.op and n.outputs[0].type.dtype == "float64" for n in program.nodes) else ""
        )

    model = nn.Sequential(*[Unary(lambda x: x.tanh().double().tanh().float()) for _ in range(40)])
    search = invented(model, (torch.randn(4),), in_double)
    (culprit,) = search
    assert len(candidates(search)) < 14
    assert [place.nodes[0].outputs[0].type.dtype for place in culprit.places] == ["float64"] * 40


def test_a_twin_that_the_search_took_to_fail_is_no_place_unless_it_does(invented):
    def but_one(program):
        return (
            "it broke"
            if any(node.op == "aten.gelu.default" and node.name != "gelu_7" for node in program.nodes)
            else ""
        )

    (culprit,) = invented(in_every_layer(12), (torch.randn(2, 4),), but_one)
    assert len(culprit.places) == 11
    assert "gelu_7" not in [place.name for place in culprit.places]


def test_a_look_alike_that_passes_is_no_place(invented):
    def one_weight(program):
        return "bad weight" if "p_5_weight" in program.constants else None

    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(12)])
    (culprit,) = invented(model, (torch.randn(2, 4),), one_weight)
    assert [place.origin.module for place in culprit.places] == ["5"]


def test_every_distinct_culprit_is_yielded_with_its_own_failure(invented):
    def three(program):
        return when("erf", message="A")(program) or when("exp", message="B")(program) or when("sin", "cos")(program)

    found = list(invented(*chain(torch.sin, torch.exp, torch.erf, torch.cos), three))
    assert [(each.outcome.message, kinds(each.program)) for each in found] == [
        ("A", ["erf"]),
        ("B", ["exp"]),
        ("it broke", ["sin", "cos"]),
    ]


def test_culprits_that_share_an_op_are_both_found(invented):
    def two(program):
        return "first" if feeds(program, "sin", "exp") else "second" if feeds(program, "exp", "erf") else None

    found = invented(*chain(torch.sin, torch.exp, torch.erf), two)
    assert [kinds(each.program) for each in found] == [["sin", "exp"], ["exp", "erf"]]


def test_a_search_never_drifts_to_a_failure_that_only_a_cut_has(invented):
    def drifting(program):
        if "erf" not in kinds(program):
            return None
        return "the real one" if feeds(program, "exp", "erf") else "an easier one"

    search = invented(*chain(torch.exp, torch.erf), drifting)
    culprit = next(search)
    assert (kinds(culprit.program), culprit.outcome.message) == (["exp", "erf"], "the real one")
    assert [each.message for each in search.other_failures] == ["an easier one"]


def test_ops_that_only_link_the_culprits_are_bypassed(invented):
    def downstream(program):
        tainted = set()
        for node in program.nodes:
            if "sin" in node.op or tainted & {value.name for value in node.inputs}:
                tainted |= {value.name for value in node.outputs}
                if "erf" in node.op:
                    return "erf after sin"

    culprit = next(invented(*chain(torch.sin, torch.relu, torch.neg, torch.erf), downstream))
    assert kinds(culprit.program) == ["sin", "erf"]


def test_a_cut_holds_the_recorded_tensor_and_constants_stay_constant(invented):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(3))

        def forward(self, x):
            return torch.atan2(x.exp(), self.weight.sin()).neg()

    model, x = Model(), torch.randn(3)
    culprit = next(invented(model, (x,), when("atan2")))
    (given_,), (constant,) = culprit.inputs, culprit.program.constants.values()
    np.testing.assert_array_equal(given_, x.exp())
    np.testing.assert_array_equal(constant, model.weight.detach().sin())


@pytest.mark.parametrize("needs_strides", [True, False])
def test_strides_survive_where_the_failure_needs_them(invented, needs_strides):
    def strided(program):
        return when("erf")(program) if not needs_strides or not arguments_of(program)[0].flags.c_contiguous else None

    model = Unary(lambda x: x.exp()[1:].erf().sum())
    culprit = next(invented(model, (torch.randn(3, 5).t(),), strided))
    assert kinds(culprit.program) == ["erf"]
    assert culprit.inputs[0].strides == ((4, 20) if needs_strides else (12, 4))


@pytest.mark.parametrize("needs_dynamic", [True, False])
def test_dimensions_stay_dynamic_where_the_failure_needs_that(invented, needs_dynamic):
    def dynamic(program):
        is_dynamic = any(value.type.is_dynamic for value in program.entry.inputs)
        return when("reshape")(program) if is_dynamic or not needs_dynamic else None

    model = Unary(lambda x: x.exp().reshape(x.shape[0] * 2, 2).neg())
    culprit = next(invented(model, (torch.randn(3, 4),), dynamic, dynamic_shapes=({0: torch.export.Dim("n")},)))
    assert kinds(culprit.program) == (["sym_size", "mul", "reshape"] if needs_dynamic else ["reshape"])
    assert irrun.run(culprit.program).outputs[0].shape == (6, 2)


def test_views_of_a_written_storage_stay_views(invented):
    def model(x):
        y = x.exp()
        y[1:].fill_(7)
        return y.neg()

    x = torch.zeros(3)
    culprit = next(invented(Unary(model), (x,), when("fill_", "neg")))
    assert kinds(culprit.program) == ["fill_", "neg"]
    assert irrun.run(culprit.program, culprit.inputs).outputs[-1].tolist() == [-1, -7, -7]


def test_a_culprit_is_found_in_each_branch_and_in_a_loop(invented):
    def model(x):
        y = torch.cond(x.sum() > 0, lambda a: a.neg().erf(), lambda a: a.sin().exp(), (x,))
        return torch.while_loop(lambda i, a: i < 2, lambda i, a: (i + 1, a.erf() * 2), (torch.tensor(0), y))[1]

    found = list(invented(Unary(model), (torch.ones(3),), lambda p: when("erf")(p) or when("exp", message="B")(p)))
    assert [kinds(each.program) for each in found] == [["erf"], ["exp"]]
    assert [len(each.places) for each in found] == [2, 1]


@pytest.mark.parametrize("model", [chain()[0], Unary(lambda x: torch.arange(4.0) + x)])
def test_a_backend_that_fails_on_anything_gets_no_op_blamed(invented, model):
    (culprit,) = invented(model, (torch.ones(4),), lambda program: "no licence")
    assert (culprit.ops, culprit.places) == ([], [])


def test_nothing_is_yielded_when_nothing_fails(invented):
    search = invented(*chain(), lambda program: None)
    assert list(search) == []
    assert search.summary.startswith("Nothing fails")


@pytest.mark.parametrize("pattern", [[True] + [False] * 999, [True, False], [True, True, False]])
def test_a_failure_that_does_not_repeat_is_flaky_and_blames_nothing(invented, pattern):
    luck = itertools.cycle(pattern)
    search = invented(*chain(), lambda program: "sometimes" if next(luck) else None)
    with pytest.warns(UserWarning, match="flaky"):
        assert list(search) == []
    assert [each.message for each in search.flaky] == ["sometimes"]


def test_an_interrupt_yields_the_best_so_far(invented):
    calls = itertools.count()

    def interrupted(program):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return when("erf")(program)

    model, args = chain(torch.erf, layers=10)
    (culprit,) = invented(model, args, interrupted)
    assert "aten.erf.default" in culprit.ops and 1 < len(culprit.ops) < 41
    assert (culprit.minimal, culprit.confirmed) == (False, False)


def test_litert_arguments_are_taken(invented):
    (culprit,) = invented(*chain(torch.sin, torch.erf), when("sin", "erf"), max_granularity=1, runtime_errors=True)
    assert kinds(culprit.program) == ["sin", "erf"]


@pytest.mark.parametrize("option", [{"workers": 0}, {"budget": "long"}, {"max_granularity": 1.5}])
def test_bad_options_are_named(option):
    with pytest.raises(irrun.IrrunError, match=next(iter(option))):
        irrun.find_culprits(*chain(), **option)


UNARY = ["sin", "cos", "tanh", "neg", "abs", "erf", "sigmoid", "t", "relu_", "clone"]
BINARY = ["add", "mul", "maximum", "sub_"]


@st.composite
def graphs(draw):
    steps = [
        (draw(st.sampled_from(UNARY + BINARY)), draw(st.integers(0, i + 1)), draw(st.integers(0, i + 1)))
        for i in range(draw(st.integers(3, 25)))
    ]

    def forward(x, y):
        values = [x, y]
        for op, a, b in steps:
            other = [values[b].clone() if op == "sub_" else values[b]] if op in BINARY else []
            values.append(getattr(values[a], op)(*other))
        return values[-1], values[len(values) // 2]

    return Lambda(forward), draw(st.sets(st.sampled_from([op for op, _, _ in steps]), min_size=1, max_size=3))


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(graphs())
def test_on_random_graphs_the_culprit_is_valid_small_and_the_same_with_any_workers(invented, case):
    model, needed = case
    program = irrun.load(model, (torch.rand(3, 3), torch.rand(3, 3)))
    alone, together = (next(invented(program, None, when(*needed), workers=count)) for count in (1, 3))
    assert [node.name for node in alone.nodes] == [node.name for node in together.nodes]
    assert needed <= set(kinds(alone.program))
    assert irrun.compare(alone.program).ok
    assert len(alone.ops) == len(needed)


def test_a_culprit_that_skips_the_arithmetic_of_a_size_does_not_keep_its_formula(invented):
    def dynamic_arange(program):
        return "it broke" * any("arange" in node.op and node.outputs[0].type.is_dynamic for node in program.nodes)

    model = Unary(lambda x: torch.arange(x.shape[0] // 2 + 1) + x.sum())
    culprit = next(invented(model, (torch.randn(8),), dynamic_arange, dynamic_shapes=({0: torch.export.Dim.AUTO},)))
    assert culprit.ops == ["aten.sym_size.int", "aten.arange.default"]
    assert str(culprit.program.entry.outputs[0].type) == "i64[?]"
    assert irrun.run(culprit.program).outputs[0].tolist() == list(range(8))
