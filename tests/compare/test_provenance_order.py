"""Files whose ops come in another order, or in other words, than today's module has them."""

import copy
import random

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import irrun
from compare.exported import export
from compare.test_provenance import change_weight, faults, in_half, nodes, set_attribute

STEPS = {
    "linear": lambda x, linear, _: linear(x),
    "scale": lambda x, _, number: x * number,
    "shift": lambda x, _, number: x + number,
    "softmax": lambda x, _, number: x.softmax(int(number) % 2),
    "tanh": lambda x, *_: x.tanh(),
    "turn": lambda x, *_: x.t(),
}


class Branches(nn.Module):
    """Layers of three branches with like ops and equal shapes. `order` only changes which is called first."""

    def __init__(self, seed, order, layers=3):
        super().__init__()
        rng = random.Random(seed)
        self.plans = [["linear"] * (layer == 1) + rng.choices(list(STEPS), k=2) for layer in range(layers)]
        self.orders = [random.Random(order + layer).sample(range(3), 3) for layer in range(layers)]
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self.linears = nn.ModuleList(nn.Linear(4, 4) for _ in range(9 * layers))
            self.args = (torch.randn(4, 4),)

    def forward(self, x):
        for layer, (plan, order) in enumerate(zip(self.plans, self.orders, strict=True)):
            ends = {}
            for branch in order:
                ends[branch] = x
                for index, step in enumerate(plan):
                    ends[branch] = STEPS[step](ends[branch], self.linears[9 * layer + 3 * branch + index], 1.5 + branch)
            x = torch.sin(ends[0] + ends[1] - ends[2])
        return x


def without_scopes(model):
    for index, node in enumerate(model.graph.node):
        node.name = f"/{node.op_type}_{index}"
    return model


def reordered(seed, how):
    module = Branches(seed, order=0).eval()
    file = export("script" if how == "unscoped" else how, Branches(seed, order=seed + 1).eval(), module.args)
    return without_scopes(file) if how == "unscoped" else file, module.args, torch.export.export(module, module.args)


@pytest.mark.parametrize(
    ("how", "seed"),
    [
        *(("unscoped", seed) for seed in range(3)),
        ("script", 3),
        *(pytest.param(how, seed, marks=pytest.mark.slow) for seed, how in enumerate(("dynamo", "bare"))),
        *(pytest.param(how, s, marks=pytest.mark.full) for how in ("unscoped", "script", "bare") for s in range(4, 14)),
    ],
)
def test_the_order_of_branches_is_no_fault_and_hides_none(how, seed):
    file, args, module = reordered(seed, how)
    comparison = irrun.compare(file, args, reference=module)
    comparison.assert_ok()
    assert not any("make up for" in note for note in comparison.table["note"])
    wanted = {node.name for node in irrun.load(module).nodes if node.op.split(".")[1] in ("linear", "sin")}
    assert wanted <= set(comparison.table["reference"])
    if how == "bare":
        comparison = irrun.compare(file.replace("aten.sin", "aten.cos", 1), args, reference=module)
        assert (comparison.first_mismatch.op, len(faults(comparison))) == ("torch.aten.cos", 1)
    else:
        node = random.Random(seed).choice(nodes(file, "Gemm"))
        change_weight(file, node.input[1])
        assert faults(irrun.compare(file, args, reference=module)) == [node.name]


@pytest.mark.parametrize("how", ["script", "unscoped"])
def test_branches_that_are_read_in_each_others_place_are_a_fault(how):
    file, args, module = reordered(0, how)
    sub = nodes(file, "Sub")[1]
    add = next(node for node in file.graph.node if node.output[0] == sub.input[0])
    add.input[1], sub.input[1] = sub.input[1], add.input[1]
    found = faults(irrun.compare(file, args, reference=module))
    assert found
    assert set(found) <= {add.name, sub.name}


def test_ops_that_only_look_alike_are_not_blamed():
    class Scaled(nn.Module):
        def __init__(self, first, last):
            super().__init__()
            self.first, self.last = first, last

        def forward(self, x):
            return (x * self.first).relu().cumsum(0).abs().flip(0).neg().cumsum(1) / self.last

    args = (torch.linspace(-1, 2, 12).reshape(3, 4),)
    comparison = irrun.compare(export("script", Scaled(6.0, 3.0), args), args, reference=Scaled(4.0, 2.0))
    comparison.assert_ok()
    assert not irrun.compare(export("script", Scaled(6.0, 2.0), args), args, reference=Scaled(4.0, 2.0)).ok


def test_an_output_that_was_not_compared_is_not_ok():
    class Noisy(nn.Module):
        def forward(self, x):
            return x.sin(), x + torch.multinomial(x, 1)

    args = (torch.ones(4, 4),)
    comparison = irrun.compare(export("script", Noisy(), args), args, reference=Noisy())
    assert (comparison.ok, comparison.first_mismatch) == (False, None)
    assert "could not be compared" in comparison.summary


@pytest.mark.parametrize("draw, is_right", [(torch.rand_like, True), (torch.randn_like, False)])
def test_a_files_random_numbers_are_judged_by_their_spread(draw, is_right):
    class Noisy(nn.Module):
        def __init__(self, draw):
            super().__init__()
            self.draw = draw

        def forward(self, x):
            return x.sin(), x + self.draw(x)

    args = (torch.ones(2000),)
    assert irrun.compare(export("script", Noisy(draw), args), args, reference=Noisy(torch.rand_like)).ok == is_right


class Encoder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state


@pytest.mark.parametrize(
    ("attention", "has_scopes"),
    [
        pytest.param("sdpa", True, marks=pytest.mark.slow),
        *(pytest.param(*each, marks=pytest.mark.full) for each in (("eager", True), ("sdpa", False), ("eager", False))),
    ],
)
def test_a_published_export_of_an_older_release(attention, has_scopes):
    """It reshapes key, value and query in that order, and spells out its attention and layer norms."""
    import transformers
    from huggingface_hub import hf_hub_download

    model = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", attn_implementation=attention
    )
    ids = torch.from_numpy(np.random.default_rng(0).integers(1000, 5000, (2, 9)))
    args = ids, (torch.arange(9) < torch.tensor([[9], [6]])).long(), torch.zeros_like(ids)
    module = torch.export.export(Encoder(model).eval(), args)
    file = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    named = {node.name: node for node in file.graph.node}
    file = file if has_scopes else without_scopes(file)

    comparison = irrun.compare(file, args, reference=module)
    comparison.assert_ok()
    references = comparison.table.set_index("name")["reference"]
    projections = [named[f"/encoder/layer.0/attention/self/{each}/Add"].name for each in ("query", "key", "value")]
    assert list(references[projections]) == ["linear", "linear_1", "linear_2"]

    if attention == "sdpa" and not has_scopes:
        irrun.compare(in_half(copy.deepcopy(file)), args, reference=module).assert_ok()

    query, softmax = (
        named[f"/encoder/layer.{each}"] for each in ("1/attention/self/query/MatMul", "4/attention/self/Softmax")
    )
    change_weight(file, query.input[1])
    assert faults(irrun.compare(file, args, reference=module)) == [query.name]
    set_attribute(softmax, "axis", 2)
    table = irrun.compare(file, args, reference=module).table.query("verdict == 'at fault'")
    assert len(table) == 2
    assert softmax.name in table["name"].iloc[1] + table["note"].iloc[1]
