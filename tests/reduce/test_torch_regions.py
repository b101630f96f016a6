"""PyTorch programs reduce inside `cond`, `while_loop` and autocast blocks, by the passes that IR does."""

import pytest
import torch
from torch import nn

import irrun
from irrun._support.errors import Unprepared
from planted import Unary, targets

X = torch.linspace(0.1, 1, 6).reshape(2, 3)


def kinds(program):
    return [node.op.split(".")[1] for node in program.entry.walk()]


def short(ops):
    return [op.split(".")[1] for op in ops]


def when(*needed):
    return lambda program: "it broke" if set(needed) <= set(kinds(program)) else None


def branching(x):
    y = torch.cond(x.sum() > 0, lambda a: (a.neg().erf() + a).tanh(), lambda a: a.sin().exp().abs(), (x.sqrt(),))
    return y.relu()


def looping(x):
    def body(i, a):
        return i + 1, (a.cos().erf() * 2).tanh()

    return torch.while_loop(lambda i, a: i < 3, body, (torch.tensor(0), x.sqrt()))[1].relu()


def assert_traceable(culprit, tmp_path):
    """Export and its functionalization refuse a region that returns or captures what it may not."""
    culprit.program.save(tmp_path / "program.pt2")
    exported = torch.export.load(tmp_path / "program.pt2").run_decompositions()
    outputs = exported.module()(*map(torch.tensor, culprit.inputs))
    torch.testing.assert_close(list(outputs), list(map(torch.tensor, irrun.run(culprit.program).outputs)))


@pytest.mark.parametrize(("model", "op"), [(branching, "erf"), (branching, "exp"), (looping, "erf")])
def test_an_op_that_fails_without_the_construct_comes_out_of_it(invented, model, op):
    (culprit,) = invented(Unary(model), (X,), when(op))
    assert short(culprit.ops) == [op] and culprit.minimal
    assert [place.nodes for place in culprit.places] == [culprit.nodes] and culprit.nodes[0].name == op


@pytest.mark.parametrize(
    ("model", "needed", "ops"),
    [
        # Each region keeps an op for each result, as it may not return what it was given.
        (branching, ("cond", "erf"), ["cond", "erf", "abs"]),
        (branching, ("cond", "exp"), ["cond", "tanh", "exp"]),
        (branching, ("cond", "neg", "sin", "sqrt"), ["sqrt", "cond", "neg", "sin"]),
        (looping, ("while_loop", "erf"), ["while_loop", "lt", "add", "erf"]),
    ],
)
def test_the_bodies_of_a_construct_that_is_needed_shrink(invented, tmp_path, model, needed, ops):
    program = irrun.load(Unary(model), (X,))
    (culprit,) = invented(program, None, when(*needed))
    assert short(culprit.ops) == ops and culprit.minimal
    assert [node.op for node in culprit.nodes] == culprit.ops
    assert set(culprit.nodes) <= set(program.entry.walk())
    assert [place.nodes for place in culprit.places] == [culprit.nodes]
    assert_traceable(culprit, tmp_path)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_value_that_replaces_an_op_is_handed_in_as_an_operand(invented, tmp_path, depth):
    def inner(x):
        return torch.cond(x.sum() > 0, lambda a: a.atan2(a.sum(0).exp()), lambda a: a.sin(), (x,))

    def outer(x):
        return torch.cond(x.max() > 0, inner, lambda a: a.cos(), (x,))

    def fails(program):
        return "atan2" in kinds(program) and kinds(program).count("cond") == depth and "it broke"

    culprit = next(invented(Unary([inner, outer][depth - 1]), (X,), fails))
    assert short(culprit.ops) == ["cond"] * depth + ["atan2", "sin"] + ["cos"] * (depth - 1)
    assert not any(region.captures for node in culprit.program.entry.walk() for region in node.regions)
    assert_traceable(culprit, tmp_path)


def test_each_place_has_only_the_ops_that_matter(invented):
    (culprit,) = invented(Unary(lambda x: branching(branching(x))), (X,), when("cond", "erf"))
    assert [short(node.op for node in place.nodes) for place in culprit.places] == [["cond", "erf", "abs"]] * 2
    assert len({node for place in culprit.places for node in place.nodes}) == 6


def test_a_deletion_that_cannot_be_judged_leaves_the_culprit_not_minimal(invented):
    def fails(program):
        if "cond" in kinds(program) and "neg" not in kinds(program):
            return "-:2:3: error: use of undeclared SSA value name"
        return when("cond", "erf")(program)

    culprit = next(invented(Unary(branching), (X,), fails))
    assert "aten.neg.default" in culprit.ops and not culprit.minimal and "deleting neg" in culprit.note


def test_an_edit_that_makes_a_loop_endless_is_never_tried(invented):
    def model(x):
        return torch.while_loop(lambda i, a: i < 9, lambda i, a: ((i + 1) * 2, a.erf()), (torch.tensor(0), x))[1]

    def fails(program):
        irrun.run(program)
        return when("while_loop", "mul")(program)

    culprit = next(invented(Unary(model), (X,), fails))
    assert short(culprit.ops) == ["while_loop", "lt", "add", "mul", "erf"]


