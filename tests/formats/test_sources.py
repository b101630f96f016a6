"""Every kind of source, by every route, gives what eager PyTorch gives."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import irrun
from formats.zoo import CASES, Fn, Tied, assert_same, randn
from irrun._graph import storage
from irrun._graph.program import arguments_of
from planted import to_torch

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")


def module(case, folder):
    return irrun.load(case.module(), case.args, kwargs=case.kwargs, dynamic_shapes=case.dynamic_shapes)


def decomposed(case, folder):
    return irrun.load(case.export().run_decompositions())


def pt2(case, folder):
    torch.export.save(case.export(), folder / "model.pt2")
    return irrun.load(folder / "model.pt2")


def saved(case, folder):
    module(case, folder).save(folder / "model.pt2")
    return irrun.load(str(folder / "model.pt2"))


def unlifted(case, folder):
    return irrun.load(case.export().module(), case.args, kwargs=case.kwargs, dynamic_shapes=case.dynamic_shapes)


def unlifted_without_args(case, folder):
    return irrun.load(irrun.load(case.export().module()), case.args, kwargs=case.kwargs)


def strict(case, folder):
    return irrun.load(case.export(strict=True))


# The other combinations are left to the full tier.
DEFAULT_TIER = {
    module: (),  # The test of `to_text` takes this route.
    pt2: CASES,
    saved: ("nested", "stateful", "bf16", "blocks", "sizes", "count", "shared"),
    decomposed: ("stateful", "batch_norm"),
    unlifted: ("stateful",),
    unlifted_without_args: ("nested", "sizes", "count"),
    strict: ("nested",),
}


@pytest.mark.parametrize(
    ("route", "name"),
    [
        pytest.param(route, name, marks=() if name in names else pytest.mark.full)
        for route, names in DEFAULT_TIER.items()
        for name in CASES
        if (route, name) != (decomposed, "shared")  # Torch cannot functionalize a write to aliased inputs.
    ],
)
def test_agrees_with_eager(route, name, tmp_path):
    case = CASES[name]
    program = route(case, tmp_path)
    for _ in range(2):  # The first run's writes must not reach the second.
        trace = irrun.run(program)
        assert_same(trace.outputs, case.expected())
    assert not trace.inputs_generated
    for args in case.others:
        assert_same(irrun.run(program, args).outputs, case.expected(args))


@pytest.mark.parametrize("name", CASES)
def test_a_module_and_its_text_agree_with_eager(name):
    program = module(CASES[name], None)
    assert_same(irrun.run(program).outputs, CASES[name].expected())
    scope = {}
    exec(program.to_text(), scope)
    weights = [array for array in program.constants.values() if isinstance(array, np.ndarray)]
    rebuilt = scope["Model"](*to_torch(storage.copy_all(weights)))
    assert_same(rebuilt(*to_torch(storage.copy_all(arguments_of(program)))), CASES[name].expected())


def test_a_saved_program_opens_in_torch_with_its_ops_and_origins(tmp_path):
    case = CASES["tied"]
    before, after = module(case, None), saved(case, tmp_path)
    assert [(n.name, n.op, n.origin) for n in after.nodes] == [(n.name, n.op, n.origin) for n in before.nodes]
    assert_same(torch.export.load(tmp_path / "model.pt2").module()(*case.args), case.expected())


def test_a_failed_save_leaves_no_file(tmp_path):
    with pytest.raises(irrun.IrrunError, match=r"Cannot write .*missing"):
        module(CASES["identity"], None).save(tmp_path / "missing" / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_ops_are_kept_as_written():
    program = irrun.load(Fn(lambda x: nn.functional.linear(x, x).relu_().max(0)), randn(2, 3))
    assert [node.op for node in program.nodes] == ["aten.linear.default", "aten.relu_.default", "aten.max.dim"]
    assert [(node.writes, len(node.outputs)) for node in program.nodes] == [((), 1), ((0,), 1), ((), 2)]
    assert program.format == "aten"


def test_a_functionalized_program_still_writes_its_buffer_and_input():
    program = decomposed(CASES["stateful"], None)
    assert {node.inputs[index].name for node in program.nodes for index in node.writes} == {"b_total", "y"}


def test_tied_weights_stay_tied_in_a_file(tmp_path):
    exported = Tied()
    exported.head.weight = nn.Parameter(exported.embed.weight.data)
    torch.export.save(torch.export.export(exported, CASES["tied"].args), tmp_path / "model.pt2")
    first, second = irrun.load(tmp_path / "model.pt2").constants.values()
    assert storage.root(first) is storage.root(second)


@pytest.mark.parametrize("mode", ["real", "symbolic"])
def test_make_fx(mode):
    def function(x, more):
        return x.sin() + more["y"]

    args = (randn(2, 3), {"y": randn(3)})
    graph = make_fx(function, tracing_mode=mode)(*args)
    assert_same(irrun.run(graph, args).outputs, [function(*args)])
    trace = irrun.run(graph)
    x, y = (trace[value.name] for value in trace.program.entry.inputs)
    assert trace.inputs_generated
    assert_same(trace.outputs, [np.sin(x) + y])
    assert trace.program.entry.inputs[0].type.is_dynamic == (mode == "symbolic")


def test_symbolic_trace():
    model, ids = Tied(), torch.tensor([1, 5])
    graph = torch.fx.symbolic_trace(model)
    assert_same(irrun.run(graph, ids).outputs, [model(ids)])
    assert [node.origin.module for node in irrun.load(graph, ids).nodes] == ["embed", "head"]
    with pytest.raises(irrun.IrrunError, match="Pass example inputs"):
        irrun.load(graph)


def test_compiled_module_and_vmap():
    x = randn(2, 3)
    model = Fn(lambda x: torch.vmap(torch.dot)(x, x))
    assert_same(irrun.run(torch.compile(model, backend="eager"), x).outputs, [(x * x).sum(1)])


def test_entry():
    class Model(Tied):
        def best(self, ids, top=2):
            return self(ids).topk(top).values

    model, ids = Model(), torch.tensor([1, 5])
    assert_same(irrun.run(model, {"ids": ids, "top": 3}, entry="best").outputs, [model.best(ids, 3)])
    assert_same(irrun.run(model, ids, entry="embed").outputs, [model.embed(ids)])
    assert_same(irrun.run(model, ids).outputs, [model(ids)])
    with pytest.raises(irrun.IrrunError, match="no method or submodule 'worst'"):
        irrun.load(model, ids, entry="worst")
    with pytest.raises(irrun.IrrunError, match="no function 'best'"):
        irrun.load(irrun.load(model, ids), entry="best")


def test_nothing_of_the_callers_changes():
    outside = torch.ones(3)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.plain, self.calls, self.seen = nn.BatchNorm1d(3), torch.ones(3), 0, {}

        def forward(self, x):
            self.calls += 1
            self.last = self.seen["x"] = x.mul_(2)
            outside[1:].mul_(3)
            return self.norm(x) * self.plain.add_(1) * outside, torch.rand(3), self.norm.weight

    model, x = Model(), randn(4, 3)
    state, names, random = copy.deepcopy(model.state_dict()), set(vars(model)), torch.get_rng_state()
    trace = irrun.run(model, x)
    result = trace.outputs[0].copy()
    for name in trace:
        np.asarray(trace[name])[...] = 0
    trace.outputs[2][...] = 0

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert (model.calls, model.seen, set(vars(model)), model.training) == (0, {}, names, True)
    assert model.plain.tolist() == outside.tolist() == [1, 1, 1]
    assert torch.equal(x, randn(4, 3)) and torch.equal(torch.get_rng_state(), random) and torch.is_grad_enabled()
    assert_same([result], [model(x)[0]])


def test_a_program_is_not_changed_by_later_calls_of_the_module():
    case = CASES["stateful"]
    model, args = case.module(), copy.deepcopy(case.args)
    program = irrun.load(model, args)
    model(*args)
    assert_same(irrun.run(program).outputs, case.expected())