def test_shapes_shrink_in_both_branches_and_in_their_weights(invented, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(96, 96)

        def forward(self, x):
            return torch.cond(x.sum() > 0, self.linear, lambda a: a.view(40, 12, 8).erf().view(40, 96), (x,))

    culprit = next(invented(Model(), (torch.ones(40, 96),), when("cond", "linear", "view", "erf")))
    assert max(each.size for each in (*culprit.inputs, *culprit.program.constants.values())) <= 16
    assert_traceable(culprit, tmp_path)


def test_an_autocast_block_that_is_needed_keeps_one_op(invented):
    def model(x):
        with torch.autocast("cpu", torch.bfloat16):
            return (x.sin() @ x.cos().t()).tanh()

    (culprit,) = invented(Unary(model), (X,), when("wrap_with_autocast", "matmul"))
    assert culprit.ops == [node.op for node in culprit.nodes] == ["aten.matmul.default"]
    assert irrun.run(culprit.program).outputs[0].dtype.name == "bfloat16"


def wrong_inside(program, example_inputs):
    """It takes `erf` for `tanh`, but only in a region."""
    for module in list(program.modules())[1:]:
        if torch.ops.aten.erf.default in targets(module):
            for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.erf.default):
                node.target = torch.ops.aten.tanh.default
            module.recompile()
    return program


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "ops"),
    [(branching, ["cond", "erf", "abs"]), (looping, ["while_loop", "lt", "add", "erf"])],
)
def test_a_wrong_result_that_needs_the_construct_is_confirmed(model, ops):
    (culprit,) = irrun.find_culprits(Unary(model), (torch.rand(30, 40),), backend=wrong_inside, progress=False)
    assert (short(culprit.ops), culprit.outcome.stage) == (ops, "mismatch")
    assert culprit.minimal and culprit.confirmed and culprit.inputs[-1].shape == (2, 2)


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "dtype", "stage", "ops"),
    [("iree", torch.float32, "convert", ["cond", "tanh", "abs"]), ("onnxruntime", torch.float64, "load", ["erf"])],
)
def test_a_real_compilers_failure_is_reduced_inside_a_branch(backend, dtype, stage, ops):
    """IREE's importer has no `cond`, and ONNX Runtime no `Erf` in float64."""
    x = torch.rand(30, 40, dtype=dtype)
    culprit = next(irrun.find_culprits(Unary(branching), (x,), backend=backend, progress=False))
    assert (short(culprit.ops), culprit.outcome.stage) == (ops, stage)
    assert culprit.minimal and culprit.confirmed and culprit.inputs[-1].shape == (2, 2)


def test_a_body_with_static_sizes_is_not_taken_for_the_dynamic_one(invented):
    def fails(program):
        results = (node.outputs[0] for node in program.entry.walk() if node.op == "aten.erf.default")
        return any(value.type.is_dynamic for value in results) and "it broke"

    (culprit,) = invented(Unary(branching), (X,), fails, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    assert short(culprit.ops) == ["erf"] and culprit.program.entry.inputs[0].type.is_dynamic


def test_a_deletion_in_a_body_that_cannot_be_tried_leaves_the_culprit_not_minimal(invented):
    def fails(program):
        if "cond" in kinds(program) and "neg" not in kinds(program):
            raise Unprepared("It cannot be exported.")
        return when("cond", "erf")(program)

    culprit = next(invented(Unary(branching), (X,), fails))
    assert "aten.neg.default" in culprit.ops and not culprit.minimal and "deleting neg" in culprit.note


def wrong_anywhere(program, example_inputs):
    """It takes `erf` for `tanh`."""
    wrong_inside(nn.ModuleList([program]), example_inputs)
    return program


@pytest.mark.slow
def test_a_branch_that_a_loop_takes_only_later_is_tried_alone():
    def body(i, a):
        return i + 1, torch.cond(i == 0, lambda b: b.sin(), lambda b: b.cos().erf(), (a,))

    def model(x):
        return torch.while_loop(lambda i, a: i < 2, body, (torch.tensor(0), x))[1]

    culprit = next(irrun.find_culprits(Unary(model), (X,), backend=wrong_anywhere, progress=False))
    assert (short(culprit.ops), culprit.minimal, culprit.confirmed) == (["erf"], True, True)


def test_a_branch_that_is_not_taken_may_loop_for_ever(invented):
    def count_down(n, x):
        return torch.while_loop(lambda i, a: i != 0, lambda i, a: (i - 1, a.sin()), (n, x))[1]

    def model(x):
        n = -x.sum().long()
        return torch.cond(n > 0, count_down, lambda n, a: a.erf().tanh(), (n, x))

    culprit = next(invented(Unary(model), (X,), when("cond", "erf")))
    assert {"cond", "erf"} <= set(short(culprit.ops)) and "tanh" not in short(culprit.ops)
